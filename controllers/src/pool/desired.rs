//! What a pool should be: its spec and its MachinePool's, resolved and checked.

use std::sync::Arc;
use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::defaults::VmKind;
use capvmss_api::market::PriceLookup;
use capvmss_api::platform::ImageLookup;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::schedule::Schedule;
use capvmss_api::{DefaultZones, PoolVmTemplate, Problems, VmSpec, validation};
use capvmss_planner::bootstrap::Edits;
use capvmss_planner::placement::{CandidateCache, EligibleOfferings};
use capvmss_planner::pool::{self as planner, Kind, PendingEdit, Spec, Successor, Template, Timeouts};
use capvmss_planner::revision::{self, Ingredients};
use capvmss_planner::{boot, sizes};
use capvmss_services::compute::LiveSet;
use capvmss_services::compute::scalesets::Model;
use capvmss_services::prices::PriceQuery;
use kube::ResourceExt;

use super::Pool;
use super::accepted::ModelInputs;
use crate::absence::CONFIRMATION;
use crate::capi::MachinePool;
use crate::capz;
use crate::node_profile::{NodeRequest, ProfileResolver};
use crate::runtime::ReconcileError;

const GATHERING: Duration = Duration::from_secs(5);
const ATTACHED_VMS: Duration = Duration::from_mins(2);
const RENAME: Duration = Duration::from_secs(30);
const TOKEN_RENEWAL: Duration = Duration::from_secs(30);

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
    /// Why each size that the spec names and that cannot be used was dropped.
    pub dropped_sizes: Problems,
}

