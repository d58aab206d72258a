//! What happened in the recording subscriptions with no recorded request.

use armsim::{ArmSim, Identity, recordings::Exchange};
use serde_json::json;

use crate::support::*;

const POLICY_EXTENSIONS: [&str; 2] =
    ["Microsoft.Azure.Security.Monitoring.AzureSecurityLinuxAgent", "Microsoft.Azure.Monitor.AzureMonitorLinuxAgent"];

/// Plays what came just before this exchange.
pub fn play(sim: &ArmSim, recording: &str, exchange: &Exchange) {
    match (recording, exchange.number) {
        ("Test_Compute_VMSS_20220301_CRUD", 0) => {
            sim.configure(|settings| settings.policy_extensions = POLICY_EXTENSIONS.map(String::from).into());
        }
        ("Test_Compute_VMSS_20220301_CRUD", 46) => add_identity(sim, exchange.url.path()),
        // It dates from before the api-version in its URLs.
        ("test_vm_list_filter", 0) => sim.configure(|settings| settings.compute_omits_etags = true),
        ("test_vmss_create_and_modify", 25) => instances(sim, 2).for_each(|id| sim.set_updating(&id).unwrap()),
        ("test_vmss_nics", 17) => instances(sim, 1).for_each(|id| sim.set_updating(&id).unwrap()),
        ("test_vmss_create_and_modify", 26) | ("test_vmss_nics", 18) => {
            instances(sim, 2).for_each(|id| sim.set_provisioning_failed(&id, None).unwrap());
        }
        _ => {}
    }
}

/// The IDs of the first few.
fn instances(sim: &ArmSim, count: usize) -> impl Iterator<Item = String> {
    let all = sim.resources().into_iter().filter(|resource| resource["instanceId"].is_string());
    all.take(count).map(|instance| id_of(&instance).to_owned())
}

fn add_identity(sim: &ArmSim, set: &str) {
    let segments: Vec<&str> = set.split('/').collect();
    let identity = sim.seed_identity(&Identity {
        subscription_id: segments[2].into(),
        resource_group: segments[4].into(),
        name: "monitoring".into(),
        location: "eastus".into(),
        tenant_id: "tenant".into(),
        client_id: "monitoring".into(),
    });
    let body = json!({"identity": {"type": "UserAssigned", "userAssignedIdentities": {identity: {}}}});
    sim.outside("PATCH", &format!("{set}?api-version=2024-07-01"), Some(&body)).unwrap();
}
