//! Reads how VMs in a subnet reach the internet.

use serde_json::Value;

use super::API_VERSION;
use crate::arm::{Arm, Error, ResourceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outbound {
    /// A NAT gateway, or a default route to an appliance or a gateway.
    Explicit,
    /// Only Azure's default outbound access, which the VMs of a Flexible scale set do not get.
    Default,
    None,
}

/// `None` if the subnet does not exist.
pub async fn of_subnet(arm: &Arm, id: &ResourceId) -> Result<Option<Outbound>, Error> {
    let Some(subnet) = arm.get(id, API_VERSION, &[]).await? else { return Ok(None) };
    let mut is_explicit = !subnet.text("/properties/natGateway/id").is_empty();
    // Every node subnet has a route table for the routes to Pods, so only a default route in it counts.
    if let Some(table) = ResourceId::parse(subnet.text("/properties/routeTable/id")).filter(|_| !is_explicit) {
        let table = arm.get(&table, API_VERSION, &[]).await?;
        // The next hop `None` drops the traffic, and `Internet` gives it no address to leave by.
        let is_default = |route: &Value| {
            let (prefix, hop) = (&route["properties"]["addressPrefix"], &route["properties"]["nextHopType"]);
            prefix == "0.0.0.0/0" && (hop == "VirtualAppliance" || hop == "VirtualNetworkGateway")
        };
        is_explicit = table.is_some_and(|table| table.items("/properties/routes").iter().any(is_default));
    }
    Ok(Some(match subnet.at("/properties/defaultOutboundAccess").as_bool() {
        _ if is_explicit => Outbound::Explicit,
        Some(false) => Outbound::None,
        _ => Outbound::Default,
    }))
}
