//! What a scale set should be, and the request that makes one.

use std::collections::BTreeSet;

use capvmss_api::platform::DiskController;
use capvmss_api::{DataDisk, NetworkInterface, VmExtension};

use crate::ResourceScope;
use crate::compute::models::virtual_machine_scale_set_ip_configuration_properties::PrivateIpAddressVersion;
use crate::compute::models::{self, *};
use crate::compute::vm_parts::{self, ADMIN_USER};
use crate::compute::{BootstrapData, NodeProfile, sub_resource};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub profile: NodeProfile,
    pub revision: String,
    pub flexible: bool,
    pub zones: Vec<String>,
    pub zone_balance: Option<bool>,
    pub fault_domains: Option<i32>,
    pub terminate_notice_minutes: Option<i64>,
    /// The resource ID of a capacity reservation group, or `""`.
    pub capacity_reservation: String,
    /// The disk controllers that both the size and the image support. Empty for a generation 1 image.
    pub disk_controllers: Vec<DiskController>,
    /// Extensions that we added earlier and now remove.
    pub dropped_extensions: BTreeSet<String>,
    /// Entries of [`NodeProfile::identities`] that we added earlier and now remove.
    pub dropped_identities: BTreeSet<String>,
    /// The IDs of [`NodeProfile::backend_pools`] that we added earlier and now remove.
    pub dropped_backend_pools: BTreeSet<String>,
}

impl Model {
    /// Azure takes a SKU whole or not at all.
    pub(super) fn sku(&self, capacity: u32) -> Sku {
        let (name, tier) = (Some(self.profile.vm.vm_size.clone()), Some("Standard".to_owned()));
        Sku { name, tier, capacity: Some(capacity.into()) }
    }

    /// The set around `profile`, without a SKU, tags or identities.
    pub(super) fn scale_set(
        &self,
        scope: &ResourceScope,
        profile: VirtualMachineScaleSetVmProfile,
    ) -> VirtualMachineScaleSet {
        let manual = UpgradePolicy { mode: Some(upgrade_policy::Mode::Manual), ..Default::default() };
        let properties = VirtualMachineScaleSetProperties {
            upgrade_policy: (!self.flexible).then_some(manual),
            // With overprovisioning, spare instances would join the cluster and then be deleted without a drain.
            overprovision: (!self.flexible).then_some(false),
            zone_balance: self.zone_balance.filter(|_| self.zones.len() > 1),
            additional_capabilities: self.profile.additional_capabilities(),
            virtual_machine_profile: Some(profile),
            ..self.grouping()
        };
        VirtualMachineScaleSet {
            zones: self.zones.clone(),
            plan: self.profile.plan(),
            properties: Some(properties),
            ..located(scope)
        }
    }

    /// A set that only groups the VMs that we make.
    pub(super) fn scale_set_without_profile(&self, scope: &ResourceScope) -> VirtualMachineScaleSet {
        VirtualMachineScaleSet { zones: self.zones.clone(), properties: Some(self.grouping()), ..located(scope) }
    }

    fn grouping(&self) -> VirtualMachineScaleSetProperties {
        let mode = if self.flexible { OrchestrationMode::Flexible } else { OrchestrationMode::Uniform };
        VirtualMachineScaleSetProperties {
            orchestration_mode: Some(mode),
            single_placement_group: Some(false),
            platform_fault_domain_count: self.fault_domains.or(self.flexible.then_some(1)),
            ..Default::default()
        }
    }

    pub(super) fn vm_profile(
        &self,
        name: &str,
        bootstrap: &BootstrapData,
        admin_password: Option<String>,
    ) -> VirtualMachineScaleSetVmProfile {
        use virtual_machine_scale_set_network_profile::NetworkApiVersion;
        let profile = &self.profile;
        let specs = profile.vm.network_interfaces.iter().enumerate();
        let interfaces = specs.map(|(index, spec)| self.interface(name, index, spec));
        VirtualMachineScaleSetVmProfile {
            os_profile: Some(VirtualMachineScaleSetOsProfile {
                computer_name_prefix: Some(name.to_owned()),
                admin_username: Some(ADMIN_USER.to_owned()),
                admin_password,
                custom_data: Some(bootstrap.encoded().to_owned()),
                linux_configuration: profile.linux_configuration(),
                windows_configuration: profile.windows_configuration(),
                ..Default::default()
            }),
            storage_profile: Some(self.storage_profile()),
            network_profile: Some(VirtualMachineScaleSetNetworkProfile {
                network_interface_configurations: interfaces.collect(),
                network_api_version: self.flexible.then_some(NetworkApiVersion::N2020_11_01),
                health_probe: None,
            }),
            extension_profile: Some(VirtualMachineScaleSetExtensionProfile {
                extensions: profile.extensions().iter().map(extension).collect(),
                extensions_time_budget: None,
            }),
            security_profile: profile.security_profile(),
            diagnostics_profile: profile.diagnostics_profile(),
            priority: profile.priority(),
            eviction_policy: profile.eviction_policy(),
            billing_profile: profile.billing_profile(),
            capacity_reservation: vm_parts::capacity_reservation(&self.capacity_reservation),
            scheduled_events_profile: vm_parts::scheduled_events(self.terminate_notice_minutes),
            ..Default::default()
        }
    }

