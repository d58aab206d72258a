//! Decides what the outcome of a call means for a placed instance.

use std::time::Duration;

use capvmss_api::azure::{Class, Error, Instance};
use capvmss_api::conditions::reason;
use capvmss_api::launch::{Failure, Launch, Stage};
use jiff::Timestamp;

use super::tasks::{Job, Pace, State, Task};
use crate::backoff::{Backoff, after, between};
use crate::placement::blames_offering;
use crate::pool::refresh::BUSY_INTERVAL;
use crate::pool::{Input, Memory, Outcome, PoolMachine, Step, VmCall, first_poll};

/// How often a passing fault is retried before an attempt that has no VM is given up.
const MAX_TRIES: u32 = 5;
/// Azure keeps a NIC for three minutes for a VM that it has refused.
const MAX_RESERVATION_PAUSE: Duration = Duration::from_mins(1);

/// `outcome` is `None` for a step that was not carried out.
pub fn record(memory: &mut Memory, input: &Input, step: &Step, outcome: Option<Outcome>, now: Timestamp) {
    match (step, outcome) {
        (Step::Sweep(_), outcome) => {
            memory.quota_is_stale = true;
            memory.launches.sweep.record(outcome, now);
        }
        (Step::SaveLaunch { id, launch }, Some(_)) => {
            // The next plan gives the instance its next job.
            let was_launching =
                memory.launches.tasks.remove(id).is_some_and(|it| [Job::Create, Job::CleanUp].contains(&it.job));
            memory.quota_is_stale |= launch.stage == Stage::Abandoned;
            if was_launching && launch.has_vm() {
                memory.inventory_mut().note_created(id);
                memory.refresh.is_outdated = true;
            }
        }
        (Step::Vm { id, call }, outcome) => {
            let Some((mut task, pool_machine)) =
                memory.launches.tasks.remove(id).zip(input.objects.pool_machines.get(id))
            else {
                return;
            };
            let mut recorder = Recorder { memory, input, id, pool_machine, task: &mut task, now };
            recorder.record(*call, outcome.unwrap_or(Outcome::Pending(BUSY_INTERVAL)));
            memory.launches.tasks.insert(id.clone(), task);
        }
        _ => {}
    }
}

struct Recorder<'a> {
    memory: &'a mut Memory,
    input: &'a Input,
    id: &'a str,
    pool_machine: &'a PoolMachine,
    task: &'a mut Task,
    now: Timestamp,
}

