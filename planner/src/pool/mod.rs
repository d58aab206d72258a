//! Plans a pool's next step. The rules that it keeps are in docs/architecture.md.

mod forecast;
mod growth;
mod holds;
mod member;
mod model;
mod plan;
mod repair;
mod sizing;
mod tracking;
mod victims;
mod writes;
mod zones;

use std::collections::BTreeMap;

pub use forecast::{Forecast, forecast};
pub use holds::{GATHERING_TIME, Holds};
use jiff::{SignedDuration, Timestamp};
use member::{Member, Members};
pub use model::*;
pub use plan::*;
pub use repair::Ailment;
use repair::Repairs;
use zones::Rebalance;

/// After this long, a capacity above the listing is taken as instances that will not come, and not as a lagging read.
pub const LAG_DEADLINE: SignedDuration = SignedDuration::from_mins(2);

/// What one plan hands to the next. Losing it in a restart only delays a repair, or leaves zones less even.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    repairs: Repairs,
    rebalance: Rebalance,
}

pub fn plan(spec: &Spec, observation: &Observation, now: Timestamp, seed: u64) -> Plan {
    let members = member::join(observation);
    let mut planner = Planner { spec, observation, members: &members, now, seed, plan: Plan::default() };
    planner.track_instances();
    match &observation.set {
        _ if spec.deleting => planner.delete_set(),
        None => planner.create_set(),
        Some(set) => {
            planner.plan.memory = Memory {
                repairs: observation.memory.repairs.review(spec, set.revision.as_deref(), &members.listed, now),
                rebalance: observation.memory.rebalance.review(spec, set, &members.listed),
            };
            let resize = planner.resize(set);
            planner.write_to_azure(set, resize);
            planner.report_health(set);
        }
    }
    planner.wait_for(planner.ids(|member| planner.is_stuck_deleting(member)), |ids| Wait::StuckDeleting { ids });
    planner.count_instances();
    planner.plan.waits.sort();
    planner.plan
}

struct Planner<'a> {
    spec: &'a Spec,
    observation: &'a Observation,
    members: &'a Members<'a>,
    now: Timestamp,
    seed: u64,
    plan: Plan,
}

impl Planner<'_> {
    fn create_set(&mut self) {
        match self.spec.replicas.filter(|_| self.spec.revision.is_some()) {
            _ if self.observation.writing => self.wait(Wait::SetBusy),
            Some(wanted) => {
                let capacity = if self.spec.placed { 0 } else { self.obtainable(wanted) };
                self.act(Action::CreateSet { capacity });
            }
            None => self.wait(Wait::Missing { count: self.spec.replicas.unwrap_or(0) }),
        }
    }

    fn delete_set(&mut self) {
        let undrained = |member: &Member| member.phase().is_some_and(|phase| phase != MachinePhase::Drained);
        if self.observation.writing {
            self.wait(Wait::SetBusy);
        } else if self.spec.placed && !self.members.listed.is_empty() {
            let ids = self.ids(|member| !undrained(member) && !member.is_deleting_in_azure() && !member.is_launching());
            if !ids.is_empty() {
                self.act(Action::DeleteInstances { ids });
            }
            self.wait_for(self.ids(|member| !undrained(member)), |ids| Wait::InstancesDeleting { ids });
        } else if self.observation.has_leftovers {
            self.wait(Wait::Leftovers);
        } else if self.observation.set.is_some() && !self.members.listed.iter().any(undrained) {
            self.act(Action::DeleteSet);
        }
    }

    fn report_health(&mut self, set: &ScaleSet) {
        let repairs = &self.plan.memory.repairs;
        let is_current = |member: &Member| member.is_current(set.revision.as_deref());
        let outdated = count(self.members.listed.iter().filter(|member| member.is_staying() && !is_current(member)));
        // A new instance gets its time to join, unless its forerunners have failed to.
        let stalled = self.ids(|member| {
            let has_failed = |case: repair::Case| {
                case.due <= self.now
                    || ![Ailment::NotJoined, Ailment::NotReady].contains(&case.ailment)
                    || repairs.is_backing_off()
            };
            outdated > 0
                && is_current(member)
                && member.health() != NodeHealth::Ready
                && repairs.case(member).is_some_and(has_failed)
        });
        let mut unready = Vec::new();
        let mut cases: BTreeMap<(Ailment, bool), (Vec<String>, Option<Timestamp>)> = BTreeMap::new();
        let mut times = Vec::new();
        for member in self.members.listed.iter().filter(|member| member.is_staying() && member.machine().is_some()) {
            let case = repairs.case(member);
            let at = case.and_then(|case| repairs.time_of(&case));
            times.extend(at);
            let awaits_repair = |case: &repair::Case| match case.ailment {
                Ailment::NotReady => false,
                Ailment::NotJoined => repairs.is_backing_off(),
                _ => true,
            };
            match case.filter(awaits_repair) {
                Some(case) => {
                    let (ids, first) = cases.entry((case.ailment, case.given_up)).or_insert((Vec::new(), at));
                    ids.push(member.id());
                    *first = at.min(*first);
                }
                None if member.health() != NodeHealth::Ready => unready.push(member.id()),
                None => {}
            }
        }
        self.plan.replan_at = times.into_iter().chain(self.plan.replan_at).filter(|at| *at > self.now).min();
        self.plan.waits.extend(cases.into_iter().map(|((ailment, _), (ids, at))| Wait::Repair { ailment, ids, at }));
        self.wait_for(unready, |ids| Wait::Nodes { ids });
        self.wait_for(stalled, |ids| Wait::Stalled { ids });
        if outdated > 0 {
            self.wait(Wait::Outdated { count: outdated });
        }
    }

    fn count_instances(&mut self) {
        let wanted =
            self.spec.revision.as_deref().or(self.observation.set.as_ref().and_then(|set| set.revision.as_deref()));
        let staying = self.members.listed.iter().filter(|member| member.is_staying());
        self.plan.counts = Counts {
            up_to_date: count(staying.clone().filter(|member| member.is_current(wanted))),
            available: count(staying.filter(|member| member.health() == NodeHealth::Ready)),
        };
    }

    fn ids(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.listed.iter().filter(|member| test(member)).map(Member::id).collect()
    }

    fn act(&mut self, action: Action) {
        self.plan.actions.push(action);
    }

    fn wait(&mut self, wait: Wait) {
        self.plan.waits.push(wait);
    }

    fn wait_for(&mut self, ids: Vec<String>, wait: impl FnOnce(Vec<String>) -> Wait) {
        if !ids.is_empty() {
            self.wait(wait(ids));
        }
    }
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}
