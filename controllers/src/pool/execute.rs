//! Carries out a plan. It makes no choices.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::{AzureMachinePoolMachine, AzureMachinePoolMachineSpec, StringMap, keys};
use capvmss_planner::pool::{Action, Plan, Stamp};
use capvmss_services::arm::Error;
use capvmss_services::reconciler::{Progress, Service};
use capvmss_services::resources::BootstrapData;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::PoolPass;
use super::azure_view::AzureView;
use super::desired::Desired;
use super::members::{Member, Members};
use crate::capi::Machine;
use crate::runtime::cache::{Cache, Cached};
use crate::runtime::{Stop, patch_metadata};
use crate::scope;

pub async fn execute(
    this: &PoolPass<'_>,
    view: &mut AzureView,
    desired: &Desired,
    members: &Members,
    plan: &Plan,
) -> Result<(), Stop> {
    pass_on_timeouts(this, members).await?;
    for action in &plan.actions {
        tracing::debug!(?action, "executing");
        let member = |id: &str| members.get(id).ok_or(Stop::Stale);
        match action {
            Action::Track { id, stamp } => track(this, id, stamp, members.get(id)).await?,
            Action::DeleteMachine { id } => delete_machine(this, member(id)?).await?,
            Action::Release { id } => release(this, member(id)?).await?,
            Action::SetReplicas { replicas } => {
                let machine_pool = this.machine_pool.as_deref().ok_or(Stop::Stale)?;
                patch_spec(this, &this.pass.context.machine_pools, machine_pool, json!({"replicas": replicas})).await?;
            }
            write => {
                let outcome = write_to_azure(this, view, desired, write).await?;
                view.wrote(write, outcome);
            }
        }
    }
    Ok(())
}

/// The outer error means that nothing was sent.
async fn write_to_azure(
    this: &PoolPass<'_>,
    view: &AzureView,
    desired: &Desired,
    action: &Action,
) -> Result<Result<Option<Duration>, Error>, Stop> {
    let (set, reconciler) = (&this.set, &this.reconciler);
    let model = || desired.model.as_ref().map_err(Stop::clone);
    let observed = || view.observed().ok_or(Stop::Again);
    let (outcome, reason, note) = match action {
        Action::CreateSet { capacity } => (
            set.create(reconciler, model()?, &bootstrap(this).await?, *capacity).await,
            reason::PROVISIONING,
            format!("Creating the scale set with {capacity} instances"),
        ),
        Action::PushJoinData => {
            return Ok(set.push_join_data(reconciler, &bootstrap(this).await?, &observed()?.set).await);
        }
        Action::Retarget { replacing } => {
            return Ok(set.store_replacing(reconciler, &observed()?.set, replacing).await);
        }
        Action::ApplyLatestModel { ids } => (
            set.apply_latest_model(reconciler, ids).await,
            "ApplyingLatestModel",
            format!(
                "Bringing {} instances to the latest model, without a restart, to stay within Azure's limit of ten",
                ids.len()
            ),
        ),
        Action::Grow { capacity, replacing } => (
            set.grow(reconciler, &bootstrap(this).await?, &observed()?.set, *capacity, replacing).await,
            reason::SCALING_UP,
            format!("Growing from {} to {capacity} instances", observed()?.instances.len()),
        ),
        Action::UpdateModel => {
            let (model, observed) = (model()?, observed()?);
            let fields = desired.changed_fields(&observed.revision().unwrap_or_default(), &model.revision);
            let cause = fields.map(|fields| format!(", as these changed: {}", fields.join(", "))).unwrap_or_default();
            let outcome = set.update_model(reconciler, model, &bootstrap(this).await?, &observed.set).await;
            (outcome, reason::ROLLING_OUT, format!("Rolling out revision {}{cause}", model.revision))
        }
        Action::UpdateInPlace => {
            let (model, observed) = (model()?, observed()?);
            let (reason, note) = match (observed.revision(), model.unapplied_fields(&observed.set).join(", ")) {
                (Some(_), _) => ("Updating", "Updating the scale set's tags or zones".to_owned()),
                (None, fields) if fields.is_empty() => ("Adopted", "Adopted the scale set as it is".to_owned()),
                (None, fields) => (
                    "Adopted",
                    format!(
                        "Adopted the scale set as it is. It differs from the spec in {fields}, until the next rollout"
                    ),
                ),
            };
            (set.update_in_place(reconciler, model, &observed.set).await, reason, note)
        }
        Action::DeleteInstances { ids } => (
            set.delete_instances(reconciler, ids).await,
            reason::SCALING_DOWN,
            format!("Deleting the drained instances {}", ids.join(", ")),
        ),
        Action::DeleteSet => {
            let poll_after =
                |progress| if let Progress::Pending { retry_after } = progress { Some(retry_after) } else { None };
            (set.delete(reconciler).await.map(poll_after), reason::DELETING, "Deleting the scale set".to_owned())
        }
        Action::Track { .. } | Action::DeleteMachine { .. } | Action::Release { .. } | Action::SetReplicas { .. } => {
            return Ok(Ok(None));
        }
    };
    if outcome.is_ok() {
        this.pass.context.event(this.pool.as_ref(), EventType::Normal, reason, &note).await;
    }
    Ok(outcome)
}

