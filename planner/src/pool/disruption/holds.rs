//! The first half of the gate: whether an instance that is due may be replaced now. The budget is the second half.

use capvmss_api::conditions::reason;
use jiff::Timestamp;

use super::{Reason, UnhealthyReason, age, gate, outage};
use crate::pool::instance::Member;
use crate::pool::{Input, Inventory, PendingEdit, count};

/// What keeps an instance that would otherwise go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    ControlPlane,
    BootstrapData,
    Paused,
    /// As many instances as `pauseAfter` asks for are up to date.
    Canary,
    /// Most of the pool is down, so the clock replaces nothing.
    Outage,
    /// There is no time if the calendar cannot be read.
    Window {
        until: Option<Timestamp>,
    },
    /// There is no time if the annotation cannot be read.
    Protected {
        until: Option<Timestamp>,
    },
    /// Cluster API would not drain it.
    MachinePaused,
    SkipRemediation,
}

impl Hold {
    /// As a condition's reason has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ControlPlane => reason::WAITING_FOR_CONTROL_PLANE,
            Self::BootstrapData => reason::BOOTSTRAP_DATA_OUTDATED,
            Self::Paused => reason::ROLLOUT_PAUSED,
            Self::Canary => reason::CANARY_PAUSED,
            Self::Outage => reason::REPAIR_SUSPENDED,
            Self::Window { .. } => reason::OUTSIDE_WINDOW,
            Self::Protected { .. } => reason::MACHINE_PROTECTED,
            Self::MachinePaused => reason::MACHINE_PAUSED,
            Self::SkipRemediation => reason::REMEDIATION_SKIPPED,
        }
    }

    pub fn until(self) -> Option<Timestamp> {
        if let Self::Window { until } | Self::Protected { until } = self { until } else { None }
    }
}

impl PendingEdit {
    pub fn hold(&self) -> Hold {
        match self {
            Self::Version { .. } => Hold::ControlPlane,
            Self::Bootstrap { .. } => Hold::BootstrapData,
        }
    }
}

impl Member {
    /// What keeps this instance from rollouts, expiry and scale-in. `delete-machine` outranks a protection.
    pub(in crate::pool) fn protection(&self, now: Timestamp) -> Option<Hold> {
        let machine = self.machine()?;
        if machine.is_paused {
            return Some(Hold::MachinePaused);
        }
        let until = machine.protected_until.clone().filter(|_| !self.is_marked())?.ok();
        until.is_none_or(|until| now < until).then_some(Hold::Protected { until })
    }

    /// What keeps this instance once its pool's successor is ready. Pointing a MachinePool at another pool is an edit.
    pub(in crate::pool) fn hold_on_handover(&self, input: &Input) -> Option<Hold> {
        // All the successor's Nodes are ready by then, so there is no canary to stop at.
        let pool = PoolHolds { canary: None, ..PoolHolds::of(input, &[]) };
        let is_given_up = self.is_marked() || self.machine().is_some_and(|machine| machine.replacement_requested);
        let hold = self.protection(input.now).or(pool.on(Reason::Outdated));
        hold.filter(|hold| !is_given_up || *hold == Hold::MachinePaused)
    }

    /// What keeps this instance from being repaired. One that has only drifted works, and so a protection counts.
    pub(in crate::pool) fn repair_hold(&self, reason: UnhealthyReason, now: Timestamp) -> Option<Hold> {
        let protection =
            self.protection(now).filter(|it| *it == Hold::MachinePaused || reason == UnhealthyReason::Drifted);
        protection.or(self.machine()?.skips_remediation.then_some(Hold::SkipRemediation))
    }
}

