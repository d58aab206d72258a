//! The offerings that a pool's spec allows, in the order of its preference.

use std::collections::HashSet;
use std::sync::Arc;

use capvmss_api::market::{Offering, PriceLookup, Prices, Priority};
use capvmss_api::platform::{ImageLookup, Platform};
use capvmss_api::size::{Catalogue, VmSize};
use capvmss_api::{
    NodeShape, Placement, PlacementOrder, Problems, ReservationPolicy, SecurityType, SpotFallback, VmSpec,
};

use super::requirements;
use crate::{boot, sizes};

const TEMPLATE: &str = "spec.template";

/// A size at one priority, and the zones in which it passes the size checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    pub size: String,
    pub family: String,
    /// As quotas count them.
    pub vcpus: u32,
    pub platform: Platform,
    pub priority: Priority,
    /// `[None]` for a pool without zones.
    pub zones: Vec<Option<String>>,
}

impl Candidate {
    pub fn new(size: &VmSize, priority: Priority, zones: &[String]) -> Self {
        Self {
            size: size.name.clone(),
            family: size.family.clone(),
            vcpus: size.quota_vcpus.or(size.vcpus).unwrap_or(0),
            platform: size.platform.clone(),
            priority,
            zones: if zones.is_empty() { vec![None] } else { zones.iter().cloned().map(Some).collect() },
        }
    }

    pub fn is_for(&self, offering: &Offering) -> bool {
        self.priority == offering.priority && self.size.eq_ignore_ascii_case(&offering.size)
    }
}

/// The offerings from which a pool gets its instances.
#[derive(Clone, Debug, Default)]
pub struct EligibleOfferings {
    /// The best first. A pool without placement has one.
    pub candidates: Arc<[Candidate]>,
    pub catalogue: Arc<Catalogue>,
    pub vm: VmSpec,
    pub image: ImageLookup,
    pub zones: Vec<String>,
    pub placement: Option<Placement>,
    /// The ID of the capacity reservation group, in lower case.
    pub reservation: Option<String>,
    pub prices: PriceLookup,
}

impl EligibleOfferings {
    /// Fills in the candidates. Returns why each size that the spec names and that is not among them was dropped.
    pub fn choose_candidates(&mut self) -> Problems {
        let only = |size| Candidate::new(size, Priority::of(self.vm.spot_vm_options.is_some()), &self.zones);
        let (candidates, dropped) = match self.choice() {
            Some(choice) => choice.candidates(self.prices.known()),
            None => (Vec::from_iter(self.catalogue.find(&self.vm.vm_size).map(only)), Problems::default()),
        };
        self.candidates = candidates.into();
        dropped
    }

    /// `None` for a pool without placement.
    pub fn choice(&self) -> Option<Choice<'_>> {
        let placement = self.placement.as_ref()?;
        Some(Choice {
            catalogue: &self.catalogue,
            vm: &self.vm,
            image: &self.image,
            placement,
            zones: &self.zones,
            reservation: self.reservation.as_deref(),
        })
    }

    pub fn candidate(&self, offering: &Offering) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.is_for(offering))
    }

    /// That of the smallest size, so that a Pod which an autoscaler expects to fit does.
    pub fn node_shape(&self) -> NodeShape {
        let names: HashSet<&String> = self.candidates.iter().map(|candidate| &candidate.size).collect();
        let sizes = self.catalogue.sizes.iter().filter(|size| names.contains(&size.name));
        sizes
            .min_by(|a, b| a.by_smallness(b))
            .map(|size| size.node_shape(&self.vm.os_disk, &self.image))
            .unwrap_or_default()
    }
}

/// What a pool with placement may choose from.
pub struct Choice<'a> {
    pub catalogue: &'a Catalogue,
    /// The template, with the defaults that do not depend on a size.
    pub vm: &'a VmSpec,
    pub image: &'a ImageLookup,
    pub placement: &'a Placement,
    pub zones: &'a [String],
    pub reservation: Option<&'a str>,
}

