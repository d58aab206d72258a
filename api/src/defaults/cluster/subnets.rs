//! The subnets, what is attached to them, and the bastion host.

use std::collections::BTreeSet;

use super::{Filler, fill, split};
use crate::*;

const IMPLIED_NODE_SUBNET: &str = "impliedNodeSubnet";
const BASTION_RANGE: &str = "10.255.255.224/27";

impl Filler<'_> {
    pub(super) fn subnets(&mut self, subnets: &mut Vec<Subnet>, has_control_plane: bool, api_server_port: i32) {
        let name = self.name;
        let covers =
            |subnets: &[Subnet], role| subnets.iter().any(|subnet| [role, SubnetRole::Cluster].contains(&subnet.role));
        if has_control_plane && !covers(subnets, SubnetRole::ControlPlane) {
            let role = SubnetRole::ControlPlane;
            subnets.push(Subnet { name: format!("{name}-controlplane-subnet"), role, ..Subnet::default() });
        }
        // Machines run in this subnet, so it stays when the user lists one of their own.
        let implied = format!("{name}-node-subnet");
        if !covers(subnets, SubnetRole::Node) {
            self.record.set(IMPLIED_NODE_SUBNET, &implied);
        }
        let has_implied = self.record.get(IMPLIED_NODE_SUBNET).is_some();
        if has_implied && !subnets.iter().any(|subnet| subnet.name == implied) {
            let first_node_subnet = subnets.iter().position(|subnet| subnet.role == SubnetRole::Node);
            subnets.insert(
                first_node_subnet.unwrap_or(subnets.len()),
                Subnet { name: implied.clone(), ..Subnet::default() },
            );
        }
        // A subnet that comes back after its removal starts afresh.
        let is_listed = |entry: &str| subnets.iter().any(|subnet| entry.starts_with(&subnet.path()));
        self.record.retain(|entry| !entry.starts_with(Subnet::LIST_PATH) || is_listed(entry));

        for subnet in subnets.iter_mut().filter(|subnet| subnet.role == SubnetRole::Node) {
            let number = self.node_subnet_number(subnet);
            let suffix = if has_implied && subnet.name == implied { String::new() } else { format!("-{number}") };
            let (group, table) = (format!("{name}-node-nsg"), format!("{name}-node-routetable"));
            let (range, gateway) = (format!("10.{number}.0.0/16"), format!("{name}-node-natgw{suffix}"));
            self.subnet(&subnet.path(), subnet, &range, [&group, &table, &gateway]);
        }
        let first_node_subnet = subnets.iter().find(|subnet| subnet.role == SubnetRole::Node);
        let node_table = first_node_subnet.map(|subnet| subnet.route_table.name.clone()).unwrap_or_default();
        for subnet in subnets {
            let (group, table, gateway) = match subnet.role {
                SubnetRole::ControlPlane => (format!("{name}-controlplane-nsg"), node_table.clone(), String::new()),
                SubnetRole::Cluster => (format!("{name}-nsg"), format!("{name}-routetable"), format!("{name}-natgw")),
                SubnetRole::Bastion => {
                    self.subnet(&subnet.path(), subnet, BASTION_RANGE, [""; 3]);
                    continue;
                }
                SubnetRole::Node => continue,
            };
            self.subnet(&subnet.path(), subnet, "10.0.0.0/16", [&group, &table, &gateway]);
            if has_control_plane {
                let rules = &mut subnet.security_group.security_rules;
                allow_port(rules, SecurityRule::SSH, "Allow SSH", 2200, 22);
                allow_port(rules, SecurityRule::API_SERVER, "Allow K8s API Server", 2201, api_server_port);
            }
        }
    }

    /// A subnet keeps its number when the list is reordered, and a new one takes the lowest free number.
    fn node_subnet_number(&mut self, subnet: &Subnet) -> String {
        const PREFIX: &str = "subnetNumber/";
        let taken: BTreeSet<u32> = self.record.under(PREFIX).filter_map(|(_, number)| number.parse().ok()).collect();
        let mut number = String::new();
        let lowest_free = || (1..).find(|number| !taken.contains(number)).unwrap_or(1).to_string();
        self.record.keep(&format!("{PREFIX}{}", subnet.name), &mut number, lowest_free);
        number
    }

    pub(super) fn bastion(&mut self, bastion: &mut Option<AzureBastion>, listed: &[Subnet]) {
        const PATH: &str = AzureBastion::PATH;
        let Some(bastion) = bastion else { return self.forget(PATH) };
        let name = self.name;
        self.name(&format!("{PATH}.name"), &mut bastion.name, &format!("{name}-azure-bastion"));
        self.name(&format!("{PATH}.publicIP.name"), &mut bastion.public_ip.name, &format!("{name}-azure-bastion-pip"));
        if bastion.subnet.is_some() || !listed.iter().any(|subnet| subnet.name == AzureBastion::SUBNET) {
            let subnet = bastion.subnet.get_or_insert(Subnet { role: SubnetRole::Bastion, ..Subnet::default() });
            fill(&mut subnet.name, AzureBastion::SUBNET);
            self.subnet(&format!("{PATH}.subnet"), subnet, BASTION_RANGE, [""; 3]);
        }
    }

    fn subnet(&mut self, path: &str, subnet: &mut Subnet, range: &str, [group, table, gateway]: [&str; 3]) {
        let mut ranges = subnet.cidr_blocks.join(",");
        match self.borrowed.as_ref().and_then(|network| network.subnets.get(&subnet.name)) {
            Some(found) => {
                ranges = found.join(",");
                self.record.set(&format!("{path}.cidrBlocks"), &ranges);
            }
            None => self.name(&format!("{path}.cidrBlocks"), &mut ranges, range),
        }
        subnet.cidr_blocks = split(&ranges);
        self.name(&format!("{path}.securityGroup.name"), &mut subnet.security_group.name, group);
        self.name(&format!("{path}.routeTable.name"), &mut subnet.route_table.name, table);

        let gets_gateway = subnet.id.is_empty() && !subnet.has_ipv6();
        let nat = &mut subnet.nat_gateway;
        self.name(&format!("{path}.natGateway.name"), &mut nat.name, if gets_gateway { gateway } else { "" });
        if !nat.name.is_empty() {
            self.name(&format!("{path}.natGateway.ip.name"), &mut nat.ip.name, &format!("pip-{}", nat.name));
            self.zones(&format!("{path}.natGateway.zones"), &mut nat.zones);
        }
    }
}

fn allow_port(rules: &mut Vec<SecurityRule>, name: &str, description: &str, priority: i32, port: i32) {
    let port = port.to_string();
    if rules.iter().any(|rule| rule.destination_ports == port || rule.name == name) {
        return;
    }
    rules.push(SecurityRule {
        name: name.to_owned(),
        description: description.to_owned(),
        priority: Some(priority),
        source: "*".to_owned(),
        source_ports: "*".to_owned(),
        destination: "*".to_owned(),
        destination_ports: port,
        ..SecurityRule::default()
    });
}
