use std::sync::Arc;

use capvmss_api::market::PriceLookup;
use capvmss_services::arm::Budget;
use capvmss_services::prices::PriceQuery;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, ListParams, ObjectList, Request};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;

use super::ReconcileError;
use super::cache::{Cache, Cached, Trimmed, same_content, trimmed};
use super::reads::Reads;
use super::turn::keeping_turn;
use super::wake::{Inbox, PRICES, Topic};
use crate::capi::Reference;
use crate::runtime::manager::Manager;

/// One run of a controller over one object. Whatever is read through it wakes the worker when it changes.
pub struct ReconcileContext<'a> {
    pub manager: &'a Manager,
    /// The object's namespace.
    pub namespace: &'a str,
    pub now: Timestamp,
    pub(super) inbox: &'a Arc<Inbox>,
    pub(super) reads: &'a Reads,
    pub(super) budget: &'a Mutex<Option<Arc<Budget>>>,
}

impl ReconcileContext<'_> {
    pub fn get<K: Cached>(&self, cache: &Cache<K>, name: &str) -> Result<Option<Arc<K>>, ReconcileError> {
        self.get_in(cache, self.namespace, name)
    }

    pub fn get_in<K: Cached>(
        &self,
        cache: &Cache<K>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<K>>, ReconcileError> {
        self.subscribe(Topic::object::<K>(namespace, name));
        cache.get(namespace, name)
    }

    /// The objects whose indexed label has this value.
    pub async fn labelled<K>(
        &self,
        cache: &Cache<K>,
        value: &str,
        uncached: bool,
    ) -> Result<Vec<Arc<K>>, ReconcileError>
    where
        K: Cached<Scope = NamespaceResourceScope>,
    {
        self.subscribe(Topic::labelled::<K>(self.namespace, value));
        // The cache comes first in any case, since its error names the object that cannot be read.
        let cached = cache.labelled(self.namespace, value)?;
        let Some(label) = cache.index_label().filter(|_| uncached) else { return Ok(cached) };
        drop(cached);
        let selector = ListParams::default().labels(&format!("{label}={value}"));
        let request = Request::new(K::url_path(&(), Some(self.namespace))).list(&selector);
        let listed: ObjectList<Trimmed<K>> =
            self.manager.client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(listed.into_iter().map(|Trimmed(object)| cache.update(&self.manager.subscriptions, object)).collect())
    }

    /// Ends the pass unless the API server still has `object` as the pass has seen it.
    pub async fn confirm<K: Cached<Scope = NamespaceResourceScope>>(
        &self,
        cache: &Cache<K>,
        object: &K,
    ) -> Result<(), ReconcileError> {
        let live = self.manager.api::<K>(self.namespace).get(&object.name_any()).await?;
        if same_content(object, &cache.update(&self.manager.subscriptions, live)) {
            return Ok(());
        }
        let (kind, name, version) = (K::kind(&()), object.name_any(), object.resource_version().unwrap_or_default());
        Err(ReconcileError::Stale(format!("{kind} {name} is no longer as it was at version {version}")))
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Arc<Secret>>, ReconcileError> {
        let fetch = async || Ok(self.uncached_secret(namespace, name).await?.map(trimmed));
        if !self.manager.watches(namespace) {
            return fetch().await;
        }
        let (topic, shared) = (Topic::object::<Secret>(namespace, name), &self.manager.on_demand.secrets);
        self.subscribe(topic.clone());
        let read = self.reads.secret(topic.clone(), |topic| shared.join(topic, self.manager.options.sync_period));
        let outcome = keeping_turn(read.get_or_init(fetch)).await.clone();
        // All who have waited share a failure, and the next pass reads again.
        if outcome.is_err() {
            shared.withdraw(&topic);
            self.reads.forget(&[topic].into());
        }
        outcome
    }

    pub async fn uncached_secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, ReconcileError> {
        self.subscribe(Topic::object::<Secret>(namespace, name));
        self.uncached(namespace, name).await
    }

    /// Names come from users' specs, and one that is no object's name must not change the URL.
    pub async fn uncached<K>(&self, namespace: &str, name: &str) -> Result<Option<K>, ReconcileError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + std::fmt::Debug
            + serde::de::DeserializeOwned,
    {
        if !is_name(namespace) || !is_name(name) {
            return Ok(None);
        }
        Ok(self.manager.api::<K>(namespace).get_opt(name).await?)
    }

    /// Whether this bootstrap config may have changed since the worker last asked.
    pub fn has_news_of(&self, config: &Reference) -> bool {
        let topic = Topic::of_kind(&config.kind, self.namespace, &config.name);
        self.subscribe(topic.clone());
        self.reads.take_news(topic)
    }

    pub async fn bootstrap_config(&self, config: &Reference) -> kube::Result<Option<DynamicObject>> {
        let client = &self.manager.client;
        match self.manager.on_demand.config_kind(client, config).await?.filter(|_| is_name(&config.name)) {
            Some(kind) => Api::namespaced_with(client.clone(), self.namespace, &kind).get_opt(&config.name).await,
            None => Ok(None),
        }
    }

    /// The worker is woken when a price list arrives.
    pub fn prices(&self, query: PriceQuery) -> PriceLookup {
        self.subscribe(Topic::of_kind(PRICES, "", query.location));
        self.manager.azure.prices().look_up(query)
    }

    /// Keeps the reply to our own write of a Secret.
    pub fn wrote_secret(&self, secret: Secret) {
        let namespace = secret.namespace().unwrap_or_default();
        if self.manager.watches(&namespace) {
            let topic = Topic::object::<Secret>(&namespace, &secret.name_any());
            self.manager.on_demand.secrets.withdraw(&topic);
            self.reads.keep_secret(topic, trimmed(secret));
        }
    }

    /// Makes the worker's next resync wait while this budget is low.
    pub fn defer_resync_to(&self, budget: Option<Arc<Budget>>) {
        *self.budget.lock() = budget;
    }

    fn subscribe(&self, topic: Topic) {
        self.manager.subscriptions.subscribe(self.inbox, topic);
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