impl Choice<'_> {
    /// The best first, and why each size that the spec names and that is not among them was dropped.
    pub fn candidates(&self, prices: Option<&Prices>) -> (Vec<Candidate>, Problems) {
        let mut dropped = Problems::default();
        let mut all = Vec::new();
        for (index, name) in self.listed().enumerate() {
            if self.listed().take(index).any(|earlier| earlier.eq_ignore_ascii_case(name)) {
                continue;
            }
            match sizes::find(self.catalogue, name, TEMPLATE).and_then(|size| self.candidates_of(size)) {
                Ok(candidates) => all.extend(candidates),
                Err(mut problems) => {
                    for problem in problems.0.iter_mut().filter(|_| index > 0) {
                        problem.field = format!("spec.placement.vmSizes[{}]", index - 1);
                    }
                    dropped.extend(problems);
                }
            }
        }
        // A confidential size runs no other kind of VM.
        let is_confidential = self.vm.security_type() == Some(SecurityType::ConfidentialVm);
        let first = self.catalogue.find(&self.vm.vm_size);
        let is_further = |size: &&VmSize| {
            size.restriction.is_none()
                && size.confidential == is_confidential
                && self.meets_requirements(size) == Some(true)
                && self.placement.requirements.iter().all(|it| requirements::is_of_wanted_kind(it, first, size))
                && !self.lists(&size.name)
        };
        let mut further: Vec<&VmSize> = self.catalogue.sizes.iter().filter(is_further).collect();
        further.sort_by(|a, b| a.by_smallness(b));
        all.extend(further.into_iter().filter_map(|size| self.candidates_of(size).ok()).flatten());

        let prices = prices.filter(|_| self.placement.order == Some(PlacementOrder::LowestPrice));
        let price = |candidate: &Candidate| {
            prices.and_then(|prices| prices.get(&candidate.size, candidate.priority)).unwrap_or(f64::INFINITY)
        };
        // Azure gives no more quota in a closed family, so one that the spec does not name is the last resort.
        let is_last_resort = |candidate: &Candidate| {
            capvmss_api::size::is_closed_family(&candidate.family) && !self.lists(&candidate.size)
        };
        let mut ranked: Vec<_> =
            all.into_iter().map(|it| ((it.priority, is_last_resort(&it)), price(&it), it)).collect();
        // Stable, so the listed order decides between equal or unknown prices.
        ranked.sort_by(|(a, a_price, _), (b, b_price, _)| a.cmp(b).then(a_price.total_cmp(b_price)));
        let all = ranked.into_iter().map(|(.., candidate)| candidate).collect();
        (all, dropped)
    }

    /// Whether an instance that runs on `offering` may stay. Only the spec decides: what Azure offers today does not.
    pub fn allows(&self, offering: &Offering) -> bool {
        let size = self.catalogue.find(&offering.size);
        let is_within_bounds = self.placement.requirements.is_some()
            && size.is_none_or(|size| self.meets_requirements(size) != Some(false));
        (self.lists(&offering.size) || is_within_bounds)
            && size.is_none_or(|size| self.has_architecture(size))
            && self.allows_tier(offering)
            && offering.zone.as_ref().is_none_or(|zone| self.zones.is_empty() || self.zones.contains(zone))
    }

    fn allows_tier(&self, offering: &Offering) -> bool {
        match offering.reservation.as_deref() {
            Some(group) => self.reservation == Some(group),
            None if self.placement.reservation == Some(ReservationPolicy::Required) => false,
            None if offering.priority == Priority::Spot => self.vm.spot_vm_options.is_some(),
            None => !self.keeps_to_spot() || self.placement.regular.is_some(),
        }
    }

    /// Whether it is a spot pool that does not fall back on regular VMs.
    pub fn keeps_to_spot(&self) -> bool {
        self.vm.spot_vm_options.is_some() && self.placement.spot_fallback != Some(SpotFallback::Regular)
    }

    /// The template for one size and priority.
    pub fn vm_for(&self, size: &VmSize, priority: Priority) -> VmSpec {
        let mut vm = VmSpec { vm_size: size.name.clone(), ..self.vm.clone() };
        vm.spot_vm_options = vm.spot_vm_options.filter(|_| priority == Priority::Spot);
        for interface in &mut vm.network_interfaces {
            interface.accelerated_networking.get_or_insert(size.accelerated_networking);
        }
        vm
    }

    fn candidates_of(&self, size: &VmSize) -> Result<Vec<Candidate>, Problems> {
        let location = &self.catalogue.location;
        if !self.has_architecture(size) {
            let message = format!("size {} has another CPU architecture than template.vmSize; remove it", size.name);
            return Err(Problems::one(capvmss_api::conditions::reason::SIZE_LACKS_FEATURE, TEMPLATE, message));
        }
        boot::check_size(size, self.image, self.vm, TEMPLATE).into_result()?;
        let (mut candidates, mut problems) = (Vec::new(), Problems::default());
        for priority in self.priorities() {
            let vm = self.vm_for(size, priority);
            let check = |zones: &[String]| {
                let zones_field = "MachinePool spec.failureDomains";
                sizes::check(size, location, &sizes::Request { vm: &vm, path: TEMPLATE, zones, zones_field })
            };
            problems = check(self.zones);
            let passes = |zone: &&String| problems.is_empty() || check(std::slice::from_ref(zone)).is_empty();
            let zones: Vec<String> = self.zones.iter().filter(passes).cloned().collect();
            if problems.is_empty() || !zones.is_empty() {
                candidates.push(Candidate::new(size, priority, &zones));
            }
        }
        if candidates.is_empty() { Err(problems) } else { Ok(candidates) }
    }

    fn listed(&self) -> impl Iterator<Item = &String> {
        [&self.vm.vm_size].into_iter().chain(&self.placement.vm_sizes)
    }

    fn lists(&self, size: &str) -> bool {
        self.listed().any(|listed| listed.eq_ignore_ascii_case(size))
    }

    /// `None` if there are none, or the catalogue does not say.
    fn meets_requirements(&self, size: &VmSize) -> Option<bool> {
        requirements::are_met(self.placement.requirements.as_ref()?, size)
    }

    fn has_architecture(&self, size: &VmSize) -> bool {
        self.catalogue.find(&self.vm.vm_size).is_none_or(|first| first.arm64 == size.arm64)
    }

    fn priorities(&self) -> Vec<Priority> {
        let has_regular = !self.keeps_to_spot() || self.placement.regular.is_some() || self.reservation.is_some();
        let all = [(self.vm.spot_vm_options.is_some(), Priority::Spot), (has_regular, Priority::Regular)];
        all.into_iter().filter_map(|(is_used, priority)| is_used.then_some(priority)).collect()
    }
}
