//! AzureMachine: one VM with its interfaces, disks and extensions.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::defaults::VmKind;
use capvmss_api::record::{Ledger, Record};
use capvmss_api::validation::{self, unsupported};
use capvmss_api::*;
use capvmss_services::arm::Resource;
use capvmss_services::graph::Finished;
use capvmss_services::machine::{ApiServerPool, MachineResources};
use capvmss_services::reconciler::{Operations, Reconciler, Service};
use capvmss_services::resources::{Home, NodeProfile, instance, interface};
use kube::ResourceExt;
use serde_json::json;

use crate::azure_json::AzureJson;
use crate::capi::{self, Machine};
use crate::node_profile::{NodeRequest, ProfileResolver};
use crate::recent::Recent;
use crate::runtime::worker::Controller;
use crate::runtime::{Pass, Stop, Subject};
use crate::scope::{self, Scope, no_owner};

/// Record entries from which deletion works, whatever has become of the spec.
const DISKS: &str = "disks";
const INTERFACE_COUNT: &str = "interfaceCount";
const UNHEALTHY_RECHECK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct MachineController {
    azure_json: AzureJson,
    profiles: ProfileResolver,
    reconciled: Recent<MachineResources, Finished<Resource>>,
    /// `None` until the VM's disks are recorded.
    deleted: Option<Finished<()>>,
}

impl Controller for MachineController {
    type Kind = AzureMachine;

    async fn reconcile(&mut self, pass: &Pass<'_>, subject: &mut Subject<'_, AzureMachine>) -> Result<Duration, Stop> {
        if subject.is_deleting() && !subject.has_finalizer(keys::MACHINE_FINALIZER) {
            return subject.release(keys::MACHINE_FINALIZER).await.map(|()| Duration::ZERO);
        }
        let scope = Scope::of(pass, subject.object.clone().as_ref()).await?;
        let operations = Operations::new(subject.status.long_running_operation_states.clone());
        let reconciler = Reconciler { arm: &scope.session.arm, operations: &operations, now: pass.now };
        let outcome = if subject.is_deleting() {
            self.delete(subject, &scope, &reconciler).await
        } else {
            self.provision(pass, subject, &scope, &reconciler).await
        };
        subject.status.long_running_operation_states = operations.to_vec();
        outcome.map(|()| self.reconciled.time_left())
    }
}

impl MachineController {
    async fn provision(
        &mut self,
        pass: &Pass<'_>,
        subject: &mut Subject<'_, AzureMachine>,
        scope: &Scope,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), Stop> {
        let object = subject.object.clone();
        let owner = capi::owner_name(object.as_ref(), "Machine").map(|name| pass.get(&pass.context.machines, name));
        let machine = owner.transpose()?.flatten().ok_or_else(no_owner("Machine"))?;
        let (mut record, mut ledger) = (subject.record()?, Ledger::default());
        let home = scope.home(object.as_ref(), &object.spec.additional_tags, &mut record, &mut ledger);
        let resources = self.resolve(pass, scope, &object, &machine, home, &mut record).await?;
        subject.judge(Ok(()));
        if !object.annotations().contains_key(keys::CLONED_FROM_NAME) {
            self.azure_json.ensure(pass, scope, object.as_ref(), &object.spec.identity).await?;
        }

        let mut bootstrap = None;
        if object.spec.provider_id.is_empty() {
            scope.require_infrastructure()?;
            bootstrap = Some(scope::bootstrap_data(pass, &machine.spec.bootstrap.data_secret_name).await?);
        }
        subject.claim(keys::MACHINE_FINALIZER, &record).await?;
        let finished = self.reconciled.for_inputs(resources.clone(), pass.context.options.sync_period);
        let outcome = resources.graph(bootstrap.as_ref()).reconcile(reconciler, finished).await;
        let trouble = report_vm(subject, &resources, finished, &mut record).await?;
        Stop::unless_done(outcome.inspect_err(|_| self.reconciled.forget())?, reason::PROVISIONING, "working on")?;
        ledger.settle(&mut record);
        subject.claim(keys::MACHINE_FINALIZER, &record).await?;
        subject.status.ready = Some(true);
        subject.status.initialization = Some(Initialization { provisioned: Some(true) });

        let Some(trouble) = trouble else { return Ok(()) };
        self.reconciled.forget();
        Err(Stop::Waiting {
            reason: trouble.code.clone(),
            message: trouble.to_string(),
            retry_after: Some(UNHEALTHY_RECHECK),
        })
    }

    async fn resolve(
        &mut self,
        pass: &Pass<'_>,
        scope: &Scope,
        object: &AzureMachine,
        machine: &Machine,
        home: Home,
        record: &mut Record,
    ) -> Result<MachineResources, Stop> {
        let spec = &object.spec;
        let mut problems = unsupported::in_machine("spec", spec);
        problems.extend(scope.unsupported());
        problems.extend(validation::machine(&object.name_any(), spec, &scope.resolved));
        problems.into_result()?;

        let zones = [
            ("Machine spec.failureDomain", &machine.spec.failure_domain),
            ("spec.failureDomain", &spec.failure_domain),
        ];
        let (zones_field, zone) = zones.into_iter().find(|(_, zone)| !zone.is_empty()).unzip();
        let request = NodeRequest {
            kind: if is_control_plane(object) { VmKind::ControlPlane } else { VmKind::Worker },
            vm: &spec.vm,
            identity: &spec.identity,
            kubernetes_version: &machine.spec.version,
            annotations: object.annotations(),
            zones: zone.map_or(&[], std::slice::from_ref),
            zones_field: zones_field.unwrap_or("Machine spec.failureDomain"),
            exists: !spec.provider_id.is_empty(),
        };
        let profile = self.profiles.resolve(pass, scope, &request, record).await?;
        let resolved = AzureMachineSpec {
            vm: profile.vm.clone(),
            failure_domain: zone.cloned().unwrap_or_default(),
            ..spec.clone()
        };
        validation::machine_unchanged(spec, &resolved, record).into_result()?;
        record.set(INTERFACE_COUNT, profile.vm.network_interfaces.len().to_string());
        Ok(resources(scope, object, home, profile, zone.cloned()))
    }

