//! One pass over a pool: observe, plan, execute, record.
//!
//! The loop does no I/O of its own. The controller gives it Azure and Kubernetes, and the tests give it a simulation.

use std::time::Duration;

use capvmss_api::azure::{Error, Instance, Operation, ScaleSet};
use jiff::Timestamp;

use super::inventory::{Evidence, Snapshot};
use super::{Freshness, Input, Inventory, Memory, Objects, Outcome, Plan, Report, Step, Timeouts, plan};
use crate::backoff::{Backoff, between};

/// A plan can require fresher reads, and the plan that is made from those can require more.
const MAX_PLANS: usize = 3;
/// How many missing instances one pass reads.
pub const MAX_SINGLE_READS: usize = 50;
const REMOVALS_AT_ONCE: usize = 10;

/// A pool's way to Azure and Kubernetes. It makes no choices.
pub trait Environment {
    type Error: From<Postponed>;

    fn now(&self) -> Timestamp;
    fn is_deleting(&self) -> bool;
    fn timeouts(&self) -> Timeouts;
    fn has_spare_reads(&self) -> bool;
    /// The operations on the scale set for which the pool holds a resume token.
    fn operations(&self) -> Vec<Operation>;
    fn poll(&mut self, operation: Operation) -> impl Future<Output = Outcome>;
    /// Reads the scale set, and then lists it.
    fn list(&mut self) -> impl Future<Output = Result<Listing, Error>>;
    /// Reads each instance by its own URL, concurrently.
    fn read_instances(&mut self, ids: &[String]) -> impl Future<Output = Vec<Result<Option<Instance>, Error>>>;
    fn forget_quota(&mut self);
    /// The pool's objects, from the caches.
    fn objects(&mut self) -> impl Future<Output = Result<Objects, Self::Error>>;
    /// Resolves the spec to a model, for the set as it was last read. Returns the failure of a call to Azure, if there
    /// is one. With a `standing` failure it makes no call, and fails in the same way.
    fn resolve(&mut self, standing: Option<Error>) -> impl Future<Output = Option<Error>>;
    fn observe(&mut self, fresh: Freshness) -> impl Future<Output = Result<Input, Self::Error>>;
    /// Stores what the plan says to, and shares its refusals and its use of the quota with other pools.
    fn commit(&mut self, plan: &Plan) -> impl Future<Output = Result<(), Self::Error>>;
    /// Carries out these steps side by side.
    fn execute(
        &mut self,
        steps: &[Step],
        inventory: &Inventory,
    ) -> impl Future<Output = Vec<Result<Outcome, Self::Error>>>;
}

pub enum Listing {
    Found(Box<ScaleSet>, Vec<Instance>),
    /// Azure answers 404.
    Absent,
    /// The set of the pool's name was never the pool's. The error says whose it is.
    Foreign(Error),
}

/// The pass has no whole picture to plan from yet.
#[derive(Debug)]
pub struct Postponed {
    /// The read of Azure that has failed, if that is why.
    pub error: Option<Error>,
    pub retry_after: Duration,
}

/// What a pass has planned and done.
pub struct Pass<E> {
    pub input: Input,
    pub plan: Plan,
    /// Why a step could not be tried. The steps that depend on it were dropped.
    pub failure: Option<E>,
    pub requeue_after: Duration,
    /// The pool is being deleted, and nothing is left of it.
    pub is_finished: bool,
    /// The scale set that the pool once had is another owner's now, and outlives the pool.
    pub leaves_set: bool,
}

impl<E> Pass<E> {
    /// Whether the next pass may wait for a request budget that is low. An external autoscaler's new Nodes take no
    /// Pods until we list them, so its pool's may not.
    pub fn may_defer_resync(&self) -> bool {
        !self.input.spec.scaled_outside
    }

    pub fn report<'a>(&'a self, memory: &'a Memory) -> Report<'a> {
        Report { input: &self.input, plan: &self.plan, memory }
    }
}

