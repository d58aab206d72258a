//! VM images: where they exist, and which sizes can boot them.
//!
//! An image that armsim has not been told of boots on any size, and cannot be read.

mod reads;
mod reference;

pub use reads::serve;
pub use reference::Reference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::profile::Demand;
use crate::{
    catalogue::Size,
    error::{ArmError, ArmResult},
    json::Json,
    world::World,
};

const REFERENCE_GALLERY: &str = "/CommunityGalleries/ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019";
const LINUX_GIB: u32 = 30;
const WINDOWS_GIB: u32 = 127;
const UBUNTU: &str = "Canonical:ubuntu-24_04-lts";
const REFERENCE_IMAGES: &str =
    "capi-ubun2-2204 capi-ubun2-2404 capi-win-2019-containerd capi-win-2022-containerd capi-win-2025-containerd";

/// An image with all its versions. The default is of generation 1, x64 and SCSI, and exists everywhere.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    /// The ID of a managed image or of an image definition in any kind of gallery, or `publisher:offer:sku`.
    pub name: String,
    pub generation2: bool,
    pub arm64: bool,
    /// It boots from NVMe as well as from SCSI.
    pub nvme: bool,
    /// The feature `SecurityType`, such as `TrustedLaunchSupported`.
    pub security_type: Option<String>,
    /// The size of its OS disk. Without one, reads show none, and a VM gets the usual size for its operating system.
    pub os_disk_gib: Option<u32>,
    /// Without a list, every version exists.
    pub versions: Option<Vec<String>>,
    /// Without a list, it is in every region.
    pub regions: Option<Vec<String>>,
}

impl Image {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// An image that boots on current sizes, with or without Trusted Launch or confidential computing.
    pub fn modern(name: &str) -> Self {
        let security_type = Some("TrustedLaunchAndConfidentialVmSupported".into());
        Self { generation2: true, nvme: true, security_type, ..Self::new(name) }
    }

    fn is_in(&self, location: &str) -> bool {
        self.regions.as_ref().is_none_or(|regions| regions.iter().any(|region| region == location))
    }

    fn has_version(&self, reference: &Reference) -> bool {
        let is_meant = |version: &String| reference.is_latest() || reference.version.as_ref() == Some(version);
        self.versions.as_ref().is_none_or(|versions| versions.iter().any(is_meant))
    }

    fn generation(&self) -> &'static str {
        if self.generation2 { "V2" } else { "V1" }
    }

    fn architecture(&self) -> &'static str {
        if self.arm64 { "Arm64" } else { "x64" }
    }

    fn supports(&self, security_type: &str) -> bool {
        let feature = self.security_type.as_deref().unwrap_or_default().to_ascii_lowercase();
        self.generation2 && feature.contains(&security_type.to_ascii_lowercase())
    }

    /// The security type without which no VM can be made from it.
    fn demanded_security(&self) -> Option<&str> {
        self.security_type.as_deref().filter(|feature| !feature.ends_with("Supported"))
    }
}

pub struct Images(Vec<Image>);

impl Default for Images {
    fn default() -> Self {
        let reference = REFERENCE_IMAGES.split(' ').map(|name| Image {
            os_disk_gib: Some(if name.starts_with("capi-win") { WINDOWS_GIB } else { LINUX_GIB }),
            ..Image::new(&format!("{REFERENCE_GALLERY}/Images/{name}"))
        });
        let ubuntu = [Image::modern(&format!("{UBUNTU}:server")), Image::new(&format!("{UBUNTU}:server-gen1"))];
        Self(reference.chain(ubuntu).collect())
    }
}

impl Images {
    pub fn all(&self) -> &[Image] {
        &self.0
    }

    pub fn add(&mut self, image: Image) {
        self.0.retain(|old| !old.name.eq_ignore_ascii_case(&image.name));
        self.0.push(image);
    }

    /// The version that a new VM boots. `latest` stands for the highest, and for 1.0.0 if the image has no list.
    pub fn exact_version(&self, properties: &Value) -> Option<String> {
        let reference = Reference::of(properties)?;
        if !reference.is_latest() {
            return reference.version;
        }
        let numbers =
            |version: &&String| version.split('.').map(|part| part.parse().ok()).collect::<Vec<Option<u64>>>();
        let versions = self.find(&reference)?.versions.as_ref();
        versions.map_or(Some("1.0.0".into()), |versions| versions.iter().max_by_key(numbers).cloned())
    }

    /// The size of the profile's OS disk if it names none.
    pub fn os_disk_gib(&self, profile: &Value) -> u32 {
        let usual = if profile["storageProfile"]["osDisk"]["osType"] == "Windows" { WINDOWS_GIB } else { LINUX_GIB };
        Reference::of(profile).and_then(|reference| self.find(&reference)?.os_disk_gib).unwrap_or(usual)
    }

