//! The bodies of a scale set's writes, and the changes that Azure cannot make to one.

use std::collections::BTreeSet;

use capvmss_api::conditions::reason;
use capvmss_api::json::compact;
use capvmss_api::{BootDiagnosticsStorage, NetworkInterface, Problems, storage_type};
use serde_json::{Value, json};

use super::scale_set_listing::Observed;
use super::vm_profile::{
    SYSTEM_IDENTITY, extension_properties, identity_body, image_reference, ipv6_configuration, scheduled_events,
};
use super::{BootstrapData, NodeProfile};
use crate::arm::{Resource, ResourceId};
use crate::tags;

/// The revision of a set's model, or of a VM that we made for a set without one.
pub const REVISION_TAG: &str = "capvmss-revision";
pub(super) const PROFILE: &str = "/properties/virtualMachineProfile";
/// Settings of the VM profile that stay on until they are sent as false.
const SWITCHES: [&[&str]; 4] = [
    &["securityProfile", "encryptionAtHost"],
    &["securityProfile", "uefiSettings", "secureBootEnabled"],
    &["securityProfile", "uefiSettings", "vTpmEnabled"],
    &["scheduledEventsProfile", "terminateNotificationProfile", "enable"],
];
/// What cloud-provider-azure and others add to an IP configuration.
const SHARED_LISTS: [&str; 4] = [
    "loadBalancerBackendAddressPools",
    "loadBalancerInboundNatPools",
    "applicationGatewayBackendAddressPools",
    "applicationSecurityGroups",
];

/// What a scale set should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub profile: NodeProfile,
    pub revision: String,
    pub flexible: bool,
    pub zones: Vec<String>,
    pub zone_balance: Option<bool>,
    pub fault_domains: Option<i32>,
    pub terminate_notice_minutes: Option<i64>,
    /// Extensions that we added earlier and now remove.
    pub dropped_extensions: BTreeSet<String>,
    /// The same for [`NodeProfile::identities`].
    pub dropped_identities: BTreeSet<String>,
}

impl Model {
    /// The whole set, without location, capacity or tags.
    pub(super) fn body(&self, name: &str, bootstrap: &BootstrapData) -> Value {
        let interfaces = self.profile.vm.network_interfaces.iter().enumerate();
        let interfaces: Vec<Value> =
            interfaces.map(|(index, interface)| self.interface(name, index, interface)).collect();
        let mut profile = self.profile.properties(name, bootstrap);
        profile["osProfile"]["computerNamePrefix"] = json!(name);
        let network_api = self.flexible.then_some("2020-11-01");
        profile["networkProfile"] =
            json!({"networkApiVersion": network_api, "networkInterfaceConfigurations": interfaces});
        profile["extensionProfile"] = json!({});
        profile["scheduledEventsProfile"] = scheduled_events(self.terminate_notice_minutes);
        let mut body = compact(&json!({
            "sku": {"name": self.profile.vm.vm_size, "tier": "Standard"},
            "zones": self.zones,
            "identity": identity_body(&self.profile.identities()),
            "plan": self.profile.plan(),
            "properties": {
                "orchestrationMode": if self.flexible { "Flexible" } else { "Uniform" },
                "upgradePolicy": (!self.flexible).then(|| json!({"mode": "Manual"})),
                // Spare instances would join the cluster, and then vanish undrained.
                "overprovision": (!self.flexible).then_some(false),
                "singlePlacementGroup": false,
                "zoneBalance": self.zone_balance.filter(|_| self.zones.len() > 1),
                "platformFaultDomainCount": self.fault_domains.or(self.flexible.then_some(1)),
                "additionalCapabilities": self.profile.additional_capabilities(),
                "virtualMachineProfile": profile,
            },
        }));
        // Added after compacting, as an empty setting is the user's to give.
        let extensions = self.extensions();
        if !extensions.is_empty() {
            body["properties"]["virtualMachineProfile"]["extensionProfile"]["extensions"] = json!(extensions);
        }
        body
    }

    /// A set without a VM profile, which only groups the VMs that we make.
    pub(super) fn body_without_profile(&self) -> Value {
        compact(&json!({
            "zones": self.zones,
            "properties": {
                "orchestrationMode": "Flexible",
                "singlePlacementGroup": false,
                "platformFaultDomainCount": self.fault_domains.unwrap_or(1),
            },
        }))
    }

