//! Writes to the object that a pass is about. Nothing is written unless it differs.

use std::sync::Arc;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::json::compact;
use capvmss_api::record::Record;
use capvmss_api::*;
use k8s_openapi::NamespaceResourceScope;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::cache::{Cache, Cached};
use super::{ReconcileContext, ReconcileError};
use crate::runtime::manager::Manager;

/// A kind whose status the provider writes.
pub trait Reported: Cached<Scope = NamespaceResourceScope> {
    type Status: Clone + Default + PartialEq + Serialize + Send + Sync;

    fn cache(manager: &Manager) -> &Cache<Self>;
    fn stored_status(&self) -> Self::Status;
    fn conditions(status: &mut Self::Status) -> &mut Vec<Condition>;
}

macro_rules! reported {
    ($kind:ty, $status:ty, $cache:ident) => {
        impl Reported for $kind {
            type Status = $status;

            fn cache(manager: &Manager) -> &Cache<Self> {
                &manager.$cache
            }

            fn stored_status(&self) -> $status {
                self.status.clone().unwrap_or_default()
            }

            fn conditions(status: &mut $status) -> &mut Vec<Condition> {
                &mut status.conditions
            }
        }
    };
}

reported!(AzureCluster, AzureClusterStatus, azure_clusters);
reported!(AzureMachine, AzureMachineStatus, azure_machines);
reported!(AzureMachineTemplate, AzureMachineTemplateStatus, machine_templates);
reported!(AzureMachinePool, AzureMachinePoolStatus, pools);
reported!(AzureMachinePoolMachine, AzureMachinePoolMachineStatus, pool_machines);

/// A kind that has resources in Azure, and so a finalizer and a record.
pub trait Recorded: Reported {
    const FINALIZER: &str;

    fn copy_of_record(status: &mut Self::Status) -> &mut String;

    fn record(&self) -> Result<Record, Problems> {
        Record::latest(self.meta(), Self::copy_of_record(&mut self.stored_status()))
    }
}

macro_rules! recorded {
    ($kind:ty, $finalizer:ident) => {
        impl Recorded for $kind {
            const FINALIZER: &str = keys::$finalizer;

            fn copy_of_record(status: &mut Self::Status) -> &mut String {
                &mut status.record
            }
        }
    };
}

recorded!(AzureCluster, CLUSTER_FINALIZER);
recorded!(AzureMachine, MACHINE_FINALIZER);
recorded!(AzureMachinePool, POOL_FINALIZER);

pub struct ObjectWriter<'a, K: Reported> {
    pub ctx: &'a ReconcileContext<'a>,
    /// As last read or written.
    pub object: Arc<K>,
    /// Written when the pass ends, however it ends.
    pub status: K::Status,
    /// Whether the spec passed every check, if the pass got that far.
    spec_accepted: Option<Result<(), Problems>>,
    /// Further conditions, which are stamped with the generation that the pass ends with.
    pub notes: Vec<Condition>,
    /// False once a write has shown that someone else changed the object during the pass.
    pub(super) saw_every_change: bool,
    /// The finalizer is gone, and so there is no status to write.
    pub(super) released: bool,
}

impl<'a, K: Reported> ObjectWriter<'a, K> {
    pub(super) fn new(ctx: &'a ReconcileContext<'a>, object: Arc<K>) -> Self {
        Self {
            ctx,
            status: object.stored_status(),
            object,
            spec_accepted: None,
            notes: Vec::new(),
            saw_every_change: true,
            released: false,
        }
    }

    pub fn is_deleting(&self) -> bool {
        self.object.meta().deletion_timestamp.is_some()
    }

    /// Notes the outcome of the checks for the SpecAccepted condition.
    pub fn set_spec_accepted(&mut self, verdict: Result<(), Problems>) {
        self.spec_accepted = Some(verdict);
    }

    /// Sets or removes a further condition.
    pub fn set_condition(&mut self, type_: &str, condition: Option<Condition>) {
        self.notes.retain(|earlier| earlier.type_ != type_);
        match condition {
            Some(condition) => self.notes.push(condition),
            None => K::conditions(&mut self.status).retain(|old| old.type_ != type_),
        }
    }

