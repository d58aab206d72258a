//! What the provider reads of scale sets and VMs. Any part may be absent.
//!
//! The SDK's models of whole resources fail on some real replies and drop parts of others. They are used here only for
//! small parts that are written back.

use std::collections::BTreeMap;

use capvmss_api::StringMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::models;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LiveSet {
    pub etag: Option<String>,
    pub tags: StringMap,
    pub zones: Vec<String>,
    pub(super) sku: models::Sku,
    pub(super) plan: Option<models::Plan>,
    pub(super) identity: Identity,
    pub(super) properties: SetProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SetProperties {
    pub provisioning_state: String,
    pub orchestration_mode: String,
    pub upgrade_policy: UpgradePolicy,
    pub zone_balance: Option<bool>,
    pub platform_fault_domain_count: Option<i32>,
    pub additional_capabilities: models::AdditionalCapabilities,
    pub virtual_machine_profile: Option<Box<SetProfile>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct UpgradePolicy {
    pub mode: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SetProfile {
    pub os_profile: OsProfile,
    pub storage_profile: StorageProfile,
    pub network_profile: NetworkProfile,
    pub extension_profile: models::VirtualMachineScaleSetExtensionProfile,
    pub security_profile: models::SecurityProfile,
    pub diagnostics_profile: models::DiagnosticsProfile,
    pub scheduled_events_profile: models::ScheduledEventsProfile,
    pub billing_profile: Option<models::BillingProfile>,
    pub priority: String,
    pub capacity_reservation: models::CapacityReservationProfile,
    pub eviction_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NetworkProfile {
    pub network_interface_configurations: Vec<Named<NetworkInterface>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NetworkInterface {
    pub enable_accelerated_networking: bool,
    #[serde(rename = "enableIPForwarding")]
    pub enable_ip_forwarding: bool,
    pub network_security_group: Option<models::SubResource>,
    pub ip_configurations: Vec<Named<models::VirtualMachineScaleSetIpConfigurationProperties>>,
}

/// An item of one of a resource's lists.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Named<T: Default> {
    pub name: String,
    pub properties: T,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    #[serde(rename = "type")]
    pub type_: String,
    pub principal_id: String,
    pub user_assigned_identities: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StorageProfile {
    pub image_reference: models::ImageReference,
    pub os_disk: Disk,
    pub data_disks: Vec<Disk>,
    pub disk_controller_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Disk {
    pub name: String,
    pub lun: Option<i32>,
    pub create_option: String,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: Option<i32>,
    pub diff_disk_settings: Option<IgnoredAny>,
    pub managed_disk: ManagedDisk,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ManagedDisk {
    pub storage_account_type: String,
    pub disk_encryption_set: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Reference {
    pub id: String,
}

/// A VM of its own, or an instance of a scale set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveVm {
    pub(super) name: String,
    pub(super) instance_id: Option<String>,
    pub(super) etag: String,
    pub(super) sku: models::Sku,
    pub(super) zones: Vec<String>,
    pub(super) tags: StringMap,
    pub(super) identity: Identity,
    /// The VM's extensions.
    pub(super) resources: Vec<IgnoredAny>,
    pub(super) properties: VmProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VmProperties {
    pub vm_id: String,
    pub provisioning_state: String,
    pub time_created: String,
    pub priority: String,
    pub capacity_reservation: models::CapacityReservationProfile,
    pub latest_model_applied: Option<bool>,
    pub hardware_profile: HardwareProfile,
    pub os_profile: OsProfile,
    pub storage_profile: StorageProfile,
    /// Only an instance of a Uniform set has this field.
    pub network_profile_configuration: Option<NetworkProfile>,
    pub instance_view: InstanceView,
    pub availability_set: Reference,
    pub virtual_machine_scale_set: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HardwareProfile {
    pub vm_size: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OsProfile {
    pub computer_name: String,
    pub linux_configuration: LinuxConfiguration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct LinuxConfiguration {
    pub ssh: models::SshConfiguration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct InstanceView {
    pub statuses: Vec<Status>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: String,
    pub message: Option<String>,
}

impl LiveSet {
    pub fn provisioning_state(&self) -> &str {
        &self.properties.provisioning_state
    }

    /// The principal ID of the set's system-assigned identity.
    pub fn principal(&self) -> Option<&str> {
        self.identity.principal()
    }

    pub fn image(&self) -> Option<capvmss_api::Image> {
        super::image_reference::to_image(&self.profile()?.storage_profile.image_reference, self.plan.is_some())
    }

    /// The VM size, which is empty for a set without a VM profile.
    pub fn size(&self) -> &str {
        self.sku.name.as_deref().unwrap_or_default()
    }

    pub(super) fn profile(&self) -> Option<&SetProfile> {
        self.properties.virtual_machine_profile.as_deref()
    }

    pub(super) fn is_flexible(&self) -> bool {
        self.properties.orchestration_mode.eq_ignore_ascii_case("Flexible")
    }

    /// Whether it has data disks, a termination notice or an identity of its own, all of which a PUT can take away.
    pub(crate) fn has_removable_parts(&self) -> bool {
        let has_notice = |it: &SetProfile| {
            it.scheduled_events_profile
                .terminate_notification_profile
                .as_ref()
                .is_some_and(|it| it.enable == Some(true))
        };
        self.identity.type_.contains(super::profile::SYSTEM_IDENTITY)
            || self.profile().is_some_and(|it| !it.storage_profile.data_disks.is_empty() || has_notice(it))
    }

    pub(crate) fn has_trusted_launch(&self) -> bool {
        let type_ = self.profile().and_then(|profile| profile.security_profile.security_type.as_ref());
        matches!(type_, Some(models::security_profile::SecurityType::TrustedLaunch))
    }
}

impl<T: Default> Named<T> {
    pub fn find<'a>(items: &'a [Self], name: &str) -> Option<&'a T> {
        items.iter().find(|item| item.name.eq_ignore_ascii_case(name)).map(|item| &item.properties)
    }
}

impl Identity {
    pub fn principal(&self) -> Option<&str> {
        Some(self.principal_id.as_str()).filter(|principal| !principal.is_empty())
    }
}

impl Disk {
    /// Whether the disk was attached later, as a Pod's volume is, and not created with the VM.
    pub fn is_volume(&self) -> bool {
        self.create_option.eq_ignore_ascii_case("Attach")
    }
}
