//! A join token dies during a long pause, and Cluster API renews it only once the pause has ended. So no instance is
//! made just then.

use jiff::Timestamp;

use super::{Input, Memory, Planner, Wait};
use crate::backoff::after;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Resumption {
    pub since: Timestamp,
    /// The bootstrap data that the first plan after the pause has seen.
    pub bootstrap_hash: Option<String>,
}

impl Resumption {
    /// `None` if new data has come in time. One whose time is up stays as it is, or a settled pool would write its
    /// status again.
    pub fn review(mut self, input: &Input) -> Option<Self> {
        if self.end(input) <= input.now {
            return Some(self);
        }
        self.bootstrap_hash = self.bootstrap_hash.or_else(|| input.bootstrap_hash.clone());
        (self.bootstrap_hash == input.bootstrap_hash).then_some(self)
    }

    fn end(&self, input: &Input) -> Timestamp {
        after(self.since, input.spec.timeouts.token_renewal)
    }
}

impl Memory {
    pub fn note_end_of_pause(&mut self, now: Timestamp) {
        self.resumption = Some(Resumption { since: now, bootstrap_hash: None });
        // Nobody has watched the instances, which may have been off and only now be starting.
        self.disruptions.repairs.recovered_at = Some(now);
    }
}

impl Planner<'_> {
    pub(super) fn waits_for_join_token(&mut self) -> bool {
        let end = self.plan.memory.resumption.as_ref().map(|it| it.end(self.input));
        let Some(end) = end.filter(|end| self.now < *end) else { return false };
        self.replan_at(end);
        self.wait(Wait::JoinToken);
        true
    }
}