    /// No disk has a name: Azure refuses one in a scale set.
    fn storage_profile(&self) -> VirtualMachineScaleSetStorageProfile {
        use virtual_machine_scale_set_os_disk::OsType;
        let (profile, spec) = (&self.profile, &self.profile.vm.os_disk);
        let os_disk = VirtualMachineScaleSetOsDisk {
            os_type: Some(if spec.is_windows() { OsType::Windows } else { OsType::Linux }),
            disk_size_gb: spec.disk_size_gb,
            caching: spec.caching().map(vm_parts::caching),
            managed_disk: spec.managed_disk.as_ref().map(vm_parts::managed_disk),
            diff_disk_settings: profile.diff_disk_settings(),
            ..VirtualMachineScaleSetOsDisk::new(CreateOption::FromImage)
        };
        let data_disk = |disk: &DataDisk| VirtualMachineScaleSetDataDisk {
            disk_size_gb: Some(disk.disk_size_gb),
            caching: disk.caching().map(vm_parts::caching),
            managed_disk: disk.managed_disk.as_ref().map(vm_parts::managed_disk),
            ..VirtualMachineScaleSetDataDisk::new(disk.lun.unwrap_or_default(), CreateOption::Empty)
        };
        VirtualMachineScaleSetStorageProfile {
            image_reference: profile.image_reference(),
            os_disk: Some(os_disk),
            data_disks: profile.vm.data_disks.iter().map(data_disk).collect(),
            disk_controller_type: None,
        }
    }

    fn interface(
        &self,
        set: &str,
        index: usize,
        spec: &NetworkInterface,
    ) -> VirtualMachineScaleSetNetworkConfiguration {
        let configuration = |name: String, version, is_primary: bool| {
            let pools = self.profile.backend_pools.iter().filter(|_| index == 0 && is_primary);
            let properties = VirtualMachineScaleSetIpConfigurationProperties {
                primary: Some(is_primary),
                private_ip_address_version: Some(version),
                subnet: Some(ApiEntityReference { id: Some(self.profile.subnet(spec).to_string()) }),
                load_balancer_backend_address_pools: pools.map(sub_resource).collect(),
                ..Default::default()
            };
            VirtualMachineScaleSetIpConfiguration { name, properties: Some(properties) }
        };
        let ipv4 = |number| configuration(format!("ipConfig{number}"), PrivateIpAddressVersion::IPv4, number == 0);
        let ipv6 = || configuration("ipConfigv6".to_owned(), PrivateIpAddressVersion::IPv6, false);
        let ipv4_configurations = (0..spec.private_ip_configs.unwrap_or(1)).map(ipv4);
        let properties = VirtualMachineScaleSetNetworkConfigurationProperties {
            primary: Some(index == 0),
            enable_accelerated_networking: spec.accelerated_networking,
            enable_ip_forwarding: Some(true),
            ..VirtualMachineScaleSetNetworkConfigurationProperties::new(
                ipv4_configurations.chain(self.profile.has_ipv6(spec).then(ipv6)).collect(),
            )
        };
        VirtualMachineScaleSetNetworkConfiguration { name: format!("{set}-nic-{index}"), properties: Some(properties) }
    }
}

/// A scale set with only its location, which is the least that Azure accepts in a PUT.
pub(super) fn located(scope: &ResourceScope) -> VirtualMachineScaleSet {
    VirtualMachineScaleSet {
        extended_location: vm_parts::extended_location(scope),
        ..VirtualMachineScaleSet::new(models::Resource::new(scope.location.clone()))
    }
}

fn extension(spec: &VmExtension) -> VirtualMachineScaleSetExtension {
    let properties = VirtualMachineScaleSetExtensionProperties {
        publisher: Some(spec.publisher.clone()),
        type_: Some(spec.name.clone()),
        type_handler_version: Some(spec.version.clone()),
        settings: vm_parts::settings(&spec.settings),
        protected_settings: vm_parts::settings(&spec.protected_settings),
        ..Default::default()
    };
    VirtualMachineScaleSetExtension {
        name: Some(spec.name.clone()),
        properties: Some(properties),
        ..Default::default()
    }
}
