//! Follows a pool's writes to its scale set: when to poll each, and when a failed one may be sent again.

use std::collections::BTreeMap;
use std::time::Duration;

use capvmss_api::azure::{Class, Error, Operation};
use capvmss_api::conditions::reason;
use jiff::Timestamp;

use super::refresh::EARLY_REFRESH;
use super::{Input, Inventory, SetWrite, first_poll};
use crate::backoff::{Backoff, after, hash};

/// Many operations end at once, whatever `Retry-After` says.
const FIRST_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Writes {
    running: BTreeMap<Operation, Running>,
    lanes: BTreeMap<Purpose, Lane>,
    /// How long the last two growths and the last two batches of deletes took, the later one first.
    took: BTreeMap<Purpose, [Duration; 2]>,
    /// Refusals for want of capacity or quota that other pools have not been told of yet.
    pub refusals: Vec<Error>,
}

/// Writes back off by purpose, so that a refused model holds up neither growth, join tokens nor deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Model,
    Instances,
    JoinData,
    Tags,
    Deletes,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Running {
    next_poll: Timestamp,
    /// Unknown for an operation that was resumed after a restart.
    sent: Option<Sent>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Lane {
    backoff: Backoff,
    /// The last write, if Azure has not said that it failed.
    accepted: Option<Sent>,
}

/// A write, with what tells it from an earlier one that looks the same. Each wave of a rollout, for one, asks for the
/// same capacity.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sent {
    pub write: SetWrite,
    /// A hash of the instances and of all that the request is built from. `None` if it is known to be past.
    occasion: Option<u64>,
    /// How many instances that hash covers.
    listed: usize,
}

impl Sent {
    pub fn new(write: &SetWrite, input: &Input, inventory: &Inventory) -> Self {
        let instances = inventory.instances.values().filter(|_| write.purpose() != Purpose::Model);
        let instances = Vec::from_iter(instances.map(|instance| instance.key()));
        let content = (input.spec.model(), &input.spec.tags, &input.bootstrap_hash);
        Self { write: write.clone(), listed: instances.len(), occasion: Some(hash((instances, content))) }
    }

    /// Whether this is a growth, and a listing has already shown the set at rest with the new instances.
    pub fn is_shown_in(&self, inventory: &Inventory) -> bool {
        let added = self.write.added() as usize;
        added > 0 && inventory.busy_since.is_none() && inventory.instances.len() == self.listed + added
    }
}

impl SetWrite {
    pub(super) fn purpose(&self) -> Purpose {
        match self {
            Self::UpdateModel { .. } | Self::UpdateRevisionTag => Purpose::Model,
            Self::PushJoinData => Purpose::JoinData,
            Self::UpdateInPlace | Self::UpdateSurgeTag(_) => Purpose::Tags,
            Self::DeleteInstances(_) => Purpose::Deletes,
            _ => Purpose::Instances,
        }
    }
}

impl Writes {
    /// Backs off from a write that Azure has accepted and that is wanted again, or it would be sent in a loop.
    pub fn detect_repeat(&mut self, wanted: &Sent, now: Timestamp) {
        let Some(lane) = self.lanes.get_mut(&wanted.write.purpose()) else { return };
        match lane.accepted.take() {
            Some(last) if last == *wanted => {
                let message = "Azure accepted a change to the scale set, but does not show it; check whether a \
                    policy is undoing the change";
                lane.backoff.fail(Error::new(Class::Conflict, reason::STILL_DIFFERS, message), now);
            }
            Some(_) => lane.backoff = Backoff::default(),
            None => {}
        }
    }

    pub fn is_backing_off(&self, purpose: Purpose, now: Timestamp) -> bool {
        self.lanes.get(&purpose).is_some_and(|lane| lane.backoff.waits_until(now).is_some())
    }

    /// A passing fault does not count: instances that were made meanwhile would only have to be replaced.
    pub fn model_keeps_failing(&self) -> bool {
        let error = self.lanes.get(&Purpose::Model).and_then(|lane| lane.backoff.error_to_report());
        let lasts = |error: &Error| {
            [Class::Invalid, Class::Forbidden, Class::Quota, Class::Capacity].contains(&error.class)
                || error.code == reason::STILL_DIFFERS
        };
        error.is_some_and(|error| lasts(error) && !error.is_model_limit())
    }

    pub fn model_is_refused(&self, now: Timestamp) -> bool {
        self.is_backing_off(Purpose::Model, now) && self.model_keeps_failing()
    }

