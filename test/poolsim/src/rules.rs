//! The rules of a pool, judged by the truth of the world and not by what the provider believes.

use capvmss_api::conditions::reason;
use capvmss_api::launch::Stage;
use capvmss_api::market::Priority;
use capvmss_planner::pool::*;
use capvmss_planner::role::RoleChange;

use super::azure::{Lie, State, Vm};
use super::environment::Interrupted;
use super::{BIGGER, SIZES, TICK, World};

impl World {
    pub(super) fn require(&mut self, holds: bool, rule: &str) {
        if !holds && self.broken_rule.is_none() {
            self.broken_rule = Some(rule.to_owned());
        }
    }

    /// A Machine that is leaving may stand for an earlier VM with the same ID.
    pub(super) fn machine_of(&self, vm: &Vm) -> Option<&Machine> {
        let stray = || self.capi.strays.get(&vm.id).filter(|machine| machine.phase == MachinePhase::Live);
        let Some(object) = self.capi.pool_machines.get(&vm.id) else { return stray() };
        object
            .machine
            .as_ref()
            .filter(|it| it.phase == MachinePhase::Live || object.vm_id.as_ref() == Some(&vm.vm_id))
            .or_else(stray)
    }

    /// Two wrong answers in a row are a 404 that lasts, and only a ready Node outranks that.
    fn seems_gone(&self, vm: &Vm) -> bool {
        let has_lasted = self.azure.hidden.is_some_and(|(first, last)| first + self.spec.timeouts.confirmation <= last);
        has_lasted && vm.node != Some(true)
    }

    pub fn staying(&self) -> impl Iterator<Item = &Vm> {
        let is_staying = |vm: &&Vm| self.machine_of(vm).is_none_or(|machine| machine.phase == MachinePhase::Live);
        self.azure.live().filter(|vm| vm.state != State::Unallocated).filter(is_staying)
    }

    /// The VMs that have been on their way out for so long that they no longer count against the surge.
    fn stuck(&self) -> u32 {
        let is_overdue = |since| since + self.spec.timeouts.operation <= self.now + TICK;
        self.azure.live().filter(|vm| vm.leaving_since.is_some_and(is_overdue)).count() as u32
    }

    /// The instances that stay, and those that are being launched.
    pub(super) fn planned_size(&self) -> u32 {
        let ids = self.ids();
        let launching =
            self.capi.pool_machines.iter().filter(|(id, it)| it.is_attempt() && !ids.contains(&id.as_str()));
        (ids.len() + launching.count()) as u32
    }

    pub fn available(&self) -> u32 {
        self.staying().filter(|vm| vm.node == Some(true)).count() as u32
    }

    /// The size that the user or the external autoscaler has chosen.
    pub fn replicas(&self) -> u32 {
        let Some(set) = self.azure.set.as_ref().filter(|_| self.spec.scaled_outside) else {
            return self.spec.replicas.unwrap_or(0);
        };
        let live = self.azure.live_count();
        let replaced = self.azure.live().filter(|vm| set.replacing.instances.contains(&vm.vm_id[..8])).count() as u32;
        let is_left = |id: &&String| self.azure.vms.iter().any(|vm| vm.vm_id.starts_with(*id));
        let ever = self.azure.vms.len() + set.replacing.instances.iter().filter(|id| !is_left(id)).count();
        let never_came = set.replacing.unconfirmed.unwrap_or(0).saturating_sub(ever as u32);
        live - replaced.saturating_sub(never_came)
    }

    pub(super) fn is_current(&self, vm: &Vm) -> bool {
        let Some(desired) = self.desired_model() else { return false };
        let has_size = match self.spec.kind {
            Kind::Placed => self.sizes.contains(&vm.model.size.as_str()),
            _ => vm.model.size == desired.size,
        };
        vm.model.revision == desired.revision && has_size
    }

