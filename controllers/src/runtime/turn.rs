//! Limits how many passes run at once.
//!
//! A pass that stalls gives up its turn, or an Azure that hangs for one cluster would hold up all. It keeps the turn for
//! longer if it waits for Kubernetes: all passes need the same API server, and more of them would only slow it down.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long a pass may wait for one reply before another object has its turn.
const STALL: Duration = Duration::from_millis(500);
/// A reply that takes this long is probably lost, as to a webhook that hangs for only some objects.
const KUBERNETES_STALL: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// Each of the pass's unanswered requests to Kubernetes holds a clone of this.
    static KUBERNETES_REQUESTS: Arc<()>;
}

/// Marks a request to Kubernetes, for which its pass may wait longer and keep its turn.
pub async fn keeping_turn<T>(request: impl Future<Output = T>) -> T {
    let _unanswered = KUBERNETES_REQUESTS.try_with(Arc::clone);
    request.await
}

/// Runs `pass`, and drops `permit` early if the pass stalls.
pub(super) async fn hold_until_stalled<T>(permit: impl Sized, pass: impl Future<Output = T>) -> T {
    let requests = Arc::new(());
    let count = Arc::downgrade(&requests);
    let (mut permit, mut stall) = (Some(permit), pin!(sleep(STALL)));
    let mut pass = pin!(KUBERNETES_REQUESTS.scope(requests, pass));
    poll_fn(|task| {
        permit.take_if(|_| stall.is_elapsed());
        let outcome = pass.as_mut().poll(task);
        if permit.is_some() {
            let waits_for_kubernetes = count.strong_count() > 1;
            stall.as_mut().reset(Instant::now() + if waits_for_kubernetes { KUBERNETES_STALL } else { STALL });
            _ = stall.as_mut().poll(task);
        }
        outcome
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_pass_keeps_its_turn_while_kubernetes_is_slow_and_gives_it_up_if_any_reply_never_comes() {
        let turns = Semaphore::new(1);
        // The wait for a turn stands for such a reply, and ends only once the pass has given up its own.
        let for_azure = async {
            keeping_turn(sleep(STALL + STALL / 10)).await;
            assert_eq!(turns.available_permits(), 0);
            drop(turns.acquire().await);
        };
        timeout(Duration::from_secs(60), hold_until_stalled(turns.acquire().await, for_azure)).await.unwrap();
        let for_kubernetes = hold_until_stalled(turns.acquire().await, keeping_turn(turns.acquire()));
        assert!(timeout(Duration::from_secs(60), for_kubernetes).await.is_ok());
    }
}
