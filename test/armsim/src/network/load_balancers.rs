//! The rules for load balancers, and for the NICs in their backend pools.

use std::collections::HashSet;

use serde_json::Value;

use super::rules::require;
use crate::{
    arm::check_zones,
    error::ArmResult,
    json::Json,
    references::part,
    route::id_prefix,
    world::{Resource, World},
};

fn frontends(balancer: &Resource) -> &[Value] {
    balancer.properties()["frontendIPConfigurations"].items()
}

fn is_private(frontend: &Value) -> bool {
    frontend["properties"]["subnet"].is_object()
}

pub fn check(world: &World, balancer: &Resource) -> ArmResult<()> {
    frontends(balancer).iter().try_for_each(|frontend| check_frontend(world, balancer, frontend))?;
    require(
        frontends(balancer).iter().map(is_private).collect::<HashSet<_>>().len() < 2,
        "LoadBalancerCannotHavePublicAndPrivateFrontends",
        "The frontends of a load balancer must be all public or all private.",
    )?;
    check_ports(balancer.properties())?;
    balancer.properties()["outboundRules"].items().iter().try_for_each(|rule| check_outbound_rule(balancer, rule))
}

fn check_frontend(world: &World, balancer: &Resource, frontend: &Value) -> ArmResult<()> {
    let (name, properties) = (&frontend["name"], &frontend["properties"]);
    require(
        ["subnet", "publicIPAddress", "publicIPPrefix"].iter().filter(|it| properties[it].is_object()).count() == 1,
        "FrontendIPConfigurationHasNoSubnetOrPublicIP",
        &format!("Frontend {name} needs either a subnet or a public IP address."),
    )?;
    check_zones(balancer.location(), &frontend["zones"])?;
    let Some(address) = world.get(properties["publicIPAddress"]["id"].text()) else { return Ok(()) };
    require(
        frontend["zones"].items().is_empty(),
        "LoadBalancerFrontendIPConfigCannotHaveZoneWhenReferencingPublicIPAddress",
        &format!("Frontend {name} has zones, which belong on its public IP address."),
    )?;
    require(
        address.body["sku"]["name"] == balancer.body["sku"]["name"],
        "PublicIPAndLBSkuDoNotMatch",
        &format!("The SKU of {} is not that of the load balancer.", address.id()),
    )
}

fn check_ports(properties: &Value) -> ArmResult<()> {
    let mut ports = HashSet::new();
    for rule in properties["loadBalancingRules"].items().iter().chain(properties["inboundNatRules"].items()) {
        let (name, rule) = (&rule["name"], &rule["properties"]);
        let frontend = rule["frontendIPConfiguration"]["id"].text().to_ascii_lowercase();
        require(!frontend.is_empty(), "FrontendIPConfigurationRequired", &format!("Rule {name} needs a frontend."))?;
        let Some(port) = rule["frontendPort"].as_i64() else { continue };
        require((0..=65534).contains(&port), "PortValueIsOutOfRange", &format!("Rule {name} has an invalid port."))?;
        require(
            ports.insert((frontend, rule["protocol"].text(), port)),
            "RulesUseSameFrontendPortAndProtocol",
            &format!("Rule {name} uses the same frontend, protocol and port ({port}) as another rule."),
        )?;
    }
    Ok(())
}

fn check_outbound_rule(balancer: &Resource, rule: &Value) -> ArmResult<()> {
    let (name, used) = (&rule["name"], rule["properties"]["frontendIPConfigurations"].items());
    let is_public = |it: &Value| part(&balancer.body, it["id"].text()).is_some_and(|frontend| !is_private(frontend));
    require(
        balancer.body["sku"]["name"] == "Standard" && !used.is_empty() && used.iter().all(is_public),
        "OutboundRuleRequiresStandardPublicFrontend",
        &format!("Outbound rule {name} needs public frontends of a Standard load balancer."),
    )?;
    for other in balancer.properties()["loadBalancingRules"].items() {
        let frontend = other["properties"]["frontendIPConfiguration"]["id"].text();
        let is_shared = used.iter().any(|it| it["id"].text().eq_ignore_ascii_case(frontend));
        require(
            !is_shared || other["properties"]["disableOutboundSnat"] == true,
            "LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule",
            &format!("Rule {} shares its frontend with outbound rule {name}, and must disable SNAT.", other["name"]),
        )?;
    }
    Ok(())
}

/// A NIC can be behind one public and one internal load balancer.
pub fn check_membership(world: &World, nic: &Resource) -> ArmResult<()> {
    let configurations = nic.properties()["ipConfigurations"].items().iter();
    let pools = configurations.flat_map(|it| it["properties"]["loadBalancerBackendAddressPools"].items());
    let balancers = pools.filter_map(|pool| world.get(id_prefix(pool["id"].text(), 8)));
    let uses: HashSet<_> = balancers.filter_map(|it| Some((it.id(), is_private(frontends(it).first()?)))).collect();
    require(
        uses.iter().map(|(_, is_private)| is_private).collect::<HashSet<_>>().len() == uses.len(),
        "NicUsesMultipleLoadBalancer",
        &format!("{} refers to more than one load balancer of the same type.", nic.id()),
    )
}
