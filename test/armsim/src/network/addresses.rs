//! Address spaces, and the allotment of private and public addresses.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::children;
use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    references::part,
    route::{Kind, last_segment},
    world::{Resource, World},
};

fn prefixes(holder: &Value) -> ArmResult<Vec<IpNet>> {
    let mut nets = vec![];
    for text in holder["addressPrefixes"].items().iter().chain([&holder["addressPrefix"]]).filter_map(Value::as_str) {
        let net: IpNet = text.parse().map_err(|_| {
            ArmError::bad_request("InvalidAddressPrefixFormat", format!("Address prefix '{text}' is malformed."))
        })?;
        if net != net.trunc() {
            let message = format!("Address prefix {text} has an invalid CIDR notation; it should be {}.", net.trunc());
            return Err(ArmError::bad_request("InvalidCIDRNotation", message));
        }
        if !nets.contains(&net) {
            nets.push(net);
        }
    }
    if nets.is_empty() {
        return Err(ArmError::bad_request("NoAddressPrefixOrPoolProvided", "An address prefix is required."));
    }
    Ok(nets)
}

pub fn check_subnets(world: &World, network: &Resource) -> ArmResult<()> {
    let space = prefixes(&network.properties()["addressSpace"])?;
    let mut taken: Vec<IpNet> = vec![];
    for subnet in network.properties()["subnets"].items() {
        let (id, nets) = (subnet["id"].text(), prefixes(&subnet["properties"])?);
        let refuse = |code, why| Err(ArmError::bad_request(code, format!("Subnet '{}' {why}.", last_segment(id))));
        for net in &nets {
            if !space.iter().any(|range| range.contains(net)) {
                return refuse("NetcfgSubnetRangeOutsideVnet", "is outside the range of its virtual network");
            }
            if taken.iter().any(|other| other.contains(net) || net.contains(other)) {
                return refuse("NetcfgSubnetRangesOverlap", "overlaps with another subnet");
            }
            taken.push(*net);
        }
        let old = world.resolve(id).map_or(Ok(vec![]), |old| prefixes(&old["properties"]))?;
        if old.iter().any(|net| !nets.contains(net)) && world.users(id).next().is_some() {
            return refuse("InUseSubnetCannotBeUpdated", "is in use and cannot change its range");
        }
    }
    Ok(())
}

/// Gives each IP configuration in `collection` that names a subnet its private address.
pub fn allot_private(
    world: &World,
    resource: &mut Resource,
    existing: Option<&Resource>,
    collection: &str,
) -> ArmResult<()> {
    let claim = |configuration: &Value| {
        let properties = &configuration["properties"];
        let address = properties["privateIPAddress"].text().parse::<IpAddr>().ok()?;
        Some((properties["subnet"]["id"].text().to_ascii_lowercase(), address))
    };
    let others = world.all().filter(|other| other.id() != resource.id());
    let mut used: HashSet<_> = others.flat_map(children).filter_map(claim).collect();
    for configuration in resource.body["properties"][collection].items_at("") {
        let subnet_id = configuration["properties"]["subnet"]["id"].text().to_ascii_lowercase();
        let Some(subnet) = world.resolve(&subnet_id) else { continue };
        let before = existing.and_then(|it| part(&it.body, configuration["id"].text())).and_then(claim);
        let properties = &mut configuration["properties"];
        properties.set_default("privateIPAllocationMethod", "Dynamic");
        properties.set_default("privateIPAddressVersion", "IPv4");
        let wants_v6 = properties["privateIPAddressVersion"] == "IPv6";
        let refuse = |code, why: &str| ArmError::bad_request(code, format!("Subnet {} {why}.", subnet["id"].text()));
        let net = prefixes(&subnet["properties"])?.into_iter().find(|net| net.addr().is_ipv6() == wants_v6);
        let net = net.ok_or_else(|| refuse("SubnetHasNoAddressPrefixOfVersion", "has no range of that IP version"))?;
        let is_free = |address: &IpAddr| !used.contains(&(subnet_id.clone(), *address));
        let address = if properties["privateIPAllocationMethod"] == "Static" {
            let text = properties["privateIPAddress"].text();
            let address = text.parse().ok().filter(|address: &IpAddr| net.contains(address));
            let address =
                address.ok_or_else(|| refuse("PrivateIPAddressNotInSubnet", &format!("does not hold '{text}'")))?;
            Some(address)
                .filter(is_free)
                .ok_or_else(|| refuse("PrivateIPAddressInUse", &format!("has already given out {text}")))?
        } else {
            // Azure keeps the first four addresses of a subnet; `hosts` leaves out one of them for IPv4.
            let mut free = net.hosts().skip(if wants_v6 { 4 } else { 3 }).filter(is_free);
            let kept = before.filter(|(old_subnet, _)| *old_subnet == subnet_id).map(|(_, address)| address);
            kept.or_else(|| free.next()).ok_or_else(|| refuse("SubnetIsFull", "has no free address"))?
        };
        properties["privateIPAddress"] = json!(address.to_string());
        used.insert((subnet_id, address));
    }
    Ok(())
}

/// A free address from the ranges set aside for benchmarks and documentation, which lead nowhere.
pub fn allot_public(world: &World, is_v6: bool) -> Option<String> {
    let addresses = world.all().filter(|resource| resource.kind == Kind::PublicIp);
    let used: HashSet<&str> = addresses.map(|resource| resource.properties()["ipAddress"].text()).collect();
    (1..=u16::MAX)
        .map(|number| match (is_v6, number.to_be_bytes()) {
            (true, _) => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number).to_string(),
            (false, [high, low]) => Ipv4Addr::new(198, 18, high, low).to_string(),
        })
        .find(|address| !used.contains(address.as_str()))
}
