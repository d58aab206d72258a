//! Installs the Go provider in the place of ours: its real CRDs, and stand-ins for what else it brings.

use std::fs;

use super::Recordings;
use crate::support::*;

/// The kinds of Azure Service Operator that the Go provider uses, with their groups.
const OPERATOR_KINDS: [(&str, &str); 6] = [
    ("ResourceGroup", "resources.azure.com"),
    ("VirtualNetwork", "network.azure.com"),
    ("VirtualNetworksSubnet", "network.azure.com"),
    ("NatGateway", "network.azure.com"),
    ("BastionHost", "network.azure.com"),
    ("PrivateEndpoint", "network.azure.com"),
];
const POLICY: &str = "serviceoperator.azure.com/reconcile-policy";

/// Leaves a management cluster that has never seen our provider.
pub async fn install(recordings: &Recordings) -> Result<()> {
    let sandbox = &recordings.sandbox;
    sandbox.kill_manager();
    sandbox.clusterctl(&["delete", "--infrastructure=vmss", "--include-crd"], &[]).await?;

    let release = sandbox.dir().join("capz/infrastructure-azure/v1.26.0");
    let components = release.join("infrastructure-components.yaml");
    let documents: Vec<String> = self::components(recordings)?.iter().map(Value::to_string).collect();
    let metadata = json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata",
        "releaseSeries": [{"major": 1, "minor": 26, "contract": "v1beta1"}]});
    fs::create_dir_all(&release)?;
    fs::write(&components, documents.join("\n---\n"))?;
    fs::write(release.join("metadata.yaml"), metadata.to_string())?;
    // This entry overrides clusterctl's own, which leads to GitHub.
    let settings_file = sandbox.dir().join("state/config/cluster-api/clusterctl.yaml");
    let mut settings: Value = serde_json::from_slice(&fs::read(&settings_file)?)?;
    let provider = json!({"name": "azure", "type": "InfrastructureProvider", "url": components});
    settings["providers"].as_array_mut().unwrap().push(provider);
    fs::write(settings_file, settings.to_string())?;

    sandbox.clusterctl(&["init", "--infrastructure=azure"], &[]).await?;
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"]).await.map(drop)
}

fn components(recordings: &Recordings) -> Result<Vec<Value>> {
    let service = json!({"service": {"namespace": "capz-system", "name": "capz-webhook-service"}});
    let mut crds = Vec::new();
    for file in fs::read_dir(recordings.data.join("capz/crds"))? {
        crds.extend(Manifests::parse(&fs::read_to_string(file?.path())?)?.0);
    }
    // What the Go provider's release adds to the CRDs in its sources.
    let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/v1beta1": "v1beta1"}}});
    crds.iter_mut().for_each(|crd| e2e::merge(crd, &label));
    crds.extend(OPERATOR_KINDS.map(operator_crd));
    let webhook = json!({"clientConfig": service, "conversionReviewVersions": ["v1"]});
    crds.iter_mut().for_each(|crd| crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook}));

    // Nothing serves these. They let the test through, and would stop every write of our manager's if they stayed.
    let webhooks = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(|kind| {
        let rule = json!({"apiGroups": ["infrastructure.cluster.x-k8s.io"], "apiVersions": ["v1beta1"],
            "operations": ["CREATE", "UPDATE"], "resources": ["*"]});
        let is_ours = "request.userInfo.username.startsWith('system:serviceaccount:capvmss-system:')";
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "capz-webhooks"},
            "webhooks": [{"name": "all.infrastructure.cluster.x-k8s.io", "clientConfig": service, "rules": [rule],
                "matchConditions": [{"name": "ours", "expression": is_ours}],
                "admissionReviewVersions": ["v1"], "sideEffects": "None"}]})
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "capz-system"}});
    Ok([namespace].into_iter().chain(crds).chain(webhooks).collect())
}

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn operator_crd((kind, group): (&str, &str)) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", plural(kind))},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}})
}

/// The object of a recorded `aso` entry. While Azure Service Operator runs, deleting it deletes the resource.
pub(super) fn operator_object(entry: &Value, name: &str, owner: &Value) -> Value {
    let (kind, group) = OPERATOR_KINDS.iter().find(|(kind, _)| entry["kind"] == *kind).unwrap();
    let metadata = json!({"name": name, "annotations": {POLICY: "manage"}, "ownerReferences": [owner],
        "finalizers": ["serviceoperator.azure.com/finalizer"]});
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": entry["spec"]})
}

/// What the Go provider does once its Clusters are paused.
pub async fn notice_pause(sandbox: &Sandbox) -> Result<()> {
    let kinds = OPERATOR_KINDS.map(|(kind, group)| format!("{}.{group}", plural(kind))).join(",");
    sandbox.kubectl(&["annotate", &kinds, "--all", "--overwrite", &format!("{POLICY}=skip")]).await?;
    let kinds = "azureclusters,azuremachines,azuremachinepools";
    sandbox.kubectl(&["annotate", kinds, "--all", "clusterctl.cluster.x-k8s.io/block-move-"]).await.map(drop)
}
