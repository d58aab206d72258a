//! What Azure reports about a running VM, alone or in a scale set.

use std::collections::BTreeSet;

use capvmss_api::azure::{Hardware, Instance};
use capvmss_api::conditions::reason;
use capvmss_api::market::{Offering, Priority};
use capvmss_api::{json, tags};

use super::reply::{LiveVm, NetworkProfile, StorageProfile};
use super::{REVISION_TAG, image_reference, vm_parts};
use crate::arm::{Class, Error, Resource, ResourceId, State};
use crate::tags::OWNER_TAG;

/// The hashes are stored as baselines, so the way in which one is computed must not change.
pub(super) fn hardware(size: &str, storage: &StorageProfile, network: Option<&NetworkProfile>) -> Hardware {
    let hash = |value: serde_json::Value| json::hash(&value.to_string().to_lowercase());
    let luns: BTreeSet<_> = storage.data_disks.iter().filter(|disk| !disk.is_volume()).map(|disk| disk.lun).collect();
    Hardware {
        size: hash(size.into()),
        image: hash(json::compact(&image_reference::to_image(&storage.image_reference, false))),
        network: network.map(|network| json::hash(&network.summary())),
        data_disks: json::hash(&luns),
    }
}

impl NetworkProfile {
    /// Each NIC's subnet, accelerated networking and IP forwarding. We skip the rest, which others may change.
    pub(super) fn summary(&self) -> Vec<(String, bool, bool)> {
        let nics = self.network_interface_configurations.iter().map(|nic| &nic.properties);
        nics.map(|nic| {
            let subnet = nic.ip_configurations.first().and_then(|it| it.properties.subnet.as_ref()?.id.as_deref());
            (subnet.unwrap_or_default().to_lowercase(), nic.enable_accelerated_networking, nic.enable_ip_forwarding)
        })
        .collect()
    }
}

impl LiveVm {
    pub fn of(vm: &Resource) -> Result<Self, Error> {
        vm.parse()
    }

    /// `owner` is the value of our owner tag.
    pub fn to_instance(&self, owner: &str) -> Result<Instance, Error> {
        // A Flexible set's instance is an ordinary VM, which is known by its name.
        let id = self.instance_id.as_ref().unwrap_or(&self.name);
        if id.is_empty() {
            return Err(Error::unexpected("an instance has no ID"));
        }
        let (properties, storage) = (&self.properties, &self.properties.storage_profile);
        let size = self.sku.name.as_ref().unwrap_or(&properties.hardware_profile.vm_size);
        let (zone, priority) = (self.zone().map(str::to_owned), Priority::of(self.is_spot()));
        Ok(Instance {
            id: id.clone(),
            vm_id: super::stated(&properties.vm_id.to_lowercase()),
            computer_name: properties.os_profile.computer_name.clone(),
            etag: self.etag.clone(),
            offering: Offering {
                size: size.clone(),
                zone,
                priority,
                reservation: vm_parts::reservation_group(&properties.capacity_reservation),
            },
            revision: tags::find(&self.tags, REVISION_TAG).map(str::to_owned),
            has_our_owner_tag: tags::find(&self.tags, OWNER_TAG) == Some(owner),
            image: image_reference::exact_name(&storage.image_reference),
            created: properties.time_created.parse().ok(),
            provisioning_state: properties.provisioning_state.clone(),
            power_state: self.power_states().next().unwrap_or_default().to_owned(),
            trouble: self.trouble().map(Box::new),
            has_latest_model: properties.latest_model_applied,
            has_volumes: self.has_volumes(),
            hardware: hardware(size, storage, properties.network_profile_configuration.as_ref()),
        })
    }

    pub fn has_volumes(&self) -> bool {
        self.properties.storage_profile.data_disks.iter().any(|disk| disk.is_volume())
    }

    pub fn provisioning_state(&self) -> &str {
        &self.properties.provisioning_state
    }

    pub fn state(&self) -> State {
        State::of_resource(self.provisioning_state())
    }

    pub fn zone(&self) -> Option<&str> {
        self.zones.first().map(String::as_str)
    }

    pub fn is_spot(&self) -> bool {
        self.properties.priority == "Spot"
    }

    /// The principal ID of the VM's system-assigned identity.
    pub fn principal(&self) -> Option<&str> {
        self.identity.principal()
    }

    pub fn availability_set(&self) -> Option<ResourceId> {
        ResourceId::parse(&self.properties.availability_set.id)
    }

    /// A VM on which an extension has begun has booted, whatever its state is now.
    pub fn has_booted(&self) -> bool {
        self.state() == State::Succeeded || !self.resources.is_empty()
    }

    /// Why the VM does not run, according to its instance view. A missing power state is no sign of trouble.
    pub fn trouble(&self) -> Option<Error> {
        let failure = self.properties.instance_view.statuses.iter().find_map(|status| {
            let cause = status.code.strip_prefix("ProvisioningState/failed/")?;
            Some((cause, status.message.clone().unwrap_or_else(|| "provisioning failed".to_owned())))
        });
        let is_off = |power: &&str| ["stopping", "stopped", "deallocating", "deallocated"].contains(power);
        let stopped_as = self.power_states().find(is_off);
        let has_failed = self.state() == State::Failed;
        let (code, message) = failure
            .or_else(|| stopped_as.map(|power| (reason::VM_NOT_RUNNING, format!("the VM is {power}"))))
            .or_else(|| has_failed.then(|| ("ProvisioningFailed", "Azure gave no cause".to_owned())))?;
        Some(Error::new(Class::Invalid, code, message))
    }

    fn power_states(&self) -> impl Iterator<Item = &str> {
        self.properties.instance_view.statuses.iter().filter_map(|status| status.code.strip_prefix("PowerState/"))
    }

    pub(crate) fn exact_image_version(&self) -> Option<&str> {
        self.properties.storage_profile.image_reference.exact_version.as_deref().filter(|it| !it.is_empty())
    }
}
