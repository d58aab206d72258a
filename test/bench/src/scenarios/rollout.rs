use anyhow::{Result, ensure};
use armsim::VmEventKind;
use jiff::Timestamp;

use super::milliseconds;
use crate::Bench;
use crate::manifests::VERSIONS;
use crate::site::{BOOT_SECONDS, Core, DELETE_SECONDS, Site};

pub async fn play(bench: &Bench) -> Result<()> {
    let (Bench { sizes, figures, .. }, site) = (bench, Site::start(bench, Core::ClusterApi).await?);
    let tenant = site.tenant("rollout").await?;
    let pool = tenant.add_settled_pool(sizes.pool).await?;
    site.set_time_scale(sizes.time_scale);
    tokio::time::sleep(sizes.quiet).await;

    let start = Timestamp::now();
    tenant.set_version(&pool, VERSIONS[1]).await?;
    site.until("the old VMs are gone", async || Ok(tenant.count(VmEventKind::Deleted) >= sizes.pool)).await?;
    tenant.settled().await?;
    let seconds = milliseconds(start, Timestamp::now()) / 1000.0;
    tokio::time::sleep(sizes.quiet).await;

    let waves = sizes.pool.div_ceil(sizes.step) as f64;
    figures.add("roll_overhead", seconds / (waves * f64::from(BOOT_SECONDS + DELETE_SECONDS) * sizes.time_scale));
    figures.add("roll_calls", site.calls_since(start).len() as f64);
    check_limits(&site, sizes.pool, sizes.step)
}

/// A rollout that is quick by breaking its limits does not count.
fn check_limits(site: &Site, replicas: usize, surge: usize) -> Result<()> {
    let (mut existing, mut available) = (0, 0);
    for event in site.sandbox.armsim().vm_events() {
        match event.kind {
            VmEventKind::Created => existing += 1,
            VmEventKind::Deleted => existing -= 1,
            VmEventKind::Joined => available += 1,
            VmEventKind::DeleteAccepted => {
                ensure!(available > replicas, "the rollout left fewer than {replicas} Nodes");
                ensure!(event.node.is_some_and(|node| node.cordoned), "{} was not drained", event.node_name);
                available -= 1;
            }
            _ => {}
        }
        ensure!(existing <= replicas + surge, "the rollout had more than {} VMs", replicas + surge);
    }
    Ok(())
}
