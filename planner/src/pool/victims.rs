//! Chooses which instances to remove, for a lower replica count, a rollout or a repair.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use capvmss_api::DeletePolicy;

use super::member::Member;
use super::model::{NodeHealth, Spec};

pub(super) struct Selection<'a> {
    pub spec: &'a Spec,
    pub replicas: u32,
    /// Tells the instances that are outdated or given up.
    pub is_condemned: &'a dyn Fn(&Member) -> bool,
    /// Whether the set can make their replacements just now.
    pub can_replace: bool,
    pub seed: u64,
}

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub victims: Vec<&'a Member<'a>>,
    /// Next in line, and held back so that enough Nodes stay available.
    pub held_back: Vec<&'a Member<'a>>,
}

impl Selection<'_> {
    pub fn choose<'a>(&self, staying: &[&'a Member<'a>]) -> Choice<'a> {
        let replicas = self.replicas as usize;
        let floor = replicas.saturating_sub(self.spec.max_unavailable as usize);
        let mut left: Vec<&Member> = staying.to_vec();
        left.sort_by_cached_key(|member| policy_rank(self.spec.delete_policy, member, self.seed));
        let is_marked = |member: &Member| member.machine().is_some_and(|machine| machine.marked);
        let mut choice = Choice::default();
        loop {
            let ready = left.iter().filter(|member| member.health() == NodeHealth::Ready).count();
            let is_strained_successor = |member: &Member| {
                member.health() == NodeHealth::Ready && member.is_under_pressure() && !(self.is_condemned)(member)
            };
            let strained_successors = left.iter().filter(|member| is_strained_successor(member)).count();
            let sound = left.iter().filter(|member| !(self.is_condemned)(member)).count();
            // Each condemned instance can account for one surplus instance, up to the surge.
            let surge = (left.len() - sound).min(self.spec.max_surge as usize);
            let scaling_in = left.len() > replicas.saturating_add(surge);

            // An autoscaler has chosen the marked ones, so no other may go in their place.
            let candidates = if left.len() > replicas && left.iter().any(|member| is_marked(member)) {
                // One that is dead and condemned goes anyway, or its replacement could never make room for them.
                let is_dead = |member: &Member| {
                    self.can_replace && (self.is_condemned)(member) && member.health() == NodeHealth::NotReady
                };
                [best(&left, &is_marked), best(&left, &is_dead)]
            } else {
                let condemned =
                    best(&left, self.is_condemned).filter(|_| self.can_replace || scaling_in || replicas == 0);
                [condemned, best(&left, &|member| sound > replicas && !(self.is_condemned)(member))]
            };
            let may_go = |member: &Member| match member.health() {
                NodeHealth::NotReady => true,
                // A new Node under pressure takes no Pods, so it cannot stand in for an old one that does.
                NodeHealth::Ready if (self.is_condemned)(member) && !member.is_under_pressure() && !scaling_in => {
                    ready > floor + strained_successors
                }
                NodeHealth::Ready => ready > floor,
                // Without evidence that the others carry the load, only a lower replica count removes it, after a
                // drain.
                NodeHealth::Unknown => {
                    ready >= floor.max(1) || (scaling_in && member.machine().is_some_and(|machine| machine.has_node))
                }
            };
            let in_line = candidates.into_iter().flatten();
            match in_line.clone().find(|index| may_go(left[*index])) {
                Some(index) => choice.victims.push(left.remove(index)),
                None => {
                    choice.held_back = in_line.map(|index| left[index]).collect();
                    return choice;
                }
            }
        }
    }
}

/// The eligible member to remove first: the least healthy, then a marked one, then the furthest fallback, then from
/// the fullest zone, then by the delete policy.
fn best(left: &[&Member], eligible: &dyn Fn(&Member) -> bool) -> Option<usize> {
    let mut per_zone: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    for member in left {
        *per_zone.entry(member.instance.zone.as_deref()).or_default() += 1;
    }
    let candidates = left.iter().enumerate().filter(|(_, member)| eligible(member));
    let rank = |member: &Member| {
        let health = match member.health() {
            NodeHealth::NotReady => 0,
            NodeHealth::Unknown => 1,
            NodeHealth::Ready => 2,
        };
        let fallback = member.instance.placed.as_ref().map(|placed| placed.fallback_rank);
        (
            health,
            !member.machine().is_some_and(|machine| machine.marked),
            !member.is_under_pressure(),
            Reverse((fallback, per_zone.get(&member.instance.zone.as_deref()).copied())),
        )
    };
    candidates.min_by_key(|(_, member)| rank(member)).map(|(index, _)| index)
}

fn policy_rank(policy: DeletePolicy, member: &Member, seed: u64) -> i128 {
    // Instances of one scale-out can share a creation time, and then their numbers give the order.
    let number: u32 = member.instance.id.parse().unwrap_or(0);
    let age = (member.instance.created.as_nanosecond() << 32) + i128::from(number);
    match policy {
        DeletePolicy::Oldest => age,
        DeletePolicy::Newest => -age,
        DeletePolicy::Random => {
            let mut hasher = DefaultHasher::new();
            (seed, &member.instance.vm_id).hash(&mut hasher);
            i128::from(hasher.finish())
        }
    }
}
