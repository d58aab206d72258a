//! The network of a self-test, which is that of an AzureCluster with every default.

use capvmss_api::AzureClusterSpec;
use capvmss_api::defaults::{self, ClusterContext};
use capvmss_api::record::{ManagedEntries, Record};

use super::Lab;
use crate::arm::{Error, ResourceId};
use crate::cluster::{ClusterNetwork, Work};

const CLUSTER: &str = "selftest";
pub const NODE_SUBNET: &str = "selftest-node-subnet";
/// It has no NAT gateway, and so no way out but what Azure gives by default.
pub const CONTROL_PLANE_SUBNET: &str = "selftest-controlplane-subnet";

pub fn vnet(lab: &Lab) -> ResourceId {
    lab.scope.group.network("virtualNetworks", "selftest-vnet")
}

pub async fn make(lab: &Lab<'_>) -> Result<(), Error> {
    let (scope, zones, mut record) = (&lab.scope, lab.environment.catalogue.zones(), Record::default());
    let stated = AzureClusterSpec {
        location: scope.location.clone(),
        resource_group: scope.group.name().to_owned(),
        azure_environment: lab.environment.environment.to_owned(),
        ..AzureClusterSpec::default()
    };
    let context = ClusterContext {
        name: CLUSTER,
        cluster_name: CLUSTER,
        api_server_port: None,
        default_subscription: scope.group.subscription(),
    };
    let draft = defaults::cluster(&stated, &context, &mut record.clone());
    let network = ClusterNetwork { scope, cluster: &draft, zones: &zones };
    network.note(&stated, &network.survey(&lab.arm, &record).await?, &mut record)?;

    let cluster = defaults::cluster(&stated, &context, &mut record);
    let plan =
        ClusterNetwork { scope, cluster: &cluster, zones: &zones }.plan(&mut record, &mut ManagedEntries::default());
    let mut work = Work::default();
    lab.drive(async || plan.carry_out(&lab.reconciler(), &mut work).await).await
}
