//! Decides when an unhealthy instance is given up.

use std::collections::BTreeMap;
use std::time::Duration;

use capvmss_api::RepairRounds;
use jiff::Timestamp;

use super::outage::{self, Outage};
use super::{Reason, UnhealthyReason};
use crate::backoff::{after, between};
use crate::pool::instance::{Member, VmState};
use crate::pool::{NodeHealth, Spec};

const MAX_BACKOFF: Duration = Duration::from_hours(2);
/// A replacement that ails within this time shows that the repair did not help.
const PROBATION: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repairs {
    /// By [`Member::key`].
    pub timers: BTreeMap<String, RepairTimer>,
    pub rounds: Option<RepairRounds>,
    pub outage_since: Option<Timestamp>,
    /// When the last outage ended.
    pub recovered_at: Option<Timestamp>,
    /// An instance that was made since the last round is ready and sound.
    replacement_works: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RepairTimer {
    pub reason: UnhealthyReason,
    pub since: Timestamp,
    pub given_up: bool,
}

impl RepairTimer {
    pub fn end_of_grace(&self, spec: &Spec) -> Timestamp {
        use UnhealthyReason::*;
        let grace = match self.reason {
            Failed | Stopped => spec.timeouts.repair_grace,
            NotJoined | NodeDeleted | NotReady => spec.timeouts.join,
            // A health check has already waited, and neither an eviction nor drift heals itself.
            Evicted | FailedHealthCheck | Drifted => Duration::ZERO,
        };
        after(self.since, grace)
    }
}

impl Repairs {
    pub(super) fn review(&self, spec: &Spec, revision: Option<&str>, members: &[Member], now: Timestamp) -> Self {
        let staying = || members.iter().filter(|member| member.is_staying());
        let (outage, revision) = (outage::find(members), revision.unwrap_or_default());
        let rounds = self.rounds.clone().filter(|rounds| rounds.revision == revision);
        let is_replacement = |member: &&Member| rounds.as_ref().is_some_and(|rounds| member.created >= rounds.last);
        // A timer starts again whenever its evidence was missing in between, or an outage has explained it.
        let timer = |member: &Member| {
            let is_explained = outage.as_ref().is_some_and(|outage: &Outage| outage.explains(member));
            let reason = unhealthy_reason(member).filter(|_| !is_explained)?;
            let old = self.timer(member).filter(|old| old.reason == reason);
            let given_up = old.is_some_and(|old| old.given_up) && member.repair_hold(reason, now).is_none();
            Some((member.key().clone(), RepairTimer { reason, since: old.map_or(now, |old| old.since), given_up }))
        };
        let mut next = Self {
            timers: staying().filter_map(timer).collect(),
            outage_since: outage.is_some().then(|| self.outage_since.unwrap_or(now)),
            recovered_at: (self.outage_since.is_some() && outage.is_none()).then_some(now).or(self.recovered_at),
            replacement_works: staying().filter(is_replacement).any(is_sound),
            rounds,
        };
        let given_up = next.give_up_due(spec, members, now);
        next.count_round(spec, &given_up, revision, now);
        next
    }

    /// A health check can mark every Machine at once for a fault that is not theirs, so those go a few at a time.
    fn give_up_due<'a>(&mut self, spec: &Spec, members: &'a [Member], now: Timestamp) -> Vec<&'a Member> {
        let going = members.iter().filter(|it| it.is_instance() && !it.is_staying() && !it.is_stuck).count();
        let limit = (spec.max_unavailable.max(1) as usize).saturating_sub(going);
        let is_under_way =
            |member: &&Member| self.reason(member) == Some(Reason::Unhealthy(UnhealthyReason::FailedHealthCheck));
        let mut under_way: Vec<&Member> = members.iter().filter(is_under_way).collect();
        let mut given_up = Vec::new();
        for member in members {
            let is_due = self.time_of(spec, member).is_some_and(|time| time <= now);
            let Some(timer) = self.timers.get_mut(member.key()).filter(|_| is_due) else { continue };
            match timer.reason {
                UnhealthyReason::NotReady => continue,
                reason if member.repair_hold(reason, now).is_some() => continue,
                UnhealthyReason::FailedHealthCheck => {
                    // A marked Node that is ready waits for a replacement, so it must not hold up one that is not ready.
                    if under_way.iter().filter(|other| member.is_ready() || !other.is_ready()).count() >= limit {
                        continue;
                    }
                    under_way.push(member);
                }
                _ => {}
            }
            timer.given_up = true;
            // A return that fails has a back-off of its own, and must not delay repairs.
            given_up.extend((timer.reason != UnhealthyReason::Evicted && !member.is_trial).then_some(member));
        }
        given_up
    }

    fn count_round(&mut self, spec: &Spec, given_up: &[&Member], revision: &str, now: Timestamp) {
        let goes_on = given_up.iter().any(|member| self.backoff_for(spec, member).is_some());
        match &mut self.rounds {
            _ if given_up.is_empty() => return,
            Some(rounds) if goes_on => (rounds.count, rounds.last) = (rounds.count.saturating_add(1), now),
            Some(rounds) if is_recent(rounds, spec, now) => return,
            rounds => *rounds = Some(RepairRounds { count: 1, first: now, last: now, revision: revision.to_owned() }),
        }
        self.replacement_works = false;
    }

    /// The end of the wait between rounds, if that applies to this member. An instance that had lasted need not wait
    /// once a replacement is seen to work.
    fn backoff_for(&self, spec: &Spec, member: &Member) -> Option<Timestamp> {
        let timer = self.timer(member).filter(|timer| timer.reason != UnhealthyReason::Evicted)?;
        let rounds = self.rounds.as_ref().filter(|rounds| is_recent(rounds, spec, timer.since))?;
        let has_not_lasted = member.created >= rounds.first && between(member.created, timer.since) < PROBATION;
        (has_not_lasted || !self.replacement_works).then(|| next_round(rounds, spec))
    }

    pub(super) fn reason(&self, member: &Member) -> Option<Reason> {
        self.timer(member).filter(|timer| timer.given_up).map(|timer| Reason::Unhealthy(timer.reason))
    }

    pub fn timer(&self, member: &Member) -> Option<RepairTimer> {
        self.timers.get(member.key()).copied()
    }

    /// When the instance can be given up at the earliest, unless it has been.
    pub fn time_of(&self, spec: &Spec, member: &Member) -> Option<Timestamp> {
        let timer = self.timer(member).filter(|timer| !timer.given_up)?;
        // After an outage, a health check's marks stay until the Nodes have booted, and a spot VM that someone is
        // about to start looks evicted.
        let end_of_recovery = self.recovered_at.map(|time| after(time, spec.timeouts.repair_grace));
        Some(timer.end_of_grace(spec)).max(end_of_recovery).max(self.backoff_for(spec, member))
    }

    /// A Node that is not ready is left to a health check, and a new instance gets its time to join.
    pub fn awaits_repair(&self, spec: &Spec, timer: &RepairTimer, now: Timestamp) -> bool {
        match timer.reason {
            UnhealthyReason::NotReady => false,
            UnhealthyReason::NotJoined => self.is_backing_off(spec, now) || timer.end_of_grace(spec) <= now,
            _ => true,
        }
    }

    /// Whether the last replacements have yet to produce a ready Node.
    pub fn is_backing_off(&self, spec: &Spec, now: Timestamp) -> bool {
        !self.replacement_works && self.rounds.as_ref().is_some_and(|rounds| is_recent(rounds, spec, now))
    }
}

