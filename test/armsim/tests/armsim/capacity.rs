//! Stock and quotas.

use std::time::Duration;

use armsim::{CapacityError::*, Position, Priority, StockLimit};
use serde_json::{Value, json};

use crate::{
    support::*,
    workload::{Cluster, joining},
};

const SIZE: &str = "Standard_D2s_v3";

async fn launch(azure: &Azure, name: &str, zone: &str, priority: &str) -> Answer {
    let vm = with(with(azure.machine(name).await, "/zones", json!([zone])), "/properties/priority", json!(priority));
    azure.call("PUT", &compute(&format!("virtualMachines/{name}")), vm).await
}

fn assert_error(error: &Value, code: &str, fragment: &str) {
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(fragment), "{error}");
}

#[tokio::test]
async fn every_error_comes_at_submission_or_in_polling_for_vms_and_sets() {
    let azure = Azure::start().await;
    let (id, vm) = (compute("virtualMachines/vm"), azure.machine("vm").await);
    for (error, code, fragment) in [
        (ZonalAllocationFailed, "ZonalAllocationFailed", "zone"),
        (AllocationFailed, "AllocationFailed", "region"),
        (OverconstrainedZonalAllocationRequest, "OverconstrainedZonalAllocationRequest", "constraints"),
        (OverconstrainedAllocationRequest, "OverconstrainedAllocationRequest", "constraints"),
        (SkuNotAvailable, "SkuNotAvailable", SIZE),
        (FamilyQuota, "OperationNotAllowed", "standardDSv3Family Cores quota"),
        (ZeroFamilyQuota, "OperationNotAllowed", "Current Limit: 0,"),
        (RegionalQuota, "OperationNotAllowed", "Total Regional Cores quota"),
        (LowPriorityQuota, "OperationNotAllowed", "LowPriorityCores"),
    ] {
        for (id, body) in [(&id, vm.clone()), (&pool(), scale_set(1))] {
            let limit = StockLimit::new(SIZE, 0).error(error);
            azure.sim.set_stock_limits(vec![limit.clone().position(Position::Submission)]);
            assert_error(&azure.call("PUT", id, body.clone()).await.body["error"], code, fragment);
            assert_eq!(azure.sim.resource(id), None);
            azure.sim.set_stock_limits(vec![limit]);
            assert_error(&azure.outcome(&azure.call("PUT", id, body).await).await, code, fragment);
            assert_eq!(azure.get(id).await.body["properties"]["provisioningState"], "Failed");
            azure.complete("DELETE", id, Value::Null).await;
        }
    }
}

#[tokio::test]
async fn a_limit_counts_only_its_zone_and_priority() {
    let azure = Azure::start().await;
    let limit = json!({"size": SIZE, "zone": "1", "priority": "Spot", "available": 1, "position": "submission"});
    azure.complete("PUT", "/_sim/stock", json!([limit])).await;
    for (name, zone, priority, status) in
        [("a", "1", "Regular", 201), ("b", "2", "Spot", 201), ("c", "1", "Spot", 201), ("d", "1", "Spot", 409)]
    {
        assert_eq!(launch(&azure, name, zone, priority).await.status, status, "{name}");
    }
    let left = azure.sim.stock().remove(0);
    assert_eq!((left.available, left.priority), (0, Some(Priority::Spot)));
}

async fn usage(azure: &Azure, location: &str, name: &str) -> Value {
    let usages = azure.list(&format!("{SUBSCRIPTION}/providers/Microsoft.Compute/locations/{location}/usages")).await;
    let usage = usages.iter().find(|usage| usage["name"]["value"] == name).unwrap();
    json!([usage["currentValue"], usage["limit"]])
}

#[tokio::test]
async fn quotas_refuse_a_whole_request_and_usages_follow_the_vms() {
    let azure = Azure::start().await;
    azure.sim.configure(|settings| settings.page_size = 5);
    assert!(azure.sim.set_quota("noSuchFamily", 1).is_err());
    for (name, limit) in [("standardDSv3Family", 6), ("cores", 8), ("lowPriorityCores", 2)] {
        azure.complete("POST", "/_sim/quotas", json!({"name": name, "limit": limit})).await;
    }
    azure.put(&pool(), scale_set(2)).await;
    let grow = async |capacity: u32| azure.call("PATCH", &pool(), json!({"sku": {"capacity": capacity}})).await.body;
    let figures = "standardDSv3Family Cores quota. Additional details - Deployment Model: Resource Manager, \
                   Location: eastus, Current Limit: 6, Current Usage: 4, Additional Required: 4";
    assert_error(&grow(4).await["error"], "OperationNotAllowed", figures);
    assert_error(&grow(5).await["error"], "OperationNotAllowed", "Total Regional Cores quota");
    assert_eq!(azure.members().await.len(), 2);

    assert_eq!(launch(&azure, "a", "1", "Spot").await.status, 201);
    assert_error(&launch(&azure, "b", "1", "Spot").await.body["error"], "OperationNotAllowed", "LowPriorityCores");
    assert_eq!(azure.outcome(&launch(&azure, "c", "1", "Regular").await).await, Value::Null);
    let resize = async |size: &str| {
        let change = json!({"properties": {"hardwareProfile": {"vmSize": size}}});
        azure.call("PATCH", &compute("virtualMachines/c"), change).await.status
    };
    assert_eq!([resize("Standard_D4s_v3").await, resize("Standard_D4s_v4").await], [409, 200]);
    assert_eq!(usage(&azure, "eastus", "cores").await, json!([8, 8]));
    assert_eq!(usage(&azure, "eastus", "lowPriorityCores").await, json!([2, 2]));
    assert_eq!(usage(&azure, "westus2", "cores").await, json!([0, 8]));
    azure.complete("DELETE", &pool(), Value::Null).await;
    assert_eq!(usage(&azure, "eastus", "standardDSv3Family").await, json!([0, 6]));
}

#[tokio::test]
async fn a_vm_that_is_reported_failed_can_join_later() {
    let (azure, cluster) = Cluster::start().await;
    let delay = Duration::from_millis(300);
    azure.sim.fail_next_vms_but_join(1, "OSProvisioningTimedOut", delay);
    let accepted = azure.call("PUT", &pool(), joining(flexible_set(1))).await;
    assert_eq!(azure.outcome(&accepted).await["code"], "OSProvisioningTimedOut");
    cluster.await_ready(1).await;
    until(|| azure.sim.vm_events().len() == 2).await;
    let events = azure.sim.vm_events();
    assert!(events[1].time.duration_since(events[0].time).unsigned_abs() >= delay);
    assert_eq!(azure.members().await[0]["properties"]["provisioningState"], "Failed");
}