/// Gives each member that is due either its hold or its replacement. One that is being repaired, or that a person
/// wants replaced, already has a replacement and keeps it. `has_surged` says that the last plan let some through.
pub(in crate::pool) fn apply(input: &Input, inventory: &Inventory, members: &mut [Member], has_surged: bool) {
    let pool = PoolHolds::of(input, members);
    for member in members.iter_mut() {
        let Some(due) = member.due else { continue };
        let of_pool = pool.on(due).filter(|_| !member.is_marked() && member.is_made());
        match member.protection(input.now).or(of_pool) {
            None if due.is_edit() || member.replacement.is_none() => member.replacement = Some(due),
            hold => member.hold = hold.filter(|_| member.replacement.is_none()),
        }
    }
    let (wave, canaries) = (if has_surged { surge(input, inventory, members) } else { 0 }, canaries(input, members));
    // A pending edit makes the wave's own new instances due too. They are not what it was started for.
    let was_due = |member: &Member| {
        let deadlines = age::deadlines(&input.spec.schedule, inventory, member);
        member.due != Some(Reason::Outdated) || !member.is_current() || deadlines.iter().any(|it| it.0 <= input.now)
    };
    release(input, members, wave, |member| member.protection(input.now).is_none() && was_due(member));
    release(input, members, canaries, |member| member.hold == Some(Hold::Canary));
    // Once there are enough canaries, the opening of a window changes nothing.
    let canary = pool.canary.filter(|_| canaries == 0);
    for member in members.iter_mut().filter(|it| it.due.is_some_and(Reason::is_rollout)) {
        member.hold = canary.filter(|_| matches!(member.hold, Some(Hold::Window { .. }))).or(member.hold);
    }
}

/// The old VMs can go only all together, so one that is held keeps the others at work too.
pub(in crate::pool) fn handover_is_held(input: &Input, members: &[Member]) -> bool {
    members.iter().any(|member| member.is_staying() && member.hold_on_handover(input).is_some())
}

/// The holds that apply to the whole pool.
pub(super) struct PoolHolds {
    on_all: Option<Hold>,
    outage: Option<Hold>,
    window: Option<Hold>,
    canary: Option<Hold>,
    window_holds_edits: bool,
}

impl PoolHolds {
    pub fn of(input: &Input, members: &[Member]) -> Self {
        let (spec, schedule) = (&input.spec, &input.spec.schedule);
        let opening = schedule.calendar.next_opening(input.now);
        Self {
            on_all: spec.pending_edits.first().map(PendingEdit::hold).or(schedule.is_paused.then_some(Hold::Paused)),
            outage: outage::find(members).map(|_| Hold::Outage),
            window: (opening != Some(input.now)).then_some(Hold::Window { until: opening }),
            canary: schedule.pause_after.map(|_| Hold::Canary),
            window_holds_edits: schedule.holds_edits,
        }
    }

    pub fn on(&self, reason: Reason) -> Option<Hold> {
        let outage = self.outage.filter(|_| !reason.is_edit());
        let window = self.window.filter(|_| !reason.is_edit() || self.window_holds_edits);
        self.on_all.or(outage).or(window).or(self.canary.filter(|_| reason.is_rollout()))
    }
}

/// How many instances were added to stand in for ones that are now held. Their wave is finished.
fn surge(input: &Input, inventory: &Inventory, members: &[Member]) -> u32 {
    let (spec, staying) = (&input.spec, || members.iter().filter(|member| member.is_staying() && !member.is_trial));
    let surplus = match inventory.set.as_ref().filter(|_| spec.scaled_outside) {
        Some(set) => count(staying().filter(|member| set.replacing.instances.contains(&member.short_id()))),
        None => count(staying()).saturating_sub(spec.replicas.unwrap_or(u32::MAX)),
    };
    surplus.min(spec.max_surge).saturating_sub(count(staying().filter(|member| member.replacement.is_some())))
}

/// How many more instances must be replaced before `pauseAfter` are up to date. What the pool lacks will be new too.
fn canaries(input: &Input, members: &[Member]) -> u32 {
    let (spec, staying) = (&input.spec, || members.iter().filter(|member| member.is_staying() && !member.is_trial));
    let lacking = spec.replicas.filter(|_| !spec.scaled_outside).unwrap_or(0).saturating_sub(count(staying()));
    let up_to_date = count(staying().filter(|member| !member.due.is_some_and(Reason::is_rollout)));
    spec.schedule.pause_after.unwrap_or(0).saturating_sub(up_to_date + lacking)
}

/// Lifts the hold of so many members, in the order in which the budget would let them go.
fn release(input: &Input, members: &mut [Member], wanted: u32, is_eligible: impl Fn(&Member) -> bool) {
    let is_held = |member: &Member| member.hold.is_some() && is_eligible(member);
    let ids: Vec<String> =
        gate::next_in_line(input, members, wanted, &is_held).iter().map(|it| it.id.clone()).collect();
    for member in members.iter_mut().filter(|member| member.is_staying() && ids.contains(&member.id)) {
        (member.hold, member.replacement) = (None, member.due);
    }
}
