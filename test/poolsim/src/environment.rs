//! Gives the loop the simulation, as the controller gives it Azure and Kubernetes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use capvmss_api::azure::{Class, Differences, Error, Instance, Operation, field};
use capvmss_api::launch::{Launch, Stage};
use capvmss_api::market::{Offering, Usage};
use capvmss_planner::placement::EligibleOfferings;
use capvmss_planner::pool::*;
use jiff::Timestamp;
use rand::Rng;

use super::azure::{Fault, Lie, Set, error, hardware};
use super::{Market, World};

/// All of this is lost in a restart.
#[derive(Default)]
pub struct Controller {
    pub memory: Memory,
    pub due: Timestamp,
    /// The process dies when this reaches zero. Each write counts one.
    pub calls_until_crash: Option<u32>,
    /// Whether this pass has listed the set.
    pub has_listed: bool,
    /// The watch's copy of the pool machines and the stray Machines.
    cache: (BTreeMap<String, PoolMachine>, BTreeMap<String, Machine>),
    /// The pool machines as the last plan saw them.
    seen: BTreeMap<String, PoolMachine>,
    /// What the last pass began with. A change to it wakes the worker.
    handled: (Spec, Vec<&'static str>, Vec<&'static str>, Market, u32),
    live: Option<Set>,
    offerings: Option<Arc<EligibleOfferings>>,
    region: RegionMemory,
    /// The last pass has left a failed lookup standing, and so has no model whatever the spec is now.
    lookup_stands: bool,
}

/// A pass or a step that came to nothing, with how long to wait.
pub struct Interrupted(pub Duration);

const AGAIN: Interrupted = Interrupted(Duration::from_secs(1));

impl From<Postponed> for Interrupted {
    fn from(postponed: Postponed) -> Self {
        Self(postponed.retry_after)
    }
}

impl Controller {
    pub fn forget_quota(&mut self) {
        self.region.forget_quota();
    }

    pub(super) fn is_due(&self, world: &World) -> bool {
        self.due <= world.now || self.is_edited(world) || (world.watch_delivers() && self.has_news(world))
    }

    fn is_edited(&self, world: &World) -> bool {
        let (spec, sizes, zones, market, join_token) = &self.handled;
        (spec, sizes, zones, market, join_token)
            != (&world.spec, &world.sizes, &world.zones, &world.market, &world.join_token)
    }

    pub(super) fn has_news(&self, world: &World) -> bool {
        (&self.cache.0, &self.cache.1) != (&world.capi.pool_machines, &world.capi.strays)
    }
}

impl World {
    fn watch_delivers(&self) -> bool {
        !self.capi.cache_lags || self.now.as_second() % 10 == 0 || self.controller.due == Timestamp::default()
    }

    pub(super) fn begin_pass(&mut self) {
        if self.watch_delivers() {
            self.controller.cache = (self.capi.pool_machines.clone(), self.capi.strays.clone());
        }
        self.offerings();
        self.controller.handled =
            (self.spec.clone(), self.sizes.clone(), self.zones.clone(), self.market.clone(), self.join_token);
        self.controller.has_listed = false;
    }

    /// Fails once the process has died.
    pub(super) fn stay_alive(&mut self) -> Result<(), Interrupted> {
        let left = self.controller.calls_until_crash.map(|left| left.saturating_sub(1));
        self.controller.calls_until_crash = left;
        if left == Some(0) { Err(AGAIN) } else { Ok(()) }
    }

    fn read_objects(&mut self, is_fresh: bool) -> Objects {
        let (mut pool_machines, mut stray_machines) = self.controller.cache.clone();
        if is_fresh {
            (pool_machines, stray_machines) = (self.capi.pool_machines.clone(), self.capi.strays.clone());
            pool_machines.keys().for_each(|id| self.cache_reply(id));
        }
        let (provider_ids, set_has_existed) = (self.capi.provider_ids.clone(), self.capi.set_has_existed);
        let (other_pools_machines, is_provisioned) =
            (self.capi.other_pools_machines.clone(), self.capi.status.ready == Some(true));
        Objects { pool_machines, stray_machines, provider_ids, set_has_existed, other_pools_machines, is_provisioned }
    }

