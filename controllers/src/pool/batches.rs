//! Gathers removals that become possible within moments of each other.
//!
//! Each batch costs a listing, and the deletes of a second one would have to wait until the first has ended.

use std::time::Duration;

use capvmss_planner::pool::{Action, Plan, Wait};
use jiff::Timestamp;

/// The longest that the first of a batch waits for the others.
pub const GATHERING_TIME: Duration = Duration::from_secs(5);

/// Since when each kind of removal has been wanted.
#[derive(Default)]
pub struct Batches {
    machines: Option<Timestamp>,
    instances: Option<Timestamp>,
}

impl Batches {
    pub fn hold_back(&mut self, plan: &mut Plan, now: Timestamp) {
        let waits = |is_meant: fn(&Wait) -> bool| plan.waits.iter().any(is_meant);
        let deletes_machine = |action: &Action| matches!(action, Action::DeleteMachine { .. });
        let more_will_go = waits(|wait| matches!(wait, Wait::Availability { .. }))
            && waits(|wait| matches!(wait, Wait::Nodes { .. } | Wait::Machines { .. }));
        let more_will_drain = more_will_go
            || waits(|wait| matches!(wait, Wait::Draining { .. }))
            || plan.actions.iter().any(deletes_machine);
        gather(&mut self.machines, plan, deletes_machine, more_will_go, now);
        let deletes_instances = |action: &Action| matches!(action, Action::DeleteInstances { .. });
        gather(&mut self.instances, plan, deletes_instances, more_will_drain, now);
    }
}

fn gather(
    since: &mut Option<Timestamp>,
    plan: &mut Plan,
    is_meant: fn(&Action) -> bool,
    more_come: bool,
    now: Timestamp,
) {
    *since = plan.actions.iter().any(is_meant).then(|| since.unwrap_or(now));
    let end = since.and_then(|since| since.checked_add(GATHERING_TIME).ok());
    if let Some(end) = end.filter(|end| more_come && now < *end) {
        plan.postpone(is_meant, end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn goes_ahead(batches: &mut Batches, action: &Action, waits: &[Wait], second: i64) -> bool {
        let mut plan = Plan { actions: vec![action.clone()], waits: waits.to_vec(), ..Plan::default() };
        batches.hold_back(&mut plan, Timestamp::constant(second, 0));
        assert_eq!(plan.actions.is_empty(), plan.replan_at.is_some());
        !plan.actions.is_empty()
    }

    #[test]
    fn a_removal_waits_for_those_that_are_about_to_follow_but_not_for_long() {
        let ids = || vec!["1".to_owned()];
        let booting = vec![Wait::Availability { ids: ids(), floor: 1 }, Wait::Nodes { ids: ids() }];
        for (action, waits) in [
            (Action::DeleteInstances { ids: ids() }, vec![Wait::Draining { ids: ids() }]),
            (Action::DeleteInstances { ids: ids() }, booting.clone()),
            (Action::DeleteMachine { id: "0".to_owned() }, booting),
        ] {
            let batches = &mut Batches::default();
            assert_eq!([0, 4, 5].map(|second| goes_ahead(batches, &action, &waits, second)), [false, false, true]);
            batches.hold_back(&mut Plan::default(), Timestamp::constant(6, 0));
            assert!(!goes_ahead(batches, &action, &waits, 7) && goes_ahead(batches, &action, &[], 8));
        }
    }
}
