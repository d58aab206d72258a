//! A pool's loop, and every decision in it. docs/development/architecture.md walks through a pass, and has the rules
//! that it keeps.

mod backend;
mod check;
mod clocks;
mod cost;
mod disruption;
mod events;
mod history;
mod input;
mod instance;
mod inventory;
mod memory;
mod next_replacement;
mod plan;
mod polling;
mod pool_machines;
mod preview;
mod reconcile;
mod refresh;
mod region;
mod report;
mod reservations;
mod resumption;
mod role;
mod scale;
mod spec;
mod status;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

pub use backend::placed::adopted;
use capvmss_api::launch::Failure;
pub use cost::HourlyCost;
pub use disruption::holds::Hold;
pub use disruption::outage::Outage;
pub use disruption::{Reason, UnhealthyReason};
pub use history::History;
pub use input::*;
use instance::Member;
pub use inventory::Inventory;
use jiff::Timestamp;
use memory::Batch;
pub use memory::Memory;
pub use next_replacement::NextReplacement;
pub use plan::*;
pub use polling::first_poll;
pub use preview::{InstancePreview, MonthlyCost, QuotaNeed, RolloutPreview, preview};
pub use reconcile::{Environment, Listing, MAX_SINGLE_READS, Pass, Postponed, reconcile};
pub use region::RegionMemory;
pub use report::{Readiness, Report};
pub use spec::*;
pub use status::{Progress, progress};

use crate::backoff::{after, between};
use crate::placement::{Candidate, CapacitySnapshot, Shortfall, is_for_all_pools};

/// Plans a pool's next steps.
pub fn plan(input: &Input, memory: &Memory) -> Plan {
    let (plan, drift, members, capacity) = review(input, memory);
    let (spec, inventory) = (&input.spec, &*memory.inventory);
    let (now, replicas, members) = (input.now, spec.replicas.unwrap_or(0), &members);
    let mut planner = Planner { input, spec, now, replicas, inventory, last: memory, members, drift, capacity, plan };
    planner.sync_pool_machines();
    match spec.kind {
        Kind::Uniform | Kind::Flexible => backend::scale_set::plan(&mut planner),
        Kind::Placed => backend::placed::plan(&mut planner),
    }
    planner.report_health();
    planner.report_placement();
    planner.finish()
}

/// The fields in which the live model has drifted, each with its value's hash.
type Drift = BTreeMap<&'static str, u64>;

/// Works out how things stand, and starts a plan that has no steps yet.
fn review(input: &Input, last: &Memory) -> (Plan, Drift, Vec<Member>, CapacitySnapshot) {
    let (mut memory, spec, set) = (last.clone(), &input.spec, last.inventory.set.as_ref());
    if memory.spec.replace(spec.clone()).is_some_and(|old| old != *spec) {
        memory.writes.note_edit(input.now);
    }
    memory.batches.clear();
    memory.resumption = memory.resumption.and_then(|resumption| resumption.review(input));
    let history = History::review(input, &last.inventory);
    let drift = set.map(|set| history.model_drift(input, set)).unwrap_or_default();
    let mut members = instance::members(input, last, &history, &drift);
    // A scale set makes instances from the model that it has. We make them from the spec.
    let from_spec = spec.revision().filter(|_| spec.kind == Kind::Placed);
    let revision = from_spec.or(set.and_then(|set| set.revision.as_deref()));
    // While drift cannot be put right, the replacement of an instance that has it would have it too.
    let tolerated = revision.filter(|_| last.writes.model_keeps_failing()).map(|it| history::drifted(it, &drift));
    let mut capacity = CapacitySnapshot {
        candidates: input.offerings.as_ref().map(|offerings| offerings.candidates.clone()).unwrap_or_default(),
        unavailable: input.unavailable.clone(),
        quota: input.quota.clone().unwrap_or_default(),
        reserved: None,
        keeps_to_spot: input.offerings.as_ref().and_then(|it| it.choice()).is_some_and(|it| it.keeps_to_spot()),
    };
    for member in members.iter_mut().filter(|_| spec.kind == Kind::Placed) {
        member.fallback_rank = capacity.fallback_rank(&member.offering);
    }
    memory.disruptions.review(input, &last.inventory, revision, tolerated.as_deref(), &mut members);
    capacity.reserved = reservations::capacity(input, &members);
    disruption::returns::find_fallbacks(input, &capacity, &mut members);
    (Plan { history, memory, ..Plan::default() }, drift, members, capacity)
}

struct Planner<'a> {
    input: &'a Input,
    spec: &'a Spec,
    now: Timestamp,
    /// The size that the plan works towards. An external autoscaler's choice outranks the spec's.
    replicas: u32,
    inventory: &'a Inventory,
    /// The memory before this plan.
    last: &'a Memory,
    members: &'a [Member],
    drift: Drift,
    capacity: CapacitySnapshot,
    plan: Plan,
}