    /// As the real cache does, this never adds an object.
    fn cache_reply(&mut self, id: &str) {
        if let Some((cached, object)) = self.controller.cache.0.get_mut(id).zip(self.capi.pool_machines.get(id)) {
            cached.clone_from(object);
        }
    }

    /// A patch that fails if the object has changed since the plan saw it.
    fn patch(&mut self, id: &str, change: impl FnOnce(&mut PoolMachine)) -> Result<(), Interrupted> {
        let without_machine = |object: &PoolMachine| PoolMachine { machine: None, ..object.clone() };
        let seen = self.controller.seen.get(id).map(without_machine);
        let object = self.capi.pool_machines.get_mut(id).filter(|it| Some(without_machine(it)) == seen).ok_or(AGAIN)?;
        change(object);
        self.cache_reply(id);
        Ok(())
    }

    fn offerings(&mut self) -> Option<Arc<EligibleOfferings>> {
        if self.controller.is_edited(self) {
            self.controller.offerings = None;
        }
        let (only, is_placed) = (self.desired_model()?.size, self.spec.kind == Kind::Placed);
        let sizes = if is_placed { self.sizes.clone() } else { vec![only.as_str()] };
        if self.controller.offerings.is_none() {
            self.controller.offerings = Some(Arc::new(self.resolve_offerings(&sizes)));
        }
        self.controller.offerings.clone()
    }

    fn differences(&self, live: &Set) -> Differences {
        let desired = self.desired_model();
        let has_other_size =
            desired.as_ref().is_some_and(|it| it.size != live.model.size && self.spec.kind != Kind::Placed);
        Differences {
            model: has_other_size.then(|| (field::SIZE, hardware(&live.model.size).size)).into_iter().collect(),
            zones: live.lacks_zone && desired.is_some(),
            tags: live.tags != self.spec.tags,
        }
    }

    fn new_launch(&self, offering: &Offering) -> Launch {
        let (offering, stage, tags) = (offering.clone(), Stage::Creating, self.spec.tags.clone());
        Launch {
            offering,
            stage,
            started: self.now,
            interfaces: 1,
            disks: vec![],
            tags,
            failure: None,
            adopted: false,
            replaces: None,
        }
    }

