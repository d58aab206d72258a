//! The real `clusterctl move` and `clusterctl upgrade apply`.

use std::path::PathBuf;

use crate::operating::*;
use crate::placed::*;
use crate::support::*;

const WORKERS: usize = 2;

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_moves_with_its_identity_when_settled_and_twice_in_one_rollout() -> Result<()> {
    let first = start().await?;
    let (second, cluster) = tokio::try_join!(
        first.start_peer(Options::default()),
        running_with(&first, WORKERS, |manifests| {
            with_password(manifests, "password");
            manifests.edit(
                "AzureMachinePool",
                &json!({"spec": {"strategy": {"rollingUpdate": {"deletePolicy": "Random"}}}}),
            );
        }),
    )?;
    let azure = first.armsim();
    all_ready(&cluster).await?;
    let (old, writes, history) = (vm_ids(&cluster), azure.writes().len(), vm_history(&first));

    let cluster = move_to(cluster, &second).await?;
    cluster.settled(WORKERS).await?;
    all_ready(&cluster).await?;
    assert_eq!((azure.writes().len(), vm_history(&first)), (writes, history));
    assert_eq!(azure.tokens_issued()[sandbox::CLIENT_ID], 2, "each manager signs in with the password");

    // With a new instance ready, and an old one half drained.
    block_drains(&cluster).await?;
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D4s_v3"}})).await?;
    let draining = cluster.wait("a Node is cordoned", async || Ok(cordoned(&cluster).await?.pop())).await?;
    let cluster = move_to(cluster, &first).await?;
    let leaving = cluster
        .wait("the drain is taken up again", async || {
            Ok(cluster
                .machines()
                .await?
                .into_iter()
                .find(|machine| !machine["metadata"]["deletionTimestamp"].is_null()))
        })
        .await?;
    assert_eq!(leaving["spec"]["providerID"], draining);
    assert_eq!(cluster.events(VmEventKind::DeleteAccepted).len(), 0);

    // With Azure at work, and the resume token left behind.
    let removal = azure.add_fault(Fault::hold("POST", "/delete$"));
    cluster.workload("default").delete("PodDisruptionBudget", &cluster.pool).await?;
    cluster.until("the drained instance is being deleted", async || Ok(azure.fired(removal) == 1)).await?;
    has_token(&cluster, "AzureMachinePool", &cluster.pool).await?;
    let source_writes = azure_writes_of(&first).await?;
    let cluster = move_to(cluster, &second).await?;
    cluster.until("the pool is reported", async || Ok(cluster.azure_pool().await?["status"]["replicas"] == 3)).await?;
    azure.clear_fault(removal);

    replaced(&cluster, &old, WORKERS).await?;
    assert_eq!((cluster.events(VmEventKind::Created).len(), extremes(&cluster, WORKERS)), (4, (3, 2)));
    assert_eq!((writes_to(&first, "/delete").len(), cordoned(&cluster).await?.len()), (2, 0));
    assert!(azure.writes()[writes..].iter().all(|write| write.path.contains(SET)), "more than the pool was written");

    // What was recorded about its resources has come along too.
    cluster.delete().await?;
    assert!(azure.resources().iter().all(|resource| text(&resource["id"]).contains("/capz-ci")));
    assert_eq!(azure_writes_of(&first).await?, source_writes);
    Ok(())
}

