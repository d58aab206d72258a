//! Gives each object one pass after another, until none has more to do.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use capvmss_api::conditions::{self, reason};
use capvmss_api::keys;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Error, Resource};
use serde_json::Value;

use super::cluster_api::{self, text};
use super::dry_run::Address;
use super::edits::cluster_of;
use super::{Extent, ObjectOutcome, Outcome, Preview, Unfinished};
use crate::cluster::ClusterController;
use crate::machine::MachineController;
use crate::machine_template::TemplateController;
use crate::pool::PoolController;
use crate::runtime::ReconcileError;
use crate::runtime::cache::{Cache, Cached};
use crate::runtime::worker::{Controller, Worker};

/// Rounds in which something changes. A takeover needs about four.
const MAX_ROUNDS: usize = 30;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An object that waits for one of these has made its writes, and what it waits for is out of our hands.
const PAST_ITS_WRITES: [&str; 15] = [
    reason::WAITING_FOR_ENDPOINT,
    reason::WAITING_FOR_MACHINES,
    reason::WAITING_FOR_NODES,
    reason::SCALING_UP,
    reason::SCALING_DOWN,
    reason::ROLLING_OUT,
    reason::REPAIRING,
    reason::WAITING_FOR_CONTROL_PLANE,
    reason::BOOTSTRAP_DATA_OUTDATED,
    reason::ROLLOUT_PAUSED,
    reason::CANARY_PAUSED,
    reason::OUTSIDE_WINDOW,
    reason::MACHINE_PROTECTED,
    reason::MACHINE_PAUSED,
    reason::REMEDIATION_SKIPPED,
];

/// `None` once the object is gone.
type Ending = Option<Result<Duration, ReconcileError>>;

trait Passes {
    fn pass(&mut self) -> LocalBoxFuture<'_, Ending>;
}

impl<C: Controller> Passes for Worker<C> {
    fn pass(&mut self) -> LocalBoxFuture<'_, Ending> {
        Worker::pass(self).boxed_local()
    }
}

struct Runner {
    worker: Box<dyn Passes>,
    address: Address,
    ending: Ending,
    outcome: ObjectOutcome,
}

impl Preview {
    pub async fn run(self, extent: &Extent) -> Result<Outcome, Error> {
        let mut namespaces: Vec<&str> = extent.namespaces.iter().map(String::as_str).collect();
        if namespaces.is_empty() {
            namespaces.push("");
        }
        let mut runners = Vec::new();
        for namespace in &namespaces {
            let paused = cluster_api::resume(&self.objects, namespace).await?;
            runners.extend(self.runners::<ClusterController>(namespace, extent, &paused).await?);
            runners.extend(self.runners::<TemplateController>(namespace, extent, &paused).await?);
            runners.extend(self.runners::<MachineController>(namespace, extent, &paused).await?);
            runners.extend(self.runners::<PoolController>(namespace, extent, &paused).await?);
        }
        let (start, mut rounds) = (Instant::now(), 0);
        while rounds < MAX_ROUNDS {
            self.fill_caches(&namespaces, &runners).await?;
            if self.round(&mut runners).await {
                rounds += 1;
            } else if start.elapsed() < extent.patience && runners.iter().any(Runner::waits_for_azure) {
                tokio::time::sleep(POLL_INTERVAL).await;
            } else {
                break;
            }
        }
        let (events, mut objects) = (self.objects.events(), Vec::new());
        for runner in runners {
            objects.push(self.conclude(runner, &events, rounds == MAX_ROUNDS).await?);
        }
        Ok(Outcome { objects, kubernetes_writes: self.objects.writes() })
    }

    async fn runners<C: Controller>(
        &self,
        namespace: &str,
        extent: &Extent,
        paused: &[Value],
    ) -> Result<Vec<Runner>, Error> {
        let mut runners = Vec::new();
        for object in self.objects.list(&Address::of::<C::Kind>(namespace, "")).await? {
            let (metadata, cluster) = (&object["metadata"], cluster_of(&object));
            let is_named = |named: &BTreeSet<_>| cluster.as_ref().is_some_and(|cluster| named.contains(cluster));
            let filter = self.manager.options.watch_filter.as_ref();
            if !extent.clusters.as_ref().is_none_or(is_named)
                || filter.is_some_and(|filter| metadata["labels"][keys::WATCH_FILTER_LABEL] != **filter)
            {
                continue;
            }
            let (namespace, name) = (text(&metadata["namespace"]).to_owned(), text(&metadata["name"]).to_owned());
            let pauses_it = |other: &Value| {
                other["metadata"]["uid"] == metadata["uid"]
                    || (other["kind"] == "Cluster" && cluster_of(other) == cluster)
            };
            runners.push(Runner {
                worker: Box::new(Worker::<C>::new(self.manager.clone(), (namespace.clone(), name.clone()))),
                address: Address::of::<C::Kind>(&namespace, &name),
                ending: None,
                outcome: ObjectOutcome {
                    kind: C::Kind::kind(&()).into_owned(),
                    namespace,
                    name,
                    paused: paused.iter().any(pauses_it),
                    cluster: cluster.map(|(_, name)| name).unwrap_or_default(),
                    ..ObjectOutcome::default()
                },
            });
        }
        Ok(runners)
    }