impl Desired {
    /// Has no model until it is resolved, which a pool that is being deleted never is.
    pub fn new(record: Record, managed: ManagedEntries) -> Self {
        let model = Err(ReconcileError::waiting(reason::DELETING, "the pool is being deleted"));
        let (pending_edits, kubernetes_version, warnings, dropped_sizes) = Default::default();
        Self {
            model,
            refusal: None,
            pending_edits,
            kubernetes_version,
            record,
            managed,
            offerings: None,
            warnings,
            dropped_sizes,
        }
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
        let (ctx, cluster_scope, name) = (pool.ctx, pool.cluster_scope, pool.object.name_any());
        let (spec, machine) = (&inputs.spec, &machine_pool.spec.template.spec);
        let mut problems = validation::pool_replicas(machine_pool.spec.replicas);
        problems.extend(validation::pool(&name, spec, &cluster_scope.resolved));
        problems.into_result()?;

        let (catalogue, mut unused) = (cluster_scope.catalogue(ctx).await?, Problems::default());
        let mut zones = sorted(inputs.zones.clone());
        if zones.is_empty() && spec.default_zones == Some(DefaultZones::All) {
            let offered = cluster_scope.resolved.spec.default_zones_for(spec, &catalogue);
            zones = sorted(live.map_or(&offered, |live| &live.zones).clone());
            if zones.is_empty() && !offered.is_empty() {
                let cause = "the scale set was made without zones; name them in the MachinePool's failureDomains";
                unused.not_applied("spec.defaultZones", cause);
            }
        }
        live.inspect(|live| capz::inherit_default_image(&pool.object, &inputs.version, live, &mut self.record));
        let request = NodeRequest {
            kind: VmKind::PoolInstance,
            vm: &spec.template.vm,
            identity: &spec.identity,
            kubernetes_version: &inputs.version,
            annotations: &inputs.annotations,
            zones: &zones,
            zones_field: "MachinePool spec.failureDomains",
            // With placement, a size that fails the checks is only passed over.
            checks_size: !pool.set.placed,
        };
        let mut profile = profiles.resolve(ctx, cluster_scope, &request, &mut self.record).await?;
        let path = request.kind.path();
        profiles.subnets.check_unlisted(ctx, cluster_scope, &profile, path).await.into_result()?;
        let mut made_of = PoolVmTemplate { vm: profile.vm.clone(), ..spec.template.clone() };
        if pool.set.placed {
            // The first size sets the architecture, so it must at least be known.
            if catalogue.find(&profile.vm.vm_size).is_none() {
                sizes::find(&catalogue, &profile.vm.vm_size, path)?;
            }
            forget_size_defaults(&mut profile.vm, request.vm);
            made_of.vm = VmSpec { vm_size: String::new(), ..profile.vm.clone() };
        }
        // It can change only with placement, where it is part of an offering.
        let group = std::mem::take(&mut made_of.capacity_reservation_group_id);
        let backend_pools: Vec<String> = profile.backend_pools.iter().map(|id| id.to_string().to_lowercase()).collect();
        let live_revision = live.map(LiveSet::revision);
        let held = live_revision.clone().flatten();
        let edits = Edits::of(&self.record, machine_pool.bootstrap_secret(), held.as_deref());
        let ingredients = Ingredients {
            bootstrap_edit: edits.mark(),
            template: &made_of,
            identity: &spec.identity,
            kubernetes_version: &inputs.version,
            bootstrap_secret: &machine.bootstrap.data_secret_name,
            outbound: Some(backend_pools.first().map_or("none", String::as_str)),
        };
        let revision = ingredients.record_revision(&mut self.record, held.as_deref());
        self.kubernetes_version.clone_from(&inputs.version);

        let image = cluster_scope.image(ctx, profile.vm.image.as_ref()).await;
        let size = catalogue.find(&profile.vm.vm_size).filter(|_| !pool.set.placed);
        let disk_controllers = size.map(|size| boot::disk_controllers(size, &image)).unwrap_or_default();
        // Azure is expected to refuse these. They stop a new model, and never one that Azure already holds: that pool
        // must go on being repaired and given join tokens.
        let mut refusals = validation::new_pool_model(&spec.template);
        refusals.extend(boot::check(size, &image, &profile.vm, path));
        let offerings = EligibleOfferings {
            prices: pool.prices(&profile.vm).await,
            vm: profile.vm.clone(),
            zones: zones.clone(),
            placement: spec.placement.clone(),
            reservation: (!group.is_empty()).then(|| group.to_lowercase()),
            candidates: Arc::default(),
            catalogue,
            image,
        };
        let offerings = self.choose_candidates(offerings, candidates, &mut refusals)?;
        unused.extend(validation::unused_in_pool(spec, &zones, &cluster_scope.resolved));

        // A set cannot lose a zone, but we can stop using it.
        if let Some(live) = live.filter(|_| pool.set.placed && !zones.is_empty()) {
            zones = sorted([zones, live.zones.clone()].concat());
        }
        let extensions: Vec<String> = profile.extensions().into_iter().map(|extension| extension.name).collect();
        let model = Model {
            revision,
            flexible: pool.set.flexible,
            dropped_extensions: self.managed.track(&mut self.record, "extensions", &extensions),
            dropped_identities: self.managed.track(&mut self.record, "identities", &profile.identities()),
            dropped_backend_pools: self.managed.track(&mut self.record, "backendPools", &backend_pools),
            profile,
            zones,
            disk_controllers,
            zone_balance: spec.zone_balance,
            fault_domains: spec.platform_fault_domain_count,
            capacity_reservation: group,
            terminate_notice_minutes: spec.template.terminate_notification_timeout,
        };
        live.map(|live| model.conflicts(live)).unwrap_or_default().into_result()?;
        if live.is_none() {
            refusals.extend(validation::new_pool_name(&name, spec));
        }
        if live_revision.is_none_or(|held| held.is_some_and(|held| held != model.revision)) {
            refusals.clone().into_result()?;
        }
        refusals.extend(unused);
        (self.warnings, self.offerings) = (refusals, Some(Arc::new(offerings)));
        Ok(model)
    }

    fn choose_candidates(
        &mut self,
        mut offerings: EligibleOfferings,
        cache: &mut CandidateCache,
        refusals: &mut Problems,
    ) -> Result<EligibleOfferings, Problems> {
        self.dropped_sizes = cache.choose_candidates(&mut offerings);
        // That no size seems to boot the image, or to have room for it, must not stop a pool that runs on it.
        let may_be_the_image = [reason::SIZE_CANNOT_BOOT_IMAGE, reason::SIZE_LACKS_FEATURE];
        if offerings.candidates.is_empty() && may_be_the_image.contains(&self.dropped_sizes.reason()) {
            offerings.image = ImageLookup::default();
            refusals.extend(std::mem::replace(&mut self.dropped_sizes, offerings.choose_candidates()));
        }
        if offerings.candidates.is_empty() { Err(self.dropped_sizes.clone()) } else { Ok(offerings) }
    }

