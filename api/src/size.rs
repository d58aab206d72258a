//! What the provider knows about a VM size in one location.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::platform::{ImageLookup, Platform};
use crate::{NodeInfo, NodeShape, OsDisk, Quantity};

/// Parts of the names of the families whose GPUs are AMD's. All others are NVIDIA's.
const AMD_GPU_FAMILIES: [&str; 4] = ["nvsv4", "v620", "v710", "mi300x"];
/// Since July 2026 Azure gives these families to no new subscription, and no more quota in them to any other.
const CLOSED_FAMILIES: &str = "Av2 BS D DS Dv2 DSv2 Dv2Promo DSv2Promo Dv3 DSv3 Ev3 ESv3 F FS FSv2 G GS LS LSv2";

pub fn is_closed_family(family: &str) -> bool {
    let family = family.replace(' ', "").to_lowercase();
    let series = family.strip_prefix("standard").and_then(|rest| rest.strip_suffix("family"));
    series.is_some_and(|series| CLOSED_FAMILIES.split(' ').any(|closed| closed.eq_ignore_ascii_case(series)))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VmSize {
    /// The size's name, in Azure's own letter case.
    pub name: String,
    /// Azure's reason code, if the subscription may not use the size in this location.
    pub restriction: Option<String>,
    /// The zones that the subscription may use, sorted.
    pub zones: Vec<String>,
    /// `None` where the catalogue does not say.
    pub vcpus: Option<u32>,
    /// The vCPUs that count against quotas. A size with constrained cores is charged for its disabled cores too.
    pub quota_vcpus: Option<u32>,
    pub memory_gib: Option<f64>,
    pub gpus: u32,
    /// Azure's quota family, which also tells the maker of a GPU.
    pub family: String,
    pub max_data_disks: Option<u32>,
    pub max_nics: Option<u32>,
    pub arm64: bool,
    pub platform: Platform,
    pub premium_storage: bool,
    pub spot: bool,
    pub accelerated_networking: bool,
    pub encryption_at_host: bool,
    pub lacks_trusted_launch: bool,
    pub confidential: bool,
    /// Azure has set a date for its retirement.
    pub is_retiring: bool,
    pub ephemeral_os_disk: bool,
    /// Empty where the catalogue does not say.
    pub ephemeral_placements: Vec<String>,
    pub host_disks: HostDisks,
    /// Whether a VM without a zone can use UltraSSD.
    pub ultra_ssd_regional: bool,
    pub ultra_ssd_zones: Vec<String>,
}

/// The room on the host for an ephemeral OS disk, in GiB. `None` where the catalogue does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostDisks {
    pub cache: Option<u64>,
    pub temporary: Option<u64>,
    pub nvme: Option<u64>,
}

impl VmSize {
    /// Whether these letters start its name, as `NC` does that of `Standard_NC6s_v3`.
    pub fn is_of_family(&self, letters: &str) -> bool {
        let name = self.name.strip_prefix("Standard_").unwrap_or(&self.name);
        name.get(..letters.len()).is_some_and(|start| start.eq_ignore_ascii_case(letters))
    }

    /// The version in its name, as in `Standard_D2_v2_Promo`.
    pub fn version(&self) -> i32 {
        self.name
            .rsplit('_')
            .find_map(|part| part.strip_prefix(['v', 'V'])?.parse().ok().filter(|it| *it < 100))
            .unwrap_or(1)
    }

    /// Orders sizes by vCPUs, then memory, then GPUs, then name.
    pub fn by_smallness(&self, other: &Self) -> std::cmp::Ordering {
        let memory = |size: &Self| size.memory_gib.unwrap_or_default();
        (self.vcpus.cmp(&other.vcpus))
            .then(memory(self).total_cmp(&memory(other)))
            .then((self.gpus, &self.name).cmp(&(other.gpus, &other.name)))
    }

    pub fn node_shape(&self, os_disk: &OsDisk, image: &ImageLookup) -> NodeShape {
        let is_amd = AMD_GPU_FAMILIES.iter().any(|part| self.family.to_lowercase().contains(part));
        let memory = self
            .memory_gib
            .map(|gib| if gib.fract() == 0.0 { format!("{gib}Gi") } else { format!("{:.0}Mi", gib * 1024.0) });
        // If the image's size is not known, we take that of Azure's own images.
        let usual_gib = if os_disk.is_windows() { 127 } else { 30 };
        let image_gib = image.properties().and_then(|image| image.os_disk_gib).unwrap_or(usual_gib);
        let resources = [
            ("cpu", self.vcpus.map(|vcpus| vcpus.to_string())),
            ("memory", memory),
            ("ephemeral-storage", Some(format!("{}Gi", os_disk.disk_size_gb.map_or(i64::from(image_gib), i64::from)))),
            (if is_amd { "amd.com/gpu" } else { "nvidia.com/gpu" }, (self.gpus > 0).then(|| self.gpus.to_string())),
        ];
        let capacity = resources
            .into_iter()
            .filter_map(|(name, amount)| Some((name.to_owned(), Quantity(IntOrString::String(amount?)))));
        let node_info = NodeInfo {
            architecture: if self.arm64 { "arm64" } else { "amd64" }.to_owned(),
            operating_system: if os_disk.is_windows() { "windows" } else { "linux" }.to_owned(),
        };
        NodeShape { capacity: Some(capacity.collect()), node_info: Some(node_info) }
    }
}

/// The VM sizes of one subscription and location.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    pub location: String,
    pub sizes: Vec<VmSize>,
    /// The most fault domains that an availability set can have in the location.
    pub max_fault_domains: Option<u32>,
}

impl Catalogue {
    /// Names match in any letter case.
    pub fn find(&self, name: &str) -> Option<&VmSize> {
        self.sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name))
    }

    /// The zones in which the subscription may run any size, sorted.
    pub fn zones(&self) -> Vec<String> {
        let usable = self.sizes.iter().filter(|size| size.restriction.is_none());
        let zones: std::collections::BTreeSet<&String> = usable.flat_map(|size| &size.zones).collect();
        zones.into_iter().cloned().collect()
    }
}
