//! A sandbox with clusters and pools, whichever provider runs them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use armsim::{RequestRecord, Settings, VmEventKind};
use e2e::{Objects, condition, items, text};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use sandbox::{Options, Pace, Sandbox};
use serde_json::{Value, json};

use crate::Bench;
use crate::manifests::{self, CLUSTER_LABEL};
use crate::stand_in::StandIn;

pub const BOOT_SECONDS: u32 = 60;
/// armsim's own.
pub const DELETE_SECONDS: u32 = 30;
const PATIENCE: Duration = Duration::from_mins(40);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 8;

/// Who writes the Machines.
#[derive(Clone, Copy, PartialEq)]
pub enum Core {
    ClusterApi,
    StandIn,
}

pub struct Site {
    stand_in: Option<StandIn>,
    pub sandbox: Sandbox,
    surge: usize,
    is_smoke: bool,
}

/// As a nice value. The rollout is timed, so it keeps the usual one.
#[derive(Clone, Copy)]
pub enum Priority {
    /// For counts, which a long wait for the CPU can raise.
    Low = 10,
    /// For memory and CPU time.
    Lowest = 19,
}

/// One namespace of a site. Its name starts those of its clusters, which are also their resource groups'.
pub struct Tenant<'a> {
    site: &'a Site,
    pub objects: Objects,
    /// By pool.
    replicas: Mutex<BTreeMap<String, usize>>,
}

impl Site {
    /// Azure's clock starts fast.
    pub async fn start(bench: &Bench, core: Core) -> Result<Self> {
        Self::start_with(bench, core, bench.options.clone()).await
    }

    /// For a scenario that has the machine to itself.
    pub async fn start_on_all_cores(bench: &Bench, core: Core) -> Result<Self> {
        Self::start_with(bench, core, Options { all_cores: true, ..bench.options.clone() }).await
    }

    async fn start_with(bench: &Bench, core: Core, options: Options) -> Result<Self> {
        let armsim = Settings { throttling: true, boot_seconds: BOOT_SECONDS, ..Settings::default() };
        let without_cluster_api = core == Core::StandIn;
        let options = Options { armsim, pace: Pace::Shipped, without_cluster_api, ..options };
        let sandbox = Sandbox::start(options).await?;
        if core == Core::ClusterApi {
            sandbox.apply(&manifests::control_plane_crd().to_string()).await?;
            sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=3m"]).await?;
        }
        let workload = Objects { client: sandbox.workload(), namespace: "kube-system".to_owned() };
        workload.create(&manifests::join_token()).await?;
        let stand_in = if without_cluster_api { Some(StandIn::start(&sandbox).await?) } else { None };
        Ok(Self { stand_in, sandbox, surge: bench.sizes.step, is_smoke: bench.sizes.is_smoke })
    }

    pub fn set_time_scale(&self, time_scale: f64) {
        self.sandbox.armsim().configure(|settings| settings.time_scale = time_scale);
    }

    /// Lets the programs of other sites go first.
    pub async fn yield_cpu(&self, priority: Priority) -> Result<()> {
        if self.is_smoke {
            return Ok(());
        }
        let ids = self.sandbox.process_ids();
        let group = ids.get("watchdog").map(u32::to_string).unwrap_or_default();
        self.sandbox.run("renice", &["-n", &(priority as u8).to_string(), "-g", &group], "", &[]).await.map(drop)
    }

    pub fn calls_since(&self, start: Timestamp) -> Vec<RequestRecord> {
        let mut calls = self.sandbox.armsim().requests();
        calls.retain(|call| call.time >= start);
        calls
    }

    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let started = Instant::now();
            if holds().await? {
                return Ok(());
            }
            let manager = self.sandbox.manager();
            if Instant::now() > deadline || manager.exit_status()?.is_some() {
                let log = manager.log()?;
                let last: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(15)).collect();
                bail!("gave up waiting until {what}. The manager's last output:\n{}", last.join("\n"));
            }
            tokio::time::sleep(LOOK_INTERVAL.max(started.elapsed() * 2)).await;
        }
    }

    pub async fn tenant(&self, namespace: &str) -> Result<Tenant<'_>> {
        let mut objects = Objects { client: self.sandbox.management(), namespace: String::new() };
        objects.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
        namespace.clone_into(&mut objects.namespace);
        for object in manifests::shared(namespace) {
            objects.create(&object).await?;
        }
        Ok(Tenant { site: self, objects, replicas: Mutex::default() })
    }
}

