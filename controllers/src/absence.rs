//! Azure can wrongly answer 404 for a moment. So an absence that would end a deletion, or have a cluster made anew,
//! must be seen twice.

use std::time::{Duration, Instant};

use crate::runtime::ReconcileError;

/// For an absence that we did not cause.
pub const CONFIRMATION: Duration = Duration::from_secs(10);
/// For one that follows our own deletes.
pub const BRIEFLY: Duration = Duration::from_secs(1);

/// When the second read is due, once there has been a first.
#[derive(Default)]
pub struct AbsenceConfirmation(Option<Instant>);

impl AbsenceConfirmation {
    /// Ends the pass while the second read is not due.
    pub fn wait(&self, reason: &str) -> Result<(), ReconcileError> {
        let left = self.0.map(|due| due.saturating_duration_since(Instant::now())).unwrap_or_default();
        let message = "Azure shows none of this object's resources, and the provider will check once more to be sure";
        if left.is_zero() { Ok(()) } else { Err(ReconcileError::waiting(reason, message).no_later_than(left)) }
    }

    /// Notes a read that has found nothing, and ends the pass if that was the first.
    pub fn confirm(&mut self, pause: Duration, reason: &str) -> Result<(), ReconcileError> {
        self.0.get_or_insert_with(|| Instant::now() + pause);
        self.wait(reason)
    }
}