    pub fn is_as_wanted(&self) -> bool {
        let (azure, objects) = (&self.azure, &self.capi.pool_machines);
        let (Some(set), Some(desired)) = (&azure.set, self.desired_model()) else {
            return self.capi.pool_is_gone;
        };
        let is_placed = self.spec.kind == Kind::Placed;
        let is_complete = |vm: &Vm| vm.tags == self.spec.tags && vm.has_extensions == (desired.revision == BIGGER);
        let counts = [azure.vms.len() as u32, objects.len() as u32, self.available(), self.replicas()];
        counts.map(Some) == [self.spec.replicas; 4]
            && (set.model.revision == desired.revision && (is_placed || set.model.size == desired.size))
            && (!self.spec.scaled_outside || set.model.join_token == self.join_token)
            && (set.tags == self.spec.tags && !set.lacks_zone)
            && self.has_its_role()
            && azure.vms.iter().all(|vm| self.is_current(vm) && vm.state == State::Running)
            && (!is_placed || azure.vms.iter().all(is_complete))
    }

    pub(super) fn judge_pass(&mut self, pass: &Pass<Interrupted>, memory: &Memory) {
        let (plan, azure) = (&pass.plan, &self.azure);
        let sees_all = self.controller.has_listed && !azure.reads_lag && azure.lie.is_none() && !self.capi.cache_lags;
        let awaits_sweep = |vm: &Vm| {
            vm.node != Some(true) && vm.state != State::Running && !self.capi.pool_machines.contains_key(&vm.id)
        };
        let has_orphan = self.spec.kind == Kind::Placed && azure.vms.iter().any(awaits_sweep);
        let is_trying = !plan.trials.is_empty() || plan.steps.iter().any(|step| matches!(step, Step::TryReturns(_)));
        let is_ready = self.readiness == Readiness::Ready && pass.failure.is_none();
        let is_silent = self.judges_silence && !has_orphan && sees_all && is_ready && !is_trying;
        let is_left =
            azure.set.is_some() || !azure.vms.is_empty() || !azure.nics.is_empty() || !azure.grants.is_empty();
        let is_listed = self.capi.status.replicas == Some(self.capi.provider_ids.len() as i32);
        let blames_policy = memory.error().is_some_and(|error| error.code == reason::STILL_DIFFERS);
        let rules = [
            (!plan.waits.iter().any(|wait| matches!(wait, Wait::BrokenRule(_))), "a plan passes the planner's check"),
            (!is_silent || self.is_as_wanted(), "a pool that is not as wanted says what it waits for"),
            (is_listed, "the status counts the instances in providerIDList"),
            (!pass.is_finished || !is_left, "a deleted pool leaves nothing behind"),
            (
                !self.is_calm || !(blames_policy || plan.waits.contains(&Wait::Retry)),
                "only a failure starts a back-off",
            ),
        ];
        rules.into_iter().for_each(|(holds, rule)| self.require(holds, rule));
        for step in &plan.steps {
            if let Step::DeleteMachine { id, reason: Reason::Expired } = step {
                self.azure.vm(id).cloned().iter().for_each(|vm| self.judge_expiry(vm));
            }
        }
    }

    /// Before the step is carried out.
    pub(super) fn judge_step(&mut self, step: &Step) {
        let most = self.replicas() + self.spec.max_surge + self.stuck();
        self.judge_surge(step);
        match step {
            Step::Set(write) => self.judge_write(write),
            Step::Launch(_) | Step::TryReturns(_) => {
                let is_attempt = |it: &PoolMachine| it.stage() == Some(Stage::Creating);
                let attempts = self.capi.pool_machines.values().filter(|it| is_attempt(it)).count();
                let has_object = |vm: &&Vm| self.capi.pool_machines.get(&vm.id).is_some_and(|it| it.is_published);
                let present = self.azure.live().filter(has_object).count() + attempts;
                self.require(present as u32 + step.added() <= most, "growth stays within maxSurge");
            }
            Step::ForceDeletes(ids) => {
                let is_forced_live = self.azure.live().any(|vm| ids.contains(&vm.id));
                self.require(!is_forced_live, "only a delete that is under way is forced");
            }
            Step::Role(RoleChange::Revoke) => {
                let principal = self.azure.set.as_ref().and_then(|set| set.principal.as_ref());
                let is_in_use = self.capi.recorded_roles.iter().any(|(holder, _)| Some(holder) == principal);
                self.require(!is_in_use || self.azure.hides_vms(), "an identity keeps its role while it exists");
            }
            Step::SetReplicas(replicas) => {
                self.require(*replicas == self.replicas(), "replicas follow the autoscaler");
                self.require(
                    !self.is_calm || *replicas == self.autoscalers_size,
                    "a surge is never taken for a scale-up",
                );
            }
            Step::UpsertPoolMachine { vm_id, revision, .. } => {
                let vm = self.azure.vms.iter().find(|vm| vm.vm_id == *vm_id && !vm.model.revision.is_empty());
                let is_right = vm.is_none_or(|vm| vm.model.revision == *revision || revision.starts_with("v1-"));
                let has_host = vm.is_none_or(|vm| vm.state != State::Unallocated);
                self.require(is_right, "a pool machine records what its VM was made from");
                self.require(has_host, "a failed attempt gets no Machine");
            }
            Step::DeletePoolMachine(id) => {
                let object =
                    self.capi.pool_machines.get(id).filter(|object| object.machine.is_some() && object.is_leaving());
                let is_its_vm = |vm: &Vm| object.is_some_and(|it| it.vm_id.as_ref() == Some(&vm.vm_id));
                let has_vm = self.azure.live().any(|vm| is_its_vm(vm) && !self.seems_gone(vm));
                self.require(!has_vm, "a pool machine outlives its VM");
            }
            Step::DeleteMachine { id, reason } if !self.spec.deleting && self.spec.successor.is_none() => {
                self.judge_removal(id, *reason);
            }
            _ => {}
        }
    }

