//! What a pool knows of Azure, and when it looks again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use capvmss_api::conditions::reason;
use capvmss_planner::pool::{self as planner, InstanceState, Plan, Spec, Wait};
use capvmss_services::arm::{Class, Error, State};
use capvmss_services::reconciler::{BUSY_INTERVAL, Progress};
use capvmss_services::resources::instance::Instance;
use capvmss_services::resources::scale_set::{Model, Observed, Work};
use jiff::{SignedDuration, Timestamp};

use super::members::Members;
use super::retry::Retry;
use super::{PoolPass, work_of};
use crate::runtime::Stop;

/// While an operation runs, most looks only poll it.
const RELIST_INTERVAL: Duration = Duration::from_secs(30);
/// For a pool that waits only for Kubernetes, whose events wake it anyway.
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(60);
/// How long a deleted VM is kept out of listings, which can lag.
const GHOST_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
const ALL_WORK: [Work; 2] = [Work::Set, Work::Instances];

#[derive(Default)]
pub struct AzureView {
    reading: Option<Reading>,
    /// One of our writes has started or ended since the reading.
    is_outdated: bool,
    look_now: bool,
    next_look: Option<Instant>,
    next_poll: HashMap<Work, Instant>,
    reads: Retry,
    writes: HashMap<Work, Retry>,
    wish: Option<Spec>,
    /// The instances of the running delete.
    batch: Vec<String>,
    /// Instance IDs that need no further proof of being gone.
    gone_ids: BTreeSet<String>,
    gone_vms: HashMap<String, Timestamp>,
    busy_since: Option<Timestamp>,
    short_since: Option<(u32, Timestamp)>,
    deleting_since: HashMap<String, Timestamp>,
}

struct Reading {
    observed: Option<Observed>,
    /// The time of the pass that took it.
    pass: Timestamp,
    taken: Instant,
}

impl AzureView {
    /// `None` if the set does not exist, or has not been read.
    pub fn observed(&self) -> Option<&Observed> {
        self.reading.as_ref()?.observed.as_ref()
    }

    /// Ends the pass if the plan needs a fresher reading. The next pass takes one, and plans again.
    pub fn require_fresh_for(&mut self, this: &PoolPass<'_>, plan: &Plan) -> Result<(), Stop> {
        let is_fresh = self.reading.as_ref().is_some_and(|reading| reading.pass == this.pass.now);
        self.look_now = !is_fresh && plan.actions.iter().any(planner::Action::needs_fresh_azure);
        if self.look_now { Err(Stop::Again) } else { Ok(()) }
    }

    /// Ends the pass unless the last read succeeded: nothing is decided or reported on a part of the picture.
    pub fn require_reading(&self) -> Result<(), Stop> {
        let Some(error) = self.reads.error() else { return self.reading.as_ref().map(drop).ok_or(Stop::Again) };
        let retry_after = self.reads.blocked_until().map_or(Duration::ZERO, time_until);
        Err(Stop::AzureUntil { error: error.clone(), retry_after })
    }

    pub async fn look_if_due(&mut self, this: &PoolPass<'_>, members: &Members) {
        if self.reads.blocked_until().is_some() {
            return;
        }
        match self.look(this, members).await {
            Ok(()) => self.reads.reset(),
            Err(error) => {
                self.look_now = true;
                self.reads.failed(error);
            }
        }
    }

    async fn look(&mut self, this: &PoolPass<'_>, members: &Members) -> Result<(), Error> {
        if this.is_deleting() && self.observed().is_some() {
            this.set.abandon_operations(&this.reconciler);
        }
        let mut polled = false;
        for work in ALL_WORK {
            if this.is_running(work) && self.next_poll.get(&work).is_none_or(|due| *due <= Instant::now()) {
                polled = true;
                self.poll(this, work).await;
            }
        }
        let is_due = match &self.reading {
            None => true,
            Some(reading) if ALL_WORK.iter().any(|work| this.is_running(*work)) => {
                polled && (self.is_outdated || reading.taken.elapsed() >= RELIST_INTERVAL)
            }
            Some(_) => self.is_outdated || self.next_look.is_some_and(|due| due <= Instant::now()),
        };
        if is_due || self.look_now {
            self.read(this, members).await?;
        }
        if this.is_deleting() && self.observed().is_some() {
            this.set.abandon_operations(&this.reconciler);
        }
        Ok(())
    }

