//! People decide when nodes are replaced.

use armsim::Image;
use futures::future::try_join_all;
use jiff::{Timestamp, ToSpan};

use crate::operating::{capvmss, total};
use crate::support::*;
use crate::trio;

const PROTECT_UNTIL: &str = "capvmss.infrastructure.cluster.x-k8s.io/protect-until";

async fn up_to_date(cluster: &Cluster<'_>, reason: &str) -> Result<String> {
    cluster.reason("AzureMachinePool", &cluster.azure_pool, "UpToDate", reason).await
}

async fn edit_machines(cluster: &Cluster<'_>, spec: Value) -> Result<()> {
    cluster.objects.patch("MachinePool", &cluster.pool, json!({"spec": {"template": {"spec": spec}}})).await
}

/// What `capvmss plan` says of these objects.
pub async fn plan(sandbox: &Sandbox, name: &str, manifests: &Manifests) -> Result<String> {
    let file = sandbox.dir().join(format!("{name}.json")).display().to_string();
    std::fs::write(&file, manifests.to_json())?;
    let (code, printed) = capvmss(sandbox, &["plan", "-f", &file]).await?;
    assert_eq!(code, 0, "{printed}");
    Ok(printed)
}

fn created(cluster: &Cluster) -> usize {
    cluster.events(VmEventKind::Created).len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_each_kind_of_pool_waits_for_its_window_its_canary_and_a_protected_machine() -> Result<()> {
    let sandbox = &start().await?;
    let (pools, mut manifests) = trio::running(sandbox, 2, json!({})).await?;
    let opening = Timestamp::now() + 12.hours();
    let window = json!({"start": opening.strftime("%H:%M").to_string(), "duration": "1h"});
    let strategy = json!({"rolloutAfter": Timestamp::now(), "maintenance": {"timeZone": "Etc/UTC", "windows": [window]},
        "rollingUpdate": {"pauseAfter": 1}});
    let until = opening.strftime("%FT%H:%M:00Z").to_string();
    manifests.0.retain(|object| object["kind"] == "AzureMachinePool");
    manifests.edit("AzureMachinePool", &json!({"spec": {"strategy": strategy}}));
    let held =
        format!("older than rolloutAfter, but the replacement waits until the maintenance window opens at {until}");
    assert_mentions(&plan(sandbox, "restart", &manifests).await?, &["replaces nodes", &held, "replace 6 nodes"]);
    pools[0].apply(&manifests).await?;

    let play = async |pool: &Cluster<'_>| {
        let old = vm_ids(pool);
        assert_mentions(&up_to_date(pool, "OutsideMaintenanceWindow").await?, &[&until]);
        let status = capvmss(sandbox, &["status", &pool.pool]).await?.1;
        let held = format!("Restart, waiting: OutsideMaintenanceWindow until {until}");
        assert_eq!((status.matches(&held).count(), created(pool)), (2, 2), "{status}");
        assert_mentions(&status, &["capi-ubun2-2404:1.34.3", "0/2 up to date"]);

        let protected = pool.machines().await?.remove(0);
        let protect = async |time: Timestamp| {
            pool.objects
                .patch("Machine", name(&protected), json!({"metadata": {"annotations": {PROTECT_UNTIL: time}}}))
                .await
        };
        protect(opening).await?;
        pool.edit_pool(json!({"strategy": {"maintenance": null}})).await?;
        pool.until("the canary has taken over", async || Ok(pool.events(VmEventKind::Deleted).len() == 1)).await?;
        assert_mentions(&pool.pool_reason("MachineProtected").await?, &[name(&protected)]);
        protect(Timestamp::now() + 2.seconds()).await?;
        assert_mentions(&pool.pool_reason("CanaryPaused").await?, &["pauseAfter is 1"]);
        let labels = [format!("pool=\"default/{}\"", pool.pool), "hold=\"CanaryPaused\"".to_owned()];
        let metrics = sandbox.manager().metrics().await?;
        assert_eq!(
            (total(&metrics, "capvmss_pool_held_instances", &[&labels[0], &labels[1]]), created(pool)),
            (1.0, 3)
        );

        pool.edit_pool(json!({"strategy": {"rollingUpdate": {"pauseAfter": null}}})).await?;
        replaced(pool, &old, 2).await?;
        up_to_date(pool, "UpToDate").await?;
        assert_eq!((created(pool), extremes(pool, 2)), (4, (3, 2)));
        anyhow::Ok(())
    };
    try_join_all(pools.iter().map(play)).await?;

    let refusal =
        async |strategy: Value| pools[0].edit_pool(json!({"strategy": strategy})).await.unwrap_err().to_string();
    assert_mentions(&refusal(json!({"maxInstanceAge": "30d"})).await, &["maxInstanceAge", "such as 720h"]);
    let window = json!({"days": ["Sat"], "start": "02:00", "duration": "6h"});
    assert_mentions(&refusal(json!({"maintenance": {"windows": [window]}})).await, &["days[0]", "Saturday"]);
    pools[0].edit_pool(json!({"strategy": {"maintenance": {"timeZone": "Berlin"}}})).await?;
    assert_mentions(&pools[0].pool_reason("InvalidSpec").await?, &["maintenance.timeZone", "Europe/Berlin"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_of_the_bootstrap_config_rolls_once_the_data_has_it_also_under_a_cluster_class() -> Result<()> {
    let sandbox = &start().await?;
    let commands = json!({"preKubeadmCommands": ["echo edited"]});
    let rolls = async |cluster: &Cluster<'_>| {
        let message = up_to_date(cluster, "BootstrapDataOutdated").await?;
        assert_mentions(&message, &["the edit of KubeadmConfig", "delete the Secret bootstrap-token-"]);
        // Growth goes on, with data that lacks the edit.
        cluster.objects.delete("Machine", name(&cluster.machines().await?[0])).await?;
        cluster
            .until("an instance takes its place", async || Ok(cluster.events(VmEventKind::Deleted).len() == 1))
            .await?;
        let has_joined = async || Ok(cluster.azure_pool().await?["status"]["availableReplicas"] == 1);
        cluster.until("it has joined", has_joined).await?;
        assert_eq!((&cluster.azure_pool().await?["status"]["upToDateReplicas"], created(cluster)), (&json!(0), 2));
        let old = vm_ids(cluster);
        rotate_token(cluster).await?;
        replaced(cluster, &old, 1).await?;
        rotate_token(cluster).await?;
        up_to_date(cluster, "UpToDate").await?;
        assert_eq!(created(cluster), 3);
        anyhow::Ok(())
    };
    let plain = async {
        let cluster = &running(sandbox, 1).await?;
        let mut edited = cluster.manifests(1).await?;
        edited.0.retain(|object| object["kind"] == "KubeadmConfig");
        edited.edit("KubeadmConfig", &json!({"spec": commands}));
        assert_mentions(&plan(sandbox, "config", &edited).await?, &["replaces nodes", "replace 1 node"]);
        cluster.apply(&edited).await?;
        rolls(cluster).await?;
        assert_mentions(&events(cluster, "RollingOut").await?.concat(), &["as these changed: bootstrapConfig"]);

        cluster.edit_pool(json!({"strategy": {"rollingUpdate": {"bootstrapChanges": "Ignore"}}})).await?;
        up_to_date(cluster, "UpToDate").await?;
        cluster
            .objects
            .patch("KubeadmConfig", &cluster.pool, json!({"spec": {"preKubeadmCommands": ["true"]}}))
            .await?;
        rotate_token(cluster).await?;
        cluster.scale(2).await?;
        cluster.settled(2).await?;
        assert_eq!(created(cluster), 4);
        anyhow::Ok(())
    };
    let with_class = async {
        let cluster = Cluster::new(sandbox, "default", "class");
        cluster.apply(&cluster.flavor("clusterclass", 1).await?).await?;
        let cluster = &with_topology_pool(cluster, "workers").await?;
        cluster.settled(1).await?;
        let patch = json!({"spec": {"template": {"spec": commands}}}).to_string();
        sandbox.kubectl(&["patch", "kubeadmconfigtemplate/vmss-linux", "--type=merge", "--patch", &patch]).await?;
        let patch = json!({"spec": {"template": {"spec": {"strategy": {"maxInstanceAge": "720h"}}}}}).to_string();
        sandbox.kubectl(&["patch", "azuremachinepooltemplate/vmss-linux", "--type=merge", "--patch", &patch]).await?;
        // Cluster API does not watch the templates of a class.
        cluster.objects.patch("Cluster", "class", json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
        rolls(cluster).await?;
        assert_eq!(cluster.azure_pool().await?["spec"]["strategy"]["maxInstanceAge"], "720h");
        Ok(())
    };
    tokio::try_join!(plain, with_class).map(drop)
}

/// The sandbox's control plane cannot roll, for lack of etcd. So we pause it, and write what its upgrade would end with.
async fn show_control_plane_at(cluster: &Cluster<'_>, version: &str) -> Result<()> {
    let (objects, kind) = (&cluster.objects, "KubeadmControlPlane");
    let control_plane = name(&objects.list(kind, "").await?[0]).to_owned();
    objects.patch(kind, &control_plane, json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})).await?;
    let is_paused = async || Ok(condition(&objects.get(kind, &control_plane).await?, "Paused")["status"] == "True");
    cluster.until("the control plane is paused", is_paused).await?;
    for machine in objects.list("Machine", "cluster.x-k8s.io/control-plane").await? {
        objects.patch("Machine", name(&machine), json!({"spec": {"version": version}})).await?;
    }
    let status = json!({"version": version, "versions": [{"version": version, "replicas": 1}]});
    objects.patch_status(kind, &control_plane, status).await?;
    // Cluster API ignores the changes of a paused object, so it copies these only when the Cluster is touched.
    let is_copied = async || {
        let touch = json!({"metadata": {"annotations": {"touched": Timestamp::now()}}});
        objects.patch("Cluster", &cluster.name, touch).await?;
        Ok(objects.get("Cluster", &cluster.name).await?["status"]["controlPlane"]["versions"][0]["version"] == version)
    };
    cluster.until("the Cluster shows the version", is_copied).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_above_the_control_planes_waits_for_its_upgrade_and_a_pinned_image_is_warned_of() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running(&sandbox, 1).await?;
    edit_machines(cluster, json!({"version": "v1.35.0"})).await?;
    assert_mentions(&up_to_date(cluster, "WaitingForControlPlane").await?, &["v1.35.0", "control plane's v1.34.3"]);
    cluster.scale(2).await?;
    cluster.until("the pool has grown", async || Ok(cluster.nodes().await?.len() == 2)).await?;
    assert!(cluster.nodes().await?.iter().all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3"));
    cluster.scale(1).await?;
    edit_machines(cluster, json!({"version": "v1.34.3"})).await?;
    cluster.settled(1).await?;
    assert_eq!(created(cluster), 2);

    let old = vm_ids(cluster);
    edit_machines(cluster, json!({"version": "v1.35.0"})).await?;
    up_to_date(cluster, "WaitingForControlPlane").await?;
    show_control_plane_at(cluster, "v1.35.0").await?;
    replaced(cluster, &old, 1).await?;
    assert_eq!(cluster.nodes().await?[0]["status"]["nodeInfo"]["kubeletVersion"], "v1.35.0");

    let image = json!({"computeGallery": {"gallery": "own", "name": "nodes", "version": "1.33.5"}});
    cluster.edit_pool(json!({"template": {"image": image}})).await?;
    let (type_, reason) = ("KubeletVersionMatches", "KubeletVersionMismatch");
    assert_mentions(&cluster.reason("AzureMachinePool", &cluster.pool, type_, reason).await?, &["v1.33.5", "image"]);
    cluster.until("a Warning says so too", async || Ok(!events(cluster, reason).await?.is_empty())).await
}

#[tokio::test(flavor = "multi_thread")]
async fn expiry_brings_the_latest_image_and_the_old_node_stays_until_the_new_one_has_soaked() -> Result<()> {
    let sandbox = start().await?;
    let publish = |versions: &[&str]| {
        let versions = Some(versions.iter().map(|version| version.to_string()).collect());
        sandbox.armsim().seed_image(Image { versions, ..Image::new("corp:nodes:linux") });
    };
    publish(&["2027.9.0"]);
    let image = json!({"marketplace": {"publisher": "corp", "offer": "nodes", "sku": "linux", "version": "latest"}});
    let edit = |all: &mut Manifests| all.edit("AzureMachinePool", &json!({"spec": {"template": {"image": image}}}));
    let cluster = &running_with(&sandbox, 1, edit).await?;
    let images = async || {
        let all = cluster.objects.list("AzureMachinePoolMachine", "").await?;
        anyhow::Ok(all.iter().map(|it| text(&it["status"]["image"]).to_owned()).collect::<Vec<_>>())
    };
    assert_eq!(images().await?, ["corp:nodes:linux:2027.9.0"]);

    publish(&["2027.9.0", "2027.10.0"]);
    let old = vm_ids(cluster);
    edit_machines(cluster, json!({"minReadySeconds": 3, "readinessGates": [{"conditionType": "SmokeTested"}]})).await?;
    cluster.edit_pool(json!({"strategy": {"maxInstanceAge": "1s"}})).await?;
    cluster.until("the replacement is made", async || Ok(created(cluster) == 2)).await?;
    cluster.edit_pool(json!({"strategy": {"rollingUpdate": {"paused": true}}})).await?;
    let new = format!("{}-1", cluster.pool);
    says(cluster, &format!("waiting for {}-0, {new} to pass minReadySeconds", cluster.pool)).await?;
    assert!(cluster.machines().await?.iter().all(|machine| machine["metadata"]["deletionTimestamp"].is_null()));

    let passed = json!({"type": "SmokeTested", "status": "True", "reason": "Passed", "message": "",
        "lastTransitionTime": "2027-01-01T00:00:00Z"});
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": passed}]).to_string();
    sandbox.kubectl(&["patch", "machine", &new, "--subresource=status", "--type=json", "--patch", &patch]).await?;
    replaced(cluster, &old, 1).await?;
    assert_eq!(images().await?, ["corp:nodes:linux:2027.10.0"]);
    assert_mentions(&events(cluster, "Replacing").await?.concat(), &["older than maxInstanceAge"]);
    assert!(total(&sandbox.manager().metrics().await?, "capvmss_pool_overdue_seconds", &[]) > 0.0);
    Ok(())
}
