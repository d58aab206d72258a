//! The defaults and rules that a VM and a scale set's VM profile share.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{images, reservations, security, windows};
use crate::{
    catalogue::Size,
    error::{ArmError, ArmResult},
    json::Json,
    schema::missing,
    world::World,
};

/// Fields of a profile that are fixed at creation.
pub const CREATE_TIME_ONLY: [&str; 8] = [
    "/priority",
    "/evictionPolicy",
    "/osProfile/adminUsername",
    "/osProfile/computerName",
    "/osProfile/computerNamePrefix",
    "/storageProfile/osDisk/osType",
    "/storageProfile/osDisk/diffDiskSettings/option",
    "/storageProfile/osDisk/managedDisk/storageAccountType",
];

/// What is asked of a size, beyond the profile itself.
#[derive(Default)]
pub struct Demand<'a> {
    pub location: &'a str,
    pub size: &'a str,
    pub zones: Vec<&'a str>,
    pub ultra_ssd: bool,
    /// The `properties` of each NIC.
    pub nics: Vec<&'a Value>,
    /// The VM or scale set does not exist yet.
    pub is_new: bool,
}

/// Fills in Azure's defaults and checks the result.
pub fn complete(world: &World, profile: &mut Value, demand: &Demand) -> ArmResult<()> {
    let size = find_size(world, demand)?;
    let publisher = profile["storageProfile"]["imageReference"]["publisher"].text();
    if profile["osProfile"].get("windowsConfiguration").is_some() || publisher.starts_with("MicrosoftWindows") {
        profile["storageProfile"]["osDisk"].set_default("osType", "Windows");
    }
    let image_gib = world.images.os_disk_gib(profile);
    complete_storage(&mut profile["storageProfile"], &size, image_gib)?;
    let is_windows = profile["storageProfile"]["osDisk"]["osType"] == "Windows";
    complete_os(&mut profile["osProfile"], is_windows)?;
    complete_priority(profile)?;
    check_features(profile, demand, &size)?;
    images::complete(world, profile, demand, &size)?;
    security::check(profile, &size)?;
    security::check_confidential_size(profile, &size)?;
    reservations::check_use(world, profile, demand)?;
    let boot = &profile["diagnosticsProfile"]["bootDiagnostics"];
    if boot["storageUri"].as_str().is_some_and(|uri| url::Url::parse(uri).is_err()) {
        return Err(ArmError::invalid_parameter("bootDiagnostics.storageUri", "The storage URI is invalid."));
    }
    Ok(())
}

pub fn find_size<'a>(world: &'a World, demand: &Demand) -> ArmResult<Size<'a>> {
    let Demand { location, size: name, zones, .. } = demand;
    let size = world.catalogue.size(location, name).ok_or_else(|| {
        ArmError::invalid_parameter("vmSize", format!("The value '{name}' is not a valid VM size in '{location}'."))
    })?;
    if size.is_restricted(zones) || !zones.iter().all(|zone| size.is_offered_in(zone)) {
        let zones = zones.join(",");
        let message = format!("The requested size '{name}' is not available in location '{location}' zones '{zones}'.");
        return Err(ArmError::new(409, "SkuNotAvailable", message));
    }
    Ok(size)
}

fn complete_storage(storage: &mut Value, size: &Size, image_gib: u32) -> ArmResult<()> {
    let image = &storage["imageReference"];
    let is_marketplace = ["publisher", "offer", "sku", "version"].iter().all(|field| image[field].is_string());
    let by_id = ["id", "communityGalleryImageId", "sharedGalleryImageId"].iter().filter(|it| image[it].is_string());
    if by_id.count() + usize::from(is_marketplace) != 1 {
        return Err(ArmError::invalid_parameter("imageReference", "The image reference must name exactly one image."));
    }
    let disk = &mut storage["osDisk"];
    let is_ephemeral = disk["diffDiskSettings"].is_object();
    disk.set_default("osType", "Linux");
    disk.set_default("createOption", "FromImage");
    disk.set_default("caching", if is_ephemeral { "ReadOnly" } else { "None" });
    disk.set_default("diskSizeGB", image_gib);
    if !is_unmanaged(disk) {
        let type_ = if is_ephemeral { "Standard_LRS" } else { default_disk_type(size) };
        disk["managedDisk"].set_default("storageAccountType", type_);
    }
    if is_ephemeral && disk["caching"] != "ReadOnly" {
        return Err(ArmError::invalid_parameter("osDisk.caching", "An ephemeral OS disk needs ReadOnly caching."));
    }
    if let Some(kind) = uncached_type(disk) {
        return Err(ArmError::invalid_parameter("osDisk.managedDisk", format!("{kind} is only for data disks.")));
    }
    check_disk_size(disk, "osDisk.diskSizeGB", 4095)?;
    complete_data_disks(storage, size)
}

fn default_disk_type(size: &Size) -> &'static str {
    if size.supports("PremiumIO") { "Premium_LRS" } else { "Standard_LRS" }
}

