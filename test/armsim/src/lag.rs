//! Reads that show the resources as they were a while ago.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{
    error::ArmResult,
    faults::FaultId,
    message::{Reply, Request},
    world::{Resources, World},
};

/// The states that one fault may still show, oldest first, each with the time at which it began.
pub struct History {
    fault: FaultId,
    /// Without one, reads stay at the moment when the fault was added.
    delay: Option<Duration>,
    states: VecDeque<(Instant, Resources)>,
    revision: u64,
}

impl World {
    pub fn begin_history(&mut self, fault: FaultId, delay: Option<Duration>) {
        let states = VecDeque::from([(Instant::now(), self.snapshot())]);
        self.histories.push(History { fault, delay, states, revision: self.revision });
    }

    pub fn update_histories(&mut self) {
        let mut histories = std::mem::take(&mut self.histories);
        histories.retain(|history| self.faults.can_fire(history.fault));
        for history in &mut histories {
            let Some(delay) = history.delay else { continue };
            if std::mem::replace(&mut history.revision, self.revision) != self.revision {
                history.states.push_back((Instant::now(), self.snapshot()));
            }
            while history.states.get(1).is_some_and(|(since, _)| since.elapsed() >= delay) {
                history.states.pop_front();
            }
        }
        self.histories = histories;
    }

    /// A fault counts a read only if the past gives it another answer, so that `fired` proves a stale one.
    pub fn dispatch_with_lag(&mut self, request: &Request) -> ArmResult<Reply> {
        self.update_histories();
        let is_poll = request.path.to_ascii_lowercase().contains("/operationstatuses/");
        if request.method != "GET" || is_poll {
            return self.dispatch(request);
        }
        for at in 0..self.histories.len() {
            let fault = self.histories[at].fault;
            if !self.faults.applies_to(fault, request) {
                continue;
            }
            let probe = Request { from_outside: true, ..request.clone() };
            let answer = |world: &mut World| world.dispatch(&probe).ok().map(|reply| reply.body);
            if self.in_the_past(at, answer) != answer(self) && self.faults.count(fault) {
                return self.in_the_past(at, |world| world.dispatch(request));
            }
        }
        self.dispatch(request)
    }

    fn in_the_past<T>(&mut self, history: usize, read: impl FnOnce(&mut World) -> T) -> T {
        let Some((since, mut past)) = self.histories[history].states.pop_front() else { return read(self) };
        self.swap_resources(&mut past);
        let result = read(self);
        self.swap_resources(&mut past);
        self.histories[history].states.push_front((since, past));
        result
    }
}
