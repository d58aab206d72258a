//! The defaults and rules of each network type.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{addresses, bastions, load_balancers, peerings, private_endpoints, service_endpoints};
use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    references,
    route::Kind,
    world::{Resource, World},
};

pub fn apply(world: &World, resource: &mut Resource, existing: Option<&Resource>) -> ArmResult<()> {
    check_exclusive_use(world, resource)?;
    match resource.kind {
        Kind::VirtualNetwork => {
            addresses::check_subnets(world, resource)?;
            service_endpoints::complete(resource)?;
            peerings::complete(world, resource, existing)
        }
        Kind::Bastion => bastions::complete(world, resource, existing),
        Kind::PrivateEndpoint => private_endpoints::complete(world, resource, existing),
        Kind::SecurityGroup => check_security_rules(resource.properties()["securityRules"].items()),
        Kind::PublicIp => public_ip(world, resource, existing),
        Kind::NatGateway => {
            resource.body["properties"].set_default("idleTimeoutInMinutes", 4);
            require(resource.body["sku"]["name"].is_string(), "NatGatewaySkuRequired", "A NAT gateway needs a SKU.")?;
            require(
                resource.body["zones"].items().len() < 2,
                "ResourceCannotHaveMultipleZonesSpecified",
                "One zone at most.",
            )
        }
        Kind::LoadBalancer => {
            resource.body["sku"].set_default("name", "Basic");
            resource.body["sku"].set_default("tier", "Regional");
            load_balancers::check(world, resource)?;
            addresses::allot_private(world, resource, existing, "frontendIPConfigurations")
        }
        Kind::Nic => {
            nic(&mut resource.body["properties"])?;
            addresses::check_ip_versions(world, resource.properties()["ipConfigurations"].items())?;
            addresses::allot_private(world, resource, existing, "ipConfigurations")
        }
        _ => Ok(()),
    }
}

pub fn require(holds: bool, code: &str, message: &str) -> ArmResult<()> {
    if holds { Ok(()) } else { Err(ArmError::bad_request(code, message)) }
}

/// A public IP address and an inbound NAT rule serve one user each.
fn check_exclusive_use(world: &World, resource: &Resource) -> ArmResult<()> {
    for reference in references::collect(&resource.body) {
        let code = match world.resolve(&reference.target).map(|target| target["type"].text()) {
            Some("Microsoft.Network/publicIPAddresses") => "PublicIPAddressInUse",
            Some("Microsoft.Network/loadBalancers/inboundNatRules") => "InboundNatRuleInUse",
            _ => continue,
        };
        if let Some((user, _)) = world.users(&reference.target).find(|(user, _)| user.id() != resource.id()) {
            return Err(ArmError::bad_request(code, format!("{} is in use by {}.", reference.target, user.id())));
        }
    }
    Ok(())
}

fn check_security_rules(rules: &[Value]) -> ArmResult<()> {
    let mut seen = HashSet::new();
    for rule in rules {
        let (name, rule) = (rule["name"].text(), &rule["properties"]);
        let priority = rule["priority"].as_i64().unwrap_or_default();
        let message = format!("Security rule {name} needs a priority from 100 to 4096.");
        require((100..=4096).contains(&priority), "SecurityRuleInvalidPriority", &message)?;
        let message = format!("Security rule {name} has the same priority and direction as another rule.");
        require(seen.insert((priority, rule["direction"].text())), "SecurityRuleConflict", &message)?;
        for side in ["source", "destination"] {
            let has = |field: &str| {
                let value = &rule[format!("{side}{field}")];
                !value.text().is_empty() || !value.items().is_empty()
            };
            let is_complete = has("PortRange") != has("PortRanges")
                && (has("AddressPrefix") || has("AddressPrefixes") || has("ApplicationSecurityGroups"));
            let message = format!("Security rule {name} needs {side} ports and addresses.");
            require(is_complete, "SecurityRuleParametersMissing", &message)?;
        }
    }
    Ok(())
}

fn public_ip(world: &World, resource: &mut Resource, existing: Option<&Resource>) -> ArmResult<()> {
    let (id, location) = (resource.id().to_owned(), resource.location().to_owned());
    let zones = |it: &Resource| it.body["zones"].items().iter().map(Value::to_string).collect::<HashSet<_>>();
    let keeps_zones = existing.is_none_or(|existing| zones(existing) == zones(resource));
    require(keeps_zones, "ResourceAvailabilityZonesCannotBeModified", "The zones of an address cannot change.")?;
    resource.body["sku"].set_default("name", "Basic");
    resource.body["sku"].set_default("tier", "Regional");
    let is_standard = resource.body["sku"]["name"] == "Standard";
    let properties = &mut resource.body["properties"];
    properties.set_default("publicIPAddressVersion", "IPv4");
    properties.set_default("publicIPAllocationMethod", "Dynamic");
    properties.set_default("idleTimeoutInMinutes", 4);
    properties.set_default("ipTags", json!([]));
    properties.remove_field("natGateway");
    require(
        !is_standard || properties["publicIPAllocationMethod"] == "Static",
        "StandardAndStaticPublicIPAddressRequired",
        "A Standard public IP address must be allocated statically.",
    )?;
    properties["ipAddress"] = match existing {
        Some(existing) => existing.properties()["ipAddress"].clone(),
        None => json!(addresses::allot_public(world, properties["publicIPAddressVersion"] == "IPv6")),
    };
    let Some(label) = properties["dnsSettings"]["domainNameLabel"].as_str() else { return Ok(()) };
    let is_valid = (3..=63).contains(&label.len())
        && label.starts_with(|letter: char| letter.is_ascii_lowercase())
        && !label.ends_with('-')
        && label.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-');
    require(is_valid, "InvalidDomainNameLabel", &format!("The domain name label '{label}' is invalid."))?;
    let name = format!("{label}.{location}.cloudapp.azure.com");
    let is_taken = world.all().any(|other| other.id() != id && other.properties()["dnsSettings"]["fqdn"] == name);
    require(!is_taken, "DnsRecordInUse", &format!("DNS record {name} is already used by another public IP."))?;
    properties["dnsSettings"]["fqdn"] = json!(name);
    Ok(())
}

fn nic(properties: &mut Value) -> ArmResult<()> {
    properties.set_default("enableAcceleratedNetworking", false);
    properties.set_default("enableIPForwarding", false);
    properties["dnsSettings"].set_default("dnsServers", json!([]));
    let configurations = properties.items_at("/ipConfigurations");
    if let [only] = configurations {
        only["properties"]["primary"] = json!(true);
    }
    require(
        configurations.iter().filter(|it| it["properties"]["primary"] == true).count() == 1,
        "NetworkInterfaceMustHaveOnePrimaryIpConfiguration",
        "A network interface needs exactly one primary IP configuration.",
    )?;
    // As recorded, an IPv6 configuration may have none, and then gets no address.
    let mut all = configurations.iter().map(|it| &it["properties"]);
    let have_subnets = all.all(|it| it["subnet"].is_object() || it["privateIPAddressVersion"] == "IPv6");
    require(have_subnets, "SubnetIsRequired", "Every IPv4 configuration needs a subnet.")
}
