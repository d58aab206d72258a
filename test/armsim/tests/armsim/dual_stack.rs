use serde_json::{Value, json};

use crate::{
    support::*,
    workload::{Cluster, join_data, joining},
};

fn dual_network(range: &str) -> Value {
    let subnets = json!([{"name": "nodes", "properties": {"addressPrefixes": ["10.1.0.0/16", range]}}]);
    let space = json!({"addressPrefixes": ["10.0.0.0/8", "2001:db8:1::/48"]});
    json!({"location": "eastus", "properties": {"addressSpace": space, "subnets": subnets}})
}

#[tokio::test]
async fn ipv6_needs_a_range_of_64_bits_and_an_ipv4_primary() {
    let azure = Azure::start().await;
    let (nic, net) = (network("networkInterfaces/nic"), network("virtualNetworks/net"));
    let v6 = json!({"privateIPAddressVersion": "IPv6"});
    let both = nic_with(&[json!({"primary": true}), v6.clone()]);
    assert_eq!(azure.call("PUT", &nic, both).await.refusal(), (400, "SubnetHasNoAddressPrefixOfVersion"));
    let wide = azure.call("PUT", &net, dual_network("2001:db8:1::/56")).await;
    assert_eq!(wide.refusal(), (400, "Ipv6SubnetPrefixLengthMustBe64"));
    azure.put(&net, dual_network("2001:db8:1::/64")).await;
    assert_eq!(azure.call("PUT", &nic, nic_with(&[v6])).await.refusal(), (400, "PrimaryIpConfigurationMustBeIpv4"));
    let mixed = nic_with(&[json!({"publicIPAddress": {"id": azure.public_ip("ip", "IPv6").await["id"]}})]);
    assert_eq!(azure.call("PUT", &nic, mixed).await.refusal(), (400, "PublicIPAddressVersionMismatch"));
}

#[tokio::test]
async fn nodes_report_the_addresses_of_their_vm_or_instance() {
    let (azure, cluster) = Cluster::start().await;
    azure.put(&network("virtualNetworks/net"), dual_network("2001:db8:1::/64")).await;
    let mut set = joining(scale_set(1));
    let nic = nic_with(&[json!({"primary": true}), json!({"privateIPAddressVersion": "IPv6"})]);
    set["properties"]["virtualMachineProfile"]["networkProfile"]["networkInterfaceConfigurations"][0]["properties"] =
        nic["properties"].clone();
    azure.put(&pool(), set).await;

    let mut vm = azure.machine("vm").await;
    let (mut nic, address) = (nic, azure.public_ip("ip", "IPv4").await);
    nic["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"] = json!({"id": address["id"]});
    azure.put(&network("networkInterfaces/vm"), nic).await;
    vm["properties"]["osProfile"]["customData"] = join_data();
    azure.put(&compute("virtualMachines/vm"), vm).await;

    let nodes = cluster.await_ready(2).await;
    let addresses = |at: usize| column(nodes[at]["status"]["addresses"].as_array().unwrap(), "/address");
    assert_eq!(addresses(0), json!(["10.1.0.4", "2001:db8:1::4", "pool000000"]));
    assert_eq!(addresses(1), json!(["10.1.0.5", "2001:db8:1::5", address["properties"]["ipAddress"], "vm"]));
}
