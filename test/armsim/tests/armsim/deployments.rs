//! The life of a deployment.

use armsim::{CapacityError, Fault, Position, StockLimit};
use serde_json::{Value, json};

use crate::support::*;

const VM: &str = "Microsoft.Compute/virtualMachines";

fn resources(name: &str) -> Vec<Value> {
    let nic = network(&format!("networkInterfaces/{name}-nic"));
    let script =
        json!({"location": "eastus", "properties": {"publisher": "p", "type": "t", "typeHandlerVersion": "1.0"}});
    vec![
        entry("Microsoft.Network/networkInterfaces", &format!("{name}-nic"), nic_with(&[json!({})]), &[]),
        entry(VM, name, vm_on(&nic), &[&nic]),
        entry(&format!("{VM}/extensions"), &format!("{name}/script"), script, &[name]),
    ]
}

async fn deploy(azure: &Azure) -> Answer {
    azure.call("PUT", &deployment(), deploying(&resources("vm"))).await
}

async fn cancel(azure: &Azure) -> Answer {
    azure.call("POST", &format!("{}/cancel", deployment()), Value::Null).await
}

/// Those of the NIC, the VM and the extension.
fn states(azure: &Azure) -> Value {
    let ids = [
        network("networkInterfaces/vm-nic"),
        compute("virtualMachines/vm"),
        compute("virtualMachines/vm/extensions/script"),
    ];
    column(&ids.map(|id| azure.sim.resource(&id).unwrap_or_default()), "/properties/provisioningState")
}

#[tokio::test]
async fn a_deployment_makes_its_resources_unlogged_and_leaves_them_when_it_goes() {
    let azure = Azure::start().await;
    let writes = azure.sim.writes().len();
    for status in [201, 200] {
        let accepted = deploy(&azure).await;
        assert_eq!((accepted.status, &accepted.body["properties"]["provisioningState"]), (status, &json!("Accepted")));
        assert_eq!(azure.outcome(&accepted).await, Value::Null);
    }
    assert_eq!(azure.sim.writes().len(), writes + 2);
    let records = azure.list(&format!("{GROUP}/providers/Microsoft.Resources/deployments/")).await;
    assert_eq!(column(&records, "/properties/outputResources/1/id"), json!([compute("virtualMachines/vm")]));
    let operations = azure.list(&format!("{GROUP}/deployments/machine/operations")).await;
    assert_eq!(column(&operations, "/properties/statusCode"), json!(["OK", "OK", "OK"]));
    assert_eq!(cancel(&azure).await.refusal(), (409, "DeploymentCannotBeCancelled"));

    azure.complete("DELETE", &deployment(), Value::Null).await;
    assert_eq!(cancel(&azure).await.refusal(), (404, "DeploymentNotFound"));
    assert_eq!(azure.call("DELETE", &deployment(), Value::Null).await.status, 204);
    assert_eq!(states(&azure), json!(["Succeeded", "Succeeded", "Succeeded"]));
}

#[tokio::test]
async fn independent_resources_run_side_by_side_and_a_missing_dependency_shows() {
    let azure = Azure::start().await;
    let hold = azure.sim.add_fault(Fault::hold("PUT", "/networkInterfaces/other-nic"));
    let accepted = azure.call("PUT", &deployment(), deploying(&[resources("other"), resources("vm")].concat())).await;
    until(|| states(&azure)[2] == "Succeeded").await;
    assert_eq!(azure.sim.resource(&compute("virtualMachines/other")), None);
    azure.sim.clear_fault(hold);
    assert_eq!(azure.outcome(&accepted).await, Value::Null);

    let mut unordered = resources("third");
    unordered[1]["dependsOn"] = json!([]);
    let error = azure.outcome(&azure.call("PUT", &deployment(), deploying(&unordered)).await).await;
    assert_eq!([&error["code"], &error["details"][0]["code"]], ["DeploymentFailed", "NotFound"]);
}

#[tokio::test]
async fn preflight_refuses_the_whole_deployment_for_quota_or_size() {
    let azure = Azure::start().await;
    let before = azure.sim.resources();
    let cause = async |resources: &[Value]| {
        let answer = azure.call("PUT", &deployment(), deploying(resources)).await;
        assert_eq!(answer.refusal(), (400, "InvalidTemplateDeployment"));
        answer.body["error"]["details"][0]["code"].clone()
    };
    azure.sim.set_quota("standardDSv3Family", 2).unwrap();
    assert_eq!(cause(&[resources("a"), resources("b")].concat()).await, "QuotaExceeded");
    assert_eq!(
        cause(&[entry("Microsoft.Compute/virtualMachineScaleSets", "p", scale_set(2), &[])]).await,
        "QuotaExceeded"
    );
    let mut restricted = resources("a");
    restricted[1]["properties"]["hardwareProfile"]["vmSize"] = json!("Standard_M8ms");
    assert_eq!(cause(&restricted).await, "SkuNotAvailable");
    let limit = StockLimit::new("Standard_D2s_v3", 0).error(CapacityError::SkuNotAvailable);
    azure.sim.set_stock_limits(vec![limit.position(Position::Submission)]);
    assert_eq!(cause(&resources("a")).await, "SkuNotAvailable");
    assert_eq!(azure.sim.resources(), before);
}

