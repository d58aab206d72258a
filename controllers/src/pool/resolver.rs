//! Chooses what a pool's model is resolved from: its spec, or the last one that was accepted if the spec has a mistake
//! or waits for the control plane.

use capvmss_api::conditions::reason;
use capvmss_api::defaults::{self, DefaultImage};
use capvmss_api::{AzureMachinePool, VmSpec, keys};
use capvmss_planner::backoff::Backoff;
use capvmss_planner::placement::CandidateCache;
use capvmss_planner::pool::PendingEdit;
use capvmss_planner::revision;
use capvmss_planner::versions::{self, ExistingSet, Skew};
use capvmss_services::arm::Class;
use capvmss_services::compute::LiveSet;
use kube::ResourceExt;

use super::Pool;
use super::accepted::{Accepted, ModelInputs};
use super::bootstrap::BootstrapReader;
use super::desired::Desired;
use crate::azure_json::AzureJson;
use crate::capi::{self, MachinePool};
use crate::node_profile::ProfileResolver;
use crate::runtime::{ObjectWriter, ReconcileError};
use crate::scope::no_bootstrap_data;

#[derive(Default)]
pub(super) struct Resolver {
    azure_json: AzureJson,
    profiles: ProfileResolver,
    candidates: CandidateCache,
    bootstrap: BootstrapReader,
    backoff: Backoff,
    /// What the set's nodes are made of. It is read only if the record was lost.
    made_of: Option<VmSpec>,
}

impl Resolver {
    /// Also sets the conditions that are about the spec.
    pub async fn resolve(
        &mut self,
        pool: &Pool<'_>,
        writer: &mut ObjectWriter<'_, AzureMachinePool>,
        mut desired: Desired,
        live: Option<&LiveSet>,
    ) -> Desired {
        let Some(machine_pool) = pool.machine_pool.as_ref().filter(|_| !writer.is_deleting()) else { return desired };
        if pool.successor_reference().is_some() {
            return Desired { model: Err(ReconcileError::waiting(reason::NOT_REFERENCED, "")), ..desired };
        }
        // Any other failure is tried again at each change, which may be its fix.
        if self.backoff.error().is_some_and(|error| [Class::Throttled, Class::Transient].contains(&error.class))
            && let Err(error) = ReconcileError::unless_due(&self.backoff)
        {
            return Desired { model: Err(error), ..desired };
        }
        let inputs = ModelInputs::stated(&pool.object, machine_pool);
        let warnings = match self.bootstrap.follow(pool, machine_pool, &mut desired, live).await {
            Ok(found) => found,
            Err(error) => return Desired { model: Err(error), ..desired },
        };
        let mut stated = match self.recall(pool, machine_pool, &inputs, desired.clone(), live).await {
            Ok(recalled) => self.attempt(pool, machine_pool, &inputs, recalled, live).await,
            Err(error) => Desired { model: Err(error), ..desired.clone() },
        };
        match &stated.model {
            Ok(model) => {
                stated.warnings.extend(warnings);
                stated.report(pool, writer, &mut self.profiles.subnets, model).await;
                if live.is_none_or(|live| live.revision().is_some_and(|held| held != model.revision)) {
                    defaults::forget_unused_values(&inputs.spec.template.vm, &desired.record, &mut stated.record);
                }
                Accepted { inputs, revision: model.revision.clone() }.store(&mut stated.record);
            }
            Err(ReconcileError::Refused(problems)) => writer.set_spec_accepted(Err(problems.clone())),
            Err(_) => {}
        }
        let mut desired = match version_skew(pool, &stated, &desired, live).await {
            Ok(Some(skew)) => self.await_control_plane(pool, machine_pool, skew, stated, desired, live).await,
            Ok(None) => self.or_last_accepted(pool, machine_pool, stated, desired, live).await,
            Err(error) => return Desired { model: Err(error), ..desired },
        };
        // A model that has passed the checks still needs a network to join and data to boot from.
        let has_data = (!machine_pool.bootstrap_secret().is_empty()).then_some(()).ok_or_else(no_bootstrap_data);
        let is_usable = pool.cluster_scope.require_infrastructure().and(has_data);
        desired.model = match desired.model.and_then(|model| is_usable.map(|()| model)) {
            Err(ReconcileError::Azure(error)) => Err(ReconcileError::back_off(&mut self.backoff, error)),
            outcome => {
                self.backoff = Backoff::default();
                outcome
            }
        };
        desired
    }

    async fn await_control_plane(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        skew: Skew,
        stated: Desired,
        unresolved: Desired,
        live: Option<&LiveSet>,
    ) -> Desired {
        let mut desired = match Accepted::of(&unresolved.record, &pool.object.spec).filter(|_| live.is_some()) {
            Some(accepted) => self.attempt(pool, machine_pool, &accepted.inputs, unresolved, live).await,
            None => Desired {
                model: Err(ReconcileError::waiting(reason::WAITING_FOR_CONTROL_PLANE, skew.to_string())),
                ..unresolved
            },
        };
        let changed_fields = stated.model.iter().flat_map(|model| stated.changed_fields(model, live)).collect();
        desired.pending_edits.insert(0, PendingEdit::Version { skew, changed_fields });
        desired
    }

