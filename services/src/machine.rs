//! A single VM, described once as a list of resources with dependencies.

use crate::arm::ResourceId;
use crate::graph::Graph;
use crate::reconciler::Service;
use crate::resources::disk::Disk;
use crate::resources::extension::Extension;
use crate::resources::interface::Interface;
use crate::resources::nat_rule::SshRule;
use crate::resources::vm::Vm;
use crate::resources::{BootstrapData, Home, NodeProfile};

#[derive(Clone, Debug, PartialEq)]
pub struct MachineResources {
    pub home: Home,
    pub name: String,
    pub profile: NodeProfile,
    pub zone: Option<String>,
    pub is_control_plane: bool,
    /// For a control-plane machine: the load balancer to join.
    pub api_server: Option<ApiServerPool>,
    pub ip_forwarding: bool,
    pub dns_servers: Vec<String>,
    pub allow_extensions: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiServerPool {
    pub balancer: ResourceId,
    pub frontend: String,
    pub backend_pool: String,
}

impl MachineResources {
    /// `bootstrap` is needed only to create the VM.
    pub fn vm<'a>(&'a self, bootstrap: Option<&'a BootstrapData>) -> Vm<'a> {
        Vm {
            home: &self.home,
            name: &self.name,
            role: if self.is_control_plane { "control-plane" } else { "node" },
            profile: &self.profile,
            zone: self.zone.as_deref(),
            interfaces: self.interfaces().iter().map(Service::id).collect(),
            allow_extensions: self.allow_extensions,
            bootstrap,
        }
    }

    pub fn graph<'a>(&'a self, bootstrap: Option<&'a BootstrapData>) -> Graph<'a> {
        let mut graph = Graph::default();
        let interfaces = self.add_network(&mut graph);
        let vm = graph.add(self.vm(bootstrap), &interfaces);
        // Azure runs one operation at a time on a VM.
        let mut previous = vm.clone();
        for spec in self.profile.extensions() {
            previous = graph.add(Extension { home: &self.home, vm: vm.clone(), spec }, &[previous]);
        }
        graph
    }

    /// What to delete. Extensions go with their VM; `disks` are those that were seen attached to it.
    pub fn removal<'a>(&'a self, disks: impl IntoIterator<Item = String>) -> Graph<'a> {
        let mut graph = Graph::default();
        let mut used = self.add_network(&mut graph);
        let vm = self.vm(None);
        used.extend(
            disks
                .into_iter()
                .map(|name| graph.add(Disk { id: self.home.group.compute("disks", &name), vm: vm.id() }, &[])),
        );
        graph.add(vm, &used);
        graph
    }

    /// Returns the interfaces.
    fn add_network<'a>(&'a self, graph: &mut Graph<'a>) -> Vec<ResourceId> {
        let rule: Vec<ResourceId> = self.ssh_rule().map(|rule| graph.add(rule, &[])).into_iter().collect();
        self.interfaces().into_iter().map(|interface| graph.add(interface, &rule)).collect()
    }

    fn ssh_rule(&self) -> Option<SshRule<'_>> {
        self.api_server.as_ref().map(|pool| SshRule {
            balancer: &pool.balancer,
            frontend: &pool.frontend,
            name: &self.name,
        })
    }

    fn interfaces(&self) -> Vec<Interface<'_>> {
        let specs = &self.profile.vm.network_interfaces;
        let interfaces = specs.iter().enumerate().map(|(index, spec)| {
            let is_primary = index == 0;
            let api_server = self.api_server.as_ref().filter(|_| is_primary);
            Interface {
                home: &self.home,
                name: if specs.len() == 1 {
                    format!("{}-nic", self.name)
                } else {
                    format!("{}-nic-{index}", self.name)
                },
                spec,
                subnet: self.profile.subnet(spec),
                ip_forwarding: self.ip_forwarding,
                dns_servers: if is_primary { &self.dns_servers } else { &[] },
                backend_pool: api_server.map(|pool| pool.balancer.child("backendAddressPools", &pool.backend_pool)),
                nat_rule: self.ssh_rule().filter(|_| is_primary).map(|rule| rule.id()),
            }
        });
        interfaces.collect()
    }
}
