use ipnet::IpNet;

use super::{azure_name, tags};
use crate::defaults::ResolvedCluster;
use crate::*;

const ENVIRONMENTS: [&str; 3] = ["AzurePublicCloud", "AzureUSGovernmentCloud", "AzureChinaCloud"];

pub fn cluster(cluster: &ResolvedCluster) -> Problems {
    let spec = &cluster.spec;
    let mut problems = cluster.conflicts.clone();
    if !ENVIRONMENTS.contains(&spec.azure_environment.as_str()) {
        problems.invalid("spec.azureEnvironment", format!("must be one of {}", ENVIRONMENTS.join(", ")));
    }
    if spec.subscription_id.is_empty() {
        problems.invalid("spec.subscriptionID", "is empty, and the manager has no AZURE_SUBSCRIPTION_ID; set it");
    }
    if spec.location.is_empty() || !spec.location.chars().all(|c| c.is_ascii_alphanumeric()) {
        problems.invalid("spec.location", "must be the name of a region, such as eastus");
    }
    let group = &spec.resource_group;
    if group.chars().count() > 90
        || group.ends_with('.')
        || !group.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
    {
        let rule = "up to 90 letters, digits, hyphens, underscores, parentheses or inner dots";
        problems.invalid("spec.resourceGroup", format!("{group:?} is not a valid group name; use {rule}"));
    }
    tags("spec.additionalTags", &spec.additional_tags, &mut problems);

    let mut network = Network { spec, problems, rules: Vec::new() };
    network.vnet_and_subnets();
    if let Some(balancer) = spec.network_spec.api_server_lb.as_ref().filter(|balancer| balancer.type_ == "Public") {
        network.public_balancer(balancer);
    }
    network.problems
}

/// The checks that need to know what the location offers.
pub fn cluster_in_location(spec: &AzureClusterSpec, catalogue: &size::Catalogue) -> Problems {
    let (location, offered) = (&spec.location, catalogue.zones());
    let mut problems = Problems::default();
    if catalogue.sizes.is_empty() {
        problems.invalid(
            "spec.location",
            format!("Azure offers this subscription no VM size in {location}; check the name"),
        );
        return problems;
    }
    let network = &spec.network_spec;
    let mut stated: Vec<(String, &String)> =
        spec.failure_domains.keys().map(|zone| ("spec.failureDomains".to_owned(), zone)).collect();
    let balancer_zones = network.api_server_lb.iter().flat_map(|balancer| &balancer.availability_zones);
    stated.extend(balancer_zones.map(|zone| ("spec.networkSpec.apiServerLB.availabilityZones".to_owned(), zone)));
    for subnet in &network.subnets {
        let field = format!("spec.networkSpec.subnets[{}].natGateway.zones", subnet.name);
        stated.extend(subnet.nat_gateway.zones.iter().map(|zone| (field.clone(), zone)));
    }
    for (field, zone) in stated.into_iter().filter(|(_, zone)| !offered.contains(zone)) {
        problems.invalid(
            field,
            format!("{location} has no zone {zone:?}; remove it (the zones are [{}])", offered.join(", ")),
        );
    }
    problems
}

struct Network<'a> {
    spec: &'a AzureClusterSpec,
    problems: Problems,
    /// The rules so far, each with the name of its group.
    rules: Vec<(&'a str, &'a SecurityRule)>,
}

impl<'a> Network<'a> {
    fn vnet_and_subnets(&mut self) {
        let vnet = &self.spec.network_spec.vnet;
        self.resource("spec.networkSpec.vnet", "virtualNetworks", &vnet.name, &vnet.id);
        tags("spec.networkSpec.vnet.tags", &vnet.tags, &mut self.problems);
        let space = self.ranges("spec.networkSpec.vnet.cidrBlocks", &vnet.cidr_blocks);
        let mut used: Vec<(IpNet, &str)> = Vec::new();
        for subnet in &self.spec.network_spec.subnets {
            let path = format!("spec.networkSpec.subnets[{}]", subnet.name);
            self.resource(&path, &format!("virtualNetworks/{}/subnets", vnet.name), &subnet.name, &subnet.id);
            let field = format!("{path}.cidrBlocks");
            for range in self.ranges(&field, &subnet.cidr_blocks) {
                if !space.is_empty() && !space.iter().any(|outer| outer.contains(&range)) {
                    let space = vnet.cidr_blocks.join(", ");
                    self.problems.invalid(&field, format!("{range} is outside the network; choose a range in {space}"));
                }
                if let Some((_, other)) = used.iter().find(|(taken, _)| taken.contains(&range) || range.contains(taken))
                {
                    self.problems.invalid(&field, format!("{range} overlaps subnet {other}; choose a free range"));
                }
                used.push((range, &subnet.name));
            }
            self.attachments(&path, subnet);
        }
    }

