//! Back-offs as data: how long to wait after a failure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use capvmss_api::azure::{Class, Error};
use jiff::Timestamp;

const LONGEST: Duration = Duration::from_mins(5);
const JITTER: f64 = 0.2;

/// The failures in a row of one kind of call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backoff {
    failures: u32,
    /// The last failure, and the end of the wait that it began.
    last: Option<(Box<Error>, Timestamp)>,
    is_forgiven: bool,
}

impl Backoff {
    pub fn fail(&mut self, error: Error, now: Timestamp) -> Timestamp {
        // One passing fault on each of several resources must not add up to a long wait.
        let is_same = self.last.as_ref().is_some_and(|(last, _)| last.resource == error.resource);
        let failures = if is_same { self.failures.saturating_add(1) } else { 1 };
        let until = after(now, delay(Some(&error), failures, (now, &error.resource)));
        *self = Self { failures, last: Some((Box::new(error), until)), is_forgiven: false };
        until
    }

    /// Ends the wait and stops reporting the failure. The next failure still waits longer.
    pub fn forgive(&mut self) {
        self.is_forgiven = true;
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// When the call may be made again, if that is still to come.
    pub fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.last.as_ref().map(|(_, until)| *until).filter(|until| now < *until && !self.is_forgiven)
    }

    /// When to repeat a call that has failed. That is `now` once the wait is over.
    pub fn retry_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.error().map(|_| self.waits_until(now).unwrap_or(now))
    }

    pub fn error(&self) -> Option<&Error> {
        self.last.as_ref().map(|(error, _)| error.as_ref()).filter(|_| !self.is_forgiven)
    }

    pub fn error_to_report(&self) -> Option<&Error> {
        self.error().filter(|error| !is_routine(error, self.failures))
    }
}

/// Losing a race to another writer, or to an edit, is no failure unless it keeps happening.
pub fn is_routine(error: &Error, failures: u32) -> bool {
    error.class == Class::Conflict && failures < 4
}

/// How long to wait after `failures` in a row. `error` is the last, or `None` for a failure of Kubernetes.
pub fn delay(error: Option<&Error>, failures: u32, seed: impl Hash) -> Duration {
    let asked = error.and_then(|error| error.retry_after);
    let first = Duration::from_secs(match error.map(|error| error.class) {
        None | Some(Class::Conflict | Class::NotFound | Class::Transient) => 1,
        Some(Class::Throttled) if asked.is_some() => 1,
        Some(Class::Throttled | Class::Authentication) => 5,
        Some(Class::Quota | Class::Capacity | Class::Forbidden | Class::Invalid) => 15,
    });
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST);
    jittered(doubled.max(asked.unwrap_or_default()), JITTER, seed)
}

/// Longer by up to `share`, so that callers which began together drift apart.
pub(crate) fn jittered(duration: Duration, share: f64, seed: impl Hash) -> Duration {
    duration.saturating_add(duration.mul_f64(share * (hash(seed) % 1000) as f64 / 1000.0))
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Zero if `end` comes first.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}
