//! The objects of one kind, kept current by a watch and indexed by one label.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capvmss_api::conditions::reason;
use capvmss_api::keys;
use capvmss_planner::backoff;
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::events::EventType;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use super::wake::{Subscriptions, Topic};
use super::{ReconcileError, events};

/// Small, since a page of a list is in memory whole while it is parsed.
pub const PAGE_SIZE: u32 = 50;
const LONGEST_WATCH_BACKOFF: Duration = Duration::from_secs(30);
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub trait Cached:
    Resource<DynamicType = ()> + Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + PartialEq + DeserializeOwned + Send + Sync + 'static> Cached
    for K
{
}

/// A namespace, and a name or a label's value.
pub type Key = (String, String);

/// Those whom a cache tells what it finds.
#[derive(Clone, Copy)]
pub struct Listeners<'a> {
    pub subscriptions: &'a Subscriptions,
    /// For the Event about an object that cannot be read.
    pub client: &'a Client,
}

pub struct Cache<K> {
    index_label: Option<&'static str>,
    state: Mutex<State<K>>,
    synced: watch::Sender<bool>,
    arrived: Notify,
}

struct State<K> {
    /// An object that does not parse stays here too, so that nobody takes it for absent.
    objects: HashMap<Key, Entry<K>>,
    index: HashMap<Key, BTreeSet<String>>,
    /// Objects that have no worker yet, if the kind has workers.
    arrivals: Option<Vec<Key>>,
}

struct Entry<K> {
    object: Result<Arc<K>, String>,
    uid: Option<String>,
    version: Option<u64>,
    indexed_as: Option<String>,
}

impl<K: Cached> Cache<K> {
    pub fn new(index_label: Option<&'static str>) -> Self {
        let state = State { objects: HashMap::new(), index: HashMap::new(), arrivals: None };
        let (synced, arrived) = (watch::Sender::new(false), Notify::new());
        Self { index_label, state: Mutex::new(state), synced, arrived }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, ReconcileError> {
        let state = self.state.lock();
        let entry = state.objects.get(&(namespace.to_owned(), name.to_owned()));
        entry.map(|entry| entry.object.clone().map_err(|error| unreadable::<K>(name, &error))).transpose()
    }

    /// All objects that can be parsed.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.state.lock().objects.values().filter_map(|entry| entry.object.clone().ok()).collect()
    }

    /// The objects whose indexed label has this value.
    pub fn labelled(&self, namespace: &str, value: &str) -> Result<Vec<Arc<K>>, ReconcileError> {
        let names = self.state.lock().index.get(&(namespace.to_owned(), value.to_owned())).cloned().unwrap_or_default();
        names.iter().filter_map(|name| self.get(namespace, name).transpose()).collect()
    }

