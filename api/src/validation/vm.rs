use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{azure_name, check_tags};
use serde_json::Value;

use crate::defaults::{self, ResolvedCluster};
use crate::record::Record;
use crate::*;

/// Starts the names of the record entries that hold a hash of each field of a machine.
const FIXED: &str = "fixed/";
const MAX_VM_NAME: usize = 64;
/// Azure adds six characters to a scale set's name to make a host name, which may have 64.
const MAX_POOL_NAME: usize = 58;
/// Azure's limit for one scale set.
const MAX_INSTANCES: u32 = 1000;
/// Stands for Azure's own resolver in a list of DNS servers.
const AZURE_DNS: &str = "AzureProvidedDNS";

pub fn machine(name: &str, spec: &AzureMachineSpec, cluster: &ResolvedCluster) -> Problems {
    let mut problems = common(name, MAX_VM_NAME, &spec.identity, &spec.additional_tags, cluster);
    vm("spec", name, &spec.vm, &mut problems);
    for server in spec.dns_servers.iter().filter(|it| *it != AZURE_DNS && it.parse::<std::net::IpAddr>().is_err()) {
        problems.invalid("spec.dnsServers", format!("{server:?} is not an IP address"));
    }
    if spec.vm.wants_uefi_features() && spec.vm.security_type().is_none() {
        problems
            .invalid("spec.securityProfile", "uefiSettings need a securityType; set TrustedLaunch or ConfidentialVM");
    }
    for (field, id, collection) in [
        ("spec.virtualMachineScaleSetID", spec.scale_set_id(), "virtualMachineScaleSets"),
        ("spec.capacityReservationGroupID", &spec.capacity_reservation_group_id, "capacityReservationGroups"),
    ] {
        if !id.is_empty() {
            resource_id(field, id, &format!("Microsoft.Compute/{collection}"), &mut problems);
        }
    }
    if !spec.capacity_reservation_group_id.is_empty() && spec.vm.spot_vm_options.is_some() {
        problems.invalid("spec.capacityReservationGroupID", "is not for a spot VM; remove it or spotVMOptions");
    }
    problems
}

/// Records what a machine is made of, and refuses any later change: no VM is changed in place, and CEL lets through
/// a field that was empty. `resolved` is `spec` with its defaults.
pub fn machine_unchanged(spec: &AzureMachineSpec, resolved: &AzureMachineSpec, record: &mut Record) -> Problems {
    let mut fixed =
        AzureMachineSpec { provider_id: String::new(), additional_tags: StringMap::new(), ..resolved.clone() };
    // The default image follows the Machine's version, which an in-place upgrade changes.
    fixed.vm.image.clone_from(&spec.vm.image);
    fixed.vm.vm_size.make_ascii_lowercase();
    // Digests that are already stored assume ReadWrite for a Premium SSD v2 without caching, and must still match.
    for (disk, stated) in fixed.vm.data_disks.iter_mut().zip(&spec.vm.data_disks) {
        if stated.is_premium_v2() && stated.caching_type.is_none() {
            disk.caching_type = Some(Caching::ReadWrite);
        }
    }
    fixed.provisioning = fixed.provisioning.filter(|way| *way != Provisioning::Direct);
    let fixed = json::compact(&fixed);
    let fields = fixed.as_object().into_iter().flatten();
    let wanted: StringMap = fields.map(|(field, value)| (field.clone(), json::digest(value))).collect();
    let used: StringMap = record.under(FIXED).map(|(field, digest)| (field.to_owned(), digest.to_owned())).collect();
    let mut problems = Problems::default();
    if used.is_empty() {
        wanted.iter().for_each(|(field, digest)| record.set(&format!("{FIXED}{field}"), digest));
        return problems;
    }
    let fields: BTreeSet<&String> = wanted.keys().chain(used.keys()).collect();
    for field in fields.into_iter().filter(|field| wanted.get(*field) != used.get(*field)) {
        let message = "cannot change once the machine's resources exist; set it back, or replace the Machine";
        problems.add(conditions::reason::IMMUTABLE_FIELD, format!("spec.{field}"), message);
    }
    problems
}