pub async fn reconcile<E: Environment>(env: &mut E, memory: &mut Memory) -> Result<Pass<E::Error>, E::Error> {
    let mut fresh = Freshness::default();
    let mut wanted = Freshness { azure: poll_operations(env, memory).await, ..fresh };
    for round in 0..MAX_PLANS {
        let lists = wanted.azure && !fresh.azure;
        if lists {
            refresh_inventory(env, memory).await?;
        }
        // This comes before a failed read of Azure ends the pass, so that the spec is still checked.
        if lists || round == 0 {
            resolve_model(env, memory).await;
        }
        if std::mem::take(&mut memory.quota_is_stale) {
            env.forget_quota();
        }
        let input = env.observe(wanted).await?;
        let (error, until) = (memory.refresh.backoff.error().cloned(), memory.refresh.backoff.waits_until(input.now));
        if error.is_some() || memory.refresh.pending.is_some() {
            return Err(Postponed { error, retry_after: between(input.now, until.unwrap_or(input.now)) }.into());
        }
        fresh = wanted;
        let plan = plan(&input, memory);
        wanted = fresh.and(plan.requires);
        if wanted == fresh {
            return Ok(execute(env, memory, input, plan).await);
        }
    }
    // The next pass starts with the listing, so that its plans get further than these did.
    memory.refresh.is_outdated |= wanted.azure;
    Err(Postponed { error: None, retry_after: Duration::ZERO }.into())
}

/// Returns whether the scale set is due to be listed.
async fn poll_operations(env: &mut impl Environment, memory: &mut Memory) -> bool {
    let (now, mut has_polled) = (env.now(), false);
    if memory.refresh.backoff.waits_until(now).is_some() {
        return false;
    }
    memory.refresh.is_outdated |= memory.writes.keep_only(&env.operations());
    for operation in env.operations() {
        if memory.writes.next_poll(operation) <= now {
            let outcome = env.poll(operation).await;
            memory.record_poll(operation, outcome, env.now());
            has_polled = true;
        }
    }
    memory.refresh.is_due(!env.operations().is_empty(), has_polled, env.has_spare_reads(), now)
}

async fn resolve_model(env: &mut impl Environment, memory: &mut Memory) {
    let is_waiting = memory.lookups.waits_until(env.now()).is_some();
    // Any other failure is tried again at each change, which may be its fix.
    let standing = memory.lookups.error().filter(|error| is_waiting && error.class.is_retriable()).cloned();
    let is_tried = standing.is_none();
    match env.resolve(standing).await {
        Some(error) if is_tried => _ = memory.lookups.fail(error, env.now()),
        Some(_) => {}
        None => memory.lookups = Backoff::default(),
    }
}

/// A failed read is left in the memory's back-off. The single reads that have succeeded are kept all the same.
async fn refresh_inventory<E: Environment>(env: &mut E, memory: &mut Memory) -> Result<(), E::Error> {
    let objects = env.objects().await?;
    let is_resumed = memory.refresh.pending.is_some();
    let listed = match memory.refresh.pending.take() {
        Some(snapshot) => Ok(Some(snapshot)),
        None => list(env, memory, &objects).await,
    };
    let failure = match listed {
        Ok(Some(snapshot)) => take_in(env, memory, snapshot, &objects).await.err(),
        other => other.err(),
    };
    match failure {
        Some(error) => _ = memory.refresh.backoff.fail(error, env.now()),
        None => memory.refresh.backoff = Backoff::default(),
    }
    // A listing from an earlier pass is too old to write from.
    if is_resumed && memory.refresh.pending.is_none() && memory.refresh.backoff.error().is_none() {
        return Err(Postponed { error: None, retry_after: Duration::ZERO }.into());
    }
    Ok(())
}

/// `None` if there is nothing to take in, as the pool is being deleted and the set is another owner's.
async fn list(env: &mut impl Environment, memory: &mut Memory, objects: &Objects) -> Result<Option<Snapshot>, Error> {
    let listing = env.list().await?;
    memory.set_is_foreign = matches!(listing, Listing::Foreign(_));
    let snapshot = match listing {
        Listing::Found(set, instances) => Some(memory.inventory.snapshot(Some(*set), instances, objects)),
        Listing::Absent => Some(memory.inventory.snapshot(None, Vec::new(), objects)),
        Listing::Foreign(error) if !env.is_deleting() => return Err(error),
        Listing::Foreign(_) => {
            memory.inventory_mut().disown(objects);
            None
        }
    };
    memory.refresh.note_listed(env.now());
    Ok(snapshot)
}