    /// A merge patch that fails if the object has changed.
    pub async fn patch(&mut self, patch: Value) -> Result<(), ReconcileError> {
        self.object = patch_metadata(self.ctx.manager, K::cache(self.ctx.manager), &self.object, patch).await?;
        Ok(())
    }

    pub async fn event(&self, type_: EventType, reason: &str, note: &str) {
        self.ctx.manager.event(self.object.as_ref(), type_, reason, note).await;
    }

    pub async fn write_status(&mut self) -> Result<(), ReconcileError> {
        let written = patch_status(self.ctx.manager, &self.object, &self.status).await?;
        let mut metadata = written.meta().clone();
        metadata.resource_version = self.object.resource_version();
        self.saw_every_change &= metadata == *self.object.meta();
        self.object = written;
        Ok(())
    }

    /// Turns the outcome of the pass into conditions, and writes the status.
    pub(super) async fn report(&mut self, error: Option<&ReconcileError>) -> Result<(), ReconcileError> {
        let (generation, now) = (self.object.meta().generation, self.ctx.now);
        if let Some(ReconcileError::Refused(problems)) = error {
            self.set_spec_accepted(Err(problems.clone()));
        }
        let all = K::conditions(&mut self.status);
        crate::capz::tidy_conditions(all);
        let previous_reason = conditions::find(all, conditions::READY).map(|ready| ready.reason.clone());

        let paused = match error {
            Some(ReconcileError::Paused(what)) => {
                Some(Condition::new(conditions::PAUSED, true, reason::PAUSED, &format!("{what} is paused")))
            }
            Some(ReconcileError::Stale(_) | ReconcileError::Requeue) => None,
            _ => Some(Condition::new(conditions::PAUSED, false, reason::NOT_PAUSED, "")),
        };
        let accepted = self.spec_accepted.as_ref().map(|verdict| match verdict {
            Ok(()) => Condition::new(conditions::SPEC_ACCEPTED, true, reason::ACCEPTED, ""),
            Err(problems) => Condition::new(conditions::SPEC_ACCEPTED, false, problems.reason(), &problems.to_string()),
        });
        let ready = match error {
            None => Some(Condition::new(conditions::READY, true, reason::READY, "")),
            Some(error) => error.describe().map(|(reason, mut message)| {
                if message.trim().is_empty() {
                    message = format!("{reason}, with no further description");
                }
                if (error.lacks_access() || reason == reason::NOT_OWNED)
                    && self.object.meta().deletion_timestamp.is_some()
                {
                    let remedy = if error.lacks_access() { "; restore access" } else { "" };
                    let annotation = keys::ABANDON_RESOURCES;
                    message +=
                        &format!("{remedy}, or set the annotation {annotation}=true to leave the resources in Azure");
                }
                Condition::new(conditions::READY, false, reason, &message)
            }),
        };
        let mut warnings = Vec::new();
        for condition in [ready.clone(), accepted, paused].into_iter().flatten().chain(self.notes.drain(..)) {
            let is_news = conditions::find(all, &condition.type_).is_none_or(|old| old.reason != condition.reason);
            let warns = match condition.type_.as_str() {
                conditions::READY => {
                    matches!(error, Some(ReconcileError::Azure(_) | ReconcileError::AzureUntil { .. }))
                }
                other => conditions::WARNINGS.contains(&other) && !condition.is_true(),
            };
            warnings.extend((is_news && warns).then(|| condition.clone()));
            conditions::set(all, condition, generation, now);
        }
        self.write_status().await?;

        if let Some(ready) = ready.filter(|ready| Some(&ready.reason) != previous_reason.as_ref()) {
            tracing::info!(reason = ready.reason, "{}", ready.message);
        }
        for warning in warnings {
            self.event(EventType::Warning, &warning.reason, &warning.message).await;
        }
        Ok(())
    }
}

