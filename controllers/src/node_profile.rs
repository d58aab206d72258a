//! Resolves what a node is made of, and checks it against its size. Machines and pools share this.

use capvmss_api::defaults::{self, Backend, SSH_KEY_RECORD_NAME, VmContext, VmKind};
use capvmss_api::record::Record;
use capvmss_api::size::VmSize;
use capvmss_api::{StringMap, VmIdentity, VmSpec};
use capvmss_planner::sizes;
use capvmss_services::arm::ResourceId;
use capvmss_services::compute::NodeProfile;
use capvmss_services::login;

use crate::runtime::ReconcileError;
use crate::scope::ClusterScope;
use crate::subnets::Subnets;

pub struct NodeRequest<'a> {
    pub kind: VmKind,
    pub vm: &'a VmSpec,
    pub identity: &'a VmIdentity,
    pub kubernetes_version: &'a str,
    pub annotations: &'a StringMap,
    pub zones: &'a [String],
    /// The field that names the zones.
    pub zones_field: &'a str,
    /// False for a VM that exists, which is not judged by what Azure offers today.
    pub checks_size: bool,
}

#[derive(Default)]
pub struct ProfileResolver {
    /// A generated SSH key is kept until it is recorded, since an object may wait through many passes.
    generated_key: Option<String>,
    pub subnets: Subnets,
}

impl ProfileResolver {
    pub async fn resolve(
        &mut self,
        cluster_scope: &ClusterScope<'_>,
        request: &NodeRequest<'_>,
        record: &mut Record,
    ) -> Result<NodeProfile, ReconcileError> {
        let catalogue = cluster_scope.catalogue().await?;
        let path = request.kind.path();
        let size = match catalogue.find(&request.vm.vm_size) {
            Some(size) if !request.checks_size => size.clone(),
            None if !request.checks_size => VmSize { name: request.vm.vm_size.clone(), ..VmSize::default() },
            _ => sizes::find(&catalogue, &request.vm.vm_size, path)?.clone(),
        };
        if request.vm.ssh_public_key.is_empty()
            && !request.vm.os_disk.is_windows()
            && record.get(SSH_KEY_RECORD_NAME).is_none()
        {
            let key = self
                .generated_key
                .take()
                .map_or_else(|| tokio::task::block_in_place(login::generate_public_key), Ok)?;
            record.set(SSH_KEY_RECORD_NAME, self.generated_key.insert(key).as_str());
        }
        let context = VmContext {
            kind: request.kind,
            cluster: &cluster_scope.resolved,
            kubernetes_version: request.kubernetes_version,
            annotations: request.annotations,
            size: &size,
        };
        let vm = defaults::vm(request.vm, &context, record)?;
        if request.checks_size {
            let wanted = sizes::Request { vm: &vm, path, zones: request.zones, zones_field: request.zones_field };
            sizes::check(&size, &catalogue.location, &wanted).into_result()?;
        }
        let cluster = &cluster_scope.resolved;
        let backends = match request.kind {
            VmKind::ControlPlane => cluster.control_plane_backends(),
            VmKind::Worker | VmKind::PoolInstance => cluster.node_outbound_backend().into_iter().collect(),
        };
        let group = ResourceId::group(&cluster.spec.subscription_id, &cluster.spec.resource_group);
        let pool_id = |backend: &Backend| {
            group.network("loadBalancers", &backend.balancer).child("backendAddressPools", &backend.pool)
        };
        Ok(NodeProfile {
            identity: request.identity.clone(),
            arm64: size.arm64,
            ipv6_subnets: cluster.ipv6_subnets(),
            backend_pools: backends.iter().map(pool_id).collect(),
            ..NodeProfile::new(vm, cluster_scope.vnet())
        })
    }
}
