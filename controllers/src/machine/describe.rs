//! Turns an AzureMachine into the description of its resources.

use capvmss_api::defaults::{self, VmKind};
use capvmss_api::record::Record;
use capvmss_api::{AzureMachine, AzureMachineSpec, keys, validation};
use capvmss_planner::boot;
use capvmss_services::ResourceScope;
use capvmss_services::compute::availability_sets::AvailabilitySet;
use capvmss_services::machine::{MachineResources, MachineRole, PublicAddress, SshAccess};
use kube::ResourceExt;

use super::entry;
use crate::capi::Machine;
use crate::node_profile::{NodeRequest, ProfileResolver};
use crate::runtime::ReconcileError;
use crate::scope::ClusterScope;

/// Every location offers this many.
const MIN_FAULT_DOMAINS: u32 = 2;

/// Checks the spec, and records all that deletion will need.
pub async fn desired(
    cluster_scope: &ClusterScope<'_>,
    object: &AzureMachine,
    machine: &Machine,
    scope: ResourceScope,
    profiles: &mut ProfileResolver,
    record: &mut Record,
) -> Result<MachineResources, ReconcileError> {
    let (spec, name, role) = (&object.spec, vm_name(object, record), role(object));
    validation::machine(&name, spec, &cluster_scope.resolved).into_result()?;

    let zones =
        [("Machine spec.failureDomain", &machine.spec.failure_domain), ("spec.failureDomain", &spec.failure_domain)];
    let (zones_field, zone) = zones.into_iter().find(|(_, zone)| !zone.is_empty()).unzip();
    let request = NodeRequest {
        kind: if role == MachineRole::ControlPlane { VmKind::ControlPlane } else { VmKind::Worker },
        vm: &spec.vm,
        identity: &spec.identity,
        kubernetes_version: &machine.spec.version,
        annotations: object.annotations(),
        zones: zone.map_or(&[], std::slice::from_ref),
        zones_field: zones_field.unwrap_or("Machine spec.failureDomain"),
        checks_size: spec.provider_id.is_empty(),
    };
    let mut profile = profiles.resolve(cluster_scope, &request, record).await?;
    let catalogue = cluster_scope.catalogue().await?;
    if spec.provider_id.is_empty() {
        let (vm, image) = (&profile.vm, cluster_scope.image(profile.vm.image.as_ref()).await);
        let mut problems = validation::new_vm("spec", vm);
        problems.extend(boot::check(catalogue.find(&vm.vm_size), &image, vm, "spec"));
        problems.extend(profiles.subnets.check_unlisted(cluster_scope, &profile, "spec").await);
        problems.into_result()?;
    }
    if spec.disable_extension_operations == Some(true) && profile.vm.wants_bootstrap_extension() {
        profile.vm.disable_vm_bootstrap_extension = None;
    }
    let resolved =
        AzureMachineSpec { vm: profile.vm.clone(), failure_domain: zone.cloned().unwrap_or_default(), ..spec.clone() };
    validation::machine_unchanged(spec, &resolved, record).into_result()?;

    let in_edge_zone = scope.extended_location.is_some();
    let location_zones = if in_edge_zone { Vec::new() } else { catalogue.zones() };
    let has_public_ip = spec.allocate_public_ip == Some(true);
    let has_other_way_out = has_public_ip
        || profile
            .vm
            .network_interfaces
            .first()
            .is_some_and(|nic| cluster_scope.resolved.has_nat_gateway(&nic.subnet_name));
    if role == MachineRole::Worker && has_other_way_out {
        profile.backend_pools.clear();
    }
    let is_placed_otherwise = in_edge_zone
        || !location_zones.is_empty()
        || zone.is_some()
        || spec.vm.spot_vm_options.is_some()
        || !spec.virtual_machine_scale_set_id.is_empty()
        || !spec.capacity_reservation_group_id.is_empty();
    // The choice is made once, with the VM's first record: a VM cannot join or leave a set later.
    if record.get(entry::INTERFACE_COUNT).is_none()
        && spec.provider_id.is_empty()
        && !is_placed_otherwise
        && let Some(set) = availability_set_name(cluster_scope, machine, role)
    {
        record.set(entry::AVAILABILITY_SET, set);
    }
    record.set(entry::VM, &name);
    record.set(entry::INTERFACE_COUNT, profile.vm.network_interfaces.len().to_string());
    if has_public_ip {
        record.set(entry::PUBLIC_IP, "true");
    }

    let fault_domains = catalogue.max_fault_domains.unwrap_or(MIN_FAULT_DOMAINS);
    Ok(MachineResources {
        zone: zone.cloned(),
        ssh: ssh_access(cluster_scope, &scope, role),
        public_ip: has_public_ip.then(|| PublicAddress::of(&name, location_zones)),
        availability_set: availability_set(cluster_scope, &scope, record)
            .map(|set| AvailabilitySet { fault_domains, ..set }),
        scale_set: spec.scale_set_id().to_owned(),
        capacity_reservation: spec.capacity_reservation_group_id.clone(),
        ip_forwarding: spec.enable_ip_forwarding == Some(true),
        dns_servers: spec.dns_servers.clone(),
        allow_extensions: spec.disable_extension_operations != Some(true),
        ..MachineResources::new(scope, name, role, profile)
    })
}

