//! The commands that people run. None of them writes to Kubernetes or Azure.

mod align;
mod azure;
mod check;
mod kubernetes;
mod manifests;
mod output;
mod plan;
mod sizes;
mod status;

use std::process::ExitCode;

use clap::Subcommand;

/// As for a wrong flag. Exit code 1 is for a command that ran and found fault.
const COULD_NOT_RUN: u8 = 2;

#[derive(Subcommand)]
pub enum Command {
    /// Validate manifests, with no cluster.
    #[command(after_help = check::EXAMPLES)]
    Check(check::Flags),
    /// Show what applying manifests, or taking over from CAPZ, would do. Writes nothing.
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::Flags),
    /// Show pools: their instances, rollouts and operations, and what they wait for.
    #[command(after_help = status::EXAMPLES)]
    Status(status::Flags),
    /// List the VM sizes that nodes can use in a location.
    #[command(after_help = sizes::EXAMPLES)]
    Sizes(sizes::Flags),
    /// Print a ClusterClass's templates without CAPZ's defaults, so that a later apply replaces no machine.
    #[command(after_help = align::EXAMPLES)]
    Align(align::Flags),
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let passed = match self {
            Self::Check(flags) => check::run(flags).await,
            Self::Plan(flags) => plan::run(flags).await,
            Self::Status(flags) => status::run(flags).await,
            Self::Sizes(flags) => sizes::run(flags).await,
            Self::Align(flags) => align::run(flags).await,
        };
        match passed {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::FAILURE,
            Err(error) => {
                output::complain(&error);
                ExitCode::from(COULD_NOT_RUN)
            }
        }
    }
}
