//! What machines and pools need to know of their subnets, beyond what the AzureCluster says.

use std::collections::HashMap;

use capvmss_api::Problems;
use capvmss_services::compute::NodeProfile;
use capvmss_services::network::outbound::{self, Outbound};

use crate::recent::Recent;
use crate::scope::ClusterScope;

/// The outbound access of each subnet, by name. `None` if the subnet cannot be read, which blocks no VM.
#[derive(Default)]
pub struct Subnets(Recent<(), HashMap<String, Option<Outbound>>>);

struct Missing;

impl Subnets {
    /// As with the Go provider, a VM may use a subnet of the network that the AzureCluster does not list.
    pub async fn check_unlisted(
        &mut self,
        cluster_scope: &ClusterScope<'_>,
        profile: &NodeProfile,
        path: &str,
    ) -> Problems {
        let mut problems = Problems::default();
        for (index, interface) in profile.vm.network_interfaces.iter().enumerate() {
            let name = &interface.subnet_name;
            if !cluster_scope.resolved.lists_subnet(name) && self.read(cluster_scope, name).await.is_err() {
                let listed = cluster_scope.resolved.spec.network_spec.subnets.iter().map(|subnet| subnet.name.as_str());
                let listed = listed.collect::<Vec<_>>().join(", ");
                let message =
                    format!("{name:?} is not a subnet of {}; name one, such as {listed}", cluster_scope.vnet().short());
                problems.invalid(format!("{path}.networkInterfaces[{index}].subnetName"), message);
            }
        }
        problems
    }

    /// Whether nothing leads from a pool's VMs in this subnet to the internet, as far as Azure shows.
    pub async fn is_cut_off(&mut self, cluster_scope: &ClusterScope<'_>, subnet: &str, is_flexible: bool) -> bool {
        if cluster_scope.resolved.provides_outbound_access(subnet) || cluster_scope.require_infrastructure().is_err() {
            return false;
        }
        match self.read(cluster_scope, subnet).await {
            Ok(Some(Outbound::None)) => true,
            Ok(Some(Outbound::Default)) => is_flexible,
            Ok(Some(Outbound::Explicit) | None) | Err(Missing) => false,
        }
    }

    async fn read(&mut self, cluster_scope: &ClusterScope<'_>, name: &str) -> Result<Option<Outbound>, Missing> {
        let known = self.0.for_inputs((), cluster_scope.ctx.manager.options.until_resync());
        if let Some(outbound) = known.get(name) {
            return Ok(*outbound);
        }
        let outbound =
            match outbound::of_subnet(&cluster_scope.session.arm, &cluster_scope.vnet().child("subnets", name)).await {
                Ok(found) => Some(found.ok_or(Missing)?),
                Err(error) => {
                    tracing::warn!(%error, subnet = name, "cannot read a subnet");
                    None
                }
            };
        known.insert(name.to_owned(), outbound);
        Ok(outbound)
    }
}