    fn extensions(&self) -> Vec<Value> {
        let extensions = self.profile.extensions();
        extensions
            .iter()
            .map(|extension| json!({"name": extension.name, "properties": extension_properties(extension)}))
            .collect()
    }

    fn interface(&self, set: &str, index: usize, interface: &NetworkInterface) -> Value {
        let subnet = self.profile.subnet(interface);
        let configuration = |number: i64| {
            let pools = self.profile.backend_pools.iter().filter(|_| index == 0 && number == 0);
            json!({
                "name": format!("ipConfig{number}"),
                "properties": {
                    "primary": number == 0,
                    "privateIPAddressVersion": "IPv4",
                    "subnet": subnet.reference(),
                    "loadBalancerBackendAddressPools": pools.map(ResourceId::reference).collect::<Vec<_>>(),
                },
            })
        };
        let mut configurations: Vec<Value> =
            (0..interface.private_ip_configs.unwrap_or(1)).map(configuration).collect();
        configurations.extend(self.profile.has_ipv6(interface).then(|| ipv6_configuration(&subnet)));
        json!({
            "name": format!("{set}-nic-{index}"),
            "properties": {
                "primary": index == 0,
                "enableAcceleratedNetworking": interface.accelerated_networking,
                "enableIPForwarding": true,
                "ipConfigurations": configurations,
            },
        })
    }

    /// Like [`Self::body`], for a set that exists. Azure keeps what a PUT omits and replaces each list that it
    /// has, so this turns off what is no longer wanted, and repeats what others have added.
    pub(super) fn update(&self, name: &str, bootstrap: &BootstrapData, live: &Resource) -> Value {
        let mut body = self.body(name, bootstrap);
        if let Some(identity) = self.identity_update(live) {
            body["identity"] = identity;
        }
        // The count cannot change, and a default of ours may not be the one that the set was made with.
        if let Some(count) = live.at("/properties/platformFaultDomainCount").as_i64().filter(|_| self.flexible) {
            body["properties"]["platformFaultDomainCount"] = json!(count);
        }
        if live.at("/properties/additionalCapabilities/ultraSSDEnabled") == true
            && self.profile.vm.ultra_ssd_enabled().is_none()
        {
            body["properties"]["additionalCapabilities"] = json!({"ultraSSDEnabled": false});
        }
        let (profile, live_profile) = (&mut body["properties"]["virtualMachineProfile"], live.at(PROFILE));
        for path in SWITCHES {
            let is_on = |profile: &Value| path.iter().fold(profile, |value, name| &value[name]) == true;
            if is_on(live_profile) && !is_on(profile) {
                *path.iter().fold(&mut *profile, |value, name| &mut value[name]) = json!(false);
            }
        }
        if live_profile["billingProfile"].is_object() && profile["billingProfile"].is_null() {
            profile["billingProfile"] = json!({"maxPrice": -1});
        }
        if self.profile.vm.data_disks.is_empty() {
            profile["storageProfile"]["dataDisks"] = json!([]);
        }
        let mut extensions = self.extensions();
        if !extensions.is_empty() || !self.dropped_extensions.is_empty() {
            let live_extensions = live.items(&format!("{PROFILE}/extensionProfile/extensions"));
            let is_ours = |other: &Value| {
                named(&extensions, other).is_some()
                    || other["name"].as_str().is_some_and(|name| self.dropped_extensions.contains(name))
            };
            let others: Vec<Value> = live_extensions.iter().filter(|other| !is_ours(other)).cloned().collect();
            extensions.extend(others);
            profile["extensionProfile"]["extensions"] = json!(extensions);
        }
        let live_interfaces = live.items(&format!("{PROFILE}/networkProfile/networkInterfaceConfigurations"));
        for interface in
            profile["networkProfile"]["networkInterfaceConfigurations"].as_array_mut().into_iter().flatten()
        {
            if let Some(live) = named(live_interfaces, interface) {
                keep_additions(&mut interface["properties"], &live["properties"]);
            }
        }
        body
    }