    fn judge_write(&mut self, write: &SetWrite) {
        let (live, counted) = (self.azure.live_count(), self.azure.attached_in_capacity());
        self.require(self.controller.has_listed, "the set is written only after a fresh listing");
        let is_create = matches!(write, SetWrite::Create { .. } | SetWrite::CreateWithoutProfile);
        // A wrong 404 for a set that the pool has never seen cannot be told from a create that had no effect.
        let is_excused = is_create && matches!(self.azure.lie, Some((Lie::NoGroup, _))) && !self.capi.set_has_existed;
        self.require(is_create == self.azure.set.is_none() || is_excused, "only a missing set is created");
        let has_machine =
            |(id, object): (&String, &PoolMachine)| object.machine.is_some() && self.azure.vm(id).is_none();
        let name_is_in_use = self.capi.pool_machines.iter().any(has_machine)
            || self.capi.strays.keys().any(|id| self.azure.vm(id).is_none());
        let may_reuse_name = self.spec.kind == Kind::Uniform && write.added() > 0 && name_is_in_use;
        self.require(!may_reuse_name, "no name comes back while its old Machine exists");
        match write {
            SetWrite::Create { capacity } => self.require(*capacity <= self.replicas(), "growth stays within maxSurge"),
            SetWrite::Grow { capacity, replacing, .. } => {
                self.require(*capacity >= live + counted, "the capacity is never set below the live count");
                // While the capacity is slow to fall, it cannot show whether attached VMs count in it.
                let most = self.replicas() + self.spec.max_surge + self.azure.attached + self.stuck();
                self.require(*capacity <= most, "growth stays within maxSurge");
                let is_right = self.azure.set.as_ref().zip(self.desired_model());
                let is_right = is_right
                    .is_some_and(|(set, it)| (&set.model.revision, &set.model.size) == (&it.revision, &it.size));
                self.require(is_right || !self.is_calm, "growth uses the desired model");
                if self.spec.scaled_outside {
                    self.require(*capacity - replacing.instances.len() as u32 <= self.replicas(), "a surge is tagged");
                }
            }
            SetWrite::UpdateModel { capacity: Some(capacity) } => {
                self.require(*capacity == live + counted, "a new size does not resize the set");
            }
            SetWrite::ApplyLatestModel(ids) => {
                let is_changed = self.azure.vms.iter().any(|vm| {
                    let model = &self.azure.set.as_ref().unwrap().model;
                    ids.contains(&vm.id) && (&vm.model.revision, &vm.model.size) != (&model.revision, &model.size)
                });
                self.require(!is_changed, "an instance is never changed in place");
            }
            SetWrite::DeleteInstances(ids) => ids.iter().for_each(|id| self.judge_vm_deletion(id)),
            SetWrite::Delete => {
                self.require(self.spec.deleting, "the set goes only with its pool");
                self.require(
                    self.spec.kind != Kind::Placed || self.azure.vms.is_empty(),
                    "placed VMs go before the set",
                );
                Vec::from_iter(self.azure.live().map(|vm| vm.id.clone()))
                    .iter()
                    .for_each(|id| self.judge_vm_deletion(id));
            }
            _ => {}
        }
    }

