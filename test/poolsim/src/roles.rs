//! The role assignments of the set's system-assigned identity.

use capvmss_planner::pool::Outcome;
use capvmss_planner::role::RoleChange;

use super::World;
use super::environment::Interrupted;

impl World {
    /// As the controller does, this records an assignment before it is made, and forgets one after it is gone.
    pub(super) fn change_role(&mut self, change: &RoleChange) -> Result<Outcome, Interrupted> {
        let wanted = match change {
            RoleChange::Grant { principal, role } => Some((principal.clone(), role.clone())),
            RoleChange::Revoke => None,
        };
        self.azure.role_calls += 1;
        self.capi.recorded_roles.extend(wanted.clone());
        self.stay_alive()?;
        let recorded = self.capi.recorded_roles.clone();
        let sent = self.send(|world| {
            world.azure.grants.retain(|grant| !recorded.contains(grant));
            world.azure.grants.extend(wanted.clone());
        });
        if let Err(error) = sent {
            return Ok(Outcome::failed(error));
        }
        self.stay_alive()?;
        self.capi.recorded_roles = wanted.into_iter().collect();
        Ok(Outcome::Done)
    }

    /// Whether the set's identity has the spec's role, and no other assignment is left.
    pub(super) fn has_its_role(&self) -> bool {
        let principal = self.azure.set.as_ref().and_then(|set| set.principal.clone());
        self.azure.grants.iter().cloned().eq(principal.zip(self.role.map(str::to_owned)))
    }
}
