//! The life of one placed instance: which job it needs, and which call comes next in that job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use capvmss_api::azure::Error;
use capvmss_api::conditions::reason;
use capvmss_api::launch::{Launch, Stage};
use jiff::Timestamp;

use crate::backoff::{Backoff, after};
use crate::pool::instance::{Member, Phase, VmState};
use crate::pool::refresh::BUSY_INTERVAL;
use crate::pool::{Planner, PoolMachine, Step, Template, VmCall, Wait};

/// A pass makes no more calls, so that what it learns reaches the next ones, and other work gets its turn.
const MAX_CALLS: usize = 25;
const BUDGET_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Create,
    /// Give up an attempt without asking Azure.
    CallOff,
    UpdateTags,
    AddExtensions,
    /// Remove what an abandoned attempt has made.
    CleanUp,
    /// Remove a drained instance.
    Delete,
    /// Remove what a VM that is gone has left behind.
    DeleteRemains,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Task {
    pub job: Job,
    pub since: Timestamp,
    pub state: State,
    /// `None` while the task waits for something other than time.
    pub due: Option<Timestamp>,
    pub backoff: Backoff,
    /// Its failures are not the pool's.
    pub is_trial: bool,
    pub pace: Pace,
    /// The interval of polls that Azure last asked for.
    pub retry_after: Duration,
}

/// When the operation on a VM is polled. To save calls, only one VM of a batch with the same job and offering leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// As often as Azure allows, so that a refusal is heard early. The last of a batch leads, as stock runs out on it.
    Leads,
    /// No sooner than the job can be expected to have ended, if that is known.
    Follows { not_before: Option<Timestamp> },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    /// The job's usual call comes next.
    Working,
    /// The launch has met this error, and a read is to show whether it has a VM all the same.
    Checking {
        error: Error,
        is_about_vm: bool,
    },
    /// A read has shown that the abandoned attempt has no VM that could boot, and so this call may go ahead.
    Removing(VmCall),
    /// The job has ended, and this is to be stored.
    Saving(Launch),
    Done,
}

impl Task {
    pub fn unsaved(&self) -> Option<&Launch> {
        if let State::Saving(launch) = &self.state { Some(launch) } else { None }
    }

    /// Only a call to Azure waits for `held_until`.
    pub fn next_due(&self, held_until: Timestamp) -> Option<Timestamp> {
        self.due.map(|due| match (&self.state, self.pace) {
            (State::Saving(_) | State::Done, _) => due,
            (State::Working, Pace::Follows { not_before: Some(time) }) => due.max(held_until).max(time),
            _ => due.max(held_until),
        })
    }
}

impl<'a> Planner<'a> {
    /// `drained` are the instances whose deletion is to start.
    pub(super) fn run_tasks(&mut self, drained: &[String]) {
        let (mut tasks, mut calls, mut saves, mut releases) = (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
        let with_job = |member: &'a Member| {
            let pool_machine = member.pool_machine.as_ref().filter(|it| !it.is_paused)?;
            Some((member, pool_machine, self.job(member, pool_machine, drained)?))
        };
        let jobs = Vec::from_iter(self.members.iter().filter_map(with_job));
        let leaders = self.leaders(jobs.iter().map(|(member, _, job)| (*member, *job)));
        for (member, pool_machine, job) in jobs {
            let mut task = self.task(job, member, pool_machine);
            task.pace = if leaders.contains(&member.id) { Pace::Leads } else { self.pace(&task, member, pool_machine) };
            let id = member.id.clone();
            match &task.state {
                State::Saving(launch) => saves.push((id, launch.clone())),
                State::Done => {
                    task.due = None;
                    releases.extend((job == Job::CleanUp || member.is_released(self.spec.deleting)).then_some(id));
                }
                _ if task.next_due(self.last.launches.held_until).is_some_and(|due| due > self.now) => {}
                _ => match self.next_call(&task, member, pool_machine) {
                    Some(call) => calls.push(((job == Job::CleanUp, task.due), Step::Vm { id, call })),
                    None => task.due = Some(after(self.now, BUSY_INTERVAL)),
                },
            }
            tasks.insert(member.id.clone(), task);
        }
        let busy_with = |jobs: &[Job]| {
            let unfinished = tasks.iter().filter(|(_, task): &(_, &Task)| jobs.contains(&task.job));
            unfinished.map(|(id, _)| String::clone(id)).collect()
        };
        self.wait_for(busy_with(&[Job::AddExtensions, Job::UpdateTags]), Wait::Extending);
        self.wait_for(busy_with(&[Job::CleanUp]), Wait::CleaningUp);
        self.plan.memory.launches.tasks = tasks;
        self.save_launches(saves);
        self.plan.steps.extend(releases.into_iter().map(Step::DeletePoolMachine));

        // The longest overdue first, cleaning up last, and only as many as the request budget allows.
        calls.sort_by_key(|(rank, _)| *rank);
        if self.input.spare_steps < calls.len().min(MAX_CALLS) {
            self.plan.memory.launches.held_until = after(self.now, BUDGET_PAUSE);
        }
        self.plan.steps.extend(calls.into_iter().take(self.input.spare_steps.min(MAX_CALLS)).map(|(_, step)| step));
    }

