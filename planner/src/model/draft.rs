//! Gives a spec its zones, its revision and its offerings, and decides which of its problems stop it.

use std::sync::Arc;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::defaults::{ResolvedCluster, VmKind};
use capvmss_api::market::PriceLookup;
use capvmss_api::platform::{DiskController, ImageLookup};
use capvmss_api::record::Record;
use capvmss_api::size::Catalogue;
use capvmss_api::{DefaultZones, PlacementOrder, PoolVmTemplate, Problems, VmSpec, validation};

use super::{ExistingSet, ModelInputs, is_new};
use crate::bootstrap::Edits;
use crate::placement::{CandidateCache, EligibleOfferings};
use crate::revision::Ingredients;
use crate::{boot, sizes};

pub struct ModelRequest<'a> {
    /// The name of the AzureMachinePool.
    pub name: &'a str,
    pub inputs: &'a ModelInputs,
    pub is_placed: bool,
    pub bootstrap_secret: &'a str,
    pub cluster: &'a ResolvedCluster,
    pub catalogue: Arc<Catalogue>,
    pub set: Option<&'a ExistingSet>,
}

/// What the controller has found out for a request.
pub struct Lookups<'a> {
    /// The template with its defaults.
    pub vm: VmSpec,
    /// The ID of the outbound backend pool, in lower case.
    pub outbound: Option<&'a str>,
    pub image: ImageLookup,
    pub prices: PriceLookup,
}

/// The planner's part in a model.
#[derive(Debug)]
pub struct Draft {
    pub revision: String,
    /// Those of the scale set. The offerings have those in which instances are made.
    pub zones: Vec<String>,
    pub disk_controllers: Vec<DiskController>,
    pub offerings: EligibleOfferings,
    /// Why the model must not be sent to Azure.
    pub refusals: Problems,
    /// What is wrong with a spec that is used all the same.
    pub warnings: Problems,
    /// Why each size that the spec names and that cannot be used was dropped.
    dropped_sizes: Problems,
}

impl ModelRequest<'_> {
    /// The zones in which instances are made. Default zones are chosen once, when the scale set is made.
    pub fn zones(&self) -> Vec<String> {
        if !self.uses_default_zones() {
            return sorted(self.inputs.zones.clone());
        }
        sorted(self.set.map_or_else(|| self.default_zones(), |set| set.zones.clone()))
    }

    fn uses_default_zones(&self) -> bool {
        self.inputs.zones.is_empty() && self.inputs.spec.default_zones == Some(DefaultZones::All)
    }

    fn default_zones(&self) -> Vec<String> {
        self.cluster.spec.default_zones_for(&self.inputs.spec, &self.catalogue)
    }

    /// Also records the revision. Fails if the spec leaves no size to make an instance of.
    pub fn draft(&self, lookups: Lookups, cache: &mut CandidateCache, record: &mut Record) -> Result<Draft, Problems> {
        let Lookups { mut vm, outbound, image, prices } = lookups;
        let (spec, path, zones) = (&self.inputs.spec, VmKind::PoolInstance.path(), self.zones());
        if self.is_placed {
            // The first size sets the architecture, so it must at least be known.
            if self.catalogue.find(&vm.vm_size).is_none() {
                sizes::find(&self.catalogue, &vm.vm_size, path)?;
            }
            forget_size_defaults(&mut vm, &spec.template.vm);
        }
        let revision = self.record_revision(&vm, outbound, record);

        let size = self.catalogue.find(&vm.vm_size).filter(|_| !self.is_placed);
        let disk_controllers = size.map(|size| boot::disk_controllers(size, &image)).unwrap_or_default();
        let mut problems = validation::new_pool_model(&spec.template);
        problems.extend(boot::check(size, &image, &vm, path));
        let group = &spec.template.capacity_reservation_group_id;
        let mut offerings = EligibleOfferings {
            candidates: Arc::default(),
            catalogue: self.catalogue.clone(),
            vm,
            image,
            zones: zones.clone(),
            placement: spec.placement.clone(),
            reservation: (!group.is_empty()).then(|| group.to_lowercase()),
            prices,
        };
        let dropped_sizes = choose_candidates(&mut offerings, cache, &mut problems)?;
        if self.set.is_none() {
            problems.extend(validation::new_pool_name(self.name, spec));
        }
        // Azure is expected to refuse a model with these problems, so a new one is not sent. If Azure already holds
        // the model, they are only warnings: that pool must go on being repaired and given join tokens.
        let (refusals, mut warnings) = match is_new(&revision, self.set) {
            true => (problems, Problems::default()),
            false => (Problems::default(), problems),
        };
        warnings.extend(self.unused_fields(&zones));
        let zones = match self.set.filter(|_| self.is_placed && !zones.is_empty()) {
            // A set cannot lose a zone, but we can stop using it.
            Some(set) => sorted([zones, set.zones.clone()].concat()),
            None => zones,
        };
        Ok(Draft { revision, zones, disk_controllers, offerings, refusals, warnings, dropped_sizes })
    }

    fn record_revision(&self, vm: &VmSpec, outbound: Option<&str>, record: &mut Record) -> String {
        let (spec, held) = (&self.inputs.spec, self.set.and_then(|set| set.revision.as_deref()));
        let mut template = PoolVmTemplate { vm: vm.clone(), ..spec.template.clone() };
        // With placement, the reservation group and the size belong to an offering. Without it, the group is fixed.
        template.capacity_reservation_group_id.clear();
        if self.is_placed {
            template.vm.vm_size.clear();
        }
        let edits = Edits::of(record, self.bootstrap_secret, held);
        let ingredients = Ingredients {
            bootstrap_edit: edits.mark(),
            template: &template,
            identity: &spec.identity,
            kubernetes_version: &self.inputs.version,
            bootstrap_secret: self.bootstrap_secret,
            outbound: Some(outbound.unwrap_or("none")),
        };
        ingredients.record_revision(record, held)
    }

    fn unused_fields(&self, zones: &[String]) -> Problems {
        let mut unused = Problems::default();
        if self.uses_default_zones() && zones.is_empty() && !self.default_zones().is_empty() {
            let cause = "the scale set was made without zones; name them in the MachinePool's failureDomains";
            unused.not_applied("spec.defaultZones", cause);
        }
        unused.extend(validation::unused_in_pool(&self.inputs.spec, zones, self.cluster));
        unused
    }
}

