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

#[tokio::test]
async fn a_write_takes_effect_though_its_reply_is_lost_late_cut_or_malformed() {
    let azure = Azure::start().await;
    let put = async |name: &str, fault: Fault| {
        let (id, fault) = (network(&format!("routeTables/{name}")), azure.sim.add_fault(fault.times(1)));
        let reply = azure.request("PUT", &id).json(&json!({"location": "eastus"})).send().await;
        assert_eq!(azure.sim.fired(fault), 1);
        (reply, azure.sim.resource(&id).is_some())
    };
    let (lost, is_applied) = put("lost", Fault::lost_reply("PUT", "")).await;
    assert!(lost.is_err() && is_applied);

    let (cut, is_applied) = put("cut", Fault::cut_body("PUT", "")).await;
    let cut = cut.unwrap();
    assert!(is_applied && cut.status() == 201 && cut.bytes().await.is_err());

    let (malformed, is_applied) = put("malformed", Fault::malformed_body("PUT", "")).await;
    let body = malformed.unwrap().bytes().await.unwrap();
    assert!(is_applied && serde_json::from_slice::<Value>(&body).is_err());

    for applied in [true, false] {
        let began = std::time::Instant::now();
        let (late, is_applied) = put(&applied.to_string(), Fault::timeout("PUT", "", applied).after_ms(50)).await;
        assert_eq!((late.unwrap().status().as_u16(), is_applied), (504, applied));
        assert!(began.elapsed().as_millis() >= 50);
    }
    let logged: Vec<_> = azure.sim.writes().iter().skip(2).map(|write| write.status).collect();
    assert_eq!(logged, [201, 201, 201, 201, 504]);
}

#[tokio::test]
async fn frozen_reads_show_the_past_while_writes_see_the_present() {
    let azure = Azure::start().await;
    let before = azure.put(&pool(), scale_set(1)).await;
    let fault = azure.sim.add_fault(Fault::frozen_reads("/virtualMachineScaleSets/"));
    assert_eq!((azure.capacity().await, azure.sim.fired(fault)), (json!(1), 0));

    azure.complete("PATCH", &pool(), json!({"sku": {"capacity": 2}})).await;
    assert_eq!((azure.capacity().await, azure.members().await.len()), (json!(1), 1));
    assert_eq!(azure.get(&format!("{}/virtualMachines/1", pool())).await.status, 404);
    let stale_write = azure.request("PATCH", &pool()).header("if-match", before["etag"].as_str().unwrap());
    assert_eq!(send(stale_write.json(&json!({}))).await.status, 412);
    assert_eq!(azure.sim.fired(fault), 4);

    azure.sim.clear_fault(fault);
    assert_eq!(azure.members().await.len(), 2);
}

#[tokio::test]
async fn lagging_reads_catch_up() {
    let azure = Azure::start().await;
    let fault = json!({"path": "/routeTables$", "effect": {"kind": "lag", "ms": 300}});
    azure.call("POST", "/_sim/faults", fault).await;
    let began = std::time::Instant::now();
    azure.put(&network("routeTables/new"), json!({"location": "eastus"})).await;
    while azure.list(&network("routeTables")).await.is_empty() {
        assert!(began.elapsed().as_secs() < 30, "the list never caught up");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    assert!(began.elapsed().as_millis() >= 300);
}
