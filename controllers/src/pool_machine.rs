//! AzureMachinePoolMachine: its deletion, also when its pool is gone.
//!
//! A pool that goes without its finalizer leaves pool machines that no worker looks after. Their finalizers would hold
//! their Machines, and so the Cluster, for ever.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::{AzureMachinePool, AzureMachinePoolMachine, keys};
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::capi;
use crate::runtime::manager::Manager;
use crate::runtime::{ReconcileError, patch_metadata};

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn finalize_orphans(manager: &Manager) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        for object in manager.pool_machines.all().iter().filter(|it| it.metadata.deletion_timestamp.is_some()) {
            if let Err(error) = finalize_if_orphaned(manager, object).await {
                tracing::warn!(
                    ?error,
                    name = object.name_any(),
                    "cannot remove the finalizer of a pool machine that has no pool"
                );
            }
        }
    }
}

async fn finalize_if_orphaned(manager: &Manager, object: &AzureMachinePoolMachine) -> Result<(), ReconcileError> {
    let owner = object.owner_references().iter().find(|owner| owner.kind == "AzureMachinePool").map(|it| &it.name);
    let (namespace, Some(pool)) = (object.namespace().unwrap_or_default(), owner) else { return Ok(()) };
    let is_held = object.finalizers().iter().any(|finalizer| finalizer == keys::POOL_MACHINE_FINALIZER);
    if !is_held
        || capi::is_paused(object)
        || !manager.options.selects(object)
        || manager.pools.get(&namespace, pool)?.is_some()
    {
        return Ok(());
    }
    if manager.api::<AzureMachinePool>(&namespace).get_opt(pool).await?.is_none() {
        let note = format!(
            "This pool machine's pool is gone, so its VM stays in Azure. The VM has the tag \
             capvmss-owner={namespace}/AzureMachinePool/{pool}"
        );
        manager.event(object, EventType::Warning, reason::RESOURCES_LEFT, &note).await;
        delete(manager, object).await?;
    }
    Ok(())
}

/// Removes the finalizer too.
pub async fn delete(manager: &Manager, object: &AzureMachinePoolMachine) -> Result<(), ReconcileError> {
    let others: Vec<&String> =
        object.finalizers().iter().filter(|other| *other != keys::POOL_MACHINE_FINALIZER).collect();
    if others.len() < object.finalizers().len() {
        patch_metadata(manager, &manager.pool_machines, object, json!({"metadata": {"finalizers": others}})).await?;
    }
    if object.metadata.deletion_timestamp.is_none() {
        manager
            .api::<AzureMachinePoolMachine>(&object.namespace().unwrap_or_default())
            .delete(&object.name_any(), &same_uid(object))
            .await?;
    }
    Ok(())
}

/// Azure reuses instance IDs, so a newer object may have the same name.
pub fn same_uid(object: &impl Resource) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}
