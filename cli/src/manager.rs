//! Wires the controllers to Kubernetes and Azure, and starts and stops them.

mod diagnostics;
mod election;
mod logging;
mod preflight;
mod tls;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use capvmss_controllers::{Controllers, Options, keeping_turn};
use capvmss_services::cloud::CloudOverrides;
use capvmss_services::{Azure, AzureOptions};
use election::Election;
use kube::Client;
use kube::client::Body;
use kube::client::retry::RetryPolicy;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tower::retry::Retry;
use tower::{BoxError, ServiceExt};

use crate::flags::{LogFormat, ManagerFlags};
use crate::health;

const KUBERNETES_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause doubles each time, so all retries of a request take about two seconds.
const KUBERNETES_RETRIES: u32 = 4;
const KUBERNETES_RETRY_PAUSE: Duration = Duration::from_millis(125);
const CATALOGUE_LIFETIME: Duration = Duration::from_secs(3600);
/// The wait for running reconciles. With the release of the lease, it fits into a Pod's 30 seconds of grace.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn run(flags: ManagerFlags) -> ExitCode {
    logging::start(&flags.log);
    let Err(error) = manage(&flags).await else { return ExitCode::SUCCESS };
    // A collector of JSON logs would drop a plain line, and this one says why the manager stopped.
    if flags.log.logging_format == LogFormat::Json {
        tracing::error!("{error:#}");
        std::process::exit(1)
    }
    eprintln!("capvmss: {error:#}");
    ExitCode::FAILURE
}

async fn manage(flags: &ManagerFlags) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    election::check_timing(&flags.election)?;
    if !flags.feature_gates.is_empty() {
        tracing::warn!(gates = flags.feature_gates.join(","), "--feature-gates has no effect, as there are none");
    }
    let (azure, client, options) = (azure(flags)?, kubernetes(flags).await?, options(flags));
    let election = Election::new(&client, &flags.election, &options);
    let controllers = Arc::new(Controllers::new(client.clone(), azure, options));
    let ready = Arc::new(AtomicBool::new(false));

    let health = health::serve(listen("--health-addr", flags.health_addr).await?, ready.clone());
    let diagnostics = match flags.diagnostics_address.0 {
        Some(address) => Some(listen("--diagnostics-address", address).await?),
        None => None,
    };
    let diagnostics = async {
        let Some(listener) = diagnostics else { return std::future::pending().await };
        diagnostics::serve(listener, controllers.clone(), (!flags.insecure_diagnostics).then(|| client.clone())).await
    };
    let work = async {
        preflight::check(&client, flags).await?;
        lead(&controllers, election.as_ref(), || ready.store(true, Ordering::Relaxed)).await
    };
    // `work` is still polled during the shutdown, so the lease is renewed while the last reconciles finish.
    let shutdown = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        ready.store(false, Ordering::Relaxed);
        tokio::time::timeout(SHUTDOWN_TIMEOUT, controllers.finish()).await.is_ok()
    };
    let is_quiet = tokio::select! {
        biased;
        is_quiet = shutdown => Ok(is_quiet),
        failed = work => failed.map(|()| false),
        failed = health => failed.map(|()| false).context("the health server failed"),
        failed = diagnostics => failed.map(|()| false).context("the metrics server failed"),
    };
    controllers.lease_guard().revoke();
    if !is_quiet? {
        // A request to Azure may still be in flight, so we let the lease expire and do not hand it over at once.
        tracing::warn!("work that had not ended after {SHUTDOWN_TIMEOUT:?} is left to the next manager");
    } else if let Some(election) = election {
        election.resign().await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// Runs the controllers while this manager leads. A standby reports ready too, or a rolling update could never end.
async fn lead(controllers: &Controllers, election: Option<&Election>, on_ready: impl Fn()) -> Result<()> {
    // The caches are filled only after an election, and so hold all that the last leader wrote.
    let run = controllers.run(|| {
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "the controllers are running");
        on_ready();
    });
    if let Some(election) = election {
        controllers.lease_guard().extend_to(election.win(&on_ready).await);
        tokio::select! { lost = election.keep(controllers.lease_guard()) => return Err(lost), () = run => {} }
    } else {
        run.await;
    }
    bail!("the controllers stopped")
}

