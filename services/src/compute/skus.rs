//! The VM sizes of each subscription and location, fetched once and kept in a compact form.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capvmss_api::platform::Platform;
use capvmss_api::size::{Catalogue, HostDisks, VmSize};
use serde::Deserialize;

use crate::arm::{Arm, Error, Page};

const API_VERSION: &str = "2021-07-01";
const RETRY_STALE_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct Catalogues {
    lifetime: Duration,
    entries: parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Entry>>>>,
}

#[derive(Default)]
struct Entry {
    catalogue: Option<(Arc<Catalogue>, Instant)>,
    failure: Option<(Error, Instant)>,
}

impl Catalogues {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: parking_lot::Mutex::default() }
    }

    pub async fn get(&self, arm: &Arm, subscription: &str, location: &str) -> Result<Arc<Catalogue>, Error> {
        let asked = Instant::now();
        let key = format!("{} {subscription} {location}", arm.endpoint()).to_lowercase();
        let entry = self.entries.lock().entry(key).or_default().clone();
        // Callers queue here while the first one fetches, and then find its outcome.
        let mut entry = entry.lock().await;
        match &*entry {
            Entry { catalogue: Some((catalogue, expiry)), .. } if asked < *expiry => return Ok(catalogue.clone()),
            Entry { catalogue: None, failure: Some((error, until)) } if asked < *until => return Err(error.clone()),
            _ => {}
        }
        let (catalogue, lifetime) = match (fetch(arm, subscription, location).await, entry.catalogue.take()) {
            (Ok(catalogue), _) if !catalogue.sizes.is_empty() => (Arc::new(catalogue), self.lifetime),
            (_, Some((stale, _))) => {
                tracing::warn!(location, "cannot refresh the size catalogue; using the last one");
                (stale, RETRY_STALE_AFTER.min(self.lifetime))
            }
            (Ok(empty), None) => return Ok(Arc::new(empty)),
            (Err(error), None) => {
                let error = error.about(&format!("the VM sizes of {location}"));
                // We cache only errors that would hit every caller, since another identity may well have access.
                let holds_for_all = error.class.is_retriable();
                entry.failure =
                    holds_for_all.then(|| (error.clone(), Instant::now() + error.retry_after.unwrap_or_default()));
                return Err(error);
            }
        };
        entry.catalogue = Some((catalogue.clone(), Instant::now() + lifetime));
        Ok(catalogue)
    }
}

async fn fetch(arm: &Arm, subscription: &str, location: &str) -> Result<Catalogue, Error> {
    let filter = format!("location eq '{}'", location.replace('\'', "''"));
    let path = ["subscriptions", subscription, "providers", "Microsoft.Compute", "skus"];
    Ok(compact(arm.list(arm.url(&path, API_VERSION, &[("$filter", &filter)])?).await?, location))
}

