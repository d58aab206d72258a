//! AzureCluster: the resource group, the network and the load balancers.

use std::sync::Arc;
use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::defaults::{HAD_ENDPOINT, ResolvedCluster};
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::*;
use capvmss_services::ResourceScope;
use capvmss_services::arm::Arm;
use capvmss_services::cluster::{ClusterNetwork, ExistingVnet, Removal, Teardown, Work};
use capvmss_services::reconciler::{Operations, Reconciler};
use kube::ResourceExt;
use kube::runtime::events::EventType;
use serde_json::json;

use crate::absence::{AbsenceConfirmation, BRIEFLY, CONFIRMATION};
use crate::identity::{self, Session};
use crate::recent::Recent;
use crate::reservations::Reservation;
use crate::runtime::worker::Controller;
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError, Recorded, Reported};
use crate::scope::{self, no_owner};
use crate::{abandon, capi, capz, credentials_hold};

/// How often to look whether another cluster has finished with a name or with the network.
const RECHECK: Duration = Duration::from_secs(10);
/// Set once Azure holds nothing more, so that the last steps need no identity.
const RESOURCES_DELETED: &str = "resourcesDeleted";

#[derive(Default)]
pub struct ClusterController {
    reconciled: Recent<(AzureClusterSpec, i32), (Option<ExistingVnet>, Work)>,
    reservation: Option<Reservation>,
    network_is_missing: AbsenceConfirmation,
    teardown: Teardown,
    /// Whether Azure has been seen at work on the deletion.
    has_deleted_any: bool,
    all_is_gone: AbsenceConfirmation,
}

/// The Cluster that an AzureCluster belongs to. It may be gone while the AzureCluster is being deleted.
struct Owner<'a> {
    name: &'a str,
    cluster: Option<&'a capi::Cluster>,
}

/// The cluster as one pass sees it.
struct Desired {
    resolved: ResolvedCluster,
    scope: ResourceScope,
    record: Record,
    managed: ManagedEntries,
}

impl Desired {
    fn new(ctx: &ReconcileContext<'_>, object: &AzureCluster, owner: &Owner<'_>, mut record: Record) -> Self {
        let mut managed = ManagedEntries::default();
        let resolved = scope::resolve(ctx, object, owner.name, owner.cluster, &mut record);
        let scope = scope::resource_scope(&resolved, owner.name, object, &StringMap::new(), &mut record, &mut managed);
        Self { resolved, scope, record, managed }
    }

    fn network<'a>(&'a self, zones: &'a [String]) -> ClusterNetwork<'a> {
        ClusterNetwork { scope: &self.scope, cluster: &self.resolved, zones }
    }
}

impl Controller for ClusterController {
    type Kind = AzureCluster;

    fn ignores(cluster: &AzureCluster) -> bool {
        cluster.annotations().contains_key(keys::MANAGED_BY)
    }

    async fn reconcile(&mut self, writer: &mut ObjectWriter<'_, AzureCluster>) -> Result<Duration, ReconcileError> {
        // Cluster API cannot read the object until this is done, so it is done even while paused.
        if capz::convert_failure_domains(&mut writer.status) {
            writer.write_status().await?;
        }
        writer.restore_metadata().await?;
        let object = writer.object.clone();
        let cluster = scope::cluster_of(writer.ctx, object.as_ref())?;
        if writer.is_deleting() && !writer.has_finalizer() {
            return writer.remove_finalizer().await.map(|()| Duration::ZERO);
        }
        let is_owned = cluster.is_some() && capi::owner_name(object.as_ref(), "Cluster").is_some();
        let cluster_name = scope::cluster_name(object.as_ref()).filter(|_| is_owned || writer.is_deleting());
        let owner = Owner { name: cluster_name.ok_or_else(no_owner("Cluster"))?, cluster: cluster.as_deref() };

        let operations = Operations::new(writer.status.long_running_operation_states.clone());
        let outcome = if writer.is_deleting() {
            self.delete(writer, &owner, &operations).await
        } else {
            self.provision(writer, &owner, &operations).await
        };
        if matches!(outcome, Err(ReconcileError::Azure(_) | ReconcileError::Refused(_))) {
            // The cause may be something that was read earlier and has changed since.
            self.reconciled.forget();
            if !writer.has_finalizer() && !writer.is_deleting() {
                // The refusal is what the user needs to hear, and it may well be why this fails too.
                claim(writer, &owner).await.ok();
            }
        }
        writer.status.long_running_operation_states = operations.to_vec();
        outcome.map(|()| self.reconciled.time_left())
    }
}

