//! Network resources as a GET shows them: with the references that point at them.

use serde_json::{Value, json};

use super::collections;
use crate::{
    json::Json,
    route::Kind,
    world::{Resource, World},
};

pub fn render(world: &World, resource: &Resource) -> Value {
    let mut body = resource.body.clone();
    let etag = body["etag"].clone();
    let uses: Vec<_> = world.users(resource.id()).filter(|(user, _)| user.kind != Kind::Instance).collect();
    let link = |part: &mut Value, field: &str, kinds: &[Kind], is_list: bool| {
        let holders: Vec<_> = uses
            .iter()
            .filter(|(user, it)| kinds.contains(&user.kind) && it.target.eq_ignore_ascii_case(part["id"].text()))
            .map(|(_, reference)| json!({"id": reference.holder}))
            .collect();
        if let Some(first) = holders.first() {
            part["properties"][field] = if is_list { json!(holders) } else { first.clone() };
        }
    };
    link(&mut body, "subnets", &[Kind::VirtualNetwork], true);
    match resource.kind {
        Kind::Nic => {
            link(&mut body, "virtualMachine", &[Kind::Vm], false);
            link(&mut body, "privateEndpoint", &[Kind::PrivateEndpoint], false);
        }
        Kind::SecurityGroup => link(&mut body, "networkInterfaces", &[Kind::Nic], true),
        Kind::PublicIp => {
            link(&mut body, "ipConfiguration", &[Kind::Nic, Kind::LoadBalancer, Kind::Bastion], false);
            link(&mut body, "natGateway", &[Kind::NatGateway], false);
            if resource.hidden.is_first_write && resource.state() == "Updating" {
                body["properties"].remove_field("ipAddress");
            }
        }
        _ => {}
    }
    for collection in collections(resource.kind) {
        for child in body["properties"][collection].items_at("") {
            child["etag"] = etag.clone();
            match collection {
                "subnets" => {
                    let users = [Kind::Nic, Kind::LoadBalancer, Kind::ScaleSet, Kind::Bastion];
                    link(child, "ipConfigurations", &users, true);
                    link(child, "privateEndpoints", &[Kind::PrivateEndpoint], true);
                }
                "backendAddressPools" => link(child, "backendIPConfigurations", &[Kind::Nic, Kind::ScaleSet], true),
                "inboundNatRules" => link(child, "backendIPConfiguration", &[Kind::Nic], false),
                _ => {}
            }
        }
    }
    body
}

/// The children of a rendered resource that clients treat as resources of their own.
pub fn addressable_children(rendered: &Value) -> Vec<Value> {
    let children = ["subnets", "virtualNetworkPeerings", "inboundNatRules"]
        .iter()
        .flat_map(|name| rendered["properties"][name].items());
    children.filter(|child| child["name"].is_string()).cloned().collect()
}
