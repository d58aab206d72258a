//! Finalizers that keep an identity and its Secret for as long as an object needs them for its own deletion.
//!
//! There is one for each cluster. Where machines and pools hold it, they share it, and the last of them takes it off.
//! Each change of an identity wakes all who use it, so one for each of them would take time quadratic in their number.

use capvmss_api::keys;
use capvmss_api::record::Record;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::identity::{self, Session};
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError, Recorded, patch_metadata};
use crate::scope;

/// The record entries that name the objects which have our finalizer, each as `<namespace>/<name>`.
pub const IDENTITY: &str = "identity";
const SECRET: &str = "identitySecret";

/// Stores the record and the object's own finalizer, and then holds the session's credentials in place of any others.
pub async fn hold<K: Recorded>(
    writer: &mut ObjectWriter<'_, K>,
    session: &Session,
    record: &mut Record,
) -> Result<(), ReconcileError> {
    let ctx = writer.ctx;
    let finalizer = finalizer_of(writer.object.as_ref());
    for (entry, name) in [(IDENTITY, Some(session.identity_name())), (SECRET, session.secret_name())] {
        if let Some(previous) = record.get(entry).filter(|previous| Some(*previous) != name.as_deref()) {
            set_finalizer(ctx, entry, previous, &finalizer, false).await?;
        }
        record.retain(|other| other != entry);
        name.into_iter().for_each(|name| record.set(entry, name));
    }
    writer.ensure_finalizer(record).await?;
    set_finalizer(ctx, IDENTITY, &session.identity_name(), &finalizer, true).await?;
    let Some(secret) = session.secret_name() else { return Ok(()) };
    match set_finalizer(ctx, SECRET, &secret, &finalizer, true).await {
        // A policy may guard the Secret, and that is no reason to hold up a cluster.
        Err(ReconcileError::Kubernetes(error)) => tracing::warn!(error, secret, "cannot give the Secret a finalizer"),
        outcome => outcome?,
    }
    identity::label_secret_for_move(ctx, &session.identity).await
}

/// Lets go of what the record names, and then removes the object's own finalizer.
pub async fn remove_finalizers<K: Recorded>(
    writer: &mut ObjectWriter<'_, K>,
    record: &Record,
) -> Result<(), ReconcileError> {
    let ctx = writer.ctx;
    if record.get(IDENTITY).or(record.get(SECRET)).is_none() {
        return writer.remove_finalizer().await;
    }
    // Two that went at once would each leave the finalizer to the other.
    let _one_at_a_time = ctx.manager.releasing_credentials.lock().await;
    let (holder, others) = (writer.object.clone(), fellow_holders(ctx, writer.object.as_ref()).await?);
    for entry in [SECRET, IDENTITY] {
        if let Some(name) = record.get(entry).filter(|name| others.iter().all(|other| other.get(entry) != Some(name))) {
            set_finalizer(ctx, entry, name, &finalizer_of(holder.as_ref()), false).await?;
        }
    }
    writer.remove_finalizer().await
}

/// The records of the other machines and pools that may share the holder's finalizer.
async fn fellow_holders<K: Recorded>(ctx: &ReconcileContext<'_>, holder: &K) -> Result<Vec<Record>, ReconcileError> {
    fn record_of<Other: Recorded>(other: &Other, holder: &impl Resource) -> Option<Record> {
        let is_fellow = other.uid() != holder.uid() && other.finalizers().iter().any(|it| it == Other::FINALIZER);
        Record::of(other.meta()).ok().filter(|_| is_fellow)
    }
    let Some(cluster) = shared_with(holder) else { return Ok(Vec::new()) };
    let pools = ctx.labelled(&ctx.manager.pools, cluster, true).await?;
    let machines = ctx.labelled(&ctx.manager.azure_machines, cluster, true).await?;
    let pools = pools.iter().filter_map(|pool| record_of(pool.as_ref(), holder));
    Ok(pools.chain(machines.iter().filter_map(|machine| record_of(machine.as_ref(), holder))).collect())
}

/// The Cluster of a machine or pool. An AzureCluster shares its finalizer with nothing.
fn shared_with<K: Recorded>(holder: &K) -> Option<&str> {
    scope::cluster_name(holder).filter(|_| K::FINALIZER != keys::CLUSTER_FINALIZER)
}

/// An AzureCluster's is the one that the Go provider used.
fn finalizer_of<K: Recorded>(holder: &K) -> String {
    let name = shared_with(holder).map_or_else(|| holder.name_any(), |cluster| format!("Cluster/{cluster}"));
    keys::identity_finalizer(&holder.namespace().unwrap_or_default(), &name)
}

async fn set_finalizer(
    ctx: &ReconcileContext<'_>,
    entry: &str,
    name: &str,
    finalizer: &str,
    is_wanted: bool,
) -> Result<(), ReconcileError> {
    if entry == IDENTITY {
        let Some(identity) = identity::find(ctx, name).await? else { return Ok(()) };
        let Some(patch) = patch_for(identity.as_ref(), finalizer, is_wanted) else { return Ok(()) };
        return patch_metadata(ctx.manager, &ctx.manager.identities, &identity, patch).await.map(drop);
    }
    let Some((namespace, name)) = name.split_once('/') else { return Ok(()) };
    let Some(secret) = ctx.secret(namespace, name).await? else { return Ok(()) };
    let Some(patch) = patch_for(secret.as_ref(), finalizer, is_wanted) else { return Ok(()) };
    ctx.wrote_secret(
        ctx.manager.api::<Secret>(namespace).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?,
    );
    Ok(())
}

/// `None` if there is nothing to change. An object that is being deleted takes no new finalizer.
fn patch_for(object: &impl Resource, finalizer: &str, is_wanted: bool) -> Option<Value> {
    let mut all: Vec<&str> = object.finalizers().iter().map(String::as_str).collect();
    if all.contains(&finalizer) == is_wanted || (is_wanted && object.meta().deletion_timestamp.is_some()) {
        return None;
    }
    all.retain(|other| *other != finalizer);
    all.extend(is_wanted.then_some(finalizer));
    Some(json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": all}}))
}
