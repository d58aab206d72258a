//! Carries out the steps of a plan. It makes no choices.

use capvmss_api::conditions::reason;
use capvmss_planner::pool::{Inventory, Outcome, SetWrite, Step};
use capvmss_services::arm::Error;
use capvmss_services::compute::scalesets::{Change, Model};
use capvmss_services::compute::{BootstrapData, LiveSet};
use capvmss_services::reconciler::Progress;
use kube::runtime::events::EventType;

use super::environment::PoolEnvironment;
use crate::runtime::ReconcileError;
use crate::{pool_machine, scope};

impl PoolEnvironment<'_, '_> {
    /// An error means that Azure was not asked, or that its answer could not be stored.
    pub(super) async fn carry_out(
        &self,
        step: &Step,
        inventory: &Inventory,
        bootstrap: Option<&Result<BootstrapData, ReconcileError>>,
    ) -> Result<Outcome, ReconcileError> {
        match step {
            Step::Set(write) => return self.write_set(write, inventory).await,
            Step::ForceDeletes(ids) => return Ok(self.force_deletes(self.live()?, ids).await),
            Step::Vm { id, call } => return self.call_vm(id, *call, bootstrap).await,
            Step::Sweep(resources) => return Ok(self.sweep(resources).await),
            Step::AbandonOperations => self.pool.set.abandon_operations(&self.pool.reconciler),
            Step::UpsertPoolMachine { id, vm_id, revision, adopts } => {
                self.upsert_pool_machine(id, vm_id, revision, adopts.as_ref()).await?;
            }
            Step::UpdateMachine(id) => self.update_machine(id).await?,
            Step::DeleteMachine { id, reason } => self.delete_machine(id, *reason, inventory).await?,
            Step::RequestReplacement(id) => self.request_replacement(id).await?,
            Step::DeletePoolMachine(id) => {
                pool_machine::delete(self.pool.ctx.manager, &self.member(id)?.pool_machine).await?
            }
            Step::SetReplicas(replicas) => self.set_replicas(*replicas).await?,
            Step::Launch(_) | Step::TryReturns(_) => self.record_launches(step.launches()).await?,
            Step::SaveLaunch { id, launch } => self.save_launch(id, launch).await?,
            Step::Event { is_warning: true, reason, note } => self.writer.event(EventType::Warning, reason, note).await,
            Step::Event { reason, note, .. } => self.writer.event(EventType::Normal, reason, note).await,
            // These change the pool itself, so `execute` carries them out alone.
            Step::UpdateProviderIds | Step::Role(_) => {}
        }
        Ok(Outcome::Done)
    }

    async fn write_set(&self, write: &SetWrite, inventory: &Inventory) -> Result<Outcome, ReconcileError> {
        let (set, reconciler) = (&self.pool.set, &self.pool.reconciler);
        let change = |change| set.reconcile(reconciler, self.caches.live.as_ref(), change);
        let progress = match write {
            &SetWrite::Create { capacity } => {
                change(Change::Create { model: self.model()?, bootstrap: self.bootstrap().await?, capacity }).await
            }
            SetWrite::CreateWithoutProfile => change(Change::CreateWithoutProfile(self.model()?)).await,
            &SetWrite::UpdateModel { capacity } => {
                change(Change::Model { model: self.model()?, bootstrap: self.bootstrap().await?, capacity }).await
            }
            SetWrite::UpdateRevisionTag => change(Change::RevisionTag(self.model()?)).await,
            SetWrite::UpdateInPlace => change(Change::InPlace(self.model()?)).await,
            SetWrite::Grow { capacity, replacing, .. } => {
                change(Change::Grow { bootstrap: self.bootstrap().await?, capacity: *capacity, replacing }).await
            }
            SetWrite::UpdateSurgeTag(replacing) => change(Change::SurgeTag(replacing)).await,
            SetWrite::PushJoinData => change(Change::JoinData(self.bootstrap().await?)).await,
            SetWrite::ApplyLatestModel(ids) => set.upgrade_instances(reconciler, self.live()?, ids).await,
            SetWrite::DeleteInstances(ids) => set.delete_instances(reconciler, self.live()?, ids).await,
            SetWrite::Delete => set.delete(reconciler).await,
        };
        if progress.is_ok() {
            if let Some((reason, note)) = self.describe(write, inventory) {
                self.writer.event(EventType::Normal, reason, &note).await;
            }
            for (id, reason) in write.unreported_removals(inventory) {
                self.report_removal(id, reason, inventory).await;
            }
        }
        Ok(outcome(progress))
    }

    /// The Event of a write that Azure has accepted.
    fn describe(&self, write: &SetWrite, inventory: &Inventory) -> Option<(&'static str, String)> {
        let (live, model) = (self.caches.live.as_ref(), self.model().ok());
        match live.filter(|live| *write == SetWrite::UpdateInPlace && live.revision().is_none()) {
            Some(live) => Some(("Adopted", model?.adoption_note(live, inventory.instances.values()))),
            None => write.event(model.map(|model| self.desired.for_planner(model, live)).as_ref(), inventory),
        }
    }

    async fn force_deletes(&self, live: &LiveSet, ids: &[String]) -> Outcome {
        let (forced, names) = (self.pool.set.force_deletes(&self.pool.reconciler, live, ids).await, ids.join(", "));
        let note = match &forced {
            Ok(()) => format!("Forcing the deletion of the instances {names}"),
            Err(error) => format!("Azure refuses to force the deletion of the instances {names}: {error}"),
        };
        self.writer.event(EventType::Warning, reason::DELETION_STUCK, &note).await;
        outcome(forced.map(Progress::Done))
    }

    fn live(&self) -> Result<&LiveSet, ReconcileError> {
        self.caches.live.as_ref().ok_or(ReconcileError::Requeue)
    }

    pub(super) fn model(&self) -> Result<&Model, ReconcileError> {
        self.desired.model.as_ref().map_err(ReconcileError::clone)
    }

    pub(super) async fn bootstrap(&self) -> Result<BootstrapData, ReconcileError> {
        let machine_pool = self.pool.machine_pool.as_ref().ok_or_else(scope::no_bootstrap_data)?;
        scope::bootstrap_data(self.pool.ctx, machine_pool.bootstrap_secret()).await
    }
}

pub(super) fn outcome(progress: Result<Progress<()>, Error>) -> Outcome {
    match progress {
        Ok(Progress::Done(())) => Outcome::Done,
        Ok(Progress::Pending { retry_after }) => Outcome::Pending(retry_after),
        Err(error) => Outcome::failed(error),
    }
}
