//! What a pool should be: its spec and its MachinePool's, resolved and checked.

use std::sync::Arc;

use capvmss_api::conditions::{Condition, reason};
use capvmss_api::defaults::VmKind;
use capvmss_api::market::PriceLookup;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::{Problems, VmSpec, validation};
use capvmss_planner::model::{ExistingSet, Lookups, ModelInputs, ModelRequest};
use capvmss_planner::placement::{CandidateCache, EligibleOfferings};
use capvmss_planner::pool::{self as planner, PendingEdit, Spec, Successor, Template, Timeouts};
use capvmss_planner::revision;
use capvmss_services::compute::scalesets::Model;
use capvmss_services::compute::{LiveSet, NodeProfile};
use capvmss_services::prices::PriceQuery;
use kube::ResourceExt;

use super::Pool;
use crate::absence::CONFIRMATION;
use crate::capi::MachinePool;
use crate::capz;
use crate::node_profile::{NodeRequest, ProfileResolver};
use crate::runtime::ReconcileError;

#[derive(Clone)]
pub(super) struct Desired {
    /// The error says why no instance can be made. Those that exist are looked after all the same.
    pub model: Result<Model, ReconcileError>,
    /// Why the spec is refused, if the model is the last one that was accepted.
    pub refusal: Option<ReconcileError>,
    pub pending_edits: Vec<PendingEdit>,
    /// That of the model.
    pub kubernetes_version: String,
    /// To be stored before the model is first used.
    pub record: Record,
    pub managed: ManagedEntries,
    /// `None` unless the spec has passed its checks.
    pub offerings: Option<Arc<EligibleOfferings>>,
    /// What is wrong with a spec that is used all the same.
    pub warnings: Problems,
    /// The conditions about sizes and prices, by type.
    pub conditions: Vec<(&'static str, Option<Condition>)>,
}

impl Desired {
    /// Has no model until it is resolved, which a pool that is being deleted never is.
    pub fn new(record: Record, managed: ManagedEntries) -> Self {
        let model = Err(ReconcileError::waiting(reason::DELETING, "the pool is being deleted"));
        let (refusal, pending_edits, kubernetes_version, offerings, warnings, conditions) = Default::default();
        Self { model, refusal, pending_edits, kubernetes_version, record, managed, offerings, warnings, conditions }
    }

    pub async fn resolve(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        inputs: &ModelInputs,
        profiles: &mut ProfileResolver,
        candidates: &mut CandidateCache,
        live: Option<&LiveSet>,
    ) -> Result<Model, ReconcileError> {
        let (cluster_scope, name, spec) = (pool.cluster_scope, pool.object.name_any(), &inputs.spec);
        let mut problems = validation::pool_replicas(machine_pool.spec.replicas);
        problems.extend(validation::pool(&name, spec, &cluster_scope.resolved));
        problems.into_result()?;

        let set = existing_set(live);
        let request = ModelRequest {
            name: &name,
            inputs,
            is_placed: pool.set.placed,
            bootstrap_secret: machine_pool.bootstrap_secret(),
            cluster: &cluster_scope.resolved,
            catalogue: cluster_scope.catalogue().await?,
            set: set.as_ref(),
        };
        live.inspect(|live| capz::inherit_default_image(&pool.object, &inputs.version, live, &mut self.record));
        let node = NodeRequest {
            kind: VmKind::PoolInstance,
            vm: &spec.template.vm,
            identity: &spec.identity,
            kubernetes_version: &inputs.version,
            annotations: &inputs.annotations,
            zones: &request.zones(),
            zones_field: "MachinePool spec.failureDomains",
            // With placement, a size that fails the checks is only passed over.
            checks_size: !pool.set.placed,
        };
        let profile = profiles.resolve(cluster_scope, &node, &mut self.record).await?;
        profiles.subnets.check_unlisted(cluster_scope, &profile, node.kind.path()).await.into_result()?;
        let backend_pools: Vec<String> = profile.backend_pools.iter().map(|id| id.to_string().to_lowercase()).collect();
        let lookups = Lookups {
            vm: profile.vm.clone(),
            outbound: backend_pools.first().map(String::as_str),
            image: cluster_scope.image(profile.vm.image.as_ref()).await,
            prices: pool.prices(&profile.vm).await,
        };
        let draft = request.draft(lookups, candidates, &mut self.record)?;
        (self.kubernetes_version, self.conditions) = (inputs.version.clone(), draft.conditions());

        let extensions: Vec<String> = profile.extensions().into_iter().map(|extension| extension.name).collect();
        let model = Model {
            revision: draft.revision,
            flexible: pool.set.flexible,
            dropped_extensions: self.managed.track(&mut self.record, "extensions", &extensions),
            dropped_identities: self.managed.track(&mut self.record, "identities", &profile.identities()),
            dropped_backend_pools: self.managed.track(&mut self.record, "backendPools", &backend_pools),
            profile: NodeProfile { vm: draft.offerings.vm.clone(), ..profile },
            zones: draft.zones,
            disk_controllers: draft.disk_controllers,
            zone_balance: spec.zone_balance,
            fault_domains: spec.platform_fault_domain_count,
            capacity_reservation: spec.template.capacity_reservation_group_id.clone(),
            terminate_notice_minutes: spec.template.terminate_notification_timeout,
        };
        live.map(|live| model.conflicts(live)).unwrap_or_default().into_result()?;
        draft.refusals.into_result()?;
        (self.warnings, self.offerings) = (draft.warnings, Some(Arc::new(draft.offerings)));
        Ok(model)
    }

