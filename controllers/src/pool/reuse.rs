//! Azure may give a new instance of a Uniform set the ID, and so the Node name, of one that is gone.

use capvmss_planner::pool::{Action, Plan};
use jiff::{SignedDuration, Timestamp};

/// Cluster API needs seconds to delete a Node. A Machine that is stuck must not keep the pool from growing.
const LONGEST_HOLD: SignedDuration = SignedDuration::from_secs(30);

/// Holds growth back while Cluster API is about to delete a Node that a new instance could have taken over.
#[derive(Default)]
pub struct ReuseGuard {
    since: Option<Timestamp>,
}

impl ReuseGuard {
    pub fn hold_back(&mut self, plan: &mut Plan, machines_linger: bool, now: Timestamp) {
        let is_growth = |action: &Action| matches!(action, Action::Grow { .. });
        if !machines_linger && !plan.actions.iter().any(|action| matches!(action, Action::Release { .. })) {
            self.since = None;
        } else if plan.actions.iter().any(is_growth) {
            let end = self.since.get_or_insert(now).checked_add(LONGEST_HOLD).unwrap_or(now);
            if now < end {
                plan.postpone(is_growth, end);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_waits_for_a_lingering_machine_but_not_for_ever() {
        let mut guard = ReuseGuard::default();
        let mut grows = |machines_linger, second| {
            let actions = vec![Action::Grow { capacity: 1, replacing: Default::default() }];
            let mut plan = Plan { actions, ..Plan::default() };
            guard.hold_back(&mut plan, machines_linger, Timestamp::constant(second, 0));
            !plan.actions.is_empty()
        };
        let outcomes = [grows(true, 0), grows(true, 29), grows(true, 30), grows(false, 31), grows(true, 32)];
        assert_eq!(outcomes, [false, false, true, true, false]);
    }
}