    pub fn index_label(&self) -> Option<&'static str> {
        self.index_label
    }

    pub async fn synced(&self) {
        // The sender lives in `self`, so this cannot fail.
        _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// All keys at the first call, and then those of objects that have appeared since the last.
    pub async fn arrivals(&self) -> Vec<Key> {
        loop {
            let keys = {
                let mut state = self.state.lock();
                state.arrivals.replace(Vec::new()).unwrap_or_else(|| state.objects.keys().cloned().collect())
            };
            if !keys.is_empty() {
                return keys;
            }
            self.arrived.notified().await;
        }
    }

    /// Stores the reply to one of our requests, so that the next pass does not read what came before it.
    /// It never adds an object, since the watch may have reported its deletion already.
    pub fn update(&self, subscriptions: &Subscriptions, object: K) -> Arc<K> {
        let object = trimmed(object);
        let (key, entry) = self.entry(object.meta(), Ok(object.clone()));
        let mut state = self.state.lock();
        if state.objects.get(&key).is_some_and(|old| old.uid == entry.uid && !old.is_newer_than(&entry)) {
            state.put(subscriptions, key, entry);
        }
        object
    }

    /// Lists again after any failure of the watch, since the API server may be back with an older copy of its data.
    /// Objects arrive untyped, so that one which does not parse cannot stop the watch.
    pub async fn watch(
        &self,
        listeners: Listeners<'_>,
        mut relist: watch::Receiver<()>,
        api: Api<DynamicObject>,
        config: watcher::Config,
    ) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            tokio::select! {
                _ = relist.changed() => {}
                error = self.follow(listeners, api.clone(), config.clone()) => {
                    tracing::warn!(kind = %K::kind(&()), error, "the watch failed and will be retried");
                    failures = if began.elapsed() < LONGEST_WATCH_BACKOFF { failures + 1 } else { 1 };
                    let pause = backoff::delay(None, failures, rand::random::<u64>());
                    tokio::time::sleep(pause.min(LONGEST_WATCH_BACKOFF)).await;
                }
            }
        }
    }

    /// Lists, and then watches until that fails.
    async fn follow(
        &self,
        listeners: Listeners<'_>,
        api: Api<DynamicObject>,
        config: watcher::Config,
    ) -> Option<String> {
        let (mut events, mut listed) = (watcher(api, config.page_size(PAGE_SIZE)).boxed(), HashSet::new());
        loop {
            match events.next().await? {
                Err(error) => return Some(error.to_string()),
                Ok(watcher::Event::Init) => {}
                Ok(watcher::Event::InitApply(object)) => _ = listed.insert(self.apply(listeners, object, true).await),
                Ok(watcher::Event::InitDone) => {
                    self.retain(listeners, &std::mem::take(&mut listed));
                    self.synced.send_replace(true);
                }
                Ok(watcher::Event::Apply(object)) => _ = self.apply(listeners, object, false).await,
                Ok(watcher::Event::Delete(object)) => {
                    self.state.lock().remove(listeners.subscriptions, &key_of(object.meta()))
                }
            }
        }
    }

    /// In place of a watch: makes these the cache's objects.
    pub async fn fill(&self, listeners: Listeners<'_>, objects: Vec<DynamicObject>) {
        let mut listed = HashSet::new();
        for object in objects {
            listed.insert(self.apply(listeners, object, false).await);
        }
        self.retain(listeners, &listed);
    }

    fn retain(&self, listeners: Listeners<'_>, listed: &HashSet<Key>) {
        let mut state = self.state.lock();
        let gone: Vec<Key> = state.objects.keys().filter(|key| !listed.contains(*key)).cloned().collect();
        gone.iter().for_each(|key| state.remove(listeners.subscriptions, key));
    }

    /// An event gives way to a newer reply that is already stored. A list does not: after a restore, versions go back.
    async fn apply(&self, listeners: Listeners<'_>, object: DynamicObject, is_from_list: bool) -> Key {
        let Trimmed(object) = object.into();
        let parsed = serde_json::to_value(&object).and_then(serde_json::from_value::<K>);
        let parsed = parsed.map(Arc::new).map_err(|error| error.to_string());
        if let Err(error) = &parsed {
            tracing::warn!(kind = %K::kind(&()), name = object.metadata.name, "an object cannot be read");
            if K::group(&()) == keys::GROUP {
                let note = "The provider cannot read this object, and leaves it alone until it is corrected";
                let (note, about) = (format!("{note}: {error}"), object.object_ref(&ApiResource::erase::<K>(&())));
                Box::pin(events::publish(listeners.client, &about, EventType::Warning, reason::INVALID_SPEC, &note))
                    .await;
            }
        }
        let (key, entry) = self.entry(&object.metadata, parsed);
        let mut state = self.state.lock();
        if is_from_list || state.objects.get(&key).is_none_or(|old| !old.is_newer_than(&entry)) {
            state.put(listeners.subscriptions, key.clone(), entry);
        }
        self.arrived.notify_one();
        key
    }

    fn entry(&self, metadata: &ObjectMeta, object: Result<Arc<K>, String>) -> (Key, Entry<K>) {
        let indexed_as = self.index_label.and_then(|label| metadata.labels.as_ref()?.get(label).cloned());
        let version = metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
        (key_of(metadata), Entry { object, uid: metadata.uid.clone(), version, indexed_as })
    }
}

impl<K> Entry<K> {
    fn is_newer_than(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version.zip(other.version).is_some_and(|(own, other)| own > other)
    }
}

impl<K: Cached> State<K> {
    fn put(&mut self, subscriptions: &Subscriptions, key: Key, entry: Entry<K>) {
        match self.objects.get_mut(&key) {
            // Only fields that we do not read have changed.
            Some(old)
                if matches!((&old.object, &entry.object),
                (Ok(old), Ok(new)) if same_content(old.as_ref(), new)) =>
            {
                *old = entry;
                return;
            }
            Some(_) => self.remove(subscriptions, &key),
            None => self.arrivals.iter_mut().for_each(|arrivals| arrivals.push(key.clone())),
        }
        if let Some(value) = &entry.indexed_as {
            self.index.entry((key.0.clone(), value.clone())).or_default().insert(key.1.clone());
            subscriptions.publish(&Topic::labelled::<K>(&key.0, value));
        }
        subscriptions.publish(&Topic::object::<K>(&key.0, &key.1));
        self.objects.insert(key, entry);
    }