    /// The fields in which the model differs from the revision of the set, as far as both are recorded.
    pub fn changed_fields(&self, model: &Model, live: Option<&LiveSet>) -> Vec<String> {
        revision::changed_fields(&self.record, &live.and_then(LiveSet::revision).unwrap_or_default(), &model.revision)
    }

    pub fn for_planner(&self, model: &Model, live: Option<&LiveSet>) -> planner::Model {
        planner::Model {
            revision: model.revision.clone(),
            kubernetes_version: self.kubernetes_version.clone(),
            changed_fields: self.changed_fields(model, live),
            zones: model.zones.clone(),
            zone_balance: model.zone_balance,
            has_extensions: !model.profile.extensions().is_empty(),
        }
    }

    pub fn spec(&self, pool: &Pool<'_>, live: Option<&LiveSet>, successor: Option<Successor>) -> Spec {
        let owner = pool.machine_pool.as_deref().map(MachinePool::for_planner);
        Spec {
            pending_edits: self.pending_edits.clone(),
            template: match &self.model {
                Ok(model) => Template::Usable(self.for_planner(model, live)),
                Err(ReconcileError::Refused(_) | ReconcileError::Waiting { .. }) => Template::Unusable,
                Err(_) => Template::Unknown,
            },
            tags: pool.set.scope.tags.digest(),
            timeouts: pool.timeouts(),
            ..Spec::of(&pool.object, owner, successor)
        }
    }
}

impl Pool<'_> {
    /// Only a preview waits for them.
    async fn prices(&self, vm: &VmSpec) -> PriceLookup {
        let (manager, cluster) = (self.ctx.manager, &self.cluster_scope.resolved.spec);
        let (environment, location) = (&cluster.azure_environment, &cluster.location);
        let query = PriceQuery { environment, location, is_windows: vm.os_disk.is_windows() };
        if manager.rollouts.is_some() {
            _ = manager.azure.prices().get(query).await;
        }
        self.ctx.prices(query)
    }

    pub(super) fn timeouts(&self) -> Timeouts {
        let manager = self.ctx.manager;
        let timeouts = Timeouts {
            repair_grace: manager.options.repair_grace,
            confirmation: CONFIRMATION,
            join: manager.options.join_timeout,
            operation: manager.azure.operation_timeout(),
            longest_block: manager.options.longest_block,
            sweep_grace: manager.options.sweep_grace,
            resync: manager.options.sync_period,
            ..Timeouts::fixed()
        };
        if manager.rollouts.is_some() { timeouts.for_preview() } else { timeouts }
    }
}

pub(super) fn existing_set(live: Option<&LiveSet>) -> Option<ExistingSet> {
    live.map(|live| ExistingSet { revision: live.revision(), zones: live.zones.clone() })
}
