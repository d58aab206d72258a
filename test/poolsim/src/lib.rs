//! An Azure and a Cluster API in memory, which know the truth about one pool, around the provider's real loop.
#![allow(clippy::unwrap_used, reason = "a simulation that is out of order is a failed test")]

mod azure;
mod cluster_api;
mod environment;
mod gate;
mod market;
mod placed;
mod roles;
mod rules;

use std::ops::Range;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use azure::{Azure, Vm};
pub use azure::{Fault, Lie, State};
use capvmss_planner::backoff::between;
use capvmss_planner::pool::*;
use cluster_api::{Backup, ClusterApi};
use environment::{Controller, Interrupted};
use jiff::Timestamp;
pub use market::{GROUP, Market};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub const KINDS: [Kind; 3] = [Kind::Uniform, Kind::Flexible, Kind::Placed];
/// A placed pool's choice, the best first. Any other pool has the first, or the second at the revision [`BIGGER`].
pub const SIZES: [&str; 3] = ["small", "medium", "large"];
pub const BIGGER: &str = "bigger";
/// Instances of this revision never join.
pub const BROKEN: &str = "broken";
const TICK: Duration = Duration::from_secs(2);
/// More passes than this in one tick are a busy loop.
const MAX_PASSES: usize = 60;

pub struct World {
    pub now: Timestamp,
    pub spec: Spec,
    /// Why the user's last edit is refused, while `spec` stands in for it.
    pub refusal: Option<(String, String)>,
    /// The role of the set's system-assigned identity. Without one, the set is made without such an identity.
    pub role: Option<&'static str>,
    /// The sizes that a placed pool's spec allows.
    pub sizes: Vec<&'static str>,
    pub market: Market,
    pub zones: Vec<&'static str>,
    pub join_token: u32,
    /// Whether the spec's calendar is open, as the test has worked that out by itself.
    pub is_window_open: fn(Timestamp) -> bool,
    /// The size that the set was made with, and all that an external autoscaler has added.
    pub autoscalers_size: u32,
    pub azure: Azure,
    pub capi: ClusterApi,
    pub controller: Controller,
    /// Each step that was carried out, but for Events, the role and the settings of Machines.
    pub steps: Vec<(Timestamp, Step)>,
    /// That of the last pass which had one.
    pub plan: Plan,
    pub readiness: Readiness,
    /// Nothing has failed, lagged or been changed behind the provider's back.
    pub is_calm: bool,
    /// Off for a pool that may rightly be settled while it differs from its spec.
    pub judges_silence: bool,
    /// The first rule that was broken.
    pub broken_rule: Option<String>,
    backup: Backup,
    rng: SmallRng,
}

impl World {
    pub fn new(kind: Kind, replicas: u32, max_surge: u32, max_unavailable: u32, seed: u64) -> Self {
        let timeouts = Timeouts {
            repair_grace: Duration::from_mins(5),
            confirmation: Duration::from_secs(10),
            join: Duration::from_mins(20),
            operation: Duration::from_mins(30),
            longest_block: Duration::from_mins(10),
            sweep_grace: Duration::from_mins(15),
            resync: Duration::from_mins(10),
            ..Timeouts::fixed()
        };
        let (name, replicas) = ("pool".to_owned(), Some(replicas));
        let mut world = Self {
            now: Timestamp::constant(1_800_000_000, 0),
            spec: Spec {
                name,
                kind,
                replicas,
                max_surge,
                max_unavailable,
                timeouts,
                tags: "0".into(),
                ..Spec::default()
            },
            refusal: None,
            role: None,
            sizes: SIZES.to_vec(),
            market: Market::default(),
            zones: vec!["1", "2", "3"],
            join_token: 0,
            is_window_open: |_| true,
            autoscalers_size: 0,
            azure: Azure::default(),
            capi: ClusterApi::default(),
            controller: Controller::default(),
            steps: Vec::new(),
            plan: Plan::default(),
            readiness: Readiness::NoModel,
            is_calm: true,
            judges_silence: true,
            broken_rule: None,
            backup: Backup::default(),
            rng: SmallRng::seed_from_u64(seed),
        };
        world.roll_to("first");
        world
    }

    pub fn settled(kind: Kind, replicas: u32, max_surge: u32, max_unavailable: u32) -> Self {
        let mut world = Self::new(kind, replicas, max_surge, max_unavailable, 0);
        world.settle();
        world.steps.clear();
        world
    }

    pub fn roll_to(&mut self, revision: &str) {
        let model = Model { revision: revision.into(), has_extensions: revision == BIGGER, ..Model::default() };
        self.spec.template = Template::Usable(model);
    }

    pub fn delete_pool(&mut self) {
        (self.spec.deleting, self.spec.replicas, self.spec.template) = (true, None, Template::Unusable);
    }

    pub fn restart(&mut self) {
        self.controller = Controller::default();
        self.controller.memory = Memory::resume(&self.capi.clocks);
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.restart();
        if std::mem::replace(&mut self.capi.is_paused, is_paused) && !is_paused {
            self.controller.memory.note_end_of_pause(self.now);
        }
    }

    /// Lets time pass until `is_done`, and returns whether that came within `limit` and with every rule kept.
    pub fn advance(&mut self, limit: Duration, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.now + limit;
        while self.now < end && self.broken_rule.is_none() {
            self.now += TICK;
            self.tick_azure();
            self.tick_cluster_api();
            let passes = (0..MAX_PASSES).take_while(|_| self.pass_if_due()).count();
            self.require(passes < MAX_PASSES, "the loop does not spin");
            if is_done(self) {
                return self.broken_rule.is_none();
            }
        }
        false
    }

