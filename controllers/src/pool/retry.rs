use std::time::Instant;

use capvmss_services::arm::{Class, Error};

use crate::runtime::backoff;

/// Losing a race to another writer is routine, unless it keeps happening.
const CONFLICTS_BEFORE_REPORT: u32 = 4;

/// Backs off one kind of call, while the pool's other work goes on.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    last: Option<(Error, Instant)>,
}

impl Retry {
    pub fn failed(&mut self, error: Error) {
        self.failures = self.failures.saturating_add(1);
        let until = Instant::now() + backoff(Some(&error), self.failures);
        self.last = Some((error, until));
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// When the call may be made again, if that is still to come.
    pub fn blocked_until(&self) -> Option<Instant> {
        self.last.as_ref().map(|(_, until)| *until).filter(|until| Instant::now() < *until)
    }

    pub fn error(&self) -> Option<&Error> {
        self.last.as_ref().map(|(error, _)| error)
    }

    pub fn error_to_report(&self) -> Option<&Error> {
        self.error().filter(|error| error.class != Class::Conflict || self.failures >= CONFLICTS_BEFORE_REPORT)
    }
}
