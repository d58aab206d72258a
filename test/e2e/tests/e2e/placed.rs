//! Helpers for pools with placement.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

pub async fn placed_manifests(
    cluster: &Cluster<'_>,
    workers: usize,
    zones: &[&str],
    spec: &Value,
) -> Result<Manifests> {
    let mut manifests = cluster.flavor("placement", workers).await?;
    manifests.edit("AzureMachinePool", &json!({"spec": spec}));
    if !zones.is_empty() {
        manifests.edit("MachinePool", &json!({"spec": {"failureDomains": zones}}));
    }
    Ok(manifests)
}

pub async fn placed<'a>(
    sandbox: &'a Sandbox,
    name: &str,
    workers: usize,
    zones: &[&str],
    spec: Value,
) -> Result<Cluster<'a>> {
    let cluster = Cluster::new(sandbox, "default", name);
    cluster.apply(&placed_manifests(&cluster, workers, zones, &spec).await?).await?;
    Ok(cluster)
}

/// Also checks that Cluster API saw only VMs that became Nodes, and that each NIC and disk has its VM.
pub async fn settled_without_leaks(cluster: &Cluster<'_>, workers: usize) -> Result<()> {
    let mut seen = BTreeSet::new();
    cluster
        .until("the pool is ready", async || {
            let machines = cluster.machines().await?;
            seen.extend(machines.iter().map(|machine| text(&machine["spec"]["infrastructureRef"]["name"]).to_owned()));
            Ok(machines.len() == workers && condition(&cluster.azure_pool().await?, "Ready")["status"] == "True")
        })
        .await?;
    cluster.settled(workers).await?;
    let joined = cluster.events(VmEventKind::Joined);
    assert!(seen.iter().all(|name| joined.iter().any(|event| name.ends_with(&event.node_name))), "{seen:?}");
    let label = format!("azuremachinepool.infrastructure.cluster.x-k8s.io/machine-pool={}", cluster.azure_pool);
    let objects = cluster.objects.list("AzureMachinePoolMachine", &label).await?.len();
    assert_eq!([objects, owned(cluster, "networkInterfaces").len(), owned(cluster, "disks").len()], [workers; 3]);
    Ok(())
}

/// The names of the resources of a type that are named after the pool.
pub fn owned(cluster: &Cluster, type_: &str) -> Vec<String> {
    let mut resources = cluster.sandbox.armsim().resources();
    resources.retain(|resource| text(&resource["id"]).contains(&format!("/{type_}/{}-", cluster.set)));
    resources.iter().map(|resource| text(&resource["name"]).to_owned()).collect()
}

/// How many instances there are of each size, zone and priority, such as `2 D2s_v3 1 Spot`.
pub fn mix(cluster: &Cluster) -> Vec<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for vm in cluster.instances() {
        let size = text(&vm["properties"]["hardwareProfile"]["vmSize"]).trim_start_matches("Standard_");
        let priority = text(&vm["properties"]["priority"]).trim_start_matches("Regular");
        let parts: Vec<&str> =
            [size, text(&vm["zones"][0]), priority].into_iter().filter(|part| !part.is_empty()).collect();
        *counts.entry(parts.join(" ")).or_default() += 1;
    }
    counts.iter().map(|(what, count)| format!("{count} {what}")).collect()
}

/// The size in each request for one of the pool's VMs, in order.
pub fn sizes_asked_for(cluster: &Cluster) -> Vec<String> {
    let writes = writes_to(cluster.sandbox, &format!("/virtualMachines/{}-", cluster.set));
    writes
        .iter()
        .filter_map(|write| write.body["properties"]["hardwareProfile"]["vmSize"].as_str().map(Into::into))
        .collect()
}
