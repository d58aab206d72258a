//! Checks that a size can boot a spec's image from the spec's OS disk.

use capvmss_api::conditions::reason;
use capvmss_api::platform::{DiskController, Generation, ImageLookup, ImageProperties};
use capvmss_api::size::VmSize;
use capvmss_api::{Problems, SecurityType, VmSpec};

/// `path` is where the spec sits in its object. Without a `size`, only what holds for every size is checked.
pub fn check(size: Option<&VmSize>, image: &ImageLookup, vm: &VmSpec, path: &str) -> Problems {
    let mut problems = check_image(image, vm, path);
    problems.extend(size.map(|size| check_size(size, image, vm, path)).unwrap_or_default());
    problems
}

fn check_image(image: &ImageLookup, vm: &VmSpec, path: &str) -> Problems {
    let properties = match image {
        ImageLookup::Found(properties) => properties,
        ImageLookup::Missing(cause) => {
            let message = format!("{cause}; name an image and a version that exist there");
            return Problems::one(reason::IMAGE_NOT_FOUND, format!("{path}.image"), message);
        }
        ImageLookup::Unknown => return Problems::default(),
    };
    let offered: Vec<&str> = properties.security_types.iter().map(|type_| name_of(*type_)).collect();
    let message = match vm.security_type() {
        Some(wanted) if !properties.security_types.contains(&wanted) => format!(
            "the image does not support {}; remove the field, or set a generation 2 image that does",
            name_of(wanted)
        ),
        None if properties.needs_security_type => format!("must be {} for this image", offered.join(" or ")),
        _ => return Problems::default(),
    };
    Problems::one(reason::IMAGE_LACKS_FEATURE, format!("{path}.securityProfile.securityType"), message)
}

pub fn check_size(size: &VmSize, image: &ImageLookup, vm: &VmSpec, path: &str) -> Problems {
    let mut problems = Problems::default();
    if let Some(mismatch) = image.properties().and_then(|image| mismatch(size, image)) {
        let message = format!("size {} {mismatch}; choose another size, or set an image that fits it", size.name);
        problems.add(reason::SIZE_CANNOT_BOOT_IMAGE, format!("{path}.vmSize"), message);
    }
    let stated = vm.os_disk.disk_size_gb.and_then(|gib| u64::try_from(gib).ok());
    let of_image = image.properties().and_then(|image| image.os_disk_gib).map(u64::from);
    if let Some((wanted, room)) =
        stated.or(of_image).zip(ephemeral_room(size, vm)).filter(|(wanted, room)| wanted > room)
    {
        let (field, fault) = match of_image.filter(|needed| *needed > room) {
            Some(needed) => ("diffDiskSettings", format!("and the image needs {needed}; remove the field")),
            None => ("diskSizeGB", format!("not {wanted}; ask for a smaller disk")),
        };
        let message = format!(
            "size {} has room for an ephemeral OS disk of {room} GiB, {fault}, or choose another size",
            size.name
        );
        problems.add(reason::SIZE_LACKS_FEATURE, format!("{path}.osDisk.{field}"), message);
    }
    problems
}

/// The controllers with which a scale set's model may be given this size and image. Generation 1 takes none.
pub fn disk_controllers(size: &VmSize, image: &ImageLookup) -> Vec<DiskController> {
    let offered = size.platform.disk_controllers.iter().copied();
    match image.properties().map(|image| &image.platform) {
        Some(image) if image.generations == [Generation::V1] => Vec::new(),
        Some(image) => offered.filter(|controller| image.disk_controllers.contains(controller)).collect(),
        None => offered.collect(),
    }
}

fn mismatch(size: &VmSize, image: &ImageProperties) -> Option<String> {
    let architecture = |arm64| if arm64 { "Arm64" } else { "x64" };
    if size.arm64 != image.arm64 {
        return Some(format!("is {}, and the image is {}", architecture(size.arm64), architecture(image.arm64)));
    }
    let (offered, needed) = (&size.platform, &image.platform);
    if let Some((offered, needed)) = disjoint(&offered.generations, &needed.generations) {
        return Some(format!("boots only generation {offered}, and the image is of generation {needed}"));
    }
    let (offered, needed) = disjoint(&offered.disk_controllers, &needed.disk_controllers)?;
    Some(format!("boots only from {offered}, and the image only from {needed}"))
}

/// The first item of each list, to name in a message, if both lists are known and share nothing.
fn disjoint<'a, T: PartialEq>(one: &'a [T], other: &'a [T]) -> Option<(&'a T, &'a T)> {
    one.first().zip(other.first()).filter(|_| !one.iter().any(|item| other.contains(item)))
}

/// The room for an ephemeral OS disk, in GiB. Without a placement Azure chooses one, so the disk is refused only if it fits nowhere.
fn ephemeral_room(size: &VmSize, vm: &VmSpec) -> Option<u64> {
    let disks = size.host_disks;
    let room = match vm.os_disk.diff_disk_settings.as_ref()?.placement.as_str() {
        "CacheDisk" => disks.cache,
        "ResourceDisk" => disks.temporary,
        "NvmeDisk" => disks.nvme,
        _ => disks.cache.max(disks.temporary).max(disks.nvme),
    };
    // A Trusted Launch or confidential VM keeps its guest state on the same disk.
    Some(room.filter(|room| *room > 0)? - u64::from(vm.security_type().is_some()))
}

fn name_of(security_type: SecurityType) -> &'static str {
    match security_type {
        SecurityType::ConfidentialVm => "ConfidentialVM",
        SecurityType::TrustedLaunch => "TrustedLaunch",
    }
}
