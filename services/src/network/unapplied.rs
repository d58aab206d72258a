//! What a spec asks of resources that are only borrowed, and so cannot be given it.

use capvmss_api::conditions::reason;
use capvmss_api::{AzureClusterSpec, Problems, PublicIp, SecurityRule, StringMap, Subnet};
use serde_json::Value;

use super::{ClusterNetwork, Site, Work};
use crate::arm::{Resource, ResourceId};
use crate::resources::subnet::locations_that_serve;
use crate::tags;

impl ClusterNetwork<'_> {
    /// The fields of `stated`, the spec without its defaults, that a finished plan has not brought about.
    pub fn unapplied(&self, stated: &AzureClusterSpec, site: &Site, work: &Work) -> Problems {
        let mut fields = Vec::new();
        if let Some(found) = &site.borrowed {
            let (vnet, resolved) = (&stated.network_spec.vnet, &self.cluster.spec.network_spec.vnet);
            if !vnet.cidr_blocks.iter().all(|range| resolved.cidr_blocks.contains(range)) {
                fields.push("spec.networkSpec.vnet.cidrBlocks".to_owned());
            }
            if !has_tags(found, &vnet.tags) {
                fields.push("spec.networkSpec.vnet.tags".to_owned());
            }
        }
        for (path, subnet) in stated.all_subnets() {
            let resolved = self.cluster.spec.all_subnets().find(|(other, _)| *other == path);
            let Some((_, resolved)) = resolved else { continue };
            let unmet = self.unmet_in_subnet(subnet, resolved, site, work);
            fields.extend(unmet.into_iter().map(|field| format!("{path}.{field}")));
        }
        let mut problems = self.cluster.unapplied.clone();
        for field in fields {
            let message =
                "is not applied, as the provider did not make that resource; see to it in Azure and remove the field";
            problems.add(reason::NOT_APPLIED, field, message);
        }
        problems
    }

    fn unmet_in_subnet(&self, stated: &Subnet, resolved: &Subnet, site: &Site, work: &Work) -> Vec<&'static str> {
        let found = site.subnet(&resolved.name).filter(|_| self.cluster.borrows_subnet(&resolved.name));
        let endpoints =
            found.map(|found| found["properties"]["serviceEndpoints"].as_array().map_or(&[][..], Vec::as_slice));
        let writes_group = self
            .security_group(resolved)
            .and_then(|id| work.made.get(&id))
            .is_some_and(|group| found.is_none() && self.home.tags.check_owner(group).is_ok());
        // The Go provider stored its default rules in the spec.
        let is_users =
            |rule: &SecurityRule| ![SecurityRule::SSH, SecurityRule::API_SERVER].contains(&rule.name.as_str());
        let lacks_gateway = |found: &Value| found["properties"]["natGateway"].is_null();
        let unmet = [
            ("cidrBlocks", !stated.cidr_blocks.iter().all(|range| resolved.cidr_blocks.contains(range))),
            (
                "serviceEndpoints",
                endpoints.is_some_and(|present| {
                    stated.service_endpoints.iter().any(|wanted| locations_that_serve(present, wanted).is_none())
                }),
            ),
            ("natGateway", !stated.nat_gateway.name.is_empty() && found.is_some_and(lacks_gateway)),
            ("securityGroup.securityRules", !writes_group && stated.security_group.security_rules.iter().any(is_users)),
            ("securityGroup.tags", !writes_group && !stated.security_group.tags.is_empty()),
        ];
        unmet.into_iter().filter(|(_, is_unmet)| *is_unmet).map(|(field, _)| field).collect()
    }

    /// We cannot give a borrowed address the DNS name that we derived, and an endpoint of that name would be dead.
    pub fn check_endpoint(&self, stated: &AzureClusterSpec, work: &Work) -> Problems {
        let mut problems = Problems::default();
        let states_name = api_server_address(stated).is_some_and(|address| !address.dns_name.is_empty());
        if let Some(address) = api_server_address(&self.cluster.spec)
            && let Some(found) = self.borrowed(work, &self.home.group.network("publicIPAddresses", &address.name))
            && !states_name
            && stated.control_plane_endpoint.host.is_empty()
            && !found.text("/properties/dnsSettings/fqdn").eq_ignore_ascii_case(&address.dns_name)
        {
            let message = format!(
                "is needed, as the provider did not make the address {}; set it to a name that leads there",
                address.name
            );
            problems.invalid("spec.networkSpec.apiServerLB.frontendIPs[0].publicIP.dnsName", message);
        }
        problems
    }

    fn borrowed<'w>(&self, work: &'w Work, id: &ResourceId) -> Option<&'w Resource> {
        work.made.get(id).filter(|found| self.home.tags.check_owner(found).is_err())
    }
}

fn api_server_address(spec: &AzureClusterSpec) -> Option<&PublicIp> {
    spec.network_spec.api_server_lb.as_ref()?.frontend_ips.iter().find_map(|frontend| frontend.public_ip.as_ref())
}

fn has_tags(found: &Resource, wanted: &StringMap) -> bool {
    let present = found.tags();
    wanted.iter().all(|(name, value)| tags::find(&present, name) == Some(value))
}
