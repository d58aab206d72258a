//! Resolves a pool's model from its spec, or from the last one that was accepted if the planner chooses that.

use capvmss_api::conditions::reason;
use capvmss_api::{AzureMachinePool, VmSpec, keys};
use capvmss_planner::model::{self, Accepted, ExistingSet, ModelInputs, Recalled, SpecInUse, Verdict};
use capvmss_planner::placement::CandidateCache;
use capvmss_planner::pool::PendingEdit;
use capvmss_planner::versions::Skew;
use capvmss_services::arm::Error;
use capvmss_services::compute::LiveSet;
use kube::ResourceExt;

use super::Pool;
use super::bootstrap::BootstrapReader;
use super::desired::{Desired, existing_set};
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
        standing: Option<Error>,
    ) -> Desired {
        let Some(machine_pool) = pool.machine_pool.as_ref().filter(|_| !writer.is_deleting()) else { return desired };
        if pool.successor_reference().is_some() {
            return Desired { model: Err(ReconcileError::waiting(reason::NOT_REFERENCED, "")), ..desired };
        }
        if let Some(error) = standing {
            return Desired { model: Err(error.into()), ..desired };
        }
        let (version, zones) = (&machine_pool.spec.template.spec.version, &machine_pool.spec.failure_domains);
        let (inputs, set) = (ModelInputs::stated(&pool.object, version, zones), existing_set(live));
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
                inputs.accept(&model.revision, set.as_ref(), &desired.record, &mut stated.record);
            }
            Err(ReconcileError::Refused(problems)) => writer.set_spec_accepted(Err(problems.clone())),
            Err(_) => {}
        }
        let accepted = Accepted::of(&desired.record, &pool.object.spec);
        let verdict = match verdict_on(pool, &stated, accepted.as_ref(), set.as_ref()).await {
            Ok(verdict) => verdict,
            Err(error) => return Desired { model: Err(error), ..desired },
        };
        let desired = match SpecInUse::choose(verdict, accepted, set.as_ref()) {
            SpecInUse::Stated => stated,
            SpecInUse::LastAccepted(accepted) => {
                let last = self.attempt(pool, machine_pool, &accepted.inputs, desired, live).await;
                let stands_in = last.model.as_ref().is_ok_and(|model| accepted.gives(&model.revision));
                if stands_in { Desired { refusal: stated.model.err(), ..last } } else { stated }
            }
            SpecInUse::AwaitingControlPlane(skew, accepted) => {
                let waiting = ReconcileError::waiting(reason::WAITING_FOR_CONTROL_PLANE, skew.to_string());
                let mut last = match accepted {
                    Some(accepted) => self.attempt(pool, machine_pool, &accepted.inputs, desired, live).await,
                    None => Desired { model: Err(waiting), ..desired },
                };
                let changed_fields = stated.model.iter().flat_map(|model| stated.changed_fields(model, live)).collect();
                last.pending_edits.insert(0, PendingEdit::Version { skew, changed_fields });
                last
            }
        };
        // A model that has passed the checks still needs a network to join and data to boot from.
        let has_data = (!machine_pool.bootstrap_secret().is_empty()).then_some(()).ok_or_else(no_bootstrap_data);
        let is_usable = pool.cluster_scope.require_infrastructure().and(has_data);
        Desired { model: desired.model.and_then(|model| is_usable.map(|()| model)), ..desired }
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
        let secret = match model::gets_azure_json(model.is_ok(), existing_set(live).as_ref()) {
            true => self.azure_json.ensure(pool.cluster_scope, pool.object.as_ref(), &inputs.spec.identity).await,
            false => Ok(()),
        };
        Desired { model: model.and_then(|model| secret.map(|()| model)), ..desired }
    }

    /// Restores the record from Azure, if it was lost.
    async fn recall(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        inputs: &ModelInputs,
        desired: Desired,
        live: Option<&LiveSet>,
    ) -> Result<Desired, ReconcileError> {
        let set = existing_set(live).filter(|set| model::is_record_lost(&desired.record, set));
        let Some((live, set)) = live.zip(set) else { return Ok(desired) };
        let made_of = match &mut self.made_of {
            Some(made_of) => made_of,
            unread => unread.insert(pool.set.made_of(pool.reconciler.arm, live).await?.unwrap_or_default()),
        };
        let recalled = Recalled::new(inputs, made_of, &desired.record);
        let mut trial = Desired { record: recalled.with_disk_size.clone(), ..desired.clone() };
        let model =
            trial.resolve(pool, machine_pool, inputs, &mut self.profiles, &mut self.candidates, Some(live)).await;
        Ok(Desired { record: recalled.choose(model.as_ref().ok().map(|it| it.revision.as_str()), &set), ..desired })
    }
}

/// Reads the control plane's versions only if they matter.
async fn verdict_on(
    pool: &Pool<'_>,
    stated: &Desired,
    accepted: Option<&Accepted>,
    set: Option<&ExistingSet>,
) -> Result<Verdict, ReconcileError> {
    let (version, accepted) = (&stated.kubernetes_version, accepted.map(|it| it.inputs.version.as_str()));
    Ok(match &stated.model {
        Ok(model) if model::needs_version_guard(version, &model.revision, set, accepted) => {
            Skew::between(version, &control_plane_versions(pool).await?).map_or(Verdict::Usable, Verdict::Skewed)
        }
        Ok(_) => Verdict::Usable,
        Err(ReconcileError::Refused(_)) => Verdict::Mistaken,
        Err(ReconcileError::Azure(error)) => Verdict::of_failed_lookup(error),
        Err(_) => Verdict::Unknown,
    })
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
