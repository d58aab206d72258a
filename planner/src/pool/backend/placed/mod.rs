//! The back end of pools with `placement`, for which we make each NIC, VM and extension.
//!
//! An instance starts as a pool machine without the label by which Cluster API finds it. That object holds the
//! instance's name, offering, stage and resume tokens. It gets the label once Azure lists a VM that may boot.

mod failures;
mod outcomes;
mod returns;
mod sweep;
mod tasks;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use capvmss_api::azure::{Error, ScaleSet};
use capvmss_api::conditions::reason;
use capvmss_api::launch::{Launch, Stage};
use capvmss_api::market::PriceLookup;
use capvmss_api::{PlacementOrder, Refusal, Setback};
use failures::LaunchFailures;
use jiff::Timestamp;
pub(in crate::pool) use outcomes::record;
use sweep::Sweep;
use tasks::{Job, Task};

use crate::backoff::after;
use crate::placement::Demand;
use crate::pool::instance::{Member, Phase, VmState};
use crate::pool::{Freshness, Planner, SetWrite, Step, Wait, count, scale};

const MAX_LAUNCHING: u32 = 50;
/// Abandoned attempts hold addresses for as long as Azure reserves their NICs.
const MAX_ATTEMPTS: u32 = 200;
/// How long launches that go by price wait for a location's first price list.
const PRICE_WAIT: Duration = Duration::from_secs(10);

/// What a pool with placement keeps between passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launches {
    /// By instance ID.
    tasks: BTreeMap<String, Task>,
    /// How long the last launch and the last delete took.
    took: BTreeMap<Job, Duration>,
    /// A throttle or a spent request budget holds back every task.
    held_until: Timestamp,
    failures: LaunchFailures,
    pub sweep: Sweep,
    /// These two are stored with the clocks.
    pub refusals: Vec<Refusal>,
    pub setbacks: Vec<Setback>,
}

impl Launches {
    pub fn deleting_since(&self, id: &str) -> Option<Timestamp> {
        self.tasks.get(id).filter(|task| task.job == Job::Delete).map(|task| task.since)
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        let backoffs =
            self.tasks.values().filter(|task| !task.is_trial).map(|task| &task.backoff).chain([&self.sweep.backoff]);
        self.failures.backoff.error().into_iter().chain(backoffs.filter_map(|backoff| backoff.error_to_report()))
    }

    pub fn error_of(&self, id: &str) -> Option<&Error> {
        self.tasks.get(id)?.backoff.error_to_report()
    }

    pub fn next_due(&self, now: Timestamp) -> Option<Timestamp> {
        let tasks = self.tasks.values().filter_map(|task| task.next_due(self.held_until));
        tasks.chain(self.sweep.due).chain(self.failures.backoff.waits_until(now)).min()
    }
}

pub(in crate::pool) fn plan(planner: &mut Planner) {
    planner.review_failures();
    let mut drained = planner.drained();
    match &planner.inventory.set {
        _ if planner.spec.deleting => {
            // The last sweep takes the VMs that have no pool machine.
            let may_go = |it: &Member| it.vm_id.is_some() && it.pool_machine.is_some() && it.needs_no_drain();
            drained = planner.ids(|member| may_go(member) && !member.is_deleting() && member.state != VmState::Missing);
            planner.wait_for(planner.ids(|it| it.is_instance() && it.needs_no_drain()), Wait::InstancesDeleting);
            let is_clear = planner.last.launches.sweep.is_clear;
            let is_held = planner.spec.awaits_successor(planner.now) && planner.members.iter().any(Member::is_staying);
            planner.plan.waits.extend((!is_clear && !is_held).then_some(Wait::Leftovers));
            planner.delete_set(is_clear);
        }
        None => _ = planner.replicas_for_new_set().map(|_| planner.write(SetWrite::CreateWithoutProfile)),
        Some(set) => {
            planner.resize_by_launches(set);
            planner.report_deletions(planner.set_is_busy(set));
        }
    }
    if !drained.is_empty() {
        planner.plan.requires = Freshness { azure: true, owners: true, machines: true, ..planner.plan.requires };
        let note = format!("Deleting the drained instances {}", drained.join(", "));
        planner.step(Step::Event { is_warning: false, reason: reason::SCALING_DOWN, note });
    }
    // Their VMs are gone, and their NICs and disks are next.
    planner.wait_for(planner.ids(|member| member.is_released(planner.spec.deleting)), Wait::InstancesDeleting);
    planner.wait_for(planner.ids(|member| member.phase == Phase::Launching), Wait::Launching);
    if !planner.plan.waits.iter().any(|wait| matches!(wait, Wait::Missing(_) | Wait::Launching(_))) {
        planner.plan.memory.launches.failures.backoff = Default::default();
    }
    planner.sweep();
    planner.run_tasks(&drained);
    planner.forget_past_writes();
}

