//! Decides when an ailing instance is given up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::member::Member;
use super::model::{InstanceState, NodeHealth, Spec};

const MAX_BACKOFF: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    Failed,
    Stopped,
    FailedHealthCheck,
    NotJoined,
    /// Its Node is there and not ready. That is only reported, since the verdict is a MachineHealthCheck's.
    NotReady,
}

/// The clocks of repair.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Repairs {
    /// By VM ID.
    cases: BTreeMap<String, Case>,
    /// How often instances were given up since a replacement last became ready.
    rounds: u32,
    next_round: Option<Timestamp>,
    /// The VMs that existed at the last round. Any other is a replacement.
    veterans: BTreeSet<String>,
    revision: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub ailment: Ailment,
    /// The end of its grace period.
    pub due: Timestamp,
    pub given_up: bool,
}

impl Repairs {
    /// `revision` is the model's. `members` are all listed instances.
    pub fn review(&self, spec: &Spec, revision: Option<&str>, members: &[Member], now: Timestamp) -> Self {
        let staying = || members.iter().filter(|member| member.is_staying());
        let replacement_works = staying().any(|member| {
            member.health() == NodeHealth::Ready
                && member.instance.state == InstanceState::Running
                && !self.veterans.contains(&member.instance.vm_id)
        });
        let mut next =
            if replacement_works || self.revision.as_deref() != revision { Self::default() } else { self.clone() };
        next.revision = revision.map(str::to_owned);
        // A clock starts again whenever its evidence was missing in between.
        let case = |member: &Member| {
            let ailment = ailment(member)?;
            let grace = match ailment {
                Ailment::Failed | Ailment::Stopped => spec.repair_grace,
                Ailment::NotJoined | Ailment::NotReady => spec.join_timeout,
                // The check has had its own timeout.
                Ailment::FailedHealthCheck => SignedDuration::ZERO,
            };
            let new = Case { ailment, due: later(now, grace), given_up: false };
            Some((member.instance.vm_id.clone(), self.case(member).filter(|old| old.ailment == ailment).unwrap_or(new)))
        };
        next.cases = staying().filter_map(case).collect();
        if next.next_round.is_none_or(|round| round <= now) && next.give_up_due(spec, members, now) {
            let factor = 1 << next.rounds.min(16);
            next.next_round =
                Some(later(now, spec.repair_grace.saturating_mul(factor).saturating_mul(2).min(MAX_BACKOFF)));
            next.rounds = next.rounds.saturating_add(1);
            next.veterans = members.iter().map(|member| member.instance.vm_id.clone()).collect();
        }
        next
    }

    /// A health check can mark every Machine at once for a fault that is not theirs, so those go a few at a time.
    fn give_up_due(&mut self, spec: &Spec, members: &[Member], now: Timestamp) -> bool {
        let limit = (spec.max_unavailable.max(1) as usize)
            .saturating_sub(members.iter().filter(|member| !member.is_staying()).count());
        let is_ready = |member: &Member| member.health() == NodeHealth::Ready;
        let is_under_way = |member: &&Member| {
            self.case(member).is_some_and(|case| case.given_up && case.ailment == Ailment::FailedHealthCheck)
        };
        let mut under_way: Vec<&Member> = members.iter().filter(is_under_way).collect();
        let mut any = false;
        for member in members {
            let is_due = |case: &&mut Case| !case.given_up && case.due <= now && case.ailment != Ailment::NotReady;
            let Some(case) = self.cases.get_mut(&member.instance.vm_id).filter(is_due) else { continue };
            if case.ailment == Ailment::FailedHealthCheck {
                // A ready one may be waiting for this one's replacement, so it must not keep it out.
                if under_way.iter().filter(|other| is_ready(member) || !is_ready(other)).count() >= limit {
                    continue;
                }
                under_way.push(member);
            }
            (case.given_up, any) = (true, true);
        }
        any
    }

    pub fn case(&self, member: &Member) -> Option<Case> {
        self.cases.get(&member.instance.vm_id).copied()
    }

    /// When the case can be given up at the earliest, unless it has been.
    pub fn time_of(&self, case: &Case) -> Option<Timestamp> {
        (!case.given_up).then(|| self.next_round.map_or(case.due, |round| round.max(case.due)))
    }

    /// Whether the last replacements have yet to produce a ready Node.
    pub fn is_backing_off(&self) -> bool {
        self.rounds > 0
    }
}

fn ailment(member: &Member) -> Option<Ailment> {
    let machine = member.machine()?;
    match member.instance.state {
        InstanceState::Stopped => Some(Ailment::Stopped),
        _ if machine.node == NodeHealth::Unknown => None,
        // A health check also marks an instance that never joined, and its own timeout may well be shorter.
        _ if machine.failed_health_check => Some(Ailment::FailedHealthCheck),
        InstanceState::Failed => Some(Ailment::Failed),
        _ if machine.node == NodeHealth::Ready => None,
        _ if machine.has_node => Some(Ailment::NotReady),
        _ => Some(Ailment::NotJoined),
    }
}

fn later(now: Timestamp, wait: SignedDuration) -> Timestamp {
    now.checked_add(wait).unwrap_or(Timestamp::MAX)
}
