//! The way out of a deletion for which Azure can no longer be reached.

use capvmss_api::conditions::reason;
use capvmss_api::keys;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};

use crate::runtime::{Pass, Reported, Stop, Subject};
use crate::scope;

/// A Cluster's annotation counts only while the Cluster itself is being deleted, so that no scale-in leaves a VM.
pub fn is_asked<K: Reported>(pass: &Pass<'_>, subject: &Subject<'_, K>) -> Result<bool, Stop> {
    if !subject.is_deleting() {
        return Ok(false);
    }
    let cluster = scope::cluster_of(pass, subject.object.as_ref())?;
    Ok(asks(subject.object.as_ref()) || cluster.is_some_and(|cluster| asks(cluster.as_ref())))
}

fn asks(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
        && object.annotations().get(keys::ABANDON_RESOURCES).is_some_and(|value| value == "true")
}

/// Lets the object go, and says what that leaves.
pub async fn release<K: Reported>(subject: &mut Subject<'_, K>, finalizer: &str) -> Result<(), Stop> {
    subject.release(finalizer).await?;
    let owner =
        format!("{}/{}/{}", subject.object.namespace().unwrap_or_default(), K::kind(&()), subject.object.name_any());
    let note = format!("Its resources stay in Azure. Find them by the tag capvmss-owner={owner}, and delete them");
    tracing::warn!("{note}");
    subject.event(EventType::Warning, reason::ABANDONED, &note).await;
    Ok(())
}
