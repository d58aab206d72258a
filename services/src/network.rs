//! A cluster's resources and their dependencies.

use std::collections::BTreeMap;

use capvmss_api::defaults::ResolvedCluster;
use capvmss_api::record::{Ledger, Record};
use capvmss_api::{SecurityRule, StringMap};

use crate::arm::{Arm, Error, ResourceId};
use crate::graph::Graph;
use crate::reconciler::Service;
use crate::resources::Home;
use crate::resources::group::Group;
use crate::resources::leftover::Leftover;
use crate::resources::load_balancer::ApiServerBalancer;
use crate::resources::nat_gateway::NatGateway;
use crate::resources::public_ip::PublicIp;
use crate::resources::route_table::RouteTable;
use crate::resources::security_group::SecurityGroup;
use crate::resources::subnet::Subnet;
use crate::resources::vnet::Vnet;

pub struct ClusterNetwork<'a> {
    pub home: &'a Home,
    pub cluster: &'a ResolvedCluster,
    /// The location's zones, over which public addresses are spread.
    pub zones: &'a [String],
}

impl<'a> ClusterNetwork<'a> {
    /// Checks, without writing, that the group can be read and that the network's name is free or ours.
    pub async fn check_site(&self, arm: &Arm) -> Result<(), Error> {
        let vnet = Vnet { home: self.home, spec: &self.cluster.spec.network_spec.vnet, tags: self.home.tags.clone() };
        let check = async { vnet.read(arm).await?.map_or(Ok(()), |existing| self.home.tags.check_owner(&existing)) };
        check.await.map_err(|error| error.about(&vnet.id().short()))
    }

    /// The tags and rules that the resources are given are noted in `record`, through `ledger`.
    pub fn graph(&self, record: &mut Record, ledger: &mut Ledger) -> Graph<'a> {
        let (home, network) = (self.home, &self.cluster.spec.network_spec);
        let mut graph = Graph::default();
        let in_group = [graph.add(Group(home), &[])];

        let dropped = ledger.track(record, "tags/vnet", network.vnet.tags.keys());
        let vnet = graph.add(
            Vnet { home, spec: &network.vnet, tags: home.tags.with_given(&network.vnet.tags, dropped) },
            &in_group,
        );
        let security_groups = self.add_security_groups(&mut graph, record, ledger);

        // Azure allows one write at a time on a network, so each subnet follows the one before.
        let mut previous = vnet.clone();
        for spec in &network.subnets {
            let mut after = vec![previous];
            after.extend(security_groups.get(spec.security_group.name.as_str()).cloned());
            if !spec.route_table.name.is_empty() {
                after.push(graph.add(RouteTable { home, name: &spec.route_table.name }, &in_group));
            }
            let gateway = &spec.nat_gateway;
            if !gateway.name.is_empty() {
                let public_ip = graph.add(
                    PublicIp { home, spec: &gateway.ip, stated_zones: &gateway.zones, all_zones: self.zones },
                    &in_group,
                );
                after.push(graph.add(NatGateway { home, spec: gateway, public_ip: public_ip.clone() }, &[public_ip]));
            }
            previous = graph.add(Subnet { home, vnet: vnet.clone(), spec }, &after);
        }

        if let Some(spec) = &network.api_server_lb
            && let Some(frontend) = spec.frontend_ips.first()
            && let Some(ip) = &frontend.public_ip
        {
            let public_ip = graph.add(
                PublicIp { home, spec: ip, stated_zones: &spec.availability_zones, all_zones: self.zones },
                &in_group,
            );
            let port = self.cluster.api_server_port;
            graph.add(
                ApiServerBalancer { home, spec, frontend: &frontend.name, public_ip: public_ip.clone(), port },
                &[public_ip],
            );
        }
        graph
    }

    /// The resources that an earlier spec had and `wanted` has not, to be deleted.
    pub fn leftovers(&self, wanted: &Graph, record: &mut Record, ledger: &mut Ledger) -> Graph<'a> {
        let network = self.home.group.child("providers", "Microsoft.Network").to_string();
        let paths: Vec<String> =
            wanted.ids().filter_map(|id| Some(id.to_string().strip_prefix(&network)?.to_owned())).collect();
        // A name that has only changed its case is the same resource.
        let dropped = ledger
            .track(record, "resources", &paths)
            .into_iter()
            .filter(|path| !paths.iter().any(|kept| kept.eq_ignore_ascii_case(path)));
        let dropped = dropped.filter_map(|path| ResourceId::parse(&format!("{network}{path}")));
        let mut leftovers: Vec<Leftover> = dropped.map(|id| Leftover { home: self.home, id }).collect();
        leftovers.sort_by_key(Leftover::rank);
        let mut graph = Graph::default();
        let mut previous = Vec::new();
        for leftover in leftovers {
            previous = vec![graph.add(leftover, &previous)];
        }
        graph
    }

    /// Subnets that share a group pool their rules and tags.
    fn add_security_groups(
        &self,
        graph: &mut Graph<'a>,
        record: &mut Record,
        ledger: &mut Ledger,
    ) -> BTreeMap<&'a str, ResourceId> {
        let mut groups: BTreeMap<&str, (Vec<&SecurityRule>, StringMap)> = BTreeMap::new();
        for spec in self
            .cluster
            .spec
            .network_spec
            .subnets
            .iter()
            .map(|subnet| &subnet.security_group)
            .filter(|spec| !spec.name.is_empty())
        {
            let (rules, tags) = groups.entry(&spec.name).or_default();
            for rule in &spec.security_rules {
                if !rules.iter().any(|earlier| earlier.name == rule.name) {
                    rules.push(rule);
                }
            }
            tags.extend(spec.tags.clone());
        }
        let home = self.home;
        let add = |(name, (rules, tags)): (&'a str, (Vec<&'a SecurityRule>, StringMap))| {
            let dropped_rules =
                ledger.track(record, &format!("securityRules/{name}"), rules.iter().map(|rule| &rule.name));
            let tags =
                home.tags.with_given(&tags, ledger.track(record, &format!("tags/securityGroup/{name}"), tags.keys()));
            (
                name,
                graph.add(SecurityGroup { home, name, rules, dropped_rules, tags }, std::slice::from_ref(&home.group)),
            )
        };
        groups.into_iter().map(add).collect()
    }
}