pub fn complete_data_disks(storage: &mut Value, size: &Size) -> ArmResult<()> {
    let count = storage["dataDisks"].items().len() as u64;
    if size.limit("MaxDataDiskCount").is_some_and(|limit| count > limit) {
        let message = format!("The VM size {} does not support {count} data disks.", size.name());
        return Err(ArmError::bad_request("OperationNotAllowed", message));
    }
    let mut luns = HashSet::new();
    for disk in storage.items_at("/dataDisks") {
        disk.set_default("caching", "None");
        disk["managedDisk"].set_default("storageAccountType", default_disk_type(size));
        match disk["createOption"].text() {
            "Empty" => check_disk_size(disk, "dataDisk.diskSizeGB", 65536)?,
            "Attach" if disk["managedDisk"]["id"].is_string() => {}
            _ => return Err(ArmError::not_simulated("data disks that are neither empty nor an attached managed disk")),
        }
        if !disk["lun"].as_u64().is_some_and(|lun| lun < 64 && luns.insert(lun)) {
            return Err(ArmError::invalid_parameter("dataDisk.lun", "Each data disk needs its own LUN, from 0 to 63."));
        }
        if let Some(kind) = uncached_type(disk).filter(|_| disk["caching"] != "None") {
            return Err(ArmError::invalid_parameter(
                "dataDisk.caching",
                format!("{kind} disks do not support caching."),
            ));
        }
    }
    Ok(())
}

/// Whether a scale set's OS disk is kept in storage accounts.
pub fn is_unmanaged(disk: &Value) -> bool {
    !disk["vhdContainers"].items().is_empty()
}

/// A disk's storage type, if that is one which takes no host caching and cannot boot.
fn uncached_type(disk: &Value) -> Option<&str> {
    Some(disk["managedDisk"]["storageAccountType"].text()).filter(|it| ["UltraSSD_LRS", "PremiumV2_LRS"].contains(it))
}

fn check_disk_size(disk: &Value, target: &str, largest: u64) -> ArmResult<()> {
    match disk["diskSizeGB"].as_u64() {
        Some(size) if (1..=largest).contains(&size) => Ok(()),
        _ => Err(ArmError::invalid_parameter(target, format!("The disk size must be from 1 to {largest} GB."))),
    }
}

fn complete_os(os: &mut Value, is_windows: bool) -> ArmResult<()> {
    if os["adminUsername"].text().is_empty() {
        return Err(missing("osProfile.adminUsername"));
    }
    let foreign = if is_windows { "linuxConfiguration" } else { "windowsConfiguration" };
    if os.get(foreign).is_some() {
        return Err(ArmError::invalid_parameter(foreign, format!("Parameter '{foreign}' does not match the OS type.")));
    }
    if is_windows {
        windows::check_administrator(os)?;
    }
    if !BASE64_STANDARD.decode(os["customData"].text()).is_ok_and(|data| data.len() <= 65535) {
        let message = "Custom data must be in Base64 encoding, with a maximum length of 87380 characters.";
        return Err(ArmError::invalid_parameter("customData", message));
    }
    for (field, longest) in [("computerName", [64, 15]), ("computerNamePrefix", [58, 9])] {
        let longest = longest[usize::from(is_windows)];
        if os[field].as_str().is_some_and(|name| name.is_empty() || name.len() > longest || name.contains(['_', '/'])) {
            let message = format!("The {field} must have 1 to {longest} characters, and no special ones.");
            return Err(ArmError::invalid_parameter(field, message));
        }
    }
    let linux = os.get("linuxConfiguration").unwrap_or(&Value::Null);
    let keys = linux["ssh"]["publicKeys"].items();
    let is_key = |key: &Value| {
        let mut words = key["keyData"].text().split_whitespace();
        matches!(words.next(), Some("ssh-rsa" | "ssh-ed25519"))
            && words.next().is_some_and(|blob| BASE64_STANDARD.decode(blob).is_ok())
    };
    if !keys.iter().all(is_key) {
        let target = "linuxConfiguration.ssh.publicKeys.keyData";
        return Err(ArmError::invalid_parameter(target, format!("The value of parameter {target} is invalid.")));
    }
    let has_login = match linux["disablePasswordAuthentication"].as_bool() {
        Some(true) => !keys.is_empty(),
        _ => os["adminPassword"].is_string(),
    };
    if !has_login {
        return Err(ArmError::invalid_parameter("osProfile", "Authentication needs either an SSH key or a password."));
    }
    os.set_default("secrets", json!([]));
    os.set_default("allowExtensionOperations", true);
    os.set_default("requireGuestProvisionSignal", true);
    os[if is_windows { "windowsConfiguration" } else { "linuxConfiguration" }].set_default("provisionVMAgent", true);
    Ok(())
}

