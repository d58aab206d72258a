//! When most of a pool ails at once, the cause is not the instances, and replacing them would only destroy them.

use crate::pool::NodeHealth;
use crate::pool::instance::{Member, VmState};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    /// These are stopped or failed, and are more than half of those that have had a Node. Spot VMs that are off
    /// count only beside two that are stopped: someone has then stopped them all.
    MostAreDown(Vec<String>),
    /// Cluster API cannot inspect any of the pool's Nodes.
    WorkloadUnreachable,
}

pub(in crate::pool) fn find(members: &[Member]) -> Option<Outage> {
    // A Machine that has lost its pool machine for a moment must not tip the count.
    let joined: Vec<&Member> =
        members.iter().filter(|it| it.is_staying() && it.machine_or_stray().is_some_and(|it| it.has_node)).collect();
    let is_down = |it: &&&Member| it.state == VmState::Stopped || (it.state == VmState::Failed && !it.is_ready());
    let were_stopped = joined.iter().filter(|it| it.state == VmState::Stopped).count() >= 2;
    let is_off = |it: &&&Member| is_down(it) || (were_stopped && it.state == VmState::Evicted);
    let down: Vec<String> = joined.iter().filter(is_off).map(|member| member.id.clone()).collect();
    if down.len() >= 2 && 2 * down.len() > joined.len() {
        return Some(Outage::MostAreDown(down));
    }
    let is_unknown =
        |member: &&Member| member.machine_or_stray().is_some_and(|machine| machine.node == NodeHealth::Unknown);
    (!joined.is_empty() && joined.iter().all(is_unknown)).then_some(Outage::WorkloadUnreachable)
}

impl Outage {
    /// Whether the member's trouble is put down to the outage. A true eviction and a failed launch are its own.
    pub(super) fn explains(&self, member: &Member) -> bool {
        match member.state {
            VmState::Evicted => matches!(self, Self::MostAreDown(ids) if ids.contains(&member.id)),
            VmState::Stopped => true,
            _ => member.has_had_node(),
        }
    }
}
