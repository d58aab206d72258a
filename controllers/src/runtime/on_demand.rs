//! Secrets and bootstrap configs are watched by their metadata and read on demand, so that no unrelated content is
//! ever held.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject};
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cache::{PAGE_SIZE, untyped_api};
use super::reads::SharedSecrets;
use super::wake::{Subscriptions, Topic};
use crate::capi::Reference;

#[derive(Default)]
pub struct OnDemand {
    pub secrets: SharedSecrets,
    /// The kinds of bootstrap config that pools refer to, by group and kind. Each is watched from the time that it is
    /// first asked for.
    config_kinds: Mutex<HashMap<(String, String), ApiResource>>,
    kind_added: Notify,
}

impl OnDemand {
    /// `None` if the API server does not serve the kind.
    pub async fn config_kind(&self, client: &Client, reference: &Reference) -> kube::Result<Option<ApiResource>> {
        let key = (reference.api_group.clone(), reference.kind.clone());
        if let Some(known) = self.config_kinds.lock().get(&key) {
            return Ok(Some(known.clone()));
        }
        let group = match kube::discovery::group(client, &reference.api_group).await {
            Err(kube::Error::Discovery(_)) => return Ok(None),
            group => group?,
        };
        let found = group.recommended_kind(&reference.kind).map(|(resource, _)| resource);
        self.config_kinds.lock().extend(found.clone().map(|resource| (key, resource)));
        self.kind_added.notify_one();
        Ok(found)
    }

    pub async fn watch(&self, client: &Client, namespace: Option<&str>, subscriptions: &Subscriptions) {
        let watch_kind = |resource| self.watch_kind(untyped_api(client, namespace, &resource), resource, subscriptions);
        let mut watched = HashSet::new();
        let mut watches = FuturesUnordered::from_iter([watch_kind(ApiResource::erase::<Secret>(&()))]);
        loop {
            tokio::select! {
                () = self.kind_added.notified() => {
                    let known: Vec<ApiResource> = self.config_kinds.lock().values().cloned().collect();
                    watches.extend(known.into_iter().filter(|it| watched.insert(it.clone())).map(watch_kind));
                }
                // Its version is no longer served, so the kind is looked up again.
                Some(ended) = watches.next() => {
                    watched.remove(&ended);
                    self.config_kinds.lock().retain(|_, resource| *resource != ended);
                    subscriptions.publish_kind(&ended.kind);
                }
            }
        }
    }

    /// Returns the kind once the API server no longer serves it.
    async fn watch_kind(
        &self,
        api: Api<PartialObjectMeta<DynamicObject>>,
        resource: ApiResource,
        subscriptions: &Subscriptions,
    ) -> ApiResource {
        let kind = &resource.kind;
        let mut events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff().boxed();
        while let Some(event) = events.next().await {
            // A shared read is withdrawn first, or a worker that wakes would take it up again.
            match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                    let topic = Topic::of_kind(kind, &object.namespace().unwrap_or_default(), &object.name_any());
                    self.secrets.withdraw(&topic);
                    subscriptions.publish(&topic);
                }
                Ok(watcher::Event::InitDone) => {
                    self.secrets.withdraw_all();
                    subscriptions.publish_kind(kind);
                }
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                Err(
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
                ) if status.is_not_found() && !resource.group.is_empty() => break,
                Err(error) => tracing::warn!(kind, %error, "the watch failed and will be retried"),
            }
        }
        drop(events);
        resource
    }
}
