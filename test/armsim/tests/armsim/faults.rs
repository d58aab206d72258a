use armsim::Fault;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn an_error_fault_skips_then_fires_as_often_as_asked() {
    let azure = Azure::start().await;
    let effect = json!({"kind": "error", "status": 429, "code": "Slow", "message": "down", "retryAfter": 7});
    let fault = json!({"method": "GET", "path": "/subnets/", "skip": 1, "times": 2, "effect": effect});
    let id = azure.call("POST", "/_sim/faults", fault).await.body["id"].as_u64().unwrap();
    let mut seen = vec![];
    for _ in 0..4 {
        let answer = azure.get(&subnet()).await;
        seen.push((answer.status, answer.header("retry-after") == Some("7")));
    }
    assert_eq!(seen, [(200, false), (429, true), (429, true), (200, false)]);
    assert_eq!(azure.sim.fired(id), 2);
}

#[tokio::test]
async fn a_late_failure_shows_only_in_the_operation() {
    let azure = Azure::start().await;
    let id = network("routeTables/routes");
    azure.sim.add_fault(Fault::late_failure("PUT", "routeTables", "InternalServerError", "oops").times(1));
    let accepted = azure.call("PUT", &id, json!({"location": "eastus"})).await;
    assert_eq!(azure.outcome(&accepted).await["code"], "InternalServerError");
    assert_eq!(azure.get(&id).await.body["properties"]["provisioningState"], "Failed");
    assert_eq!(azure.put(&id, json!({"location": "eastus"})).await["properties"]["provisioningState"], "Succeeded");

    let url = accepted.header("azure-asyncoperation").unwrap();
    assert_eq!(azure.get(&url[..url.len() - 1]).await.status, 400);
    azure.sim.forget_operations();
    assert_eq!(azure.get(url).await.status, 404);
}

#[tokio::test]
async fn odd_pages_still_add_up_to_the_whole_list() {
    let azure = Azure::start().await;
    let id = compute("virtualMachineScaleSets/pool");
    azure.put(&id, scale_set(7)).await;
    let settings = json!({"pageSize": 2, "shuffleLists": true, "upperCaseGroups": true});
    azure.complete("PATCH", "/_sim/settings", settings).await;
    let fault = azure.sim.add_fault(Fault::empty_page("/virtualMachines$").skip(1).times(1));
    let instances = azure.list(&format!("{id}/virtualMachines")).await;
    let ids: std::collections::HashSet<_> = instances.iter().map(|it| it["id"].as_str().unwrap()).collect();
    assert_eq!((instances.len(), ids.len(), azure.sim.fired(fault)), (7, 7, 1));
    assert!(ids.iter().all(|id| id.contains("/resourceGroups/DEMO/providers/")), "{ids:?}");
}

#[tokio::test]
async fn the_logs_hold_arm_requests_and_no_secrets() {
    let azure = Azure::start().await;
    let id = compute("virtualMachineScaleSets/pool");
    azure.put(&id, scale_set(1)).await;
    let requests = azure.get("/_sim/requests").await.body;
    let mut last = requests.as_array().unwrap().last().unwrap().clone();
    assert!(last["time"].take().is_string());
    assert_eq!(last, json!({"time": null, "method": "GET", "path": id, "status": 200}));
    let writes = azure.get("/_sim/writes").await.body;
    assert_eq!(writes[2]["body"]["properties"]["virtualMachineProfile"]["osProfile"]["customData"], "REDACTED");
    let shown = Value::from_iter([writes, azure.get("/_sim/resources").await.body]).to_string();
    assert!(!shown.contains("hunter2") && !shown.contains("c2VjcmV0"));
}
