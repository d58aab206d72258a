//! The pool of `running-pool.json`, which the Go provider is still growing when it is removed.

use anyhow::Context;
use armsim::FaultId;
use base64::prelude::{BASE64_URL_SAFE, Engine};

use super::{Case, Recordings, Request};
use crate::support::*;

pub struct GrowingPool {
    recorded: Value,
    /// How many instances it has, and how many it is to get.
    pub from: usize,
    pub to: usize,
    hold: Option<FaultId>,
    /// The path at which Azure reports on the growth.
    pub operation: String,
}

impl GrowingPool {
    pub const CLUSTER: &str = "demo";

    /// With the recorded sizes, unless `sizes` gives smaller ones.
    pub fn new(recordings: &Recordings, sizes: Option<(usize, usize)>) -> Result<Self> {
        let recorded = recordings.read("running-pool")?;
        let capacity = |request: &str| recorded[request]["body"]["sku"]["capacity"].as_u64().unwrap() as usize;
        let (from, to) = sizes.unwrap_or((capacity("createRequest"), capacity("growRequest")));
        Ok(Self { recorded, from, to, hold: None, operation: String::new() })
    }

    /// A default of the Go provider's earlier releases, which a set keeps for as long as nothing edits it.
    fn older_image() -> Value {
        json!({"publisher": "cncf-upstream", "offer": "capi", "sku": "ubuntu-2204-gen1", "version": "130.3.20240717"})
    }

    /// The recording has no cluster, so the pool takes the place of the one in the `machinepool` case.
    pub async fn case(&self, recordings: &Recordings) -> Result<Case> {
        let mut base = recordings.read("machinepool")?;
        let flavors = base["flavors"].take();
        let mut recorded: Value = serde_json::from_str(&base.to_string().replace("machinepool", Self::CLUSTER))?;
        let (mut pool, mut create) =
            (self.recorded["poolWhileGrowing"].clone(), self.recorded["createRequest"].clone());
        e2e::merge(
            &mut pool,
            &json!({"spec": {"providerIDList": null}, "status": {"longRunningOperationStates": null}}),
        );
        create["body"]["sku"]["capacity"] = json!(self.from);
        create["body"]["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"] = Self::older_image();
        recorded["patches"] = json!({
            "MachinePool": {"spec": {"replicas": self.from}},
            // The stored key is one that the Go provider generated, so applying the manifest again wipes it.
            "AzureMachinePool": {"spec": {"strategy": pool["spec"]["strategy"], "template": {"sshPublicKey": ""}}},
        });
        recorded["flavors"] = flavors;
        recorded["objects"][2] = pool;
        recorded["arm"][text(&self.recorded["createRequest"]["path"])] = create;
        recordings.case_of(recorded).await
    }

    /// Sends the recorded request to grow, and stores its token. Azure is at it until [`Self::finish`].
    pub async fn begin(&mut self, recordings: &Recordings, case: &mut Case) -> Result<()> {
        let (azure, objects) = (recordings.sandbox.armsim(), recordings.objects());
        let (pool, entry) = (&self.recorded["poolWhileGrowing"], &self.recorded["growRequest"]);
        let replicas = json!({"spec": {"replicas": self.to}});
        case.manifests.edit("MachinePool", &replicas);
        recordings.sandbox.apply(&Manifests(machine_pools(case)).to_json()).await?;

        let mut request = Request::recorded(text(&entry["path"]), entry);
        request.body["sku"]["capacity"] = json!(self.to);
        request.body["tags"] = azure.resource(&request.id).unwrap()["tags"].take();
        self.hold = Some(azure.add_fault(Fault::hold("PUT", &request.id).times(1)));
        // Over HTTPS, for the reply's headers. The audit would take a write without a condition for one of ours.
        let put = armsim::tls::client(azure.ca_pem())?.put(format!("{}{}", azure.url(), request.target()));
        let put = put.bearer_auth(azure.issue_token(e2e::OTHER_CLIENT)).header("if-match", "*").json(&request.body);
        let reply = put.send().await?.error_for_status()?;
        let url = reply.headers().get("azure-asyncoperation").context("the growth has no operation")?.to_str()?;
        url.trim_start_matches(azure.url()).split('?').next().unwrap().clone_into(&mut self.operation);

        let mut states = pool["status"]["longRunningOperationStates"].clone();
        let mut token: Value = serde_json::from_slice(&BASE64_URL_SAFE.decode(text(&states[0]["data"]))?)?;
        let urls = json!({"asyncURL": url, "origURL": format!("{}{}", azure.url(), request.target())});
        e2e::merge(&mut token["token"], &urls);
        states[0]["data"] = json!(BASE64_URL_SAFE.encode(token.to_string()));
        objects.patch_status("AzureMachinePool", name(pool), json!({"longRunningOperationStates": states})).await
    }

    pub fn finish(&self, sandbox: &Sandbox) {
        self.hold.iter().for_each(|hold| sandbox.armsim().clear_fault(*hold));
    }
}

fn machine_pools(case: &Case) -> Vec<Value> {
    case.manifests.0.iter().filter(|object| object["kind"] == "MachinePool").cloned().collect()
}
