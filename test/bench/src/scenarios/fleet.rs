use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use crate::Bench;
use crate::process::Process;
use crate::site::{Core, Priority, Site};

/// Linux counts no finer, and a ratio needs a divisor.
const ONE_TICK: f64 = 0.01;

struct Cost {
    cpu_seconds: f64,
    peak_rss_mib: f64,
}

pub async fn play(bench: &Bench) -> Result<()> {
    let (Bench { sizes, figures, .. }, site) = (bench, Site::start(bench, Core::StandIn).await?);
    site.yield_cpu(Priority::Lowest).await?;
    let unit = sizes.fleet_unit;
    let small = bring_up(&site, "small", 1, 1, sizes.big_pool / 10).await?;
    let large = bring_up(&site, "large", 1, 1, sizes.big_pool).await?;
    figures.add("big_pool_growth", large.cpu_seconds / small.cpu_seconds);
    figures.add("big_pool_cpu_s", large.cpu_seconds);
    let tenth = bring_up(&site, "tenth", sizes.fleet_pools / 10 / unit, sizes.fleet_pools / 10, unit).await?;
    let whole = bring_up(&site, "whole", sizes.fleet_pools / unit, sizes.fleet_pools, unit).await?;
    figures.add("fleet_growth", whole.cpu_seconds / tenth.cpu_seconds);
    figures.add("fleet_cpu_s", whole.cpu_seconds);
    figures.add("fleet_rss_mib", whole.peak_rss_mib.max(peak_of_restart(&site, "whole", sizes.fleet_pools).await?));
    Ok(())
}

/// A manager that starts on a fleet lists all of it at once.
async fn peak_of_restart(site: &Site, namespace: &str, pools: usize) -> Result<f64> {
    site.sandbox.kill_manager();
    let start = Timestamp::now();
    site.sandbox.restart_manager(&[&format!("--namespace={namespace}")]).await?;
    let are_listed = async || {
        let paths: HashSet<String> = site.calls_since(start).into_iter().map(|call| call.path).collect();
        Ok(paths.iter().filter(|path| path.ends_with("/virtualMachines")).count() >= pools)
    };
    site.until("each pool has been listed", are_listed).await?;
    Process::of_manager(&site.sandbox)?.peak_rss_mib()
}

/// With a new manager that sees only this namespace. Its start does not count.
async fn bring_up(site: &Site, namespace: &str, clusters: usize, pools: usize, replicas: usize) -> Result<Cost> {
    let tenant = site.tenant(namespace).await?;
    site.sandbox.restart_manager(&[&format!("--namespace={namespace}")]).await?;
    let manager = Process::of_manager(&site.sandbox)?;
    let before = manager.cpu_seconds()?;
    tenant.add_pools(&tenant.add_clusters(clusters).await?, pools, replicas).await?;
    tenant.settled().await?;
    Ok(Cost { cpu_seconds: (manager.cpu_seconds()? - before).max(ONE_TICK), peak_rss_mib: manager.peak_rss_mib()? })
}