impl ClusterController {
    async fn provision(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureCluster>,
        owner: &Owner<'_>,
        operations: &Operations,
    ) -> Result<(), ReconcileError> {
        let ctx = writer.ctx;
        let (object, mut record) = (writer.object.clone(), writer.record()?);
        let mut draft = Desired::new(ctx, &object, owner, record.clone());
        let has_run = writer.status.initialization.is_some() || record.get(HAD_ENDPOINT).is_some();
        if !draft.resolved.conflicts.is_empty() && !has_run {
            let session = Session::open(ctx, &draft.resolved.spec).await?;
            draft.network(&[]).release_unused_values(&session.arm, &mut record).await?;
            draft = Desired::new(ctx, &object, owner, record.clone());
        }
        let spec = &draft.resolved.spec;
        validation::cluster(&draft.resolved).into_result()?;
        let session = Session::open(ctx, spec).await?;
        session.arm.sign_in().await?;
        let catalogue = ctx.manager.azure.catalogue(&session.arm, &spec.subscription_id, &spec.location).await?;
        validation::cluster_in_location(spec, &catalogue).into_result()?;
        let zones = spec.zones_in(&catalogue);

        self.reserve_names(ctx, &draft, owner, has_run)?;

        // Writing the endpoint back is no reason to read Azure again.
        let inputs = AzureClusterSpec { control_plane_endpoint: ApiEndpoint::default(), ..object.spec.clone() };
        let (existing_vnet, work) =
            self.reconciled.for_inputs((inputs, draft.resolved.api_server_port), ctx.manager.options.until_resync());
        // Nothing is recorded until the existing network has been read, so a wrong name can still be corrected.
        let existing_vnet = match existing_vnet {
            Some(existing_vnet) => existing_vnet,
            None => {
                self.network_is_missing.wait(reason::RESOURCE_MISSING)?;
                let surveyed = survey(writer, &draft.network(&zones), &session.arm, &record).await;
                self.reservation.take_if(|_| surveyed.as_ref().is_err_and(|error| error.code == reason::NOT_OWNED));
                let found = surveyed?;
                if found.is_present || !has_run {
                    self.network_is_missing = AbsenceConfirmation::default();
                } else {
                    self.network_is_missing.confirm(CONFIRMATION, reason::RESOURCE_MISSING)?;
                }
                existing_vnet.insert(found)
            }
        };
        draft.network(&zones).note(&object.spec, existing_vnet, &mut record)?;
        let Desired { resolved, scope, mut record, mut managed } = Desired::new(ctx, &object, owner, record);
        let mut problems = validation::cluster(&resolved);
        problems.extend(validation::cluster_in_network(&resolved));
        problems.into_result()?;
        writer.set_spec_accepted(Ok(()));

        let network = ClusterNetwork { scope: &scope, cluster: &resolved, zones: &zones };
        leave_shared_peerings(ctx, &network, &mut record);
        let plan = network.plan(&mut record, &mut managed);
        credentials_hold::hold(writer, &session, &mut record).await?;
        let reconciler = Reconciler { arm: &session.arm, operations, now: ctx.now };
        let mut outcome = plan.carry_out(&reconciler, work).await;
        if let Some(subnet) = plan.new_subnet(&mut record) {
            writer.ensure_finalizer(&record).await?;
            outcome = outcome.and(subnet.create(&reconciler, &mut record).await.map(Some));
            writer.ensure_finalizer(&record).await?;
        }
        if let Err(error) = &outcome {
            network.after_failure(error, &reconciler, &mut record).await?;
            writer.ensure_finalizer(&record).await?;
        }
        ReconcileError::unless_provisioned(outcome?)?;
        // Any resume token that is left is for a resource that the spec no longer has.
        operations.clear();
        managed.settle(&mut record);
        network.note_tagged(work, &mut record);
        let endpoint = network.check_endpoint(&object.spec, work);
        if endpoint.is_empty() && !resolved.spec.control_plane_endpoint.host.is_empty() {
            record.set(HAD_ENDPOINT, "true");
        }
        writer.ensure_finalizer(&record).await?;

        endpoint.into_result()?;
        self.reservation = None;
        let mut unapplied = network.unapplied(&object.spec, existing_vnet, work);
        unapplied.extend(validation::unused_in_identity(&session.identity_name(), &session.identity.spec));
        writer.set_spec_accepted(unapplied.into_result());
        report_provisioned(writer, owner, &resolved.spec, zones.clone()).await
    }

