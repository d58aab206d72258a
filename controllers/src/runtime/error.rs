use std::collections::BTreeMap;
use std::time::Duration;

use capvmss_api::Problems;
use capvmss_api::conditions::reason;
use capvmss_planner::backoff;
use capvmss_planner::pool::{Postponed, Progress};
use capvmss_services::arm::{Class, Error};
use capvmss_services::graph::Waiting;

const KUBERNETES: &str = "Kubernetes";

/// Why a pass ended without the object being settled.
#[derive(Clone, Debug)]
pub enum ReconcileError {
    /// With what is paused.
    Paused(String),
    /// Nothing is wrong. Without a time, the pass is repeated when something that it read changes.
    Waiting {
        reason: String,
        message: String,
        retry_after: Option<Duration>,
        /// An operation is running, and is to be polled after that time.
        waits_for_azure: bool,
    },
    Refused(Problems),
    Azure(Error),
    /// A failure whose retry the controller has timed itself.
    AzureUntil {
        error: Error,
        retry_after: Duration,
    },
    Kubernetes(String),
    /// The pass worked from an outdated read of Kubernetes.
    Stale(String),
    /// The pass is to be repeated at once.
    Requeue,
}

impl ReconcileError {
    pub fn waiting(reason: &str, message: impl Into<String>) -> Self {
        Self::Waiting { reason: reason.to_owned(), message: message.into(), retry_after: None, waits_for_azure: false }
    }

    pub fn unless_provisioned(waiting: Option<Waiting>) -> Result<(), Self> {
        Self::unless_done(waiting, reason::PROVISIONING, "working on")
    }

    pub fn unless_deleted(waiting: Option<Waiting>) -> Result<(), Self> {
        Self::unless_done(waiting, reason::DELETING, "deleting")
    }

    /// Ends the pass if Azure is still at work. `doing` is as in "Azure is deleting".
    pub fn unless_done(waiting: Option<Waiting>, reason: &str, doing: &str) -> Result<(), Self> {
        let Some(Waiting { on, retry_after }) = waiting else { return Ok(()) };
        let message = format!("Azure is {doing} {}", on.join(", "));
        Err(Self::Waiting { reason: reason.to_owned(), message, retry_after: Some(retry_after), waits_for_azure: true })
    }

    pub fn in_progress(Progress { reason, message, waits_for_azure }: Progress, retry_after: Duration) -> Self {
        Self::Waiting { reason, message, retry_after: Some(retry_after), waits_for_azure }
    }

    /// Brings a retry forward, for other work that is due sooner.
    #[must_use]
    pub fn no_later_than(mut self, limit: Duration) -> Self {
        match &mut self {
            Self::AzureUntil { retry_after, .. } => *retry_after = limit.min(*retry_after),
            Self::Refused(problems) => {
                return Self::waiting(problems.reason(), problems.to_string()).no_later_than(limit);
            }
            Self::Waiting { retry_after, .. } => *retry_after = Some(limit.min(retry_after.unwrap_or(limit))),
            _ => {}
        }
        self
    }

    /// Whether only other credentials or more rights can help.
    pub fn lacks_access(&self) -> bool {
        match self {
            Self::Azure(error) | Self::AzureUntil { error, .. } => {
                [Class::Authentication, Class::Forbidden].contains(&error.class)
            }
            Self::Waiting { reason, .. } => {
                [reason::IDENTITY_NOT_USABLE, reason::NAMESPACE_NOT_ALLOWED].contains(&reason.as_str())
            }
            _ => false,
        }
    }

    /// The reason and message of the Ready condition, unless that is to stay as it is.
    pub fn describe(&self) -> Option<(&str, String)> {
        match self {
            Self::Paused(_) | Self::Stale(_) | Self::Requeue => None,
            Self::Waiting { reason, message, .. } => Some((reason, message.clone())),
            Self::Refused(problems) => Some((problems.reason(), problems.to_string())),
            Self::Azure(error) | Self::AzureUntil { error, .. } => Some((&error.code, error.to_string())),
            Self::Kubernetes(message) => Some((reason::KUBERNETES_ERROR, message.clone())),
        }
    }
}

/// Counts failures by resource, so that one passing fault on each of many does not add up to a long wait.
#[derive(Default)]
pub struct Failures(BTreeMap<Box<str>, u32>);

impl Failures {
    pub fn count(&self, error: Option<&Error>) -> u32 {
        self.0.get(error.map_or(KUBERNETES, |error| &error.resource)).copied().unwrap_or_default()
    }

    pub fn forget_those_of_kubernetes(&mut self) {
        self.0.remove(KUBERNETES);
    }

    /// Returns how long to wait. `None` is a failure of Kubernetes.
    pub fn add(&mut self, error: Option<&Error>) -> Duration {
        let count = self.count(error).saturating_add(1);
        self.0.insert(error.map_or(KUBERNETES, |error| &error.resource).into(), count);
        backoff::delay(error, count, rand::random::<u64>())
    }
}

impl From<Postponed> for ReconcileError {
    fn from(Postponed { error, retry_after }: Postponed) -> Self {
        error.map_or(Self::Requeue, |error| Self::AzureUntil { error, retry_after })
    }
}

impl From<Problems> for ReconcileError {
    fn from(problems: Problems) -> Self {
        Self::Refused(problems)
    }
}

impl From<Error> for ReconcileError {
    fn from(error: Error) -> Self {
        Self::Azure(error)
    }
}

impl From<kube::Error> for ReconcileError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if [404, 409].contains(&status.code) => Self::Stale(status.message),
            // A proxy or load balancer in front of the API server may answer with no body.
            kube::Error::Api(status) if status.message.trim().is_empty() => {
                Self::Kubernetes(format!("the Kubernetes API answered {} without a description", status.code))
            }
            kube::Error::Api(status) => Self::Kubernetes(status.message),
            other => Self::Kubernetes(other.to_string()),
        }
    }
}
