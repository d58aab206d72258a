use std::time::Duration;

use anyhow::{Context, Result};
use armsim::{RequestRecord, WriteRecord};
use tokio::time::{Instant, sleep, sleep_until};

use super::milliseconds;
use crate::Bench;
use crate::figures::percentile;
use crate::site::{Core, Site};

const FOLLOW_UP: Duration = Duration::from_secs(1);
/// Leaves Cluster API the time to make the new Machines, so that no backlog builds up in the API server.
const NEXT_POOL: Duration = Duration::from_secs(3);

pub async fn play(bench: &Bench) -> Result<()> {
    let site = Site::start_on_all_cores(bench, Core::ClusterApi).await?;
    site.set_time_scale(0.0);
    grow(bench, &site).await?;
    shrink(bench, &site).await
}

async fn shrink(Bench { sizes, figures, .. }: &Bench, site: &Site) -> Result<()> {
    let tenant = site.tenant("shrink").await?;
    let pool = tenant.add_settled_pool(sizes.pool + sizes.step).await?;
    // Cluster API is still writing the status of the new Machines.
    sleep(sizes.quiet / 3).await;
    let sent = tenant.scale(&pool, sizes.pool).await?;
    let is_delete = |call: &RequestRecord| call.method == "DELETE" || call.path.ends_with("/delete");
    let delete = || site.calls_since(sent).into_iter().find(is_delete);
    site.until("an instance is deleted", async || Ok(delete().is_some())).await?;
    figures.add("shrink_reaction_ms", milliseconds(sent, delete().context("the delete has vanished")?.time));
    Ok(())
}

/// Each pool in turn gets an instance, and a second later another.
async fn grow(Bench { sizes, figures, .. }: &Bench, site: &Site) -> Result<()> {
    let tenant = site.tenant("reaction").await?;
    let pools = tenant.add_pools(&tenant.add_clusters(1).await?, sizes.reacting_pools, 1).await?;
    tenant.settled().await?;
    let (mut edits, mut admissions) = (Vec::new(), Vec::new());
    for pool in &pools {
        let start = Instant::now();
        edits.push((pool, 2, tenant.scale(pool, 2).await?));
        admissions.push(start.elapsed().as_secs_f64() * 1000.0);
        sleep_until(start + FOLLOW_UP).await;
        edits.push((pool, 3, tenant.scale(pool, 3).await?));
        sleep_until(start + NEXT_POOL).await;
    }
    tenant.settled().await?;

    let (writes, mut delays) = (site.sandbox.armsim().writes(), Vec::new());
    for (pool, replicas, sent) in edits {
        let serves_it = |write: &&WriteRecord| {
            write.path.ends_with(&format!("/{pool}")) && write.body["sku"]["capacity"].as_u64() >= Some(replicas)
        };
        let write = writes.iter().find(serves_it).with_context(|| format!("no write raised {pool} to {replicas}"))?;
        delays.push(milliseconds(sent, write.time));
    }
    let [first, following] = [0, 1].map(|skip| delays.iter().copied().skip(skip).step_by(2).collect::<Vec<_>>());
    figures.add("reaction_median_ms", percentile(&first, 50));
    figures.add("reaction_p99_ms", percentile(&following, 99));
    figures.add("edit_median_ms", percentile(&admissions, 50));
    Ok(())
}
