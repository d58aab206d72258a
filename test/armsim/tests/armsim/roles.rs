use serde_json::{Value, json};

use crate::support::*;

fn assignments(scope: &str) -> String {
    format!("{scope}/providers/Microsoft.Authorization/roleAssignments")
}

fn guid(number: u32) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn grant(principal: &Value, role: u32) -> Value {
    let role = format!("/providers/Microsoft.Authorization/roleDefinitions/{}", guid(role));
    json!({"properties": {"principalId": principal, "roleDefinitionId": role}})
}

async fn set_identity(azure: &Azure, kind: &str) -> Value {
    let mut body = scale_set(0);
    body["identity"]["type"] = json!(kind);
    azure.put(&pool(), body).await["identity"]["principalId"].clone()
}

async fn assign(azure: &Azure, scope: &str, name: u32, body: Value) -> Answer {
    azure.call("PUT", &format!("{}/{}", assignments(scope), guid(name)), body).await
}

#[tokio::test]
async fn a_principal_is_new_each_time_and_takes_a_while_to_replicate() {
    let azure = Azure::start().await;
    azure.sim.configure(|settings| settings.principal_lag_ms = 3_600_000);
    let first = set_identity(&azure, "SystemAssigned").await;
    assert_eq!(set_identity(&azure, "SystemAssigned").await, first);
    assert_eq!(set_identity(&azure, "None").await, Value::Null);
    let second = set_identity(&azure, "SystemAssigned").await;
    let typed = |principal| {
        let mut body = grant(principal, 1);
        body["properties"]["principalType"] = json!("ServicePrincipal");
        body
    };
    assert_eq!(assign(&azure, GROUP, 1, typed(&first)).await.refusal(), (400, "PrincipalNotFound"));
    assert_eq!(assign(&azure, GROUP, 1, grant(&second, 1)).await.refusal(), (400, "PrincipalNotFound"));
    assert_eq!(assign(&azure, GROUP, 1, typed(&second)).await.status, 201);
}

#[tokio::test]
async fn assignments_are_unique_and_fixed_and_outlive_their_principal() {
    let azure = Azure::start().await;
    let principal = set_identity(&azure, "SystemAssigned").await;
    for (name, scope) in [(1, SUBSCRIPTION), (2, GROUP), (3, &subnet()), (4, &pool())] {
        assert_eq!(assign(&azure, scope, name, grant(&principal, 1)).await.status, 201);
    }
    assert_eq!(assign(&azure, GROUP, 2, grant(&principal, 1)).await.status, 200);
    assert_eq!(assign(&azure, GROUP, 5, grant(&principal, 1)).await.refusal(), (409, "RoleAssignmentExists"));
    assert_eq!(
        assign(&azure, GROUP, 2, grant(&principal, 2)).await.refusal(),
        (400, "RoleAssignmentUpdateNotPermitted")
    );
    let named = azure.call("PUT", &format!("{}/mine", assignments(GROUP)), grant(&principal, 2)).await;
    assert_eq!(named.refusal(), (400, "InvalidRoleAssignmentId"));

    azure.complete("DELETE", &pool(), Value::Null).await;
    let of = async |id: &str| azure.list(&format!("{}?$filter=principalId eq '{id}'", assignments(GROUP))).await;
    assert_eq!(column(&of(principal.as_str().unwrap()).await, "/name"), json!([guid(1), guid(2), guid(3)]));
    assert_eq!(of(&guid(9)).await.len(), 0);
    let id = format!("{}/{}", assignments(GROUP), guid(2));
    assert!(azure.sim.resources().contains(&azure.get(&id).await.body));
    for status in [200, 204] {
        assert_eq!(azure.call("DELETE", &id, Value::Null).await.status, status);
    }
    assert_eq!(azure.get(&id).await.refusal(), (404, "RoleAssignmentNotFound"));
}

#[tokio::test]
async fn a_vm_made_again_has_a_new_principal() {
    let (azure, id) = (Azure::start().await, compute("virtualMachines/vm"));
    let mut properties = profile();
    properties["hardwareProfile"]["vmSize"] = json!("Standard_D2s_v3");
    properties["networkProfile"]["networkInterfaces"] = json!([{"id": azure.nic("nic").await["id"]}]);
    let body = json!({"location": "eastus", "identity": {"type": "SystemAssigned"}, "properties": properties});
    for name in [1, 2] {
        let principal = azure.put(&id, body.clone()).await["identity"]["principalId"].clone();
        assert_eq!(assign(&azure, GROUP, name, grant(&principal, 1)).await.status, 201);
        azure.complete("DELETE", &id, Value::Null).await;
    }
}