    /// The fields in which the model differs from the revision of the set, as far as both are recorded.
    pub fn changed_fields(&self, model: &Model, live: Option<&LiveSet>) -> Vec<String> {
        revision::changed_fields(&self.record, &live.and_then(LiveSet::revision).unwrap_or_default(), &model.revision)
    }

    pub fn spec(&self, pool: &Pool<'_>, live: Option<&LiveSet>, successor: Option<Successor>) -> Spec {
        // Cluster API deletes a MachinePool's bootstrap data before its pool, so nothing may be made then.
        let machine_pool = pool.machine_pool.as_ref().filter(|it| {
            let is_followed = pool.object.metadata.deletion_timestamp.is_none() && successor.is_none();
            is_followed
                && it.metadata.deletion_timestamp.is_none()
                && validation::pool_replicas(it.spec.replicas).is_empty()
        });
        let replicas = machine_pool.and_then(|machine_pool| machine_pool.spec.replicas);
        let (update, is_deleting) =
            (&pool.object.spec.strategy.rolling_update, pool.object.metadata.deletion_timestamp.is_some());
        let (max_surge, max_unavailable) = update.limits(replicas.unwrap_or(0));
        let owner_stays = pool.machine_pool.as_ref().is_some_and(|it| it.metadata.deletion_timestamp.is_none());
        Spec {
            name: pool.object.name_any(),
            kind: match (pool.set.placed, pool.set.flexible) {
                (true, _) => Kind::Placed,
                (false, true) => Kind::Flexible,
                (false, false) => Kind::Uniform,
            },
            replicas,
            // Nothing in Azure can scale a set without a profile.
            scaled_outside: !pool.set.placed && machine_pool.is_some_and(|it| it.is_scaled_outside()),
            max_surge,
            max_unavailable,
            delete_policy: update.delete_policy,
            // The checks of the spec report its problems.
            schedule: Schedule::of(&pool.object.spec.strategy, &mut Problems::default()),
            min_ready: machine_pool.map(|it| it.spec.template.spec.soak.min_ready()).unwrap_or_default(),
            pending_edits: self.pending_edits.clone(),
            template: match &self.model {
                Ok(model) => Template::Usable(planner::Model {
                    revision: model.revision.clone(),
                    kubernetes_version: self.kubernetes_version.clone(),
                    changed_fields: self.changed_fields(model, live),
                    zones: model.zones.clone(),
                    zone_balance: model.zone_balance,
                    has_extensions: !model.profile.extensions().is_empty(),
                }),
                Err(ReconcileError::Refused(_) | ReconcileError::Waiting { .. }) => Template::Unusable,
                Err(_) => Template::Unknown,
            },
            tags: pool.set.scope.tags.digest(),
            deleting: is_deleting,
            deleted_alone_at: pool
                .object
                .metadata
                .deletion_timestamp
                .as_ref()
                .filter(|_| owner_stays)
                .map(|time| time.0),
            successor,
            timeouts: pool.timeouts(),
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
        // A preview would end before these waits do.
        let unless_preview = |wait| if manager.rollouts.is_some() { Duration::ZERO } else { wait };
        Timeouts {
            repair_grace: manager.options.repair_grace,
            confirmation: unless_preview(CONFIRMATION),
            join: manager.options.join_timeout,
            operation: manager.azure.operation_timeout(),
            longest_block: manager.options.longest_block,
            sweep_grace: manager.options.sweep_grace,
            resync: manager.options.sync_period,
            gathering: unless_preview(GATHERING),
            attached_vms: unless_preview(ATTACHED_VMS),
            token_renewal: unless_preview(TOKEN_RENEWAL),
            rename: unless_preview(RENAME),
        }
    }
}

fn sorted(mut zones: Vec<String>) -> Vec<String> {
    zones.sort();
    zones.dedup();
    zones
}

/// Leaves accelerated networking as the user has `stated` it, since its default differs from size to size.
fn forget_size_defaults(resolved: &mut VmSpec, stated: &VmSpec) {
    for (index, interface) in resolved.network_interfaces.iter_mut().enumerate() {
        let own = stated.network_interfaces.get(index).and_then(|interface| interface.accelerated_networking);
        interface.accelerated_networking = own.or(stated.accelerated_networking);
    }
}
