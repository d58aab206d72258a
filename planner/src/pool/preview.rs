//! Foretells where the planner will take a pool, by playing its gate to the end in a world where every step succeeds.
//!
//! Writes and drains end at once there. New Nodes become ready only when nothing else can happen, and each such moment
//! ends a wave. Holds are reported as they stand, and played as if they had ended.

use std::collections::{BTreeMap, BTreeSet};

use capvmss_api::market::{Offering, Quota};
use capvmss_api::{PlannedReplacement, keys};
use serde::Serialize;

use super::disruption::{holds, outage, returns, unhealthy_reason};
use super::instance::{Member, Phase};
use super::next_replacement::describe_hold;
use super::{
    HourlyCost, Input, Kind, Machine, Memory, NextReplacement, NodeHealth, PendingEdit, PoolMachine, Reason, Spec,
    UnhealthyReason, Wait, count, review, scale, status,
};
use crate::backoff::between;
use crate::placement::{Candidate, CapacitySnapshot, Demand};

/// As in Azure's own price calculator.
const HOURS_PER_MONTH: f64 = 730.0;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutPreview {
    pub instances_before: u32,
    pub instances_after: u32,
    pub most_instances: u32,
    pub replaced: u32,
    pub added: u32,
    pub removed: u32,
    /// How often the pool waits for new Nodes.
    pub waves: u32,
    /// The fields in which the desired revision differs from the scale set's.
    pub changed_fields: Vec<String>,
    /// The kind and name of the bootstrap config, if an edit within it will roll the pool.
    pub edited_config: Option<String>,
    /// Placed instances whose size, zone or priority the spec no longer allows, or that will return from a fallback.
    pub misplaced: usize,
    pub quota: Vec<QuotaNeed>,
    pub lacks_quota: bool,
    /// `None` unless every instance has a price.
    pub monthly_cost: Option<MonthlyCost>,
    /// Why the pool would not settle.
    pub stops_at: Vec<String>,
    /// Those that are due for a replacement, or have a time for one.
    pub instances: Vec<InstancePreview>,
}

