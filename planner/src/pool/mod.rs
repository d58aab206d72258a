//! Plans a pool's next step. The rules that it keeps are in docs/architecture.md.

mod member;
mod model;
mod victims;

use jiff::{SignedDuration, Timestamp};
use member::{Member, Members};
pub use model::*;

/// After this long, an operation that Azure still reports no longer holds back other work.
pub const OPERATION_DEADLINE: SignedDuration = SignedDuration::from_mins(30);
/// After this long, a capacity above the listing is taken as instances that will not come, and not as a lagging read.
pub const LAG_DEADLINE: SignedDuration = SignedDuration::from_mins(2);

pub fn plan(spec: &Spec, observation: &Observation, now: Timestamp, seed: u64) -> Plan {
    let members = member::join(observation);
    let mut planner = Planner { spec, observation, members: &members, now, plan: Plan::default() };
    planner.tend_pool_machines();
    if spec.deleting {
        planner.delete_pool();
    } else {
        planner.run_pool(seed);
    }
    planner.plan
}

struct Planner<'a> {
    spec: &'a Spec,
    observation: &'a Observation,
    members: &'a Members<'a>,
    now: Timestamp,
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// Keeps one pool machine for each instance, and lets Cluster API clean up after those that are gone.
    fn tend_pool_machines(&mut self) {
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
            let name_is_taken =
                member.pool_machine.is_none() && self.members.orphans.iter().any(|orphan| orphan.instance_id == id);
            match member.phase() {
                Some(MachinePhase::Live) if self.spec.deleting || !member.is_staying() => {
                    self.act(Action::DeleteMachine { id })
                }
                _ if self.spec.deleting || !member.is_staying() => {}
                // Nothing has drained this instance, so it stays.
                None if member.pool_machine_is_deleting() => self.act(Action::Release { id }),
                _ if member.stamp().is_none() && !name_is_taken => {
                    if let Some(revision) = member.revision.filter(|_| !member.instance.vm_id.is_empty()) {
                        let stamp = Stamp { vm_id: member.instance.vm_id.clone(), revision: revision.to_owned() };
                        self.act(Action::Track { id, stamp });
                    }
                }
                None => awaited.push(id),
                Some(_) => {}
            }
        }
        self.wait_for(awaited, |ids| Wait::Machines { ids });

        let orphans = self.members.orphans.iter().filter(|orphan| !orphan.deleting && orphan.phase().is_some());
        let mut draining = self.ids(|member| member.phase() == Some(MachinePhase::Draining));
        draining.extend(orphans.map(|orphan| orphan.instance_id.clone()));
        self.wait_for(draining, |ids| Wait::Draining { ids });
    }

    fn delete_pool(&mut self) {
        let undrained = |member: &Member| member.phase().is_some_and(|phase| phase != MachinePhase::Drained);
        if self.observation.writing {
            self.wait(Wait::SetBusy);
        } else if self.observation.set.is_some() && !self.members.listed.iter().any(undrained) {
            self.act(Action::DeleteSet);
        }
    }

    fn run_pool(&mut self, seed: u64) {
        let Some(set) = &self.observation.set else {
            let replicas = self.spec.replicas.filter(|_| self.spec.revision.is_some());
            match replicas {
                _ if self.observation.writing => self.wait(Wait::SetBusy),
                Some(capacity) => self.act(Action::CreateSet { capacity }),
                None => self.wait(Wait::Missing { count: self.spec.replicas.unwrap_or(0) }),
            }
            return;
        };
        // Nothing is replaced until the set can make the replacement.
        let rolling_to = self.spec.revision.as_deref().filter(|wanted| set.revision.as_deref() == Some(wanted));
        let is_outdated = |member: &Member| rolling_to.is_some() && member.revision != rolling_to;
        let staying: Vec<&Member> = self.members.listed.iter().filter(|member| member.is_staying()).collect();

        let unready =
            staying.iter().filter(|member| member.machine().is_some() && member.health() != NodeHealth::Ready);
        let unready: Vec<String> = unready.map(|member| member.id()).collect();
        if !unready.is_empty() {
            self.plan.waits.push(Wait::Nodes { ids: unready });
        }
        if let Some(replicas) = self.spec.replicas.filter(|_| set.revision.is_some()) {
            self.remove_surplus(replicas, &staying, &is_outdated, seed);
        }
        let current = count(staying.iter().filter(|member| !is_outdated(member)));
        let missing = self.spec.replicas.unwrap_or(0).saturating_sub(current);
        if missing > 0 {
            self.wait(Wait::Missing { count: missing });
        }
        self.write_to_azure(set, missing);
        let outdated = count(staying.iter()) - current;
        if outdated > 0 {
            self.wait(Wait::Outdated { count: outdated });
        }
    }

    fn remove_surplus(
        &mut self,
        replicas: u32,
        staying: &[&'a Member<'a>],
        outdated: &dyn Fn(&Member) -> bool,
        seed: u64,
    ) {
        let choice = victims::choose(self.spec, replicas, staying, outdated, seed);
        // A victim without a Machine keeps its turn until Cluster API has made one.
        for victim in choice.victims.iter().filter(|victim| victim.machine().is_some()) {
            self.act(Action::DeleteMachine { id: victim.id() });
        }
        let floor = replicas.saturating_sub(self.spec.max_unavailable);
        self.wait_for(choice.held_back.iter().map(|member| member.id()).collect(), |ids| Wait::Availability {
            ids,
            floor,
        });
    }

    /// Plans at most one write, since each changes what the next must be based on.
    fn write_to_azure(&mut self, set: &ScaleSet, missing: u32) {
        let now = self.now;
        let within = |since: Timestamp, deadline: SignedDuration| now.duration_since(since) < deadline;
        let drained = self.ids(|member| {
            member.phase() == Some(MachinePhase::Drained)
                && member.pool_machine_is_deleting()
                && !member.is_deleting_in_azure()
        });
        let going = self.ids(|member| member.is_deleting_in_azure() || member.phase() == Some(MachinePhase::Drained));
        let deleting = self.observation.deleting_instances
            || self.members.listed.iter().any(|member| {
                matches!(member.instance.state, InstanceState::Deleting { since } if within(since, OPERATION_DEADLINE))
            });
        let busy = self.observation.writing || set.busy_since.is_some_and(|since| within(since, OPERATION_DEADLINE));
        if busy || (deleting && going.is_empty()) {
            self.plan.waits.push(Wait::SetBusy);
        }
        self.wait_for(going, |ids| Wait::InstancesDeleting { ids });

        if !drained.is_empty() && !self.observation.deleting_instances {
            return self.act(Action::DeleteInstances { ids: drained });
        }
        if busy || deleting || self.spec.revision.is_none() {
            return;
        }

        let listed = count(self.members.listed.iter());
        let listing_may_lag = set.capacity > listed && set.short_since.is_none_or(|since| within(since, LAG_DEADLINE));
        let unclear = Wait::CapacityUnclear { capacity: set.capacity, listed };
        let ceiling = self.spec.replicas.unwrap_or(0).saturating_add(self.spec.max_surge);
        let capacity = listed.saturating_add(missing).min(ceiling);
        if set.revision.is_none() {
            self.act(Action::UpdateInPlace);
        } else if set.revision != self.spec.revision {
            // An instance that is first seen after this write is taken to have the new revision.
            if listing_may_lag {
                self.wait(unclear);
            } else if self.members.listed.iter().all(|member| member.stamp().is_some() || !member.is_staying()) {
                self.act(Action::UpdateModel);
            }
        } else if set.needs_update_in_place {
            self.act(Action::UpdateInPlace);
        } else if capacity > listed && capacity < set.capacity && listing_may_lag {
            self.wait(unclear);
        } else if capacity > listed {
            self.act(Action::Grow { capacity });
        }
    }

    fn ids(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.listed.iter().filter(|member| test(member)).map(Member::id).collect()
    }

    fn act(&mut self, action: Action) {
        self.plan.actions.push(action);
    }

    /// Reports `wait` ahead of those found so far.
    fn wait(&mut self, wait: Wait) {
        self.plan.waits.insert(0, wait);
    }

    fn wait_for(&mut self, ids: Vec<String>, wait: impl FnOnce(Vec<String>) -> Wait) {
        if !ids.is_empty() {
            self.wait(wait(ids));
        }
    }
}

fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}