pub fn pool(name: &str, spec: &AzureMachinePoolSpec, cluster: &ResolvedCluster) -> Problems {
    let name = &defaults::scale_set_name(name, &spec.template.vm.os_disk);
    let mut problems = common(name, MAX_POOL_NAME, &spec.identity, &spec.additional_tags, cluster);
    vm("spec.template", name, &spec.template.vm, &mut problems);
    crate::schedule::Schedule::of(&spec.strategy, &mut problems);
    super::placement::check(spec, &mut problems);
    let location = &cluster.spec.location;
    if !spec.location.replace(' ', "").eq_ignore_ascii_case(location) {
        problems.invalid("spec.location", format!("must be {location}, where the cluster's network is"));
    }
    problems
}

/// The warning for a pool whose nodes may be unable to pull images or reach a public API server.
pub fn no_outbound_access(subnet: &str) -> String {
    format!(
        "subnet {subnet} has no NAT gateway or default route, and these VMs get no default outbound access; give the \
         subnet a NAT gateway or a default route to an appliance, or give the AzureCluster a nodeOutboundLB"
    )
}

/// Why a MachinePool's replica count must not be acted on.
pub fn pool_replicas(replicas: Option<u32>) -> Problems {
    let mut problems = Problems::default();
    if replicas.is_some_and(|replicas| replicas > MAX_INSTANCES) {
        problems.invalid(
            "MachinePool spec.replicas",
            format!("a scale set holds at most {MAX_INSTANCES} instances; use several pools"),
        );
    }
    problems
}

fn common(
    name: &str,
    max_name: usize,
    identity: &VmIdentity,
    own_tags: &StringMap,
    cluster: &ResolvedCluster,
) -> Problems {
    let mut problems = Problems::default();
    if name.len() > max_name {
        problems
            .invalid("metadata.name", format!("is too long for an Azure host name; use at most {max_name} characters"));
    }
    check_tags("spec.additionalTags", &tags::merged(&cluster.spec.additional_tags, own_tags), &mut problems);
    for (index, assigned) in identity.user_assigned_identities.iter().enumerate() {
        let field = format!("spec.userAssignedIdentities[{index}].providerID");
        resource_id(&field, &assigned.resource_id(), "Microsoft.ManagedIdentity/userAssignedIdentities", &mut problems);
    }
    if let Some(role) = &identity.system_assigned_identity_role {
        for (field, id) in [("scope", &role.scope_id()), ("definitionID", &role.definition_id)] {
            let parts = id.split('/').filter(|part| !part.is_empty()).count();
            let is_id = id.starts_with('/') && id.len() > 1 && parts.is_multiple_of(2);
            if !id.is_empty() && !is_id {
                let field = format!("spec.systemAssignedIdentityRole.{field}");
                problems.invalid(field, format!("{id:?} is not a resource ID, such as /subscriptions/<id>"));
            }
        }
        let old_name = &identity.role_assignment_name;
        if !role.name.is_empty() && !old_name.is_empty() && role.name != *old_name {
            problems.invalid("spec.roleAssignmentName", "differs from systemAssignedIdentityRole.name; remove it");
        }
    }
    problems
}

pub(super) fn resource_id(field: &str, id: &str, type_: &str, problems: &mut Problems) {
    let id = id.to_lowercase();
    let well_formed = matches!(
        id.split('/').collect::<Vec<_>>()[..],
        ["", "subscriptions", _, "resourcegroups", _, "providers", provider, collection, name]
            if !name.is_empty() && type_.eq_ignore_ascii_case(&format!("{provider}/{collection}"))
    );
    if !well_formed {
        problems.invalid(field, format!("must be /subscriptions/<id>/resourceGroups/<group>/providers/{type_}/<name>"));
    }
}

