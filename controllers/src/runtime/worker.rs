//! Starts, paces and ends the workers of one kind.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_planner::backoff::is_routine;
use capvmss_services::arm::{Budget, Class};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::Instrument;

use super::cache::Key;
use super::reads::Reads;
use super::turn::hold_until_stalled;
use super::wake::{Inbox, Topic};
use super::{Failures, ObjectWriter, ReconcileContext, ReconcileError, Reported};
use crate::metrics::ClusterPasses;
use crate::runtime::manager::Manager;

/// Lets a burst of changes, such as one for each Machine of a pool, end in one pass.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const STALE_RETRY: Duration = Duration::from_millis(200);
/// After this many passes in a row have met the same 404 or 409 from Kubernetes, it is no longer taken for a lost race.
const MAX_STALE_PASSES: u32 = 5;
const PASS_DEADLINE: Duration = Duration::from_mins(5);
const RESTART_PAUSE: Duration = Duration::from_secs(30);
/// How soon a resync that has found the request budget low checks it again.
const BUDGET_RECHECK: Duration = Duration::from_secs(20);
/// After this long, the resync goes ahead whatever the budget.
const LONGEST_DEFERRAL: Duration = Duration::from_mins(10);

/// The logic of one kind. A value of the type is one object's memory between passes.
pub trait Controller: Default + Send + 'static {
    type Kind: Reported;

    /// Whether to leave the object wholly alone, status included.
    fn ignores(_object: &Self::Kind) -> bool {
        false
    }

    /// How long after a pass the changes to groups of objects, such as a pool's Machines, are left to pile up.
    fn debounce(&self) -> Duration {
        Duration::ZERO
    }

    /// `Ok` means settled, and says when to compare with Azure again.
    fn reconcile(
        &mut self,
        writer: &mut ObjectWriter<'_, Self::Kind>,
    ) -> impl Future<Output = Result<Duration, ReconcileError>> + Send;
}

pub async fn run_workers<C: Controller>(manager: &Arc<Manager>) {
    let cache = C::Kind::cache(manager);
    let concurrency = manager.options.concurrency_by_kind.get(C::Kind::kind(&()).as_ref());
    let permits = Arc::new(Semaphore::new(*concurrency.unwrap_or(&manager.options.concurrency)));
    let mut workers = JoinSet::new();
    let mut keys_by_task = HashMap::new();
    let mut running: HashSet<Key> = HashSet::new();
    loop {
        let (wanted, delay) = tokio::select! {
            keys = cache.arrivals() => (keys, Duration::ZERO),
            Some(ended) = workers.join_next_with_id() => {
                let (task, delay) = ended.map_or_else(|crash| (crash.id(), RESTART_PAUSE),
                    |(task, ())| (task, Duration::ZERO));
                let key: Option<Key> = keys_by_task.remove(&task).filter(|key| running.remove(key));
                // The object may have been made again while its worker was ending.
                (key.filter(|key| !matches!(cache.get(&key.0, &key.1), Ok(None))).into_iter().collect(), delay)
            }
        };
        for key in wanted.into_iter().filter(|key| running.insert(key.clone())) {
            // At the highest level, so that a line of any level names its object.
            let span =
                tracing::error_span!("reconcile", kind = %C::Kind::kind(&()), object = format!("{}/{}", key.0, key.1));
            let worker = Worker::<C>::new(manager.clone(), key.clone());
            let (manager, permits) = (manager.clone(), permits.clone());
            let work = async move { manager.lease.guard(worker.run(permits, delay)).await };
            keys_by_task.insert(workers.spawn(work.instrument(span)).id(), key);
        }
    }
}