fn next_round(rounds: &RepairRounds, spec: &Spec) -> Timestamp {
    after(rounds.last, spec.timeouts.repair_grace.saturating_mul(1 << rounds.count.clamp(1, 16)).min(MAX_BACKOFF))
}

fn is_recent(rounds: &RepairRounds, spec: &Spec, time: Timestamp) -> bool {
    time < after(next_round(rounds, spec), PROBATION)
}

fn is_sound(member: &Member) -> bool {
    member.is_ready() && unhealthy_reason(member).is_none()
}

pub(in crate::pool) fn unhealthy_reason(member: &Member) -> Option<UnhealthyReason> {
    let machine = member.machine().filter(|machine| machine.node != NodeHealth::Unknown)?;
    Some(match member.state {
        VmState::Missing => return None,
        VmState::Evicted => UnhealthyReason::Evicted,
        VmState::Stopped => UnhealthyReason::Stopped,
        // A health check also marks an instance that never joined, and its own timeout may well be shorter.
        _ if machine.failed_health_check => UnhealthyReason::FailedHealthCheck,
        // Any failed operation marks a VM, such as the attach of a volume. A ready Node shows that it works all the same.
        VmState::Failed if machine.node != NodeHealth::Ready => UnhealthyReason::Failed,
        _ if member.has_drifted && member.is_current() => UnhealthyReason::Drifted,
        _ if machine.node == NodeHealth::Ready => return None,
        _ if machine.node_is_deleted => UnhealthyReason::NodeDeleted,
        _ if machine.has_node => UnhealthyReason::NotReady,
        _ => UnhealthyReason::NotJoined,
    })
}
