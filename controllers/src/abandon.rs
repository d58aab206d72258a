//! The way out of a deletion for which Azure can no longer be reached.

use capvmss_api::conditions::reason;
use capvmss_api::keys;
use capvmss_api::record::Record;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};

use crate::runtime::{ObjectWriter, ReconcileError, Recorded, Reported};
use crate::{credentials_hold, scope};

/// A Cluster's annotation counts only while the Cluster itself is being deleted, so that no scale-in leaves a VM.
pub fn is_asked<K: Reported>(writer: &ObjectWriter<'_, K>) -> Result<bool, ReconcileError> {
    if !writer.is_deleting() {
        return Ok(false);
    }
    let cluster = scope::cluster_of(writer.ctx, writer.object.as_ref())?;
    Ok(asks(writer.object.as_ref()) || cluster.is_some_and(|cluster| asks(cluster.as_ref())))
}

fn asks(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
        && object.annotations().get(keys::ABANDON_RESOURCES).is_some_and(|value| value == "true")
}

/// Lets the object go, and says what that leaves.
pub async fn leave_resources<K: Recorded>(
    writer: &mut ObjectWriter<'_, K>,
    record: &Record,
) -> Result<(), ReconcileError> {
    credentials_hold::remove_finalizers(writer, record).await?;
    let owner =
        format!("{}/{}/{}", writer.object.namespace().unwrap_or_default(), K::kind(&()), writer.object.name_any());
    let note = format!(
        "The object was deleted, but its resources stay in Azure. Find them by the tag capvmss-owner={owner}, and \
         delete them"
    );
    tracing::warn!("{note}");
    writer.event(EventType::Warning, reason::ABANDONED, &note).await;
    Ok(())
}
