//! Decides when the scale set is listed again. A Kubernetes event alone never causes a listing.

use std::time::Duration;

use jiff::Timestamp;

use super::inventory::Snapshot;
use super::{Input, Inventory, Plan, Wait};
use crate::backoff::{Backoff, after, between, jittered};

/// How soon to list again while Azure is at work without an operation that we follow.
pub(super) const BUSY_INTERVAL: Duration = Duration::from_secs(5);
/// The latest that the instances which a write adds are first listed.
pub(super) const EARLY_REFRESH: Duration = Duration::from_secs(10);
/// While an operation runs, the set is listed after this long or this many polls.
const RELIST_INTERVAL: Duration = Duration::from_mins(1);
const POLLS_PER_LISTING: u32 = 6;
/// For a pool that waits only for Kubernetes, whose events wake it anyway.
const UNSETTLED_INTERVAL: Duration = Duration::from_mins(1);
/// An external autoscaler's new Nodes take no Pods until we have listed them.
const SCALED_OUTSIDE_INTERVAL: Duration = Duration::from_secs(30);
pub(super) const RESYNC_JITTER: f64 = 0.1;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Refresh {
    pub backoff: Backoff,
    /// A listing whose missing instances are being read, a few in each pass.
    pub pending: Option<Snapshot>,
    /// One of our writes has started or ended since the last listing.
    pub is_outdated: bool,
    /// When to list the instances that a running write adds, so that they have Machines by the time that they boot.
    pub early: Option<Timestamp>,
    /// Until then, the set is listed only if a plan requires that.
    pub postponed_until: Option<Timestamp>,
    listed_at: Option<Timestamp>,
    polls_since: u32,
    /// When the next listing is due if no operation runs.
    next: Timestamp,
}

impl Refresh {
    pub fn is_due(&mut self, is_running: bool, has_polled: bool, has_spare_reads: bool, now: Timestamp) -> bool {
        let Some(listed_at) = self.listed_at.filter(|_| self.backoff.error().is_none() && self.pending.is_none())
        else {
            return true;
        };
        if !is_running {
            self.early = None;
            return (self.is_outdated || self.next <= now) && self.postponed_until.is_none_or(|until| until <= now);
        }
        let is_early = self.early.take_if(|early| *early <= now).is_some();
        if is_early && !has_spare_reads {
            self.early = Some(after(now, EARLY_REFRESH));
        }
        self.polls_since += u32::from(has_polled);
        let is_old = self.polls_since >= POLLS_PER_LISTING || between(listed_at, now) >= RELIST_INTERVAL;
        (has_polled && self.is_outdated) || (has_spare_reads && (is_early || (has_polled && is_old)))
    }

    pub fn note_listed(&mut self, now: Timestamp) {
        (self.listed_at, self.next) = (Some(now), after(now, UNSETTLED_INTERVAL));
        (self.is_outdated, self.polls_since, self.postponed_until) = (false, 0, None);
    }

    /// Returns when the next listing is due, unless that depends on a poll.
    pub fn schedule(
        &mut self,
        input: &Input,
        plan: &Plan,
        inventory: &Inventory,
        is_running: bool,
    ) -> Option<Timestamp> {
        let azure_is_at_work = inventory.busy_since.is_some()
            || inventory.missing_since.values().any(|since| between(*since, input.now) < UNSETTLED_INTERVAL)
            || inventory.instances.values().any(|it| it.is_in_state("Creating") || it.is_deleting())
            || plan.waits.iter().any(|wait| matches!(wait, Wait::CapacityUnclear { .. }));
        let intervals = [
            (azure_is_at_work, BUSY_INTERVAL),
            (input.spec.scaled_outside, SCALED_OUTSIDE_INTERVAL),
            (!plan.is_at_rest() && (inventory.set.is_some() || input.spec.model().is_some()), UNSETTLED_INTERVAL),
        ];
        let resync = jittered(input.spec.timeouts.resync, RESYNC_JITTER, (self.listed_at, &input.spec.name));
        let interval = intervals.iter().filter(|(applies, _)| *applies).map(|it| it.1).fold(resync, Duration::min);
        self.next = after(self.listed_at?, interval);
        match is_running {
            true => self.early,
            false => Some(if self.is_outdated { input.now } else { self.next }).max(self.postponed_until),
        }
    }
}
