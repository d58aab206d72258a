//! The one gate for removals. Every Machine that the provider deletes is let through here, for one [`Reason`].

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capvmss_api::DeletePolicy;
use capvmss_api::market::Priority;

use super::holds::handover_is_held;
use super::{Reason, UnhealthyReason};
use crate::backoff::hash;
use crate::pool::instance::{Member, VmState};
use crate::pool::{Input, Kind, MachinePhase, NodeHealth, Step, Successor, count};

/// A removal that the gate has let through. Only this file can make one.
pub struct Removal<'a> {
    pub member: &'a Member,
    reason: Reason,
}

impl Removal<'_> {
    /// `None` for an instance without a Machine, which keeps its turn until Cluster API has made one.
    pub fn step(&self) -> Option<Step> {
        let Self { member, reason } = self;
        member.machine_or_stray()?;
        // Cluster API drains a Machine only while it has its pool machine. One that has lost it is given another
        // first, if there is a VM for that and the pool stays.
        let would_be_drained = member.pool_machine.as_ref().is_some_and(|it| it.machine.is_some() && !it.is_deleting());
        let may_go = would_be_drained || *reason == Reason::PoolDeleted || !member.is_staying();
        may_go.then(|| Step::DeleteMachine { id: member.id.clone(), reason: *reason })
    }
}

/// The removals that no budget can prevent: the VM is going or gone, or the whole pool is.
pub fn unavoidable<'a>(input: &'a Input, members: &'a [Member]) -> impl Iterator<Item = Removal<'a>> {
    let spec = &input.spec;
    // Cluster API deletes the old Nodes once the successor has taken over, and so nothing can hold them then.
    let may_drain = |it: &Successor| it.is_available && !handover_is_held(input, members);
    let is_superseded = spec.successor.as_ref().is_some_and(|it| it.has_taken_over || may_drain(it));
    let only_priority = input.offerings.as_ref().and_then(|it| it.candidates.first()).map(|only| only.priority);
    members.iter().filter_map(move |member| {
        member.machine_or_stray().filter(|machine| machine.phase == MachinePhase::Live)?;
        let priority = if spec.kind == Kind::Placed { Some(member.offering.priority) } else { only_priority };
        let reason = match member.is_staying() {
            true if spec.deleting && spec.awaits_successor(input.now) => return None,
            _ if spec.deleting => Reason::PoolDeleted,
            true if is_superseded => Reason::Superseded,
            true => return None,
            false if spec.scaled_outside => Reason::ScaleIn,
            false if priority == Some(Priority::Spot) => Reason::Unhealthy(UnhealthyReason::Evicted),
            false => Reason::VmDeleted,
        };
        Some(Removal { member, reason })
    })
}

#[derive(Default)]
pub struct Verdict<'a> {
    pub admitted: Vec<Removal<'a>>,
    /// Next in line, and held back so that enough Nodes stay available.
    pub held_back: Vec<&'a Member>,
    /// The pool has too many instances, and none but these could go.
    pub protected: Vec<&'a Member>,
}

/// The removals that the budget allows. `can_replace` says whether the pool can make a replacement just now.
pub fn admit<'a>(input: &Input, replicas: u32, members: &'a [Member], can_replace: bool) -> Verdict<'a> {
    let (spec, replicas) = (&input.spec, replicas as usize);
    let floor = replicas.saturating_sub(spec.max_unavailable as usize);
    let mut left = by_policy(input, members);
    let is_free = |member: &Member| member.protection(input.now).is_none();
    let needs_replacement = |member: &Member| member.replacement.is_some();
    let (mut verdict, regular) = (Verdict::default(), input.regular_among(replicas as u32));
    let first = |left: &[&Member], is_eligible: &dyn Fn(&Member) -> bool| first(left, regular, is_eligible);
    // A try at a return is no part of the budget. Once it is ready it may carry load, and so others must be able to.
    let others_suffice = left.iter().filter(|member| member.is_ready()).count() >= floor.max(1);
    let has_failed = |it: &&Member| {
        it.is_trial && it.is_staying() && (it.health() == NodeHealth::NotReady || (it.is_ready() && others_suffice))
    };
    let failed =
        members.iter().filter(has_failed).filter_map(|member| Some(Removal { member, reason: member.replacement? }));
    verdict.admitted.extend(failed);
    loop {
        let count = |test: &dyn Fn(&Member) -> bool| left.iter().filter(|member| test(member)).count();
        let (ready, sound) = (count(&Member::is_ready), count(&|it| !needs_replacement(it)));
        let has_surplus = sound > replicas;
        // Each instance that needs replacing can account for one surplus instance, up to the surge.
        let surge = (left.len() - sound).min(spec.max_surge as usize);
        let scaling_in = left.len() > replicas.saturating_add(surge);

        let booting_stand_ins = count(&|it| !it.is_ready() && !needs_replacement(it)).min(surge);
        let is_above_replicas = left.len() - booting_stand_ins > replicas;

        let candidates = if left.len() > replicas && count(&|it| it.is_marked() && is_free(it)) > 0 {
            // An autoscaler has chosen the marked instances, so no other goes in their place. The exception is a dead
            // one that needs replacing: the marked ones may have to wait for its replacement.
            let is_dead = |it: &Member| can_replace && needs_replacement(it) && it.health() == NodeHealth::NotReady;
            [first(&left, &|it| it.is_marked() && is_free(it)), first(&left, &is_dead)]
        } else {
            let replaced = first(&left, &needs_replacement).filter(|_| can_replace || scaling_in || replicas == 0);
            // If the old ones must stay until the new ones have proved themselves, a scale-in takes new ones.
            let is_unproven = |it: &Member| it.is_ready() && (it.is_soaking() || !it.can_take_pods());
            let is_spare = |it: &Member| !needs_replacement(it) && (has_surplus || (scaling_in && is_unproven(it)));
            [replaced, first(&left, &|member| is_spare(member) && is_free(member))]
        };
        let is_spare_for_return = |member: &Member| {
            let keeps_share = !member.is_regular() || count(&|it| it.is_regular() && it.is_ready()) > regular as usize;
            left.len() > replicas && keeps_share
        };
        let may_go = |member: &Member| match member.health() {
            NodeHealth::NotReady => true,
            // A return only saves money, so it costs the pool neither an instance nor its regular share.
            _ if member.replacement == Some(Reason::Return) && !is_spare_for_return(member) => false,
            // An autoscaler drains a Node before it marks it, so that Node carries no load.
            NodeHealth::Ready if member.is_marked() && is_above_replicas => true,
            // A new Node stands in for nothing while it soaks, nor for one that takes Pods if it takes none.
            NodeHealth::Ready if needs_replacement(member) => {
                let is_poor = |it: &Member| it.is_soaking() || (member.can_take_pods() && !it.can_take_pods());
                ready > floor + count(&|it| it.is_ready() && !needs_replacement(it) && is_poor(it))
            }
            NodeHealth::Ready if member.is_available() && member.can_take_pods() => {
                count(&Member::is_available) > floor
            }
            NodeHealth::Ready => ready > floor,
            // Without evidence that other Nodes carry the load, only a lower replica count removes an instance, and
            // only if Cluster API can drain it.
            NodeHealth::Unknown => {
                ready >= floor.max(1)
                    || (scaling_in && member.machine().is_some_and(|it| it.has_node && it.node == NodeHealth::Unknown))
            }
        };
        let in_line = candidates.into_iter().flatten();
        match in_line.clone().find(|index| may_go(left[*index])) {
            Some(index) => {
                let member = left.remove(index);
                verdict.admitted.push(Removal { member, reason: member.replacement.unwrap_or(Reason::ScaleIn) });
            }
            None => {
                let held_back: Vec<&Member> = in_line.map(|index| left[index]).collect();
                left.retain(|member| has_surplus && held_back.is_empty() && !is_free(member));
                return Verdict { held_back, protected: left, ..verdict };
            }
        }
    }
}

