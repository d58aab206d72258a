//! AzureMachine: one VM with its interfaces, disks and extensions.

mod deletion;
mod describe;
mod report;

use std::time::{Duration, Instant};

use capvmss_api::conditions::reason;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::{AzureMachine, Initialization, Provisioning, VmIdentityKind, keys, validation};
use capvmss_planner::role::{RoleChange, RoleSync};
use capvmss_services::ResourceScope;
use capvmss_services::arm::{Arm, Error, Resource};
use capvmss_services::compute::{BootstrapData, LiveVm};
use capvmss_services::graph::{Finished, Waiting};
use capvmss_services::machine::MachineResources;
use capvmss_services::reconciler::{Operations, Progress, Reconciler, Service};
use capvmss_services::resources::deployments::Deployment;
use deletion::Deletion;
use kube::ResourceExt;
use serde_json::json;

use crate::azure_json::AzureJson;
use crate::node_profile::ProfileResolver;
use crate::recent::Recent;
use crate::roles::Roles;
use crate::runtime::worker::Controller;
use crate::runtime::{ObjectWriter, ReconcileError};
use crate::scope::{self, ClusterScope};
use crate::{abandon, credentials_hold};

/// Record entries from which deletion works, whatever has become of the spec.
mod entry {
    pub const VM: &str = "vm";
    pub const DISKS: &str = "disks";
    pub const INTERFACE_COUNT: &str = "interfaceCount";
    pub const PUBLIC_IP: &str = "publicIP";
    pub const AVAILABILITY_SET: &str = "availabilitySet";
    /// `started`, and then `complete`.
    pub const DEPLOYMENT: &str = "deployment";
}

const UNHEALTHY_RECHECK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct MachineController {
    azure_json: AzureJson,
    profiles: ProfileResolver,
    reconciled: Recent<MachineResources, Finished<Resource>>,
    /// When to ask about a running deployment again.
    next_poll: Option<Instant>,
    /// We have looked for a VM of the machine's name before writing anything.
    has_looked: bool,
    role: RoleSync,
    deletion: Deletion,
}

impl Controller for MachineController {
    type Kind = AzureMachine;

    async fn reconcile(&mut self, writer: &mut ObjectWriter<'_, AzureMachine>) -> Result<Duration, ReconcileError> {
        if writer.is_deleting() && !writer.has_finalizer() {
            return writer.remove_finalizer().await.map(|()| Duration::ZERO);
        }
        writer.restore_metadata().await?;
        if abandon::is_asked(writer)? {
            return abandon::leave_resources(writer, &writer.record().unwrap_or_default())
                .await
                .map(|()| Duration::ZERO);
        }
        let cluster_scope =
            ClusterScope::of(writer.ctx, writer.object.clone().as_ref()).await?.hiding_secrets_of(&writer.object.spec);
        let operations = Operations::new(writer.status.long_running_operation_states.clone());
        let reconciler = Reconciler { arm: &cluster_scope.session.arm, operations: &operations, now: writer.ctx.now };
        let outcome = if writer.is_deleting() {
            self.delete(writer, &cluster_scope, &reconciler).await
        } else {
            self.provision(writer, &cluster_scope, &reconciler).await
        };
        writer.status.long_running_operation_states = operations.to_vec();
        outcome.map(|()| self.reconciled.time_left())
    }
}

/// Whether the machine has had its VM.
fn has_existed(writer: &ObjectWriter<'_, AzureMachine>) -> bool {
    !writer.object.spec.provider_id.is_empty() || writer.status.initialization.is_some()
}

impl MachineController {
    async fn delete(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        cluster_scope: &ClusterScope<'_>,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), ReconcileError> {
        self.deletion.advance(writer, cluster_scope, reconciler).await?;
        credentials_hold::remove_finalizers(writer, &writer.record()?).await
    }

