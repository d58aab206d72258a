//! Our defaults against the objects that the Go provider stored.

use capvmss_api::defaults::{self, ClusterContext, VmKind};
use capvmss_api::json::compact;
use capvmss_api::record::Record;
use capvmss_api::{AzureCluster, AzureMachine, AzureMachinePool, FailureDomains, validation};

use crate::support::*;

#[test]
#[ignore = "needs CONFORMANCE_DATA"]
fn every_stored_object_parses_with_its_status() {
    let data = conformance_data();
    let mut parsed = 0;
    for file in std::fs::read_dir(data.join("capz/observed")).unwrap() {
        let case: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for object in case["objects"].as_array().into_iter().flatten().chain(case.get("poolWhileGrowing")).cloned() {
            match object["kind"].as_str().unwrap() {
                "AzureCluster" => assert!(!matches!(
                    parse::<AzureCluster>(object).status.unwrap().failure_domains,
                    Some(FailureDomains::List(_))
                )),
                "AzureMachine" => assert!(!parse::<AzureMachine>(object).status.unwrap().conditions.is_empty()),
                _ => assert!(parse::<AzureMachinePool>(object).status.unwrap().image.is_some()),
            }
            parsed += 1;
        }
    }
    assert!(parsed > 60, "{parsed}");
}

#[test]
#[ignore = "needs CONFORMANCE_DATA"]
fn every_stored_cluster_is_accepted_and_gets_no_further_default() {
    let data = conformance_data();
    let mut checked = 0;
    for file in std::fs::read_dir(data.join("capz/observed")).unwrap() {
        let case: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        let Some(cluster_name) = case["clusterName"].as_str() else { continue };
        let stored: AzureCluster = parse(case["objects"][0].clone());
        let name = stored.metadata.name.as_deref().unwrap();
        let context = ClusterContext { name, cluster_name, api_server_port: None, default_subscription: "" };
        let resolved = defaults::cluster(&stored.spec, &context, &mut Record::default());
        assert_eq!(resolved.spec, stored.spec);
        let problems = [validation::cluster(&resolved), validation::cluster_in_network(&resolved), resolved.unapplied];
        assert!(problems.iter().all(|problems| problems.is_empty()), "{name}: {problems:?}");
        checked += 1;
    }
    assert!(checked >= 21, "only {checked} clusters were found");
}

#[test]
#[ignore = "needs CONFORMANCE_DATA"]
fn the_machinepool_flavor_gets_the_defaults_that_the_go_provider_stored() {
    let data = conformance_data();
    let case: Value =
        serde_json::from_slice(&std::fs::read(data.join("capz/observed/machinepool.json")).unwrap()).unwrap();
    let stored: AzureCluster = parse(case["objects"][0].clone());
    let subnets =
        json!([{"name": "control-plane-subnet", "role": "control-plane"}, {"name": "node-subnet", "role": "node"}]);
    let manifest = parse(
        json!({"location": "eastus", "identityRef": stored.spec.identity_ref, "networkSpec": {"subnets": subnets}}),
    );
    let context = ClusterContext {
        name: "machinepool",
        cluster_name: "machinepool",
        api_server_port: None,
        default_subscription: &stored.spec.subscription_id,
    };
    let ours = defaults::cluster(&manifest, &context, &mut Record::default());

    // The Go provider also copies back what Azure returned.
    let mut theirs = stored.spec.clone();
    (theirs.network_spec.vnet.id, theirs.network_spec.vnet.tags) = Default::default();
    theirs.network_spec.subnets.iter_mut().for_each(|subnet| (subnet.id, subnet.nat_gateway.id) = Default::default());
    assert_eq!(compact(&ours.spec), compact(&theirs));

    let pool: AzureMachinePool = parse(case["objects"][2].clone());
    let manifest = json!({"sshPublicKey": pool.spec.template.vm.ssh_public_key,
        "osDisk": {"diskSizeGB": 30, "managedDisk": {"storageAccountType": "Premium_LRS"}}});
    let mut theirs = pool.spec.template.vm;
    (theirs.image, theirs.network_interfaces[0].accelerated_networking) = (pool.status.unwrap().image, Some(false));
    assert_eq!(vm_in(&ours, manifest, VmKind::PoolInstance, false, &mut Record::default()), Ok(theirs));
}
