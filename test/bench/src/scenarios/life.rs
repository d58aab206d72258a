use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::is_write;
use crate::process::Process;
use crate::resyncs::{calls_per_resync, restart};
use crate::site::{Core, Priority, Site, each};
use crate::tenant::Tenant;
use crate::{Bench, manifests};

const SECRET_BYTES: usize = 4096;

pub async fn play(bench: &Bench, run: usize) -> Result<()> {
    let (Bench { sizes, figures, .. }, site) = (bench, Site::start(bench, Core::ClusterApi).await?);
    let tenant = site.tenant("life").await?;
    if bench.options.manager_command.is_none() && !sizes.is_smoke {
        // Its memory is to be that of the shipped Deployment.
        site.sandbox.restart_manager(&["--leader-elect=true"]).await?;
    }
    let pool = tenant.add_settled_pool(sizes.pool).await?;
    // Not sooner: while all sites are being set up, a manager that waits its turn would lose its Lease.
    site.yield_cpu(Priority::Low).await?;
    site.vary_delays(sizes.time_scale, run);
    // These two are not counted. They show the provider how long Azure takes.
    tenant.resize(&pool, sizes.pool + sizes.step, Duration::ZERO).await?;
    tenant.resize(&pool, sizes.pool, sizes.quiet).await?;

    for (replicas, [calls_key, writes_key]) in
        [(sizes.pool + sizes.step, ["grow_calls", "grow_writes"]), (sizes.pool, ["shrink_calls", "shrink_writes"])]
    {
        let calls = tenant.resize(&pool, replicas, sizes.quiet).await?;
        figures.add(calls_key, calls.len() as f64);
        figures.add(writes_key, calls.iter().filter(is_write).count() as f64);
    }
    figures.add("idle_rss_mib", Process::of_manager(&site.sandbox)?.rss_mib()?);

    let manager = restart(&site, sizes.sync_period).await?;
    let peak_of_start = manager.peak_rss_mib()?;
    figures.add("idle_calls_per_sync", calls_per_resync(&site, sizes.sync_period).await?);
    let before = manager.rss_mib()?;
    site.yield_cpu(Priority::Lowest).await?;
    add_secrets(&tenant, sizes.secrets).await?;
    let for_watching = manager.rss_mib()? - before;
    let for_listing = restart(&site, sizes.sync_period).await?.peak_rss_mib()? - peak_of_start;
    figures.add("secrets_rss_mib", for_watching.max(for_listing));
    Ok(())
}

async fn add_secrets(tenant: &Tenant<'_>, count: usize) -> Result<()> {
    let (numbers, data) = ((0..count).collect::<Vec<_>>(), json!({"content": "x".repeat(SECRET_BYTES)}));
    let create = async |number: &usize| {
        tenant.objects.ensure(&manifests::secret(&format!("unrelated-{number}"), data.clone())).await.map(drop)
    };
    each(&numbers, create).await
}
