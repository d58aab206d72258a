use armsim::{Fault, Stock};
use serde_json::{Value, json};

use crate::support::*;

async fn start(capacity: u32) -> Azure {
    let azure = Azure::start().await;
    azure.put(&pool(), scale_set(capacity)).await;
    azure
}

async fn instances(azure: &Azure, pointer: &str) -> Value {
    column(&azure.list(&format!("{}/virtualMachines?$expand=instanceView", pool())).await, pointer)
}

fn profile_patch(profile: Value) -> Value {
    json!({"properties": {"virtualMachineProfile": profile}})
}

#[tokio::test]
async fn instances_spread_over_zones_and_a_low_capacity_deletes_some() {
    let azure = start(4).await;
    assert_eq!(instances(&azure, "/instanceId").await, json!(["0", "1", "3", "5"]));
    assert_eq!(instances(&azure, "/zones/0").await, json!(["1", "2", "3", "1"]));
    assert_eq!(instances(&azure, "/properties/osProfile/computerName").await[3], "pool000005");
    assert!(azure.sim.vm_events()[0].provider_id.starts_with(&format!("azure://{SUBSCRIPTION}/resourceGroups/demo/")));
    azure.complete("PATCH", &pool(), json!({"sku": {"capacity": 3}})).await;
    assert_eq!(instances(&azure, "/instanceId").await, json!(["0", "1", "3"]));
}

#[tokio::test]
async fn instances_keep_their_model_until_upgraded() {
    let azure = start(1).await;
    azure.put(&pool(), json!({"location": "eastus", "sku": {"name": "Standard_D4s_v3", "capacity": 2}})).await;
    assert_eq!(instances(&azure, "/sku/name").await, json!(["Standard_D2s_v3", "Standard_D4s_v3"]));
    assert_eq!(instances(&azure, "/properties/latestModelApplied").await, json!([false, true]));
    azure.complete("POST", &format!("{}/manualupgrade", pool()), json!({"instanceIds": ["0"]})).await;
    assert_eq!(instances(&azure, "/properties/latestModelApplied").await, json!([true, true]));
}

#[tokio::test]
async fn an_eleventh_model_is_refused() {
    let azure = start(1).await;
    let rotate = |count: u32| {
        let mut patch = profile_patch(json!({"osProfile": {"customData": format!("{count:04}")}}));
        patch["sku"] = json!({"capacity": count});
        patch
    };
    for count in 2..=10 {
        azure.complete("PATCH", &pool(), rotate(count)).await;
    }
    let refused = azure.call("PATCH", &pool(), rotate(11)).await;
    assert!(refused.body["error"]["message"].as_str().unwrap().contains("limit of 10 models"), "{refused:?}");
}

#[tokio::test]
async fn only_a_real_change_raises_the_etag() {
    let azure = start(1).await;
    assert_eq!(azure.put(&pool(), scale_set(1)).await["etag"], "\"1\"");
    let grow = || azure.request("PATCH", &pool()).header("If-Match", "\"1\"").json(&json!({"sku": {"capacity": 2}}));
    assert_eq!(send(grow()).await.header("etag"), Some("\"2\""));
    assert_eq!(send(grow()).await.refusal(), (412, "PreconditionFailed"));
    assert_eq!(send(azure.request("PUT", &pool()).header("If-None-Match", "*").json(&scale_set(1))).await.status, 412);
}

#[tokio::test]
async fn create_time_fields_and_unknown_fields_are_refused() {
    let azure = start(0).await;
    let mut renamed = profile_patch(json!({"osProfile": {"adminUsername": "other"}}));
    assert_eq!(azure.call("PATCH", &pool(), renamed.clone()).await.refusal(), (400, "BadRequest"));
    renamed["location"] = json!("eastus");
    assert_eq!(azure.call("PUT", &pool(), renamed).await.refusal(), (409, "PropertyChangeNotAllowed"));
    assert_eq!(
        azure.call("PATCH", &pool(), json!({"zones": ["1"]})).await.refusal(),
        (409, "PropertyChangeNotAllowed")
    );
    let typo = azure.call("PUT", &pool(), json!({"location": "eastus", "sku": {"capacty": 1}})).await;
    assert_eq!(typo.body["error"]["target"], "body.sku.capacty");
}

