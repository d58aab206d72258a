//! AzureMachinePool: a scale set, and a pool machine for each of its instances.
//!
//! The loop and its decisions are in [`capvmss_planner::pool`]. This module gives the loop Azure and Kubernetes.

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
use capvmss_api::{AzureMachinePool, OrchestrationMode, VmIdentityKind, keys};
use capvmss_planner::model;
use capvmss_planner::pool::{self as planner, Memory, Report};
use capvmss_services::compute::LiveSet;
use capvmss_services::compute::scalesets::ScaleSet;
use capvmss_services::credentials::Login;
use capvmss_services::reconciler::{Operations, Reconciler};
use capvmss_services::resources::owned;
use environment::{Caches, PoolEnvironment};
use kube::ResourceExt;
use kube::runtime::events::EventType;

use crate::capi::{self, MachinePool};
use crate::region::Region;
use crate::roles::{Grantee, Roles};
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
    roles: Roles,
    login: Option<Login>,
}

/// The pool as a pass finds it, and the handles on its resources. Nothing here changes during the pass.
struct Pool<'a> {
    ctx: &'a ReconcileContext<'a>,
    cluster_scope: &'a ClusterScope,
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

    async fn reconcile(
        &mut self,
        ctx: &ReconcileContext<'_>,
        writer: &mut ObjectWriter<'_, AzureMachinePool>,
    ) -> Result<Duration, ReconcileError> {
        if writer.is_deleting() && !writer.has_finalizer() {
            return writer.remove_finalizer().await.map(|()| Duration::ZERO);
        }
        writer.restore_metadata().await?;
        if abandon::is_asked(ctx, writer)? {
            let label = keys::label_value(&writer.object.name_any());
            for pool_machine in ctx.labelled(&ctx.manager.pool_machines, &label, true).await? {
                crate::pool_machine::delete(ctx.manager, &pool_machine).await?;
            }
            return abandon::leave_resources(ctx, writer, &writer.record().unwrap_or_default())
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
        if machine_pool.as_ref().is_some_and(|pool| pool.is_scaled_outside()) {
            // An external autoscaler's new Nodes take no Pods until we list them, so never defer this refresh.
            ctx.defer_resync_to(None);
        }
        let session = &cluster_scope.session;
        let memory =
            self.memory.get_or_insert_with(|| Memory::resume(&writer.status.clocks.clone().unwrap_or_default()));
        if conditions::find(&writer.status.conditions, conditions::PAUSED).is_some_and(Condition::is_true) {
            memory.note_end_of_pause(ctx.now);
        }
        if self.login.replace(session.login.clone()).as_ref() != Some(&session.login) {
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
        let outcome = converge(&mut env, memory, &mut self.roles, operations).await;
        writer.status.clocks = Some(memory.clocks()).filter(|clocks| *clocks != Default::default());
        writer.status.long_running_operation_states = operations.to_vec();
        outcome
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
    roles: &mut Roles,
    operations: &Operations,
) -> Result<Duration, ReconcileError> {
    let pass = planner::reconcile(env, memory).await?;
    operations.retain(|it| !owned::is_service(&it.service_name) || memory.is_sweeping(&it.name));
    if let Some(rollouts) = &env.pool.ctx.manager.rollouts {
        rollouts.note(env.pool.ctx.namespace, &pass.input, memory);
    }
    // If the set is another pool's, our record is a copy, and names that pool's role assignments.
    let granted = if memory.set_is_foreign { Ok(()) } else { grant_roles(env, roles).await };
    if pass.is_finished {
        granted?;
        if memory.set_is_foreign && has_existed(&env.pool.object) {
            let note = format!("{} stays in Azure, as its tags name another owner", env.pool.set.id().short());
            env.writer.event(EventType::Warning, reason::RESOURCES_LEFT, &note).await;
        }
        return credentials_hold::remove_finalizers(env.pool.ctx, env.writer, &env.desired.record)
            .await
            .map(|()| Duration::ZERO);
    }
    env.write_status(&Report { input: &pass.input, plan: &pass.plan, memory }).await?;
    pass.failure.clone().map_or(granted, Err).map_err(|error| error.no_later_than(pass.requeue_after))?;
    status::readiness(&env.desired, memory, &pass)?;
    env.desired.managed.settle(&mut env.desired.record);
    env.writer.ensure_finalizer(&env.desired.record).await?;
    Ok(pass.requeue_after)
}

async fn grant_roles(env: &mut PoolEnvironment<'_, '_>, roles: &mut Roles) -> Result<(), ReconcileError> {
    let PoolEnvironment { pool, writer, desired, caches, .. } = env;
    let (identity, is_deleting) = (&pool.object.spec.identity, writer.is_deleting());
    let grantee = match caches.live.as_ref().and_then(LiveSet::principal) {
        _ if (desired.model.is_err() || desired.refusal.is_some()) && !is_deleting => return Ok(()),
        None => None,
        Some(principal) if identity.identity == VmIdentityKind::SystemAssigned && !is_deleting => {
            let groups = pool.cluster_scope.resource_groups(&pool.set.scope.group);
            Some(Grantee { identity: identity.clone(), principal: principal.to_owned(), groups })
        }
        // Nodes keep their rights for as long as they have the identity.
        Some(_) => return Ok(()),
    };
    roles.reconcile(pool.ctx, writer, &pool.reconciler, grantee, &mut desired.record).await
}