/// In US dollars, at list prices.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MonthlyCost {
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct InstancePreview {
    pub name: String,
    #[serde(flatten)]
    pub replacement: PlannedReplacement,
    /// The reason and the hold in words.
    #[serde(skip)]
    pub description: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct QuotaNeed {
    pub name: String,
    /// At the peak, beyond what the pool uses now.
    #[serde(rename = "extraVCPUs")]
    pub extra_vcpus: u64,
    /// `None` if Azure does not say.
    pub left: Option<u64>,
}

pub fn preview(input: &Input, memory: &Memory) -> RolloutPreview {
    let (plan, _, mut members, capacity) = review(input, memory);
    members.retain(|member| member.is_instance() && !member.is_trial);
    let is_outage = outage::find(&members).is_some();
    members.iter_mut().for_each(|member| fast_forward(input, member, is_outage));
    holds::apply(input, &memory.inventory, &mut members, false);
    let describe = |member: &Member| {
        let next = NextReplacement::of(input, &memory.inventory, &plan.memory.disruptions.repairs, member)?;
        let due = next.due.filter(|due| *due > input.now).map(|due| format!(" from {due:.0}")).unwrap_or_default();
        let hold = next
            .hold
            .map(|hold| format!(", but the replacement waits {}", describe_hold(input, hold)))
            .unwrap_or_default();
        let name = keys::pool_machine_name(&input.spec.name, &member.id);
        Some(InstancePreview {
            name,
            replacement: next.to_status(),
            description: format!("{}{due}{hold}", next.reason),
        })
    };
    let instances = members.iter().filter(|member| member.is_staying()).filter_map(describe).collect();
    members.iter_mut().for_each(|member| member.replacement = member.replacement.or(member.due));
    let play = |quota| Play::to_end(input, members.clone(), CapacitySnapshot { quota, ..capacity.clone() });
    let limited = play(capacity.quota.clone());
    let lacks_quota = limited.waits.iter().any(|wait| matches!(wait, Wait::Shortfall(_)));
    let stops_at = limited.waits.iter().map(|wait| status::describe_wait(input, &memory.inventory, wait).1).collect();
    // What the whole change would take tells how far to raise the quota.
    let mut whole = if lacks_quota { play(Quota::default()) } else { limited };
    whole.return_all(input);
    // These go as soon as other Nodes are ready again.
    let held_back = |wait: &Wait| if let Wait::Availability { ids, .. } = wait { count(ids.iter()) } else { 0 };
    let deleted = whole.deleted + whole.waits.iter().map(held_back).sum::<u32>();
    let replaced = whole.made.min(deleted);
    let need = |(name, (_, peak)): (&String, &(i64, i64))| {
        let left = capacity.quota.usage(name).map(|usage| usage.left());
        (*peak > 0).then(|| QuotaNeed { name: name.clone(), extra_vcpus: peak.unsigned_abs(), left })
    };
    let choice = input.offerings.as_ref().and_then(|offerings| offerings.choice());
    let is_misplaced = |it: &Member| {
        it.due == Some(Reason::Misplaced)
            || will_return(input, it)
            || choice.as_ref().is_some_and(|choice| !choice.allows(&it.offering))
    };
    let monthly = |members: &[Member]| {
        let cost = HourlyCost::of(input, members.iter()).filter(|cost| cost.unpriced == 0)?;
        Some((cost.actual * HOURS_PER_MONTH * 100.0).round() / 100.0)
    };
    RolloutPreview {
        monthly_cost: monthly(&members)
            .zip(monthly(&whole.members))
            .map(|(before, after)| MonthlyCost { before, after }),
        instances_before: count(members.iter()),
        instances_after: count(whole.members.iter()),
        most_instances: whole.most,
        replaced,
        added: whole.made - replaced,
        removed: deleted - replaced,
        waves: whole.waves,
        changed_fields: changed_fields(&input.spec),
        edited_config: input.spec.pending_edits.iter().find_map(|edit| match edit {
            PendingEdit::Bootstrap { config, .. } => Some(config.clone()),
            PendingEdit::Version { .. } => None,
        }),
        misplaced: members.iter().filter(|it| is_misplaced(it)).count(),
        quota: whole.vcpus.iter().filter_map(need).collect(),
        lacks_quota,
        stops_at,
        instances,
    }
}

fn will_return(input: &Input, member: &Member) -> bool {
    input.spec.max_surge > 0 && returns::earliest(input, member).is_some()
}

fn changed_fields(spec: &Spec) -> Vec<String> {
    let mut all = BTreeSet::from_iter(spec.model().iter().flat_map(|model| model.changed_fields.clone()));
    for edit in &spec.pending_edits {
        match edit {
            PendingEdit::Version { changed_fields, .. } => all.extend(changed_fields.iter().cloned()),
            PendingEdit::Bootstrap { .. } => _ = all.insert("bootstrapConfig".to_owned()),
        }
    }
    all.into_iter().collect()
}

/// Makes a member what it will be once the set has the desired model, and every grace period is over.
fn fast_forward(input: &Input, member: &mut Member, is_outage: bool) {
    let is_new = between(member.created, input.now) < input.spec.timeouts.join;
    member.pool_machine.get_or_insert_default().machine.get_or_insert(machine(!is_new));
    let unhealthy = unhealthy_reason(member).filter(|reason| match reason {
        UnhealthyReason::NotJoined => !is_new,
        UnhealthyReason::NotReady => false,
        _ => !is_outage,
    });
    if member.is_staying() {
        let is_booting = is_new && unhealthy.is_none() && member.machine().is_some_and(|machine| !machine.has_node);
        member.phase = if is_booting { Phase::Joining } else { Phase::Running };
    }
    let is_outdated = input.spec.revision().zip(member.revision.as_deref()).map(|(desired, own)| desired != own);
    let is_undone = is_outdated == Some(false) && input.spec.pending_edits.is_empty();
    let due = member.due.filter(|reason| *reason != Reason::Outdated || !is_undone);
    let urgent = member.replacement.filter(|_| !member.is_rolling());
    let unhealthy = unhealthy.filter(|reason| member.repair_hold(*reason, input.now).is_none());
    member.due = (is_outdated == Some(true)).then_some(Reason::Outdated).or(due);
    (member.hold, member.replacement) = (None, urgent.or(unhealthy.map(Reason::Unhealthy)));
    member.pool_machine.iter_mut().flat_map(|it| &mut it.machine).for_each(|machine| machine.is_soaking = false);
}

fn machine(has_node: bool) -> Machine {
    Machine { node: if has_node { NodeHealth::Ready } else { NodeHealth::NotReady }, has_node, ..Machine::default() }
}

#[derive(Default)]
struct Play {
    members: Vec<Member>,
    capacity: CapacitySnapshot,
    made: u32,
    deleted: u32,
    most: u32,
    waves: u32,
    /// By quota: how many more vCPUs are in use than at the start, now and at the peak.
    vcpus: BTreeMap<String, (i64, i64)>,
    waits: Vec<Wait>,
}

impl Play {
    fn to_end(input: &Input, members: Vec<Member>, capacity: CapacitySnapshot) -> Self {
        let mut input = Input { objects: Default::default(), ..input.clone() };
        if input.spec.scaled_outside {
            input.spec.max_unavailable = 0;
        }
        let mut play = Self { most: count(members.iter()), members, capacity, ..Self::default() };
        play.remove(&input, |member| !member.is_staying() || input.spec.deleting);
        let (Some(replicas), can_replace) = (input.spec.replicas, input.spec.revision().is_some()) else { return play };
        loop {
            let scaling = scale::decide(&input, replicas, &play.members, can_replace);
            let removals: Vec<String> = scaling.removals.iter().map(|removal| removal.member.id.clone()).collect();
            let demand = if can_replace { scaling.demand() } else { Demand::any(0) };
            play.waits = scaling.waits;
            play.remove(&input, |member| removals.contains(&member.id));
            if removals.is_empty() && !play.add(&input, demand) && !play.finish_wave() {
                let unready: Vec<String> =
                    play.members.iter().filter(|it| !it.is_ready()).map(|it| it.id.clone()).collect();
                play.waits.extend((!unready.is_empty()).then_some(Wait::Nodes(unready)));
                play.waits.sort();
                return play;
            }
        }
    }

    /// Moves what is still on a fallback to its first choice, a surge at a time.
    fn return_all(&mut self, input: &Input) {
        let returning: Vec<usize> =
            (0..self.members.len()).filter(|at| will_return(input, &self.members[*at])).collect();
        for wave in returning.chunks(input.spec.max_surge.max(1) as usize) {
            let mut left = Vec::new();
            for at in wave {
                let Some(better) = self.members[*at].first_choice.take() else { continue };
                self.charge(input, &better, 1);
                left.push(std::mem::replace(&mut self.members[*at].offering, better));
            }
            left.iter().for_each(|offering| self.charge(input, offering, -1));
            let moved = count(left.iter());
            (self.made, self.deleted, self.waves) = (self.made + moved, self.deleted + moved, self.waves + 1);
            self.most = self.most.max(count(self.members.iter()) + moved);
        }
    }

    /// Returns whether any could be had.
    fn add(&mut self, input: &Input, demand: Demand) -> bool {
        let wanted = demand.count;
        let sound = self.members.iter().filter(|member| member.replacement.is_none());
        let (mut offerings, mut shortfall) =
            self.capacity.choose(demand, sound.map(|it| it.offering.zone.as_deref()), input.now, input.seed);
        if let Some(only) = self.capacity.candidates.first().filter(|_| input.spec.kind != Kind::Placed) {
            shortfall = self.capacity.shortfall(wanted, input.now);
            let offering = Offering { size: only.size.clone(), priority: only.priority, ..Offering::default() };
            offerings = vec![offering; (wanted - shortfall.as_ref().map_or(0, |shortfall| shortfall.count)) as usize];
        }
        self.waits.extend(shortfall.map(Wait::Shortfall));
        for offering in &mut offerings {
            self.made += 1;
            if let Some(reserved) = self.capacity.reserved.as_ref().filter(|_| input.spec.kind != Kind::Placed) {
                let free = reserved.units.iter().find(|it| it.free > 0 && it.size.eq_ignore_ascii_case(&offering.size));
                (offering.zone, offering.reservation) =
                    (free.and_then(|units| units.zone.clone()), free.map(|_| reserved.group.clone()));
            }
            self.charge(input, offering, 1);
            let pool_machine = Some(PoolMachine { machine: Some(machine(false)), ..PoolMachine::default() });
            let (id, offering) = (format!("new-{}", self.made), offering.clone());
            self.members.push(Member { id, offering, pool_machine, created: input.now, ..Member::default() });
        }
        self.most = self.most.max(count(self.members.iter()));
        !offerings.is_empty()
    }

    fn remove(&mut self, input: &Input, goes: impl Fn(&Member) -> bool) {
        for member in self.members.extract_if(.., |member| goes(member)).collect::<Vec<_>>() {
            self.deleted += 1;
            self.charge(input, &member.offering, -1);
        }
    }

    /// Counts an instance that has come (1) or gone (-1) against the quota.
    fn charge(&mut self, input: &Input, offering: &Offering, sign: i64) {
        let Some(size) = input.offerings.as_ref().and_then(|it| it.catalogue.find(&offering.size)) else { return };
        // A reservation holds the quota of its units, whether or not they are used.
        if self.capacity.reserved.as_mut().is_some_and(|reserved| reserved.covers(offering, sign > 0)) {
            return;
        }
        let Candidate { family, priority, vcpus, .. } = Candidate::new(size, offering.priority, &[]);
        let change = if sign > 0 { Quota::take } else { Quota::give_back };
        change(&mut self.capacity.quota, &family, priority, vcpus.into());
        for name in Quota::names(&family, priority) {
            let (used, peak) = self.vcpus.entry(name.to_owned()).or_default();
            *used += sign * i64::from(vcpus);
            *peak = (*peak).max(*used);
        }
    }

    /// Returns whether any instance was booting.
    fn finish_wave(&mut self) -> bool {
        let mut has_booted = false;
        for member in self.members.iter_mut().filter(|member| member.phase == Phase::Joining) {
            (member.phase, member.pool_machine.get_or_insert_default().machine) = (Phase::Running, Some(machine(true)));
            has_booted = true;
        }
        self.waves += u32::from(has_booted);
        has_booted
    }
}
