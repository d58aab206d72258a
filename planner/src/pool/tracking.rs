//! Keeps one pool machine for each instance, and lets Cluster API clean up after those that are gone.

use super::{Action, MachinePhase, Planner, Stamp, Wait};

impl Planner<'_> {
    pub(super) fn track_instances(&mut self) {
        let mut awaited = Vec::new();
        for orphan in &self.members.orphans {
            let id = orphan.instance_id.clone();
            match orphan.phase() {
                Some(MachinePhase::Live) => self.act(Action::DeleteMachine { id }),
                _ if orphan.deleting => self.act(Action::Release { id }),
                None if self.spec.deleting => self.act(Action::Release { id }),
                // Cluster API may be making the Machine just now, and would be left with one that has no VM.
                None => awaited.push(id),
                Some(_) => {}
            }
        }
        for member in &self.members.listed {
            let id = member.id();
            let is_going = self.spec.deleting || !member.is_staying();
            let name_is_taken = member.pool_machine.is_none()
                && (self.observation.lingering_machines.contains(&id)
                    || self.members.orphans.iter().any(|orphan| orphan.instance_id == id));
            match member.phase() {
                Some(MachinePhase::Live) if is_going => self.act(Action::DeleteMachine { id }),
                _ if is_going || member.is_launching() => {}
                // Nothing has drained this instance, so it stays.
                None if member.pool_machine_is_deleting() => self.act(Action::Release { id }),
                _ if member.stamp().is_some() && member.machine().is_some() => {}
                _ => match member
                    .revision
                    .filter(|_| member.stamp().is_none() && !name_is_taken && !member.instance.vm_id.is_empty())
                {
                    Some(revision) => self.act(Action::Track {
                        id,
                        stamp: Stamp { vm_id: member.instance.vm_id.clone(), revision: revision.to_owned() },
                    }),
                    None => awaited.push(id),
                },
            }
        }
        self.wait_for(self.ids(|member| member.is_launching()), |ids| Wait::Launching { ids });
        self.wait_for(awaited, |ids| Wait::Machines { ids });

        let orphans = self.members.orphans.iter().filter(|orphan| !orphan.deleting && orphan.phase().is_some());
        let mut draining = self.ids(|member| member.phase() == Some(MachinePhase::Draining));
        draining.extend(orphans.map(|orphan| orphan.instance_id.clone()));
        self.wait_for(draining, |ids| Wait::Draining { ids });
    }
}