    /// Lets this much time pass, and leaps over the stretches in which nothing can happen.
    pub fn live(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end && self.advance(between(self.now, end), |world| world.is_idle()) {
            let wake = if self.capi.pool_is_gone || self.capi.is_paused { end } else { self.controller.due.min(end) };
            let ticks = between(self.now, wake).as_secs() / TICK.as_secs();
            let until = self.now + TICK * ticks.saturating_sub(1) as u32;
            self.judge_sleep(until);
            self.now = until;
        }
    }

    /// Whether only the controller's own timer can change anything.
    fn is_idle(&self) -> bool {
        let is_steady = |vm: &Vm| {
            let is_joining = vm.state == State::Running && vm.node.is_none() && vm.model.revision != BROKEN;
            ![State::Creating, State::Deleting].contains(&vm.state)
                && !is_joining
                && vm.joins_at + self.spec.min_ready < self.now
        };
        let has_live_machine = |it: &PoolMachine| it.machine.as_ref().is_some_and(|it| it.phase == MachinePhase::Live);
        self.azure.vms.iter().all(is_steady)
            && self.azure.set.as_ref().is_none_or(|set| !set.is_deleting)
            && self.capi.pool_machines.values().all(has_live_machine)
            && (self.capi.strays.is_empty() && self.azure.lie.is_none())
            && (self.capi.pool_is_gone || self.capi.is_paused || !self.controller.has_news(self))
    }

    #[track_caller]
    pub fn run(&mut self, minutes: u64) -> &Plan {
        self.advance(Duration::from_mins(minutes), |_| false);
        assert_eq!(self.broken_rule, None);
        &self.plan
    }

    #[track_caller]
    pub fn run_until(&mut self, is_done: impl FnMut(&mut Self) -> bool) {
        assert!(self.advance(Duration::from_hours(6), is_done), "{}", self.describe());
    }

    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until(|world| world.is_settled());
    }

    pub fn is_settled(&self) -> bool {
        (self.plan.is_settled() || self.capi.pool_is_gone) && self.is_as_wanted()
    }

    /// The instances that are not on their way out.
    pub fn ids(&self) -> Vec<&str> {
        self.staying().map(|vm| vm.id.as_str()).collect()
    }

    pub fn machine(&mut self, id: &str) -> &mut Machine {
        self.capi.pool_machines.get_mut(id).unwrap().machine.as_mut().unwrap()
    }

    pub fn writes(&self) -> impl Iterator<Item = (Timestamp, &SetWrite)> {
        self.steps.iter().filter_map(|(at, step)| if let Step::Set(write) = step { Some((*at, write)) } else { None })
    }

    pub fn describe(&self) -> String {
        let (rule, waits, set) = (&self.broken_rule, &self.plan.waits, &self.azure.set);
        let spec = format!("{:?} of {:?}", self.spec.replicas, self.spec.revision());
        let mut lines = vec![format!("at {}: {rule:?}; {spec}; {waits:?}\n{set:?}", self.now.strftime("%T"))];
        for Vm { id, vm_id, model, zone, state, node, .. } in &self.azure.vms {
            lines.push(format!("VM {id} {vm_id} {} {} {zone:?} {state:?} {node:?}", model.revision, model.size));
        }
        for (id, object @ PoolMachine { vm_id, revision, is_marked, .. }) in &self.capi.pool_machines {
            let machine = object.machine.as_ref().map(|machine| (machine.phase, machine.node));
            lines
                .push(format!("pool machine {id} {vm_id:?} {revision:?} {:?} {machine:?} {is_marked}", object.stage()));
        }
        for (time, step) in &self.steps[self.steps.len().saturating_sub(15)..] {
            lines.push(format!("{} {:.110}", time.strftime("%T"), format!("{step:?}")));
        }
        lines.join("\n")
    }

    /// Does what the worker and the controller do around the loop. Returns whether a pass was due.
    fn pass_if_due(&mut self) -> bool {
        if self.capi.pool_is_gone || self.capi.is_paused || !self.controller.is_due(self) {
            return false;
        }
        let (mut memory, stored_tokens) = (std::mem::take(&mut self.controller.memory), self.capi.tokens.clone());
        self.begin_pass();
        let outcome = {
            let pass = pin!(reconcile(self, &mut memory));
            let Poll::Ready(outcome) = pass.poll(&mut Context::from_waker(Waker::noop())) else { unreachable!() };
            outcome
        };
        if self.controller.calls_until_crash == Some(0) {
            self.capi.tokens = stored_tokens;
            self.restart();
            return true;
        }
        self.controller.due = match outcome {
            Ok(pass) => {
                self.write_provider_ids(memory.inventory());
                self.capi.pool_is_gone = pass.is_finished;
                self.capi.set_has_existed |= memory.inventory().set.is_some();
                let report = pass.report(&memory);
                report.update_pool(&mut self.capi.status);
                self.readiness = report.readiness();
                self.judge_pass(&pass, &memory);
                self.plan = pass.plan;
                self.now + if pass.failure.is_some() { TICK } else { pass.requeue_after }
            }
            Err(Interrupted(retry_after)) => self.now + retry_after,
        };
        self.capi.clocks = memory.clocks();
        self.controller.memory = memory;
        true
    }

    /// A time that is between so many seconds from now.
    fn soon(&mut self, seconds: Range<u64>) -> Timestamp {
        self.now + Duration::from_secs(self.rng.random_range(seconds))
    }
}
