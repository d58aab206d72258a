//! Limits how many passes run at once.
//!
//! A pass that Azure keeps waiting gives up its turn, or an Azure that hangs for one cluster would hold up all. A pass
//! that Kubernetes keeps waiting does not: all passes need the same API server, and more of them would only slow it down.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long a pass may wait for one reply before another object has its turn.
const STALL: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// Each of the pass's unanswered requests to Kubernetes holds a clone of this.
    static KUBERNETES_REQUESTS: Arc<()>;
}

/// The pass that makes this request to Kubernetes keeps its turn until the reply has come.
pub async fn keeping_turn<T>(request: impl Future<Output = T>) -> T {
    let _unanswered = KUBERNETES_REQUESTS.try_with(Arc::clone);
    request.await
}

/// Runs `pass`, and drops `permit` early if the pass stalls on anything but Kubernetes.
pub(super) async fn hold_until_stalled<T>(permit: impl Sized, pass: impl Future<Output = T>) -> T {
    let requests = Arc::new(());
    let count = Arc::downgrade(&requests);
    let (mut permit, mut stall) = (Some(permit), pin!(sleep(STALL)));
    let mut pass = pin!(KUBERNETES_REQUESTS.scope(requests, pass));
    poll_fn(|task| {
        if stall.is_elapsed() && count.strong_count() == 1 {
            permit = None;
        } else if permit.is_some() {
            stall.as_mut().reset(Instant::now() + STALL);
            _ = stall.as_mut().poll(task);
        }
        pass.as_mut().poll(task)
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_pass_keeps_its_turn_while_kubernetes_is_slow_and_gives_it_up_while_azure_is() {
        let turns = Semaphore::new(1);
        let pass = async {
            keeping_turn(sleep(STALL * 2)).await;
            assert_eq!(turns.available_permits(), 0);
            // This wait stands for one on Azure, and ends only once the turn is given up.
            drop(turns.acquire().await);
        };
        timeout(Duration::from_secs(60), hold_until_stalled(turns.acquire().await, pass)).await.unwrap();
    }
}
