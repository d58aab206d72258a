//! Resource types, and what an ARM path points at.

use crate::{
    error::{ArmError, ArmResult},
    message::Request,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Group,
    Deployment,
    Identity,
    VirtualNetwork,
    SecurityGroup,
    RouteTable,
    NatGateway,
    PublicIp,
    LoadBalancer,
    Nic,
    ApplicationSecurityGroup,
    ApplicationGateway,
    Bastion,
    PrivateEndpoint,
    DnsZone,
    DnsLink,
    ARecord,
    AaaaRecord,
    AvailabilitySet,
    ReservationGroup,
    Reservation,
    Disk,
    DiskAccess,
    Vm,
    Extension,
    ScaleSet,
    Instance,
}

const TYPES: [(Kind, &str); 27] = [
    (Kind::Group, "Microsoft.Resources/resourceGroups"),
    (Kind::Deployment, "Microsoft.Resources/deployments"),
    (Kind::Identity, "Microsoft.ManagedIdentity/userAssignedIdentities"),
    (Kind::VirtualNetwork, "Microsoft.Network/virtualNetworks"),
    (Kind::SecurityGroup, "Microsoft.Network/networkSecurityGroups"),
    (Kind::RouteTable, "Microsoft.Network/routeTables"),
    (Kind::NatGateway, "Microsoft.Network/natGateways"),
    (Kind::PublicIp, "Microsoft.Network/publicIPAddresses"),
    (Kind::LoadBalancer, "Microsoft.Network/loadBalancers"),
    (Kind::Nic, "Microsoft.Network/networkInterfaces"),
    (Kind::ApplicationSecurityGroup, "Microsoft.Network/applicationSecurityGroups"),
    (Kind::ApplicationGateway, "Microsoft.Network/applicationGateways"),
    (Kind::Bastion, "Microsoft.Network/bastionHosts"),
    (Kind::PrivateEndpoint, "Microsoft.Network/privateEndpoints"),
    (Kind::DnsZone, "Microsoft.Network/privateDnsZones"),
    (Kind::DnsLink, "Microsoft.Network/privateDnsZones/virtualNetworkLinks"),
    (Kind::ARecord, "Microsoft.Network/privateDnsZones/A"),
    (Kind::AaaaRecord, "Microsoft.Network/privateDnsZones/AAAA"),
    (Kind::AvailabilitySet, "Microsoft.Compute/availabilitySets"),
    (Kind::ReservationGroup, "Microsoft.Compute/capacityReservationGroups"),
    (Kind::Reservation, "Microsoft.Compute/capacityReservationGroups/capacityReservations"),
    (Kind::Disk, "Microsoft.Compute/disks"),
    (Kind::DiskAccess, "Microsoft.Compute/diskAccesses"),
    (Kind::Vm, "Microsoft.Compute/virtualMachines"),
    (Kind::Extension, "Microsoft.Compute/virtualMachines/extensions"),
    (Kind::ScaleSet, "Microsoft.Compute/virtualMachineScaleSets"),
    (Kind::Instance, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"),
];

const RESOURCES_VERSIONS: &str = "2019-10-01 2020-06-01 2021-04-01 2022-09-01 2023-07-01 2024-03-01 2024-11-01";
const IDENTITY_VERSIONS: &str = "2018-11-30 2023-01-31 2024-11-30";
const ROLE_VERSIONS: &str = "2022-04-01";
const GALLERY_VERSIONS: &str = "2022-03-03 2022-08-03 2023-07-03 2024-03-03";
const SKU_VERSIONS: &str = "2019-04-01 2021-07-01";
const PRIVATE_DNS_VERSIONS: &str = "2018-09-01 2020-01-01 2020-06-01 2024-06-01";
const DISK_VERSIONS: &str = "2022-07-02 2023-01-02 2023-04-02 2023-10-02 2024-03-02 2025-01-02";
const COMPUTE_VERSIONS: &str =
    "2022-03-01 2023-03-01 2023-07-01 2023-09-01 2024-03-01 2024-07-01 2024-11-01 2025-04-01 2026-04-01";
const NETWORK_VERSIONS: &str =
    "2020-11-01 2022-01-01 2022-07-01 2023-05-01 2023-09-01 2023-11-01 2024-01-01 2024-03-01 2024-05-01 2025-05-01";

impl Kind {
    pub fn type_name(self) -> &'static str {
        TYPES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    /// Private DNS shares the namespace, but is a service of its own.
    pub fn is_network(self) -> bool {
        self.type_name().starts_with("Microsoft.Network/") && !self.is_private_dns()
    }

    pub fn is_private_dns(self) -> bool {
        matches!(self, Self::DnsZone | Self::DnsLink | Self::ARecord | Self::AaaaRecord)
    }

    /// References between such resources cannot leave an edge zone, nor enter one.
    pub fn follows_edge_zones(self) -> bool {
        matches!(
            self,
            Self::VirtualNetwork | Self::PublicIp | Self::LoadBalancer | Self::Nic | Self::Vm | Self::ScaleSet
        )
    }

    pub fn is_compute(self) -> bool {
        self.type_name().starts_with("Microsoft.Compute/")
    }

    fn api_versions(self) -> &'static str {
        match self {
            Self::Group | Self::Deployment => RESOURCES_VERSIONS,
            Self::Identity => IDENTITY_VERSIONS,
            Self::Disk | Self::DiskAccess => DISK_VERSIONS,
            Self::DnsZone => PRIVATE_DNS_VERSIONS,
            _ if self.is_network() => NETWORK_VERSIONS,
            _ => COMPUTE_VERSIONS,
        }
    }
}