fn complete_priority(profile: &mut Value) -> ArmResult<()> {
    if ["Spot", "Low"].contains(&profile["priority"].text()) {
        let notice = &(*profile)["scheduledEventsProfile"]["terminateNotificationProfile"];
        if notice["enable"] == true {
            let message = "Terminate notifications cannot be enabled on Spot instances.";
            return Err(ArmError::invalid_parameter("terminateNotificationProfile", message));
        }
        profile.set_default("evictionPolicy", "Deallocate");
        profile["billingProfile"].set_default("maxPrice", -1.0);
        if profile["billingProfile"]["maxPrice"].as_f64().is_some_and(|price| price <= 0.0 && price != -1.0) {
            return Err(ArmError::invalid_parameter("billingProfile.maxPrice", "The price must be -1 or above 0."));
        }
        if profile["evictionPolicy"] != "Delete" && profile["storageProfile"]["osDisk"]["diffDiskSettings"].is_object()
        {
            let message = "A Spot VM with an ephemeral OS disk needs the eviction policy Delete.";
            return Err(ArmError::invalid_parameter("evictionPolicy", message));
        }
    } else if !profile["evictionPolicy"].is_null() || !profile["billingProfile"].is_null() {
        return Err(ArmError::invalid_parameter("priority", "Eviction policy and price are only for Spot VMs."));
    }
    Ok(())
}

fn check_features(profile: &Value, demand: &Demand, size: &Size) -> ArmResult<()> {
    let refuse = |code: &str, what: &str| {
        Err(ArmError::bad_request(code, format!("The VM size {} does not support {what}.", size.name())))
    };
    let (os_disk, data_disks) = (&profile["storageProfile"]["osDisk"], profile["storageProfile"]["dataDisks"].items());
    let has_disk_type = |prefix| {
        data_disks.iter().chain([os_disk]).any(|it| it["managedDisk"]["storageAccountType"].text().starts_with(prefix))
    };
    let is_ephemeral = os_disk["diffDiskSettings"].is_object();
    let is_encrypted = profile["securityProfile"]["encryptionAtHost"] == true;
    let is_accelerated = demand.nics.iter().any(|nic| nic["enableAcceleratedNetworking"] == true);
    let not_accelerated = "VMSizeIsNotPermittedToEnableAcceleratedNetworking";
    for (is_wanted, capability, code, what) in [
        (has_disk_type("Premium"), "PremiumIO", "InvalidParameter", "premium storage"),
        (is_ephemeral, "EphemeralOSDiskSupported", "NotSupported", "an ephemeral OS disk"),
        (is_encrypted, "EncryptionAtHostSupported", "InvalidParameter", "encryption at host"),
        (profile["priority"] == "Spot", "LowPriorityCapable", "OperationNotAllowed", "Spot priority"),
        (is_accelerated, "AcceleratedNetworkingEnabled", not_accelerated, "accelerated networking"),
    ] {
        if is_wanted && !size.supports(capability) {
            return refuse(code, what);
        }
    }
    if is_ephemeral {
        check_ephemeral_size(profile, size)?;
    }
    if size.limit("MaxNetworkInterfaces").is_some_and(|limit| demand.nics.len() as u64 > limit) {
        return refuse("NetworkInterfaceCountExceeded", &format!("{} network interfaces", demand.nics.len()));
    }
    if has_disk_type("UltraSSD") && !demand.ultra_ssd {
        let target = "additionalCapabilities.ultraSSDEnabled";
        return Err(ArmError::invalid_parameter(target, format!("UltraSSD_LRS disks need {target}.")));
    }
    let has_ultra = match demand.zones.as_slice() {
        [] => size.supports("UltraSSDAvailable"),
        zones => zones.iter().all(|zone| size.supports_in_zone("UltraSSDAvailable", zone)),
    };
    if demand.ultra_ssd && !has_ultra {
        return refuse("InvalidParameter", &format!("UltraSSD in zones '{}'", demand.zones.join(",")));
    }
    Ok(())
}

fn check_ephemeral_size(profile: &Value, size: &Size) -> ArmResult<()> {
    let disk = &profile["storageProfile"]["osDisk"];
    let placement = disk["diffDiskSettings"]["placement"].text();
    let places = [
        ("CacheDisk", "CachedDiskBytes", 30),
        ("ResourceDisk", "MaxResourceVolumeMB", 10),
        ("NvmeDisk", "NvmeDiskSizeInMiB", 10),
    ];
    let allowed = places.into_iter().filter(|(name, ..)| placement.is_empty() || placement == *name);
    let room = allowed.filter_map(|(_, capability, shift)| Some(size.limit(capability)? >> shift)).max().unwrap_or(0);
    // The guest state of a Trusted Launch or confidential VM takes 1 GiB of the same disk.
    let room = room.saturating_sub(profile["securityProfile"]["securityType"].is_string().into());
    if disk["diskSizeGB"].as_u64() > Some(room) {
        let name = size.name();
        let message =
            format!("OS disk of Ephemeral VM with size greater than {room} GB is not allowed for VM size {name}.");
        return Err(ArmError::bad_request("NotSupported", message));
    }
    Ok(())
}

/// Among several NICs or IP configurations, exactly one must be primary.
pub fn check_primary(list: &Value, target: &str) -> ArmResult<()> {
    match list.items() {
        [] => Err(missing(target)),
        [_] => Ok(()),
        several if several.iter().filter(|it| it["properties"]["primary"] == true).count() == 1 => Ok(()),
        _ => Err(ArmError::invalid_parameter(target, format!("Exactly one of {target} must be primary."))),
    }
}