    async fn poll(&mut self, this: &PoolPass<'_>, work: Work) {
        match this.set.resume(&this.reconciler, work).await {
            Ok(Progress::Pending { retry_after }) => _ = self.next_poll.insert(work, Instant::now() + retry_after),
            Ok(Progress::Done(succeeded)) => {
                self.is_outdated = true;
                if succeeded {
                    self.writes.remove(&work);
                }
                if work == Work::Instances {
                    let batch = std::mem::take(&mut self.batch);
                    self.gone_ids.extend(batch.into_iter().filter(|_| succeeded));
                }
            }
            // Either the operation has failed, or its state could not be read and the token is still there.
            Err(error) => self.failed(work, error),
        }
    }

    async fn read(&mut self, this: &PoolPass<'_>, members: &Members) -> Result<(), Error> {
        let mut expected: BTreeSet<String> = members.iter().map(|(id, _)| id.clone()).collect();
        expected.extend(this.pool.spec.provider_id_list.iter().filter_map(|id| this.instance_id(id)));
        expected.extend(self.observed().iter().flat_map(|last| last.instances.keys().cloned()));
        let unproven: Vec<String> = expected.difference(&self.gone_ids).cloned().collect();
        let mut observed = match this.set.observe(this.reconciler.arm, &unproven).await {
            // Someone else's set of the same name is none of our business.
            Err(error) if error.code == reason::NOT_OWNED && this.is_deleting() => None,
            outcome => outcome?,
        };

        let now = this.pass.now;
        self.gone_vms.retain(|_, since| now.duration_since(*since) < GHOST_LIFETIME);
        if let Some(observed) = &mut observed {
            observed.instances.retain(|_, instance| !self.gone_vms.contains_key(&instance.vm_id));
        }
        let is_listed = |id: &String| observed.as_ref().is_some_and(|observed| observed.instances.contains_key(id));
        let last = self.reading.take().and_then(|last| last.observed).into_iter().flat_map(|last| last.instances);
        // Only a VM that was seen to be deleting is kept out, so that a wrong 404 cannot hide a live one.
        let deleted =
            last.filter(|(id, instance)| !is_listed(id) && instance.is_deleting() && !instance.vm_id.is_empty());
        self.gone_vms.extend(deleted.map(|(_, instance)| (instance.vm_id, now)));
        self.gone_ids = expected.into_iter().filter(|id| !is_listed(id)).collect();

        self.note_durations(observed.as_ref(), now);
        self.reading = Some(Reading { observed, pass: now, taken: Instant::now() });
        (self.is_outdated, self.look_now, self.next_look) = (false, false, None);
        Ok(())
    }

    /// A restart starts these clocks again, which only makes the planner wait longer.
    fn note_durations(&mut self, observed: Option<&Observed>, now: Timestamp) {
        let is_busy = observed.is_some_and(|observed| observed.set.state() == State::Running);
        self.busy_since = is_busy.then(|| self.busy_since.unwrap_or(now));
        let short = observed
            .and_then(|observed| observed.capacity().filter(|capacity| *capacity as usize > observed.instances.len()));
        self.short_since =
            short.map(|capacity| self.short_since.filter(|(was, _)| *was == capacity).unwrap_or((capacity, now)));
        let deleting =
            observed.iter().flat_map(|observed| observed.instances.values()).filter(|instance| instance.is_deleting());
        let since = |instance: &Instance| {
            (instance.vm_id.clone(), self.deleting_since.get(&instance.vm_id).copied().unwrap_or(now))
        };
        self.deleting_since = deleting.map(since).collect();
    }

    /// Notes the outcome of sending a write. `Ok` says when to poll it.
    pub fn wrote(&mut self, work: Work, outcome: Result<Option<Duration>, Error>, instances: &[String]) {
        self.is_outdated = true;
        self.short_since = None;
        match outcome {
            Ok(retry_after) => {
                self.next_poll.insert(work, Instant::now() + retry_after.unwrap_or_default());
                if work == Work::Instances {
                    self.batch = instances.to_vec();
                }
            }
            Err(error) => self.failed(work, error),
        }
    }

    fn failed(&mut self, work: Work, error: Error) {
        self.is_outdated = true;
        let retry = self.writes.entry(work).or_default();
        retry.failed(error);
        self.next_poll.extend(retry.blocked_until().map(|until| (work, until)));
    }

