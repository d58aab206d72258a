//! Puts a user's edits before the controllers.

use std::collections::BTreeSet;

use capvmss_api::{AzureCluster, AzureClusterIdentity, AzureMachine, AzureMachinePool, AzureMachineTemplate, keys};
use k8s_openapi::api::core::v1::Secret;
use kube::Error;
use serde_json::{Value, json};

use super::cluster_api::{self, text};
use super::dry_run::Address;
use super::{ClusterName, Preview};
use crate::capi::{Cluster, MachinePool, Reference};

impl Preview {
    /// Takes each object as it would be stored, and returns the Clusters whose objects that concerns.
    /// Kinds that no controller reads are passed over.
    pub async fn edit(&self, objects: &[Value]) -> Result<BTreeSet<ClusterName>, Error> {
        let mut edited = Vec::new();
        for object in objects {
            let Some(address) = address_of(object) else { continue };
            let before = self.objects.get(&address).await?.unwrap_or_default();
            // The fields that the controllers read are the same in each version of Cluster API's kinds, except in
            // the status. So the stored one stays.
            let mut after = object.clone();
            json_patch::merge(&mut after, &json!({"status": null}));
            json_patch::merge(&mut after, &json!({"status": before["status"]}));
            self.objects.put(&address, after.clone());
            edited.push((address, before, after));
        }
        for (_, before, after) in &edited {
            match text(&after["kind"]) {
                "Cluster" => cluster_api::follow_cluster(&self.objects, after.clone()).await?,
                "MachinePool" => cluster_api::follow_machine_pool(&self.objects, before, after.clone()).await?,
                _ => {}
            }
        }
        let mut clusters = BTreeSet::new();
        for (address, ..) in &edited {
            clusters.extend(self.clusters_of(&self.objects.get(address).await?.unwrap_or_default()).await?);
        }
        Ok(clusters)
    }

    /// Makes a bootstrap config count as edited, and returns its Cluster. The edit itself may be in another version of
    /// the API than the controller reads, and only the fact of it matters.
    pub async fn edit_bootstrap_config(&self, edited: &Value) -> Result<Option<ClusterName>, Error> {
        let (metadata, api_version) = (&edited["metadata"], text(&edited["apiVersion"]));
        let reference = Reference {
            api_group: api_version.split('/').next().unwrap_or_default().to_owned(),
            kind: text(&edited["kind"]).to_owned(),
            name: text(&metadata["name"]).to_owned(),
        };
        let Some(kind) = self.manager.on_demand.config_kind(&self.manager.client, &reference).await? else {
            return Ok(None);
        };
        let address = Address::of_kind(&kind, text(&metadata["namespace"]), &reference.name);
        let Some(mut stored) = self.objects.get(&address).await? else { return Ok(None) };
        json_patch::merge(&mut stored, &json!({"spec": {"editedInPreview": true}}));
        self.objects.put(&address, stored.clone());
        Ok(cluster_of(&stored))
    }

    async fn clusters_of(&self, object: &Value) -> Result<Vec<ClusterName>, Error> {
        let (namespace, name) = (text(&object["metadata"]["namespace"]), &object["metadata"]["name"]);
        if object["kind"] != "AzureClusterIdentity" {
            return Ok(cluster_of(object).into_iter().collect());
        }
        let clusters = self.objects.list(&Address::of::<AzureCluster>(namespace, "")).await?;
        Ok(clusters.iter().filter(|user| user["spec"]["identityRef"]["name"] == *name).filter_map(cluster_of).collect())
    }
}

/// The Cluster that an object is, or belongs to.
pub fn cluster_of(object: &Value) -> Option<ClusterName> {
    let metadata = &object["metadata"];
    let owner = metadata["ownerReferences"].as_array().into_iter().flatten().find(|owner| owner["kind"] == "Cluster");
    let name = match owner {
        _ if object["kind"] == "Cluster" => metadata["name"].as_str(),
        Some(owner) => owner["name"].as_str(),
        None => object["spec"]["clusterName"].as_str().or(metadata["labels"][keys::CLUSTER_NAME_LABEL].as_str()),
    };
    Some((text(&metadata["namespace"]).to_owned(), name?.to_owned()))
}

fn address_of(object: &Value) -> Option<Address> {
    let group = text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
    let address = match (group, text(&object["kind"])) {
        ("", "Secret") => Address::of::<Secret>,
        (keys::CLUSTER_API_GROUP, "Cluster") => Address::of::<Cluster>,
        (keys::CLUSTER_API_GROUP, "MachinePool") => Address::of::<MachinePool>,
        (keys::GROUP, "AzureCluster") => Address::of::<AzureCluster>,
        (keys::GROUP, "AzureClusterIdentity") => Address::of::<AzureClusterIdentity>,
        (keys::GROUP, "AzureMachine") => Address::of::<AzureMachine>,
        (keys::GROUP, "AzureMachinePool") => Address::of::<AzureMachinePool>,
        (keys::GROUP, "AzureMachineTemplate") => Address::of::<AzureMachineTemplate>,
        _ => return None,
    };
    Some(address(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"])))
}