    /// A policy may have given the set identities of its own, which stay.
    fn identity_update(&self, live: &Resource) -> Option<Value> {
        let live_ids =
            live.at("/identity/userAssignedIdentities").as_object().into_iter().flat_map(|ids| ids.keys().cloned());
        let mut present: Vec<String> = live_ids
            .chain(live.text("/identity/type").contains(SYSTEM_IDENTITY).then(|| SYSTEM_IDENTITY.to_owned()))
            .collect();
        if present.is_empty() {
            return None;
        }
        let mut all = self.profile.identities();
        present.retain(|id| !all.iter().chain(&self.dropped_identities).any(|ours| ours.eq_ignore_ascii_case(id)));
        all.extend(present);
        Some(identity_body(&all).unwrap_or(json!({"type": "None"})))
    }

    /// Whether the set lacks a zone, or balances them differently.
    pub fn zones_differ(&self, live: &Resource) -> bool {
        let live_zones = live.zones();
        self.zones.iter().any(|zone| !live_zones.contains(zone))
            || (self.zones.len() > 1
                && self.zone_balance.unwrap_or(false) != (live.at("/properties/zoneBalance") == true))
    }

    /// The edits that Azure cannot make to this set, or for which no way is known.
    pub fn conflicts(&self, live: &Resource) -> Problems {
        let drops_zone = live.zones().iter().any(|zone| !self.zones.contains(zone));
        let mut fields = if drops_zone { vec!["MachinePool spec.failureDomains (to drop a zone)"] } else { Vec::new() };
        // A set that is adopted as it is needs no new model.
        let needs_model = tags::find(&live.tags(), REVISION_TAG).is_some_and(|revision| revision != self.revision);
        if needs_model && live.at(PROFILE).is_object() {
            fields.extend(self.model_conflicts(live));
        }
        let count = live.at("/properties/platformFaultDomainCount");
        if self.fault_domains.is_some_and(|wanted| count.is_number() && count != wanted) {
            fields.push("spec.platformFaultDomainCount");
        }
        let mut problems = Problems::default();
        for field in fields {
            let message = "Azure cannot change this on a scale set; set it back, or add a new pool and delete this one";
            problems.add(reason::IMMUTABLE_FIELD, field, message);
        }
        problems
    }

