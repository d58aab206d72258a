//! AzureCluster: the resource group, the network and the API server's load balancer.

use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::defaults::ResolvedCluster;
use capvmss_api::record::{Ledger, Record};
use capvmss_api::validation::{self, unsupported};
use capvmss_api::*;
use capvmss_services::arm::Resource;
use capvmss_services::graph::{Finished, Waiting};
use capvmss_services::network::ClusterNetwork;
use capvmss_services::reconciler::{Operations, Progress, Reconciler, Service};
use capvmss_services::resources::Home;
use capvmss_services::resources::group::Group;
use kube::ResourceExt;
use serde_json::json;

use crate::capi;
use crate::identity::{self, Session};
use crate::recent::Recent;
use crate::runtime::worker::Controller;
use crate::runtime::{Pass, Stop, Subject};
use crate::scope::{self, no_owner};

/// The record entry that names the identity which has our finalizer.
const HELD_IDENTITY: &str = "identity";
/// Set once Azure holds nothing more, so that the last steps need no identity.
const RESOURCES_DELETED: &str = "resourcesDeleted";

#[derive(Default)]
pub struct ClusterController {
    reconciled: Recent<(AzureClusterSpec, i32), (Finished<Resource>, Finished<()>)>,
    deleted: Finished<()>,
}

/// The cluster as one pass sees it.
struct Wanted {
    cluster_name: String,
    resolved: ResolvedCluster,
    home: Home,
    record: Record,
    ledger: Ledger,
}

impl Controller for ClusterController {
    type Kind = AzureCluster;

    fn ignores(cluster: &AzureCluster) -> bool {
        cluster.annotations().contains_key(keys::MANAGED_BY)
    }

    async fn reconcile(&mut self, pass: &Pass<'_>, subject: &mut Subject<'_, AzureCluster>) -> Result<Duration, Stop> {
        // Cluster API fails on the Go provider's map, so this comes first, even while paused.
        if let Some(legacy @ FailureDomains::LegacyMap(_)) = subject.status.failure_domains.clone() {
            subject.status.failure_domains = Some(FailureDomains::List(legacy.into_list()));
            subject.write_status().await?;
        }
        let object = subject.object.clone();
        let cluster = scope::cluster_of(pass, object.as_ref())?;
        if subject.is_deleting() && !subject.has_finalizer(keys::CLUSTER_FINALIZER) {
            return subject.release(keys::CLUSTER_FINALIZER).await.map(|()| Duration::ZERO);
        }
        let is_owned = cluster.is_some() && capi::owner_name(object.as_ref(), "Cluster").is_some();
        let cluster_name = scope::cluster_name(object.as_ref()).filter(|_| is_owned || subject.is_deleting());
        let cluster_name = cluster_name.ok_or_else(no_owner("Cluster"))?.to_owned();

        let (mut record, mut ledger) = (subject.record()?, Ledger::default());
        let resolved = scope::resolve(pass, &object, &cluster_name, cluster.as_deref(), &mut record);
        let home = scope::home(&resolved, &cluster_name, object.as_ref(), &StringMap::new(), &mut record, &mut ledger);
        let wanted = Wanted { cluster_name, resolved, home, record, ledger };
        let operations = Operations::new(subject.status.long_running_operation_states.clone());
        let outcome = if subject.is_deleting() {
            self.delete(pass, subject, wanted, &operations).await
        } else {
            self.provision(pass, subject, wanted, &operations).await
        };
        subject.status.long_running_operation_states = operations.to_vec();
        outcome.map(|()| self.reconciled.time_left())
    }
}

