//! A scale set and its instances.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Error;
use crate::Replacing;
use crate::market::{Offering, Priority};

/// The names of the spec's fields in which a scale set's live model can differ from it.
pub mod field {
    pub const SIZE: &str = "vmSize";
    pub const IMAGE: &str = "image";
    pub const NETWORK: &str = "networkInterfaces";
    pub const OS_DISK: &str = "osDisk";
    pub const DATA_DISKS: &str = "dataDisks";
    pub const EXTENSIONS: &str = "vmExtensions";
    pub const OUTBOUND: &str = "nodeOutboundLB";
    pub const ADDRESSES: &str = "privateIPConfigs";
    pub const ALL: [&str; 8] = [SIZE, IMAGE, OS_DISK, DATA_DISKS, NETWORK, EXTENSIONS, OUTBOUND, ADDRESSES];
}

/// The long-running operations that a pool can have on its scale set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Write,
    InstanceDeletes,
    Deletion,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScaleSet {
    pub etag: Option<String>,
    /// Azure's instance count for the set. A set without a VM profile has none, so its instances are counted.
    pub capacity: u32,
    pub zones: Vec<String>,
    /// The revision that the set's tag names. `None` if the set has not been adopted yet.
    pub revision: Option<String>,
    /// The hash of the bootstrap data in its model.
    pub bootstrap_hash: Option<String>,
    /// Whether Azure reports a running operation on the set.
    pub is_busy: bool,
    pub is_deleting: bool,
    /// How many VMs others have attached to the set. Whether Azure counts them in the capacity is not known.
    pub attached: u32,
    pub replacing: Replacing,
    /// The hardware that new instances get. `None` for a set without a VM profile.
    pub model: Option<Hardware>,
    /// Azure chooses the image's version anew for each instance.
    pub follows_latest_image: bool,
    /// The ID of its system-assigned identity.
    pub principal: Option<String>,
}

/// How a live scale set differs from the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Differences {
    /// A hash of the live value of each [`field`] that differs.
    pub model: BTreeMap<&'static str, u64>,
    /// The set lacks a wanted zone, or balances the zones differently.
    pub zones: bool,
    pub tags: bool,
}

/// Hashes of the properties that Azure shows for both a set's model and its instances, so that the two can be compared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub size: u64,
    pub image: u64,
    /// `None` for a Flexible set's VM, which does not show its network configuration.
    pub network: Option<u64>,
    pub data_disks: u64,
}

impl Hardware {
    /// The hashes by field name. Data disks are left out, as others may attach some to an instance.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let network = self.network.map(|network| (field::NETWORK, network));
        [(field::SIZE, self.size), (field::IMAGE, self.image)].into_iter().chain(network)
    }

    pub fn field(&self, name: &str) -> Option<u64> {
        self.fields().find(|(field, _)| *field == name).map(|(_, value)| value)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// The instance's number in a Uniform set, which Azure reuses, or else the VM's name.
    pub id: String,
    /// Azure's ID for the VM, which is never reused. `None` until Azure has given it.
    pub vm_id: Option<String>,
    pub computer_name: String,
    /// Changes with each update of the instance, such as the attach of a volume.
    pub etag: String,
    pub offering: Offering,
    /// The revision in the VM's own tags. An instance of a Uniform set has no tags of its own.
    pub revision: Option<String>,
    pub has_our_owner_tag: bool,
    /// The image that it booted, with the exact version if Azure shows that.
    pub image: String,
    pub created: Option<Timestamp>,
    pub provisioning_state: String,
    /// As in `running`. Empty if Azure does not say.
    pub power_state: String,
    /// Why the instance does not run, if it has failed or been stopped.
    pub trouble: Option<Box<Error>>,
    /// Whether the instance has the set's latest model. `None` for a Flexible set's VM, of which Azure does not say.
    pub has_latest_model: Option<bool>,
    pub has_volumes: bool,
    pub hardware: Hardware,
}

impl Instance {
    /// The VM ID, or the reusable instance ID until Azure has given one.
    pub fn key(&self) -> &str {
        self.vm_id.as_ref().unwrap_or(&self.id)
    }

    pub fn is_in_state(&self, provisioning_state: &str) -> bool {
        self.provisioning_state.eq_ignore_ascii_case(provisioning_state)
    }

    pub fn is_deleting(&self) -> bool {
        self.is_in_state("Deleting")
    }

    pub fn has_failed(&self) -> bool {
        self.is_in_state("Failed") || self.is_in_state("Canceled")
    }

    /// Whether the VM has been given a host and started, whatever its provisioning state.
    pub fn is_powered(&self) -> bool {
        ["running", "starting"].contains(&self.power_state.as_str())
    }

    pub fn is_stopped(&self) -> bool {
        ["stopping", "stopped", "deallocating", "deallocated"].contains(&self.power_state.as_str())
    }

    /// Whether Azure has taken a spot VM's host back, and kept the VM.
    pub fn is_evicted(&self) -> bool {
        self.is_spot() && self.power_state.starts_with("deallocat") && !self.has_failed()
    }

    pub fn is_spot(&self) -> bool {
        self.offering.priority == Priority::Spot
    }
}