    fn find(&self, reference: &Reference) -> Option<&Image> {
        self.0.iter().find(|image| image.name.eq_ignore_ascii_case(&reference.name))
    }

    /// Whether armsim knows the image's gallery or offer, and so can say that the image is not in it.
    fn knows_source_of(&self, reference: &Reference) -> bool {
        let source = Reference::source_of(&reference.name);
        self.0.iter().any(|image| Reference::source_of(&image.name).eq_ignore_ascii_case(source))
    }
}

/// Checks that the profile's image exists and can boot on the size, and fills in what follows from the two.
pub fn complete(world: &World, profile: &mut Value, demand: &Demand, size: &Size) -> ArmResult<()> {
    let Some(reference) = Reference::of(profile).filter(|it| world.images.knows_source_of(it)) else { return Ok(()) };
    let image = world.images.find(&reference).filter(|it| it.is_in(demand.location) && it.has_version(&reference));
    let image = image.ok_or_else(|| reference.refusal(demand.location))?;
    check_processor(image, size)?;
    complete_disk_controller(image, size, &mut profile["storageProfile"])?;
    let can_trust = image.supports("TrustedLaunch") && !size.supports("TrustedLaunchDisabled");
    let is_unstated = profile.pointer("/securityProfile/securityType").is_none();
    if world.settings.trusted_launch_by_default && demand.is_new && is_unstated && can_trust {
        profile["securityProfile"]["securityType"] = json!("TrustedLaunch");
        profile["securityProfile"]["uefiSettings"] = json!({"secureBootEnabled": true, "vTpmEnabled": true});
    }
    check_security(image, (*profile)["securityProfile"]["securityType"].text())
}

fn check_processor(image: &Image, size: &Size) -> ArmResult<()> {
    let (name, wanted) = (size.name(), image.architecture());
    let offered = size.values("CpuArchitectureType", "x64").join(",");
    let message = if !offered.eq_ignore_ascii_case(wanted) {
        format!(
            "{name} only supports CPU Architecture of {offered}, but an image with CPU Architecture {wanted} was given."
        )
    } else if !size.values("HyperVGenerations", "V1").contains(&image.generation()) {
        let number = &image.generation()[1..];
        format!("The selected VM size '{name}' cannot boot Hypervisor Generation '{number}'.")
    } else {
        return Ok(());
    };
    Err(ArmError::bad_request("BadRequest", message))
}

fn complete_disk_controller(image: &Image, size: &Size, storage: &mut Value) -> ArmResult<()> {
    const FIELD: &str = "diskControllerType";
    let mut usable = size.values("DiskControllerTypes", "SCSI");
    usable.retain(|controller| image.nvme || *controller == "SCSI");
    if !image.generation2 {
        storage.remove_field(FIELD);
    }
    let chosen = storage.get(FIELD).and_then(Value::as_str).or(usable.first().copied());
    let Some(chosen) = chosen.filter(|chosen| usable.contains(chosen)).map(str::to_owned) else {
        let message = format!(
            "The VM size '{}' cannot boot with OS image or disk. Please check that disk controller types supported by \
             the OS image or disk is one of the supported disk controller types for the VM size.",
            size.name()
        );
        return Err(ArmError::invalid_parameter("vmSize", message));
    };
    if image.generation2 {
        storage[FIELD] = json!(chosen);
    }
    Ok(())
}

/// Checks a request as it was given: a controller that a scale set had already is no part of it.
pub fn check_stated_controller(world: &World, given_profile: &Value) -> ArmResult<()> {
    let image = Reference::of(given_profile).and_then(|reference| world.images.find(&reference));
    if given_profile["storageProfile"]["diskControllerType"].is_string() && image.is_some_and(|it| !it.generation2) {
        let message = "Disk Controller Type is only supported for VMs that are created from a Generation 2 Image.";
        return Err(ArmError::invalid_parameter("storageProfile.diskControllerType", message));
    }
    Ok(())
}

fn check_security(image: &Image, wanted: &str) -> ArmResult<()> {
    let message = match image.demanded_security() {
        Some(demanded) if !demanded.eq_ignore_ascii_case(wanted) => {
            format!(
                "The provided image only supports creation of VMs and VM Scale Sets with '{demanded}' security type."
            )
        }
        _ if ["", "Standard"].contains(&wanted) || image.supports(wanted) => return Ok(()),
        _ => format!("Use of the security type {wanted} is not supported for the provided image."),
    };
    Err(ArmError::bad_request("BadRequest", message))
}
