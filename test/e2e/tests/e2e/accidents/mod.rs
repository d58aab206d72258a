//! Ordinary mistakes and outages, none of which may destroy or leak what runs.

mod grants;
mod leaks;
mod manifests;
mod ownership;
mod people;
mod signals;

use crate::operating::{all_ready, capvmss};
use crate::support::*;
use crate::trio::{self, all_settled};

const NETWORK_VERSION: &str = "?api-version=2024-03-01";

/// Memory would hide a fault in what is stored.
async fn restart(sandbox: &Sandbox) -> Result<()> {
    sandbox.restart_manager(&impatient().manager_args.iter().map(String::as_str).collect::<Vec<_>>()).await
}

/// Runs `kubectl replace` for the objects of these kinds.
async fn replace(sandbox: &Sandbox, manifests: &Manifests, kinds: &[&str]) -> Result<()> {
    for object in manifests.0.iter().filter(|object| kinds.contains(&text(&object["kind"]))) {
        // kubectl reads the resource version first, so another writer can come between.
        let attempt = async || sandbox.run("kubectl", &["replace", "--filename=-"], &object.to_string(), &[]).await;
        while let Err(error) = attempt().await {
            anyhow::ensure!(format!("{error:#}").contains("the object has been modified"), error);
        }
    }
    Ok(())
}

/// The cluster's objects of these kinds as a backup tool keeps them.
async fn back_up(cluster: &Cluster<'_>, kinds: &[&str]) -> Result<Manifests> {
    let mut backup = Manifests(Vec::new());
    for kind in kinds {
        let objects = cluster.objects.list(kind, "").await?;
        for mut object in objects.into_iter().filter(|object| name(object).starts_with(&cluster.name)) {
            // The items of a list of a built-in kind do not say what they are.
            if object["kind"].is_null() {
                e2e::merge(&mut object, &json!({"apiVersion": "v1", "kind": kind}));
            }
            backup.0.push(object);
        }
        let metadata = json!({"resourceVersion": null, "uid": null, "managedFields": null, "ownerReferences": null});
        backup.edit(kind, &json!({"metadata": metadata, "status": null}));
    }
    Ok(backup)
}

/// Restores the cluster into another namespace, where it is refused, and deletes it there.
async fn restore_elsewhere_and_delete(cluster: &Cluster<'_>, namespace: &str) -> Result<()> {
    let kinds = [
        "Secret",
        "AzureClusterIdentity",
        "AzureCluster",
        "AzureMachine",
        "AzureMachinePool",
        "AzureMachinePoolMachine",
        "KubeadmConfig",
        "Machine",
        "MachinePool",
        "Cluster",
    ];
    let mut backup = back_up(cluster, &kinds).await?;
    backup.0.retain(|object| object["kind"] != "Secret" || name(object).ends_with("-login"));
    backup.0.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!(namespace));
    backup.edit("AzureClusterIdentity", &json!({"spec": {"allowedNamespaces": {"list": [namespace]}}}));
    // The control plane is not restored, so nothing else would remove its hook or delete its Machine.
    backup.edit("Cluster", &json!({"spec": {"controlPlaneRef": null}}));
    let hook = json!({"pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup": null});
    backup.edit("Machine", &json!({"metadata": {"annotations": hook}}));
    let copy = Cluster::new(cluster.sandbox, namespace, &cluster.name);
    copy.apply(&backup).await?;
    let has_reason = async |kind: &str, name: &str| {
        let is_refused =
            async || Ok(condition(&copy.objects.get(kind, name).await?, "Ready")["reason"] == "ResourceNotOwned");
        cluster.until(&format!("the copy of the {kind} is refused"), is_refused).await
    };
    has_reason("AzureCluster", &cluster.name).await?;
    has_reason("AzureMachinePool", &cluster.azure_pool).await?;
    let machine = name(&control_plane(&copy).await?).to_owned();
    has_reason("AzureMachine", &machine).await?;
    copy.objects.delete("Cluster", &cluster.name).await?;
    copy.objects.delete("Machine", &machine).await?;
    for (kind, name) in [("Cluster", &cluster.name), ("AzureMachine", &machine)] {
        cluster
            .until(&format!("the copy of the {kind} is gone"), async || {
                Ok(copy.objects.get(kind, name).await?.is_null())
            })
            .await?;
    }
    Ok(())
}

/// Makes a network resource as a person would, and its group if need be. Returns its ID.
pub async fn make(cluster: &Cluster<'_>, group: &str, path: &str, properties: Value) -> Result<String> {
    let (azure, group) = (cluster.sandbox.armsim(), group_id(group));
    if azure.resource(&group).is_none() {
        azure.outside("PUT", &format!("{group}?api-version=2021-04-01"), Some(&json!({"location": "eastus"})))?;
    }
    let id = format!("{group}/providers/Microsoft.Network/{path}");
    let body = json!({"location": "eastus", "properties": properties});
    azure.outside("PUT", &format!("{id}{NETWORK_VERSION}"), Some(&body))?;
    let is_made =
        async || Ok(azure.resource(&id).is_some_and(|it| it["properties"]["provisioningState"] == "Succeeded"));
    cluster.until("the person's resource exists", is_made).await.map(|()| id)
}

pub fn group_id(name: &str) -> String {
    format!("/subscriptions/{}/resourceGroups/{name}", sandbox::SUBSCRIPTION_ID)
}

fn resource_ids(sandbox: &Sandbox) -> Vec<String> {
    sandbox.armsim().resources().iter().map(|resource| text(&resource["id"]).to_owned()).collect()
}

/// The provider's writes from the `first` on.
fn writes_since(sandbox: &Sandbox, first: usize) -> Vec<String> {
    sandbox.armsim().writes()[first..].iter().map(|write| format!("{} {}", write.method, write.path)).collect()
}

async fn is_gone(cluster: &Cluster<'_>, kind: &str, name: &str) -> Result<()> {
    cluster
        .until(&format!("{kind} {name} is gone"), async || Ok(cluster.objects.get(kind, name).await?.is_null()))
        .await
}

/// The subnets of a cluster that is a guest in another's network.
fn guest_subnets(name: &str) -> Value {
    json!([{"name": format!("{name}-servers"), "role": "control-plane", "cidrBlocks": ["10.50.0.0/16"]},
        {"name": format!("{name}-nodes"), "role": "node", "cidrBlocks": ["10.51.0.0/16"]}])
}

/// The manifests with a service principal in place of the workload identity, and its Secret first.
fn with_password(mut manifests: Manifests) -> Manifests {
    let spec =
        json!({"type": "ServicePrincipal", "clientID": sandbox::CLIENT_ID, "clientSecret": {"name": "test-login"}});
    manifests.edit("AzureClusterIdentity", &json!({"spec": spec}));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "test-login"},
        "stringData": {"clientSecret": sandbox::CLIENT_SECRET}});
    manifests.0.insert(0, secret);
    manifests
}