/// The first so many eligible members, in the order in which they would go.
pub fn next_in_line<'a>(
    input: &Input,
    members: &'a [Member],
    wanted: u32,
    is_eligible: &dyn Fn(&Member) -> bool,
) -> Vec<&'a Member> {
    let mut left = if wanted == 0 { Vec::new() } else { by_policy(input, members) };
    let regular = input.regular_among(input.spec.replicas.unwrap_or(0));
    std::iter::from_fn(|| Some(left.remove(first(&left, regular, is_eligible)?))).take(wanted as usize).collect()
}

/// The members that the budget is about. Until it is known whether a missing one exists, it neither goes nor makes
/// another one a surplus.
fn by_policy<'a>(input: &Input, members: &'a [Member]) -> Vec<&'a Member> {
    let counts = |member: &&Member| member.is_staying() && !member.is_trial && member.state != VmState::Missing;
    let mut staying: Vec<&Member> = members.iter().filter(counts).collect();
    staying.sort_by_cached_key(|member| policy_rank(input.spec.delete_policy, member, input.seed));
    staying
}

/// The index of the eligible member to remove first: the least healthy, then a marked one, then one that the `regular`
/// share can spare, then one that carries less, then the oldest among expired ones, then one of the fullest zone, then
/// one that is due or on the furthest fallback, and then by the delete policy.
fn first(left: &[&Member], regular: u32, is_eligible: &dyn Fn(&Member) -> bool) -> Option<usize> {
    let regular_among = |test: fn(&Member) -> bool| count(left.iter().filter(|it| it.is_regular() && test(it)));
    let (all_regular, ready_regular) = (regular_among(|_| true), regular_among(Member::is_available));
    let is_needed =
        |it: &Member| it.is_regular() && if it.is_available() { ready_regular } else { all_regular } <= regular;
    let mut per_zone: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    left.iter().for_each(|member| *per_zone.entry(member.offering.zone.as_deref()).or_default() += 1);
    let all_have_expired = left.iter().all(|member| !is_eligible(member) || member.due == Some(Reason::Expired));
    let rank = |member: &Member| {
        let is_adopted = member.pool_machine.as_ref().and_then(|it| it.launch()).is_some_and(|launch| launch.adopted);
        let zone_size = per_zone.get(&member.offering.zone.as_deref()).copied();
        // Its replacement overdraws the reservation until it has gone.
        let frees_unit = member.replacement.is_some() && member.offering.reservation.is_some();
        (
            (member.health(), !member.is_marked(), is_needed(member)),
            (member.can_take_pods(), !member.is_soaking(), !is_adopted),
            (all_have_expired || member.replacement == Some(Reason::Expired)).then_some(member.created),
            Reverse((zone_size, member.due.is_some(), frees_unit, member.fallback_rank)),
        )
    };
    (0..left.len()).filter(|index| is_eligible(left[*index])).min_by_key(|index| rank(left[*index]))
}

fn policy_rank(policy: DeletePolicy, member: &Member, seed: u64) -> i128 {
    // Instances of one scale-out can share a creation time, and then their numbers give the order.
    let number: u32 = member.id.parse().unwrap_or(0);
    let age = (member.created.as_nanosecond() << 32) + i128::from(number);
    match policy {
        DeletePolicy::Oldest => age,
        DeletePolicy::Newest => -age,
        DeletePolicy::Random => hash((seed, member.key())).into(),
    }
}
