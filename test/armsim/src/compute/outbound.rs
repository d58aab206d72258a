//! Whether a VM can reach anything outside its network.

use serde_json::Value;

use crate::{
    json::Json,
    route::{Kind, id_prefix},
    world::{Resource, World},
};

/// Azure gives the VMs of a Flexible scale set no default outbound access.
pub fn is_cut_off(world: &World, vm: &Resource) -> bool {
    let nics = vm.properties()["networkProfile"]["networkInterfaces"].items().iter();
    let nics = nics.filter_map(|nic| world.get(nic["id"].text()));
    let mut addresses = nics.flat_map(|nic| nic.properties()["ipConfigurations"].items()).map(|it| &it["properties"]);
    vm.kind == Kind::Vm && vm.scale_set().is_some() && !addresses.any(|address| leads_out(world, address))
}

fn leads_out(world: &World, address: &Value) -> bool {
    let subnet = world.resolve(address["subnet"]["id"].text()).map_or(&Value::Null, |subnet| &subnet["properties"]);
    let routes = world.get(subnet["routeTable"]["id"].text()).map_or(&[][..], |it| it.properties()["routes"].items());
    let has_outbound_rule = |pool: &str| {
        let rules = world.get(id_prefix(pool, 8)).map_or(&[][..], |it| it.properties()["outboundRules"].items());
        rules.iter().any(|rule| rule["properties"]["backendAddressPool"]["id"].text().eq_ignore_ascii_case(pool))
    };
    address["publicIPAddress"].is_object()
        || subnet["natGateway"].is_object()
        || routes.iter().map(|route| &route["properties"]).any(is_default_route_to_a_device)
        || address["loadBalancerBackendAddressPools"].items().iter().any(|pool| has_outbound_rule(pool["id"].text()))
}

fn is_default_route_to_a_device(route: &Value) -> bool {
    let devices = ["VirtualAppliance", "VirtualNetworkGateway"];
    route["addressPrefix"] == "0.0.0.0/0" && devices.contains(&route["nextHopType"].text())
}
