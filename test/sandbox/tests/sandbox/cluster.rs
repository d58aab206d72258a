//! A cluster's life under real Cluster API, with the test doing the provider's work by hand.

use armsim::{NodeState, VmEvent, VmEventKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::{SUBSCRIPTION_ID, Sandbox};
use serde_json::{Value, json};

use crate::support::*;

struct Stage(Sandbox);

impl Stage {
    fn id(path: &str) -> String {
        format!("/subscriptions/{SUBSCRIPTION_ID}/resourceGroups/capz-ci/providers/Microsoft.{path}")
    }

    async fn kubectl(&self, line: &str) -> String {
        self.0.kubectl(&line.split(' ').chain(["--namespace=team"]).collect::<Vec<_>>()).await.unwrap()
    }

    async fn workload(&self, line: &str) -> String {
        self.0.workload_kubectl(&line.split(' ').collect::<Vec<_>>()).await.unwrap()
    }

    async fn value(&self, query: &str) -> String {
        eventually(query, async || Some(self.kubectl(query).await).filter(|text| !text.is_empty())).await
    }

    async fn put(&self, path: &str, properties: Value) {
        let (armsim, body) = (self.0.armsim(), json!({"location": "eastus", "properties": properties}));
        armsim.outside("PUT", &format!("{}?api-version=2024-03-01", Self::id(path)), Some(&body)).unwrap();
        eventually("Azure is idle", async || (armsim.operations_in_progress() == 0).then_some(())).await;
    }

    async fn boot(&self, name: &str, custom_data: &str) {
        let nic = format!("Network/networkInterfaces/{name}");
        let subnet = json!({"id": Self::id("Network/virtualNetworks/net/subnets/nodes")});
        self.put(&nic, json!({"ipConfigurations": [{"name": "ip", "properties": {"subnet": subnet}}]})).await;
        let key = json!({"keyData": self.0.env()["AZURE_SSH_PUBLIC_KEY"]});
        let linux = json!({"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}});
        let vm = json!({
            "hardwareProfile": {"vmSize": "Standard_D2s_v3"},
            "networkProfile": {"networkInterfaces": [{"id": Self::id(&nic)}]},
            "osProfile": {"adminUsername": "capi", "customData": custom_data, "linuxConfiguration": linux},
            "storageProfile": {"imageReference": {"sharedGalleryImageId": "/SharedGalleries/g/Images/i/Versions/1.34.1"}},
        });
        self.put(&format!("Compute/virtualMachines/{name}"), vm).await;
    }

    async fn event(&self, node: &str, kind: VmEventKind) -> VmEvent {
        let find = async || self.0.armsim().vm_events().into_iter().find(|it| it.node_name == node && it.kind == kind);
        eventually(&format!("{node} has the event {kind:?}"), find).await
    }

    async fn provision(&self, machine: &str) {
        let query = format!("get secret {machine} --ignore-not-found -o=jsonpath={{.data.value}}");
        self.boot(machine, &self.value(&query).await).await;
        let provider_id = self.event(machine, VmEventKind::Joined).await.provider_id;
        let patch = json!({"spec": {"providerID": provider_id}, "status": {"initialization": {"provisioned": true}}});
        self.kubectl(&format!("patch standinmachine {machine} --type=merge --patch={patch}")).await;
        assert_eq!(self.value(&format!("get machine {machine} -o=jsonpath={{.status.nodeRef.name}}")).await, machine);
    }
}

#[tokio::test]
async fn a_cluster_comes_up_admits_only_valid_tokens_drains_and_goes_away() {
    let stage = Stage(Sandbox::start(options()).await.unwrap());
    let generate = ["generate", "cluster", "demo", "--infrastructure=vmss", "--target-namespace=team"];
    stage.kubectl("create namespace team").await;
    stage.0.apply(&stage.0.clusterctl(&generate, &[]).await.unwrap()).await.unwrap();
    let subnets = json!([{"name": "nodes", "properties": {"addressPrefix": "10.0.0.0/24"}}]);
    let network = json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/8"]}, "subnets": subnets});
    stage.put("Network/virtualNetworks/net", network).await;

    let query = "get machines --selector=cluster.x-k8s.io/control-plane -o=jsonpath={.items[*].metadata.name}";
    stage.provision(&stage.value(query).await).await;
    stage.provision("worker").await;
    assert_eq!(stage.kubectl("get secret demo-kubeconfig -o=jsonpath={.type}").await, "Opaque");
    assert_eq!(stage.workload("get node worker -o=jsonpath={.status.nodeInfo.kubeletVersion}").await, "v1.34.1");
    assert!(stage.0.clusterctl(&["describe", "cluster", "demo", "-n", "team"], &[]).await.unwrap().contains("worker"));

    stage.boot("stranger", &BASE64_STANDARD.encode("token: abcdef.0123456789abcdef")).await;
    stage.event("stranger", VmEventKind::JoinRefused).await;
    assert!(!stage.workload("get nodes").await.contains("stranger"));

    stage.workload(r#"run app --image=example.test/app --overrides={"spec":{"nodeName":"worker"}}"#).await;
    stage.workload("wait pod/app --for=condition=Ready --timeout=60s").await;
    stage.workload("drain worker --force --timeout=60s").await;
    let url =
        format!("{}{}?api-version=2024-07-01", stage.0.armsim().url(), Stage::id("Compute/virtualMachines/worker"));
    let http = armsim::tls::client(stage.0.armsim().ca_pem()).unwrap();
    http.delete(url).bearer_auth(stage.0.armsim().issue_token("test")).send().await.unwrap();
    let deletion = stage.event("worker", VmEventKind::DeleteAccepted).await;
    assert_eq!(deletion.node, Some(NodeState { cordoned: true, pods: 0 }));
    stage.workload("wait node/worker --for=condition=Ready=Unknown --timeout=60s").await;

    stage.kubectl("delete cluster demo --timeout=120s").await;
    let is_clean =
        async || stage.workload("get nodes").await.is_empty() && stage.kubectl("get secrets").await.is_empty();
    eventually("the Nodes and Secrets are gone", async || is_clean().await.then_some(())).await;
}
