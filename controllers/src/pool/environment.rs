//! The loop's way to Azure and Kubernetes.

use capvmss_api::AzureMachinePool;
use capvmss_api::azure::{Instance, Operation};
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_planner::pool::{
    Commit, Environment, Freshness, Input, Inventory, Listing, Objects, Outcome, Plan, Step, Timeouts, VmCall,
};
use capvmss_services::arm::Error;
use capvmss_services::compute::LiveSet;
use capvmss_services::compute::scalesets::Listed;
use capvmss_services::credentials::Login;
use capvmss_services::reconciler::{Ending, Progress};
use capvmss_services::resources::owned::Owned;
use futures::future::join_all;
use jiff::Timestamp;

use super::Pool;
use super::desired::Desired;
use super::observe::Members;
use super::resolver::Resolver;
use crate::runtime::{ObjectWriter, ReconcileError};

/// Replies that are kept between passes to save calls. The planner's own state is its `Memory`.
#[derive(Default)]
pub(super) struct Caches {
    /// The scale set as it was last read. Requests are built on it.
    pub live: Option<LiveSet>,
    pub resolver: Resolver,
    /// The credentials of the last pass. They hold secrets, and so are no part of the memory.
    pub login: Option<Login>,
}

pub(super) struct PoolEnvironment<'a, 'w> {
    pub pool: &'a Pool<'a>,
    pub writer: &'a mut ObjectWriter<'w, AzureMachinePool>,
    pub caches: &'a mut Caches,
    pub desired: Desired,
    /// As the last plan saw them.
    pub members: Members,
    /// The resources with the pool's owner tag, if this pass has listed them.
    pub owned: Option<Result<Vec<Owned>, Error>>,
    /// What `desired` is resolved from. It is resolved again after each read of the scale set.
    unresolved: Desired,
}

impl<'a, 'w> PoolEnvironment<'a, 'w> {
    pub fn new(
        pool: &'a Pool<'a>,
        writer: &'a mut ObjectWriter<'w, AzureMachinePool>,
        caches: &'a mut Caches,
        record: Record,
        managed: ManagedEntries,
    ) -> Self {
        let unresolved = Desired::new(record, managed);
        let (desired, members) = (unresolved.clone(), Members::default());
        Self { pool, writer, caches, desired, members, owned: None, unresolved }
    }
}

impl Environment for PoolEnvironment<'_, '_> {
    type Error = ReconcileError;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn is_deleting(&self) -> bool {
        self.writer.is_deleting()
    }

    fn timeouts(&self) -> Timeouts {
        self.pool.timeouts()
    }

    fn has_spare_reads(&self) -> bool {
        self.pool.reconciler.arm.budget(self.pool.set.scope.group.subscription()).has_spare_reads()
    }

    fn operations(&self) -> Vec<Operation> {
        self.pool.set.running(&self.pool.reconciler)
    }

    async fn poll(&mut self, operation: Operation) -> Outcome {
        match self.pool.set.resume(&self.pool.reconciler, operation).await {
            Ok(Progress::Pending { retry_after }) => Outcome::Pending(retry_after),
            Ok(Progress::Done(Ending::Succeeded { took })) => took.map_or(Outcome::Done, Outcome::DoneAfter),
            Ok(Progress::Done(Ending::Unknown)) => Outcome::NotFound,
            Err(error) => {
                Outcome::Failed { error, is_running: self.operations().contains(&operation), is_about_vm: false }
            }
        }
    }

    async fn list(&mut self) -> Result<Listing, Error> {
        let about = |error: Error| error.about(&self.pool.set.id().short());
        let (live, listing) = match self.pool.set.list(self.pool.reconciler.arm).await.map_err(about)? {
            Listed::Ours(found) => (Some(found.live), Listing::Found(Box::new(found.set), found.instances)),
            Listed::Absent => (None, Listing::Absent),
            Listed::Foreign(error) => (None, Listing::Foreign(about(error))),
        };
        self.caches.live = live;
        Ok(listing)
    }

    async fn read_instances(&mut self, ids: &[String]) -> Vec<Result<Option<Instance>, Error>> {
        let (set, arm, live) = (&self.pool.set, self.pool.reconciler.arm, self.caches.live.as_ref());
        let reads = join_all(ids.iter().map(|id| set.read_instance(arm, live, id))).await;
        reads.into_iter().map(|read| read.map_err(|error| error.about(&set.id().short()))).collect()
    }

    fn forget_quota(&mut self) {
        self.pool.region.memory.lock().forget_quota();
    }

    async fn objects(&mut self) -> Result<Objects, ReconcileError> {
        Ok(self.pool.objects(&self.pool.members(false).await?, &self.writer.object))
    }

    async fn resolve(&mut self, standing: Option<Error>) -> Option<Error> {
        let Caches { resolver, live, .. } = &mut *self.caches;
        self.desired = resolver.resolve(self.pool, self.writer, self.unresolved.clone(), live.as_ref(), standing).await;
        if let Err(ReconcileError::Azure(error)) = &self.desired.model { Some(error.clone()) } else { None }
    }

    async fn observe(&mut self, fresh: Freshness) -> Result<Input, ReconcileError> {
        self.input(fresh).await
    }

    async fn commit(&mut self, plan: &Plan) -> Result<(), ReconcileError> {
        self.pool.region.memory.lock().commit(plan, self.pool.uid(), self.now());
        match plan.commit {
            Commit::Nothing => Ok(()),
            Commit::Finalizer => self.writer.ensure_finalizer(&self.unresolved.record).await,
            Commit::Record => {
                plan.history.store_in(&mut self.desired.record);
                self.pool.cluster_scope.secure(self.writer, &mut self.desired.record).await
            }
        }
    }

    async fn execute(&mut self, steps: &[Step], inventory: &Inventory) -> Vec<Result<Outcome, ReconcileError>> {
        match steps {
            [Step::UpdateProviderIds] => return vec![self.write_provider_ids(inventory).await.map(|()| Outcome::Done)],
            [Step::Role(change)] => {
                return vec![self.pool.roles().apply(self.writer, change, &mut self.desired.record).await];
            }
            _ => {}
        }
        let creates = steps.iter().any(|step| matches!(step, Step::Vm { call: VmCall::Create, .. }));
        let bootstrap = if creates { Some(self.bootstrap().await) } else { None };
        join_all(steps.iter().map(|step| self.carry_out(step, inventory, bootstrap.as_ref()))).await
    }
}