impl Planner<'_> {
    fn resize_by_launches(&mut self, set: &ScaleSet) {
        let mut launch = None;
        if let Some(replicas) = self.spec.replicas.filter(|_| set.revision.is_some()) {
            let scaling = scale::decide(self.input, replicas, self.members, self.can_replace(set));
            let demand = scaling.demand();
            self.plan.waits.extend(scaling.waits);
            self.delete_machines(&scaling.removals);
            self.note_setbacks();
            launch = self.input.offerings.as_ref().and_then(|_| self.choose_launch(demand));
        }
        let write = match (self.before_growth(set, |_| Some(SetWrite::UpdateRevisionTag)), launch) {
            (ControlFlow::Break(write), _) => write,
            (ControlFlow::Continue(()), Some(launch)) if !self.waits_for_join_token() => {
                let mut left = self.capacity.clone();
                for (offering, _) in launch.launches() {
                    let count = u32::from(left.take(offering));
                    let candidate = self.input.offerings.as_ref().and_then(|offerings| offerings.candidate(offering));
                    self.plan.reserved.extend(candidate.map(|candidate| (candidate.clone(), count)));
                }
                return self.step(launch);
            }
            (ControlFlow::Continue(()), _) => self.after_growth(),
        };
        write.map(|write| self.write(write));
    }

    /// What the pool lacks comes before any return.
    fn choose_launch(&mut self, demand: Demand) -> Option<Step> {
        if demand.count == 0 {
            return Some(self.returns_to_try()).filter(|tries| !tries.is_empty()).map(Step::TryReturns);
        }
        if self.waits_for_prices() {
            return None;
        }
        let zones = self.members.iter().filter(|it| it.is_kept()).map(|member| member.offering.zone.as_deref());
        let (mut offerings, shortfall) = self.capacity.choose(demand, zones, self.now, self.input.seed);
        self.report_shortfall(shortfall);
        offerings.truncate(self.room_to_launch() as usize);
        (!offerings.is_empty()).then_some(Step::Launch(offerings))
    }

    fn waits_for_prices(&mut self) -> bool {
        let goes_by_price = self.input.placement().is_some_and(|it| it.order == Some(PlacementOrder::LowestPrice));
        let Some(&PriceLookup::Fetching { since }) = self.input.offerings.as_ref().map(|it| &it.prices) else {
            return false;
        };
        let waits = goes_by_price && self.is_within(since, PRICE_WAIT);
        if waits {
            self.wait(Wait::Prices);
            self.replan_at(after(since, PRICE_WAIT));
        }
        waits
    }

    fn room_to_launch(&self) -> u32 {
        let backoff = &self.plan.memory.launches.failures.backoff;
        let most = match backoff.error() {
            Some(_) if backoff.waits_until(self.now).is_some() => 0,
            // One launch shows whether the cause has gone.
            Some(_) => 1,
            None => MAX_LAUNCHING,
        };
        let in_phase = |phase| count(self.members.iter().filter(|member| member.phase == phase));
        let (launching, abandoned) = (in_phase(Phase::Launching), in_phase(Phase::Abandoned));
        most.saturating_sub(launching).min(MAX_ATTEMPTS.saturating_sub(launching + abandoned))
    }
}

/// The launch of a VM that was found without a pool machine. Which tags and extensions it has is not known, so it is
/// given both again.
pub fn adopted(launch: Launch) -> Launch {
    Launch { stage: Stage::Extending, tags: String::new(), adopted: true, ..launch }
}
