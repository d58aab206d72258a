use std::collections::BTreeSet;

use super::fill;
use crate::record::Record;
use crate::*;

const DEFAULT_API_SERVER_PORT: i32 = 6443;
const SUBNETS: &str = "spec.networkSpec.subnets";
const IMPLIED_NODE_SUBNET: &str = "impliedNodeSubnet";

/// What a cluster's defaults depend on, beside its own spec.
pub struct ClusterContext<'a> {
    /// The AzureCluster's name.
    pub name: &'a str,
    /// The Cluster's name, which differs under a ClusterClass.
    pub cluster_name: &'a str,
    pub api_server_port: Option<i32>,
    pub default_subscription: &'a str,
}

/// A spec with every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedCluster {
    pub spec: AzureClusterSpec,
    /// The port of the load balancer and of the API servers behind it.
    pub api_server_port: i32,
    /// Forbidden changes. In `spec`, such fields have the values that are in use.
    pub conflicts: Problems,
}

impl ResolvedCluster {
    /// The subnets in which a machine of this role may run.
    pub fn subnets_for(&self, role: SubnetRole) -> impl Iterator<Item = &Subnet> {
        let subnets = &self.spec.network_spec.subnets;
        let role = if subnets.iter().any(|subnet| subnet.role == role) { role } else { SubnetRole::Cluster };
        subnets.iter().filter(move |subnet| subnet.role == role)
    }
}

pub fn cluster(spec: &AzureClusterSpec, context: &ClusterContext, record: &mut Record) -> ResolvedCluster {
    let mut spec = spec.clone();
    let name = context.name;
    let provisioned = !spec.control_plane_endpoint.host.is_empty();
    let mut filler = Filler { record, conflicts: Problems::default(), provisioned, name };

    spec.location = spec.location.to_lowercase().replace(' ', "");
    filler.anchor("spec.location", &mut spec.location, "");
    filler.anchor("spec.azureEnvironment", &mut spec.azure_environment, "AzurePublicCloud");
    filler.anchor("spec.subscriptionID", &mut spec.subscription_id, context.default_subscription);
    filler.anchor("spec.resourceGroup", &mut spec.resource_group, name);

    let vnet = &mut spec.network_spec.vnet;
    filler.anchor("spec.networkSpec.vnet.name", &mut vnet.name, &format!("{name}-vnet"));
    filler.anchor("spec.networkSpec.vnet.resourceGroup", &mut vnet.resource_group, &spec.resource_group);
    let mut ranges = vnet.cidr_blocks.join(",");
    filler.record.keep("spec.networkSpec.vnet.cidrBlocks", &mut ranges, || "10.0.0.0/8".to_owned());
    vnet.cidr_blocks = split(&ranges);

    let mut port = context.api_server_port.map(|port| port.to_string()).unwrap_or_default();
    filler.name("Cluster spec.clusterNetwork.apiServerPort", &mut port, &DEFAULT_API_SERVER_PORT.to_string());
    let api_server_port = port.parse().unwrap_or(DEFAULT_API_SERVER_PORT);

    let has_control_plane = *spec.control_plane_enabled.get_or_insert(true);
    filler.subnets(&mut spec.network_spec.subnets, has_control_plane, api_server_port);
    if has_control_plane {
        let host = filler.api_server_balancer(&mut spec, context.cluster_name);
        let endpoint = &mut spec.control_plane_endpoint;
        fill(&mut endpoint.host, host);
        endpoint.port = endpoint.port.filter(|port| *port != 0).or(Some(api_server_port));
    }
    ResolvedCluster { spec, api_server_port, conflicts: filler.conflicts }
}

struct Filler<'a> {
    record: &'a mut Record,
    conflicts: Problems,
    provisioned: bool,
    name: &'a str,
}