    fn carry_out(&mut self, step: &Step, inventory: &Inventory) -> Result<Outcome, Interrupted> {
        self.stay_alive()?;
        self.judge_step(step);
        let is_routine = matches!(step, Step::Event { .. } | Step::Role(_) | Step::UpdateMachine(_));
        self.steps.extend((!is_routine).then(|| (self.now, step.clone())));
        match step {
            Step::Set(write) => return Ok(self.write_set(write)),
            Step::Sweep(resources) => return Ok(self.sweep(resources)),
            Step::Role(change) => return self.change_role(change),
            Step::UpdateMachine(id) => {
                self.capi.pool_machines.get_mut(id).and_then(|it| it.machine.as_mut()).ok_or(AGAIN)?.lacks_settings =
                    false;
                self.cache_reply(id);
            }
            Step::Vm { id, call } => {
                let mut object = self.controller.seen[id].clone();
                let outcome = self.call_vm(id, *call, &mut object);
                self.stay_alive()?;
                let stored = self.capi.pool_machines.get_mut(id).ok_or(AGAIN)?;
                (stored.has_operation, stored.has_vm_operation) = (object.has_operation, object.has_vm_operation);
                self.cache_reply(id);
                return Ok(outcome);
            }
            Step::ForceDeletes(_) | Step::Event { .. } => {}
            Step::AbandonOperations => self.capi.tokens.retain(|token| token.operation == Operation::Deletion),
            Step::UpdateProviderIds => self.write_provider_ids(inventory),
            Step::UpsertPoolMachine { id, vm_id, revision, adopts } => {
                let (vm_id, revision) = (Some(vm_id.clone()), Some(revision.clone()));
                if self.controller.seen.contains_key(id) {
                    self.patch(id, |it| (it.vm_id, it.revision, it.is_published) = (vm_id, revision, true))?;
                    return Ok(Outcome::Done);
                }
                let launch = adopts.as_ref().map(|offering| Ok(adopted(self.new_launch(offering))));
                let object = PoolMachine { vm_id, revision, is_published: true, launch, ..PoolMachine::default() };
                self.capi.pool_machines.entry(id.clone()).or_insert(object);
            }
            Step::RequestReplacement(id) => self.machine(id).replacement_requested = true,
            Step::DeleteMachine { id, .. } if !self.capi.pool_machines.contains_key(id) => {
                self.capi.strays.get_mut(id).ok_or(AGAIN)?.phase = MachinePhase::Draining;
            }
            Step::DeleteMachine { id, .. } => {
                let object = self.capi.pool_machines.get_mut(id).ok_or(AGAIN)?;
                object.machine.as_mut().ok_or(AGAIN)?.phase = MachinePhase::Draining;
                object.is_marked = true;
            }
            Step::DeletePoolMachine(id) => {
                let object = self.capi.pool_machines.remove(id).ok_or(AGAIN)?;
                self.capi.strays.extend(object.machine.map(|machine| (id.clone(), machine)));
            }
            Step::SetReplicas(replicas) => self.spec.replicas = Some(*replicas),
            Step::Launch(_) | Step::TryReturns(_) => {
                for (offering, replaces) in step.launches() {
                    self.stay_alive()?;
                    let (revision, launch) = (
                        self.spec.revision().map(Into::into),
                        Some(Ok(Launch { replaces: replaces.cloned(), ..self.new_launch(offering) })),
                    );
                    let object = PoolMachine { revision, launch, ..PoolMachine::default() };
                    self.capi.pool_machines.insert(self.capi.launches.to_string(), object);
                    self.capi.launches += 1;
                }
            }
            Step::SaveLaunch { id, launch } => {
                self.patch(id, |object| object.launch = Some(Ok(launch.clone())))?;
                self.stay_alive()?;
                let object = self.capi.pool_machines.get_mut(id).unwrap();
                (object.has_operation, object.has_vm_operation) = (false, false);
                self.cache_reply(id);
            }
        }
        Ok(Outcome::Done)
    }

    /// What the next plan would be made from.
    pub fn input(&mut self, fresh: Freshness) -> Input {
        let mut quota = self.controller.region.quota(None, self.now);
        if fresh.quota && quota.is_none() {
            let used = self.azure.vms.len() as u64;
            let usage = self.azure.quota.map(|limit| Usage { name: "cores".into(), used, limit: limit.into() });
            quota = Some(self.controller.region.note_quota(Ok(usage.into_iter().collect()), self.now));
        }
        let mut spec = self.spec.clone();
        if self.controller.lookup_stands {
            spec.template = Template::Unknown;
        }
        let objects = self.read_objects(fresh.machines);
        self.controller.seen = objects.pool_machines.clone();
        Input {
            now: self.now,
            seed: 7,
            spec,
            refusal: self.refusal.clone(),
            objects,
            has_finalizer: true,
            role: self.role.map(Into::into),
            has_recorded_roles: !self.capi.recorded_roles.is_empty(),
            history: self.capi.history.clone(),
            differences: self.controller.live.as_ref().map(|live| self.differences(live)).unwrap_or_default(),
            bootstrap_hash: (!self.spec.deleting).then(|| self.join_token.to_string()),
            replicas_writer: fresh.owners.then(|| "gitops".to_owned()),
            operations: self.operations(),
            offerings: self.offerings(),
            unavailable: self.controller.region.unavailable.clone(),
            quota,
            reservations: self.market.has_group.then(|| Ok(self.azure.reservations())),
            owned: fresh.owned.map(|_| self.owned()),
            spare_steps: 4,
        }
    }
}

