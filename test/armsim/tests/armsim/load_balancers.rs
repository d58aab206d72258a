use serde_json::{Value, json};

use crate::support::*;

fn balancer(frontend: Value) -> Value {
    let properties = json!({
        "frontendIPConfigurations": [{"name": "front", "properties": frontend}],
        "backendAddressPools": [{"name": "pool"}],
    });
    json!({"location": "eastus", "sku": {"name": "Standard"}, "properties": properties})
}

fn internal(address: &str) -> Value {
    balancer(json!({"subnet": {"id": subnet()}, "privateIPAllocationMethod": "Static", "privateIPAddress": address}))
}

async fn public(azure: &Azure, name: &str) -> Value {
    balancer(json!({"publicIPAddress": {"id": azure.public_ip(name, "IPv4").await["id"]}}))
}

#[tokio::test]
async fn a_private_frontend_needs_a_free_address_of_its_subnet() {
    let azure = Azure::start().await;
    azure.put(&network("loadBalancers/a"), internal("10.1.0.100")).await;
    for (address, code) in [
        ("10.1.0.100", "PrivateIPAddressInUse"),
        ("10.2.0.100", "PrivateIPAddressNotInSubnet"),
        ("10.1.0.3", "PrivateIPAddressInReservedRange"),
    ] {
        assert_eq!(azure.call("PUT", &network("loadBalancers/b"), internal(address)).await.refusal(), (400, code));
    }
}

#[tokio::test]
async fn an_outbound_rule_needs_a_public_frontend_that_does_no_other_snat() {
    let azure = Azure::start().await;
    let id = network("loadBalancers/lb");
    let (front, pool) = (
        json!({"id": format!("{id}/frontendIPConfigurations/front")}),
        json!({"id": format!("{id}/backendAddressPools/pool")}),
    );
    let with_rules = |mut body: Value, disables_snat: bool| {
        body["properties"]["outboundRules"] = json!([{"name": "out",
            "properties": {"frontendIPConfigurations": [front], "backendAddressPool": pool, "protocol": "All"}}]);
        body["properties"]["loadBalancingRules"] = json!([{"name": "in", "properties": {"protocol": "Tcp",
            "frontendIPConfiguration": front, "frontendPort": 443, "disableOutboundSnat": disables_snat}}]);
        body
    };
    let private = azure.call("PUT", &id, with_rules(internal("10.1.0.100"), true)).await;
    assert_eq!(private.refusal(), (400, "OutboundRuleRequiresStandardPublicFrontend"));
    let mut body = public(&azure, "ip").await;
    let shared = azure.call("PUT", &id, with_rules(body.clone(), false)).await;
    assert!(shared.refusal().1.starts_with("LoadBalancingRuleMustDisableSNAT"), "{shared:?}");
    azure.put(&id, with_rules(body.clone(), true)).await;
    body["properties"]["frontendIPConfigurations"][0]["zones"] = json!(["1"]);
    assert!(azure.call("PUT", &id, body).await.refusal().1.contains("CannotHaveZone"));
}

#[tokio::test]
async fn a_nic_is_behind_one_balancer_of_each_type_at_most() {
    let azure = Azure::start().await;
    for (name, body) in
        [("a", public(&azure, "a").await), ("b", public(&azure, "b").await), ("c", internal("10.1.0.9"))]
    {
        azure.put(&network(&format!("loadBalancers/{name}")), body).await;
    }
    let behind = |names: [&str; 2]| {
        let pools = names.map(|name| json!({"id": network(&format!("loadBalancers/{name}/backendAddressPools/pool"))}));
        nic_with(&[json!({"loadBalancerBackendAddressPools": pools})])
    };
    let id = network("networkInterfaces/nic");
    assert_eq!(azure.call("PUT", &id, behind(["a", "b"])).await.refusal(), (400, "NicUsesMultipleLoadBalancer"));
    azure.put(&id, behind(["a", "c"])).await;
}