impl Draft {
    /// The conditions about sizes and prices, by type. `None` removes one.
    pub fn conditions(&self) -> Vec<(&'static str, Option<Condition>)> {
        let (placement, dropped) = (self.offerings.placement.as_ref(), &self.dropped_sizes);
        let usable = placement.map(|_| match dropped.is_empty() {
            true => Condition::new(conditions::SIZES_USABLE, true, reason::ACCEPTED, ""),
            false => Condition::new(conditions::SIZES_USABLE, false, dropped.reason(), &dropped.to_string()),
        });
        let priced = match &self.offerings.prices {
            _ if placement.is_none_or(|it| it.order != Some(PlacementOrder::LowestPrice)) => None,
            // The last verdict stands until the fetch has ended.
            PriceLookup::Fetching { .. } => return vec![(conditions::SIZES_USABLE, usable)],
            PriceLookup::Known(_) => Some(Condition::new(conditions::PRICES_KNOWN, true, reason::PRICES_KNOWN, "")),
            PriceLookup::Unavailable(cause) => {
                let message = format!("{cause}; sizes are tried as listed, and then from the smallest up");
                Some(Condition::new(conditions::PRICES_KNOWN, false, reason::PRICES_UNAVAILABLE, &message))
            }
        };
        vec![(conditions::SIZES_USABLE, usable), (conditions::PRICES_KNOWN, priced)]
    }
}

/// Returns why sizes were dropped, as an error if none is left.
fn choose_candidates(
    offerings: &mut EligibleOfferings,
    cache: &mut CandidateCache,
    problems: &mut Problems,
) -> Result<Problems, Problems> {
    let mut dropped = cache.choose_candidates(offerings);
    // That no size seems to boot the image, or to have room for it, must not stop a pool that runs on it.
    let may_be_the_image = [reason::SIZE_CANNOT_BOOT_IMAGE, reason::SIZE_LACKS_FEATURE];
    if offerings.candidates.is_empty() && may_be_the_image.contains(&dropped.reason()) {
        offerings.image = ImageLookup::default();
        problems.extend(std::mem::replace(&mut dropped, offerings.choose_candidates()));
    }
    if offerings.candidates.is_empty() { Err(dropped) } else { Ok(dropped) }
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
