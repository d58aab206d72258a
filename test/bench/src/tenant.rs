//! The clusters and pools of one namespace.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use armsim::{RequestRecord, VmEventKind};
use e2e::{Objects, condition, items, text};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::manifests::{self, CLUSTER_LABEL};
use crate::site::{Site, each};

/// One namespace of a site. Its name starts those of its clusters, which are also their resource groups'.
pub struct Tenant<'a> {
    site: &'a Site,
    pub objects: Objects,
    /// Merged into the spec of each AzureMachinePool.
    pool_spec: Value,
    /// By pool.
    replicas: Mutex<BTreeMap<String, usize>>,
}

impl Site {
    pub async fn tenant(&self, namespace: &str) -> Result<Tenant<'_>> {
        let mut objects = Objects { client: self.sandbox.management(), namespace: String::new() };
        objects.ensure(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
        namespace.clone_into(&mut objects.namespace);
        for object in manifests::shared(namespace) {
            objects.ensure(&object).await?;
        }
        Ok(Tenant { site: self, objects, pool_spec: json!({}), replicas: Mutex::default() })
    }
}

impl Tenant<'_> {
    /// Gives the tenant's pools these fields.
    pub fn with_pool_spec(self, pool_spec: Value) -> Self {
        Self { pool_spec, ..self }
    }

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
        let mut pool = manifests::azure_pool(name, self.site.surge, key);
        e2e::merge(&mut pool["spec"], &self.pool_spec);
        self.create_pair(cluster, manifests::machine_pool(cluster, name, replicas), pool).await
    }

    /// Gives the infrastructure object its owner and label, as Cluster API would.
    async fn create_pair(&self, cluster: &str, mut core: Value, mut infrastructure: Value) -> Result<()> {
        core["metadata"]["labels"] = json!({CLUSTER_LABEL: cluster});
        infrastructure["metadata"]["labels"] = json!({CLUSTER_LABEL: cluster});
        if self.site.stand_in.is_none() {
            self.objects.ensure(&infrastructure).await?;
            return self.objects.ensure(&core).await.map(drop);
        }
        let owner = self.objects.ensure(&core).await?;
        infrastructure["metadata"]["ownerReferences"] = json!([manifests::reference_to(&owner, true)]);
        self.objects.ensure(&infrastructure).await.map(drop)
    }

    /// Returns the moment at which the edit was sent.
    pub async fn scale(&self, pool: &str, replicas: usize) -> Result<Timestamp> {
        self.replicas.lock().insert(pool.to_owned(), replicas);
        let sent = Timestamp::now();
        self.objects.patch("MachinePool", pool, json!({"spec": {"replicas": replicas}})).await.map(|()| sent)
    }

    /// Returns every call from the edit until the pool has settled, and `quiet` has passed.
    pub async fn resize(&self, pool: &str, replicas: usize, quiet: Duration) -> Result<Vec<RequestRecord>> {
        let sent = self.scale(pool, replicas).await?;
        self.settled().await?;
        tokio::time::sleep(quiet).await;
        Ok(self.site.calls_since(sent))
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