impl Planner<'_> {
    fn finish(mut self) -> Plan {
        if let Err(rule) = check::plan(self.input, self.replicas, self.inventory, self.members, &self.plan.steps) {
            // A drain that is under way still needs its timeouts.
            self.plan.steps.retain(|step| matches!(step, Step::UpdateMachine(_)));
            (self.plan.reserved, self.plan.memory) = (Vec::new(), self.last.clone());
            self.wait(Wait::BrokenRule(rule));
        }
        // No rule is about the role, so its work goes on even if the plan is dropped.
        self.sync_role();
        let mut requires = self.plan.steps.iter().fold(self.plan.requires, |all, step| all.and(self.requirement(step)));
        // The pool's finalizer goes once it has neither a set nor a pool machine.
        if self.spec.deleting && self.inventory.set.is_none() {
            requires = requires.and(Freshness { owners: true, machines: true, ..requires });
        }
        let lacks_instances = self.plan.waits.iter().any(|wait| matches!(wait, Wait::Shortfall(_)));
        if self.input.quota.is_none() && (lacks_instances || !self.plan.reserved.is_empty()) {
            // The quota comes first, since it may leave nothing to write, and so nothing else to read.
            requires = Freshness { quota: true, owned: requires.owned, ..Freshness::default() };
        }
        self.plan.trials = self.members.iter().filter(|it| it.is_trial).map(|it| it.id.clone()).collect();
        self.plan.waits.retain_mut(|wait| wait.leave_out(&self.plan.trials));
        self.plan.memory.awaits_replacements = self.plan.waits.iter().any(|it| matches!(it, Wait::Availability { .. }));
        self.plan.memory.awaits_growth =
            !self.spec.scaled_outside && self.plan.waits.iter().any(|it| matches!(it, Wait::Missing(_)));
        self.plan.waits.sort();
        let commit = match self.spec.model() {
            Some(_) => Commit::Record,
            // The pool was restored without its finalizer, and deleting it now would leak the set.
            None if self.inventory.set.is_some() && !self.input.has_finalizer => Commit::Finalizer,
            None => Commit::Nothing,
        };
        Plan { requires, commit, ..self.plan }
    }

    /// What cannot be undone is done only on reads that were taken just now.
    fn requirement(&self, step: &Step) -> Freshness {
        let kubernetes = Freshness { owners: true, machines: true, ..Freshness::default() };
        let all = Freshness { azure: true, ..kubernetes };
        let has_vm_operation = |id| self.input.objects.pool_machines.get(id).is_some_and(|it| it.has_vm_operation);
        match step {
            // Whatever the Machines say, the pool is to have at least its replicas.
            Step::Set(SetWrite::Grow { capacity, .. })
                if !self.spec.scaled_outside && Some(*capacity) <= self.spec.replicas =>
            {
                Freshness { machines: false, ..all }
            }
            Step::Set(SetWrite::Create { .. } | SetWrite::CreateWithoutProfile) => Freshness { machines: false, ..all },
            Step::Set(_)
            | Step::ForceDeletes(_)
            | Step::DeleteMachine { .. }
            | Step::SetReplicas(_)
            | Step::Launch(_)
            | Step::TryReturns(_) => all,
            // A stray VM that has been started since the last listing is taken in instead.
            Step::Sweep(resources) if resources.iter().any(|resource| resource.is_vm) => all,
            Step::DeletePoolMachine(_) | Step::RequestReplacement(_) | Step::Sweep(_) => kubernetes,
            // With a resume token, the call only polls.
            Step::Vm { id, call: VmCall::Delete } if !has_vm_operation(id) => kubernetes,
            _ => Freshness::default(),
        }
    }

    /// Whether to delay this kind of step. The delay ends `longest` after the first consecutive plan that asked for it.
    fn delays(&mut self, batch: Batch, longest: Duration) -> bool {
        let since = self.last.batches.get(&batch).copied().unwrap_or(self.now);
        self.plan.memory.batches.insert(batch, since);
        self.replan_at(after(since, longest));
        self.is_within(since, longest)
    }

    /// Learns from a refusal, and tells other pools if it concerns them.
    fn learn(&mut self, tried: &Candidate, zone: Option<&str>, failure: &Failure) {
        let longest = self.spec.timeouts.longest_block;
        if is_for_all_pools(failure) {
            self.plan.unavailable.learn(tried, zone, failure, longest);
            self.capacity.unavailable.learn(tried, zone, failure, longest);
        }
    }

    fn report_shortfall(&mut self, shortfall: Option<Shortfall>) {
        shortfall.iter().filter_map(Shortfall::retry_at).for_each(|time| self.replan_at(time));
        self.plan.waits.extend(shortfall.map(Wait::Shortfall));
    }

    fn replan_at(&mut self, time: Timestamp) {
        self.plan.replan_at = [self.plan.replan_at, (time > self.now).then_some(time)].into_iter().flatten().min();
    }

    fn is_within(&self, since: Timestamp, limit: Duration) -> bool {
        between(since, self.now) < limit
    }

    fn ids(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.iter().filter(|member| test(member)).map(|member| member.id.clone()).collect()
    }

    fn step(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    fn wait(&mut self, wait: Wait) {
        self.plan.waits.push(wait);
    }

    fn wait_for(&mut self, ids: Vec<String>, wait: impl FnOnce(Vec<String>) -> Wait) {
        self.plan.waits.extend((!ids.is_empty()).then(|| wait(ids)));
    }
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}