    /// Needs neither the Machine, the bootstrap data, the size nor a valid spec.
    async fn delete(
        &mut self,
        subject: &mut Subject<'_, AzureMachine>,
        scope: &Scope,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), Stop> {
        let object = subject.object.clone();
        let mut record = subject.record()?;
        let home = scope.home(object.as_ref(), &object.spec.additional_tags, &mut record, &mut Ledger::default());
        let mut vm = object.spec.vm.clone();
        let count = record.get(INTERFACE_COUNT).and_then(|count| count.parse::<u8>().ok());
        vm.network_interfaces
            .resize_with(count.map_or(vm.network_interfaces.len(), usize::from).max(1), NetworkInterface::default);
        let profile = NodeProfile { vm, identity: object.spec.identity.clone(), vnet: scope.vnet(), arm64: false };
        let resources = resources(scope, &object, home, profile, None);

        if self.deleted.is_none() {
            let vm = resources.vm(None);
            let existing = vm.read(reconciler.arm).await.map_err(|error| error.about(&vm.id().short()))?;
            if let Some(existing) = existing.filter(|existing| resources.home.tags.check_owner(existing).is_ok()) {
                record_disks(&mut record, vm.own_disks(&existing));
                subject.claim(keys::MACHINE_FINALIZER, &record).await?;
            }
        }
        let waiting =
            resources.removal(record.names(DISKS)).delete(reconciler, self.deleted.get_or_insert_default()).await?;
        Stop::unless_done(waiting, reason::DELETING, "deleting")?;
        subject.release(keys::MACHINE_FINALIZER).await
    }
}

fn is_control_plane(object: &AzureMachine) -> bool {
    object.labels().contains_key(keys::CONTROL_PLANE_LABEL)
}

fn resources(
    scope: &Scope,
    object: &AzureMachine,
    home: Home,
    profile: NodeProfile,
    zone: Option<String>,
) -> MachineResources {
    let spec = &object.spec;
    let balancer = scope.resolved.spec.network_spec.api_server_lb.as_ref().filter(|_| is_control_plane(object));
    let api_server = balancer.and_then(|balancer| {
        Some(ApiServerPool {
            balancer: home.group.network("loadBalancers", &balancer.name),
            frontend: balancer.frontend_ips.first()?.name.clone(),
            backend_pool: balancer.backend_pool.name.clone(),
        })
    });
    let named_by_id = spec.provider_id.rsplit('/').next().filter(|name| !name.is_empty());
    MachineResources {
        name: named_by_id.map_or_else(|| object.name_any(), str::to_owned),
        home,
        profile,
        zone,
        is_control_plane: is_control_plane(object),
        api_server,
        ip_forwarding: spec.enable_ip_forwarding == Some(true),
        dns_servers: spec.dns_servers.clone(),
        allow_extensions: spec.disable_extension_operations != Some(true),
    }
}

/// Disks carry no tags, so only this record shows that they are ours once the VM is gone.
fn record_disks(record: &mut Record, attached: Vec<String>) {
    let mut disks = record.names(DISKS);
    disks.extend(attached);
    record.set_names(DISKS, &disks);
}

/// Reports the VM as soon as it exists. Returns why it does not run, if it does not.
async fn report_vm(
    subject: &mut Subject<'_, AzureMachine>,
    resources: &MachineResources,
    finished: &Finished<Resource>,
    record: &mut Record,
) -> Result<Option<capvmss_services::arm::Error>, Stop> {
    let vm = resources.vm(None);
    let Some(existing) = finished.get(&vm.id()) else { return Ok(None) };
    record_disks(record, vm.own_disks(existing));
    subject.claim(keys::MACHINE_FINALIZER, record).await?;
    if subject.object.spec.provider_id.is_empty() {
        subject.patch(json!({"spec": {"providerID": vm.id().provider_id()}})).await?;
    }
    let address = |type_: &str, address: String| MachineAddress { type_: type_.to_owned(), address };
    let private = vm.interfaces.iter().filter_map(|id| finished.get(id)).flat_map(interface::private_addresses);
    let status = &mut subject.status;
    status.addresses = vec![address("InternalDNS", resources.name.clone())];
    // Cluster API takes no more than 256.
    status.addresses.extend(private.take(255).map(|ip| address("InternalIP", ip)));
    status.failure_domain = existing.zones().into_iter().next().unwrap_or_default();
    status.interruptible = (existing.text("/properties/priority") == "Spot").then_some(true);
    existing.provisioning_state().clone_into(&mut status.vm_state);
    Ok(instance::trouble(existing))
}