/// Also checks that the source writes nothing to Azure and keeps nothing.
async fn move_to<'a>(cluster: Cluster<'_>, target: &'a Sandbox) -> Result<Cluster<'a>> {
    let (source, objects) = (cluster.sandbox, &cluster.objects);
    cluster
        .until("clusterctl would move the cluster", async || {
            let owner = objects.get("Cluster", &cluster.name).await?;
            let machines = objects.list("Machine", "").await?;
            Ok(owner["status"]["initialization"]["infrastructureProvisioned"] == true
                && condition(&owner, "ControlPlaneInitialized")["status"] == "True"
                && machines.iter().all(|machine| !machine["status"]["nodeRef"].is_null()))
        })
        .await?;
    let (ids, writes) = (provider_ids(&cluster).await?, azure_writes_of(source).await?);
    source.clusterctl(&["move", "--to-kubeconfig", &target.env()["KUBECONFIG"]], &[]).await?;

    let moved = Cluster::new(target, "default", &cluster.name);
    assert_eq!(provider_ids(&moved).await?, ids);
    assert!(!moved.objects.get("Secret", "password").await?.is_null());
    for kind in ["AzureClusterIdentity", "AzureCluster", "AzureMachine", "AzureMachinePool", "AzureMachinePoolMachine"]
    {
        assert!(!moved.objects.list(kind, "").await?.is_empty(), "no {kind} has arrived");
        moved
            .until(&format!("the source has no {kind}"), async || Ok(objects.list(kind, "").await?.is_empty()))
            .await?;
    }
    assert_eq!(azure_writes_of(source).await?, writes);
    Ok(moved)
}

async fn azure_writes_of(sandbox: &Sandbox) -> Result<f64> {
    let metrics = sandbox.manager().metrics().await?;
    let requests = |labels| total(&metrics, "capvmss_azure_requests_total", labels);
    Ok(requests(&[]) - requests(&[r#"method="GET""#]))
}

async fn cordoned(cluster: &Cluster<'_>) -> Result<Vec<Value>> {
    let nodes = cluster.nodes().await?.into_iter().filter(|node| node["spec"]["unschedulable"] == true);
    Ok(nodes.map(|node| node["spec"]["providerID"].clone()).collect())
}

/// `CAPVMSS_UPGRADE_FROM` names another checkout, after its `make build release`. Without it, both releases have this
/// build's program.
#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_of_the_provider_replaces_no_node_and_writes_nothing_to_azure() -> Result<()> {
    let earlier = std::env::var_os("CAPVMSS_UPGRADE_FROM").map(PathBuf::from);
    let [release, manager] =
        ["out/infrastructure-vmss", "target/debug/capvmss"].map(|path| Some(earlier.as_ref()?.join(path)));
    let sandbox = Sandbox::start(Options { release, manager, leader_election: true, ..Options::default() }).await?;
    let with_placement = placed(&sandbox, "placed", 1, &[], json!({})).await?;
    let cluster = running(&sandbox, 1).await?;
    with_placement.settled(1).await?;
    all_ready(&cluster).await?;
    let (writes, history) = (sandbox.armsim().writes().len(), vm_history(&sandbox));

    let (out, patch) = (tempfile::tempdir()?, env!("CARGO_PKG_VERSION_PATCH").parse::<u32>()? + 1);
    let version = format!("v{}.{}.{patch}", env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"));
    output("make", &["release", &format!("OUT={}", out.path().display()), &format!("VERSION={version}")]);
    terminate(&cluster, &sandbox.manager()).await?;
    sandbox.upgrade_provider(&out.path().join("infrastructure-vmss").join(&version), &program()).await?;
    let deployments = sandbox.kubectl(&["get", "deployments", "--namespace=capvmss-system", "--output=wide"]).await?;
    assert_mentions(&deployments, &[&format!("localhost/capvmss:{version}")]);

    sandbox.restart_manager(&["--sync-period=1s"]).await?;
    for each in [&cluster, &with_placement] {
        listings(each, 2).await?;
        reads(each, &format!("/{}-public-lb", each.name), 2).await?;
        each.settled(1).await?;
    }
    all_ready(&cluster).await?;
    assert_eq!((sandbox.armsim().writes().len(), vm_history(&sandbox)), (writes, history));
    cluster.scale(2).await?;
    cluster.settled(2).await?;
    assert_eq!(cluster.events(VmEventKind::Created).len(), 2);
    Ok(())
}