pub struct Worker<C> {
    manager: Arc<Manager>,
    key: Key,
    inbox: Arc<Inbox>,
    reads: Reads,
    /// The request budget of the object's subscription.
    budget: Mutex<Option<Arc<Budget>>>,
    /// Boxed, or each future that the worker is moved through would have room for a copy.
    controller: Box<C>,
    uid: Option<String>,
    failures: Failures,
    /// The last 404 or 409 from Kubernetes, and how many passes in a row have met it.
    stale: (String, u32),
    /// The version of the object that the last pass has dealt with in full.
    handled_version: Option<String>,
    /// A group of objects that the last pass read has changed.
    has_news_of_group: bool,
    cluster_passes: ClusterPasses,
}

impl<C> Drop for Worker<C> {
    fn drop(&mut self) {
        self.manager.subscriptions.unsubscribe_all(&self.inbox);
    }
}

impl<C: Controller> Worker<C> {
    pub fn new(manager: Arc<Manager>, key: Key) -> Self {
        let (inbox, reads, budget, controller, cluster_passes) = Default::default();
        Self {
            manager,
            key,
            inbox,
            reads,
            budget,
            cluster_passes,
            controller,
            uid: None,
            failures: Failures::default(),
            stale: Default::default(),
            handled_version: None,
            has_news_of_group: false,
        }
    }

    async fn run(mut self, permits: Arc<Semaphore>, delay: Duration) {
        sleep(delay).await;
        let manager = self.manager.clone();
        let mut reads_since = Instant::now();
        loop {
            let (permit, running) = (permits.acquire().await, manager.passes.read().await);
            // Boxed, so that an idle worker does not hold the memory of a pass.
            let Some(outcome) = hold_until_stalled(permit, Box::pin(self.pass())).await else { return };
            drop(running);
            let (at_least, at_most) = self.pause_after(&outcome);
            let start = Instant::now();
            sleep_until(start + at_least).await;
            let mut due = start + at_most;
            while timeout_at(due, self.change(start)).await.is_err() {
                let is_short = self.budget.lock().as_ref().is_some_and(|budget| !budget.has_spare_reads());
                if outcome.is_err() || !is_short || start.elapsed() > at_most + LONGEST_DEFERRAL {
                    break;
                }
                due = Instant::now() + BUDGET_RECHECK.mul_f64(rand::random());
            }
            // The watch reports changed Secrets. Reading them again covers a change that it has missed.
            if reads_since.elapsed() >= manager.options.sync_period {
                self.reads.forget_all();
                reads_since = Instant::now();
            }
        }
    }

    /// `None` once the object is gone.
    pub async fn pass(&mut self) -> Option<Result<Duration, ReconcileError>> {
        let manager = self.manager.as_ref();
        let idle = Some(Ok(manager.options.sync_period));
        (self.handled_version, self.has_news_of_group) = (None, false);
        self.reads.forget(&self.inbox.take());
        let (inbox, reads, budget) = (&self.inbox, &self.reads, &self.budget);
        let ctx = ReconcileContext { manager, namespace: &self.key.0, now: Timestamp::now(), inbox, reads, budget };
        let Ok(object) = ctx.get(C::Kind::cache(manager), &self.key.1) else { return idle };
        let object = object?;
        if !manager.options.selects(object.as_ref()) || C::ignores(&object) {
            *self.controller = C::default();
            return idle;
        }
        if std::mem::replace(&mut self.uid, object.uid()) != object.uid() {
            *self.controller = C::default();
        }

        self.cluster_passes.follow(object.as_ref());
        let mut writer = ObjectWriter::new(&ctx, object);
        let started = Instant::now();
        let count = |error: Option<&ReconcileError>| {
            crate::metrics::count_pass(&C::Kind::kind(&()), error, started.elapsed());
            self.cluster_passes.count(error);
        };
        let outcome = timeout(PASS_DEADLINE, self.controller.reconcile(&mut writer)).await;
        // Anything may happen in Azure during a pause, and a pass that was cut off may have left its memory half written.
        if matches!(outcome, Ok(Err(ReconcileError::Paused(_))) | Err(_)) {
            *self.controller = C::default();
        }
        let outcome = match outcome {
            Ok(Err(ReconcileError::Stale(message))) if self.stale.0 == message && self.stale.1 >= MAX_STALE_PASSES => {
                Err(ReconcileError::Kubernetes(message))
            }
            Ok(outcome) => outcome,
            Err(_) => {
                let message = format!(
                    "the last reconcile was cut off after {PASS_DEADLINE:?} without an answer from Azure or \
                     Kubernetes, and will be tried again"
                );
                Err(ReconcileError::waiting(reason::RETRYING, message).no_later_than(Duration::ZERO))
            }
        };
        if writer.released {
            count(None);
            return idle;
        }
        let routine = match &outcome {
            Err(ReconcileError::Azure(error)) if is_routine(error, self.failures.count(Some(error)) + 1) => {
                Some(ReconcileError::waiting(reason::RETRYING, error.to_string()))
            }
            _ => None,
        };
        let reported = writer.report(routine.as_ref().or(outcome.as_ref().err())).await;
        if writer.saw_every_change {
            self.handled_version = writer.object.resource_version();
        }
        let outcome = reported.and(outcome);
        count(outcome.as_ref().err());
        Some(outcome)
    }

