//! The fields that the CRDs accept and the controllers cannot act on. Each is refused by name, never ignored.

use crate::conditions::reason;
use crate::*;

fn refuse<'a>(prefix: &str, fields: impl IntoIterator<Item = (&'a str, bool)>) -> Problems {
    let mut problems = Problems::default();
    for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
        let (field, what) = field.split_once(' ').map_or((field, "is"), |(field, value)| (field, value));
        let message = format!("{what} not supported by this release; remove it");
        problems.add(reason::UNSUPPORTED_FIELD, format!("{prefix}.{field}"), message);
    }
    problems
}

/// Takes the spec with its defaults.
pub fn in_cluster(spec: &AzureClusterSpec) -> Problems {
    let network = &spec.network_spec;
    let frontends = network.api_server_lb.as_ref().map_or(&[][..], |balancer| &balancer.frontend_ips);
    let mut problems = in_cluster_for_nodes("spec", spec);
    problems.extend(refuse(
        "spec",
        [
            ("controlPlaneEnabled false is", spec.control_plane_enabled == Some(false)),
            ("bastionSpec.azureBastion", spec.bastion_spec.azure_bastion.is_some()),
        ],
    ));
    problems.extend(refuse(
        "spec.networkSpec",
        [
            ("vnet.peerings", !network.vnet.peerings.is_empty()),
            (
                "vnet.resourceGroup a group other than the cluster's is",
                !network.vnet.resource_group.eq_ignore_ascii_case(&spec.resource_group),
            ),
            ("apiServerLB.frontendIPs more than one address is", frontends.len() > 1),
            (
                "apiServerLB.frontendIPs[0].privateIP",
                frontends.first().is_some_and(|frontend| !frontend.private_ip.is_empty()),
            ),
            ("additionalAPIServerLBPorts", !network.additional_api_server_lb_ports.is_empty()),
            ("privateDNSZone", network.private_dns_zone.is_some()),
            ("privateDNSZoneName", !network.private_dns_zone_name.is_empty()),
            ("privateDNSZoneResourceGroup", !network.private_dns_zone_resource_group.is_empty()),
        ],
    ));
    for subnet in &network.subnets {
        problems.extend(refuse(
            &format!("spec.networkSpec.subnets[{}]", subnet.name),
            [
                ("role bastion is", subnet.role == SubnetRole::Bastion),
                ("serviceEndpoints", !subnet.service_endpoints.is_empty()),
                ("privateEndpoints", !subnet.private_endpoints.is_empty()),
            ],
        ));
    }
    problems
}

/// The cluster's fields that shape its machines, which matter even if another system manages the cluster.
pub fn in_cluster_for_nodes(prefix: &str, spec: &AzureClusterSpec) -> Problems {
    let network = &spec.network_spec;
    let overrides = spec.cloud_provider_config_overrides.as_ref();
    refuse(
        prefix,
        [
            ("extendedLocation", spec.extended_location.is_some()),
            ("cloudProviderConfigOverrides", overrides.is_some_and(|overrides| *overrides != Default::default())),
            (
                "networkSpec.vnet.cidrBlocks an IPv6 range is",
                network.vnet.cidr_blocks.iter().any(|range| range.contains(':')),
            ),
            (
                "networkSpec.apiServerLB.type Internal is",
                network.api_server_lb.as_ref().is_some_and(|balancer| balancer.type_ == "Internal"),
            ),
            ("networkSpec.nodeOutboundLB", network.node_outbound_lb.is_some()),
            ("networkSpec.controlPlaneOutboundLB", network.control_plane_outbound_lb.is_some()),
        ],
    )
}

pub fn in_identity(spec: &AzureClusterIdentitySpec) -> Problems {
    refuse(
        "spec",
        [
            ("type ServicePrincipalCertificate is", spec.type_ == IdentityType::ServicePrincipalCertificate),
            ("type UserAssignedIdentityCredential is", spec.type_ == IdentityType::UserAssignedIdentityCredential),
            ("certPath", !spec.cert_path.is_empty()),
        ],
    )
}