impl Environment for World {
    type Error = Interrupted;

    fn now(&self) -> Timestamp {
        self.now
    }

    fn is_deleting(&self) -> bool {
        self.spec.deleting
    }

    fn timeouts(&self) -> Timeouts {
        self.spec.timeouts
    }

    fn has_spare_reads(&self) -> bool {
        true
    }

    fn operations(&self) -> Vec<Operation> {
        self.capi.tokens.iter().map(|token| token.operation).collect()
    }

    async fn poll(&mut self, operation: Operation) -> Outcome {
        self.azure.polls += 1;
        self.poll_token(operation)
    }

    async fn list(&mut self) -> Result<Listing, Error> {
        self.azure.read_error()?;
        self.azure.listings += 1;
        let first = self.azure.hidden.map_or(self.now, |(first, _)| first);
        self.azure.hidden = self.azure.hides_vms().then_some((first, self.now));
        let set = self.azure.set.clone().filter(|_| !matches!(self.azure.lie, Some((Lie::NoGroup, _))));
        (self.controller.live, self.controller.has_listed) = (set.clone(), true);
        let listed = self.azure.vms.iter().filter(|vm| vm.listed_from <= self.now && !self.azure.hides_vms());
        let mut instances: Vec<Instance> = listed.map(|vm| self.instance(vm)).collect();
        // As the pages of a listing shift, it can skip an instance that earlier ones have shown.
        let skipped = self.rng.random_range(0..20);
        if self.azure.reads_lag && instances.get(skipped).is_some_and(|it| self.capi.provider_ids.contains(&it.id)) {
            instances.remove(skipped);
        }
        Ok(set.map_or(Listing::Absent, |set| Listing::Found(self.scale_set(&set, instances.len()).into(), instances)))
    }

    async fn read_instances(&mut self, ids: &[String]) -> Vec<Result<Option<Instance>, Error>> {
        self.require(ids.len() <= MAX_SINGLE_READS, "a pass reads a bounded number of instances");
        self.azure.single_reads.extend_from_slice(ids);
        let read = |id: &String| match self.azure.fault {
            Some(Fault::ReadOf(failing)) if failing.to_string() == *id => Err(error(Class::Transient, "ReadFailed")),
            _ if self.azure.hides_vms() => Ok(None),
            _ => self.azure.read_error().map(|()| self.azure.vm(id).map(|vm| self.instance(vm))),
        };
        ids.iter().map(read).collect()
    }

    fn forget_quota(&mut self) {
        self.controller.forget_quota();
    }

    async fn objects(&mut self) -> Result<Objects, Interrupted> {
        Ok(self.read_objects(false))
    }

    async fn resolve(&mut self, standing: Option<Error>) -> Option<Error> {
        let standing = standing.filter(|_| !self.spec.deleting);
        self.controller.lookup_stands = standing.is_some();
        self.azure.lookups += u32::from(standing.is_none());
        standing.or_else(|| (self.spec.template == Template::Unknown).then(|| error(Class::Transient, "LookupFailed")))
    }

    async fn observe(&mut self, fresh: Freshness) -> Result<Input, Interrupted> {
        Ok(self.input(fresh))
    }

    async fn commit(&mut self, plan: &Plan) -> Result<(), Interrupted> {
        self.controller.region.commit(plan, "pool", self.now);
        if plan.commit == Commit::Record && self.capi.history != plan.history {
            self.stay_alive()?;
            self.capi.history = plan.history.clone();
        }
        Ok(())
    }

    /// Steps that run side by side may land in any order. This one is the furthest from the planned.
    async fn execute(&mut self, steps: &[Step], inventory: &Inventory) -> Vec<Result<Outcome, Interrupted>> {
        let mut outcomes: Vec<_> = steps.iter().rev().map(|step| self.carry_out(step, inventory)).collect();
        outcomes.reverse();
        outcomes
    }
}