async fn listen(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("{flag}: cannot listen on {address}"))
}

async fn kubernetes(flags: &ManagerFlags) -> Result<Client> {
    let mut config = crate::kubeconfig::load(flags.kubeconfig.as_deref(), None).await?;
    // kube's own retries go on for minutes, after which a reconcile would act on reads that are minutes old.
    config.default_retry = false;
    // The API server takes the field manager of each write from the part before the slash.
    let agent = http::HeaderValue::from_static(concat!("capvmss/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    let once = Client::try_from(config).context("cannot use the kubeconfig")?;
    let namespace = once.default_namespace().to_owned();
    let send = tower::service_fn(move |request| send_in_time(once.clone(), request));
    let policy = RetryPolicy::new(KUBERNETES_RETRY_PAUSE, KUBERNETES_RETRY_PAUSE * 8, KUBERNETES_RETRIES, false)?;
    Ok(Client::new(Retry::new(policy, send).map_future(keeping_turn), namespace))
}

/// Gives the whole reply a deadline, or only its head if it is a watch.
async fn send_in_time(client: Client, request: http::Request<Body>) -> Result<http::Response<Body>, BoxError> {
    let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok(http::Response::from_parts(head, if is_watch { body } else { body.collect_bytes().await?.into() }))
    };
    let silence = |_| format!("the Kubernetes API did not answer within {KUBERNETES_TIMEOUT:?}");
    tokio::time::timeout(KUBERNETES_TIMEOUT, exchange).await.map_err(silence)?
}

fn azure(flags: &ManagerFlags) -> Result<Azure> {
    let read_roots = |path| std::fs::read(path).with_context(|| format!("--azure-ca-file: cannot read {path:?}"));
    let azure = Azure::new(AzureOptions {
        cloud: CloudOverrides {
            authority: flags.azure_authority_host.clone(),
            resource_manager: flags.azure_resource_manager_endpoint.clone(),
            audience: flags.azure_resource_manager_audience.clone(),
        },
        extra_roots: flags.azure_ca_file.as_ref().map(read_roots).transpose()?,
        federated_token_file: flags.azure_federated_token_file.clone(),
        imds_endpoint: flags.azure_imds_endpoint.clone(),
        prices_endpoint: flags.azure_retail_prices_endpoint.clone(),
        catalogue_lifetime: CATALOGUE_LIFETIME,
    });
    Ok(azure.map_err(|error| anyhow!(error.message))?.with_operation_timeout(flags.operation_timeout))
}

fn options(flags: &ManagerFlags) -> Options {
    let unless_empty = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let by_kind = [
        ("AzureCluster", flags.azurecluster_concurrency),
        ("AzureMachine", flags.azuremachine_concurrency),
        ("AzureMachinePool", flags.azuremachinepool_concurrency),
    ];
    Options {
        namespace: unless_empty(&flags.namespace),
        watch_filter: unless_empty(&flags.watch_filter),
        sync_period: flags.sync_period,
        repair_grace: flags.repair_grace_period,
        join_timeout: flags.node_join_timeout,
        longest_block: flags.max_block_duration,
        sweep_grace: flags.sweep_grace_period,
        concurrency: flags.concurrency.into(),
        concurrency_by_kind: by_kind.into_iter().filter_map(|(kind, count)| Some((kind, count?.into()))).collect(),
        default_subscription: flags.azure_subscription_id.clone(),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_preview_has_the_managers_defaults() {
        let given = ManagerFlags::augment_args(Command::new("manager"))
            .get_matches_from(["manager", "--azure-subscription-id="]);
        assert_eq!(options(&ManagerFlags::from_arg_matches(&given).unwrap()), Options::default());
    }
}