#[tokio::test]
async fn a_late_failure_is_nested_and_leaves_what_was_made() {
    let azure = Azure::start().await;
    azure.sim.set_stock_limits(vec![StockLimit::new("Standard_D2s_v3", 0)]);
    let error = azure.outcome(&deploy(&azure).await).await;
    let wrapper = &error["details"][0];
    assert_eq!(
        [&error["code"], &wrapper["code"], &wrapper["details"][0]["code"]],
        ["DeploymentFailed", "ResourceDeploymentFailure", "AllocationFailed"]
    );
    assert_eq!(azure.get(&deployment()).await.body["properties"]["error"], error);
    assert_eq!(states(&azure), json!(["Succeeded", "Failed", null]));
    let operations = azure.list(&format!("{}/operations", deployment())).await;
    assert!(column(&operations, "/properties/statusMessage/error").as_array().unwrap().contains(wrapper));

    azure.sim.configure(|settings| settings.legacy_deployment_errors = true);
    let legacy = azure.outcome(&deploy(&azure).await).await["details"][0].take();
    let inside: Value = serde_json::from_str(legacy["message"].as_str().unwrap()).unwrap();
    assert_eq!((&legacy["code"], &inside["error"]), (&json!("Conflict"), wrapper));
}

#[tokio::test]
async fn a_cancel_stops_what_has_not_started_but_not_what_is_on_its_way() {
    for (in_flight, vm) in [(false, Value::Null), (true, json!("Succeeded"))] {
        let azure = Azure::start().await;
        azure.complete("POST", "/_sim/deployment-holds", json!({"resourceType": VM, "inFlight": in_flight})).await;
        let accepted = deploy(&azure).await;
        until(|| azure.sim.held_resources() == [compute("virtualMachines/vm")]).await;
        assert_eq!(deploy(&azure).await.refusal(), (409, "DeploymentActive"));
        assert_eq!(azure.call("DELETE", &deployment(), Value::Null).await.refusal(), (409, "DeploymentActive"));
        assert!(azure.sim.prune_deployment(&deployment()).is_err());

        assert_eq!(cancel(&azure).await.status, 204);
        assert_eq!(azure.get(accepted.header("azure-asyncoperation").unwrap()).await.body["status"], "Canceled");
        azure.complete("POST", "/_sim/prune-deployment", json!({"id": deployment()})).await;
        assert_eq!(azure.get(&deployment()).await.refusal(), (404, "DeploymentNotFound"));
        assert_eq!(states(&azure), json!(["Succeeded", null, null]));
        azure.sim.release_deployments();
        until(|| azure.sim.operations_in_progress() == 0).await;
        assert_eq!(states(&azure), json!(["Succeeded", vm, null]));
    }
}

#[tokio::test]
async fn faults_reach_a_deployment_and_its_resources() {
    let azure = Azure::start().await;
    azure.sim.add_fault(Fault::late_failure("PUT", "/deployments/", "InternalServerError", "It broke.").times(1));
    assert_eq!(azure.outcome(&deploy(&azure).await).await["details"][0]["code"], "InternalServerError");
    assert_eq!(states(&azure), json!([null, null, null]));

    azure.sim.add_fault(Fault::error("PUT", "/networkInterfaces/", 429, "RetryableError", "Busy.").times(2));
    let hold = azure.sim.add_fault(Fault::hold("PUT", "/deployments/"));
    let accepted = deploy(&azure).await;
    until(|| states(&azure)[2] == "Succeeded").await;
    assert_eq!(azure.get(&deployment()).await.body["properties"]["provisioningState"], "Running");
    azure.sim.forget_operations();
    assert_eq!(azure.get(accepted.header("azure-asyncoperation").unwrap()).await.status, 404);
    azure.sim.clear_fault(hold);
    until(|| azure.sim.resource(&deployment()).unwrap()["properties"]["provisioningState"] == "Succeeded").await;
}

#[tokio::test]
async fn deleting_the_group_ends_a_running_deployment() {
    let azure = Azure::start().await;
    azure.sim.add_fault(Fault::hold("PUT", "/virtualMachines/vm$"));
    deploy(&azure).await;
    until(|| states(&azure)[1] == "Creating").await;
    azure.complete("DELETE", GROUP, Value::Null).await;
    until(|| azure.sim.operations_in_progress() == 0).await;
    assert_eq!(azure.sim.resources(), Vec::<Value>::new());
}