impl Filler<'_> {
    /// A value that says where the resources are. It is fixed from the first write, or they would be orphaned.
    fn anchor(&mut self, path: &str, field: &mut String, default: &str) {
        self.record.pin(path, field, || default.to_owned(), &mut self.conflicts);
    }

    /// A value that can be corrected until the cluster is provisioned.
    fn name(&mut self, path: &str, field: &mut String, default: &str) {
        if self.provisioned {
            self.anchor(path, field, default);
        } else {
            self.record.keep(path, field, || default.to_owned());
        }
    }

    /// Azure cannot move a resource between zones, so naming none is a choice that is recorded too.
    fn zones(&mut self, path: &str, zones: &mut Vec<String>) {
        const UNSTATED: &str = "default";
        zones.sort();
        let mut list = zones.join(",");
        self.name(path, &mut list, UNSTATED);
        *zones = if list == UNSTATED { Vec::new() } else { split(&list) };
    }

    fn subnets(&mut self, subnets: &mut Vec<Subnet>, has_control_plane: bool, api_server_port: i32) {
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
        let is_listed =
            |entry: &str| subnets.iter().any(|subnet| entry.starts_with(&format!("{SUBNETS}[{}]", subnet.name)));
        self.record.retain(|entry| !entry.starts_with(SUBNETS) || is_listed(entry));

        for subnet in subnets.iter_mut().filter(|subnet| subnet.role == SubnetRole::Node) {
            let number = self.node_subnet_number(subnet);
            let suffix = if has_implied && subnet.name == implied { String::new() } else { format!("-{number}") };
            let (group, table) = (format!("{name}-node-nsg"), format!("{name}-node-routetable"));
            self.subnet(subnet, &format!("10.{number}.0.0/16"), &group, &table, &format!("{name}-node-natgw{suffix}"));
        }
        let first_node_subnet = subnets.iter().find(|subnet| subnet.role == SubnetRole::Node);
        let node_table = first_node_subnet.map(|subnet| subnet.route_table.name.clone()).unwrap_or_default();
        for subnet in subnets {
            let (group, table, gateway) = match subnet.role {
                SubnetRole::ControlPlane => (format!("{name}-controlplane-nsg"), node_table.clone(), String::new()),
                SubnetRole::Cluster => (format!("{name}-nsg"), format!("{name}-routetable"), format!("{name}-natgw")),
                SubnetRole::Node | SubnetRole::Bastion => continue,
            };
            self.subnet(subnet, "10.0.0.0/16", &group, &table, &gateway);
            if has_control_plane {
                let rules = &mut subnet.security_group.security_rules;
                allow_port(rules, "allow_ssh", "Allow SSH", 2200, 22);
                allow_port(rules, "allow_apiserver", "Allow K8s API Server", 2201, api_server_port);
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

    fn subnet(&mut self, subnet: &mut Subnet, range: &str, group: &str, table: &str, gateway: &str) {
        let path = format!("{SUBNETS}[{}]", subnet.name);
        let mut ranges = subnet.cidr_blocks.join(",");
        self.name(&format!("{path}.cidrBlocks"), &mut ranges, range);
        subnet.cidr_blocks = split(&ranges);
        self.name(&format!("{path}.securityGroup.name"), &mut subnet.security_group.name, group);
        self.name(&format!("{path}.routeTable.name"), &mut subnet.route_table.name, table);

        let gets_gateway = subnet.id.is_empty() && !ranges.contains(':');
        let nat = &mut subnet.nat_gateway;
        self.name(&format!("{path}.natGateway.name"), &mut nat.name, if gets_gateway { gateway } else { "" });
        if !nat.name.is_empty() {
            self.name(&format!("{path}.natGateway.ip.name"), &mut nat.ip.name, &format!("pip-{}", nat.name));
            self.zones(&format!("{path}.natGateway.zones"), &mut nat.zones);
        }
    }

    /// Returns the API server's host name.
    fn api_server_balancer(&mut self, spec: &mut AzureClusterSpec, cluster_name: &str) -> String {
        const PATH: &str = "spec.networkSpec.apiServerLB";
        let name = self.name;
        let balancer = spec.network_spec.api_server_lb.get_or_insert_default();
        fill(&mut balancer.type_, "Public");
        fill(&mut balancer.sku, "Standard");
        balancer.idle_timeout_in_minutes.get_or_insert(4);
        let default_name = format!("{name}-{}-lb", balancer.type_.to_lowercase());
        self.name(&format!("{PATH}.name"), &mut balancer.name, &default_name);
        let pool = format!("{}-backendPool", balancer.name);
        self.name(&format!("{PATH}.backendPool.name"), &mut balancer.backend_pool.name, &pool);
        self.zones(&format!("{PATH}.availabilityZones"), &mut balancer.availability_zones);
        if balancer.type_ != "Public" {
            return String::new();
        }

        if balancer.frontend_ips.is_empty() {
            balancer.frontend_ips.push(FrontendIp::default());
        }
        let Some(frontend) = balancer.frontend_ips.first_mut() else { return String::new() };
        self.name(&format!("{PATH}.frontendIPs[0].name"), &mut frontend.name, &format!("{}-frontEnd", balancer.name));
        let ip = frontend.public_ip.get_or_insert_default();
        self.name(&format!("{PATH}.frontendIPs[0].publicIP.name"), &mut ip.name, &format!("pip-{name}-apiserver"));
        let hash = keys::fnv1a(&format!("{}/{}/{}", spec.subscription_id, spec.resource_group, ip.name));
        let suffix = match spec.azure_environment.as_str() {
            "AzureChinaCloud" => "cloudapp.chinacloudapi.cn",
            "AzureUSGovernmentCloud" => "cloudapp.usgovcloudapi.net",
            _ => "cloudapp.azure.com",
        };
        let dns_name = format!("{cluster_name}-{hash:x}.{}.{suffix}", spec.location).to_lowercase();
        // By the address's name: one that is renamed must not ask for the label that the old one still has.
        self.name(&format!("{PATH}.frontendIPs[0].publicIP[{}].dnsName", ip.name), &mut ip.dns_name, &dns_name);
        ip.dns_name.clone()
    }
}

fn split(list: &str) -> Vec<String> {
    list.split(',').map(str::to_owned).collect()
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