/// Describes the machine for its deletion, which needs neither the Machine, the bootstrap data, the size nor a valid spec.
pub fn recorded(
    cluster_scope: &ClusterScope<'_>,
    object: &AzureMachine,
    scope: ResourceScope,
    record: &Record,
) -> MachineResources {
    let (spec, name, role) = (&object.spec, vm_name(object, record), role(object));
    let count = record.get(entry::INTERFACE_COUNT).and_then(|count| count.parse::<u8>().ok());
    let interfaces = count.map_or(spec.vm.network_interfaces.len(), usize::from);
    let has_public_ip = record.get(entry::PUBLIC_IP).is_some() || spec.allocate_public_ip == Some(true);
    MachineResources {
        ssh: ssh_access(cluster_scope, &scope, role),
        public_ip: has_public_ip.then(|| PublicAddress::of(&name, Vec::new())),
        availability_set: availability_set(cluster_scope, &scope, record),
        ..MachineResources::by_name(scope, name, role, spec.vm.clone(), interfaces)
    }
}

fn vm_name(object: &AzureMachine, record: &Record) -> String {
    let named_by_id = object.spec.provider_id.rsplit('/').next().filter(|name| !name.is_empty());
    // A name with an underscore is a Flexible set's instance. CAPZ gives those no owner tag, so we could delete one.
    let in_use = named_by_id.into_iter().chain(record.get(entry::VM)).find(|name| !name.contains('_'));
    in_use.map_or_else(|| defaults::vm_name(&object.name_any(), &object.spec.vm.os_disk), str::to_owned)
}

fn role(object: &AzureMachine) -> MachineRole {
    let is_control_plane = object.labels().contains_key(keys::CONTROL_PLANE_LABEL);
    if is_control_plane { MachineRole::ControlPlane } else { MachineRole::Worker }
}

fn ssh_access(cluster_scope: &ClusterScope<'_>, scope: &ResourceScope, role: MachineRole) -> Option<SshAccess> {
    let balancer = cluster_scope.resolved.spec.network_spec.api_server_lb.as_ref()?;
    let is_public = balancer.type_ == "Public";
    let frontend = balancer.frontend_ips.iter().find(|frontend| !is_public || frontend.public_ip.is_some())?;
    (role == MachineRole::ControlPlane).then(|| SshAccess {
        balancer: scope.group.network("loadBalancers", &balancer.name),
        frontend: frontend.name.clone(),
        is_attached: is_public,
    })
}

fn availability_set_name(cluster_scope: &ClusterScope<'_>, machine: &Machine, role: MachineRole) -> Option<String> {
    let labels = machine.labels();
    let siblings = match role {
        MachineRole::ControlPlane => "control-plane",
        _ => labels.get(keys::DEPLOYMENT_NAME_LABEL).or(labels.get(keys::SET_NAME_LABEL))?,
    };
    Some(defaults::availability_set_name(&cluster_scope.cluster.name_any(), siblings))
}

fn availability_set(
    cluster_scope: &ClusterScope<'_>,
    scope: &ResourceScope,
    record: &Record,
) -> Option<AvailabilitySet> {
    Some(AvailabilitySet {
        scope: ResourceScope { tags: cluster_scope.cluster_tags(), ..scope.clone() },
        name: record.get(entry::AVAILABILITY_SET)?.to_owned(),
        fault_domains: MIN_FAULT_DOMAINS,
    })
}