    fn attachments(&mut self, path: &str, subnet: &'a Subnet) {
        let (group, table, gateway) = (&subnet.security_group, &subnet.route_table, &subnet.nat_gateway);
        self.resource(&format!("{path}.securityGroup"), "networkSecurityGroups", &group.name, &group.id);
        self.resource(&format!("{path}.routeTable"), "routeTables", &table.name, &table.id);
        self.resource(&format!("{path}.natGateway"), "natGateways", &gateway.name, &gateway.id);
        self.resource(&format!("{path}.natGateway.ip"), "publicIPAddresses", &gateway.ip.name, "");
        if gateway.name.is_empty() && (gateway.ip != PublicIp::default() || !gateway.zones.is_empty()) {
            self.problems.invalid(format!("{path}.natGateway.name"), "is needed for the gateway's other settings");
        }
        tags(&format!("{path}.securityGroup.tags"), &group.tags, &mut self.problems);

        for rule in &group.security_rules {
            let field = format!("{path}.securityGroup.securityRules[{}]", rule.name);
            azure_name(format!("{field}.name"), &rule.name, &mut self.problems);
            // Subnets may share a group, and then may each state the same rule.
            let earlier =
                self.rules.iter().filter(|(name, other)| *name == group.name && *other != rule).map(|(_, other)| other);
            if earlier.clone().any(|other| other.name.eq_ignore_ascii_case(&rule.name)) {
                self.problems
                    .invalid(format!("{field}.name"), format!("is that of another rule of {}; rename one", group.name));
            } else if rule.priority.is_none()
                || earlier.clone().any(|other| (other.priority, other.direction) == (rule.priority, rule.direction))
            {
                self.problems.invalid(
                    format!("{field}.priority"),
                    format!("is missing or taken; give each rule of {} its own, from 100 to 4096", group.name),
                );
            }
            self.rules.push((&group.name, rule));
        }
    }

    fn public_balancer(&mut self, balancer: &LoadBalancer) {
        const PATH: &str = "spec.networkSpec.apiServerLB";
        self.resource(PATH, "loadBalancers", &balancer.name, &balancer.id);
        azure_name(format!("{PATH}.backendPool.name"), &balancer.backend_pool.name, &mut self.problems);
        if balancer.frontend_ips_count.is_some_and(|count| count > 1) {
            self.problems.invalid(format!("{PATH}.frontendIPsCount"), "is only for outbound load balancers; remove it");
        }
        if let Some(frontend) = balancer.frontend_ips.first() {
            azure_name(format!("{PATH}.frontendIPs[0].name"), &frontend.name, &mut self.problems);
            let name = frontend.public_ip.as_ref().map_or("", |ip| &ip.name);
            azure_name(format!("{PATH}.frontendIPs[0].publicIP.name"), name, &mut self.problems);
        }
    }

    /// Checks a resource's name, and that an ID given beside it names the same resource.
    fn resource(&mut self, path: &str, type_: &str, name: &str, id: &str) {
        if !name.is_empty() {
            azure_name(format!("{path}.name"), name, &mut self.problems);
        }
        let (subscription, group) = (&self.spec.subscription_id, &self.spec.network_spec.vnet.resource_group);
        let derived =
            format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Network/{type_}/{name}");
        if !id.is_empty() && !id.eq_ignore_ascii_case(&derived) {
            self.problems.invalid(
                format!("{path}.id"),
                format!("does not agree with the name, which gives {derived}; remove it"),
            );
        }
    }

    fn ranges(&mut self, field: &str, blocks: &[String]) -> Vec<IpNet> {
        let parse = |block: &String| {
            let range = block.parse::<IpNet>().ok().filter(|range| range.trunc() == *range);
            if range.is_none() {
                self.problems.invalid(field, format!("{block:?} is not an address range such as 10.1.0.0/16"));
            }
            range
        };
        blocks.iter().filter_map(parse).collect()
    }
}