/// A top-level resource, which may not exist.
#[derive(Clone)]
pub struct Address {
    pub group: String,
    pub kind: Kind,
    pub name: String,
    pub id: String,
}

impl Address {
    pub fn new(group: &str, kind: Kind, name: &str) -> Self {
        let id = format!("{group}/providers/{}/{name}", kind.type_name());
        Self { group: group.into(), kind, name: name.into(), id }
    }
}

pub struct ImagePath {
    /// As in [`crate::Image::name`].
    pub name: String,
    /// `None` for an image of the subscription's own, which is read in its group.
    pub location: Option<String>,
    pub part: ImagePart,
}

pub enum ImagePart {
    Image,
    Versions,
    Version(String),
}

impl ImagePath {
    /// Takes the segments after the subscription's ID, in lower case.
    fn parse(subscription: &str, segments: &[&str]) -> Option<Self> {
        let (name, location, rest) = match segments {
            ["providers", "microsoft.compute", "locations", location, tail @ ..] => match tail {
                [kind @ ("communitygalleries" | "sharedgalleries"), gallery, "images", image, rest @ ..] => {
                    (format!("/{kind}/{gallery}/images/{image}"), Some(location), rest)
                }
                ["publishers", publisher, "artifacttypes", "vmimage", "offers", offer, "skus", sku, rest @ ..] => {
                    (format!("{publisher}:{offer}:{sku}"), Some(location), rest)
                }
                _ => return None,
            },
            ["resourcegroups", _, "providers", "microsoft.compute", "galleries", _, "images", _, rest @ ..]
            | ["resourcegroups", _, "providers", "microsoft.compute", "images", _, rest @ ..] => {
                let image = segments[..segments.len() - rest.len()].join("/");
                (format!("/subscriptions/{subscription}/{image}"), None, rest)
            }
            _ => return None,
        };
        let part = match rest {
            [] => ImagePart::Image,
            ["versions"] => ImagePart::Versions,
            ["versions", version] => ImagePart::Version((*version).into()),
            _ => return None,
        };
        Some(Self { name, location: location.map(|location| (*location).into()), part })
    }
}

pub enum Route {
    Image(ImagePath),
    Groups {
        subscription: String,
    },
    Group {
        id: String,
    },
    GroupContents {
        group: String,
    },
    Collection {
        group: String,
        kind: Kind,
    },
    /// `rest` holds the segments after the resource's name.
    Resource {
        address: Address,
        rest: Vec<String>,
    },
    Tags {
        scope: String,
    },
    RoleAssignments {
        scope: String,
        name: Option<String>,
    },
    ComputeProvider {
        subscription: String,
    },
    Skus,
    Usages {
        subscription: String,
        location: String,
    },
    Operation {
        id: String,
        is_result: bool,
    },
}

impl Route {
    pub fn of(request: &Request) -> ArmResult<Self> {
        let route = Self::parse(request)?;
        let version = request.parameter("api-version").ok_or_else(|| {
            let message = "The api-version query parameter (?api-version=) is required for all requests.";
            ArmError::bad_request("MissingApiVersionParameter", message)
        })?;
        let versions = match &route {
            Self::Operation { .. } => return Ok(route),
            Self::RoleAssignments { .. } => ROLE_VERSIONS,
            Self::Usages { .. } => COMPUTE_VERSIONS,
            Self::Image(path) if path.name.contains("galleries/") => GALLERY_VERSIONS,
            Self::Image(_) => COMPUTE_VERSIONS,
            Self::Skus => SKU_VERSIONS,
            Self::Collection { kind, .. } | Self::Resource { address: Address { kind, .. }, .. } => kind.api_versions(),
            _ => RESOURCES_VERSIONS,
        };
        if !versions.split(' ').any(|known| known == version) {
            let message = format!("The api-version '{version}' is invalid. The supported versions are '{versions}'.");
            return Err(ArmError::bad_request("InvalidApiVersionParameter", message));
        }
        Ok(route)
    }