    fn remove(&mut self, subscriptions: &Subscriptions, key: &Key) {
        let Some(entry) = self.objects.remove(key) else { return };
        subscriptions.publish(&Topic::object::<K>(&key.0, &key.1));
        let Some(value) = entry.indexed_as else { return };
        subscriptions.publish(&Topic::labelled::<K>(&key.0, &value));
        let indexed = (key.0.clone(), value);
        if self.index.get_mut(&indexed).is_some_and(|names| names.remove(&key.1) && names.is_empty()) {
            self.index.remove(&indexed);
        }
    }
}

/// The objects of a kind in one namespace, or else in all.
pub fn untyped_api<K>(client: &Client, namespace: Option<&str>, resource: &ApiResource) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

/// Whether two versions of an object differ in nothing that we read.
pub fn same_content<K: Cached>(a: &K, b: &K) -> bool {
    let mut b = b.clone();
    b.meta_mut().resource_version.clone_from(&a.meta().resource_version);
    *a == b
}

/// An object without the large parts of its metadata, which we never read. In a list, each item is trimmed as soon as
/// it is parsed, since parsed `managedFields` take several times the memory of the rest.
#[derive(Clone, Deserialize)]
#[serde(from = "K", bound = "K: Resource + Deserialize<'de>")]
pub struct Trimmed<K>(pub K);

impl<K: Resource> From<K> for Trimmed<K> {
    fn from(mut object: K) -> Self {
        let metadata = object.meta_mut();
        metadata.managed_fields = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove(LAST_APPLIED);
        }
        Self(object)
    }
}

pub fn trimmed<K: Resource>(object: K) -> Arc<K> {
    Arc::new(Trimmed::from(object).0)
}

fn key_of(metadata: &ObjectMeta) -> Key {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

fn unreadable<K: Cached>(name: &str, error: &str) -> ReconcileError {
    ReconcileError::waiting(
        reason::INVALID_SPEC,
        format!("{} {name} cannot be read; correct it: {error}", K::kind(&())),
    )
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use capvmss_services::{Azure, AzureOptions};
    use http::{Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::runtime::manager::Manager;

    /// The API server lists one version of a Cluster, drops the watch, and comes back with an older one.
    #[tokio::test]
    async fn after_a_restore_of_etcd_the_list_wins_over_the_newer_version_in_the_cache() {
        let lists = Arc::new(AtomicUsize::new(0));
        let server = tower::service_fn(move |request: Request<Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let is_restored = !is_watch && lists.fetch_add(1, Ordering::Relaxed) > 0;
            let version = if is_restored { "50" } else { "100" };
            let metadata = json!({"namespace": "n", "name": "c", "uid": "u", "resourceVersion": version});
            let items = json!([{"metadata": metadata, "spec": {"paused": is_restored}}]);
            let list = json!({"metadata": {"resourceVersion": version}, "items": items}).to_string();
            let reply = Response::builder().status(if is_watch { 503 } else { 200 });
            async move { Ok::<_, Infallible>(reply.body(Body::from(list.into_bytes())).unwrap()) }
        });
        let (cloud, extra_roots, federated_token_file, imds_endpoint, prices_endpoint, catalogue_lifetime) =
            Default::default();
        let unused = AzureOptions {
            cloud,
            extra_roots,
            federated_token_file,
            imds_endpoint,
            prices_endpoint,
            catalogue_lifetime,
        };
        let azure = Azure::new(unused).unwrap();
        let manager = Manager::new(kube::Client::new(server, "n"), azure, Default::default());
        let is_restored = async {
            while !manager.clusters.get("n", "c").unwrap().is_some_and(|cluster| cluster.spec.paused) {
                manager.clusters.arrived.notified().await;
            }
        };
        tokio::select! {
            () = manager.watch_kind(&manager.clusters) => unreachable!(),
            outcome = tokio::time::timeout(Duration::from_secs(60), is_restored) => outcome.unwrap(),
        }
    }
}