impl ClusterController {
    async fn provision(
        &mut self,
        pass: &Pass<'_>,
        subject: &mut Subject<'_, AzureCluster>,
        wanted: Wanted,
        operations: &Operations,
    ) -> Result<(), Stop> {
        let Wanted { resolved, home, mut record, mut ledger, .. } = wanted;
        let spec = &resolved.spec;
        let mut problems = unsupported::in_cluster(spec);
        problems.extend(validation::cluster(&resolved));
        problems.into_result()?;
        let session = Session::open(pass, spec).await?;
        session.arm.sign_in().await?;
        let catalogue = pass.context.azure.catalogue(&session.arm, &spec.subscription_id, &spec.location).await?;
        validation::cluster_in_location(spec, &catalogue).into_result()?;
        subject.judge(Ok(()));

        let zones = catalogue.zones();
        let network = ClusterNetwork { home: &home, cluster: &resolved, zones: &zones };
        // The names are fixed with the finalizer, so until then a wrong one can be corrected.
        if !subject.has_finalizer(keys::CLUSTER_FINALIZER) {
            network.check_site(&session.arm).await?;
        }
        let graph = network.graph(&mut record, &mut ledger);
        let leftovers = network.leftovers(&graph, &mut record, &mut ledger);
        let (name, identity) = (subject.object.name_any(), session.identity_name());
        if let Some(previous) = record.get(HELD_IDENTITY).filter(|previous| *previous != identity) {
            identity::hold(pass, previous, &name, false).await?;
        }
        record.set(HELD_IDENTITY, &identity);
        subject.claim(keys::CLUSTER_FINALIZER, &record).await?;
        identity::hold(pass, &identity, &name, true).await?;

        let reconciler = Reconciler { arm: &session.arm, operations, now: pass.now };
        let (made, removed) =
            self.reconciled.for_inputs((spec.clone(), resolved.api_server_port), pass.context.options.sync_period);
        let work = async {
            // A removed subnet goes first, as a new one may want its range. The rest may be in use until the end.
            let unused = leftovers.delete(&reconciler, removed).await;
            Stop::unless_done(graph.reconcile(&reconciler, made).await?, reason::PROVISIONING, "working on")?;
            Stop::unless_done(unused?, reason::PROVISIONING, "deleting")
        };
        let outcome = work.await;
        if matches!(outcome, Err(Stop::Azure(_))) {
            // The cause may be something that was finished and has since been removed.
            self.reconciled.forget();
        }
        outcome?;
        // Any that are left are for resources that the spec no longer has.
        operations.clear();
        ledger.settle(&mut record);
        subject.claim(keys::CLUSTER_FINALIZER, &record).await?;

        if subject.object.spec.control_plane_endpoint != spec.control_plane_endpoint {
            subject.patch(json!({"spec": {"controlPlaneEndpoint": spec.control_plane_endpoint}})).await?;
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
        subject.status.failure_domains = Some(FailureDomains::List(zones.iter().cloned().map(domain).collect()));
        subject.status.ready = Some(true);
        subject.status.initialization = Some(Initialization { provisioned: Some(true) });
        Ok(())
    }

    async fn delete(
        &mut self,
        pass: &Pass<'_>,
        subject: &mut Subject<'_, AzureCluster>,
        mut wanted: Wanted,
        operations: &Operations,
    ) -> Result<(), Stop> {
        if wanted.record.get(RESOURCES_DELETED).is_none() {
            wait_for_machines(pass, &wanted.cluster_name).await?;
            let session = Session::open(pass, &wanted.resolved.spec).await?;
            let reconciler = Reconciler { arm: &session.arm, operations, now: pass.now };
            Stop::unless_done(self.delete_resources(&reconciler, &mut wanted).await?, reason::DELETING, "deleting")?;
            // A cluster that the Go provider made has no such entry yet.
            wanted.record.keep(HELD_IDENTITY, &mut String::new(), || session.identity_name());
            wanted.record.set(RESOURCES_DELETED, "true");
            subject.claim(keys::CLUSTER_FINALIZER, &wanted.record).await?;
        }
        if let Some(identity) = wanted.record.get(HELD_IDENTITY) {
            identity::hold(pass, identity, &subject.object.name_any(), false).await?;
        }
        subject.release(keys::CLUSTER_FINALIZER).await
    }

    /// A group that is ours goes whole. From any other, only what is ours is deleted.
    async fn delete_resources(
        &mut self,
        reconciler: &Reconciler<'_>,
        wanted: &mut Wanted,
    ) -> Result<Option<Waiting>, Stop> {
        let group = Group(&wanted.home);
        if let Progress::Pending { retry_after } = group.delete(reconciler).await? {
            return Ok(Some(Waiting { on: vec![group.id().short()], retry_after }));
        }
        if group.read(reconciler.arm).await?.is_none() {
            return Ok(None);
        }
        let network = ClusterNetwork { home: &wanted.home, cluster: &wanted.resolved, zones: &[] };
        let graph = network.graph(&mut wanted.record, &mut wanted.ledger);
        // Either may hold the last user of something in the other, so a failure of one must not stop both.
        let leftovers = network
            .leftovers(&graph, &mut wanted.record, &mut wanted.ledger)
            .delete(reconciler, &mut self.deleted)
            .await;
        Ok(graph.delete(reconciler, &mut self.deleted).await?.or(leftovers?))
    }
}

/// Cluster API deletes machines first, but `kubectl delete -f` deletes the AzureCluster at once. Its group must not
/// go from under running nodes, and their own deletion needs this object.
async fn wait_for_machines(pass: &Pass<'_>, cluster_name: &str) -> Result<(), Stop> {
    for uncached in [false, true] {
        let machines = pass.labelled(&pass.context.azure_machines, cluster_name, uncached).await?;
        let pools = pass.labelled(&pass.context.pools, cluster_name, uncached).await?;
        let machines = machines.iter().filter(|machine| !machine.finalizers().is_empty()).count();
        let pools = pools.iter().filter(|pool| !pool.finalizers().is_empty()).count();
        if machines + pools > 0 {
            let message = format!(
                "{machines} AzureMachines and {pools} AzureMachinePools still use the network; delete Cluster {cluster_name} to remove them"
            );
            return Err(Stop::waiting(reason::WAITING_FOR_MACHINES, message));
        }
    }
    Ok(())
}
