//! `capvmss selftest`: tries the provider's requests on the user's own subscription.

mod checks;
mod consent;
mod report;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use capvmss_api::platform::ImageLookup;
use capvmss_api::{Problems, VmSpec, defaults};
use capvmss_planner::{boot, sizes};
use capvmss_services::arm::Recorder;
use capvmss_services::prices::PriceQuery;
use capvmss_services::selftest::{Lab, TestEnvironment};
use checks::Check;
use clap::Args;
use report::{Journal, Verdict};
use tokio::signal::unix::{SignalKind, signal};

use super::azure::{self, AzureFlags};
use super::image::{self, NamedImage};
use super::output::OutputFlags;

pub const EXAMPLES: &str = "Examples:
  capvmss selftest --location eastus
  capvmss selftest --location eastus --yes --record report.json
  capvmss selftest --location eastus --only uniform,patchIgnoresIfMatch

Exits with 1 if a step fails, if Azure breaks an assumption that the provider depends on, or if the group is left.";

#[derive(Args)]
pub struct Flags {
    /// The Azure region, such as eastus.
    #[arg(short, long)]
    location: String,

    /// Start without asking.
    #[arg(short, long)]
    yes: bool,

    /// Save the requests and replies in this file, without secrets and identifiers.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Run only these lives and probes.
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = checks::names(), hide_possible_values = true)]
    only: Vec<String>,

    /// Leave these lives and probes out.
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = checks::names(), hide_possible_values = true)]
    skip: Vec<String>,

    /// The size of the VMs.
    #[arg(long, default_value = "Standard_D2s_v5", value_name = "SIZE")]
    vm_size: String,

    /// A size that you expect to be sold out. Without one, the probes of failed allocations are not run.
    #[arg(long, value_name = "SIZE")]
    scarce_size: Option<String>,

    /// The Linux image of the VMs, in any form that `sizes --image` takes.
    #[arg(long, default_value = "default", value_parser = image::parse)]
    image: NamedImage,

    /// The cloud, as in an AzureCluster's azureEnvironment.
    #[arg(long, default_value = "AzurePublicCloud", value_parser = azure::CLOUDS)]
    cloud: String,

    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    azure: AzureFlags,
}

pub async fn run(flags: Flags) -> Result<bool> {
    let (subscription, azure) = (flags.azure.subscription()?, flags.azure.connect()?);
    let (arm, location) = (flags.azure.client(&azure, &flags.cloud)?, flags.location.to_lowercase().replace(' ', ""));
    let catalogue = azure.catalogue(&arm, subscription, &location).await.map_err(azure::explain)?;
    ensure!(!catalogue.sizes.is_empty(), "Azure offers this subscription no VM size in {location}; check --location");
    let size =
        |flag: &str, name: &str| sizes::find(&catalogue, name, "").cloned().map_err(|problems| refusal(flag, problems));
    let environment = TestEnvironment {
        azure: &azure,
        login: flags.azure.own_login(),
        environment: &flags.cloud,
        group: TestEnvironment::new_group(subscription),
        size: size("--vm-size", &flags.vm_size)?,
        scarce_size: flags.scarce_size.as_ref().map(|name| size("--scarce-size", name)).transpose()?,
        image: flags.image.0.as_deref().cloned().unwrap_or_else(defaults::latest_default_image),
        catalogue: catalogue.clone(),
    };
    let image = azure.image(&arm, subscription, &location, &environment.image).await;
    if let ImageLookup::Missing(cause) = &image {
        bail!("--image: {cause}");
    }
    for (flag, size) in [("--vm-size", Some(&environment.size)), ("--scarce-size", environment.scarce_size.as_ref())] {
        let problems = size.map(|size| boot::check_size(size, &image, &VmSpec::default(), "")).unwrap_or_default();
        problems.into_result().map_err(|problems| refusal(flag, problems))?;
    }
    let checks = checks::chosen(&flags.only, &flags.skip);
    ensure!(!checks.is_empty(), "--skip leaves nothing to run");
    let prices = azure.prices().get(PriceQuery { environment: &flags.cloud, location: &location, is_windows: false });
    consent::obtain(&environment, &checks, &prices.await.unwrap_or_default(), flags.yes)?;

    // A file that cannot be written must show before the run, and not after it.
    let unwritable = "--record: cannot write the file";
    let file = flags.record.as_ref().map(std::fs::File::create).transpose().context(unwritable)?;
    let recorder = Arc::<Recorder>::default();
    let arm = if file.is_some() { arm.recording_into(recorder.clone()) } else { arm };
    let journal = Journal::new(&environment, flags.output.output);
    play(&Lab::new(&environment, arm).map_err(azure::explain)?, &checks, &journal).await?;
    let report = journal.into_report();
    let text = recorder.to_json().context(unwritable)?;
    let saved = file.map_or(Ok(()), |mut file| file.write_all(text.as_bytes()));
    flags.output.print(&report)?;
    saved.context(unwritable).map(|()| report.has_passed())
}

fn refusal(flag: &str, problems: Problems) -> anyhow::Error {
    anyhow!("{flag}: {}", problems.0.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("; "))
}

/// The first interrupt ends the checks, and the second the wait for the group's deletion.
async fn play(lab: &Lab<'_>, checks: &[Check], journal: &Journal) -> Result<()> {
    let [int, term, hup] = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut int, mut term, mut hup) = (int?, term?, hup?);
    let mut interrupted = async || tokio::select! { _ = int.recv() => {}, _ = term.recv() => {}, _ = hup.recv() => {} };

    // This write is not interrupted, or the group might appear after we have looked for it.
    journal.begin("group: create");
    if journal.end_step(lab.make_group().await) {
        tokio::select! {
            biased;
            () = interrupted() => journal.interrupt(),
            () = checks::run_all(lab, checks, journal) => {}
        }
    }
    journal.begin("group: delete");
    tokio::select! {
        () = interrupted() => journal.end(Verdict::Failed, None, "interrupted before Azure had finished"),
        outcome = lab.delete_group() => {
            if journal.end_step(outcome) {
                journal.note_group_gone();
            }
        }
    }
    Ok(())
}