impl<K: Recorded> ObjectWriter<'_, K> {
    pub fn has_finalizer(&self) -> bool {
        self.object.finalizers().iter().any(|present| present == K::FINALIZER)
    }

    pub fn record(&self) -> Result<Record, Problems> {
        self.object.record()
    }

    /// Stores the record and the finalizer. This comes before any write to Azure that depends on them.
    pub async fn ensure_finalizer(&mut self, record: &Record) -> Result<(), ReconcileError> {
        let (mut metadata, stored) = (Map::new(), self.record()?);
        let text = if stored == *record && stored.serial() > 0 { stored } else { record.clone().after(&stored) }
            .to_annotation();
        if !self.has_finalizer() {
            metadata
                .insert("finalizers".into(), json!([self.object.finalizers(), &[K::FINALIZER.to_owned()]].concat()));
        }
        if self.object.annotations().get(keys::RECORD) != Some(&text) {
            metadata.insert("annotations".into(), json!({keys::RECORD: text}));
        }
        if !metadata.is_empty() {
            self.patch(json!({"metadata": metadata})).await?;
        }
        *K::copy_of_record(&mut self.status) = text;
        Ok(())
    }

    /// Puts back what `kubectl replace` has dropped and the object's deletion will need, whatever its spec is now.
    pub async fn restore_metadata(&mut self) -> Result<(), ReconcileError> {
        if K::copy_of_record(&mut self.status).is_empty() || crate::capi::is_paused(self.object.as_ref()) {
            return Ok(());
        }
        let record = self.record()?;
        if !self.has_finalizer() && !self.is_deleting() {
            self.ensure_finalizer(&record).await?;
        }
        match record
            .get(crate::scope::CLUSTER_ENTRY)
            .filter(|_| crate::scope::cluster_name(self.object.as_ref()).is_none())
        {
            Some(cluster) => self.patch(json!({"metadata": {"labels": {keys::CLUSTER_NAME_LABEL: cluster}}})).await,
            None => Ok(()),
        }
    }

    pub async fn remove_finalizer(&mut self) -> Result<(), ReconcileError> {
        if self.has_finalizer() {
            let others: Vec<&String> = self.object.finalizers().iter().filter(|other| *other != K::FINALIZER).collect();
            self.patch(json!({"metadata": {"finalizers": others}})).await?;
        }
        self.released = true;
        Ok(())
    }
}

/// Applies a merge patch, unless the object has changed since it was read.
pub async fn patch_metadata<K>(
    manager: &Manager,
    cache: &Cache<K>,
    object: &K,
    mut patch: Value,
) -> Result<Arc<K>, ReconcileError>
where
    K: Cached<Scope = NamespaceResourceScope>,
{
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    let api = manager.api::<K>(&object.namespace().unwrap_or_default());
    let written = api.patch(&object.name_any(), &params(), &Patch::Merge(patch)).await?;
    Ok(cache.update(&manager.subscriptions, written))
}

/// Not conditional on the version, so that a resume token is saved even if the spec was edited meanwhile.
pub async fn patch_status<K: Reported>(
    manager: &Manager,
    object: &Arc<K>,
    status: &K::Status,
) -> Result<Arc<K>, ReconcileError> {
    let stored = object.stored_status();
    // Most passes change nothing, and comparing the values is far cheaper than comparing their JSON.
    if stored == *status {
        return Ok(object.clone());
    }
    let (old, new) = (compact(&stored), compact(status));
    if old == new {
        return Ok(object.clone());
    }
    let patch = json!({"metadata": {"uid": object.uid()}, "status": difference(&old, &new)});
    let api = manager.api::<K>(&object.namespace().unwrap_or_default());
    let written = api.patch_status(&object.name_any(), &params(), &Patch::Merge(patch)).await?;
    Ok(K::cache(manager).update(&manager.subscriptions, written))
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some("capvmss".to_owned()), ..PatchParams::default() }
}

/// The merge patch that turns `old` into `new`.
fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
    let changed = changed.map(|(name, value)| (name.clone(), difference(old.get(name).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}