fn vm(path: &str, name: &str, spec: &VmSpec, problems: &mut Problems) {
    if !["", "linux", "windows"].contains(&spec.os_disk.os_type.to_lowercase().as_str()) {
        problems.invalid(format!("{path}.osDisk.osType"), "must be Linux or Windows");
    }
    for (index, interface) in spec.network_interfaces.iter().enumerate().filter(|(_, it)| !it.subnet_name.is_empty()) {
        azure_name(format!("{path}.networkInterfaces[{index}].subnetName"), &interface.subnet_name, problems);
    }
    if !spec.subnet_name.is_empty() {
        azure_name(format!("{path}.subnetName"), &spec.subnet_name, problems);
    }
    if !spec.ssh_public_key.is_empty() && !is_ssh_key(&spec.ssh_public_key) {
        problems.invalid(
            format!("{path}.sshPublicKey"),
            "is not the base64 of an OpenSSH public key; use the output of `base64 < id_rsa.pub`",
        );
    }
    disks(path, name, spec, problems);
    security(path, spec, problems);
    if let Some(boot) = spec.boot_diagnostics() {
        boot_diagnostics(&format!("{path}.diagnostics.boot"), boot, problems);
    }
    if let Some(spot) = &spec.spot_vm_options {
        let path = format!("{path}.spotVMOptions");
        let is_valid = |price: &Quantity| price.to_f64().is_some_and(|price| price > 0.0 || price == -1.0);
        if !spot.max_price.as_ref().is_none_or(is_valid) {
            problems.invalid(format!("{path}.maxPrice"), "must be above zero, or -1 for the regular price");
        }
        if spec.os_disk.diff_disk_settings.is_some() && spot.eviction_policy == Some(EvictionPolicy::Deallocate) {
            problems.invalid(format!("{path}.evictionPolicy"), "must be Delete with an ephemeral OS disk");
        }
    }
    for (index, extension) in spec.vm_extensions.iter().enumerate() {
        let field = format!("{path}.vmExtensions[{index}].name");
        azure_name(&field, &extension.name, problems);
        if spec.vm_extensions.iter().take(index).any(|earlier| earlier.name.eq_ignore_ascii_case(&extension.name)) {
            problems.invalid(field, "is used twice; give each extension its own name");
        }
    }
}

fn is_ssh_key(encoded: &str) -> bool {
    let decoded = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>());
    let text = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    // As in an authorized_keys file, there may be comments, options and several keys.
    let is_key = |line: &str| line.trim().parse::<ssh_key::authorized_keys::Entry>().is_ok();
    text.is_some_and(|text| ssh_key::PublicKey::from_openssh(text.trim()).is_ok() || text.lines().any(is_key))
}

fn disks(path: &str, name: &str, spec: &VmSpec, problems: &mut Problems) {
    let mut check_type = |field: String, disk: &Option<ManagedDisk>| {
        let type_ = storage_type(disk);
        if !type_.is_empty() && !STORAGE_TYPES.iter().any(|known| known.eq_ignore_ascii_case(type_)) {
            let field = format!("{field}.managedDisk.storageAccountType");
            problems.invalid(field, format!("{type_:?} is unknown; use one of {}", STORAGE_TYPES.join(", ")));
        }
    };
    check_type(format!("{path}.osDisk"), &spec.os_disk.managed_disk);
    for (index, disk) in spec.data_disks.iter().enumerate() {
        check_type(format!("{path}.dataDisks[{index}]"), &disk.managed_disk);
    }
    for (index, disk) in spec.data_disks.iter().enumerate() {
        let field = format!("{path}.dataDisks[{index}]");
        azure_name(format!("{field}.nameSuffix"), &format!("{name}_{}", disk.name_suffix), problems);
        if disk.is_ultra_ssd() && disk.caching_type.is_some_and(|caching| caching != Caching::None) {
            problems.invalid(format!("{field}.cachingType"), "must be None for an UltraSSD disk");
        }
    }
    if spec.ultra_ssd_enabled() == Some(false) && spec.data_disks.iter().any(DataDisk::is_ultra_ssd) {
        let field = format!("{path}.additionalCapabilities.ultraSSDEnabled");
        problems.invalid(field, "cannot be false with an UltraSSD data disk; remove it");
    }
}

