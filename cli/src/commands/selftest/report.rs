//! The verdicts of a run, shown as they come.

use std::cell::RefCell;
use std::time::Duration;

use capvmss_services::arm::Error;
use capvmss_services::selftest::TestEnvironment;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::commands::output::{self, Format, Report};
use crate::commands::terminal::Tone;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    /// Azure is not as we hoped, and the provider copes.
    Differs,
    Unknown,
    Failed,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    verdict: Verdict,
    /// The answer to an assumption's question.
    answer: Option<bool>,
    detail: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    checks: Vec<Entry>,
    interrupted: bool,
    /// What deletes the group. `None` once that is gone.
    delete_command: Option<String>,
}

pub struct Journal {
    summary: RefCell<Summary>,
    running: RefCell<Option<String>>,
    spinner: ProgressBar,
    format: Format,
}

pub fn delete_command(environment: &TestEnvironment) -> String {
    format!("az group delete --subscription {} --name {}", environment.group.subscription(), environment.group.name())
}

impl Journal {
    pub fn new(environment: &TestEnvironment, format: Format) -> Self {
        let style = ProgressStyle::with_template("{spinner} [{elapsed}] {prefix}{wide_msg}");
        let spinner = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        spinner.enable_steady_tick(Duration::from_millis(200));
        let summary =
            Summary { checks: Vec::new(), interrupted: false, delete_command: Some(delete_command(environment)) };
        Self { summary: summary.into(), running: RefCell::default(), spinner, format }
    }

    /// A step that was still running has passed.
    pub fn begin(&self, name: &str) {
        self.end(Verdict::Passed, None, "");
        self.running.replace(Some(name.to_owned()));
        self.spinner.set_message(name.to_owned());
    }

    /// Returns whether the step has passed.
    pub fn end_step(&self, outcome: Result<(), Error>) -> bool {
        match &outcome {
            Ok(()) => self.end(Verdict::Passed, None, ""),
            Err(error) => self.end(Verdict::Failed, None, &error.to_string()),
        }
        outcome.is_ok()
    }

    pub fn end(&self, verdict: Verdict, answer: Option<bool>, detail: &str) {
        let Some(name) = self.running.take() else { return };
        let entry = Entry { name, verdict, answer, detail: detail.to_owned() };
        let text = output::as_text(&entry).unwrap_or_default();
        // Output that nobody reads must not keep the group from being deleted.
        self.spinner.suspend(|| match self.format {
            Format::Text => _ = output::write(&text),
            Format::Json => _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes()),
        });
        self.summary.borrow_mut().checks.push(entry);
    }

    pub fn note_progress(&self, done: usize, total: usize) {
        self.spinner.set_prefix(format!("{}/{total} ", done + 1));
    }

    pub fn interrupt(&self) {
        self.end(Verdict::Unknown, None, "interrupted");
        self.summary.borrow_mut().interrupted = true;
    }

    pub fn note_group_gone(&self) {
        self.summary.borrow_mut().delete_command = None;
    }

    pub fn into_report(self) -> Summary {
        self.spinner.finish_and_clear();
        self.summary.into_inner()
    }
}

impl Report for Entry {
    fn lines(&self) -> Vec<String> {
        let word = match self.verdict {
            Verdict::Passed => "passed",
            Verdict::Differs => "differs",
            Verdict::Unknown => "unknown",
            Verdict::Failed => "FAILED",
        };
        let detail = (!self.detail.is_empty()).then(|| format!("{:9}{}", "", self.detail));
        [format!("{word:9}{}", self.name)].into_iter().chain(detail).collect()
    }

    fn tone(&self, word: &str) -> Option<Tone> {
        match word {
            "passed" => Some(Tone::Good),
            "differs" | "unknown" => Some(Tone::Caution),
            "FAILED" => Some(Tone::Bad),
            _ => None,
        }
    }
}

impl Summary {
    fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|entry| entry.verdict == verdict).count()
    }

    pub fn has_passed(&self) -> bool {
        self.count(Verdict::Failed) == 0 && !self.interrupted
    }
}

impl Report for Summary {
    fn lines(&self) -> Vec<String> {
        let [passed, differ, unknown, failed] =
            [Verdict::Passed, Verdict::Differs, Verdict::Unknown, Verdict::Failed].map(|verdict| self.count(verdict));
        let start = if self.interrupted { "Interrupted: " } else { "" };
        let counts = format!("{start}{passed} passed, {differ} differ, {unknown} unknown, {failed} failed.");
        let group = match &self.delete_command {
            None => vec!["The resource group is gone.".to_owned()],
            Some(command) => {
                vec!["The resource group may be left, and billed. Delete it with:".to_owned(), format!("  {command}")]
            }
        };
        [vec![String::new(), counts], group].concat()
    }
}
