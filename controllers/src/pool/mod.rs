//! AzureMachinePool: a scale set, and a pool machine for each of its instances.
//!
//! The loop and all its decisions are in [`capvmss_planner::pool`]. This module gives the loop Azure and Kubernetes.

mod bootstrap;
mod desired;
mod environment;
mod execute;
mod observe;
mod placed;
mod pool_machines;
mod resolver;
mod status;

use std::sync::Arc;
use std::time::Duration;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::defaults::scale_set_name;
use capvmss_api::record::ManagedEntries;
use capvmss_api::{AzureMachinePool, OrchestrationMode, keys};
use capvmss_planner::model;
use capvmss_planner::pool::{self as planner, Memory, Readiness};
use capvmss_services::compute::scalesets::ScaleSet;
use capvmss_services::reconciler::{Operations, Reconciler};
use capvmss_services::resources::owned;
use environment::{Caches, PoolEnvironment};
use kube::ResourceExt;
use kube::runtime::events::EventType;

use crate::capi::{self, MachinePool};
use crate::region::Region;
use crate::roles::Roles;
use crate::runtime::worker::Controller;
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError};
use crate::scope::{self, ClusterScope};
use crate::{abandon, credentials_hold};

/// A pass over a large pool is slow, so changes to its Machines are left to pile up for this long per instance.
const DEBOUNCE_PER_INSTANCE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct PoolController {
    /// `None` until the first pass has taken up the stored clocks.
    memory: Option<Memory>,
    caches: Caches,
}

/// The pool as a pass finds it, and the handles on its resources. Nothing here changes during the pass.
struct Pool<'a> {
    ctx: &'a ReconcileContext<'a>,
    cluster_scope: &'a ClusterScope<'a>,
    object: Arc<AzureMachinePool>,
    /// Its owner, which may refer to another pool by now. `None` only while the pool is being deleted.
    machine_pool: Option<Arc<MachinePool>>,
    set: ScaleSet<'a>,
    reconciler: Reconciler<'a>,
    region: Arc<Region>,
}

impl Controller for PoolController {
    type Kind = AzureMachinePool;

    fn debounce(&self) -> Duration {
        DEBOUNCE_PER_INSTANCE * self.memory.as_ref().map_or(0, |memory| memory.inventory().instances.len() as u32)
    }

