//! AzureMachinePool: a scale set, and a pool machine for each of its instances.

mod azure_view;
mod desired;
mod execute;
mod members;
mod report;
mod retry;

use std::sync::Arc;
use std::time::Duration;

use azure_view::AzureView;
use capvmss_api::record::Ledger;
use capvmss_api::{AzureMachinePool, keys};
use capvmss_planner::pool::{self as planner, Action, Plan};
use capvmss_services::reconciler::{Operations, Reconciler};
use capvmss_services::resources::scale_set::{Model, ScaleSet, Work};
use desired::Desired;
use kube::ResourceExt;
use members::Members;

use crate::azure_json::AzureJson;
use crate::capi::{self, MachinePool};
use crate::node_profile::ProfileResolver;
use crate::runtime::worker::Controller;
use crate::runtime::{Pass, Stop, Subject};
use crate::scope::{Scope, no_owner};

#[derive(Default)]
pub struct PoolController {
    azure_json: AzureJson,
    profiles: ProfileResolver,
    view: AzureView,
}

/// What the steps of one pass share.
struct PoolPass<'a> {
    pass: &'a Pass<'a>,
    scope: &'a Scope,
    pool: Arc<AzureMachinePool>,
    /// `None` only while the pool is being deleted.
    machine_pool: Option<Arc<MachinePool>>,
    set: ScaleSet<'a>,
    reconciler: Reconciler<'a>,
}

impl Controller for PoolController {
    type Kind = AzureMachinePool;

    async fn reconcile(
        &mut self,
        pass: &Pass<'_>,
        subject: &mut Subject<'_, AzureMachinePool>,
    ) -> Result<Duration, Stop> {
        if subject.is_deleting() && !subject.has_finalizer(keys::POOL_FINALIZER) {
            return subject.release(keys::POOL_FINALIZER).await.map(|()| Duration::ZERO);
        }
        "AzureMachinePoolMachine".clone_into(&mut subject.status.infrastructure_machine_kind);
        let pool = subject.object.clone();
        let scope = Scope::of(pass, pool.as_ref()).await?;
        let mut machine_pool = None;
        if !subject.is_deleting() {
            let owner =
                capi::owner_name(pool.as_ref(), "MachinePool").map(|name| pass.get(&pass.context.machine_pools, name));
            machine_pool = Some(owner.transpose()?.flatten().ok_or_else(no_owner("MachinePool"))?);
        }
        let (mut record, mut ledger) = (subject.record()?, Ledger::default());
        let home = scope.home(pool.as_ref(), &pool.spec.additional_tags, &mut record, &mut ledger);
        let name = pool.name_any();
        let operations = Operations::new(subject.status.long_running_operation_states.clone());
        let reconciler = Reconciler { arm: &scope.session.arm, operations: &operations, now: pass.now };
        let this = PoolPass {
            pass,
            scope: &scope,
            pool,
            machine_pool,
            set: ScaleSet { home: &home, name: &name },
            reconciler,
        };

        let outcome = self.converge(&this, subject, Desired::new(record, ledger)).await;
        subject.status.long_running_operation_states = operations.to_vec();
        outcome
    }
}

impl PoolController {
    async fn converge(
        &mut self,
        this: &PoolPass<'_>,
        subject: &mut Subject<'_, AzureMachinePool>,
        mut desired: Desired,
    ) -> Result<Duration, Stop> {
        let mut members = Members::read(this, false).await?;
        // The finalizer comes with the first write, so without it there is nothing to look after.
        let is_claimed = subject.has_finalizer(keys::POOL_FINALIZER);
        if is_claimed {
            self.view.look_if_due(this, &members).await;
        }
        if let Some(machine_pool) = &this.machine_pool {
            self.resolve(this, subject, machine_pool, &mut desired).await;
        }
        if !is_claimed {
            desired.model.as_ref().map_err(Stop::clone)?;
            subject.claim(keys::POOL_FINALIZER, &desired.record).await?;
            self.view.look_if_due(this, &members).await;
        }
        self.view.require_reading()?;
        self.view.note_wish(&desired.spec(this));

        let mut plan = self.plan(this, &desired, &members);
        self.view.require_fresh_for(this, &plan)?;
        if plan.actions.iter().any(Action::needs_fresh_kubernetes)
            || (subject.is_deleting() && self.view.observed().is_none())
        {
            // In this order: an autoscaler marks its victim before it lowers the replica count.
            this.pass.confirm(&this.pass.context.clusters, &this.scope.cluster).await?;
            this.pass.confirm(&this.pass.context.pools, &subject.object).await?;
            if let Some(machine_pool) = &this.machine_pool {
                this.pass.confirm(&this.pass.context.machine_pools, machine_pool).await?;
            }
            members = Members::read(this, true).await?;
            plan = self.plan(this, &desired, &members);
            self.view.require_fresh_for(this, &plan)?;
        }
        if desired.model.is_ok() {
            subject.claim(keys::POOL_FINALIZER, &desired.record).await?;
        }
        let executed = execute::execute(this, &mut self.view, &desired, &members, &plan).await;

        if subject.is_deleting() && self.view.observed().is_none() && members.is_empty() && plan.is_settled() {
            return subject.release(keys::POOL_FINALIZER).await.map(|()| Duration::ZERO);
        }
        report::instances(this, subject, &self.view, &desired, &members).await?;
        executed?;
        let next_look = self.view.schedule(this, &plan);
        report::outcome(this, &self.view, &desired, &members, &plan, next_look)?;
        desired.ledger.settle(&mut desired.record);
        subject.claim(keys::POOL_FINALIZER, &desired.record).await?;
        Ok(next_look)
    }

    /// A spec that cannot be used stops new instances, while those that exist are still looked after.
    async fn resolve(
        &mut self,
        this: &PoolPass<'_>,
        subject: &mut Subject<'_, AzureMachinePool>,
        machine_pool: &MachinePool,
        desired: &mut Desired,
    ) {
        let secret = async {
            this.scope.unsupported().into_result()?;
            self.azure_json.ensure(this.pass, this.scope, this.pool.as_ref(), &this.pool.spec.identity).await
        };
        let secret = secret.await;
        let model = desired.resolve(this, machine_pool, &mut self.profiles, self.view.observed()).await;
        match &model {
            Ok(_) => subject.judge(Ok(())),
            Err(Stop::Refused(problems)) => subject.judge(Err(problems.clone())),
            Err(_) => {}
        }
        desired.model = model.and_then(|model| secret.and(Desired::usable(this, machine_pool, model)));
    }

    fn plan(&mut self, this: &PoolPass<'_>, desired: &Desired, members: &Members) -> Plan {
        let model: Option<&Model> = desired.model.as_ref().ok();
        let observation = self.view.observation(this, model, members);
        let seed =
            this.pool.metadata.creation_timestamp.as_ref().map_or(0, |created| created.0.as_second().cast_unsigned());
        let mut plan = planner::plan(&desired.spec(this), &observation, this.pass.now, seed);
        self.view.hold_back(&mut plan);
        plan
    }
}

/// Which of a set's two kinds of operation an action starts.
fn work_of(action: &Action) -> Option<Work> {
    match action {
        Action::DeleteInstances { .. } => Some(Work::Instances),
        action => action.writes_to_azure().then_some(Work::Set),
    }
}