    /// Refuses a machine whose VM is someone else's before any write, and makes a restored one whole again.
    async fn claim(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        named: &MachineResources,
        arm: &Arm,
        record: &Record,
    ) -> Result<(), ReconcileError> {
        let vm = named.vm(None);
        if writer.object.spec.provider_id.is_empty() && has_existed(writer) {
            writer.patch(json!({"spec": {"providerID": vm.id().provider_id()}})).await?;
        }
        if !writer.has_finalizer() && !self.has_looked {
            let about = |error: Error| error.about(&vm.id().short());
            if let Some(existing) = vm.read(arm).await.map_err(about)? {
                named.scope.tags.check_owner(&existing).map_err(about)?;
                writer.ensure_finalizer(record).await?;
            }
            self.has_looked = true;
        }
        Ok(())
    }

    /// A machine that has no VM can take any edit: the little that was made for it is removed, and it starts again.
    async fn start_again(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        cluster_scope: &ClusterScope<'_>,
        named: &MachineResources,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), ReconcileError> {
        let is_writing = reconciler.operations.to_vec().iter().any(|it| it.name == named.name && it.type_ != "DELETE");
        if has_existed(writer) || is_writing || named.vm(None).read(reconciler.arm).await?.is_some() {
            return Ok(());
        }
        self.deletion.advance(writer, cluster_scope, reconciler).await?;
        let mut record = writer.record()?;
        validation::unfix_machine(&mut record);
        record.retain(|name| {
            ![entry::VM, entry::INTERFACE_COUNT, entry::PUBLIC_IP, entry::AVAILABILITY_SET, entry::DEPLOYMENT]
                .contains(&name)
        });
        writer.ensure_finalizer(&record).await?;
        reconciler.operations.clear();
        *self = Self::default();
        Err(ReconcileError::Requeue)
    }

    async fn provision(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        cluster_scope: &ClusterScope<'_>,
        reconciler: &Reconciler<'_>,
    ) -> Result<(), ReconcileError> {
        let ctx = writer.ctx;
        let object = writer.object.clone();
        let machine = scope::owner(ctx, &ctx.manager.machines, object.as_ref())?;
        let (mut record, mut managed) = (writer.record()?, ManagedEntries::default());
        let mut scope =
            cluster_scope.resource_scope(object.as_ref(), &object.spec.additional_tags, &mut record, &mut managed);
        if has_existed(writer) {
            scope.tags = scope.tags.once_written();
        }
        let named = describe::recorded(cluster_scope, &object, scope.clone(), &record);
        self.claim(writer, &named, reconciler.arm, &record).await?;
        let object = writer.object.clone();
        let described =
            describe::desired(cluster_scope, &object, &machine, scope, &mut self.profiles, &mut record).await;
        if matches!(&described, Err(ReconcileError::Refused(problems)) if problems.reason() == reason::IMMUTABLE_FIELD)
        {
            self.start_again(writer, cluster_scope, &named, reconciler).await?;
        }
        let mut resources = described?;
        self.deletion = Deletion::default();
        if let Some(set) = &mut resources.availability_set {
            let dropped =
                managed.track(&mut record, "tags/availabilitySet", cluster_scope.resolved.spec.additional_tags.keys());
            set.scope.tags = set.scope.tags.with_given(&Default::default(), dropped);
        }
        writer.set_spec_accepted(validation::unused_in_machine(&object.spec, &cluster_scope.resolved).into_result());
        if !object.annotations().contains_key(keys::CLONED_FROM_NAME) {
            self.azure_json.ensure(cluster_scope, object.as_ref(), &object.spec.identity).await?;
        }

        let mut bootstrap = None;
        if object.spec.provider_id.is_empty() {
            cluster_scope.require_infrastructure()?;
            bootstrap = Some(scope::bootstrap_data(ctx, &machine.spec.bootstrap.data_secret_name).await?);
        }
        cluster_scope.secure(writer, &mut record).await?;
        if object.spec.provisioning == Some(Provisioning::Deployment)
            && record.get(entry::DEPLOYMENT) != Some("complete")
        {
            self.deploy(writer, &resources, bootstrap.as_ref(), reconciler, &mut record).await?;
        }
        writer.ensure_finalizer(&record).await?;
        // That the VM has come to exist is no reason to read all again.
        let inputs = MachineResources {
            scope: ResourceScope { tags: resources.scope.tags.once_written(), ..resources.scope.clone() },
            ..resources.clone()
        };
        let finished = self.reconciled.for_inputs(inputs, ctx.manager.options.until_resync());
        let outcome = resources.graph(bootstrap.as_ref()).reconcile(reconciler, finished).await;
        report::machine(writer, &resources, finished, &mut record).await?;
        let vm = finished.get(&resources.vm(None).id()).map(LiveVm::of).transpose()?;
        ReconcileError::unless_provisioned(outcome.inspect_err(|_| self.reconciled.forget())?)?;
        if let Some(vm) = vm.as_ref().filter(|_| object.spec.identity.identity == VmIdentityKind::SystemAssigned) {
            let groups = cluster_scope.resource_groups(&resources.scope.group);
            let roles = Roles { identity: &object.spec.identity, groups, reconciler };
            let grant = RoleChange::Grant { principal: self.principal_of(vm)?, role: roles.digest() };
            roles.reconcile(writer, &mut self.role, grant, &mut record).await?;
        }
        managed.settle(&mut record);
        writer.ensure_finalizer(&record).await?;
        writer.status.ready = Some(true);
        writer.status.initialization = Some(Initialization { provisioned: Some(true) });

        let Some(trouble) = vm.as_ref().and_then(LiveVm::trouble) else { return Ok(()) };
        self.reconciled.forget();
        Err(ReconcileError::waiting(&trouble.code, trouble.to_string()).no_later_than(UNHEALTHY_RECHECK))
    }