#[tokio::test]
async fn deleting_by_name_lowers_capacity_though_reads_may_lag() {
    let azure = start(3).await;
    let delete = async |id: &str| azure.call("POST", &format!("{}/delete", pool()), json!({"instanceIds": [id]})).await;
    azure.sim.configure(|settings| settings.capacity_lag_ms = Some(0));
    let hold = azure.sim.add_fault(Fault::hold("POST", "/delete"));
    let accepted = delete("1").await;
    assert_eq!(instances(&azure, "/properties/provisioningState").await, json!(["Succeeded", "Deleting", "Succeeded"]));
    assert_eq!(azure.capacity().await, 3);
    assert_eq!(delete("1").await.refusal(), (400, "InvalidParameter"));
    azure.sim.clear_fault(hold);
    assert_eq!(azure.outcome(&accepted).await, Value::Null);
    assert_eq!(azure.capacity().await, 2);
    azure.sim.remove_vm(&format!("azure://{}/virtualMachines/0", pool())).unwrap();
    assert_eq!((azure.capacity().await, instances(&azure, "/instanceId").await), (json!(1), json!(["3"])));
}

#[tokio::test]
async fn a_zone_out_of_stock_fails_late_and_leaves_a_failed_instance() {
    let azure = start(0).await;
    azure.sim.set_stock(vec![Stock { size: "Standard_D2s_v3".into(), zone: Some("2".into()), available: 0 }]);
    let accepted = azure.call("PATCH", &pool(), json!({"sku": {"capacity": 2}})).await;
    assert_eq!(azure.outcome(&accepted).await["code"], "ZonalAllocationFailed");
    let expected = json!(["ProvisioningState/succeeded", "ProvisioningState/failed/ZonalAllocationFailed"]);
    assert_eq!(instances(&azure, "/properties/instanceView/statuses/0/code").await, expected);
}

#[tokio::test]
async fn an_evicted_spot_instance_stays_deallocated_by_default() {
    let azure = Azure::start().await;
    let mut body = scale_set(1);
    body["properties"]["virtualMachineProfile"]["priority"] = json!("Spot");
    azure.put(&pool(), body).await;
    azure.complete("POST", "/_sim/evict", json!({"id": format!("{}/virtualMachines/0", pool())})).await;
    assert_eq!(instances(&azure, "/properties/instanceView/statuses/1/code").await, json!(["PowerState/deallocated"]));
}

#[tokio::test]
async fn a_size_must_be_on_offer_with_every_feature_asked_for() {
    let azure = start(0).await;
    let attempt = async |size: &str, change: fn(&mut Value)| {
        let mut body = scale_set(0);
        body["sku"]["name"] = json!(size);
        change(&mut body["properties"]);
        azure.call("PUT", &compute(&format!("virtualMachineScaleSets/s{}", azure.sim.writes().len())), body).await
    };
    type Case = (&'static str, &'static str, fn(&mut Value));
    let cases: [Case; 9] = [
        ("Standard_D2s_v9", "not a valid VM size", |_| {}),
        ("Standard_M8ms", "not available", |_| {}),
        ("Standard_F2s_v2", "not available", |_| {}),
        ("Standard_B2s", "Spot", |it| it["virtualMachineProfile"]["priority"] = json!("Spot")),
        ("Standard_E2s_v3", "UltraSSD", |it| it["additionalCapabilities"]["ultraSSDEnabled"] = json!(true)),
        ("Standard_D2_v3", "encryption", |it| {
            it["virtualMachineProfile"]["securityProfile"]["encryptionAtHost"] = json!(true);
        }),
        ("Standard_D2_v3", "premium", |it| {
            let disk = &mut it["virtualMachineProfile"]["storageProfile"]["osDisk"];
            disk["managedDisk"]["storageAccountType"] = json!("Premium_LRS");
        }),
        ("Standard_D2s_v5", "ephemeral", |it| {
            it["virtualMachineProfile"]["storageProfile"]["osDisk"]["diffDiskSettings"]["option"] = json!("Local");
        }),
        ("Standard_D2s_v3", "accelerated", |it| {
            let nic = &mut it["virtualMachineProfile"]["networkProfile"]["networkInterfaceConfigurations"][0];
            nic["properties"]["enableAcceleratedNetworking"] = json!(true);
        }),
    ];
    for (size, reason, change) in cases {
        let refused = attempt(size, change).await;
        assert!(refused.body["error"]["message"].as_str().is_some_and(|it| it.contains(reason)), "{size}: {refused:?}");
        assert_eq!(attempt("Standard_D4s_v3", change).await.status, 201, "{reason}");
    }
}
