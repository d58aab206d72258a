use std::time::{Duration, Instant};

/// What was learned from Azure for some inputs. It is dropped when they change or it grows old, so that a mere
/// Kubernetes event costs no call.
pub struct Recent<I, T> {
    basis: Option<(I, Instant)>,
    value: T,
}

impl<I, T: Default> Default for Recent<I, T> {
    fn default() -> Self {
        Self { basis: None, value: T::default() }
    }
}

impl<I: PartialEq, T: Default> Recent<I, T> {
    pub fn for_inputs(&mut self, inputs: I, lifetime: Duration) -> &mut T {
        if !self.basis.as_ref().is_some_and(|(basis, expiry)| *basis == inputs && Instant::now() < *expiry) {
            *self = Self { basis: Some((inputs, Instant::now() + lifetime)), value: T::default() };
        }
        &mut self.value
    }

    pub fn forget(&mut self) {
        self.basis = None;
    }

    pub fn time_left(&self) -> Duration {
        self.basis.as_ref().map_or(Duration::ZERO, |(_, expiry)| expiry.saturating_duration_since(Instant::now()))
    }
}