    fn model_conflicts(&self, live: &Resource) -> impl Iterator<Item = &'static str> {
        let (vm, profile) = (&self.profile.vm, live.at(PROFILE));
        let (disk, image) = (&profile["storageProfile"]["osDisk"], &profile["storageProfile"]["imageReference"]);
        let differs = |live: &Value, wanted: &str| {
            !wanted.is_empty() && live.as_str().is_some_and(|live| !live.eq_ignore_ascii_case(wanted))
        };
        let removes = |live: &Value, wanted: &Value| !live.is_null() && wanted.is_null();
        let eviction = json!(vm.spot_vm_options.as_ref().and_then(|spot| spot.eviction_policy));
        let source = |reference: &Value| {
            ["publisher", "communityGalleryImageId", "id"].into_iter().find(|member| reference[member].is_string())
        };
        let wanted_image = vm.image.as_ref().map(image_reference).unwrap_or_default();
        let (security, managed_disk) = (compact(&vm.security_profile), compact(&vm.os_disk.managed_disk));
        let security_type = &profile["securityProfile"]["securityType"];
        let uses_own_storage = profile["diagnosticsProfile"]["bootDiagnostics"]["storageUri"].is_string();
        let changes = [
            ("spec.template.spotVMOptions", vm.spot_vm_options.is_some() != (profile["priority"] == "Spot")),
            (
                "spec.template.spotVMOptions.evictionPolicy",
                differs(&profile["evictionPolicy"], eviction.as_str().unwrap_or_default()),
            ),
            (
                "spec.template.osDisk.diffDiskSettings",
                vm.os_disk.diff_disk_settings.is_some() != disk["diffDiskSettings"].is_object(),
            ),
            (
                "spec.template.osDisk.managedDisk.storageAccountType",
                differs(&disk["managedDisk"]["storageAccountType"], storage_type(&vm.os_disk.managed_disk)),
            ),
            (
                "spec.template.osDisk.managedDisk.diskEncryptionSet (to remove it)",
                removes(&disk["managedDisk"]["diskEncryptionSet"], &managed_disk["diskEncryptionSet"]),
            ),
            (
                "spec.template.image (between the Marketplace, a community gallery and your own images)",
                source(&wanted_image) != source(image),
            ),
            (
                "spec.template.image (to remove its purchase plan)",
                removes(live.at("/plan"), &json!(self.profile.plan())),
            ),
            (
                "spec.template.securityProfile.securityType (to remove it)",
                security_type != "Standard" && removes(security_type, &security["securityType"]),
            ),
            (
                "spec.template.diagnostics.boot (from UserManaged to Managed)",
                uses_own_storage
                    && vm
                        .boot_diagnostics()
                        .is_some_and(|boot| boot.storage_account_type == BootDiagnosticsStorage::Managed),
            ),
        ];
        changes.into_iter().filter(|(_, changed)| *changed).map(|(field, _)| field)
    }

    /// Tells a user what adopting a set of the Go provider's leaves undone.
    pub fn adoption_note(&self, live: &Observed) -> String {
        let mut note = "Adopted the scale set as it is".to_owned();
        let (fields, unlike) = (self.unapplied_fields(&live.set), live.instances_unlike_model());
        if !fields.is_empty() {
            note += &format!(". It differs from the spec in {}, until the next rollout", fields.join(", "));
        }
        if unlike > 0 {
            note +=
                &format!(". {unlike} of its instances keep another size, image or data disks until they are replaced");
        }
        note
    }

    /// The fields in which a set that the Go provider made differs from its spec, since it left edits unapplied.
    pub fn unapplied_fields(&self, live: &Resource) -> Vec<&'static str> {
        let (vm, profile) = (&self.profile.vm, live.at(PROFILE));
        let storage = &profile["storageProfile"];
        let same = |live: &Value, wanted: &Value| live.to_string().eq_ignore_ascii_case(&wanted.to_string());
        let image = vm.image.as_ref().map(image_reference).unwrap_or_default();
        let interfaces = live.items(&format!("{PROFILE}/networkProfile/networkInterfaceConfigurations"));
        let subnets: Vec<&Value> =
            interfaces.iter().map(|live| &live["properties"]["ipConfigurations"][0]["properties"]["subnet"]).collect();
        let wanted_subnets: Vec<Value> =
            vm.network_interfaces.iter().map(|wanted| self.profile.subnet(wanted).reference()).collect();
        let extensions = live.items(&format!("{PROFILE}/extensionProfile/extensions"));
        let matches = [
            ("vmSize", live.text("/sku/name").eq_ignore_ascii_case(&vm.vm_size)),
            (
                "image",
                image
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(name, value)| same(&storage["imageReference"][name], value)),
            ),
            ("osDisk", vm.os_disk.disk_size_gb.is_none_or(|size| storage["osDisk"]["diskSizeGB"] == size)),
            ("dataDisks", storage["dataDisks"].as_array().map_or(0, Vec::len) == vm.data_disks.len()),
            ("networkInterfaces", same(&json!(subnets), &json!(wanted_subnets))),
            ("vmExtensions", self.extensions().iter().all(|wanted| named(extensions, wanted).is_some())),
        ];
        matches.into_iter().filter(|(_, matches)| !matches).map(|(field, _)| field).collect()
    }
}

/// The item that has the same name as `like`.
fn named<'a>(items: &'a [Value], like: &Value) -> Option<&'a Value> {
    let name = like["name"].as_str()?;
    items.iter().find(|item| item["name"].as_str().is_some_and(|other| other.eq_ignore_ascii_case(name)))
}

fn keep_additions(interface: &mut Value, live: &Value) {
    if let Some(group) = live.get("networkSecurityGroup") {
        interface["networkSecurityGroup"] = group.clone();
    }
    let live_configurations = live["ipConfigurations"].as_array().map_or(&[][..], Vec::as_slice);
    for configuration in interface["ipConfigurations"].as_array_mut().into_iter().flatten() {
        let Some(live) = named(live_configurations, configuration) else { continue };
        for (name, list) in SHARED_LISTS.iter().filter_map(|name| Some((name, live["properties"].get(name)?))) {
            let mut all = list.as_array().cloned().unwrap_or_default();
            for ours in configuration["properties"][name].as_array().into_iter().flatten() {
                if !all.iter().any(|known| known["id"].to_string().eq_ignore_ascii_case(&ours["id"].to_string())) {
                    all.push(ours.clone());
                }
            }
            configuration["properties"][name] = json!(all);
        }
    }
}
