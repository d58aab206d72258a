//! A Node's addresses, as cloud-provider-azure reports them.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::{
    json::Json,
    world::{Resource, World},
};

/// The first private address of each IP version on the primary NIC, its public addresses, and the host name.
pub fn of_node(world: &World, vm: &Resource, host_name: &str) -> Vec<Value> {
    let nics = vm.properties()["networkProfile"]["networkInterfaces"].items();
    let nic = nics.iter().find(|nic| nic["properties"]["primary"] == true).or(nics.first());
    let nic = nic.and_then(|nic| world.get(nic["id"].text()));
    let mut configurations: Vec<&Value> =
        nic.iter().flat_map(|nic| nic.properties()["ipConfigurations"].items()).map(|it| &it["properties"]).collect();
    configurations.sort_by_key(|it| it["primary"] != true);

    let of_nic = configurations.iter().filter_map(|it| it["privateIPAddress"].text().parse().ok());
    let private: Vec<IpAddr> = of_nic.chain(vm.hidden.addresses.iter().map(|(_, address)| *address)).collect();
    let internal = [private.iter().find(|it| it.is_ipv4()), private.iter().find(|it| it.is_ipv6())];
    let internal = internal.into_iter().flatten().map(|address| json!({"type": "InternalIP", "address": address}));
    let public = configurations.iter().filter_map(|it| world.get(it["publicIPAddress"]["id"].text()));
    let external = public.map(|it| json!({"type": "ExternalIP", "address": it.properties()["ipAddress"]}));
    internal.chain(external).chain([json!({"type": "Hostname", "address": host_name})]).collect()
}