    /// The last instance of each batch that starts with this plan.
    fn leaders(&self, jobs: impl Iterator<Item = (&'a Member, Job)>) -> BTreeSet<&'a String> {
        let new = jobs.filter(|(member, job)| self.last.launches.tasks.get(&member.id).is_none_or(|it| it.job != *job));
        BTreeMap::from_iter(new.map(|(member, job)| ((job, &member.offering), &member.id))).into_values().collect()
    }

    /// A follower stops waiting if it has no operation on its VM, or if Azure has refused its offering to another.
    fn pace(&self, task: &Task, member: &Member, pool_machine: &PoolMachine) -> Pace {
        let is_refused = || task.job == Job::Create && !self.capacity.is_available(&member.offering, self.now);
        match task.pace {
            Pace::Follows { .. } if !pool_machine.has_vm_operation || is_refused() => {
                Pace::Follows { not_before: None }
            }
            pace => pace,
        }
    }

    fn job(&self, member: &Member, pool_machine: &PoolMachine, drained: &[String]) -> Option<Job> {
        let is_being_deleted = self.last.launches.deleting_since(&member.id).is_some();
        match member.phase {
            Phase::Abandoned => Some(Job::CleanUp),
            Phase::Launching => match pool_machine.stage()? {
                Stage::Creating if !self.spec.deleting => Some(Job::Create),
                Stage::Creating => Some(Job::CallOff),
                _ => self.inventory.is_gone(&member.id).then_some(Job::CallOff),
            },
            _ if is_being_deleted || drained.contains(&member.id) => Some(Job::Delete),
            // The delete was ours, from before a restart.
            Phase::Deleting { .. } if pool_machine.has_vm_operation && member.needs_no_drain() => Some(Job::Delete),
            Phase::Gone => member.is_released(self.spec.deleting).then_some(Job::DeleteRemains),
            // An outdated instance is replaced instead, and an unhealthy one is repaired.
            _ if !member.is_staying() || pool_machine.is_leaving() || !self.is_desired(member) => None,
            _ if member.state != VmState::Fine && !member.is_ready() && !pool_machine.has_operation => None,
            _ if pool_machine.launch()?.tags != self.spec.tags => Some(Job::UpdateTags),
            phase => (phase == Phase::Extending).then_some(Job::AddExtensions),
        }
    }

    /// The task that is under way, or a new one if the job has changed.
    fn task(&self, job: Job, member: &Member, pool_machine: &PoolMachine) -> Task {
        let new = Task {
            job,
            since: self.now,
            state: State::Working,
            due: Some(self.now),
            backoff: Backoff::default(),
            is_trial: false,
            retry_after: Duration::ZERO,
            pace: Pace::Follows { not_before: None },
        };
        let mut task = self.last.launches.tasks.get(&member.id).filter(|task| task.job == job).cloned().unwrap_or(new);
        task.is_trial = member.is_trial;
        // The pool machines are copies then, and name another pool's disks.
        if self.last.set_is_foreign && [Job::CleanUp, Job::DeleteRemains].contains(&job) {
            task.state = State::Done;
        }
        let Some(launch) = pool_machine.launch().filter(|_| task.state == State::Working) else { return task };
        let writes_tags = job == Job::UpdateTags || (job == Job::Create && !pool_machine.has_vm_operation);
        if job == Job::CallOff {
            task.state = State::Saving(Launch { stage: Stage::Abandoned, ..launch.clone() });
        } else if writes_tags && !launch.tags.is_empty() && launch.tags != self.spec.tags {
            // The hash goes before other tags are written, or an edit that is then undone would leave those in place.
            task.state = State::Saving(Launch { tags: String::new(), ..launch.clone() });
        }
        task
    }

    fn next_call(&self, task: &Task, member: &Member, pool_machine: &PoolMachine) -> Option<VmCall> {
        Some(match (&task.state, task.job) {
            (State::Checking { .. }, _) => VmCall::Read,
            (State::Removing(call), _) => *call,
            (_, Job::Create) if pool_machine.has_vm_operation => VmCall::Follow,
            // Only a spec that is refused calls a launch off. A failed lookup says nothing against it.
            (_, Job::Create) if self.spec.template == Template::Unknown => return None,
            // Another launch may have shown by now that there is no point in asking for this offering.
            (_, Job::Create) if self.is_desired(member) && self.capacity.is_available(&member.offering, self.now) => {
                VmCall::Create
            }
            (_, Job::Create) => VmCall::Follow,
            // The attempt may have been given up on a read that lagged, and have a running VM after all.
            (_, Job::CleanUp) if !self.spec.deleting => VmCall::Read,
            (_, Job::CleanUp | Job::Delete) => VmCall::Delete,
            (_, Job::DeleteRemains) => VmCall::DeleteRemains,
            (_, Job::UpdateTags) => VmCall::UpdateTags,
            (_, Job::AddExtensions) => VmCall::AddExtensions,
            (_, Job::CallOff) => return None,
        })
    }

    /// Whether the spec can be used, and still asks for such an instance.
    fn is_desired(&self, member: &Member) -> bool {
        self.spec.revision().is_some() && member.is_current()
    }

    fn save_launches(&mut self, saves: Vec<(String, Launch)>) {
        let mut failed = BTreeMap::new();
        for (id, launch) in saves {
            if let Some(failure) = launch.failure.clone().filter(|_| launch.stage == Stage::Abandoned) {
                failed.entry((launch.offering.to_string(), launch.replaces.is_some())).or_insert((0, failure)).0 += 1;
            }
            self.step(Step::SaveLaunch { id, launch });
        }
        for ((offering, is_return), (count, failure)) in failed {
            let note = format!("Gave up {count} launches of {offering}: {}: {}", failure.code, failure.message);
            let reason = if is_return { reason::RETURN_FAILED } else { "LaunchFailed" };
            self.step(Step::Event { is_warning: !is_return, reason, note });
        }
    }
}
