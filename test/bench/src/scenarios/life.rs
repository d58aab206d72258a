use anyhow::{Result, ensure};
use armsim::RequestRecord;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{is_write, milliseconds};
use crate::process::Process;
use crate::site::{Core, Priority, Site, Tenant, each};
use crate::{Bench, manifests};

const RESYNCS: u32 = 4;
const SECRET_BYTES: usize = 4096;

pub async fn play(bench: &Bench) -> Result<()> {
    let (Bench { sizes, figures, .. }, site) = (bench, Site::start(bench, Core::ClusterApi).await?);
    let tenant = site.tenant("life").await?;
    if bench.options.manager_command.is_none() && !sizes.is_smoke {
        // Its memory is to be that of the shipped Deployment.
        site.sandbox.restart_manager(&["--leader-elect=true"]).await?;
    }
    site.yield_cpu(Priority::Low).await?;
    let pool = tenant.add_settled_pool(sizes.pool).await?;
    site.set_time_scale(sizes.time_scale);
    sleep(sizes.quiet).await;

    let resize = async |replicas: usize, [calls_key, writes_key]: [&'static str; 2]| {
        let start = Timestamp::now();
        tenant.scale(&pool, replicas).await?;
        tenant.settled().await?;
        sleep(sizes.quiet).await;
        let calls = site.calls_since(start);
        figures.add(calls_key, calls.len() as f64);
        figures.add(writes_key, calls.iter().filter(is_write).count() as f64);
        anyhow::Ok(())
    };
    resize(sizes.pool + sizes.step, ["grow_calls", "grow_writes"]).await?;
    resize(sizes.pool, ["shrink_calls", "shrink_writes"]).await?;
    figures.add("idle_rss_mib", Process::of_manager(&site.sandbox)?.rss_mib()?);

    let manager = restart(bench, &site).await?;
    let peak_of_start = manager.peak_rss_mib()?;
    figures.add("idle_calls_per_sync", calls_per_resync(bench, &site).await?);
    let before = manager.rss_mib()?;
    site.yield_cpu(Priority::Lowest).await?;
    add_secrets(&tenant, sizes.secrets).await?;
    let for_watching = manager.rss_mib()? - before;
    let for_listing = restart(bench, &site).await?.peak_rss_mib()? - peak_of_start;
    figures.add("secrets_rss_mib", for_watching.max(for_listing));
    Ok(())
}

/// Starts the manager anew with a short sync period, and returns once it is past its first reads.
async fn restart(bench: &Bench, site: &Site) -> Result<Process> {
    let period = bench.sizes.sync_period;
    site.sandbox.kill_manager();
    let start = Timestamp::now();
    site.sandbox.restart_manager(&[&format!("--sync-period={}s", period.as_secs())]).await?;
    let listings = || site.calls_since(start).iter().filter(|call| call.path.ends_with("/virtualMachines")).count();
    site.until("the pool has been listed twice", async || Ok(listings() >= 2)).await?;
    sleep(period / 2).await;
    Process::of_manager(&site.sandbox)
}

async fn calls_per_resync(bench: &Bench, site: &Site) -> Result<f64> {
    let (period, resyncs) = (bench.sizes.sync_period, RESYNCS);
    let start = Timestamp::now();
    sleep(period * resyncs).await;
    let calls = site.calls_since(start);
    ensure!(!calls.is_empty(), "the manager made no resync in {resyncs} sync periods");
    // Jitter can push a resync out of the window, which must not make the others look cheaper.
    let is_gap = |pair: &&[RequestRecord]| milliseconds(pair[0].time, pair[1].time) > period.as_millis() as f64 / 2.0;
    let bursts = 1 + calls.windows(2).filter(is_gap).count();
    let resyncs = if bursts > 1 { bursts.min(resyncs as usize) } else { resyncs as usize };
    Ok(calls.len() as f64 / resyncs as f64)
}

async fn add_secrets(tenant: &Tenant<'_>, count: usize) -> Result<()> {
    let (numbers, data) = ((0..count).collect::<Vec<_>>(), json!({"content": "x".repeat(SECRET_BYTES)}));
    let create = async |number: &usize| {
        tenant.objects.create(&manifests::secret(&format!("unrelated-{number}"), data.clone())).await
    };
    each(&numbers, create).await
}
