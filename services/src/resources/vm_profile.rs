//! The parts of a request that single VMs and scale sets have in common.
//!
//! Bodies are JSON and not the SDK's compute models, which can hold neither a user-assigned identity's ID nor the
//! empty list that removes a scale set's last data disk.

use base64::prelude::{BASE64_STANDARD, Engine};
use capvmss_api::json::compact;
use capvmss_api::*;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::arm::{Error, ResourceId};

pub(super) const SYSTEM_IDENTITY: &str = "SystemAssigned";
const ADMIN_USER: &str = "capi";
const MAX_CUSTOM_DATA_BYTES: usize = 65_535;
const WINDOWS_BOOTSTRAP_CHECK: &str = "powershell.exe -Command \"foreach ($try in 1..60) { \
    if (Test-Path /run/cluster-api/bootstrap-success.complete) { exit 0 }; Start-Sleep 5 }; exit 1\"";
const LINUX_BOOTSTRAP_CHECK: &str =
    "timeout 300 sh -c 'until [ -f /run/cluster-api/bootstrap-success.complete ]; do sleep 5; done'";

/// What a VM runs at first boot. It holds credentials.
#[derive(Clone, Debug)]
pub struct BootstrapData(SecretString);

impl BootstrapData {
    pub fn new(payload: &[u8]) -> Result<Self, Error> {
        if payload.len() > MAX_CUSTOM_DATA_BYTES {
            let size = payload.len();
            return Err(Error::invalid(format!(
                "the bootstrap data has {size} bytes, and Azure takes at most {MAX_CUSTOM_DATA_BYTES}; put fewer files into the bootstrap config"
            )));
        }
        Ok(Self(BASE64_STANDARD.encode(payload).into()))
    }

    pub(super) fn encoded(&self) -> &str {
        self.0.expose_secret()
    }

    /// Azure never returns the data, so a scale set carries this in a tag.
    pub(super) fn hash(&self) -> String {
        hex::encode(Sha256::digest(self.encoded()))
    }
}

/// What a node is made of, with defaults resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeProfile {
    pub vm: VmSpec,
    pub identity: VmIdentity,
    /// The network that holds the subnets of `vm`.
    pub vnet: ResourceId,
    pub arm64: bool,
    /// The names of the subnets that have an IPv6 range.
    pub ipv6_subnets: Vec<String>,
    /// The load-balancer pools that the primary address joins.
    pub backend_pools: Vec<ResourceId>,
}

impl NodeProfile {
    pub fn new(vm: VmSpec, vnet: ResourceId) -> Self {
        Self {
            vm,
            vnet,
            identity: VmIdentity::default(),
            arm64: false,
            ipv6_subnets: Vec::new(),
            backend_pools: Vec::new(),
        }
    }