    /// Ends the pass until the deployment has made everything. From then on the machine is like any other.
    async fn deploy(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureMachine>,
        machine: &MachineResources,
        bootstrap: Option<&BootstrapData>,
        reconciler: &Reconciler<'_>,
        record: &mut Record,
    ) -> Result<(), ReconcileError> {
        let deployment = Deployment { machine, bootstrap };
        if record.get(entry::DEPLOYMENT).is_none() {
            // Without the right to read it, we could never show that it has stopped, and the deletion would hang.
            deployment.read(reconciler.arm).await.map_err(|error| error.about(&deployment.id().short()))?;
            record.set(entry::DEPLOYMENT, "started");
        }
        writer.ensure_finalizer(record).await?;
        if self.next_poll.is_none_or(|due| due <= Instant::now()) {
            let outcome = deployment.run(reconciler).await;
            match outcome {
                Ok(Progress::Done(())) => {
                    record.set(entry::DEPLOYMENT, "complete");
                    return Ok(());
                }
                Ok(Progress::Pending { retry_after }) => self.next_poll = Some(Instant::now() + retry_after),
                Err(_) => {}
            }
            let reported = report::deployment(writer, machine, outcome.is_ok(), reconciler.arm, record).await;
            outcome?;
            reported?;
        }
        let retry_after = self.next_poll.map(|due| due.saturating_duration_since(Instant::now())).unwrap_or_default();
        ReconcileError::unless_provisioned(Some(Waiting { on: vec![deployment.id().short()], retry_after }))
    }

    fn principal_of(&mut self, vm: &LiveVm) -> Result<String, ReconcileError> {
        vm.principal().map(str::to_owned).ok_or_else(|| {
            self.reconciled.forget();
            let message = "Azure shows no system-assigned identity on the VM; if it was removed, replace the Machine";
            ReconcileError::waiting(reason::PROVISIONING, message).no_later_than(UNHEALTHY_RECHECK)
        })
    }
}
