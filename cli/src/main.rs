//! The `capvmss` program.

mod commands;
mod flags;
mod health;
mod kubeconfig;
mod manager;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Cluster API infrastructure provider that runs Kubernetes nodes on Azure VM scale sets.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controllers, against the cluster of $KUBECONFIG or the one that the Pod runs in.
    #[command(args_override_self = true)]
    Manager(Box<flags::ManagerFlags>),
    #[command(flatten)]
    Other(Box<commands::Command>),
}

#[tokio::main]
async fn main() -> ExitCode {
    let flags = match Cli::parse().command {
        Command::Manager(flags) => *flags,
        Command::Other(command) => return command.run().await,
    };
    match manager::run(flags).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("capvmss: {error:#}");
            ExitCode::FAILURE
        }
    }
}
