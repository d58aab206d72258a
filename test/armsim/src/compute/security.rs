//! Trusted launch and confidential VMs.

use serde_json::Value;

use crate::{
    catalogue::Size,
    error::{ArmError, ArmResult},
    json::Json,
};

fn refuse(message: &str) -> ArmResult<()> {
    Err(ArmError::bad_request("BadRequest", message).about("securityProfile"))
}

/// Checks that the security type, the UEFI settings and the OS disk's encryption agree.
pub fn check(profile: &Value, size: &Size) -> ArmResult<()> {
    let security = &profile["securityProfile"];
    let (kind, uefi) = (security["securityType"].text(), &security["uefiSettings"]);
    let encryption =
        profile["storageProfile"]["osDisk"]["managedDisk"]["securityProfile"]["securityEncryptionType"].text();
    let (is_confidential, encrypts_disk) = (kind == "ConfidentialVM", encryption == "DiskWithVMGuestState");
    let image = profile["storageProfile"]["imageReference"]["id"].text().to_ascii_lowercase();
    let faults = [
        (kind.is_empty() && uefi.is_object(), "UEFI settings need a security type."),
        (
            kind == "TrustedLaunch" && size.supports("TrustedLaunchDisabled"),
            "The VM size does not support the security type TrustedLaunch.",
        ),
        (
            kind == "TrustedLaunch" && image.contains("/providers/microsoft.compute/images/"),
            "A managed image cannot be used with the security type TrustedLaunch.",
        ),
        (
            is_confidential == encryption.is_empty(),
            "The OS disk needs a securityEncryptionType if, and only if, the security type is ConfidentialVM.",
        ),
        (is_confidential && uefi["vTpmEnabled"] != true, "A confidential VM needs a vTPM."),
        (encrypts_disk && uefi["secureBootEnabled"] != true, "DiskWithVMGuestState needs secure boot."),
        (encrypts_disk && security["encryptionAtHost"] == true, "DiskWithVMGuestState excludes encryption at host."),
    ];
    faults.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, message)| refuse(message))
}

/// Confidential sizes run confidential VMs and nothing else, and no other size runs them.
pub fn check_confidential_size(profile: &Value, size: &Size) -> ArmResult<()> {
    match (profile["securityProfile"]["securityType"] == "ConfidentialVM", size.is_confidential()) {
        (true, false) => refuse(&format!("The VM size {} does not support ConfidentialVM.", size.name())),
        (false, true) => refuse(&format!("The VM size {} needs the security type ConfidentialVM.", size.name())),
        _ => Ok(()),
    }
}
