//! The main job on an Azure that refuses all that it is known or suspected to refuse.

use armsim::Settings;
use e2e::TEMPLATE_DEFAULTS;
use futures::future::try_join_all;

use crate::kubeadm;
use crate::support::*;

const LARGER_SIZE: &str = "Standard_D4s_v5";

fn strict(new_subscription: bool) -> Options {
    Options { armsim: Settings { new_subscription, ..Settings::strict() }, ..Options::default() }
}

/// `edit` gives the pool a replica count and a size.
async fn grow_roll_shrink_and_delete(
    cluster: &Cluster<'_>,
    edit: impl AsyncFn(usize, Option<&str>) -> Result<()>,
) -> Result<()> {
    cluster.settled(1).await?;
    kubeadm::validate_bootstrap_data(cluster).await?;
    rotate_token(cluster).await?;
    edit(2, None).await?;
    cluster.settled(2).await?;
    let old = vm_ids(cluster);
    edit(2, Some(LARGER_SIZE)).await?;
    replaced(cluster, &old, 2).await?;
    assert!(cluster.instances().iter().all(|instance| instance.to_string().contains(LARGER_SIZE)));
    edit(1, Some(LARGER_SIZE)).await?;
    cluster.settled(1).await?;
    cluster.delete().await
}

async fn play(cluster: &Cluster<'_>) -> Result<()> {
    let edit = async |workers, size: Option<&str>| {
        if let Some(size) = size {
            cluster.edit_pool(json!({"template": {"vmSize": size}})).await?;
        }
        cluster.scale(workers).await
    };
    anyhow::Context::context(grow_roll_shrink_and_delete(cluster, edit).await, format!("in {}", cluster.name))
}

async fn template(cluster: &Cluster<'_>, flavor: &str) -> Result<Manifests> {
    let args = ["--infrastructure=vmss", &format!("--flavor={flavor}")];
    Manifests::parse(&cluster.generate(1, &args, &TEMPLATE_DEFAULTS).await?)
}

async fn play_templates<const N: usize>(flavors: [&str; N]) -> Result<()> {
    let sandbox = Sandbox::borrow(strict(true)).await?;
    let before = sandbox.armsim().resources();
    let clusters =
        flavors.map(|flavor| Cluster::new(&sandbox, "default", if flavor.is_empty() { "plain" } else { flavor }));
    let manifests =
        try_join_all(clusters.iter().zip(flavors).map(|(cluster, flavor)| template(cluster, flavor))).await?;
    kubeadm::apply_together(&Vec::from_iter(clusters.iter().zip(&manifests))).await?;
    try_join_all(clusters.iter().map(play)).await?;
    for cluster in &clusters {
        let first =
            writes_to(&sandbox, &format!("{SET}{}", cluster.set)).into_iter().find(|write| write.method == "PUT");
        assert_eq!(first.unwrap().body["zones"], json!(["1", "2", "3"]));
    }
    assert_nothing_is_refused_or_left(&sandbox, &before);
    Ok(())
}

/// A lost race for an ETag, or for a lock on the network, is no refusal of what was asked.
#[track_caller]
fn assert_nothing_is_refused_or_left(sandbox: &Sandbox, before: &[Value]) {
    let refused = sandbox.armsim().writes().into_iter().filter(|write| {
        let code = write.error_code.as_deref().unwrap_or_default();
        write.status >= 400
            && write.status != 412
            && code != "AnotherOperationInProgress"
            && !code.starts_with("Retryable")
    });
    assert_eq!(refused.map(|write| (write.path, write.error_code)).collect::<Vec<_>>(), []);
    assert_eq!(sandbox.armsim().resources(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_flexible_and_private_templates_live_their_life_in_a_new_subscription() -> Result<()> {
    play_templates(["", "flexible", "private"]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_placement_spot_and_autoscaled_templates_live_their_life_in_a_new_subscription() -> Result<()> {
    play_templates(["placement", "spot", "autoscaled"]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_windows_and_cluster_class_templates_live_their_life_in_a_new_subscription() -> Result<()> {
    let sandbox = Sandbox::borrow(strict(true)).await?;
    let before = sandbox.armsim().resources();
    let windows = Cluster::new(&sandbox, "default", "mixed").with_pool("mixed-win", "mixed-win");
    let classy = Cluster::new(&sandbox, "classy", "classy");
    let manifests = tokio::try_join!(template(&windows, "windows"), template(&classy, "clusterclass"))?;
    kubeadm::apply_together(&[(&windows, &manifests.0), (&classy, &manifests.1)]).await?;
    let classy = async {
        let cluster = with_topology_pool(classy, "workers").await?;
        let edit = async |replicas, size: Option<&str>| {
            let overrides = size.map(|size| json!({"overrides": [{"name": "workerSize", "value": size}]}));
            let mut workers = json!({"class": "linux", "name": "workers", "replicas": replicas});
            e2e::merge(&mut workers, &json!({"variables": overrides}));
            let patch = json!({"spec": {"topology": {"workers": {"machinePools": [workers]}}}});
            cluster.objects.patch("Cluster", &cluster.name, patch).await
        };
        grow_roll_shrink_and_delete(&cluster, edit).await
    };
    let config = manifests.0.0.iter().find(|it| it["kind"] == "KubeadmConfig" && name(it) == "mixed-win").unwrap();
    assert_mentions(&config.to_string(), &["register-with-taints", "node.cloudprovider.kubernetes.io/uninitialized"]);
    tokio::try_join!(play(&windows), classy)?;
    assert_nothing_is_refused_or_left(&sandbox, &before);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CONFORMANCE_DATA"]
async fn the_go_providers_machinepool_flavor_lives_its_life_unchanged() -> Result<()> {
    let data = conformance_data();
    let sandbox = Sandbox::start(strict(false)).await?;
    let before = sandbox.armsim().resources();
    let cluster = Cluster::new(&sandbox, "default", "theirs").with_pool("theirs-mp-0", "theirs-mp-0");
    let flavor = format!("--from={}", data.join("capz/flavors/cluster-template-machinepool.yaml").display());
    cluster.apply(&Manifests::parse(&cluster.generate(1, &[&flavor], &[]).await?)?).await?;
    play(&cluster).await?;
    assert_nothing_is_refused_or_left(&sandbox, &before);
    Ok(())
}
