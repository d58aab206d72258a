//! Follows a pool's writes to Azure: when to poll each, and when a failed one may be sent again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use capvmss_planner::pool::{Action, Deletes, Plan, Spec, Wait};
use capvmss_services::arm::{Class, Error};
use capvmss_services::reconciler::Progress;
use capvmss_services::resources::scale_set::Work;

use super::PoolPass;
use super::retry::Retry;

const ALL_WORK: [Work; 2] = [Work::Set, Work::Instances];

#[derive(Default)]
pub struct Writes {
    lanes: HashMap<Work, Lane>,
    wish: Option<Spec>,
}

/// One kind of operation, of which one runs at a time.
#[derive(Default)]
struct Lane {
    next_poll: Option<Instant>,
    failures: Retry,
    /// Unknown for an operation that was resumed after a restart.
    sent: Option<Action>,
    succeeded: Option<Action>,
    /// A write that succeeds and is then wanted again changes nothing, and must not be sent in a loop.
    repeats: Retry,
}

/// What a round of polls has found.
#[derive(Default)]
pub struct Polled {
    pub any: bool,
    pub ended: bool,
    pub deleted_instances: Vec<String>,
}

impl Writes {
    pub async fn poll_if_due(&mut self, this: &PoolPass<'_>) -> Polled {
        let mut polled = Polled::default();
        for work in this.running_work() {
            let lane = self.lanes.entry(work).or_default();
            if lane.next_poll.is_some_and(|due| Instant::now() < due) {
                continue;
            }
            polled.any = true;
            match this.set.resume(&this.reconciler, work).await {
                Ok(Progress::Pending { retry_after }) => lane.next_poll = Some(Instant::now() + retry_after),
                Ok(Progress::Done(true)) => {
                    lane.failures.reset();
                    lane.succeeded = lane.sent.take();
                    if let Some(Action::DeleteInstances { ids }) = &lane.succeeded {
                        polled.deleted_instances.clone_from(ids);
                    }
                }
                Ok(Progress::Done(false)) => {}
                // Either the operation has failed, or its state could not be read and the token is still there.
                Err(error) => lane.failed(error),
            }
            polled.ended |= !this.running_work().contains(&work);
        }
        polled
    }

    /// Notes the outcome of sending a write. `Ok` says when to poll it, unless it is complete.
    pub fn sent(&mut self, action: &Action, outcome: Result<Option<Duration>, Error>) {
        let Some(work) = work_of(action) else { return };
        let lane = self.lanes.entry(work).or_default();
        match outcome {
            Ok(Some(retry_after)) => {
                (lane.sent, lane.next_poll) = (Some(action.clone()), Some(Instant::now() + retry_after))
            }
            Ok(None) => {
                lane.failures.reset();
                lane.succeeded = Some(action.clone());
            }
            Err(error) => lane.failed(error),
        }
    }

    /// Drops the writes that are backing off.
    pub fn hold_back(&mut self, wish: &Spec, plan: &mut Plan) {
        // An edit may be the fix for a failed write, so it is tried at once, unless Azure asked for a pause.
        if self.wish.replace(wish.clone()).is_some_and(|old| old != *wish)
            && let Some(lane) = self.lanes.get_mut(&Work::Set)
            && lane.failures.error().is_none_or(|error| error.class != Class::Throttled)
        {
            *lane = Lane { next_poll: lane.next_poll, ..Lane::default() };
        }
        let before = plan.actions.len();
        plan.actions.retain(|action| {
            let Some(lane) = work_of(action).and_then(|work| self.lanes.get_mut(&work)) else { return true };
            if lane.succeeded.take().as_ref() == Some(action) {
                let message = "Azure accepted a write that its reads do not show; a policy may be undoing it";
                lane.repeats.failed(Error::new(Class::Conflict, "ResourceStillDiffers", message));
            }
            lane.blocked_until().is_none()
        });
        if plan.actions.len() < before {
            plan.waits.push(Wait::Retry);
        }
    }

    /// Forgets the failures of writes that the pool no longer needs.
    pub fn tidy(&mut self, this: &PoolPass<'_>, plan: &Plan) {
        let needs_azure = |wait: &Wait| {
            matches!(wait, Wait::Retry | Wait::InstancesDeleting { .. } | Wait::SetBusy | Wait::CapacityUnclear { .. })
        };
        if this.running_work().is_empty()
            && !plan.actions.iter().any(Action::writes_to_azure)
            && !plan.waits.iter().any(needs_azure)
        {
            self.lanes.clear();
        }
    }

    pub fn instance_deletes(&self, this: &PoolPass<'_>) -> Deletes {
        match self.lanes.get(&Work::Instances).and_then(Lane::blocked_until) {
            _ if this.running_work().contains(&Work::Instances) => Deletes::Running,
            Some(_) => Deletes::BackingOff,
            None => Deletes::Idle,
        }
    }

    /// The failure of a write that the pool still needs.
    pub fn error(&self) -> Option<&Error> {
        ALL_WORK
            .iter()
            .filter_map(|work| self.lanes.get(work))
            .find_map(|lane| lane.failures.error_to_report().or(lane.repeats.error_to_report()))
    }

    /// When a poll or a retry is next due.
    pub fn next_due(&self, this: &PoolPass<'_>) -> Option<Instant> {
        let polls = this
            .running_work()
            .into_iter()
            .map(|work| self.lanes.get(&work).and_then(|lane| lane.next_poll).unwrap_or_else(Instant::now));
        polls.chain(self.lanes.values().filter_map(Lane::blocked_until)).min()
    }
}

impl Lane {
    fn failed(&mut self, error: Error) {
        self.failures.failed(error);
        self.next_poll = self.failures.blocked_until();
    }

    fn blocked_until(&self) -> Option<Instant> {
        self.failures.blocked_until().max(self.repeats.blocked_until())
    }
}

impl PoolPass<'_> {
    /// The kinds of operation for which the pool holds a resume token.
    pub fn running_work(&self) -> Vec<Work> {
        ALL_WORK.into_iter().filter(|work| self.set.is_running(&self.reconciler, *work)).collect()
    }
}

fn work_of(action: &Action) -> Option<Work> {
    match action {
        Action::DeleteInstances { .. } => Some(Work::Instances),
        action => action.writes_to_azure().then_some(Work::Set),
    }
}