    pub(super) fn judge_vm_deletion(&mut self, id: &str) {
        let Some(vm) = self.azure.live().find(|vm| vm.id == id) else { return };
        let is_drained = match self.machine_of(vm) {
            Some(machine) => machine.phase == MachinePhase::Drained,
            None => self.spec.deleting || vm.state == State::Unallocated,
        };
        self.require(is_drained, "a VM is deleted only after its drain");
    }

    pub(super) fn judge_sweep(&mut self, id: &str, is_vm: bool) {
        let carries_load = is_vm && !self.spec.deleting && self.azure.vm(id).is_some_and(|vm| vm.node == Some(true));
        self.require(!self.capi.pool_machines.contains_key(id), "the sweep spares what an object accounts for");
        self.require(!carries_load, "the sweep spares a ready Node");
    }

    fn judge_removal(&mut self, id: &str, reason: Reason) {
        let Some(vm) = self.azure.live().find(|vm| vm.id == id).cloned() else { return };
        let Some(machine) = self.machine_of(&vm).cloned() else { return };
        if self.seems_gone(&vm) {
            return;
        }
        let (replicas, set) = (self.replicas(), self.azure.set.clone().unwrap_or_default());
        let is_replaced = set.replacing.unconfirmed.is_none() && set.replacing.instances.contains(&vm.vm_id[..8]);
        self.require(!self.spec.scaled_outside || is_replaced, "an autoscaler's instance goes only once replaced");
        let joined = Vec::from_iter(self.staying().filter(|it| self.machine_of(it).is_some_and(|it| it.has_node)));
        let stopped = Vec::from_iter(joined.iter().filter(|it| it.state == State::Stopped));
        // A spot VM that is stopped cannot be told from one that is evicted.
        let regular = stopped.iter().filter(|it| it.priority == Priority::Regular).count();
        let is_outage = (regular >= 2 && 2 * stopped.len() > joined.len()) || self.capi.workload_is_down;
        let is_repair = matches!(reason, Reason::Unhealthy(_)) && machine.has_node;
        self.require(!(is_outage && is_repair) || self.azure.lie.is_some(), "an outage is not repaired");
        self.require(reason != Reason::VmDeleted, "a VM that exists is not taken for deleted");
        let would_be_drained = self.capi.pool_machines.get(id).is_some_and(|it| !it.is_deleting());
        self.require(would_be_drained, "a Machine is deleted only while Cluster API would drain it");
        if vm.node != Some(true) {
            return;
        }
        let is_surplus = self.planned_size() > replicas;
        self.judge_holds(&vm, reason, is_surplus);
        self.judge_placement(&vm, reason);
        if self.capi.workload_is_down {
            self.require(is_surplus && machine.has_node, "no Node is removed without evidence");
        } else if !(is_surplus && self.capi.pool_machines.get(id).is_some_and(|it| it.is_marked)) {
            let floor = replicas.saturating_sub(self.spec.max_unavailable);
            self.require(self.available() > floor, "removals stay within maxUnavailable");
        }
        let is_like_model = vm.model.revision == set.model.revision && SIZES.contains(&vm.model.size.as_str());
        let is_current = if self.spec.model().is_some() { self.is_current(&vm) } else { is_like_model };
        let is_sound =
            is_current && vm.state != State::Evicted && !machine.failed_health_check && !machine.replacement_requested;
        let size = |zone: &str| self.staying().filter(|other| other.zone.as_deref() == Some(zone)).count();
        let crowds_zone =
            vm.zone.as_deref().is_some_and(|own| self.zones.iter().any(|zone| size(own) > size(zone) + 1));
        let upsets_share = reason == Reason::Misplaced && self.market.is_spot;
        let has_cause = !is_sound
            || upsets_share
            || self.due(&vm, self.now).is_some()
            || is_surplus
            || (crowds_zone && self.spec.kind != Kind::Placed);
        self.require(has_cause, "a sound instance is not removed without cause");
    }
}
