//! Chooses the lives and probes of a run, and runs them one after another.

use capvmss_services::selftest::{ASSUMPTIONS, Assumption, Lab, Life, Vms};
use clap::builder::PossibleValuesParser;

use super::report::{Journal, Verdict};

#[derive(Clone, Copy)]
pub enum Check {
    Life(Life),
    Probe(&'static Assumption),
}

impl Check {
    fn all() -> impl Iterator<Item = Self> {
        Life::ALL.into_iter().map(Self::Life).chain(ASSUMPTIONS.iter().map(Self::Probe))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Life(life) => life.name(),
            Self::Probe(assumption) => assumption.name,
        }
    }

    pub fn vms(self) -> Vms {
        match self {
            Self::Life(life) => life.vms(),
            Self::Probe(assumption) => assumption.vms,
        }
    }
}

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(Check::all().map(Check::name))
}

pub fn chosen(only: &[String], skip: &[String]) -> Vec<Check> {
    let is_in = |names: &[String], check: &Check| names.iter().any(|name| name == check.name());
    Check::all().filter(|check| (only.is_empty() || is_in(only, check)) && !is_in(skip, check)).collect()
}

pub async fn run_all(lab: &Lab<'_>, checks: &[Check], journal: &Journal) {
    journal.begin("network: create");
    if !journal.end_step(lab.make_network().await) {
        return;
    }
    for (index, check) in checks.iter().enumerate() {
        journal.note_progress(index, checks.len());
        match check {
            Check::Life(life) => {
                journal.end_step(life.run(lab, &|step| journal.begin(&format!("{}: {step}", life.name()))).await);
            }
            Check::Probe(assumption) => probe(lab, assumption, journal).await,
        }
        // What the last one leaves goes with the group.
        if index + 1 < checks.len()
            && let Err(error) = lab.tidy().await
        {
            journal.begin(&format!("{}: clean up", check.name()));
            journal.end_step(Err(error));
        }
    }
}

async fn probe(lab: &Lab<'_>, assumption: &Assumption, journal: &Journal) {
    journal.begin(assumption.name);
    let question = assumption.question;
    let answer = match (assumption.probe)(lab).await {
        Ok(answer) => answer,
        Err(error) => return journal.end(Verdict::Unknown, None, &format!("{question} {error}")),
    };
    let found = format!("{question} {}.", if answer { "Yes" } else { "No" });
    match assumption.doubt.filter(|doubt| doubt.answer == answer) {
        None => journal.end(Verdict::Passed, Some(answer), &found),
        Some(doubt) => {
            let verdict = if doubt.is_serious { Verdict::Failed } else { Verdict::Differs };
            journal.end(verdict, Some(answer), &format!("{found} {}.", doubt.consequence));
        }
    }
}
