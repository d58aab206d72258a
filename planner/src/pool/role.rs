//! Decides what becomes of the role of a scale set's system-assigned identity.

use super::{Planner, Step};
use crate::role::RoleChange;

impl Planner<'_> {
    pub(super) fn sync_role(&mut self) {
        let change = self.role_change();
        self.plan.steps.extend(self.plan.memory.role.ask_for(change, self.now).map(Step::Role));
    }

    fn role_change(&self) -> Option<RoleChange> {
        let (input, is_deleting) = (self.input, self.spec.deleting);
        let is_accepted = self.spec.model().is_some() && input.refusal.is_none();
        // If the set is another pool's, our record is a copy, and names that pool's role assignments.
        if self.last.set_is_foreign || !(is_accepted || is_deleting) {
            return None;
        }
        match self.inventory.set.as_ref().and_then(|set| set.principal.clone()) {
            // Nodes keep their rights for as long as they have the identity.
            Some(principal) => {
                input.role.clone().filter(|_| !is_deleting).map(|role| RoleChange::Grant { principal, role })
            }
            None => input.has_recorded_roles.then_some(RoleChange::Revoke),
        }
    }
}
