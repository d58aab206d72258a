//! What VMs leave behind, and how a sweep finds it.

use armsim::{Position, StockLimit};
use serde_json::{Value, json};

use crate::support::*;

/// Sets the scale so high that a reservation outlasts the call, and then back so that it is over.
async fn in_slow_time(azure: &Azure, method: &str, target: &str, body: Value) -> Answer {
    azure.sim.configure(|settings| settings.time_scale = 1.0);
    let answer = azure.call(method, target, body).await;
    azure.sim.configure(|settings| settings.time_scale = 0.0);
    answer
}

#[tokio::test]
async fn a_nic_stays_reserved_after_a_creation_that_was_refused_or_failed() {
    for position in [Position::Submission, Position::Polling] {
        let azure = Azure::start().await;
        let (id, nic, vm) =
            (compute("virtualMachines/vm"), network("networkInterfaces/nic"), azure.machine("nic").await);
        azure.sim.set_stock_limits(vec![StockLimit::new("Standard_D2s_v3", 0).position(position)]);
        let first = azure.call("PUT", &id, vm.clone()).await;
        if position == Position::Polling {
            assert_eq!(azure.outcome(&first).await["code"], "AllocationFailed");
        }
        azure.complete("DELETE", &id, Value::Null).await;
        azure.nic("nic").await;

        let reserved = (400, "NicReservedForAnotherVm");
        assert_eq!(in_slow_time(&azure, "DELETE", &nic, Value::Null).await.refusal(), reserved);
        assert_eq!(
            in_slow_time(&azure, "PUT", &compute("virtualMachines/other"), vm.clone()).await.refusal(),
            reserved
        );
        assert_ne!(in_slow_time(&azure, "PUT", &id, vm).await.refusal(), reserved);
        azure.complete("DELETE", &id, Value::Null).await;
        azure.complete("DELETE", &nic, Value::Null).await;
    }
}

#[tokio::test]
async fn a_vm_that_started_leaves_its_nic_free() {
    let azure = Azure::start().await;
    azure.put(&compute("virtualMachines/vm"), azure.machine("nic").await).await;
    azure.complete("DELETE", &compute("virtualMachines/vm"), Value::Null).await;
    assert_eq!(in_slow_time(&azure, "DELETE", &network("networkInterfaces/nic"), Value::Null).await.status, 202);
}

#[tokio::test]
async fn delete_options_take_the_disk_nic_and_address_along_unless_a_forced_delete_skips_them() {
    for (leaves_nics, left) in [(false, json!(["net"])), (true, json!(["ip", "net", "nic"]))] {
        let azure = Azure::start().await;
        azure.sim.configure(|settings| settings.force_deletion_leaves_nics = leaves_nics);
        let address = with(azure.public_ip("ip", "IPv4").await, "/properties/deleteOption", json!("Delete"));
        azure.put(id_of(&address), address.clone()).await;
        let nic = nic_with(&[json!({"publicIPAddress": {"id": address["id"]}})]);
        let nic = azure.put(&network("networkInterfaces/nic"), nic).await;
        let mut vm = with(vm_on(id_of(&nic)), "/properties/storageProfile/osDisk/deleteOption", json!("Delete"));
        vm["properties"]["networkProfile"]["networkInterfaces"][0]["properties"] = json!({"deleteOption": "Delete"});
        azure.put(&compute("virtualMachines/vm"), vm).await;
        azure.complete("DELETE", &compute("virtualMachines/vm?forceDeletion=true"), Value::Null).await;
        let mut contents = azure.list(&format!("{GROUP}/resources")).await;
        contents.sort_by_key(|it| it["name"].to_string());
        assert_eq!(column(&contents, "/name"), left);
    }
}

#[tokio::test]
async fn a_groups_lists_show_ages_and_tags_where_azure_has_them() {
    let azure = Azure::start().await;
    for (name, inherits) in [("a", false), ("b", true)] {
        azure.sim.configure(|settings| settings.disks_inherit_tags = inherits);
        let vm = with(azure.machine(name).await, "/tags/owner", json!(name));
        azure.put(&compute(&format!("virtualMachines/{name}")), vm).await;
    }
    let (vms, disks) = (azure.list(&compute("virtualMachines")).await, azure.list(&compute("disks")).await);
    assert_eq!(column(&disks, "/tags/owner"), json!([null, "b"]));
    assert!(vms.len() == 2 && vms.iter().chain(&disks).all(|it| it["properties"]["timeCreated"].is_string()));
    let nics = azure.list(&network("networkInterfaces")).await;
    assert_eq!(column(&nics, "/properties/timeCreated"), json!([null, null]));

    let contents =
        async |filter: &str| azure.list(&format!("{GROUP}/resources?$expand=createdTime&$filter={filter}")).await;
    let before = contents("resourceType eq 'Microsoft.Network/networkInterfaces'").await;
    assert!(before.len() == 2 && before.iter().all(|it| it["createdTime"].is_string() && it["properties"].is_null()));
    azure.nic("a").await;
    assert_eq!(contents("resourceType eq 'Microsoft.Network/networkInterfaces'").await, before);
    let tagged = contents("tagName eq 'owner' and tagValue eq 'a'").await;
    assert_eq!((column(&tagged, "/name"), column(&tagged, "/tags")), (json!(["a"]), json!([null])));
}
