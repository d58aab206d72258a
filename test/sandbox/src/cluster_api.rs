//! `clusterctl init`, and Cluster API's managers as local processes.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    Options, Pace,
    kubernetes::{Kubernetes, dynamic},
    processes::Launch,
    provider::newest_version,
    workspace::Workspace,
};

const CRD_VERSION: &str = "apiextensions.k8s.io/v1";
const CRD_KIND: &str = "CustomResourceDefinition";

struct Manager {
    program: &'static str,
    /// Its folder in the repository, and the value of its objects' provider label.
    label: &'static str,
    name: &'static str,
    kind: &'static str,
    components: &'static str,
    gates: &'static str,
}

const MANAGERS: [Manager; 3] = [
    Manager {
        program: "capi-core",
        label: "cluster-api",
        name: "cluster-api",
        kind: "CoreProvider",
        components: "core-components.yaml",
        gates: "ClusterTopology=true",
    },
    Manager {
        program: "capi-bootstrap",
        label: "bootstrap-kubeadm",
        name: "kubeadm",
        kind: "BootstrapProvider",
        components: "bootstrap-components.yaml",
        gates: "KubeadmBootstrapFormatIgnition=true",
    },
    Manager {
        program: "capi-control-plane",
        label: "control-plane-kubeadm",
        name: "kubeadm",
        kind: "ControlPlaneProvider",
        components: "control-plane-components.yaml",
        gates: "ClusterTopology=true,KubeadmBootstrapFormatIgnition=true",
    },
];

pub async fn install(
    workspace: &Workspace,
    kubernetes: &Kubernetes,
    release: &Path,
    env: &BTreeMap<String, String>,
) -> Result<()> {
    let components = release.join("infrastructure-components.yaml");
    let mut providers = vec![json!({"name": "vmss", "type": "InfrastructureProvider", "url": components})];
    for manager in &MANAGERS {
        let url = newest_version(&workspace.tools.join("repository").join(manager.label))?.join(manager.components);
        providers.push(json!({"name": manager.name, "type": manager.kind, "url": url}));
    }
    workspace.write("config/cluster-api/clusterctl.yaml", &format!("{:#}\n", json!({"providers": providers})))?;

    // With these in place clusterctl takes cert-manager for installed, and does not fetch it.
    let crds = dynamic(&kubernetes.management.client, CRD_VERSION, CRD_KIND, None);
    for kind in ["Issuer", "Certificate"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": CRD_VERSION,
            "kind": CRD_KIND,
            "metadata": {"name": format!("{plural}.cert-manager.io")},
            "spec": {
                "group": "cert-manager.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        crds.create(&PostParams::default(), &serde_json::from_value(crd)?).await?;
    }
    let established = ["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"];
    workspace.processes.run("kubectl", &established, "", env).await?;
    workspace.processes.run("clusterctl", &["init", "--infrastructure", "vmss"], "", env).await.map(drop)
}

pub async fn start_managers(workspace: &Workspace, kubernetes: &Kubernetes, options: &Options) -> Result<()> {
    let kubeconfig = kubernetes.kubeconfig(&kubernetes.management.url, &kubernetes.cluster_api_token, "default");
    let kubeconfig = workspace.write("cluster-api.kubeconfig", &kubeconfig)?;
    let start = async |manager: &Manager| {
        let port = start_manager(workspace, manager, &kubeconfig, options).await?;
        redirect_webhooks(kubernetes, manager, port)
            .await
            .with_context(|| format!("redirecting to {}", manager.program))
    };
    // The garbage collector looks for new kinds only every 30 seconds, so it starts once they are all there.
    tokio::try_join!(try_join_all(MANAGERS.iter().map(start)), kubernetes.start_controllers(workspace)).map(drop)
}

/// Returns the port of the manager's webhooks.
async fn start_manager(workspace: &Workspace, manager: &Manager, kubeconfig: &str, options: &Options) -> Result<u16> {
    let is_fast = options.pace == Pace::Fast;
    // The same gate guards against stale caches. Without it, a control plane can get two first Machines.
    let limits_rate = !is_fast || manager.kind == "ControlPlaneProvider";
    let launch = |[webhooks, health]: [u16; 2]| {
        let mut args = vec![
            format!("--kubeconfig={kubeconfig}"),
            format!("--webhook-cert-dir={}", workspace.path("pki")),
            format!("--webhook-port={webhooks}"),
            format!("--health-addr=127.0.0.1:{health}"),
            format!("--feature-gates={},ReconcilerRateLimiting={limits_rate}", manager.gates),
            "--diagnostics-address=0".into(),
        ];
        match (manager.kind, options.bootstrap_token_ttl) {
            ("BootstrapProvider", Some(ttl)) => args.push(format!("--bootstrap-token-ttl={}ms", ttl.as_millis())),
            ("ControlPlaneProvider", _) if is_fast => {
                args.extend(["--etcd-dial-timeout-duration=500ms".into(), "--etcd-call-timeout-duration=500ms".into()]);
            }
            _ => {}
        }
        Launch { args, probe: workspace.http.get(format!("http://127.0.0.1:{health}/readyz")) }
    };
    workspace.processes.serve(manager.program, &workspace.tool(manager.program), &BTreeMap::new(), launch).await
}

/// Points a manager's admission and conversion webhooks at its process, since their Service has no pods.
async fn redirect_webhooks(kubernetes: &Kubernetes, manager: &Manager, port: u16) -> Result<()> {
    let client = &kubernetes.management.client;
    let owned = ListParams::default().labels(&format!("cluster.x-k8s.io/provider={}", manager.label));
    let local = |path: &Value| {
        let url = format!("https://127.0.0.1:{port}{}", path.as_str().unwrap_or_default());
        json!({"service": null, "url": url, "caBundle": BASE64_STANDARD.encode(&kubernetes.ca_pem)})
    };
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let api = dynamic(client, "admissionregistration.k8s.io/v1", kind, None);
        for configuration in api.list(&owned).await? {
            let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
            let redirect =
                |it: &Value| json!({"name": it["name"], "clientConfig": local(&it["clientConfig"]["service"]["path"])});
            let patch = Patch::Strategic(json!({"webhooks": webhooks.map(redirect).collect::<Value>()}));
            api.patch(&configuration.name_any(), &PatchParams::default(), &patch).await?;
        }
    }
    let crds = dynamic(client, CRD_VERSION, CRD_KIND, None);
    for crd in crds.list(&owned).await? {
        if let Some(path) = crd.data.pointer("/spec/conversion/webhook/clientConfig/service/path") {
            let patch = Patch::Merge(json!({"spec": {"conversion": {"webhook": {"clientConfig": local(path)}}}}));
            crds.patch_metadata(&crd.name_any(), &PatchParams::default(), &patch).await?;
        }
    }
    Ok(())
}
