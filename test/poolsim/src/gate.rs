//! The rules of the gate: nothing is replaced while it is closed, and all that is due is replaced once it opens.

use std::time::Duration;

use capvmss_api::launch::Stage;
use capvmss_planner::pool::*;
use jiff::Timestamp;

use super::World;
use super::azure::{State, Vm};

/// No window of a test is shorter.
const SAMPLING: Duration = Duration::from_mins(30);

impl World {
    /// The edit, restart or expiry that a VM is due for at this time.
    pub(super) fn due(&self, vm: &Vm, time: Timestamp) -> Option<Reason> {
        let schedule = &self.spec.schedule;
        let restarts = schedule.rollout_after.is_some_and(|after| vm.created < after && after <= time);
        let expires = schedule.max_instance_age.is_some_and(|age| vm.created + age <= time);
        let is_outdated = !self.is_current(vm) || !self.spec.pending_edits.is_empty();
        let reasons = [(is_outdated, Reason::Outdated), (restarts, Reason::Restart), (expires, Reason::Expired)];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }

    fn is_closed(&self, reason: Reason, time: Timestamp) -> bool {
        let schedule = &self.spec.schedule;
        let needs_window = !reason.is_edit() || schedule.holds_edits;
        schedule.is_paused || !self.spec.pending_edits.is_empty() || (needs_window && !(self.is_window_open)(time))
    }

    fn is_protected(&self, vm: &Vm, time: Timestamp) -> bool {
        let Some(machine) = self.machine_of(vm) else { return false };
        let lasts = machine.protected_until.as_ref().is_some_and(|until| until.as_ref().is_ok_and(|it| time < *it));
        machine.is_paused || (lasts && !self.is_marked(vm))
    }

    fn is_marked(&self, vm: &Vm) -> bool {
        self.capi.pool_machines.get(&vm.id).is_some_and(|it| it.is_marked)
    }

    /// Whether nothing but an edit or the clock could be held against it.
    fn is_untroubled(&self, vm: &Vm) -> bool {
        let is_left_alone = |it: &Machine| !it.failed_health_check && !it.replacement_requested;
        (vm.state == State::Running && vm.node == Some(true) && vm.model.size != "odd")
            && (self.machine_of(vm).is_some_and(is_left_alone) && !self.is_marked(vm))
    }

    fn has_enough_canaries(&self, time: Timestamp) -> bool {
        let is_up_to_date = |vm: &&Vm| !self.due(vm, time).is_some_and(Reason::is_rollout);
        self.spec.schedule.pause_after.is_some_and(|count| self.staying().filter(is_up_to_date).count() as u32 >= count)
    }

    fn is_past_canaries(&self, vm: &Vm) -> bool {
        self.due(vm, self.now).is_some_and(Reason::is_rollout) && self.has_enough_canaries(self.now)
    }

    /// For the removal of a VM whose Node is ready.
    pub(super) fn judge_holds(&mut self, vm: &Vm, reason: Reason, is_surplus: bool) {
        let is_planned = reason.is_rollout() || reason.is_routine();
        let is_chosen = is_planned || reason == Reason::ScaleIn;
        self.require(!is_chosen || !self.is_protected(vm, self.now), "a protected Machine stays");
        let is_held = is_planned && self.is_closed(reason, self.now) && !self.is_marked(vm);
        self.require(!is_held || is_surplus, "a closed gate lets only a wave under way finish");
        let skips_repair = self.machine_of(vm).is_some_and(|it| it.skips_remediation || it.is_paused);
        self.require(!matches!(reason, Reason::Unhealthy(_)) || !skips_repair, "skip-remediation is honoured");

        let is_misplaced = |other: &Vm| reason == Reason::Misplaced && other.priority == vm.priority;
        let is_old =
            |other: &Vm| self.due(other, self.now).is_some() || is_misplaced(other) || !self.is_untroubled(other);
        let counts = |it: &&Vm| it.node == Some(true) && (is_old(it) || it.joins_at + self.spec.min_ready <= self.now);
        let floor = self.replicas().saturating_sub(self.spec.max_unavailable);
        let has_soaked = self.staying().filter(counts).count() as u32 > floor;
        let is_spare = is_surplus && self.now < vm.joins_at + self.spec.min_ready;
        let is_judged = self.is_calm && !is_spare && (reason.is_rollout() || reason == Reason::Expired);
        self.require(!is_judged || has_soaked, "a Node that soaks stands in for none");

        let is_past_canaries = self.is_past_canaries(vm) && reason.is_rollout() && !self.is_marked(vm);
        self.require(!is_past_canaries || is_surplus || !self.is_calm, "a rollout stops at its canaries");
    }

    /// After the pass that has removed this VM, since those of one pass go side by side.
    pub(super) fn judge_expiry(&mut self, vm: &Vm) {
        let has_only_expired = |it: &Vm| self.due(it, self.now).is_none_or(|due| due == Reason::Expired);
        let goes_first = |it: &Vm| {
            let is_like = it.priority == vm.priority && it.node == vm.node;
            it.created < vm.created && is_like && self.is_untroubled(it) && !self.is_protected(it, self.now)
        };
        let is_by_age = self.is_calm && self.staying().all(has_only_expired);
        self.require(!is_by_age || !self.staying().any(goes_first), "the oldest expires first");
    }

    pub(super) fn judge_surge(&mut self, step: &Step) {
        let added = step.added();
        for old in step.launches().into_iter().filter_map(|(_, old)| self.azure.vm(old?).cloned()).collect::<Vec<_>>() {
            let is_held = self.is_closed(Reason::Return, self.now) || self.is_protected(&old, self.now);
            self.require(!is_held, "a closed gate starts no return");
        }
        let abandoned = self.capi.pool_machines.values().filter(|it| it.stage() == Some(Stage::Abandoned)).count();
        if added == 0 || self.planned_size() + added <= self.replicas() + abandoned as u32 || !self.is_calm {
            return;
        }
        let may_go = |vm: &Vm| {
            let reason = self.due(vm, self.now).unwrap_or(if self.market.is_spot {
                Reason::Misplaced
            } else {
                Reason::Rebalance
            });
            let is_held = self.is_closed(reason, self.now) || self.is_past_canaries(vm);
            !self.is_untroubled(vm) || !(is_held || self.is_protected(vm, self.now))
        };
        let has_cause = self.staying().any(may_go) || self.planned_size() as usize > self.ids().len();
        self.require(has_cause, "a closed gate starts no surge");
    }

    /// For a stretch from now on in which the controller makes no pass.
    pub(super) fn judge_sleep(&mut self, until: Timestamp) {
        // A lookup that has failed is backing off, whatever the spec is now.
        let has_model = self.spec.model().is_some()
            && !matches!(&self.readiness, Readiness::Failed(it) if it.code == "LookupFailed");
        let is_able = has_model && !self.capi.is_paused && !self.capi.workload_is_down;
        if !is_able || !self.plan.is_at_rest() || until <= self.now || !self.staying().all(|vm| self.is_untroubled(vm))
        {
            return;
        }
        let is_owed = |vm: &Vm, time| {
            let is_held = |it: Reason| self.is_closed(it, time) || (it.is_rollout() && self.has_enough_canaries(time));
            !self.due(vm, time).is_none_or(is_held) && !self.is_protected(vm, time)
        };
        let samples = std::iter::successors(Some(self.now), |time| Some(*time + SAMPLING).filter(|it| *it < until));
        let oversleeps = samples.chain([until]).any(|time| self.staying().any(|vm| is_owed(vm, time)));
        self.require(!oversleeps, "what is due is replaced once the gate opens");
    }
}
