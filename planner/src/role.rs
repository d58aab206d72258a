//! When the role of a system-assigned identity is granted, checked again and revoked. Machines and pools share this.

use std::time::Duration;

use capvmss_api::azure::Error;
use capvmss_api::conditions::reason;
use jiff::Timestamp;

use crate::backoff::{Backoff, after};
use crate::pool::{Outcome, Progress};

#[derive(Clone, Debug, PartialEq)]
pub enum RoleChange {
    /// Give the principal its role, and revoke what else is recorded. `role` is a hash of the role and its scopes.
    Grant { principal: String, role: String },
    /// Revoke all that is recorded.
    Revoke,
}

/// How far the last change that was asked for has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleSync {
    change: Option<RoleChange>,
    backoff: Backoff,
    /// When to ask again, while Azure is at work.
    poll_at: Option<Timestamp>,
    /// Until then, a change that is done is not compared with Azure again.
    trusted_until: Option<Timestamp>,
}

impl RoleSync {
    /// Returns the change if it is due. Another change than the last starts afresh.
    pub fn ask_for(&mut self, change: Option<RoleChange>, now: Timestamp) -> Option<RoleChange> {
        if self.change != change {
            *self = Self { change: change.clone(), ..Self::default() };
        }
        let is_trusted = self.trusted_until.is_some_and(|until| now < until);
        change.filter(|_| !is_trusted && self.backoff.waits_until(now).is_none())
    }

    pub fn record(&mut self, outcome: Outcome, resync: Duration, now: Timestamp) {
        self.poll_at = None;
        match outcome {
            Outcome::Failed { error, .. } => _ = self.backoff.fail(error, now),
            Outcome::Pending(retry_after) => {
                self.backoff.forgive();
                self.poll_at = Some(after(now, retry_after));
            }
            _ => (self.backoff, self.trusted_until) = (Backoff::default(), Some(after(now, resync))),
        }
    }

    /// When to go on with the change. `None` once it is done.
    pub fn retry_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.poll_at.or(self.backoff.retry_at(now))
    }

    pub fn error(&self) -> Option<&Error> {
        self.backoff.error()
    }

    /// `None` unless Azure is at work on the change.
    pub fn progress(&self) -> Option<Progress> {
        self.poll_at.map(|_| Progress {
            reason: reason::PROVISIONING.to_owned(),
            message: "Azure is working on the role assignment".to_owned(),
            waits_for_azure: true,
        })
    }
}
