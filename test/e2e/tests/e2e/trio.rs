//! One cluster with a pool of each kind.

use crate::operating::all_ready;
use crate::support::*;

/// Each way of running a pool, with its flavor.
pub const POOLS: [(&str, &str); 3] = [("uniform", ""), ("flexible", "flexible"), ("placed", "placement")];

pub fn pools(sandbox: &Sandbox) -> [Cluster<'_>; 3] {
    pools_in(sandbox, "default")
}

pub fn pools_in<'a>(sandbox: &'a Sandbox, namespace: &str) -> [Cluster<'a>; 3] {
    POOLS.map(|(way, _)| {
        let name = format!("life-{way}");
        Cluster::new(sandbox, namespace, "life").with_pool(&name, &name)
    })
}

pub async fn manifests(pools: &[Cluster<'_>; 3], workers: usize) -> Result<Manifests> {
    let mut all = Manifests(Vec::new());
    for (pool, (way, flavor)) in pools.iter().zip(POOLS) {
        let yaml = pool.generate(workers, &["--infrastructure=vmss", &format!("--flavor={flavor}")], &[]).await?;
        let mut manifests = Manifests::parse(&yaml.replace("life-workers", &pool.pool))?;
        match way {
            "uniform" => manifests.edit("AzureMachinePool", &json!({"spec": {"identity": "SystemAssigned"}})),
            _ => manifests.0.retain(|object| name(object) == pool.pool),
        }
        all.0.extend(manifests.0);
    }
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    all.edit("AzureMachinePool", &json!({"spec": {"strategy": strategy}}));
    Ok(all)
}

/// Its settled pools, with `edit` applied to each, and its manifests.
pub async fn running(sandbox: &Sandbox, workers: usize, edit: Value) -> Result<([Cluster<'_>; 3], Manifests)> {
    let pools = pools(sandbox);
    let mut manifests = manifests(&pools, workers).await?;
    manifests.edit("AzureMachinePool", &edit);
    pools[0].apply(&manifests).await?;
    all_settled(&pools, workers).await?;
    Ok((pools, manifests))
}

pub async fn all_settled(pools: &[Cluster<'_>], workers: usize) -> Result<()> {
    for pool in pools {
        pool.settled(workers).await?;
    }
    all_ready(&pools[0]).await
}