async fn bootstrap(this: &PoolPass<'_>) -> Result<BootstrapData, Stop> {
    let machine_pool = this.machine_pool.as_ref().ok_or_else(scope::no_bootstrap_data)?;
    scope::bootstrap_data(this.pass, machine_pool.bootstrap_secret()).await
}

async fn track(this: &PoolPass<'_>, id: &str, stamp: &Stamp, existing: Option<&Member>) -> Result<(), Stop> {
    let context = this.pass.context;
    let annotations = StringMap::from([
        (keys::VM_ID.to_owned(), stamp.vm_id.clone()),
        (keys::REVISION.to_owned(), stamp.revision.clone()),
    ]);
    if let Some(existing) = existing {
        let patch = json!({"metadata": {"annotations": annotations}});
        return patch_metadata(context, &context.pool_machines, &existing.pool_machine, patch).await.map(drop);
    }
    let Some(machine_pool) = &this.machine_pool else { return Ok(()) };
    let spec = AzureMachinePoolMachineSpec { provider_id: this.provider_id(id), instance_id: id.to_owned() };
    let mut object = AzureMachinePoolMachine::new(&this.pool_machine_name(id), spec);
    let cluster = this.scope.cluster.name_any();
    object.labels_mut().extend([
        (keys::CLUSTER_NAME_LABEL.to_owned(), cluster.clone()),
        (keys::POOL_NAME_LABEL.to_owned(), keys::label_value(&machine_pool.name_any())),
        (keys::AZURE_POOL_LABEL.to_owned(), keys::label_value(&this.pool.name_any())),
        (cluster, "owned".to_owned()),
    ]);
    let filter = this.pool.labels().get_key_value(keys::WATCH_FILTER_LABEL);
    object.labels_mut().extend(filter.map(|(name, value)| (name.clone(), value.clone())));
    *object.annotations_mut() = annotations;
    object.finalizers_mut().push(keys::POOL_MACHINE_FINALIZER.to_owned());
    // Not as its controller: that will be the Machine.
    object.owner_references_mut().extend(this.pool.owner_ref(&()));
    match context.api(this.pass.namespace).create(&PostParams::default(), &object).await {
        // The cache has not caught up with an earlier pass.
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

/// Cluster API does not copy these to a pool's Machines, so a blocked drain would wait for ever.
async fn pass_on_timeouts(this: &PoolPass<'_>, members: &Members) -> Result<(), Stop> {
    let Some(machine_pool) = &this.machine_pool else { return Ok(()) };
    for machine in members.iter().filter_map(|(_, member)| member.machine.as_deref()) {
        let mut wanted = machine_pool.spec.template.spec.deletion;
        // Cluster API gives this one a default.
        wanted.node_deletion_timeout_seconds =
            wanted.node_deletion_timeout_seconds.or(machine.spec.deletion.node_deletion_timeout_seconds);
        if machine.spec.deletion != wanted {
            patch_spec(this, &this.pass.context.machines, machine, json!({"deletion": wanted})).await?;
        }
    }
    Ok(())
}

/// For an object of Cluster API's, whose status changes too often for a patch that depends on its version.
async fn patch_spec<K: Cached<Scope = NamespaceResourceScope>>(
    this: &PoolPass<'_>,
    cache: &Cache<K>,
    object: &K,
    spec: Value,
) -> Result<(), Stop> {
    let (context, patch) = (this.pass.context, Patch::Merge(json!({"metadata": {"uid": object.uid()}, "spec": spec})));
    let written =
        context.api::<K>(this.pass.namespace).patch(&object.name_any(), &PatchParams::default(), &patch).await?;
    cache.update(&context.subscriptions, written);
    Ok(())
}

async fn delete_machine(this: &PoolPass<'_>, member: &Member) -> Result<(), Stop> {
    let machine = member.machine.as_ref().ok_or(Stop::Stale)?;
    tracing::info!(machine = machine.name_any(), "deleting a Machine");
    this.pass.context.api::<Machine>(this.pass.namespace).delete(&machine.name_any(), &only(machine.as_ref())).await?;
    Ok(())
}

async fn release(this: &PoolPass<'_>, member: &Member) -> Result<(), Stop> {
    let (context, object) = (this.pass.context, member.pool_machine.as_ref());
    let others: Vec<&String> =
        object.finalizers().iter().filter(|other| *other != keys::POOL_MACHINE_FINALIZER).collect();
    if others.len() < object.finalizers().len() {
        patch_metadata(context, &context.pool_machines, object, json!({"metadata": {"finalizers": others}})).await?;
    }
    if object.metadata.deletion_timestamp.is_none() {
        context.api::<AzureMachinePoolMachine>(this.pass.namespace).delete(&object.name_any(), &only(object)).await?;
    }
    Ok(())
}

/// Names are reused along with instance IDs.
fn only(object: &impl Resource) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}