    fn parse(request: &Request) -> ArmResult<Self> {
        let path = request.path.strip_suffix('/').unwrap_or(&request.path);
        let given: Vec<&str> = path.split('/').skip(1).collect();
        let lowered = path.to_ascii_lowercase();
        let lowered: Vec<&str> = lowered.split('/').skip(1).collect();
        let ["subscriptions", subscription, tail @ ..] = lowered.as_slice() else {
            return Err(ArmError::new(404, "MissingSubscription", "The request did not name a subscription."));
        };
        if uuid::Uuid::try_parse(subscription).is_err() {
            let message = format!("The subscription identifier '{subscription}' is malformed or invalid.");
            return Err(ArmError::bad_request("InvalidSubscriptionId", message));
        }
        if tail.contains(&"") {
            return Err(ArmError::bad_request("InvalidResourceId", "The path has an empty segment."));
        }
        if let Some(image) = ImagePath::parse(subscription, tail) {
            return Ok(Self::Image(image));
        }
        let group = || format!("/subscriptions/{subscription}/resourceGroups/{}", given[3]);
        let kind = |namespace: &str, name: &str| {
            let wanted = format!("{namespace}/{name}");
            let known = TYPES.iter().find(|(kind, known)| *kind != Kind::Group && known.eq_ignore_ascii_case(&wanted));
            known.map(|(kind, _)| *kind).ok_or_else(|| request.unsupported())
        };
        let scope = |suffix: usize| format!("/{}", given[..given.len() - suffix].join("/"));
        Ok(match tail {
            [.., "providers", "microsoft.authorization", "roleassignments"] => {
                Self::RoleAssignments { scope: scope(3), name: None }
            }
            [.., "providers", "microsoft.authorization", "roleassignments", name] => {
                Self::RoleAssignments { scope: scope(4), name: Some((*name).into()) }
            }
            [.., "providers", "microsoft.resources", "tags", "default"] => Self::Tags { scope: scope(4) },
            ["providers", "microsoft.compute"] => {
                Self::ComputeProvider { subscription: format!("/subscriptions/{subscription}") }
            }
            ["providers", "microsoft.compute", "skus"] => Self::Skus,
            ["providers", "microsoft.compute", "locations", location, "usages"] => Self::Usages {
                subscription: format!("/subscriptions/{subscription}"),
                location: location.replace(' ', ""),
            },
            ["providers", _, "locations", _, "operations", id] => {
                Self::Operation { id: (*id).into(), is_result: request.parameter("monitor") == Some("true") }
            }
            ["providers", _, "locations", _, "operationresults", id] | ["operationresults", id] => {
                Self::Operation { id: (*id).into(), is_result: true }
            }
            ["resourcegroups", _, "providers", _, "privatednsoperationstatuses", id] => {
                Self::Operation { id: (*id).into(), is_result: false }
            }
            ["resourcegroups", _, "providers", _, "privatednsoperationresults", id] => {
                Self::Operation { id: (*id).into(), is_result: true }
            }
            ["resourcegroups"] => Self::Groups { subscription: format!("/subscriptions/{subscription}") },
            ["resourcegroups", _] => Self::Group { id: group() },
            ["resourcegroups", _, "resources"] => Self::GroupContents { group: group() },
            ["resourcegroups", _, "deployments", _, "operations"] => Self::Resource {
                address: Address::new(&group(), Kind::Deployment, given[5]),
                rest: vec!["operations".into()],
            },
            ["resourcegroups", _, "providers", namespace, name] => {
                Self::Collection { group: group(), kind: kind(namespace, name)? }
            }
            ["resourcegroups", _, "providers", namespace, name, _, ..] => Self::Resource {
                address: Address::new(&group(), kind(namespace, name)?, given[7]),
                rest: given[8..].iter().map(|segment| (*segment).into()).collect(),
            },
            _ => return Err(request.unsupported()),
        })
    }
}

/// The first `count` segments of an ID: 2 name the subscription, 4 the group and 8 a top-level resource.
pub fn id_prefix(id: &str, count: usize) -> &str {
    id.match_indices('/').nth(count).map_or(id, |(end, _)| &id[..end])
}

pub fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// Whether `id` is `ancestor` or lies below it.
pub fn is_within(id: &str, ancestor: &str) -> bool {
    id.split_at_checked(ancestor.len())
        .is_some_and(|(head, tail)| head.eq_ignore_ascii_case(ancestor) && (tail.is_empty() || tail.starts_with('/')))
}

pub fn respell_group(id: &str, respell: impl Fn(&str) -> String) -> String {
    let (before, through) = (id_prefix(id, 3), id_prefix(id, 4));
    format!("{before}{}{}", respell(&through[before.len()..]), &id[through.len()..])
}