impl Recorder<'_> {
    fn record(&mut self, call: VmCall, outcome: Outcome) {
        match (self.task.job, outcome) {
            (Job::Create, outcome) => self.record_launch(outcome),
            (_, Outcome::Pending(pause)) => self.poll_later(pause),
            (_, Outcome::Failed { error, .. }) => {
                // A VM that was not there may have appeared since.
                self.task.state = State::Working;
                self.memory.refresh.is_outdated |= error.code == reason::VM_NOT_FOUND || error.class == Class::NotFound;
                match error.code.as_str() {
                    "NicReservedForAnotherVm" => {
                        self.wait(between(self.task.since, self.now).clamp(BUSY_INTERVAL, MAX_RESERVATION_PAUSE));
                    }
                    _ => self.retry(error),
                }
            }
            (Job::CleanUp, outcome) if call == VmCall::Read => match own_vm(outcome) {
                None => self.go_on(State::Removing(VmCall::DeleteRemains)),
                Some(vm) if vm.is_deleting() || (vm.has_failed() && !vm.is_powered()) => {
                    self.go_on(State::Removing(VmCall::Delete));
                }
                Some(_) => self.created(None),
            },
            (Job::UpdateTags, _) => {
                let tags = self.input.spec.tags.clone();
                self.save(|launch| launch.tags = tags);
            }
            (Job::AddExtensions, _) => self.save(|launch| launch.stage = Stage::Complete),
            (job, _) => {
                if job == Job::Delete {
                    self.note_duration();
                    self.memory.inventory_mut().note_deleted(self.id, self.now);
                    self.memory.refresh.is_outdated = true;
                }
                self.memory.quota_is_stale = true;
                self.task.backoff = Backoff::default();
                self.go_on(State::Done);
            }
        }
    }

    fn record_launch(&mut self, outcome: Outcome) {
        let started = self.pool_machine.launch().map_or(self.now, |launch| launch.started);
        let is_overdue = between(started, self.now) > self.input.spec.timeouts.join;
        let timeout =
            || Error::new(Class::Transient, reason::LAUNCH_TIMED_OUT, "Azure has not finished the instance in time");
        let has_tries_left = self.task.backoff.failures() + 1 < MAX_TRIES;
        match (self.task.state.clone(), outcome) {
            (State::Checking { .. }, Outcome::Failed { error, .. }) => self.retry(error),
            (State::Checking { error, is_about_vm }, outcome) => {
                // A backend pool can vanish along with its Service.
                let may_pass = [Class::Transient, Class::Conflict, Class::Authentication].contains(&error.class)
                    || error.code == "InvalidResourceReference";
                self.task.state = State::Working;
                match own_vm(outcome) {
                    Some(vm) if vm.has_failed() || vm.is_in_state("Succeeded") => self.note_vm_state(&vm, Some(error)),
                    // A VM that is still being made gets a Machine, so that repair replaces it.
                    Some(_) if is_overdue => self.created(Some(&timeout())),
                    Some(_) => self.wait(BUSY_INTERVAL),
                    None if may_pass && has_tries_left && !is_overdue => self.retry(error),
                    None => self.abandon(Some(&error), is_about_vm),
                }
            }
            (_, Outcome::Pending(_)) if is_overdue => {
                self.go_on(State::Checking { error: timeout(), is_about_vm: false })
            }
            (_, Outcome::Pending(pause)) => self.poll_later(pause),
            (_, Outcome::Found(vm)) => self.note_vm_state(&vm, None),
            (_, Outcome::Failed { error, is_running, .. }) if is_running || error.class == Class::Throttled => {
                self.retry(error)
            }
            (_, Outcome::Failed { error, is_about_vm, .. }) => self.go_on(State::Checking { error, is_about_vm }),
            // The read may lag behind the operation that made the VM.
            _ if self.pool_machine.has_vm_operation && has_tries_left => {
                self.task.backoff.fail(Error::new(Class::Conflict, reason::VM_NOT_FOUND, "is not shown yet"), self.now);
                self.wait(BUSY_INTERVAL);
            }
            _ => self.abandon(None, false),
        }
    }

    /// Only a VM that never got a host is sure not to become a Node. Any other gets a Machine, and so a drain.
    fn note_vm_state(&mut self, vm: &Instance, reported: Option<Error>) {
        let causes: Vec<&Error> = reported.iter().chain(vm.trouble.as_deref()).filter(|_| vm.has_failed()).collect();
        match causes.iter().find(|cause| blames_offering(&Failure::new(cause, self.now))) {
            Some(shortage) if !vm.is_powered() => self.abandon(Some(shortage), true),
            _ => self.created(causes.first().copied()),
        }
    }

    fn created(&mut self, error: Option<&Error>) {
        if let Some(launch) = self.pool_machine.launch().filter(|_| error.is_none()) {
            self.memory.launches.failures.note_succeeded(&launch.offering.size);
            self.note_duration();
        }
        let model = self.input.spec.model().filter(|it| Some(&it.revision) == self.pool_machine.revision.as_ref());
        let stage = if model.is_some_and(|model| !model.has_extensions) { Stage::Complete } else { Stage::Extending };
        self.end_launch(stage, error);
    }

    fn abandon(&mut self, error: Option<&Error>, is_about_vm: bool) {
        if let Some((launch, error)) = self.pool_machine.launch().zip(error).filter(|_| !self.task.is_trial) {
            self.memory.launches.failures.note_failed(&launch.offering.size, error, is_about_vm, self.now);
        }
        // The next launches may fail too, and sooner than they would succeed.
        self.memory.launches.took.remove(&Job::Create);
        self.end_launch(Stage::Abandoned, error);
    }

    fn end_launch(&mut self, stage: Stage, error: Option<&Error>) {
        let failure = error.map(|error| Failure::new(error, self.now));
        self.save(|launch| (launch.stage, launch.failure) = (stage, failure));
    }

    fn save(&mut self, change: impl FnOnce(&mut Launch)) {
        let Some(mut launch) = self.pool_machine.launch().cloned() else { return };
        change(&mut launch);
        self.task.backoff = Backoff::default();
        self.go_on(State::Saving(launch));
    }

    fn go_on(&mut self, state: State) {
        (self.task.state, self.task.due) = (state, Some(self.now));
    }

    /// The job ended some time before the poll that saw it. Counting that time too would make each wait longer than
    /// the last, so one interval is taken off.
    fn note_duration(&mut self) {
        let took = between(self.task.since, self.now).saturating_sub(self.task.retry_after);
        self.memory.launches.took.insert(self.task.job, took);
    }

    fn poll_later(&mut self, retry_after: Duration) {
        self.task.retry_after = retry_after;
        if let Pace::Follows { not_before } = &mut self.task.pace {
            let took = self.memory.launches.took.get(&self.task.job);
            *not_before = took.map(|took| after(self.task.since, first_poll(*took, retry_after)));
        }
        self.wait(retry_after);
    }

    fn wait(&mut self, pause: Duration) {
        self.task.backoff.forgive();
        self.task.due = Some(after(self.now, pause));
    }

    fn retry(&mut self, error: Error) {
        let is_throttled = error.class == Class::Throttled;
        let due = self.task.backoff.fail(error, self.now);
        self.task.due = Some(due);
        if is_throttled {
            self.memory.launches.held_until = self.memory.launches.held_until.max(due);
        }
    }
}

fn own_vm(outcome: Outcome) -> Option<Box<Instance>> {
    if let Outcome::Found(vm) = outcome { Some(vm).filter(|vm| vm.has_our_owner_tag) } else { None }
}
