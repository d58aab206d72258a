//! What workers have read on demand, each kept until it changes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::ReconcileError;
use super::wake::Topic;

/// One read of a Secret, which the first worker that needs it makes. It holds `None` if there is no such Secret.
pub type SecretRead = OnceCell<Result<Option<Arc<Secret>>, ReconcileError>>;

/// The reads that workers may join. A thousand pools can have one identity, and would each read its Secret at every
/// change.
#[derive(Default)]
pub struct SharedSecrets(Mutex<HashMap<Topic, (Instant, Weak<SecretRead>)>>);

impl SharedSecrets {
    /// Subscribe to the topic first, so that no change falls between the two.
    pub fn join(&self, topic: &Topic, max_age: Duration) -> Arc<SecretRead> {
        let mut all = self.0.lock();
        let recent = all.get(topic).filter(|(began, _)| began.elapsed() < max_age);
        recent.and_then(|(_, read)| read.upgrade()).unwrap_or_else(|| {
            all.retain(|_, (_, read)| read.strong_count() > 0);
            let read = Arc::default();
            all.insert(topic.clone(), (Instant::now(), Arc::downgrade(&read)));
            read
        })
    }

    pub fn withdraw(&self, topic: &Topic) {
        self.0.lock().remove(topic);
    }

    pub fn withdraw_all(&self) {
        self.0.lock().clear();
    }
}

/// The reads of one worker.
#[derive(Default)]
pub struct Reads {
    secrets: Mutex<HashMap<Topic, Arc<SecretRead>>>,
    /// Objects of which the controller keeps what it needs itself.
    unchanged: Mutex<HashSet<Topic>>,
}

impl Reads {
    pub fn secret(&self, topic: Topic, join: impl FnOnce(&Topic) -> Arc<SecretRead>) -> Arc<SecretRead> {
        self.secrets.lock().entry(topic).or_insert_with_key(join).clone()
    }

    pub fn keep_secret(&self, topic: Topic, secret: Arc<Secret>) {
        self.secrets.lock().insert(topic, Arc::new(Ok(Some(secret)).into()));
    }

    /// Whether the object may have changed since this was last asked.
    pub fn take_news(&self, topic: Topic) -> bool {
        self.unchanged.lock().insert(topic)
    }

    pub fn forget(&self, changed: &HashSet<Topic>) {
        self.secrets.lock().retain(|topic, _| !changed.contains(topic));
        self.unchanged.lock().retain(|topic| !changed.contains(topic));
    }

    pub fn forget_all(&self) {
        self.secrets.lock().clear();
        self.unchanged.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_shared_until_it_is_withdrawn_or_too_old_and_is_not_kept_for_nobody() {
        let (shared, topic) = (SharedSecrets::default(), Topic::object::<Secret>("n", "s"));
        let join = || shared.join(&topic, Duration::MAX);
        let first = join();
        assert!(Arc::ptr_eq(&first, &join()));
        shared.withdraw(&topic);
        let second = join();
        assert!(!Arc::ptr_eq(&first, &second));
        assert!(!Arc::ptr_eq(&second, &shared.join(&topic, Duration::ZERO)));

        let _other = shared.join(&Topic::object::<Secret>("n", "other"), Duration::MAX);
        assert_eq!(shared.0.lock().len(), 1);
    }
}