    /// The properties that a VM and a scale set's VM profile share. `name` starts the names of the disks.
    pub(super) fn properties(&self, name: &str, bootstrap: &BootstrapData) -> Value {
        let vm = &self.vm;
        let spot = vm.spot_vm_options.as_ref();
        let price = spot.and_then(|spot| spot.max_price.as_ref()?.to_f64());
        let boot_diagnostics = vm.boot_diagnostics().map(|boot| {
            json!({"bootDiagnostics": {
                "enabled": boot.storage_account_type != BootDiagnosticsStorage::Disabled,
                "storageUri": boot.user_managed.as_ref().map(|account| &account.storage_account_uri),
            }})
        });
        let key = BASE64_STANDARD.decode(vm.ssh_public_key.split_whitespace().collect::<String>()).unwrap_or_default();
        let key = json!({"path": format!("/home/{ADMIN_USER}/.ssh/authorized_keys"),
            "keyData": String::from_utf8_lossy(&key)});
        let linux = json!({"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}});
        compact(&json!({
            "osProfile": {
                "adminUsername": ADMIN_USER,
                "customData": bootstrap.encoded(),
                "linuxConfiguration": (!vm.os_disk.is_windows()).then_some(linux),
                "windowsConfiguration": vm.os_disk.is_windows().then(|| json!({"enableAutomaticUpdates": false})),
            },
            "storageProfile": {
                "imageReference": vm.image.as_ref().map(image_reference),
                "osDisk": {
                    "createOption": "FromImage",
                    "osType": vm.os_disk.os_type,
                    "diskSizeGB": vm.os_disk.disk_size_gb,
                    "caching": vm.os_disk.caching_type,
                    "managedDisk": vm.os_disk.managed_disk,
                    "diffDiskSettings": vm.os_disk.diff_disk_settings,
                },
                "dataDisks": vm.data_disks.iter().map(|disk| data_disk(name, disk)).collect::<Vec<_>>(),
            },
            "securityProfile": vm.security_profile,
            "diagnosticsProfile": boot_diagnostics,
            "priority": spot.map(|_| "Spot"),
            "evictionPolicy": spot.and_then(|spot| spot.eviction_policy),
            "billingProfile": price.map(|price| json!({"maxPrice": price})),
        }))
    }

    pub(super) fn additional_capabilities(&self) -> Option<Value> {
        self.vm.ultra_ssd_enabled().map(|enabled| json!({"ultraSSDEnabled": enabled}))
    }

    /// The resource IDs of its user-assigned identities, or a word for a system-assigned one.
    pub fn identities(&self) -> Vec<String> {
        let system = (self.identity.identity == VmIdentityKind::SystemAssigned).then(|| SYSTEM_IDENTITY.to_owned());
        self.identity.user_assigned_identities.iter().map(UserAssignedIdentity::resource_id).chain(system).collect()
    }

    /// The purchase plan, if the image needs one.
    pub(super) fn plan(&self) -> Option<Value> {
        let image = self.vm.image.as_ref()?;
        let marketplace = image.marketplace.as_ref().filter(|image| image.third_party_image == Some(true));
        let (publisher, offer, sku) = (marketplace.map(|image| (&image.publisher, &image.offer, &image.sku)))
            .or_else(|| {
                image.compute_gallery.as_ref()?.plan.as_ref().map(|plan| (&plan.publisher, &plan.offer, &plan.sku))
            })
            .or_else(|| image.shared_gallery.as_ref().map(|image| (&image.publisher, &image.offer, &image.sku)))?;
        (!publisher.is_empty()).then(|| json!({"publisher": publisher, "product": offer, "name": sku}))
    }

    /// The user's extensions, then the bootstrap check if it is wanted.
    pub fn extensions(&self) -> Vec<VmExtension> {
        let (system, version, command) = match (self.vm.os_disk.is_windows(), self.arm64) {
            (true, _) => ("Windows", "1.0", WINDOWS_BOOTSTRAP_CHECK),
            (false, true) => ("Linux", "1.1", LINUX_BOOTSTRAP_CHECK),
            (false, false) => ("Linux", "1.0", LINUX_BOOTSTRAP_CHECK),
        };
        let check = self.vm.wants_bootstrap_extension().then(|| VmExtension {
            name: format!("CAPZ.{system}.Bootstrapping"),
            publisher: "Microsoft.Azure.ContainerUpstream".to_owned(),
            version: version.to_owned(),
            protected_settings: [("commandToExecute".to_owned(), command.to_owned())].into(),
            ..VmExtension::default()
        });
        self.vm.vm_extensions.iter().cloned().chain(check).collect()
    }

    pub fn subnet(&self, interface: &NetworkInterface) -> ResourceId {
        self.vnet.child("subnets", &interface.subnet_name)
    }

    pub(crate) fn has_ipv6(&self, interface: &NetworkInterface) -> bool {
        self.ipv6_subnets.contains(&interface.subnet_name)
    }
}

pub(super) fn ipv6_configuration(subnet: &ResourceId) -> Value {
    json!({
        "name": "ipConfigv6",
        "properties": {"primary": false, "privateIPAddressVersion": "IPv6", "subnet": subnet.reference()},
    })
}

pub(super) fn scheduled_events(terminate_notice_minutes: Option<i64>) -> Value {
    json!(terminate_notice_minutes.map(|minutes| {
        json!({"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": format!("PT{minutes}M")}})
    }))
}

pub(super) fn identity_body(identities: &[String]) -> Option<Value> {
    let assigned: Map<String, Value> =
        identities.iter().filter(|id| *id != SYSTEM_IDENTITY).map(|id| (id.clone(), json!({}))).collect();
    match (identities.iter().any(|id| id == SYSTEM_IDENTITY), assigned.is_empty()) {
        (false, true) => None,
        (true, true) => Some(json!({"type": SYSTEM_IDENTITY})),
        (false, false) => Some(json!({"type": "UserAssigned", "userAssignedIdentities": assigned})),
        (true, false) => Some(json!({"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": assigned})),
    }
}

pub(super) fn extension_properties(extension: &VmExtension) -> Value {
    let mut properties =
        json!({"publisher": extension.publisher, "type": extension.name, "typeHandlerVersion": extension.version});
    for (name, settings) in [("settings", &extension.settings), ("protectedSettings", &extension.protected_settings)] {
        if !settings.is_empty() {
            properties[name] = json!(settings);
        }
    }
    properties
}

pub(super) fn data_disk_name(vm: &str, disk: &DataDisk) -> String {
    format!("{vm}_{}", disk.name_suffix)
}

fn data_disk(vm: &str, disk: &DataDisk) -> Value {
    json!({
        "name": data_disk_name(vm, disk),
        "createOption": "Empty",
        "lun": disk.lun,
        "diskSizeGB": disk.disk_size_gb,
        "caching": disk.caching_type,
        "managedDisk": disk.managed_disk,
    })
}

pub(super) fn image_reference(image: &Image) -> Value {
    let private = |subscription: &str, group: &str, gallery: &str, name: &str, version: &str| {
        let definition = ResourceId::group(subscription, group).compute("galleries", gallery).child("images", name);
        definition.child("versions", version).reference()
    };
    match image {
        Image { marketplace: Some(image), .. } => {
            json!({"publisher": image.publisher, "offer": image.offer, "sku": image.sku, "version": image.version})
        }
        Image { compute_gallery: Some(image), .. } if image.subscription_id.is_empty() => {
            let ComputeGalleryImage { gallery, name, version, .. } = image;
            json!({"communityGalleryImageId": format!("/CommunityGalleries/{gallery}/Images/{name}/Versions/{version}")})
        }
        Image { compute_gallery: Some(image), .. } => {
            private(&image.subscription_id, &image.resource_group, &image.gallery, &image.name, &image.version)
        }
        Image { shared_gallery: Some(image), .. } => {
            private(&image.subscription_id, &image.resource_group, &image.gallery, &image.name, &image.version)
        }
        Image { id, .. } => json!({"id": id}),
    }
}

/// The inverse of [`image_reference`].
pub(super) fn image_of(reference: &Value, has_plan: bool) -> Option<Image> {
    let text = |name: &str| reference[name].as_str().map(str::to_owned);
    if let Some(id) = text("communityGalleryImageId") {
        let [_, _, gallery, _, name, _, version] =
            id.split('/').map(str::to_owned).collect::<Vec<_>>().try_into().ok()?;
        let gallery = ComputeGalleryImage { gallery, name, version, ..ComputeGalleryImage::default() };
        return Some(Image { compute_gallery: Some(gallery), ..Image::default() });
    }
    if let Some(id) = text("id") {
        return Some(Image { id, ..Image::default() });
    }
    let (publisher, offer, sku, version) = (text("publisher")?, text("offer")?, text("sku")?, text("version")?);
    Some(Image {
        // Always stated, or the API server's default would make a stored status differ from this for ever.
        marketplace: Some(MarketplaceImage { publisher, offer, sku, version, third_party_image: Some(has_plan) }),
        ..Image::default()
    })
}
