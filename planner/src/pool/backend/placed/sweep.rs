//! Removes the pool's own VMs, NICs and disks that no object accounts for.

use std::collections::BTreeSet;

use capvmss_api::conditions::reason;
use jiff::Timestamp;

use crate::backoff::{Backoff, after, jittered};
use crate::pool::refresh::{BUSY_INTERVAL, RESYNC_JITTER};
use crate::pool::{Outcome, OwnedResource, Planner, Step, SweepScope, count};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sweep {
    /// `None` before the first sweep, and while a pool that is being deleted still has pool machines.
    pub(super) due: Option<Timestamp>,
    pub(super) backoff: Backoff,
    /// Whether the last sweep was that of a pool that is being deleted, which takes everything.
    is_final: bool,
    /// Since when the final sweep has found nothing.
    empty_since: Option<Timestamp>,
    /// That has lasted, and so the set may go.
    pub(super) is_clear: bool,
    pub deleting: Vec<OwnedResource>,
}

impl Sweep {
    pub(super) fn record(&mut self, outcome: Option<Outcome>, now: Timestamp) {
        match outcome {
            Some(Outcome::Failed { error, .. }) => self.due = Some(self.backoff.fail(error, now)),
            _ => self.backoff = Backoff::default(),
        }
    }
}

impl Planner<'_> {
    pub(super) fn sweep(&mut self) {
        let (last, is_final) = (&self.last.launches.sweep, self.spec.deleting);
        let has_nothing_to_sweep = !is_final && self.inventory.set.is_none() && self.spec.revision().is_none();
        if last.is_clear || has_nothing_to_sweep || (is_final && !self.input.objects.pool_machines.is_empty()) {
            self.plan.memory.launches.sweep.due = None;
            return;
        }
        if is_final == last.is_final && last.due.is_some_and(|due| self.now < due) {
            return;
        }
        self.plan.requires.owned = Some(if is_final { SweepScope::All } else { SweepScope::Leftovers });
        // An Azure that wrongly answers 404 lists nothing. A read of the set shows that, before the last sweep ends on it.
        self.plan.requires.azure |= is_final;
        let mut sweep = Sweep { is_final, ..last.clone() };
        match &self.input.owned {
            None => return,
            Some(Err(error)) => sweep.due = Some(sweep.backoff.fail(error.clone(), self.now)),
            Some(Ok(owned)) => self.sweep_among(owned, &mut sweep),
        }
        self.plan.memory.launches.sweep = sweep;
    }

    fn sweep_among(&mut self, owned: &[OwnedResource], sweep: &mut Sweep) {
        let accounted: BTreeSet<&String> =
            self.members.iter().map(|it| &it.id).chain(&self.input.objects.provider_ids).collect();
        // Until the pool has all its Nodes, a VM that it has lost track of may be carrying the load.
        let ready = count(self.members.iter().filter(|member| member.is_staying() && member.is_ready()));
        let pool_is_whole = self.spec.replicas.is_some_and(|replicas| ready >= replicas);
        let may_go_at = |resource: &OwnedResource| {
            // The names of an instance's NICs and disks start with its own.
            let name = resource.name.to_lowercase();
            let mut stems = name.match_indices(['-', '_']).map(|(index, _)| &name[..index]).chain([name.as_str()]);
            let stays = stems.any(|stem| accounted.contains(&stem.to_owned())) || (resource.is_vm && !pool_is_whole);
            let after_grace = resource.created.filter(|_| !stays).map(|it| after(it, self.spec.timeouts.sweep_grace));
            if self.spec.deleting { Some(self.now) } else { after_grace }
        };
        let resync = after(self.now, jittered(self.spec.timeouts.resync, RESYNC_JITTER, self.now));
        let later = owned.iter().filter_map(may_go_at).filter(|time| *time > self.now).fold(resync, Timestamp::min);
        let mut due: Vec<OwnedResource> =
            owned.iter().filter(|it| may_go_at(it).is_some_and(|at| at <= self.now)).cloned().collect();
        // A listing can lag or be wrong, and what the final sweep misses is never looked for again.
        sweep.empty_since = (self.spec.deleting && due.is_empty()).then(|| sweep.empty_since.unwrap_or(self.now));
        let confirmed_at = sweep.empty_since.map(|since| after(since, self.spec.timeouts.confirmation));
        sweep.is_clear = confirmed_at.is_some_and(|time| time <= self.now);
        if due.is_empty() {
            let next = confirmed_at.map_or(later, |time| time.max(self.now));
            (sweep.due, sweep.backoff, sweep.deleting) = (Some(next), Backoff::default(), due);
            return;
        }
        due.truncate(self.input.spare_steps);
        let new: Vec<&str> = due.iter().filter(|it| !sweep.deleting.contains(it)).map(|it| it.id.as_str()).collect();
        let note = (!new.is_empty()).then(|| {
            format!("Deleting leftover resources that belong to no AzureMachinePoolMachine: {}", new.join(", "))
        });
        (sweep.due, sweep.deleting) = (Some(after(self.now, BUSY_INTERVAL)), due.clone());
        self.step(Step::Sweep(due));
        self.plan.steps.extend(note.map(|note| Step::Event { is_warning: false, reason: reason::CLEANING_UP, note }));
    }
}
