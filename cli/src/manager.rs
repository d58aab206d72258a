//! Wires the controllers to Kubernetes and Azure.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use capvmss_controllers::Options;
use capvmss_services::cloud::CloudOverrides;
use capvmss_services::{Azure, AzureOptions};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::ManagerFlags;
use crate::health;

const CATALOGUE_LIFETIME: Duration = Duration::from_secs(3600);

pub async fn run(flags: ManagerFlags) -> Result<()> {
    // Libraries stay quiet at every level, as they log request bodies and signed URLs.
    let targets = Targets::new().with_target("capvmss", flags.log_level).with_default(Level::ERROR);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines.with_target(false)).with(targets).init();

    let read_roots = |path| std::fs::read(path).with_context(|| format!("--azure-ca-file: cannot read {path:?}"));
    let azure = Azure::new(AzureOptions {
        cloud: CloudOverrides {
            authority: flags.azure_authority_host,
            resource_manager: flags.azure_resource_manager_endpoint,
            audience: flags.azure_resource_manager_audience,
        },
        extra_roots: flags.azure_ca_file.as_ref().map(read_roots).transpose()?,
        federated_token_file: flags.azure_federated_token_file,
        imds_endpoint: flags.azure_imds_endpoint,
        prices_endpoint: flags.azure_retail_prices_endpoint,
        catalogue_lifetime: CATALOGUE_LIFETIME,
    })
    .map_err(|error| anyhow::anyhow!(error.message))?
    .with_operation_timeout(flags.operation_timeout);
    let client =
        kube::Client::try_default().await.context("no Kubernetes configuration: set KUBECONFIG, or run in a Pod")?;
    let address = flags.health_addr;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("--health-addr: cannot listen on {address}"))?;

    let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let options = Options {
        namespace: unless_empty(flags.namespace),
        watch_filter: unless_empty(flags.watch_filter),
        sync_period: flags.sync_period,
        repair_grace: flags.repair_grace_period,
        join_timeout: flags.node_join_timeout,
        longest_block: flags.max_block_duration,
        sweep_grace: flags.sweep_grace_period,
        concurrency: flags.concurrency.into(),
        default_subscription: flags.azure_subscription_id,
    };
    let ready = Arc::new(AtomicBool::new(false));
    let on_ready = || {
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "the controllers are running");
        ready.store(true, Ordering::Relaxed);
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Every step can be resumed, so stopping at once is safe.
    tokio::select! {
        served = health::serve(listener, ready.clone()) => served.context("the health server failed"),
        () = capvmss_controllers::run(client, azure, options, on_ready) => anyhow::bail!("the controllers stopped"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
