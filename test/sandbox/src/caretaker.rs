//! The chores that let any Cluster come up and go away with no step by the user.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    Pace,
    kubernetes::{CLUSTER_API_USER, Kubernetes, dynamic},
};

const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_SECOND: u64 = 4;
const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
const SUPPLIED: &str = "sandbox.capvmss.test/supplied";
const NUDGE: &str = "sandbox.capvmss.test/nudge";
const POLICY: &str = "sandbox-supplies-kubeconfigs";

/// Forbids Cluster API to write kubeconfig Secrets. One that it derived would name the cluster's public endpoint,
/// so it must never win the race with the sandbox's.
pub async fn reserve_kubeconfigs(kubernetes: &Kubernetes) -> Result<()> {
    let client = &kubernetes.management.client;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let expression =
        format!("request.userInfo.username != '{CLUSTER_API_USER}' || !object.metadata.name.endsWith('-kubeconfig')");
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression, "message": "the sandbox supplies this Secret"}],
    });
    let binding = json!({"policyName": POLICY, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let version = "admissionregistration.k8s.io/v1";
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": POLICY}, "spec": spec});
        dynamic(client, version, kind, None).create(&PostParams::default(), &serde_json::from_value(object)?).await?;
    }
    Ok(())
}

/// Waits until the API server has loaded the policy of [`reserve_kubeconfigs`].
pub async fn confirm_reservation(kubernetes: &Kubernetes, http: &reqwest::Client) -> Result<()> {
    let url = format!("{}/api/v1/namespaces/default/secrets?dryRun=All", kubernetes.management.url);
    let deadline = Instant::now() + Duration::from_secs(60);
    while Instant::now() < deadline {
        let probe = http.post(&url).bearer_auth(&kubernetes.cluster_api_token);
        if probe.json(&json!({"metadata": {"name": "probe-kubeconfig"}})).send().await?.text().await?.contains(POLICY) {
            return Ok(());
        }
        tokio::time::sleep(TICK).await;
    }
    bail!("the admission policy {POLICY} did not take effect")
}

/// A chore that fails, as when its object has just gone, is simply done again in the next round.
pub async fn run(kubernetes: Kubernetes, pace: Pace) {
    let mut served = HashSet::new();
    for tick in 0_u64.. {
        let is_due = tick % TICKS_PER_SECOND == 0;
        if is_due || clusters(&kubernetes.management.client).await.is_ok_and(|clusters| clusters != served) {
            served = tend_kubeconfigs(&kubernetes).await.unwrap_or_default();
        }
        if is_due {
            remove_orphaned_nodes(&kubernetes).await.ok();
            if pace == Pace::Fast {
                nudge(&kubernetes, tick).await.ok();
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

/// A list from the API server's cache. It costs little, and a chore is never harmed by being a moment late.
fn cached() -> ListParams {
    ListParams::default().match_any()
}

/// The namespace and name of every Cluster.
async fn clusters(client: &kube::Client) -> Result<HashSet<(String, String)>> {
    let api = dynamic(client, CORE, "Cluster", None);
    let clusters = api.list_metadata(&cached()).await?;
    Ok(clusters.iter().map(|cluster| (cluster.namespace().unwrap_or_default(), cluster.name_any())).collect())
}

/// Returns the Clusters whose Secret was already there.
async fn tend_kubeconfigs(kubernetes: &Kubernetes) -> Result<HashSet<(String, String)>> {
    let client = &kubernetes.management.client;
    let supplied = Api::<Secret>::all(client.clone()).list_metadata(&cached().labels(SUPPLIED)).await?;
    let (mut waiting, mut served) = (clusters(client).await?, HashSet::new());
    for secret in supplied {
        let namespace = secret.namespace().unwrap_or_default();
        let cluster = secret.labels().get(CLUSTER_NAME).cloned().unwrap_or_default();
        if let Some(cluster) = waiting.take(&(namespace.clone(), cluster)) {
            served.insert(cluster);
        } else {
            let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
            secrets.delete(&secret.name_any(), &DeleteParams::default()).await.ok();
        }
    }
    for (namespace, cluster) in waiting {
        let kubeconfig = kubernetes.kubeconfig(&kubernetes.workload.url, &kubernetes.workload.admin_token, "default");
        // Opaque, so that the control-plane manager neither adopts nor renews it.
        let secret = serde_json::from_value(json!({
            "metadata": {"name": format!("{cluster}-kubeconfig"), "labels": {CLUSTER_NAME: cluster, SUPPLIED: ""}},
            "type": "Opaque",
            "stringData": {"value": kubeconfig},
        }))?;
        Api::<Secret>::namespaced(client.clone(), &namespace).create(&PostParams::default(), &secret).await.ok();
    }
    Ok(served)
}

/// Removes the Nodes of deleted Clusters, and those whose VM went before any Machine claimed them.
async fn remove_orphaned_nodes(kubernetes: &Kubernetes) -> Result<()> {
    let api = Api::<Node>::all(kubernetes.workload.client.clone());
    let nodes = api.list(&cached()).await?;
    let managements = kubernetes.managements.lock().clone();
    let clusters: HashSet<_> = try_join_all(managements.iter().map(clusters)).await?.into_iter().flatten().collect();
    for node in nodes {
        let is_orphan = match (node.annotations().get(CLUSTER_NAMESPACE), node.annotations().get(CLUSTER_NAME)) {
            (Some(namespace), Some(name)) => !clusters.contains(&(namespace.clone(), name.clone())),
            _ => {
                let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
                conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown")
            }
        };
        if is_orphan {
            api.delete(&node.name_any(), &DeleteParams::default()).await.ok();
        }
    }
    Ok(())
}

/// Touches the objects that Cluster API would look at again only after 20 or 30 seconds.
async fn nudge(kubernetes: &Kubernetes, tick: u64) -> Result<()> {
    let client = &kubernetes.management.client;
    let patch = Patch::Merge(json!({"metadata": {"annotations": {NUDGE: tick.to_string()}}}));
    let touch = async |version: &str, kind: &str, object: &ObjectMeta| {
        let api = dynamic(client, version, kind, object.namespace.as_deref());
        api.patch_metadata(object.name.as_deref().unwrap_or_default(), &PatchParams::default(), &patch).await.ok();
    };
    for (version, kind) in [(CORE, "Machine"), ("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane")] {
        for object in dynamic(client, version, kind, None).list_metadata(&cached()).await? {
            if object.metadata.deletion_timestamp.is_some() {
                touch(version, kind, &object.metadata).await;
            }
        }
    }
    let (version, kind) = ("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfig");
    for config in dynamic(client, version, kind, None).list(&cached()).await? {
        if config.data["status"]["dataSecretName"].is_null() && !awaits_control_plane(client, &config).await? {
            touch(version, kind, &config.metadata).await;
        }
    }
    Ok(())
}

/// Until its Cluster has a control plane, a nudge gets a config no further.
async fn awaits_control_plane(client: &kube::Client, config: &DynamicObject) -> Result<bool> {
    let Some(name) = config.labels().get(CLUSTER_NAME) else { return Ok(false) };
    let api = dynamic(client, CORE, "Cluster", config.metadata.namespace.as_deref());
    let clusters = api.list(&cached().fields(&format!("metadata.name={name}"))).await?;
    let mut conditions = clusters.iter().filter_map(|it| it.data["status"]["conditions"].as_array()).flatten();
    Ok(conditions.any(|it| it["type"] == "ControlPlaneInitialized" && it["status"] == "False"))
}