fn security(path: &str, spec: &VmSpec, problems: &mut Problems) {
    let uefi = spec.security_profile.clone().unwrap_or_default().uefi_settings.unwrap_or_default();
    let (secure_boot, vtpm) = (uefi.secure_boot_enabled == Some(true), uefi.vtpm_enabled == Some(true));
    let field = format!("{path}.securityProfile");
    let encryption =
        spec.os_disk.managed_disk.as_ref().and_then(|disk| disk.security_profile.as_ref()?.security_encryption_type);
    if encryption.is_some() && !(spec.security_type() == Some(SecurityType::ConfidentialVm) && vtpm) {
        problems.invalid(&field, "a confidential OS disk needs securityType ConfidentialVM and vTpmEnabled");
    }
    if encryption == Some(SecurityEncryptionType::DiskWithVmGuestState) && (!secure_boot || spec.encrypts_at_host()) {
        problems.invalid(&field, "DiskWithVMGuestState needs secureBootEnabled, and excludes encryptionAtHost");
    }
}

/// The URI stays out of the messages, since it may have been given with a signature.
fn boot_diagnostics(path: &str, boot: &BootDiagnostics, problems: &mut Problems) {
    let is_endpoint = |uri: &str| {
        let host = uri.strip_prefix("https://").unwrap_or_default().trim_end_matches('/');
        host.contains('.') && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let message = match (boot.storage_account_type == BootDiagnosticsStorage::UserManaged, &boot.user_managed) {
        (true, Some(account)) if is_endpoint(&account.storage_account_uri) => return,
        (true, Some(_)) => {
            "must be a blob endpoint with no path or query, such as https://<account>.blob.core.windows.net/"
        }
        (true, None) => "is needed for storageAccountType UserManaged",
        (false, Some(_)) => "is only for storageAccountType UserManaged; remove it",
        (false, None) => return,
    };
    problems.invalid(format!("{path}.userManaged.storageAccountURI"), message);
}

/// Lets a machine's spec change again. That is right for as long as Azure holds no VM of it.
pub fn unfix_machine(record: &mut Record) {
    record.retain(|name| !name.starts_with(FIXED));
}

/// Whether a pool's own tags can be put on its resources.
pub fn has_usable_tags(own_tags: &StringMap, cluster: &ResolvedCluster) -> bool {
    let mut problems = Problems::default();
    check_tags("", &tags::merged(&cluster.spec.additional_tags, own_tags), &mut problems);
    problems.is_empty()
}

/// The fields in which a template differs from a machine that was copied from it.
pub fn edits_since_copy(template: &AzureMachineSpec, machine: &AzureMachineSpec) -> Vec<String> {
    /// The provider or the Go provider fills these in, so a machine may have them although its template never did.
    const FILLED_IN: [&str; 9] = [
        "providerID",
        "failureDomain",
        "sshPublicKey",
        "networkInterfaces",
        "subnetName",
        "diagnostics",
        "identity",
        "systemAssignedIdentityRole",
        "disableVMBootstrapExtension",
    ];
    fn has(machine: &Value, template: &Value) -> bool {
        match (machine, template) {
            (_, Value::Object(members)) => members.iter().all(|(name, member)| has(&machine[name], member)),
            (Value::Array(own), Value::Array(items)) => {
                own.len() == items.len() && own.iter().zip(items).all(|(own, item)| has(own, item))
            }
            _ => machine == template,
        }
    }
    let (template, machine) = (json::compact(template), json::compact(machine));
    let names: BTreeSet<&String> =
        [&template, &machine].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    let differs = |name: &&String| match &template[name] {
        Value::Null => !FILLED_IN.contains(&name.as_str()),
        stated => !has(&machine[name], stated),
    };
    names.into_iter().filter(differs).cloned().collect()
}
