//! Keeps one pool machine for each instance, and lets Cluster API clean up after those that are gone.

use super::disruption::gate;
use super::instance::{Member, Phase, VmState};
use super::{Kind, MachinePhase, Planner, PoolMachine, Step, Wait};

impl Member {
    /// Whether its VM is gone, and Cluster API no longer needs its pool machine.
    pub(super) fn is_released(&self, pool_is_deleting: bool) -> bool {
        let is_deleting = self.pool_machine.as_ref().is_some_and(PoolMachine::is_deleting);
        // Cluster API may be making a missing Machine just now, and would be left with one that has no pool machine.
        let is_done =
            self.machine().map_or(is_deleting || pool_is_deleting, |it| is_deleting && it.phase != MachinePhase::Live);
        self.phase == Phase::Gone && self.pool_machine.is_some() && is_done
    }
}

impl Planner<'_> {
    pub(super) fn sync_pool_machines(&mut self) {
        // Cluster API copies neither the deletion timeouts nor the soak to a pool's Machines. Without them a blocked
        // drain would wait for ever, and a Machine would be available at once.
        for (id, pool_machine) in &self.input.objects.pool_machines {
            if pool_machine.machine.as_ref().is_some_and(|machine| machine.lacks_settings) {
                self.step(Step::UpdateMachine(id.clone()));
            }
        }
        self.plan.steps.extend(gate::unavoidable(self.input, self.members).filter_map(|removal| removal.step()));
        let (mut without_machine, mut draining) = (Vec::new(), Vec::new());
        for member in self.members.iter().filter(|it| ![Phase::Launching, Phase::Abandoned].contains(&it.phase)) {
            let (id, is_going) = (member.id.clone(), self.spec.deleting || !member.is_staying());
            let is_deleted = member.pool_machine.as_ref().is_some_and(PoolMachine::is_deleting);
            match member.machine().map(|machine| machine.phase) {
                Some(MachinePhase::Live) if is_going => {}
                _ if member.is_released(self.spec.deleting) => {}
                Some(_) if [Phase::Draining, Phase::Gone].contains(&member.phase) => draining.push(id),
                None if member.phase == Phase::Gone => without_machine.push(id),
                None if is_going && !member.needs_no_drain() => draining.push(id),
                _ if is_going || member.state == VmState::Missing => {}
                // Cluster API skips the drain of a Machine whose pool machine is deleted. So the instance gets a new
                // pool machine, and goes the usual way.
                machine if is_deleted => {
                    self.plan.steps.extend(machine.map(|_| Step::RequestReplacement(id.clone())));
                    self.step(Step::DeletePoolMachine(id));
                }
                Some(_) if member.is_stamped() => {}
                _ => match self.upsert(member) {
                    Some(step) => self.step(step),
                    None => without_machine.push(id),
                },
            }
        }
        self.wait_for(without_machine, Wait::Machines);
        self.wait_for(draining, Wait::Draining);
    }

    fn upsert(&self, member: &Member) -> Option<Step> {
        let (id, objects) = (member.id.clone(), &self.input.objects);
        // The Machine of an earlier instance with this ID would take a new pool machine along when it goes.
        let name_is_taken = member.pool_machine.is_none()
            && (member.stray_machine.as_ref().is_some_and(|machine| machine.phase != MachinePhase::Live)
                || objects.pool_machines.contains_key(&id));
        let adopts = (self.spec.kind == Kind::Placed && member.pool_machine.is_none()).then(|| member.offering.clone());
        let (vm_id, revision) = (member.vm_id.clone()?, member.revision.clone()?);
        (!member.is_stamped() && !name_is_taken).then_some(Step::UpsertPoolMachine { id, vm_id, revision, adopts })
    }
}
