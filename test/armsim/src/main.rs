//! Runs the simulator alone, with no Kubernetes behind it.

use std::path::PathBuf;

use anyhow::Context;
use armsim::{ArmSim, Options, Settings};
use clap::Parser;

/// Simulates Azure Resource Manager and Entra ID on loopback. Prints its URL and runs until stopped.
#[derive(Parser)]
struct Arguments {
    /// Where to write the certificate that clients must trust.
    #[arg(long)]
    ca_file: PathBuf,
    /// The port to listen on; 0 picks a free one.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// A reply of the Resource SKUs API, to serve in place of the built-in catalogue.
    #[arg(long)]
    sku_file: Option<PathBuf>,
    /// Where to write the URL of the proxy through which Azure's own host names lead here.
    #[arg(long)]
    proxy_file: Option<PathBuf>,
    /// Multiplies every provisioning time; 1 is about as slow as Azure.
    #[arg(long, default_value_t = Settings::default().time_scale)]
    time_scale: f64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { ca_file, port, sku_file, proxy_file, time_scale } = Arguments::parse();
    let settings = Settings { time_scale, ..Settings::default() };
    let sim = ArmSim::start(Options { port, sku_file, settings, workload: None }).await?;
    std::fs::write(&ca_file, sim.ca_pem()).with_context(|| format!("writing {}", ca_file.display()))?;
    if let Some(path) = proxy_file {
        std::fs::write(&path, sim.proxy_url()).with_context(|| format!("writing {}", path.display()))?;
    }
    println!("{}", sim.url());
    Ok(tokio::signal::ctrl_c().await?)
}
