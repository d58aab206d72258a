//! What all workers share.

use std::collections::HashMap;
use std::time::Duration;

use capvmss_api::{
    AzureCluster, AzureClusterIdentity, AzureMachine, AzureMachinePool, AzureMachinePoolMachine, AzureMachineTemplate,
    keys,
};
use capvmss_services::Azure;
use futures::future::{BoxFuture, FutureExt, join_all};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ApiResource;
use kube::runtime::events::EventType;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::{RwLock, watch};

use crate::capi::{Cluster, Machine, MachinePool};
use crate::region::Regions;
use crate::reservations::Reservations;
use crate::rollouts::RolloutPreviews;
use crate::runtime::cache::{Cache, Cached, Listeners, untyped_api};
use crate::runtime::events;
use crate::runtime::lease::LeaseGuard;
use crate::runtime::on_demand::OnDemand;
use crate::runtime::wake::{PRICES, Subscriptions};

const RESYNC_JITTER: f64 = 0.1;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The only namespace to work in.
    pub namespace: Option<String>,
    /// Work only on objects whose watch-filter label has this value.
    pub watch_filter: Option<String>,
    /// How often a settled object is compared with Azure.
    pub sync_period: Duration,
    /// How many objects of one kind are worked on at once.
    pub concurrency: usize,
    /// The kinds for which that number differs.
    pub concurrency_by_kind: HashMap<&'static str, usize>,
    /// For an AzureCluster that names no subscription.
    pub default_subscription: String,
    /// How long a pool's instance may be failed or stopped before it is replaced.
    pub repair_grace: Duration,
    /// How long a pool's instance may take to become a Node.
    pub join_timeout: Duration,
    /// The longest that an offering is avoided after Azure has refused it.
    pub longest_block: Duration,
    /// How old a VM, NIC or disk that no object accounts for must be before it is deleted.
    pub sweep_grace: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: None,
            watch_filter: None,
            sync_period: Duration::from_mins(10),
            concurrency: 10,
            concurrency_by_kind: HashMap::new(),
            default_subscription: String::new(),
            repair_grace: Duration::from_mins(5),
            join_timeout: Duration::from_mins(20),
            longest_block: Duration::from_hours(23),
            sweep_grace: Duration::from_mins(15),
        }
    }
}

impl Options {
    /// The sync period and a little more, so that objects that were read together drift apart.
    pub(crate) fn until_resync(&self) -> Duration {
        self.sync_period.mul_f64(1.0 + rand::random_range(0.0..RESYNC_JITTER))
    }

    pub(crate) fn selects(&self, object: &impl Resource) -> bool {
        self.watch_filter.as_ref().is_none_or(|filter| object.labels().get(keys::WATCH_FILTER_LABEL) == Some(filter))
    }
}

pub struct Manager {
    pub client: Client,
    pub azure: Azure,
    pub options: Options,
    pub lease: LeaseGuard,
    /// Each pass holds this for reading, so that a shutdown can wait for them all.
    pub passes: RwLock<()>,
    pub subscriptions: Subscriptions,
    /// A send makes every cache list its objects again.
    pub relist: watch::Sender<()>,
    pub regions: Regions,
    pub reservations: Reservations,
    pub releasing_credentials: tokio::sync::Mutex<()>,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub machine_pools: Cache<MachinePool>,
    pub azure_clusters: Cache<AzureCluster>,
    pub identities: Cache<AzureClusterIdentity>,
    pub azure_machines: Cache<AzureMachine>,
    pub machine_templates: Cache<AzureMachineTemplate>,
    pub pools: Cache<AzureMachinePool>,
    pub pool_machines: Cache<AzureMachinePoolMachine>,
    pub namespaces: Cache<Namespace>,
    pub on_demand: OnDemand,
    /// Only in a preview.
    pub rollouts: Option<RolloutPreviews>,
}

impl Manager {
    pub fn new(client: Client, azure: Azure, options: Options) -> Self {
        Self {
            client,
            azure,
            options,
            lease: LeaseGuard::default(),
            passes: RwLock::default(),
            subscriptions: Subscriptions::default(),
            relist: watch::Sender::new(()),
            regions: Regions::default(),
            reservations: Reservations::default(),
            releasing_credentials: Default::default(),
            clusters: Cache::new(None),
            machines: Cache::new(Some(keys::POOL_NAME_LABEL)),
            machine_pools: Cache::new(None),
            azure_clusters: Cache::new(None),
            identities: Cache::new(None),
            azure_machines: Cache::new(Some(keys::CLUSTER_NAME_LABEL)),
            machine_templates: Cache::new(None),
            pools: Cache::new(Some(keys::CLUSTER_NAME_LABEL)),
            pool_machines: Cache::new(Some(keys::AZURE_POOL_LABEL)),
            namespaces: Cache::new(None),
            on_demand: OnDemand::default(),
            rollouts: None,
        }
    }

    /// Keeps the caches current.
    pub async fn watch(&self) {
        let namespaces = match &self.options.namespace {
            Some(name) => watcher::Config::default().fields(&format!("metadata.name={name}")),
            None => watcher::Config::default(),
        };
        let all_namespaces = untyped_api(&self.client, None, &ApiResource::erase::<Namespace>(&()));
        join_all([
            self.watch_kind(&self.clusters),
            self.watch_kind(&self.machines),
            self.watch_kind(&self.machine_pools),
            self.watch_kind(&self.azure_clusters),
            self.watch_kind(&self.identities),
            self.watch_kind(&self.azure_machines),
            self.watch_kind(&self.machine_templates),
            self.watch_kind(&self.pools),
            self.watch_kind(&self.pool_machines),
            self.namespaces.watch(self.listeners(), self.relist.subscribe(), all_namespaces, namespaces).boxed(),
            self.on_demand.watch(&self.client, self.options.namespace.as_deref(), &self.subscriptions).boxed(),
            self.azure.prices().watch(|| self.subscriptions.publish_kind(PRICES)).boxed(),
        ])
        .await;
    }

    pub(super) fn watch_kind<'a, K: Cached<Scope = NamespaceResourceScope>>(
        &'a self,
        cache: &'a Cache<K>,
    ) -> BoxFuture<'a, ()> {
        let api = untyped_api(&self.client, self.options.namespace.as_deref(), &ApiResource::erase::<K>(&()));
        cache.watch(self.listeners(), self.relist.subscribe(), api, watcher::Config::default()).boxed()
    }

    pub async fn synced(&self) {
        tokio::join!(
            self.clusters.synced(),
            self.machines.synced(),
            self.machine_pools.synced(),
            self.azure_clusters.synced(),
            self.identities.synced(),
            self.azure_machines.synced(),
            self.machine_templates.synced(),
            self.pools.synced(),
            self.pool_machines.synced(),
            self.namespaces.synced(),
        );
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.options.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn event(&self, object: &impl Resource<DynamicType = ()>, type_: EventType, reason: &str, note: &str) {
        events::publish(&self.client, &object.object_ref(&()), type_, reason, note).await;
    }

    pub fn listeners(&self) -> Listeners<'_> {
        Listeners { subscriptions: &self.subscriptions, client: &self.client }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn resyncs_drift_apart_and_never_come_early() {
        let seconds: HashSet<u64> = (0..1000).map(|_| Options::default().until_resync().as_secs()).collect();
        assert!(seconds.len() > 30 && seconds.iter().all(|seconds| (600..660).contains(seconds)), "{seconds:?}");
    }
}
