//! Deletes a machine: its deployment is stopped first, and the deployment's record goes last.

use capvmss_api::AzureMachine;
use capvmss_api::conditions::reason;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_planner::pool::{MachinePhase, NodeHealth};
use capvmss_planner::role::{RoleChange, RoleSync};
use capvmss_services::compute::LiveVm;
use capvmss_services::graph::{Finished, Graph, Waiting};
use capvmss_services::machine::MachineResources;
use capvmss_services::reconciler::{BUSY_INTERVAL, Reconciler, Service};
use capvmss_services::resources::deployments::Deployment;
use capvmss_services::resources::owned::{self, Type};
use kube::ResourceExt;
use kube::runtime::events::EventType;

use super::{describe, entry, has_existed, report};
use crate::absence::{AbsenceConfirmation, BRIEFLY, CONFIRMATION};
use crate::capi;
use crate::roles::Roles;
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError};
use crate::scope::ClusterScope;

#[derive(Default)]
pub struct Deletion {
    deployment_is_stopped: bool,
    has_seen_vm: bool,
    /// The VM has another owner. Our record is then a copy, and names that machine's disks, rule and role.
    vm_is_foreign: bool,
    deleted: Finished<()>,
    role: RoleSync,
    all_is_gone: AbsenceConfirmation,
}

impl Deletion {
    /// Ends the pass until all is gone.
    pub async fn advance(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        cluster_scope: &ClusterScope<'_>,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), ReconcileError> {
        self.all_is_gone.wait(reason::DELETING)?;
        let object = writer.object.clone();
        let (mut record, managed) = (writer.record()?, &mut ManagedEntries::default());
        let mut scope =
            cluster_scope.resource_scope(object.as_ref(), &object.spec.additional_tags, &mut record, managed);
        if has_existed(writer) {
            scope.tags = scope.tags.once_written();
        }
        let named = describe::recorded(cluster_scope, &object, scope.clone(), &record);
        let deployment = record.get(entry::DEPLOYMENT).map(|_| Deployment { machine: &named, bootstrap: None });
        if let Some(deployment) = deployment.as_ref().filter(|_| !self.deployment_is_stopped) {
            let waiting = deployment.stop(reconciler).await?.waiting_on(&deployment.id());
            ReconcileError::unless_done(waiting, reason::DELETING, "cancelling")?;
            self.deployment_is_stopped = true;
        }
        self.look_for_vm(writer, &named, reconciler, &mut record).await?;
        if self.has_seen_vm {
            await_machine(writer.ctx, &object)?;
        }

        let (mut resources, mut disks) =
            (describe::recorded(cluster_scope, &object, scope, &record), record.names(entry::DISKS));
        if self.vm_is_foreign {
            (resources.ssh, resources.availability_set, disks) = Default::default();
        }
        ReconcileError::unless_deleted(resources.removal(disks).delete(reconciler, &mut self.deleted).await?)?;
        if let Some(deployment) = deployment {
            self.remove_latecomers(&resources, reconciler).await?;
            let waiting = deployment.delete(reconciler).await?.waiting_on(&deployment.id());
            ReconcileError::unless_deleted(waiting)?;
        }
        let is_expected = self.has_seen_vm || self.vm_is_foreign || !has_existed(writer);
        if let Err(wait) = self.all_is_gone.confirm(if is_expected { BRIEFLY } else { CONFIRMATION }, reason::DELETING)
        {
            (self.has_seen_vm, self.deleted) = (false, Finished::new());
            return Err(wait);
        }
        if !self.vm_is_foreign {
            let groups = cluster_scope.resource_groups(&resources.scope.group);
            let roles = Roles { identity: &object.spec.identity, groups, reconciler };
            return roles.reconcile(writer, &mut self.role, RoleChange::Revoke, &mut record).await;
        }
        if has_existed(writer) {
            let note = format!("{} stays in Azure, as its tags name another owner", named.vm(None).id().short());
            writer.event(EventType::Warning, reason::RESOURCES_LEFT, &note).await;
        }
        Ok(())
    }

    /// A VM is deleted only after its disks are recorded. If the VM appears after this read, deleting its NIC fails,
    /// and so a later pass finds it.
    async fn look_for_vm(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        resources: &MachineResources,
        reconciler: &Reconciler<'_>,
        record: &mut Record,
    ) -> Result<(), ReconcileError> {
        if self.has_seen_vm {
            return Ok(());
        }
        let vm = resources.vm(None);
        let existing = vm.read(reconciler.arm).await.map_err(|error| error.about(&vm.id().short()))?;
        let tags = &resources.scope.tags;
        self.vm_is_foreign =
            existing.as_ref().is_some_and(|vm| tags.check_owner(vm).is_err() && !tags.are_lost_from(&vm.tags()));
        match existing.filter(|_| !self.vm_is_foreign) {
            None => _ = self.deleted.insert(vm.id(), ()),
            Some(existing) => {
                report::note_attachments(record, resources, &LiveVm::of(&existing)?);
                writer.ensure_finalizer(record).await?;
                (self.has_seen_vm, self.deleted) = (true, Finished::new());
            }
        }
        Ok(())
    }

    /// Work that a cancelled deployment had handed out can still end in a resource.
    async fn remove_latecomers(
        &mut self,
        resources: &MachineResources,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), ReconcileError> {
        let types = [Type::Vm, Type::Disk, Type::Interface, Type::PublicIp];
        let mut latecomers = owned::list(reconciler.arm, &resources.scope, &types).await?;
        latecomers.retain(|latecomer| latecomer.vm_name().is_some_and(|vm| vm.eq_ignore_ascii_case(&resources.name)));
        if latecomers.is_empty() {
            return Ok(());
        }
        (self.has_seen_vm, self.deleted) = (false, Finished::new());
        let on = latecomers.iter().map(|latecomer| latecomer.id().short()).collect();
        let mut graph = Graph::default();
        for latecomer in latecomers.into_iter().filter(|latecomer| latecomer.id() != resources.vm(None).id()) {
            graph.add(latecomer, &[]);
        }
        graph.delete(reconciler, &mut Finished::new()).await?;
        ReconcileError::unless_deleted(Some(Waiting { on, retry_after: BUSY_INTERVAL }))
    }
}

/// Ends the pass while the VM's Node may be in use. Cluster API deletes an AzureMachine only after the drain, but a
/// person can delete one at any time.
fn await_machine(ctx: &ReconcileContext<'_>, object: &AzureMachine) -> Result<(), ReconcileError> {
    let owner = capi::owner_name(object, "Machine").map(|name| ctx.get(&ctx.manager.machines, name));
    let Some(machine) = owner.transpose()?.flatten() else { return Ok(()) };
    let in_use = machine.status.node_ref.as_ref().filter(|_| machine.node_health() != NodeHealth::NotReady);
    let (Some(node), name) = (in_use, machine.name_any()) else { return Ok(()) };
    let message = match machine.phase() {
        MachinePhase::Drained => return Ok(()),
        MachinePhase::Draining => format!("the VM is deleted once Cluster API has finished with Machine {name}"),
        MachinePhase::Live => format!(
            "the VM is kept, as Machine {name} still uses it and Cluster API no longer drains its Node; run \
             kubectl drain {} in the workload cluster, and then delete the Machine",
            node.name
        ),
    };
    Err(ReconcileError::waiting(reason::DELETING, message))
}