    async fn attempt(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        inputs: &ModelInputs,
        mut desired: Desired,
        live: Option<&LiveSet>,
    ) -> Desired {
        let model = desired.resolve(pool, machine_pool, inputs, &mut self.profiles, &mut self.candidates, live).await;
        // The bootstrap data waits for this Secret, so a pool that has no set yet gets it even if it is refused.
        let secret = match model.is_ok() || live.is_none() {
            true => {
                self.azure_json.ensure(pool.ctx, pool.cluster_scope, pool.object.as_ref(), &inputs.spec.identity).await
            }
            false => Ok(()),
        };
        Desired { model: model.and_then(|model| secret.map(|()| model)), ..desired }
    }

    async fn or_last_accepted(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        stated: Desired,
        unresolved: Desired,
        live: Option<&LiveSet>,
    ) -> Desired {
        let is_mistake = |error: &&ReconcileError| match error {
            ReconcileError::Azure(error) => error.class == Class::Invalid,
            other => matches!(other, ReconcileError::Refused(_)),
        };
        let Some(refusal) = stated.model.as_ref().err().filter(is_mistake).filter(|_| live.is_some()) else {
            return stated;
        };
        let Some(accepted) = Accepted::of(&unresolved.record, &pool.object.spec) else { return stated };
        let last = self.attempt(pool, machine_pool, &accepted.inputs, unresolved, live).await;
        match last
            .model
            .as_ref()
            .is_ok_and(|model| revision::split(&model.revision).0 == revision::split(&accepted.revision).0)
        {
            true => Desired { refusal: Some(refusal.clone()), ..last },
            false => stated,
        }
    }

    /// Reads the defaults of a lost record back from Azure, or the pool would get new ones and roll.
    async fn recall(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        inputs: &ModelInputs,
        desired: Desired,
        live: Option<&LiveSet>,
    ) -> Result<Desired, ReconcileError> {
        let is_lost = |live: &&LiveSet| live.revision().is_some() && !revision::is_any_recorded(&desired.record);
        let Some(live) = live.filter(is_lost) else { return Ok(desired) };
        if self.made_of.is_none() {
            self.made_of = Some(pool.set.made_of(pool.reconciler.arm, live).await?.unwrap_or_default());
        }
        let (vm, made_of) = (&inputs.spec.template.vm, self.made_of.clone().unwrap_or_default());
        let image = DefaultImage {
            kubernetes_version: &inputs.version,
            os_disk: &vm.os_disk,
            annotations: &inputs.annotations,
        };
        let [plain, sized] = [false, true].map(|with_disk_size| {
            let mut recalled = desired.clone();
            defaults::recall_vm(vm, &made_of, &image, with_disk_size, &mut recalled.record);
            recalled
        });
        let model = sized
            .clone()
            .resolve(pool, machine_pool, inputs, &mut self.profiles, &mut self.candidates, Some(live))
            .await;
        Ok(if model.is_ok_and(|model| Some(model.revision) == live.revision()) { sized } else { plain })
    }
}

/// `None` unless the version of the `stated` spec must wait for the control plane.
async fn version_skew(
    pool: &Pool<'_>,
    stated: &Desired,
    unresolved: &Desired,
    live: Option<&LiveSet>,
) -> Result<Option<Skew>, ReconcileError> {
    let (Ok(model), version) = (&stated.model, &stated.kubernetes_version) else { return Ok(None) };
    let (held, accepted) = (live.map(LiveSet::revision), Accepted::of(&unresolved.record, &pool.object.spec));
    let accepted = accepted.as_ref().map(|accepted| accepted.inputs.version.as_str());
    let set = held.as_ref().map(|revision| ExistingSet { revision: revision.as_deref(), version: accepted });
    match versions::needs_guard(version, &model.revision, set) {
        true => Ok(Skew::between(version, &control_plane_versions(pool).await?)),
        false => Ok(None),
    }
}

/// Older releases of Cluster API do not report them in the Cluster, and a hosted control plane has no Machines.
async fn control_plane_versions(pool: &Pool<'_>) -> Result<Vec<String>, ReconcileError> {
    let (ctx, cluster) = (pool.ctx, &pool.cluster_scope.cluster);
    let mut versions: Vec<String> = cluster.status.control_plane.versions.iter().map(|it| it.version.clone()).collect();
    let machines = ctx.labelled(&ctx.manager.azure_machines, &cluster.name_any(), false).await?;
    let control_plane = machines.iter().filter(|it| it.labels().contains_key(keys::CONTROL_PLANE_LABEL));
    for name in control_plane.filter_map(|machine| capi::owner_name(machine.as_ref(), "Machine")) {
        versions.extend(ctx.get(&ctx.manager.machines, name)?.map(|machine| machine.spec.version.clone()));
    }
    Ok(versions)
}
