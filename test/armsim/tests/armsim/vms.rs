use armsim::Fault;
use serde_json::{Value, json};

use crate::support::*;

async fn machine(azure: &Azure) -> Value {
    let mut properties = profile();
    properties["hardwareProfile"] = json!({"vmSize": "standard_d2s_v3"});
    properties["networkProfile"] = json!({"networkInterfaces": [{"id": azure.nic("nic").await["id"]}]});
    properties["storageProfile"]["osDisk"]["name"] = json!("os");
    let disk = json!({"name": "data", "lun": 0, "createOption": "Empty", "diskSizeGB": 8, "deleteOption": "Delete"});
    properties["storageProfile"]["dataDisks"] = json!([disk]);
    json!({"location": "eastus", "properties": properties})
}

#[tokio::test]
async fn a_vm_holds_its_nic_and_disks_and_leaves_them_behind_by_default() {
    let azure = Azure::start().await;
    let (id, nic, disk) = (compute("virtualMachines/vm"), network("networkInterfaces/nic"), compute("disks/os"));
    azure.put(&id, machine(&azure).await).await;
    let view = azure.get(&format!("{id}?$expand=instanceView")).await.body;
    assert_eq!(view["properties"]["instanceView"]["statuses"][1]["code"], "PowerState/running");
    assert_eq!(azure.get(&disk).await.body["managedBy"], id);
    assert_eq!(azure.call("DELETE", &disk, Value::Null).await.refusal(), (409, "OperationNotAllowed"));
    assert_eq!(azure.call("DELETE", &nic, Value::Null).await.refusal(), (400, "NicInUse"));

    azure.complete("DELETE", &format!("{id}?forceDeletion=true"), Value::Null).await;
    assert_eq!(azure.get(&compute("disks/data")).await.status, 404);
    assert_eq!(azure.get(&disk).await.body["properties"]["diskState"], "Unattached");
    assert_eq!(azure.get(&nic).await.status, 200);
    assert_eq!(azure.call("DELETE", &id, Value::Null).await.status, 204);
}

#[tokio::test]
async fn a_vm_takes_patches_and_extensions_but_no_new_custom_data() {
    let azure = Azure::start().await;
    let id = compute("virtualMachines/vm");
    azure.put(&id, machine(&azure).await).await;
    azure.complete("PATCH", &id, json!({"tags": {"a": "1"}})).await;
    assert_eq!(azure.get(&id).await.header("etag"), Some("\"2\""));
    let changed = azure.call("PATCH", &id, json!({"properties": {"osProfile": {"customData": "bmV3"}}})).await;
    assert_eq!(changed.refusal(), (409, "PropertyChangeNotAllowed"));
    let script = json!({"publisher": "p", "type": "t", "typeHandlerVersion": "1.0", "protectedSettings": {"a": "b"}});
    let extension = azure.put(&format!("{id}/extensions/e"), json!({"location": "eastus", "properties": script})).await;
    assert_eq!(extension["properties"]["provisioningState"], "Succeeded");
    assert_eq!(extension["properties"].get("protectedSettings"), None);
}

#[tokio::test]
async fn a_delete_preempts_a_creation() {
    let azure = Azure::start().await;
    let id = compute("virtualMachines/vm");
    azure.sim.add_fault(Fault::hold("PUT", "/virtualMachines/"));
    let creation = azure.call("PUT", &id, machine(&azure).await).await;
    azure.complete("DELETE", &id, Value::Null).await;
    assert_eq!(azure.outcome(&creation).await["code"], "OperationPreempted");
    assert_eq!(azure.get(&id).await.refusal(), (404, "ResourceNotFound"));
}

#[tokio::test]
async fn an_identity_must_exist() {
    let azure = Azure::start().await;
    let mut body = machine(&azure).await;
    let identity = format!("{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/absent");
    body["identity"] = json!({"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": {identity: {}}});
    let answer = azure.call("PUT", &compute("virtualMachines/vm"), body).await;
    assert_eq!(answer.refusal(), (400, "FailedIdentityOperation"));
}
