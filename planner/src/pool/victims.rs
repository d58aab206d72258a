//! Chooses which instances to remove, for a lower replica count or a rollout.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use capvmss_api::DeletePolicy;

use super::member::Member;
use super::model::{NodeHealth, Spec};

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub victims: Vec<&'a Member<'a>>,
    /// Next in line, and held back so that enough Nodes stay available.
    pub held_back: Vec<&'a Member<'a>>,
}

/// `outdated` tells the instances that a rollout replaces.
pub(super) fn choose<'a>(
    spec: &Spec,
    replicas: u32,
    staying: &[&'a Member<'a>],
    outdated: &dyn Fn(&Member) -> bool,
    seed: u64,
) -> Choice<'a> {
    let replicas = replicas as usize;
    let floor = replicas.saturating_sub(spec.max_unavailable as usize);
    let mut left: Vec<&Member> = staying.to_vec();
    left.sort_by_cached_key(|member| policy_rank(spec.delete_policy, member, seed));
    let mut choice = Choice::default();
    loop {
        let ready = left.iter().filter(|member| member.health() == NodeHealth::Ready).count();
        let current = left.iter().filter(|member| !outdated(member)).count();
        let is_marked = |member: &Member| member.machine().is_some_and(|machine| machine.marked);
        let scaling_in =
            left.len() > replicas.saturating_add(if current < left.len() { spec.max_surge as usize } else { 0 });

        // An autoscaler has chosen the marked ones, so no other may go in their place.
        let candidates = if left.len() > replicas && left.iter().any(|member| is_marked(member)) {
            [best(&left, &is_marked), None]
        } else {
            let surplus = best(&left, &|member| current > replicas && !outdated(member));
            [best(&left, outdated), surplus]
        };
        let may_go = |member: &Member| match member.health() {
            NodeHealth::NotReady => true,
            NodeHealth::Ready => ready > floor,
            // Without evidence that the others carry the load, only a lower replica count removes it, after a drain.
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

/// The eligible member to remove first: the least healthy, then from the fullest zone, then by the delete policy.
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
        (health, std::cmp::Reverse(per_zone.get(&member.instance.zone.as_deref()).copied()))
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