impl Tenant<'_> {
    /// Returns the names of the clusters.
    pub async fn add_clusters(&self, count: usize) -> Result<Vec<String>> {
        let names: Vec<String> = (0..count).map(|number| format!("{}-{number}", self.objects.namespace)).collect();
        each(&names, |name| self.add_cluster(name)).await?;
        Ok(names)
    }

    async fn add_cluster(&self, name: &str) -> Result<()> {
        let (sandbox, objects) = (&self.site.sandbox, &self.objects);
        let group = format!("/subscriptions/{}/resourceGroups/{name}", sandbox::SUBSCRIPTION_ID);
        let network = format!("{group}/providers/Microsoft.Network/virtualNetworks/network");
        let azure = sandbox.armsim();
        azure.outside("PUT", &format!("{group}?api-version=2021-04-01"), Some(&json!({"location": "eastus"})))?;
        azure.outside("PUT", &format!("{network}?api-version=2024-03-01"), Some(&manifests::network()))?;
        let has_network = async || {
            Ok(azure.resource(&network).is_some_and(|it| it["properties"]["provisioningState"] == "Succeeded"))
        };
        self.site.until("the network exists", has_network).await?;

        let provisioned = json!({"initialization": {"infrastructureProvisioned": true}});
        if self.site.stand_in.is_none() {
            let mut control_plane = manifests::control_plane(name);
            control_plane["metadata"]["namespace"] = json!(objects.namespace);
            sandbox.apply(&control_plane.to_string()).await?;
        }
        self.create_pair(name, manifests::cluster(name), manifests::azure_cluster(name)).await?;
        if self.site.stand_in.is_some() {
            objects.patch_status("Cluster", name, provisioned.clone()).await?;
        } else {
            // Cluster API would wait 30 s after a connection that fails for want of it.
            let secret = format!("{name}-kubeconfig");
            self.site
                .until("the kubeconfig exists", async || Ok(!objects.get("Secret", &secret).await?.is_null()))
                .await?;
        }
        // In the words of both contracts.
        objects
            .patch_status("AzureCluster", name, json!({"ready": true, "initialization": {"provisioned": true}}))
            .await?;
        let is_provisioned = async || {
            Ok(objects.get("Cluster", name).await?["status"]["initialization"]["infrastructureProvisioned"] == true)
        };
        self.site.until("the cluster is provisioned", is_provisioned).await
    }

    /// In a cluster of its own. Returns its name.
    pub async fn add_settled_pool(&self, replicas: usize) -> Result<String> {
        let pool = self.add_pools(&self.add_clusters(1).await?, 1, replicas).await?.concat();
        self.settled().await.map(|()| pool)
    }

    /// Spreads the pools over the clusters, and returns their names. No other tenant has these names, since Nodes
    /// are named after their pool and a site has one workload API server.
    pub async fn add_pools(&self, clusters: &[String], count: usize, replicas: usize) -> Result<Vec<String>> {
        let pools: Vec<(&String, String)> = clusters
            .iter()
            .cycle()
            .zip(0..count)
            .map(|(cluster, number)| (cluster, format!("{}-p{number}", self.objects.namespace)))
            .collect();
        each(&pools, |(cluster, name)| self.add_pool(cluster, name, replicas)).await?;
        Ok(pools.into_iter().map(|(_, name)| name).collect())
    }

    pub async fn add_pool(&self, cluster: &str, name: &str, replicas: usize) -> Result<()> {
        let key = self.site.sandbox.env().get("AZURE_SSH_PUBLIC_KEY_B64").map_or("", String::as_str);
        self.replicas.lock().insert(name.to_owned(), replicas);
        let pool = manifests::azure_pool(name, self.site.surge, key);
        self.create_pair(cluster, manifests::machine_pool(cluster, name, replicas), pool).await
    }

    /// Gives the infrastructure object its owner and label, as Cluster API would.
    async fn create_pair(&self, cluster: &str, mut core: Value, mut infrastructure: Value) -> Result<()> {
        core["metadata"]["labels"] = json!({CLUSTER_LABEL: cluster});
        infrastructure["metadata"]["labels"] = json!({CLUSTER_LABEL: cluster});
        if self.site.stand_in.is_none() {
            self.objects.create(&infrastructure).await?;
            return self.objects.create(&core).await;
        }
        let owner = self.objects.create_and_get(&core).await?;
        infrastructure["metadata"]["ownerReferences"] = json!([manifests::reference_to(&owner, true)]);
        self.objects.create(&infrastructure).await
    }

    /// Returns the moment at which the edit was sent.
    pub async fn scale(&self, pool: &str, replicas: usize) -> Result<Timestamp> {
        self.replicas.lock().insert(pool.to_owned(), replicas);
        let sent = Timestamp::now();
        self.objects.patch("MachinePool", pool, json!({"spec": {"replicas": replicas}})).await.map(|()| sent)
    }

    pub async fn set_version(&self, pool: &str, version: &str) -> Result<()> {
        self.objects.patch("MachinePool", pool, json!({"spec": {"template": {"spec": {"version": version}}}})).await
    }

    /// Only with the stand-in, which leaves the infrastructure object to us.
    pub async fn delete_pool(&self, pool: &str) -> Result<()> {
        self.replicas.lock().remove(pool);
        self.objects.delete("AzureMachinePool", pool).await?;
        self.objects.delete("MachinePool", pool).await
    }

    /// How often this has happened to the tenant's VMs.
    pub fn count(&self, kind: VmEventKind) -> usize {
        let groups = format!("/resourceGroups/{}-", self.objects.namespace);
        let events = self.site.sandbox.armsim().vm_events();
        events.iter().filter(|event| event.kind == kind && event.provider_id.contains(&groups)).count()
    }

    /// Waits until Azure is at rest, and each pool has its instances and as many Machines with ready Nodes.
    pub async fn settled(&self) -> Result<()> {
        self.site.until("the pools have settled", async || self.is_settled().await).await
    }

    /// The cheapest checks come first, since a listing costs the CPU that is being measured.
    async fn is_settled(&self) -> Result<bool> {
        let wanted = self.replicas.lock().clone();
        let (total, stand_in) = (wanted.values().sum::<usize>(), self.site.stand_in.as_ref());
        let written = stand_in.map(|stand_in| stand_in.machines_in(&self.objects.namespace)).transpose()?;
        if written.is_some_and(|machines| machines != total)
            || self.site.sandbox.armsim().operations_in_progress() > 0
            || self.count(VmEventKind::Created) != total + self.count(VmEventKind::Deleted)
        {
            return Ok(false);
        }
        let pools = self.objects.list("AzureMachinePool", "").await?;
        let has_its_size = |pool: &Value| {
            let (status, replicas) = (&pool["status"], wanted.get(text(&pool["metadata"]["name"])).copied());
            Some(items(&pool["spec"]["providerIDList"]).len()) == replicas
                && status["ready"] == true
                && items(&status["longRunningOperationStates"]).is_empty()
                && condition(pool, "Ready")["status"] != "False"
        };
        if pools.len() != wanted.len() || !pools.iter().all(has_its_size) {
            return Ok(false);
        }
        if stand_in.is_some() {
            return Ok(true);
        }
        let machines = self.objects.list("Machine", "").await?;
        let is_ready = |it: &Value| {
            condition(it, "NodeReady")["status"] == "True" && it["metadata"]["deletionTimestamp"].is_null()
        };
        Ok(machines.len() == total && machines.iter().all(is_ready))
    }
}

/// Does `work` on several items at a time.
pub async fn each<'a, T, F: Future<Output = Result<()>>>(items: &'a [T], work: impl Fn(&'a T) -> F) -> Result<()> {
    stream::iter(items).map(work).buffer_unordered(CONCURRENCY).try_collect().await
}