/// Reads one page of Azure's resource SKUs.
pub fn parse_catalogue(reply: &[u8], location: &str) -> Result<Catalogue, serde_json::Error> {
    Ok(compact(serde_json::from_slice::<Page<Sku>>(reply)?.value, location))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sku {
    resource_type: Option<String>,
    family: Option<String>,
    name: Option<String>,
    locations: Option<Vec<String>>,
    location_info: Option<Vec<LocationInfo>>,
    capabilities: Option<Vec<Capability>>,
    restrictions: Option<Vec<Restriction>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LocationInfo {
    location: Option<String>,
    zones: Option<Vec<String>>,
    zone_details: Option<Vec<ZoneDetail>>,
}

#[derive(Deserialize)]
struct ZoneDetail {
    /// The specification says `name`, and real replies `Name`.
    #[serde(rename = "name", alias = "Name")]
    zones: Option<Vec<String>>,
    capabilities: Option<Vec<Capability>>,
}

#[derive(Deserialize)]
struct Capability {
    name: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Restriction {
    #[serde(rename = "type")]
    type_: Option<String>,
    values: Option<Vec<String>>,
    restriction_info: Option<RestrictionInfo>,
    reason_code: Option<String>,
}

#[derive(Deserialize)]
struct RestrictionInfo {
    zones: Option<Vec<String>>,
}

fn compact(skus: Vec<Sku>, location: &str) -> Catalogue {
    let sizes = skus.iter().filter_map(|sku| size(sku, location)).collect();
    let aligned = skus.iter().find(|sku| {
        let is_here = sku.locations.iter().flatten().any(|name| name.eq_ignore_ascii_case(location));
        is_here && is(&sku.resource_type, "availabilitySets") && is(&sku.name, "Aligned")
    });
    let max_fault_domains =
        aligned.and_then(|sku| value(&sku.capabilities, "MaximumPlatformFaultDomainCount")?.parse().ok());
    Catalogue { location: location.to_owned(), sizes, max_fault_domains }
}

fn size(sku: &Sku, location: &str) -> Option<VmSize> {
    let is_here = |name: &String| name.eq_ignore_ascii_case(location);
    if !is(&sku.resource_type, "virtualMachines") || !sku.locations.iter().flatten().any(is_here) {
        return None;
    }
    let restrictions = |type_: &'static str| {
        let all = sku.restrictions.iter().flatten();
        all.filter(move |rule| {
            is(&rule.type_, type_) && rule.values.as_ref().is_none_or(|values| values.iter().any(is_here))
        })
    };
    let closed_location = restrictions("Location").next();
    let closed_zones: Vec<&String> =
        restrictions("Zone").filter_map(|rule| rule.restriction_info.as_ref()?.zones.as_ref()).flatten().collect();
    let open = |zones: &mut dyn Iterator<Item = &String>| {
        let zones: std::collections::BTreeSet<&String> = zones.filter(|zone| !closed_zones.contains(zone)).collect();
        zones.into_iter().cloned().collect::<Vec<String>>()
    };
    let info = sku.location_info.iter().flatten().find(|info| is(&info.location, location));
    let details = info.iter().flat_map(|info| info.zone_details.iter().flatten());
    let ultra_ssd_details = details.filter(|detail| has(&detail.capabilities, "UltraSSDAvailable"));

    let capabilities = &sku.capabilities;
    let number = |name: &str| value(capabilities, name)?.parse::<u32>().ok();
    let gib = |name: &str, per_gib: u64| Some(value(capabilities, name)?.parse::<u64>().ok()? / per_gib);
    let placements =
        value(capabilities, "SupportedEphemeralOSDiskPlacements").into_iter().flat_map(|list| list.split(','));
    Some(VmSize {
        name: sku.name.clone()?,
        restriction: closed_location.map(|rule| rule.reason_code.clone().unwrap_or_else(|| "Restricted".to_owned())),
        zones: open(&mut info.iter().flat_map(|info| info.zones.iter().flatten())),
        vcpus: number("vCPUsAvailable").or(number("vCPUs")),
        quota_vcpus: number("vCPUs"),
        memory_gib: value(capabilities, "MemoryGB").and_then(|memory| memory.parse().ok()),
        gpus: number("GPUs").unwrap_or(0),
        family: sku.family.clone().unwrap_or_default(),
        max_data_disks: number("MaxDataDiskCount"),
        max_nics: number("MaxNetworkInterfaces"),
        arm64: value(capabilities, "CpuArchitectureType").is_some_and(|name| name.eq_ignore_ascii_case("Arm64")),
        platform: Platform::parse(
            value(capabilities, "HyperVGenerations").unwrap_or_default(),
            value(capabilities, "DiskControllerTypes"),
        ),
        premium_storage: has(capabilities, "PremiumIO"),
        spot: has(capabilities, "LowPriorityCapable"),
        accelerated_networking: has(capabilities, "AcceleratedNetworkingEnabled"),
        encryption_at_host: has(capabilities, "EncryptionAtHostSupported"),
        lacks_trusted_launch: has(capabilities, "TrustedLaunchDisabled"),
        confidential: value(capabilities, "ConfidentialComputingType").is_some_and(|type_| !type_.is_empty()),
        is_retiring: value(capabilities, "RetirementDateUtc").is_some_and(|date| !date.is_empty()),
        ephemeral_os_disk: has(capabilities, "EphemeralOSDiskSupported"),
        ephemeral_placements: placements.map(|placement| placement.trim().to_owned()).collect(),
        host_disks: HostDisks {
            cache: gib("CachedDiskBytes", 1 << 30),
            temporary: gib("MaxResourceVolumeMB", 1 << 10),
            nvme: gib("NvmeDiskSizeInMiB", 1 << 10),
        },
        ultra_ssd_regional: has(capabilities, "UltraSSDAvailable"),
        ultra_ssd_zones: open(&mut ultra_ssd_details.flat_map(|detail| detail.zones.iter().flatten())),
    })
}

fn is(text: &Option<String>, expected: &str) -> bool {
    text.as_ref().is_some_and(|text| text.eq_ignore_ascii_case(expected))
}

fn value<'a>(capabilities: &'a Option<Vec<Capability>>, name: &str) -> Option<&'a str> {
    capabilities.iter().flatten().find(|capability| is(&capability.name, name))?.value.as_deref()
}

fn has(capabilities: &Option<Vec<Capability>>, name: &str) -> bool {
    value(capabilities, name).is_some_and(|value| value.eq_ignore_ascii_case("True"))
}