    pub fn note_started(&mut self, sent: Sent, retry_after: Duration, now: Timestamp) {
        // One quick operation says little about the next, so we go by the slower of two.
        let took = self.took.get(&sent.write.purpose()).map(|[last, earlier]| *last.max(earlier));
        let expected = took.map(|took| first_poll(took, retry_after));
        let (operation, wait) = match &sent.write {
            // Growth also schedules an early listing, which takes the place of one poll.
            write if write.added() > 0 => {
                (Operation::Write, expected.unwrap_or(retry_after + retry_after.min(EARLY_REFRESH)))
            }
            SetWrite::DeleteInstances(_) => (Operation::InstanceDeletes, expected.unwrap_or(retry_after)),
            SetWrite::Delete => (Operation::Deletion, retry_after.min(FIRST_POLL)),
            _ => (Operation::Write, retry_after.min(FIRST_POLL)),
        };
        self.running.insert(operation, Running { next_poll: after(now, wait), sent: Some(sent) });
    }

    pub fn note_duration(&mut self, write: &SetWrite, took: Duration) {
        if write.added() > 0 || write.purpose() == Purpose::Deletes {
            let known = self.took.entry(write.purpose()).or_default();
            *known = [took, known[0]];
        }
    }

    pub fn note_accepted(&mut self, sent: Sent) {
        if matches!(sent.write, SetWrite::ApplyLatestModel(_)) {
            // These may have failed for lack of a free model.
            self.forget(|purpose| [Purpose::Model, Purpose::JoinData].contains(&purpose));
        }
        if matches!(sent.write, SetWrite::DeleteInstances(_)) {
            // The same growth may rightly be wanted again, with the same instances as before.
            let accepted = self.lanes.values_mut().filter_map(|lane| lane.accepted.as_mut());
            let running = self.running.values_mut().filter_map(|running| running.sent.as_mut());
            accepted.chain(running).filter(|it| it.write.added() > 0).for_each(|growth| growth.occasion = None);
        }
        let lane = self.lanes.entry(sent.write.purpose()).or_default();
        lane.backoff.forgive();
        lane.accepted = Some(sent);
    }

    /// Returns the end of the back-off.
    pub fn note_failed(&mut self, purpose: Purpose, error: Error, now: Timestamp) -> Timestamp {
        // The next try may fail too, and sooner than it would succeed.
        self.took.remove(&purpose);
        self.refusals.extend([Class::Capacity, Class::Quota].contains(&error.class).then(|| error.clone()));
        self.lanes.entry(purpose).or_default().backoff.fail(error, now)
    }

    /// What a failure of this operation counts against.
    pub fn purpose_of(&self, operation: Operation) -> Purpose {
        let unknown = if operation == Operation::InstanceDeletes { Purpose::Deletes } else { Purpose::Instances };
        self.running.get(&operation).and_then(|it| it.sent.as_ref()).map_or(unknown, |sent| sent.write.purpose())
    }

    pub fn poll_at(&mut self, operation: Operation, time: Timestamp) {
        self.running.entry(operation).or_default().next_poll = time;
    }

    pub fn next_poll(&self, operation: Operation) -> Timestamp {
        self.running.get(&operation).map(|running| running.next_poll).unwrap_or_default()
    }

    pub fn end(&mut self, operation: Operation) -> Option<Sent> {
        self.running.remove(&operation)?.sent
    }

    /// Returns whether any token has been lost, as happens if the status could not be written.
    pub fn keep_only(&mut self, stored: &[Operation]) -> bool {
        self.running.extract_if(.., |operation, _| !stored.contains(operation)).count() > 0
    }

    /// An edit may wait for an operation that has ended, or be the fix for a failed write. So both are tried at once,
    /// unless Azure has asked for a pause.
    pub fn note_edit(&mut self, now: Timestamp) {
        if self.next_retry(now).is_none() {
            self.running.values_mut().for_each(|running| running.next_poll = now);
        }
        let is_throttled = |lane: &Lane| lane.backoff.error().is_some_and(|error| error.class == Class::Throttled);
        self.lanes.retain(|purpose, lane| *purpose == Purpose::Deletes || is_throttled(lane));
    }

    /// Forgets the past of writes that the pool no longer needs.
    pub fn forget(&mut self, is_over: impl Fn(Purpose) -> bool) {
        self.lanes.retain(|purpose, _| !is_over(*purpose));
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.lanes.values().filter_map(|lane| lane.backoff.error_to_report())
    }

    pub fn next_retry(&self, now: Timestamp) -> Option<Timestamp> {
        self.lanes.values().filter_map(|lane| lane.backoff.waits_until(now)).min()
    }
}
