use armsim::Fault;
use serde_json::{Value, json};

use crate::support::*;

fn range(prefix: &str) -> Value {
    json!({"properties": {"addressPrefix": prefix}})
}

#[tokio::test]
async fn a_virtual_network_takes_one_write_at_a_time() {
    let azure = Azure::start().await;
    let (first, second) = (network("virtualNetworks/net/subnets/a"), network("virtualNetworks/net/subnets/b"));
    let hold = azure.sim.add_fault(Fault::hold("PUT", "/subnets/a"));
    let accepted = azure.call("PUT", &first, range("10.2.0.0/16")).await;
    assert_eq!(azure.call("PUT", &second, range("10.3.0.0/16")).await.refusal(), (409, "AnotherOperationInProgress"));
    azure.sim.clear_fault(hold);
    assert_eq!(azure.outcome(&accepted).await, Value::Null);
    assert_eq!(azure.call("PUT", &second, range("10.2.1.0/24")).await.refusal(), (400, "NetcfgSubnetRangesOverlap"));
    assert_eq!(azure.call("PUT", &second, range("11.0.0.0/24")).await.refusal(), (400, "NetcfgSubnetRangeOutsideVnet"));
    azure.complete("DELETE", &first, Value::Null).await;
    assert_eq!((azure.get(&first).await.status, azure.get(&subnet()).await.status), (404, 200));
}

#[tokio::test]
async fn a_put_without_subnets_removes_them_unless_they_are_in_use() {
    let azure = Azure::start().await;
    let id = network("virtualNetworks/net");
    let bare = json!({"location": "eastus", "properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/8"]}}});
    let nic = azure.nic("nic").await;
    assert_eq!(azure.call("PUT", &id, bare.clone()).await.refusal(), (400, "InUseSubnetCannotBeDeleted"));
    assert_eq!(azure.call("DELETE", &id, Value::Null).await.refusal(), (400, "InUseSubnetCannotBeDeleted"));
    azure.complete("DELETE", nic["id"].as_str().unwrap(), Value::Null).await;
    assert_eq!(azure.put(&id, bare).await["properties"]["subnets"], json!([]));
}

#[tokio::test]
async fn references_must_exist_and_be_ready_and_then_hold_their_target() {
    let azure = Azure::start().await;
    let table = network("routeTables/routes");
    let body = json!({"properties": {"addressPrefix": "10.1.0.0/16", "routeTable": {"id": table}}});
    assert_eq!(azure.call("PUT", &subnet(), body.clone()).await.refusal(), (400, "InvalidResourceReference"));
    let hold = azure.sim.add_fault(Fault::hold("PUT", "routeTables"));
    let accepted = azure.call("PUT", &table, json!({"location": "eastus"})).await;
    assert_eq!(azure.call("PUT", &subnet(), body.clone()).await.refusal(), (429, "RetryableError"));
    azure.sim.clear_fault(hold);
    azure.outcome(&accepted).await;
    azure.put(&subnet(), body).await;
    assert_eq!(azure.get(&table).await.body["properties"]["subnets"], json!([{"id": subnet()}]));
    assert_eq!(azure.call("DELETE", &table, Value::Null).await.refusal(), (400, "InUseRouteTableCannotBeDeleted"));
}

#[tokio::test]
async fn nics_get_distinct_addresses_and_keep_them() {
    let azure = Azure::start().await;
    let nics = [azure.nic("a").await, azure.nic("b").await, azure.nic("a").await];
    let addresses = column(&nics, "/properties/ipConfigurations/0/properties/privateIPAddress");
    assert_eq!(addresses, json!(["10.1.0.4", "10.1.0.5", "10.1.0.4"]));
}

#[tokio::test]
async fn nat_rules_need_their_own_port_and_survive_a_write_back() {
    let azure = Azure::start().await;
    let id = network("loadBalancers/lb");
    let frontend = json!({"name": "front", "properties": {"subnet": {"id": subnet()}}});
    azure.put(&id, json!({"location": "eastus", "properties": {"frontendIPConfigurations": [frontend]}})).await;
    let frontend = json!({"id": format!("{id}/frontendIPConfigurations/front")});
    let rule = json!({"properties": {"frontendIPConfiguration": frontend, "frontendPort": 22, "protocol": "Tcp"}});
    azure.put(&format!("{id}/inboundNatRules/a"), rule.clone()).await;
    let twin = azure.call("PUT", &format!("{id}/inboundNatRules/b"), rule).await;
    assert_eq!(twin.refusal(), (400, "RulesUseSameFrontendPortAndProtocol"));
    azure.put(&id, azure.get(&id).await.body).await;
    assert_eq!(column(&azure.list(&format!("{id}/inboundNatRules")).await, "/name"), json!(["a"]));
}