    /// Returns whether another may get further. The objects take turns, so that each write has one author.
    async fn round(&self, runners: &mut [Runner]) -> bool {
        let (changes, mut goes_on) = (self.objects.changes(), false);
        for runner in runners {
            runner.ending = runner.worker.pass().await;
            let writes = self.writes.take();
            goes_on |= !writes.is_empty()
                || matches!(runner.ending, Some(Err(ReconcileError::Requeue | ReconcileError::Stale(_))));
            runner.outcome.azure_writes.extend(writes);
        }
        goes_on || self.objects.changes() != changes
    }

    async fn fill_caches(&self, namespaces: &[&str], runners: &[Runner]) -> Result<(), Error> {
        let manager = self.manager.as_ref();
        self.fill(&manager.clusters, namespaces).await?;
        self.fill(&manager.machines, namespaces).await?;
        self.fill(&manager.machine_pools, namespaces).await?;
        self.fill(&manager.machine_templates, namespaces).await?;
        self.fill(&manager.azure_machines, namespaces).await?;
        self.fill(&manager.pools, namespaces).await?;
        self.fill(&manager.pool_machines, namespaces).await?;
        // Only those in use are read, by name, since the user's rights may end at their own namespace.
        let (mut identities, mut homes) = (Vec::new(), Vec::new());
        for cluster in self.fill(&manager.azure_clusters, namespaces).await? {
            let (own, reference) = (text(&cluster["metadata"]["namespace"]), &cluster["spec"]["identityRef"]);
            let namespace = reference["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(own);
            let name = text(&reference["name"]);
            if name.is_empty() || runners.iter().all(|runner| runner.outcome.namespace != own) {
                continue;
            }
            let identity = self.objects.get(&Address::of::<capvmss_api::AzureClusterIdentity>(namespace, name)).await?;
            if identity.as_ref().is_some_and(|identity| identity["spec"]["allowedNamespaces"]["selector"].is_object()) {
                homes.extend(self.objects.get(&Address::of::<Namespace>("", own)).await?);
            }
            identities.extend(identity);
        }
        manager.identities.fill(manager.listeners(), parsed(&identities)?).await;
        manager.namespaces.fill(manager.listeners(), parsed(&homes)?).await;
        Ok(())
    }

    async fn fill<K: Cached>(&self, cache: &Cache<K>, namespaces: &[&str]) -> Result<Vec<Value>, Error> {
        let mut objects = Vec::new();
        for namespace in namespaces {
            objects.extend(self.objects.list(&Address::of::<K>(namespace, "")).await?);
        }
        cache.fill(self.manager.listeners(), parsed(&objects)?).await;
        Ok(objects)
    }

    async fn conclude(&self, runner: Runner, events: &[Value], is_cut_short: bool) -> Result<ObjectOutcome, Error> {
        let waits_for_azure = runner.waits_for_azure();
        let Runner { mut outcome, ending, address, .. } = runner;
        let object = self.objects.get(&address).await?.unwrap_or_default();
        outcome.conditions = serde_json::from_value(object["status"]["conditions"].clone()).unwrap_or_default();
        outcome.conditions.retain(|condition| conditions::is_ours(&condition.type_));
        for event in events.iter().filter(|event| event["regarding"]["uid"] == object["metadata"]["uid"]) {
            let event = (text(&event["reason"]).to_owned(), text(&event["note"]).to_owned());
            if !outcome.events.contains(&event) {
                outcome.events.push(event);
            }
        }
        if outcome.kind == "AzureMachinePool" {
            outcome.rollout = self.manager.rollouts.as_ref().and_then(|all| all.get(&outcome.namespace, &outcome.name));
        }
        let is_at_work = waits_for_azure || object["status"]["longRunningOperationStates"].get(0).is_some();
        let cause = match ending {
            // A worker leaves an object that it cannot read alone, as if it were settled.
            Some(Ok(_)) => outcome.events.iter().find(|(reason, _)| reason == reason::INVALID_SPEC).cloned(),
            None => None,
            Some(Err(ReconcileError::Waiting { reason, message, .. }))
                if PAST_ITS_WRITES.contains(&reason.as_str()) && !is_cut_short =>
            {
                is_at_work.then(|| (reason::PROVISIONING.to_owned(), message))
            }
            Some(Err(error)) => Some(match error.describe() {
                Some((reason, message)) => (reason.to_owned(), message),
                None if matches!(error, ReconcileError::Paused(_)) => {
                    (reason::PAUSED.to_owned(), "it is being moved".to_owned())
                }
                None => (reason::RETRYING.to_owned(), format!("it had not settled after {MAX_ROUNDS} passes")),
            }),
        };
        outcome.unfinished = cause.map(|(reason, message)| Unfinished { reason, message });
        Ok(outcome)
    }
}

impl Runner {
    /// A dry-run write ends at once, so such a wait is for an operation that really runs.
    fn waits_for_azure(&self) -> bool {
        match &self.ending {
            Some(Err(ReconcileError::Waiting { reason, waits_for_azure, .. })) => {
                *waits_for_azure || [reason::PROVISIONING, reason::DELETING].contains(&reason.as_str())
            }
            Some(Err(ReconcileError::Azure(error) | ReconcileError::AzureUntil { error, .. })) => {
                error.class.is_retriable()
            }
            _ => false,
        }
    }
}

fn parsed<T: serde::de::DeserializeOwned>(objects: &[Value]) -> Result<Vec<T>, Error> {
    objects.iter().map(|object| T::deserialize(object).map_err(Error::SerdeError)).collect()
}
