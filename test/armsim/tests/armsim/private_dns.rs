use serde_json::{Value, json};

use crate::support::*;

fn zone(path: &str) -> String {
    network(&format!("privateDnsZones/demo.capz.io{path}"))
}

fn link() -> Value {
    let properties = json!({"virtualNetwork": {"id": network("virtualNetworks/net")}, "registrationEnabled": false});
    json!({"location": "global", "properties": properties})
}

#[tokio::test]
async fn a_zone_is_global_and_stays_while_it_has_links() {
    let azure = Azure::start().await;
    let regional = azure.call("PUT", &zone(""), json!({"location": "eastus"})).await;
    assert_eq!(regional.refusal(), (400, "LocationNotAvailableForResourceType"));
    assert_eq!(azure.get(&zone("/virtualNetworkLinks/a")).await.refusal(), (404, "ParentResourceNotFound"));
    azure.put(&zone(""), json!({"location": "Global"})).await;
    let linked = azure.put(&zone("/virtualNetworkLinks/a"), link()).await;
    assert_eq!(linked["properties"]["virtualNetworkLinkState"], "Completed");
    assert_eq!(azure.call("PUT", &zone("/virtualNetworkLinks/b"), link()).await.refusal(), (409, "Conflict"));
    assert_eq!(azure.call("DELETE", &zone(""), Value::Null).await.refusal(), (409, "CannotDeleteResource"));

    azure.complete("DELETE", &network("virtualNetworks/net"), Value::Null).await;
    assert_eq!(azure.get(&zone("")).await.body["properties"]["numberOfVirtualNetworkLinks"], 0);
    assert_eq!(azure.call("PUT", &zone("/virtualNetworkLinks/a"), link()).await.refusal(), (400, "BadRequest"));
    azure.complete("DELETE", &zone(""), Value::Null).await;
    assert_eq!(azure.get(&zone("")).await.status, 404);
}

#[tokio::test]
async fn records_are_written_at_once_and_hold_addresses_of_their_own_version() {
    let azure = Azure::start().await;
    azure.put(&zone(""), json!({"location": "global"})).await;
    let v4 = |address| json!({"properties": {"ttl": 300, "aRecords": [{"ipv4Address": address}]}});
    let v6 = json!({"properties": {"ttl": 300, "aaaaRecords": [{"ipv6Address": "2001:db8::1"}]}});
    let written = azure.call("PUT", &zone("/A/api"), v4("10.0.0.100")).await;
    assert_eq!((written.status, written.header("azure-asyncoperation")), (201, None));
    assert_eq!(written.body["properties"]["fqdn"], "api.demo.capz.io.");
    assert_eq!(azure.call("PUT", &zone("/A/api"), v4("2001:db8::1")).await.refusal(), (400, "BadRequest"));
    assert_eq!(azure.call("PUT", &zone("/A/api"), v6.clone()).await.refusal(), (400, "BadRequest"));
    azure.put(&zone("/AAAA/api"), v6).await;
    assert_eq!(azure.call("DELETE", &zone("/A/api"), Value::Null).await.status, 200);
    assert_eq!((azure.list(&zone("/A")).await.len(), azure.list(&zone("/AAAA")).await.len()), (0, 1));
}
