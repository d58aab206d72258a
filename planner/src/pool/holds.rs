//! Holds actions of a plan back for a short while. Losing these clocks in a restart only starts the wait again.

use std::time::Duration;

use jiff::Timestamp;

use super::{Action, Plan, Wait};

/// The longest that the first of a batch waits for the others.
pub const GATHERING_TIME: Duration = Duration::from_secs(5);
/// Cluster API needs seconds to delete a Node. A Machine that is stuck must not keep the pool from growing.
const LONGEST_REUSE_HOLD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Holds {
    growth: Hold,
    machine_deletes: Hold,
    instance_deletes: Hold,
}

impl Holds {
    /// A new instance of a Uniform set may get the ID, and so the Node name, of one that is gone. So growth waits
    /// while Cluster API is about to delete such a Node.
    pub fn guard_reused_ids(&mut self, plan: &mut Plan, machines_linger: bool, now: Timestamp) {
        if machines_linger || plan.actions.iter().any(|action| matches!(action, Action::Release { .. })) {
            self.growth.apply(plan, |action| matches!(action, Action::Grow { .. }), LONGEST_REUSE_HOLD, now);
        } else {
            self.growth = Hold::default();
        }
    }

    /// Gathers removals that become possible within moments of each other. Each batch costs a listing, and the
    /// deletes of a second one would have to wait until the first has ended.
    pub fn gather_removals(&mut self, plan: &mut Plan, now: Timestamp) {
        let waits = |is_meant: fn(&Wait) -> bool| plan.waits.iter().any(is_meant);
        let deletes_machine: fn(&Action) -> bool = |action| matches!(action, Action::DeleteMachine { .. });
        let deletes_instances: fn(&Action) -> bool = |action| matches!(action, Action::DeleteInstances { .. });
        let more_will_go = waits(|wait| matches!(wait, Wait::Availability { .. }))
            && waits(|wait| matches!(wait, Wait::Nodes { .. } | Wait::Machines { .. }));
        let more_will_drain = more_will_go
            || waits(|wait| matches!(wait, Wait::Draining { .. }))
            || plan.actions.iter().any(deletes_machine);
        for (hold, is_meant, more_come) in [
            (&mut self.machine_deletes, deletes_machine, more_will_go),
            (&mut self.instance_deletes, deletes_instances, more_will_drain),
        ] {
            hold.since.take_if(|_| !plan.actions.iter().any(is_meant));
            hold.apply(plan, is_meant, if more_come { GATHERING_TIME } else { Duration::ZERO }, now);
        }
    }
}

#[derive(Default)]
struct Hold {
    /// When its actions were first wanted.
    since: Option<Timestamp>,
}

impl Hold {
    /// Drops the actions until they have been wanted for `longest`, and asks for another plan by then.
    fn apply(&mut self, plan: &mut Plan, is_meant: fn(&Action) -> bool, longest: Duration, now: Timestamp) {
        if !plan.actions.iter().any(is_meant) {
            return;
        }
        let end = self.since.get_or_insert(now).checked_add(longest).unwrap_or(now);
        if now < end {
            plan.actions.retain(|action| !is_meant(action));
            plan.replan_at = Some(plan.replan_at.map_or(end, |at| at.min(end)));
        }
    }
}
