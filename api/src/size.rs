//! What the provider knows about a VM size in one location.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VmSize {
    /// In Azure's own letter case.
    pub name: String,
    /// Azure's reason code, if the subscription may not use the size in this location.
    pub restriction: Option<String>,
    /// The zones that the subscription may use, sorted.
    pub zones: Vec<String>,
    /// `None` where the catalogue does not say.
    pub vcpus: Option<u32>,
    pub memory_gib: Option<f64>,
    pub max_data_disks: Option<u32>,
    pub max_nics: Option<u32>,
    pub arm64: bool,
    pub premium_storage: bool,
    pub spot: bool,
    pub accelerated_networking: bool,
    pub encryption_at_host: bool,
    pub ephemeral_os_disk: bool,
    /// Empty where the catalogue does not say.
    pub ephemeral_placements: Vec<String>,
    /// Whether a VM without a zone can use UltraSSD.
    pub ultra_ssd_regional: bool,
    pub ultra_ssd_zones: Vec<String>,
}

/// The VM sizes of one subscription and location.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    pub location: String,
    pub sizes: Vec<VmSize>,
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
