//! What a pool may choose from, and the rules of its choices.

use std::sync::Arc;

use capvmss_api::market::{PriceLookup, Priority};
use capvmss_api::size::{Catalogue, VmSize};
use capvmss_api::{Placement, VmSpec};
use capvmss_planner::placement::EligibleOfferings;
use capvmss_planner::pool::{Kind, Reason};

use super::azure::Vm;
use super::{SIZES, World};

/// The ID of the one capacity reservation group.
pub const GROUP: &str = "group";

/// The rest of a placed pool's spec, beside its sizes and zones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Market {
    pub placement: Placement,
    pub is_spot: bool,
    pub has_group: bool,
    /// Without one, the location has the [`SIZES`], which each count as one vCPU.
    pub catalogue: Option<Arc<Catalogue>>,
    pub prices: PriceLookup,
}

impl World {
    pub(super) fn resolve_offerings(&self, sizes: &[&str]) -> EligibleOfferings {
        let size = |name: &str| VmSize {
            name: name.into(),
            family: name.into(),
            quota_vcpus: Some(1),
            zones: ["1", "2", "3", "4"].map(Into::into).into(),
            spot: true,
            ..VmSize::default()
        };
        let (market, vm_sizes) = (&self.market, sizes.iter().map(|size| (*size).into()).collect());
        let small = || Arc::new(Catalogue { sizes: SIZES.map(size).into(), ..Catalogue::default() });
        let mut offerings = EligibleOfferings {
            catalogue: market.catalogue.clone().unwrap_or_else(small),
            vm: VmSpec {
                vm_size: sizes[0].into(),
                spot_vm_options: market.is_spot.then(Default::default),
                ..VmSpec::default()
            },
            placement: (self.spec.kind == Kind::Placed).then(|| Placement { vm_sizes, ..market.placement.clone() }),
            zones: self.zones.iter().map(|zone| (*zone).into()).collect(),
            reservation: market.has_group.then(|| GROUP.to_owned()),
            prices: market.prices.clone(),
            ..EligibleOfferings::default()
        };
        offerings.choose_candidates();
        offerings
    }

    /// For the removal of a VM whose Node is ready.
    pub(super) fn judge_placement(&mut self, vm: &Vm, reason: Reason) {
        let is_ready_regular = |it: &&Vm| it.priority == Priority::Regular && it.node == Some(true);
        let (regular, wanted) =
            (self.staying().filter(is_ready_regular).count(), self.market.placement.regular_among(self.replicas()));
        let is_needed = vm.priority == Priority::Regular && regular as u32 <= wanted;
        self.require(!(is_needed && reason == Reason::Return && self.is_calm), "a return keeps the regular share");

        let is_its_trial = |new: &Vm| {
            let launch = self.capi.pool_machines.get(&new.id).and_then(|object| object.launch());
            new.node == Some(true) && launch.is_some_and(|launch| launch.replaces.as_ref() == Some(&vm.id))
        };
        // A scale-in may take both in one pass.
        let is_relieved = self.azure.live().any(|new| is_its_trial(new) && new.leaving_since.is_none());
        self.require(reason != Reason::Return || is_relieved, "a fallback goes only once its successor is ready");
    }
}