    fn reserve_names(
        &mut self,
        ctx: &ReconcileContext<'_>,
        desired: &Desired,
        owner: &Owner<'_>,
        has_run: bool,
    ) -> Result<(), ReconcileError> {
        let in_group = |name: &str| format!("{} {name}", desired.scope.group).to_lowercase();
        let names = if has_run { Vec::new() } else { vec![in_group(owner.name), in_group(&desired.resolved.name)] };
        self.reservation.take_if(|reservation| reservation.names != names);
        if self.reservation.is_none() {
            let reserved = ctx.manager.reservations.reserve(names, desired.scope.tags.owner()).map_err(|other| {
                let message =
                    format!("{other} is making resources of the same names; choose another name or resource group");
                ReconcileError::waiting(reason::NOT_OWNED, message).no_later_than(RECHECK)
            });
            self.reservation = Some(reserved?);
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        writer: &mut ObjectWriter<'_, AzureCluster>,
        owner: &Owner<'_>,
        operations: &Operations,
    ) -> Result<(), ReconcileError> {
        let ctx = writer.ctx;
        let mut desired = Desired::new(ctx, &writer.object, owner, writer.record()?);
        // A cluster that the Go provider made has no such entry yet.
        desired
            .record
            .keep(credentials_hold::IDENTITY, &mut String::new(), || identity::named_by(ctx, &desired.resolved.spec));
        if desired.record.get(RESOURCES_DELETED).is_none() {
            wait_for_machines(ctx, owner.name).await?;
            if abandon::is_asked(writer)? {
                return abandon::leave_resources(writer, &desired.record).await;
            }
            let left = self.tear_down(ctx, &desired, operations).await?;
            if !left.is_empty() {
                let note = format!("These stay in Azure: {}", left.join("; "));
                tracing::warn!("{note}");
                writer.event(EventType::Warning, reason::RESOURCES_LEFT, &note).await;
            }
            desired.record.set(RESOURCES_DELETED, "true");
            writer.ensure_finalizer(&desired.record).await?;
        }
        credentials_hold::remove_finalizers(writer, &desired.record).await
    }

    /// Returns what stays in Azure, once all else is gone.
    async fn tear_down(
        &mut self,
        ctx: &ReconcileContext<'_>,
        desired: &Desired,
        operations: &Operations,
    ) -> Result<Vec<String>, ReconcileError> {
        self.all_is_gone.wait(reason::DELETING)?;
        let session = Session::open(ctx, &desired.resolved.spec).await?;
        let (reconciler, network) = (Reconciler { arm: &session.arm, operations, now: ctx.now }, desired.network(&[]));
        let mut record = desired.record.clone();
        leave_shared_peerings(ctx, &network, &mut record);
        match network.delete(&reconciler, &record, &sharers(ctx, &network), &mut self.teardown).await? {
            Removal::Waiting(waiting) => {
                self.has_deleted_any = true;
                ReconcileError::unless_deleted(Some(waiting)).map(|()| Vec::new())
            }
            Removal::NetworkInUse(users) => {
                let (vnet, users) = (network.vnet().short(), users.join(", "));
                let message = format!("nothing is deleted while others use {vnet}; delete or move them: {users}");
                Err(ReconcileError::waiting(reason::NETWORK_IN_USE, message).no_later_than(RECHECK))
            }
            Removal::Done { left } => {
                self.teardown = Teardown::default();
                let is_expected = self.has_deleted_any || desired.record.get(HAD_ENDPOINT).is_none();
                self.all_is_gone
                    .confirm(if is_expected { BRIEFLY } else { CONFIRMATION }, reason::DELETING)
                    .map(|()| left)
            }
        }
    }
}

/// A cluster that was restored from Git has no finalizer. If it were deleted while it is refused, all would leak.
async fn claim(writer: &mut ObjectWriter<'_, AzureCluster>, owner: &Owner<'_>) -> Result<(), ReconcileError> {
    let ctx = writer.ctx;
    let record = writer.record()?;
    let desired = Desired::new(ctx, &writer.object, owner, record.clone());
    let session = Session::open(ctx, &desired.resolved.spec).await?;
    match desired.network(&[]).has_made_any(&session.arm).await? {
        true => writer.ensure_finalizer(&record).await,
        false => Ok(()),
    }
}

/// A restore may bring a copy's status along. Its machines and pools must then learn that the network is not theirs.
async fn survey(
    writer: &mut ObjectWriter<'_, AzureCluster>,
    network: &ClusterNetwork<'_>,
    arm: &Arm,
    record: &Record,
) -> Result<ExistingVnet, azure::Error> {
    let is_not_owned = |error: &azure::Error| error.code == reason::NOT_OWNED;
    let surveyed = network.survey(arm, record).await;
    if surveyed.as_ref().is_err_and(is_not_owned)
        && writer.status.ready == Some(true)
        && network.check_record(arm, record).await.is_err_and(|error| is_not_owned(&error))
    {
        writer.status.ready = Some(false);
    }
    surveyed
}

/// The other AzureClusters that name this network, and are not being deleted.
fn neighbours(
    ctx: &ReconcileContext<'_>,
    network: &ClusterNetwork<'_>,
) -> impl Iterator<Item = (Arc<AzureCluster>, ResolvedCluster)> {
    ctx.manager.azure_clusters.all().into_iter().filter_map(|other| {
        let resolved = scope::resolve(ctx, &other, "", None, &mut other.record().unwrap_or_default());
        let is_self = other.namespace().as_deref() == Some(ctx.namespace) && resolved.name == network.cluster.name;
        let shares = network.vnet().matches(&scope::vnet_of(&resolved).to_string());
        (shares && !is_self && other.metadata.deletion_timestamp.is_none()).then_some((other, resolved))
    })
}

/// Those that have been given this network to use. They count even before they have a machine.
fn sharers(ctx: &ReconcileContext<'_>, network: &ClusterNetwork<'_>) -> Vec<String> {
    let borrowers = neighbours(ctx, network).filter(|(_, resolved)| resolved.borrowed.is_some());
    borrowers.map(|(it, _)| format!("AzureCluster {}/{}", it.namespace().unwrap_or_default(), it.name_any())).collect()
}

fn leave_shared_peerings(ctx: &ReconcileContext<'_>, network: &ClusterNetwork<'_>, record: &mut Record) {
    let running = || neighbours(ctx, network).filter(|(other, _)| other.stored_status().ready == Some(true));
    network.leave_peerings_to(|| running().map(|(_, resolved)| resolved).collect(), record);
}

async fn report_provisioned(
    writer: &mut ObjectWriter<'_, AzureCluster>,
    owner: &Owner<'_>,
    spec: &AzureClusterSpec,
    zones: Vec<String>,
) -> Result<(), ReconcileError> {
    if writer.object.spec.control_plane_endpoint != spec.control_plane_endpoint {
        writer.patch(json!({"spec": {"controlPlaneEndpoint": spec.control_plane_endpoint}})).await?;
    }
    let domain = |name: String| {
        let mut settings = spec
            .failure_domains
            .get(&name)
            .cloned()
            .unwrap_or(FailureDomainSpec { control_plane: Some(true), ..Default::default() });
        settings.control_plane.get_or_insert(false);
        FailureDomain { name, settings }
    };
    writer.status.failure_domains = Some(FailureDomains::List(zones.into_iter().map(domain).collect()));
    writer.status.ready = Some(true);
    // This is set even without an endpoint, since the control plane that is to supply one may be waiting for it.
    writer.status.initialization = Some(Initialization { provisioned: Some(true) });

    let cluster_has_endpoint =
        owner.cluster.is_some_and(|cluster| !cluster.spec.control_plane_endpoint.host.is_empty());
    if spec.control_plane_endpoint.host.is_empty() && !cluster_has_endpoint {
        let message = "the network is ready; the control plane provider has yet to set spec.controlPlaneEndpoint, on \
            this AzureCluster or on the Cluster";
        return Err(ReconcileError::waiting(reason::WAITING_FOR_ENDPOINT, message));
    }
    Ok(())
}

/// Cluster API deletes machines first, but `kubectl delete -f` deletes the AzureCluster at once. Its group must not
/// go from under running nodes, and their own deletion needs this object.
async fn wait_for_machines(ctx: &ReconcileContext<'_>, cluster_name: &str) -> Result<(), ReconcileError> {
    for uncached in [false, true] {
        let machines = ctx.labelled(&ctx.manager.azure_machines, cluster_name, uncached).await?;
        let pools = ctx.labelled(&ctx.manager.pools, cluster_name, uncached).await?;
        let machines = machines.iter().filter(|machine| !machine.finalizers().is_empty()).count();
        let pools = pools.iter().filter(|pool| !pool.finalizers().is_empty()).count();
        if machines + pools > 0 {
            let message = format!(
                "{machines} AzureMachines and {pools} AzureMachinePools still use the network; delete Cluster {cluster_name} to remove them"
            );
            return Err(ReconcileError::waiting(reason::WAITING_FOR_MACHINES, message));
        }
    }
    Ok(())
}