    async fn reconcile(&mut self, writer: &mut ObjectWriter<'_, AzureMachinePool>) -> Result<Duration, ReconcileError> {
        let ctx = writer.ctx;
        if writer.is_deleting() && !writer.has_finalizer() {
            return writer.remove_finalizer().await.map(|()| Duration::ZERO);
        }
        writer.restore_metadata().await?;
        if abandon::is_asked(writer)? {
            let label = keys::label_value(&writer.object.name_any());
            for pool_machine in ctx.labelled(&ctx.manager.pool_machines, &label, true).await? {
                crate::pool_machine::delete(ctx.manager, &pool_machine).await?;
            }
            return abandon::leave_resources(writer, &writer.record().unwrap_or_default())
                .await
                .map(|()| Duration::ZERO);
        }
        "AzureMachinePoolMachine".clone_into(&mut writer.status.infrastructure_machine_kind);
        let object = writer.object.clone();
        let cluster_scope = &ClusterScope::of(ctx, object.as_ref()).await?.hiding_secrets_of(&object.spec.template);
        let machine_pool = scope::owner(ctx, &ctx.manager.machine_pools, object.as_ref());
        let machine_pool = if writer.is_deleting() { machine_pool.ok() } else { Some(machine_pool?) };
        if let Some(paused) = machine_pool.as_ref().filter(|it| capi::is_paused(it.as_ref())) {
            return Err(ReconcileError::Paused(format!("MachinePool {}", paused.name_any())));
        }
        let session = &cluster_scope.session;
        let memory =
            self.memory.get_or_insert_with(|| Memory::resume(&writer.status.clocks.clone().unwrap_or_default()));
        if conditions::find(&writer.status.conditions, conditions::PAUSED).is_some_and(Condition::is_true) {
            memory.note_end_of_pause(ctx.now);
        }
        if self.caches.login.replace(session.login.clone()).as_ref() != Some(&session.login) {
            memory.note_new_credentials();
        }

        let (mut record, mut managed, mut name) = (writer.record()?, ManagedEntries::default(), String::new());
        let spec = &object.spec;
        let tags = &model::usable_tags(spec, &cluster_scope.resolved, &record);
        let mut scope = cluster_scope.resource_scope(object.as_ref(), tags, &mut record, &mut managed);
        if has_existed(&object) {
            scope.tags = scope.tags.once_written();
        }
        let scope = &scope;
        record.keep("scaleSet", &mut name, || scale_set_name(&object.name_any(), &spec.template.vm.os_disk));
        let flexible = spec.orchestration_mode == OrchestrationMode::Flexible;
        let set = ScaleSet { scope, name: &name, flexible, placed: spec.placement.is_some() };
        let operations = &Operations::new(writer.status.long_running_operation_states.clone());
        let reconciler = Reconciler { arm: &session.arm, operations, now: ctx.now };
        let cluster = &cluster_scope.resolved.spec;
        let region = ctx.manager.regions.of(&session.arm, &cluster.subscription_id, &cluster.location);
        let pool = Pool { ctx, cluster_scope, object, machine_pool, set, reconciler, region };

        let mut env = PoolEnvironment::new(&pool, writer, &mut self.caches, record, managed);
        let outcome = converge(&mut env, memory, operations).await;
        writer.status.clocks = Some(memory.clocks()).filter(|clocks| *clocks != Default::default());
        writer.status.long_running_operation_states = operations.to_vec();
        outcome
    }
}

impl Pool<'_> {
    fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    fn roles(&self) -> Roles<'_> {
        let groups = self.cluster_scope.resource_groups(&self.set.scope.group);
        Roles { identity: &self.object.spec.identity, groups, reconciler: &self.reconciler }
    }
}

/// Whether the pool has had its scale set.
fn has_existed(pool: &AzureMachinePool) -> bool {
    !pool.spec.provider_id.is_empty() || pool.status.as_ref().is_some_and(|status| status.initialization.is_some())
}

/// Runs the loop once, and reports how the pool stands.
async fn converge(
    env: &mut PoolEnvironment<'_, '_>,
    memory: &mut Memory,
    operations: &Operations,
) -> Result<Duration, ReconcileError> {
    let pass = planner::reconcile(env, memory).await?;
    operations.retain(|it| !owned::is_service(&it.service_name) || memory.is_sweeping(&it.name));
    if let Some(rollouts) = &env.pool.ctx.manager.rollouts {
        rollouts.note(env.pool.ctx.namespace, &pass.input, memory);
    }
    if !pass.may_defer_resync() {
        env.pool.ctx.defer_resync_to(None);
    }
    if pass.leaves_set {
        let note = format!("{} stays in Azure, as its tags name another owner", env.pool.set.id().short());
        env.writer.event(EventType::Warning, reason::RESOURCES_LEFT, &note).await;
    }
    if pass.is_finished {
        credentials_hold::remove_finalizers(env.writer, &env.desired.record).await?;
        return Ok(Duration::ZERO);
    }
    let (report, retry_after) = (pass.report(memory), pass.requeue_after);
    env.write_status(&report).await?;
    let unsettled = pass.failure.clone().or_else(|| match report.readiness() {
        Readiness::Ready => None,
        Readiness::Failed(error) => Some(ReconcileError::AzureUntil { error, retry_after }),
        Readiness::NoModel => env.model().err(),
        Readiness::Waiting(progress) => Some(ReconcileError::in_progress(progress, retry_after)),
    });
    unsettled.map_or(Ok(()), |error| Err(error.no_later_than(retry_after)))?;
    env.desired.managed.settle(&mut env.desired.record);
    env.writer.ensure_finalizer(&env.desired.record).await?;
    Ok(retry_after)
}
