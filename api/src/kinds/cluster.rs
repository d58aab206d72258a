use super::*;
use crate::size::Catalogue;

/// The resource group, network and API server load balancer of one cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta1", kind = "AzureCluster", namespaced)]
#[kube(status = "AzureClusterStatus", schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["location"]))]
pub struct AzureClusterSpec {
    /// The Azure region, such as eastus.
    pub location: String,
    /// The Azure subscription. Defaults to the manager's AZURE_SUBSCRIPTION_ID.
    #[serde(rename = "subscriptionID")]
    pub subscription_id: String,
    /// Defaults to this object's name. A group that the provider creates is deleted with the cluster, unless it holds
    /// something that is not the cluster's. One that exists already is never deleted.
    pub resource_group: String,
    /// AzurePublicCloud (the default), AzureUSGovernmentCloud or AzureChinaCloud.
    pub azure_environment: String,
    /// The AzureClusterIdentity with which to sign in to Azure.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub identity_ref: Option<ObjectReference>,
    /// Azure tags for all of the cluster's resources.
    pub additional_tags: StringMap,
    /// The virtual network, its subnets and the load balancers.
    pub network_spec: NetworkSpec,
    /// Where the API server is reached. If empty, the provider writes the load balancer's address here.
    pub control_plane_endpoint: ApiEndpoint,
    /// False if the control plane runs elsewhere and needs no subnet or load balancer.
    #[schemars(extend("x-default" = true))]
    pub control_plane_enabled: Option<bool>,
    /// Settings by zone, to keep control-plane machines out of some zones.
    pub failure_domains: BTreeMap<String, FailureDomainSpec>,
    /// A managed jump host.
    pub bastion_spec: BastionSpec,
    /// The edge zone to run in.
    pub extended_location: Option<ExtendedLocation>,
    /// Settings for cloud-provider-azure, added to the generated azure.json.
    pub cloud_provider_config_overrides: Option<CloudProviderConfigOverrides>,
}

impl AzureClusterSpec {
    /// The availability zones that the cluster can use. An edge zone has none.
    pub fn zones_in(&self, catalogue: &Catalogue) -> Vec<String> {
        if self.extended_location.is_some() { Vec::new() } else { catalogue.zones() }
    }

    /// The zones that `defaultZones` gives a new pool. One with placement can fall back on other sizes in any zone.
    pub fn default_zones_for(&self, pool: &AzureMachinePoolSpec, catalogue: &Catalogue) -> Vec<String> {
        let size = catalogue.find(&pool.template.vm.vm_size).filter(|_| pool.placement.is_none());
        let has_size = |zone: &String| {
            let needs_ultra_ssd = pool.template.vm.data_disks.iter().any(DataDisk::is_ultra_ssd);
            size.is_none_or(|it| it.zones.contains(zone) && (!needs_ultra_ssd || it.ultra_ssd_zones.contains(zone)))
        };
        match pool.default_zones {
            Some(DefaultZones::All) => self.zones_in(catalogue).into_iter().filter(has_size).collect(),
            Some(DefaultZones::None) | None => Vec::new(),
        }
    }

    /// Every subnet, the bastion's included, with the path of its field.
    pub fn all_subnets(&self) -> impl Iterator<Item = (String, &Subnet)> {
        let of_bastion = self.bastion_spec.azure_bastion.iter().flat_map(|bastion| &bastion.subnet);
        let listed = self.network_spec.subnets.iter().map(|subnet| (subnet.path(), subnet));
        listed.chain(of_bastion.map(|subnet| (format!("{}.subnet", AzureBastion::PATH), subnet)))
    }
}

/// The address of an API server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiEndpoint {
    /// A host name or IP address.
    #[schemars(length(max = 512))]
    pub host: String,
    /// The TCP port.
    #[schemars(range(min = 0, max = 65535))]
    pub port: Option<i32>,
}

/// Settings for one zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureDomainSpec {
    /// Whether control-plane machines may run in the zone. Absent means false.
    pub control_plane: Option<bool>,
    /// Free-form values that are passed on to the Cluster.
    pub attributes: StringMap,
}

/// A managed jump host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BastionSpec {
    /// Set, even if empty, to create an Azure Bastion host.
    pub azure_bastion: Option<AzureBastion>,
}

/// An Azure Bastion host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureBastion {
    /// The name of the host in Azure.
    pub name: String,
    /// Its subnet, which Azure requires to be called AzureBastionSubnet.
    pub subnet: Option<Subnet>,
    /// Its public address.
    #[serde(rename = "publicIP")]
    pub public_ip: PublicIp,
    /// Its tier.
    #[schemars(extend("x-default" = "Basic"))]
    pub sku: BastionSku,
    /// Allows native SSH and RDP clients. Needs the Standard tier.
    #[schemars(extend("x-default" = false))]
    pub enable_tunneling: Option<bool>,
}

impl AzureBastion {
    pub const PATH: &str = "spec.bastionSpec.azureBastion";
    /// Azure accepts no other name for a host's subnet.
    pub const SUBNET: &str = "AzureBastionSubnet";
}

/// A tier of Azure Bastion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BastionSku {
    #[default]
    Basic,
    Standard,
}

/// A site outside a region's own data centres.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "type"]))]
pub struct ExtendedLocation {
    /// The name of the edge zone.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Always EdgeZone.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["EdgeZone"]))]
    pub type_: String,
}

/// What the provider last saw of the cluster's resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureClusterStatus {
    /// The same as initialization.provisioned.
    pub ready: Option<bool>,
    /// Milestones that Cluster API waits for.
    pub initialization: Option<Initialization>,
    /// The location's availability zones.
    #[schemars(with = "Vec<FailureDomain>")]
    pub failure_domains: Option<FailureDomains>,
    /// The cluster's state, and what it waits for.
    pub conditions: Vec<Condition>,
    /// Azure operations that are still running.
    pub long_running_operation_states: Vec<OperationState>,
    /// A copy of the provider's record annotation, which `kubectl replace` would otherwise lose.
    pub record: String,
}

/// The Go provider stored a map here, on which Cluster API fails under our contract.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FailureDomains {
    List(Vec<FailureDomain>),
    LegacyMap(BTreeMap<String, FailureDomainSpec>),
}

impl FailureDomains {
    pub fn into_list(self) -> Vec<FailureDomain> {
        match self {
            Self::List(list) => list,
            Self::LegacyMap(map) => map.into_iter().map(|(name, settings)| FailureDomain { name, settings }).collect(),
        }
    }
}

/// An availability zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct FailureDomain {
    /// The zone's number.
    pub name: String,
    #[serde(flatten)]
    pub settings: FailureDomainSpec,
}

/// The AzureCluster that a ClusterClass makes for each of its clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta1", kind = "AzureClusterTemplate", namespaced)]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["template"]))]
pub struct AzureClusterTemplateSpec {
    /// The object to make.
    pub template: AzureClusterTemplateResource,
}

/// An AzureCluster to be made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["spec"]))]
pub struct AzureClusterTemplateResource {
    /// Its labels and annotations.
    pub metadata: TemplateMetadata,
    /// Its spec.
    pub spec: AzureClusterSpec,
}