    /// The shortest and the longest wait before the next pass.
    fn pause_after(&mut self, outcome: &Result<Duration, ReconcileError>) -> (Duration, Duration) {
        let sync_period = self.manager.options.sync_period;
        if !matches!(outcome, Err(ReconcileError::Kubernetes(_) | ReconcileError::Stale(_) | ReconcileError::Requeue)) {
            self.failures.forget_those_of_kubernetes();
            self.stale = Default::default();
        }
        let error = match outcome {
            Ok(next) => {
                self.failures = Failures::default();
                return (MIN_PAUSE, *next);
            }
            Err(ReconcileError::Waiting { retry_after, .. }) => return (MIN_PAUSE, retry_after.unwrap_or(sync_period)),
            Err(ReconcileError::Paused(_) | ReconcileError::Refused(_)) => return (MIN_PAUSE, sync_period),
            Err(ReconcileError::Stale(message)) => {
                self.stale = (message.clone(), if self.stale.0 == *message { self.stale.1 + 1 } else { 1 });
                match self.stale.1 {
                    ..MAX_STALE_PASSES => return (MIN_PAUSE, STALE_RETRY),
                    // The caches may hold what a restore of etcd has taken back.
                    MAX_STALE_PASSES => self.manager.relist.send_replace(()),
                    _ => tracing::warn!("{message}"),
                }
                None
            }
            Err(ReconcileError::Requeue) => return (Duration::ZERO, Duration::ZERO),
            Err(ReconcileError::AzureUntil { retry_after, .. }) => return (MIN_PAUSE, *retry_after),
            Err(ReconcileError::Azure(error)) => Some(error),
            Err(ReconcileError::Kubernetes(message)) => {
                tracing::warn!("{message}");
                None
            }
        };
        let pause = self.failures.add(error);
        // An edit may well be the fix, but Azure's request to hold off stands whatever changes.
        let throttled = error.filter(|error| error.class == Class::Throttled).and_then(|error| error.retry_after);
        (throttled.unwrap_or(MIN_PAUSE), pause)
    }

    /// Waits for a change other than the echo of our own writes to the object.
    async fn change(&mut self, last_pass: Instant) {
        let own = Topic::object::<C::Kind>(&self.key.0, &self.key.1);
        let end_of_debounce = last_pass + self.controller.debounce();
        loop {
            tokio::select! {
                () = self.inbox.ring() => {}
                () = sleep_until(end_of_debounce), if self.has_news_of_group => return,
            }
            let mut changed = self.inbox.take();
            self.has_news_of_group |= changed.extract_if(Topic::is_labelled).count() > 0;
            self.reads.forget(&changed);
            let current = C::Kind::cache(&self.manager).get(&self.key.0, &self.key.1).ok().flatten();
            let is_handled = current.is_some_and(|object| {
                self.handled_version.is_some() && object.resource_version() == self.handled_version
            });
            if changed.iter().any(|topic| *topic != own || !is_handled) {
                return;
            }
        }
    }
}
