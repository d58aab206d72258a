//! Probes of what can change in a scale set's model, and of what that does to its instances.

use capvmss_api::{Image, MarketplaceImage, SecurityProfile, SecurityType, UefiSettings, VmIdentityKind};
use serde_json::json;

use super::{is_refused, undecided};
use crate::arm::{Error, Method};
use crate::compute::scalesets::Change;
use crate::compute::{API_VERSION, LiveSet, disks};
use crate::selftest::lives::data_disk;
use crate::selftest::test_set::{SetKind, TestSet};
use crate::selftest::{Finding, Lab};

const MODEL_LIMIT: u32 = 10;

/// Ubuntu comes in both generations, and the second can use Trusted Launch. These sets never get an instance.
fn ubuntu(sku: &str) -> Option<Image> {
    let [publisher, offer, sku, version] = ["Canonical", "ubuntu-24_04-lts", sku, "latest"].map(str::to_owned);
    let image = MarketplaceImage { publisher, offer, sku, version, third_party_image: None };
    Some(Image { marketplace: Some(image), ..Image::default() })
}

async fn body(lab: &Lab<'_>, set: &TestSet<'_>) -> Result<crate::arm::Resource, Error> {
    lab.read(&set.id(), API_VERSION).await?.ok_or_else(|| undecided("the set has vanished"))
}

pub async fn empty_values_are_ignored(lab: &Lab<'_>) -> Finding {
    let mut set = lab.set("empty", SetKind::Uniform);
    let plain = set.model.clone();
    (set.model.profile.vm.data_disks, set.model.terminate_notice_minutes) = (vec![data_disk()], Some(5));
    set.model.profile.identity.identity = VmIdentityKind::SystemAssigned;
    set.create(0).await?;
    let dropped_identities = set.model.profile.identities().into_iter().collect();
    set.model = crate::compute::scalesets::Model { dropped_identities, ..plain };
    set.send_model().await?;
    Ok(body(lab, &set).await?.parse::<LiveSet>()?.has_removable_parts())
}

pub async fn features_are_fixed(lab: &Lab<'_>) -> Finding {
    let security = |secure_boot| {
        Some(SecurityProfile {
            security_type: Some(SecurityType::TrustedLaunch),
            uefi_settings: Some(UefiSettings { secure_boot_enabled: Some(secure_boot), vtpm_enabled: Some(true) }),
            ..SecurityProfile::default()
        })
    };
    let mut set = lab.set("features", SetKind::Uniform);
    (set.model.profile.vm.image, set.model.profile.vm.security_profile) = (ubuntu("server"), security(false));
    set.model.zones.clone_from(&lab.environment.size.zones);
    set.create(0).await?;
    set.model.profile.vm.security_profile = security(true);
    if is_refused(set.send_model().await)? {
        return Ok(true);
    }
    if set.model.zones.len() < 2 {
        return Err(undecided("secure boot can change, and the zone balance cannot be tried without zones"));
    }
    set.model.zone_balance = Some(true);
    is_refused(set.change(Change::InPlace(&set.model)).await)
}

pub async fn boot_mode_is_fixed(lab: &Lab<'_>) -> Finding {
    let mut set = lab.set("generation", SetKind::Uniform);
    set.model.profile.vm.image = ubuntu("server-gen1");
    set.create(0).await?;
    set.model.profile.vm.image = ubuntu("server");
    is_refused(set.send_model().await)
}

pub async fn trusted_launch_is_default(lab: &Lab<'_>) -> Finding {
    let mut set = lab.set("trusted", SetKind::Uniform);
    set.model.profile.vm.image = ubuntu("server");
    set.create(0).await?;
    Ok(body(lab, &set).await?.parse::<LiveSet>()?.has_trusted_launch())
}

pub async fn upgrade_detaches_volumes(lab: &Lab<'_>) -> Finding {
    let (set, disk) = (lab.set("volume", SetKind::Uniform), lab.scope.group.compute("disks", "volume"));
    set.create(1).await?;
    let properties = json!({"creationData": {"createOption": "Empty"}, "diskSizeGB": 4});
    lab.send(Method::PUT, &disk, disks::API_VERSION, lab.scope.place(json!({"properties": properties}))).await?;
    // The disk driver attaches a volume in the same way.
    let volume = json!({"lun": 0, "createOption": "Attach", "managedDisk": disk.reference()});
    let (ids, attach) =
        (set.all_instances().await?, json!({"properties": {"storageProfile": {"dataDisks": [volume]}}}));
    for id in &ids {
        lab.send(Method::PUT, &set.service().instance_id(id), API_VERSION, attach.clone()).await?;
    }
    let has_volume = async || Ok(set.list().await?.instances.iter().any(|instance| instance.has_volumes));
    if !lab.comes_true(has_volume).await? {
        return Err(undecided("the instance does not show the volume that was attached"));
    }
    set.renew_join_token().await?;
    set.upgrade(&ids).await?;
    Ok(!has_volume().await?)
}

pub async fn flexible_models_are_limited(lab: &Lab<'_>) -> Finding {
    let set = lab.set("models", SetKind::Flexible);
    set.create(1).await?;
    let fill = async {
        for capacity in 2..=MODEL_LIMIT {
            set.grow(capacity).await?;
        }
        set.renew_join_token().await
    };
    match fill.await {
        Err(error) if error.is_model_limit() => Ok(true),
        other => other.map(|()| false),
    }
}