async fn take_in(
    env: &mut impl Environment,
    memory: &mut Memory,
    mut snapshot: Snapshot,
    objects: &Objects,
) -> Result<(), Error> {
    let failure = confirm_missing(env, &mut snapshot).await;
    if snapshot.set.is_none() && !snapshot.instances.is_empty() {
        return Err(Error::unexpected("Azure says that the scale set does not exist, but still lists its instances"));
    }
    if !snapshot.unconfirmed.is_empty() {
        memory.refresh.pending = Some(snapshot);
        return failure.map_or(Ok(()), Err);
    }
    let evidence = Evidence { objects, timeouts: env.timeouts(), pool_is_deleting: env.is_deleting(), now: env.now() };
    memory.quota_is_stale |= memory.inventory_mut().merge(snapshot, &evidence)?;
    Ok(())
}

/// Returns the first failure.
async fn confirm_missing(env: &mut impl Environment, snapshot: &mut Snapshot) -> Option<Error> {
    let ids = snapshot.unconfirmed.split_off(snapshot.unconfirmed.len().saturating_sub(MAX_SINGLE_READS));
    let mut failure = None;
    for (outcome, id) in env.read_instances(&ids).await.into_iter().zip(ids) {
        match outcome {
            Ok(found) => snapshot.instances.extend(found),
            Err(error) => {
                failure = failure.or(Some(error));
                snapshot.unconfirmed.insert(0, id);
            }
        }
    }
    failure
}

async fn execute<E: Environment>(env: &mut E, memory: &mut Memory, input: Input, mut plan: Plan) -> Pass<E::Error> {
    *memory = std::mem::take(&mut plan.memory);
    let mut failure = env.commit(&plan).await.err();
    let is_committed = failure.is_none();
    for batch in batches(&plan.steps, &input.objects) {
        // The work on a placed VM, and on the role, depends on no other step.
        let may_run = failure.is_none() || (is_committed && matches!(batch, [Step::Vm { .. } | Step::Role(_), ..]));
        let results = if may_run { env.execute(batch, &memory.inventory).await } else { Vec::new() };
        let mut results = results.into_iter();
        for step in batch {
            let outcome =
                results.next().and_then(|result| result.map_err(|error| _ = failure.get_or_insert(error)).ok());
            memory.record(&input, step, outcome, env.now());
        }
    }
    if std::mem::take(&mut memory.quota_is_stale) {
        env.forget_quota();
    }
    let (now, operations) = (env.now(), env.operations());
    let listing = memory.refresh.schedule(&input, &plan, &memory.inventory, !operations.is_empty());
    let polls = operations.iter().map(|operation| memory.writes.next_poll(*operation));
    let role = memory.role.retry_at(now);
    let retries = [memory.writes.next_retry(input.now), memory.lookups.retry_at(now), role];
    let others = [listing, plan.replan_at, memory.launches.next_due(input.now)].into_iter().chain(retries);
    let due = polls.chain(others.flatten()).min().unwrap_or(now);
    let is_empty = memory.inventory.set.is_none() && input.objects.pool_machines.is_empty();
    let is_finished = input.spec.deleting && is_empty && plan.is_settled() && role.is_none() && failure.is_none();
    let leaves_set = is_finished && memory.set_is_foreign && input.objects.set_has_existed;
    Pass { input, plan, failure, requeue_after: between(now, due), is_finished, leaves_set }
}

/// Removals go side by side, since one after another those of a wave would outlast the wait for its drains.
fn batches<'a>(steps: &'a [Step], objects: &Objects) -> Vec<&'a [Step]> {
    let is_marked = |id: &String| objects.pool_machines.get(id).is_some_and(|it| it.is_marked);
    let go_together = |one: &Step, next: &Step| match (one, next) {
        // A marked Machine goes alone. If its delete failed while others succeeded, no surplus would be left for it.
        (Step::DeleteMachine { id: one, .. }, Step::DeleteMachine { id: next, .. }) => {
            !is_marked(one) && !is_marked(next)
        }
        (Step::DeletePoolMachine(_), Step::DeletePoolMachine(_))
        | (Step::UpdateMachine(_), Step::UpdateMachine(_))
        | (Step::SaveLaunch { .. }, Step::SaveLaunch { .. })
        | (Step::Vm { .. }, Step::Vm { .. }) => true,
        _ => false,
    };
    let limit = |alike: &[Step]| if matches!(alike, [Step::Vm { .. }, ..]) { alike.len() } else { REMOVALS_AT_ONCE };
    steps.chunk_by(go_together).flat_map(|alike| alike.chunks(limit(alike))).collect()
}