    /// An edit may be the fix for a failed write, so it is tried at once, unless Azure asked for a pause.
    pub fn note_wish(&mut self, wish: &Spec) {
        let is_throttled =
            self.writes.get(&Work::Set).and_then(Retry::error).is_some_and(|error| error.class == Class::Throttled);
        if self.wish.replace(wish.clone()).is_some_and(|old| old != *wish) && !is_throttled {
            self.writes.remove(&Work::Set);
        }
    }

    /// Drops the writes that are backing off.
    pub fn hold_back(&self, plan: &mut Plan) {
        let before = plan.actions.len();
        let is_blocked = |work| self.writes.get(&work).is_some_and(|retry| retry.blocked_until().is_some());
        plan.actions.retain(|action| !work_of(action).is_some_and(is_blocked));
        if plan.actions.len() < before {
            plan.waits.push(Wait::Retry);
        }
    }

    /// The failure of a write that the pool still needs.
    pub fn write_error(&self) -> Option<&Error> {
        ALL_WORK.iter().find_map(|work| self.writes.get(work)?.error_to_report())
    }

    /// Returns the time until the next pass is due.
    pub fn schedule(&mut self, this: &PoolPass<'_>, plan: &Plan) -> Duration {
        let running: Vec<Work> = ALL_WORK.into_iter().filter(|work| this.is_running(*work)).collect();
        let needs_azure = |wait: &Wait| {
            matches!(wait, Wait::Retry | Wait::Missing { .. } | Wait::InstancesDeleting { .. } | Wait::SetBusy)
        };
        if running.is_empty()
            && !plan.actions.iter().any(planner::Action::writes_to_azure)
            && !plan.waits.iter().any(needs_azure)
        {
            self.writes.clear();
        }
        let azure_is_at_work = self.busy_since.is_some()
            || self.observed().is_some_and(|observed| {
                observed.instances.values().any(|instance| instance.is_creating() || instance.is_deleting())
            })
            || plan.waits.iter().any(|wait| matches!(wait, Wait::CapacityUnclear { .. }));
        let sync_period = this.pass.context.options.sync_period;
        let interval = match plan.is_settled() {
            _ if azure_is_at_work => BUSY_INTERVAL,
            true => sync_period,
            false => UNSETTLED_INTERVAL.min(sync_period),
        };
        self.next_look = self.reading.as_ref().map(|reading| reading.taken + interval);

        let polls = running.iter().map(|work| self.next_poll.get(work).copied().unwrap_or_else(Instant::now));
        let look = if self.is_outdated { Some(Instant::now()) } else { self.next_look }.filter(|_| running.is_empty());
        let retries = self.writes.values().filter_map(Retry::blocked_until);
        polls.chain(look).chain(retries).min().map_or(interval, time_until)
    }

    pub fn observation(&self, this: &PoolPass<'_>, model: Option<&Model>, members: &Members) -> planner::Observation {
        let observed = self.observed();
        let set = observed.map(|observed| planner::ScaleSet {
            capacity: observed.capacity().unwrap_or_default(),
            revision: observed.revision(),
            busy_since: self.busy_since,
            short_since: self.short_since.map(|(_, since)| since),
            needs_update_in_place: model.is_some_and(|model| this.set.needs_update_in_place(model, &observed.set)),
        });
        let instance = |instance: &Instance| planner::Instance {
            id: instance.id.clone(),
            vm_id: instance.vm_id.clone(),
            zone: instance.zone.clone(),
            created: instance.created.unwrap_or_default(),
            state: match self.deleting_since.get(&instance.vm_id) {
                Some(since) if instance.is_deleting() => InstanceState::Deleting { since: *since },
                _ if instance.trouble.is_some() => InstanceState::Down,
                _ if instance.is_creating() => InstanceState::Creating,
                _ => InstanceState::Running,
            },
        };
        planner::Observation {
            set,
            instances: observed.iter().flat_map(|observed| observed.instances.values()).map(instance).collect(),
            pool_machines: members.for_planner(),
            writing: this.is_running(Work::Set) || observed.is_some_and(|observed| observed.set.is_deleting()),
            deleting_instances: this.is_running(Work::Instances),
        }
    }
}

impl PoolPass<'_> {
    fn is_running(&self, work: Work) -> bool {
        self.set.is_running(&self.reconciler, work)
    }
}

fn time_until(instant: Instant) -> Duration {
    instant.saturating_duration_since(Instant::now())
}
