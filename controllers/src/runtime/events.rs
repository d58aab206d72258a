//! Writes Kubernetes Events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};

const MAX_NOTE_BYTES: usize = 1024;

/// An Event that cannot be written is only logged.
pub async fn publish(client: &Client, object: &ObjectReference, type_: EventType, reason: &str, note: &str) {
    let cut = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned());
    let event = Event { type_, reason: reason.to_owned(), note: cut, action: "Reconcile".to_owned(), secondary: None };
    // A shared recorder would fold this into an earlier Event of the same reason, and keep only that one's note.
    let recorder = Recorder::new(client.clone(), "capvmss".into());
    if let Err(error) = recorder.publish(&event, object).await {
        // A namespace that is being deleted takes none, and this may be the only word of what is left in Azure.
        tracing::warn!(%error, reason, note, "cannot write an Event");
    }
}
