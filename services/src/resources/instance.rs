//! What Azure reports about a running VM, alone or in a scale set.

use jiff::Timestamp;
use serde::Deserialize;

use capvmss_api::conditions::reason;
use capvmss_api::json;

use super::scale_set::REVISION_TAG;
use crate::arm::{Class, Error, Resource, State};
use crate::tags;

/// One instance of a scale set, with only the fields that the provider uses.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Resource")]
pub struct Instance {
    pub id: String,
    /// Empty if Azure has not given it yet.
    pub vm_id: String,
    pub computer_name: String,
    pub size: String,
    pub zone: Option<String>,
    /// A Uniform set's instance does not say.
    pub is_spot: bool,
    /// From its own tags.
    pub revision: Option<String>,
    pub owner: Option<String>,
    pub created: Option<Timestamp>,
    pub provisioning_state: String,
    /// Why it does not run, if it has failed or been stopped.
    pub trouble: Option<Error>,
    pub is_stopped: bool,
    pub is_powered: bool,
    /// As in `running`. Empty if Azure does not say.
    pub power_state: String,
    /// Whether Azure says so. It does not for a Flexible set.
    pub has_latest_model: Option<bool>,
    /// A hash of what a new model would restart it for, or take from it.
    pub(super) hardware: String,
}

impl TryFrom<Resource> for Instance {
    type Error = &'static str;

    fn try_from(instance: Resource) -> Result<Self, Self::Error> {
        // A Flexible set's instance is an ordinary VM, which is known by its name.
        let id = instance
            .at("/instanceId")
            .as_str()
            .or(instance.at("/name").as_str())
            .filter(|id| !id.is_empty())
            .ok_or("an instance has no ID")?;
        let size = instance.at("/sku/name").as_str().unwrap_or(instance.text("/properties/hardwareProfile/vmSize"));
        Ok(Self {
            id: id.to_owned(),
            vm_id: instance.text("/properties/vmId").to_lowercase(),
            computer_name: instance.text("/properties/osProfile/computerName").to_owned(),
            size: size.to_owned(),
            zone: instance.zones().into_iter().next(),
            is_spot: instance.text("/properties/priority") == "Spot",
            revision: tags::find(&instance.tags(), REVISION_TAG).map(str::to_owned),
            created: instance.text("/properties/timeCreated").parse().ok(),
            provisioning_state: instance.provisioning_state().to_owned(),
            trouble: trouble(&instance),
            owner: tags::find(&instance.tags(), tags::OWNER_TAG).map(str::to_owned),
            is_powered: is_powered(&instance),
            power_state: power_states(&instance).next().unwrap_or_default().to_owned(),
            is_stopped: stopped_as(&instance).is_some(),
            has_latest_model: instance.at("/properties/latestModelApplied").as_bool(),
            hardware: hardware(size, instance.at("/properties/storageProfile")),
        })
    }
}

impl Instance {
    pub fn is_creating(&self) -> bool {
        self.provisioning_state.eq_ignore_ascii_case("Creating")
    }

    /// For one whose deletion Azure has just accepted.
    pub fn mark_deleting(&mut self) {
        "Deleting".clone_into(&mut self.provisioning_state);
    }

    pub fn is_deleting(&self) -> bool {
        self.provisioning_state.eq_ignore_ascii_case("Deleting")
    }
}

pub(super) fn hardware(size: &str, storage: &serde_json::Value) -> String {
    let image = super::vm_profile::image_of(&storage["imageReference"], false);
    // Volumes that Pods brought are attached, and no part of a model.
    let disks = storage["dataDisks"].as_array().into_iter().flatten().filter(|disk| disk["createOption"] != "Attach");
    let luns: std::collections::BTreeSet<_> = disks.map(|disk| disk["lun"].as_u64()).collect();
    json::digest(&json::compact(&(size, image, luns)).to_string().to_lowercase())
}

/// Why a VM does not run, by its instance view. A missing power state is no sign of trouble.
pub fn trouble(vm: &Resource) -> Option<Error> {
    let statuses = vm.items("/properties/instanceView/statuses");
    let failure = statuses.iter().find_map(|status| {
        let cause = status["code"].as_str()?.strip_prefix("ProvisioningState/failed/")?;
        Some((cause, status["message"].as_str().unwrap_or("provisioning failed").to_owned()))
    });
    let (code, message) = failure
        .or_else(|| stopped_as(vm).map(|power| (reason::VM_NOT_RUNNING, format!("the VM is {power}"))))
        .or_else(|| (vm.state() == State::Failed).then(|| ("ProvisioningFailed", "Azure gave no cause".to_owned())))?;
    Some(Error::new(Class::Invalid, code, message))
}

/// Whether a VM has been given a host and started, whatever its provisioning state.
pub fn is_powered(vm: &Resource) -> bool {
    let statuses = vm.items("/properties/instanceView/statuses");
    statuses.iter().any(|status| status["code"] == "PowerState/running" || status["code"] == "PowerState/starting")
}

fn stopped_as(vm: &Resource) -> Option<&str> {
    power_states(vm).find(|power| ["stopping", "stopped", "deallocating", "deallocated"].contains(power))
}

fn power_states(vm: &Resource) -> impl Iterator<Item = &str> {
    let statuses = vm.items("/properties/instanceView/statuses");
    statuses.iter().filter_map(|status| status["code"].as_str()?.strip_prefix("PowerState/"))
}
