//! What one pass hands to the next, and how the outcomes of polls and steps change it.

use std::collections::BTreeMap;
use std::sync::Arc;

use capvmss_api::azure::{Class, Error, Operation};
use jiff::Timestamp;

use super::backend::placed::{self, Launches};
use super::backend::scale_set::{ReplicaWrites, SubnetRoom, Upgrades};
use super::disruption::Disruptions;
use super::refresh::{EARLY_REFRESH, Refresh};
use super::resumption::Resumption;
use super::writes::{Purpose, Sent, Writes};
use super::{Input, Inventory, Outcome, SetWrite, Spec, Step};
use crate::backoff::{Backoff, after};
use crate::role::RoleSync;

/// All that a pool keeps between passes. A restart keeps only its [clocks](Self::clocks), and costs a listing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub(super) inventory: Arc<Inventory>,
    pub(super) refresh: Refresh,
    /// The failures of the calls that resolve the spec.
    pub(super) lookups: Backoff,
    pub(super) writes: Writes,
    pub(super) role: RoleSync,
    pub(super) disruptions: Disruptions,
    pub(super) upgrades: Upgrades,
    pub(super) subnet_room: SubnetRoom,
    pub(super) replica_writes: ReplicaWrites,
    pub(super) resumption: Option<Resumption>,
    pub(super) launches: Launches,
    /// The spec of the last plan, to tell an edit by.
    pub(super) spec: Option<Spec>,
    /// Since when each kind of step has been waiting for more of its kind.
    pub(super) batches: BTreeMap<Batch, Timestamp>,
    /// When we last forced the deletes that were stuck.
    pub(super) forced_at: Option<Timestamp>,
    /// The last plan has old instances to remove as soon as new ones are ready.
    pub(super) awaits_replacements: bool,
    /// The last plan has instances to add as soon as there is room for them.
    pub(super) awaits_growth: bool,
    /// A VM has gone, or was asked for and did not come, since the quota was read.
    pub(super) quota_is_stale: bool,
    /// The set of the pool's name has another owner.
    pub(super) set_is_foreign: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Batch {
    MachineDeletes,
    InstanceDeletes,
}

impl Memory {
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub(super) fn inventory_mut(&mut self) -> &mut Inventory {
        Arc::make_mut(&mut self.inventory)
    }

    /// New credentials may be the fix for a failed read.
    pub fn note_new_credentials(&mut self) {
        self.refresh.is_outdated |= self.refresh.backoff.error().is_some();
        self.refresh.backoff = Backoff::default();
    }

    /// The first failure of work that the pool still needs.
    pub fn error(&self) -> Option<&Error> {
        self.writes.errors().chain(self.launches.errors()).next()
    }

    /// The failure of the work on one placed instance.
    pub fn error_of(&self, id: &str) -> Option<&Error> {
        self.launches.error_of(id)
    }

    /// Whether the sweep is deleting a resource of this name.
    pub fn is_sweeping(&self, name: &str) -> bool {
        self.launches.sweep.deleting.iter().any(|resource| resource.name == name)
    }

    pub(super) fn record_poll(&mut self, operation: Operation, outcome: Outcome, now: Timestamp) {
        match outcome {
            Outcome::Pending(retry_after) => return self.writes.poll_at(operation, after(now, retry_after)),
            Outcome::Failed { error, is_running: true, .. } => {
                let until = self.writes.note_failed(self.writes.purpose_of(operation), error, now);
                return self.writes.poll_at(operation, until);
            }
            Outcome::Failed { error, .. } => {
                let purpose = self.writes.purpose_of(operation);
                let asked = self.writes.end(operation).map_or(0, |sent| sent.write.added());
                self.note_refused(purpose, asked, error, now);
                self.quota_is_stale = true;
            }
            outcome => {
                if let Some(sent) = self.writes.end(operation) {
                    return self.record_end(sent, &outcome, now);
                }
            }
        }
        self.refresh.is_outdated = true;
    }

