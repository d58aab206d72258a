use serde_json::{Value, json};

use crate::support::*;

fn peering(from: &str) -> String {
    network(&format!("virtualNetworks/{from}/virtualNetworkPeerings/peer"))
}

fn towards(name: &str) -> Value {
    json!({"properties": {"remoteVirtualNetwork": {"id": network(&format!("virtualNetworks/{name}"))}}})
}

async fn add_network(azure: &Azure, name: &str, range: &str) {
    let body = json!({"location": "westus2", "properties": {"addressSpace": {"addressPrefixes": [range]}}});
    azure.put(&network(&format!("virtualNetworks/{name}")), body).await;
}

async fn state(azure: &Azure, from: &str) -> Value {
    azure.get(&peering(from)).await.body["properties"]["peeringState"].clone()
}

#[tokio::test]
async fn a_peering_connects_with_both_directions_and_never_recovers_from_losing_one() {
    let azure = Azure::start().await;
    add_network(&azure, "hub", "172.16.0.0/16").await;
    azure.put(&peering("net"), towards("hub")).await;
    assert_eq!(state(&azure, "net").await, "Initiated");
    azure.put(&peering("hub"), towards("net")).await;
    assert_eq!([state(&azure, "net").await, state(&azure, "hub").await], ["Connected", "Connected"]);

    azure.complete("DELETE", &peering("net"), Value::Null).await;
    assert_eq!(state(&azure, "hub").await, "Disconnected");
    let again = azure.call("PUT", &peering("net"), towards("hub")).await;
    assert_eq!(again.refusal(), (400, "RemotePeeringIsDisconnected"));

    azure.complete("DELETE", &peering("hub"), Value::Null).await;
    azure.put(&peering("hub"), towards("net")).await;
    azure.put(&peering("net"), towards("hub")).await;
    azure.complete("DELETE", &network("virtualNetworks/net"), Value::Null).await;
    assert_eq!(state(&azure, "hub").await, "Disconnected");
}

#[tokio::test]
async fn the_remote_network_must_exist_and_not_overlap() {
    let azure = Azure::start().await;
    assert_eq!(azure.call("PUT", &peering("net"), towards("hub")).await.refusal(), (400, "InvalidResourceReference"));
    add_network(&azure, "hub", "10.200.0.0/16").await;
    assert_eq!(azure.call("PUT", &peering("net"), towards("hub")).await.refusal(), (400, "VnetAddressSpacesOverlap"));
}