    /// Records that a write has succeeded, or that Azure no longer knows of its operation.
    fn record_end(&mut self, sent: Sent, outcome: &Outcome, now: Timestamp) {
        let has_succeeded = matches!(outcome, Outcome::Done | Outcome::DoneAfter(_));
        if let Outcome::DoneAfter(took) = outcome {
            self.writes.note_duration(&sent.write, *took);
        }
        // In a rollout the listing can wait a moment, since the next step of the wave will force one anyway.
        let step_follows = match &sent.write {
            SetWrite::DeleteInstances(ids) if has_succeeded => {
                self.note_deleted(ids, now);
                self.awaits_growth
            }
            SetWrite::Grow { .. } => self.awaits_replacements && self.inventory.busy_since.is_some(),
            _ => false,
        };
        if step_follows {
            self.refresh.postponed_until = self.spec.as_ref().map(|spec| after(now, spec.timeouts.gathering));
        }
        let is_listed_already = has_succeeded && sent.is_shown_in(&self.inventory);
        self.refresh.is_outdated |= !is_listed_already;
        self.note_accepted(sent);
    }

    fn note_accepted(&mut self, sent: Sent) {
        self.subnet_room.note_added(sent.write.added());
        self.writes.note_accepted(sent);
    }

    fn note_refused(&mut self, purpose: Purpose, asked: u32, error: Error, now: Timestamp) {
        if !self.subnet_room.note_refused(asked, &error) {
            self.writes.note_failed(purpose, error, now);
        }
    }

    /// An ID may have been given to a new instance since its last one was deleted.
    fn note_deleted(&mut self, ids: &[String], now: Timestamp) {
        for id in ids {
            if self.inventory.instances.get(id).is_some_and(|instance| instance.is_deleting()) {
                self.inventory_mut().note_deleted(id, now);
            }
        }
        self.quota_is_stale = true;
    }

    /// `outcome` is `None` for a step that was not carried out.
    pub(super) fn record(&mut self, input: &Input, step: &Step, outcome: Option<Outcome>, now: Timestamp) {
        match (step, outcome) {
            (Step::Set(write), Some(outcome)) => self.record_write(input, write, outcome, now),
            // The quota that it had reserved is free again.
            (
                Step::Set(SetWrite::Create { .. } | SetWrite::Grow { .. }) | Step::Launch(_) | Step::TryReturns(_),
                None,
            ) => {
                self.quota_is_stale = true;
            }
            (Step::SetReplicas(replicas), Some(_)) => self.replica_writes.note(*replicas, input, now),
            (Step::Role(_), Some(outcome)) => self.role.record(outcome, input.spec.timeouts.resync, now),
            // After a passing fault, the next listing tries again.
            (Step::ForceDeletes(_), Some(Outcome::Failed { error, .. })) if error.class.is_retriable() => {}
            (Step::ForceDeletes(_), Some(_)) => self.forced_at = Some(now),
            (step, outcome) => placed::record(self, input, step, outcome, now),
        }
    }

    fn record_write(&mut self, input: &Input, write: &SetWrite, outcome: Outcome, now: Timestamp) {
        let sent = Sent::new(write, input, &self.inventory);
        if let SetWrite::ApplyLatestModel(ids) = write {
            let has_failed = matches!(outcome, Outcome::Failed { .. });
            self.upgrades.note_upgraded(&self.inventory, if has_failed { &[] } else { ids });
        }
        match (write, outcome) {
            (_, Outcome::Pending(retry_after)) => {
                match write {
                    SetWrite::DeleteInstances(ids) => {
                        ids.iter().for_each(|id| self.inventory_mut().note_deleting(id, now))
                    }
                    SetWrite::Delete => {
                        self.inventory_mut().note_deleting_set();
                        self.refresh.is_outdated = true;
                    }
                    // The pool can do nothing with the new model until the write has ended.
                    SetWrite::UpdateModel { .. } => {}
                    _ if write.added() > 0 => self.refresh.early = Some(after(now, EARLY_REFRESH.min(retry_after))),
                    _ => self.refresh.is_outdated = true,
                }
                return self.writes.note_started(sent, retry_after, now);
            }
            (_, Outcome::Failed { error, .. }) => {
                self.quota_is_stale |= write.added() > 0 || error.class == Class::Quota;
                self.note_refused(write.purpose(), write.added(), error, now);
            }
            _ => self.note_accepted(sent),
        }
        self.refresh.is_outdated = true;
    }
}
