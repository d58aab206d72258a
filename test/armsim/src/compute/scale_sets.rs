//! Scale sets: the model, and writes to it.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    DELETE_SECONDS, UPDATE_SECONDS, accept, attachment, check_unchanged, extensions, instances, merged, orchestration,
    profile::{self, Demand},
    vms, zones,
};
use crate::{
    error::{ArmError, ArmResult},
    json::{Json, guid, now},
    message::{Reply, Request},
    network,
    route::Address,
    schema::missing,
    tags,
    world::{Resource, World},
};

const MOST_MODELS: usize = 10;
pub const LARGEST_CAPACITY: u64 = 1000;

pub fn write(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let (mut set, existing) = merged(world, request, address, "VirtualMachineScaleSet")?;
    if let Some(existing) = &existing {
        check_unchanged(existing.properties(), set.properties(), &["/orchestrationMode"])?;
        if existing.has_profile() != set.has_profile() {
            return Err(ArmError::not_simulated("adding a VM profile to a scale set, or removing it"));
        }
    }
    orchestration::complete(&mut set)?;
    complete_settings(&mut set.body)?;
    if set.has_profile() {
        complete_sku(&mut set.body)?;
        complete_profile(world, &mut set)?;
    } else if !set.is_flexible() || set.body.get("sku").is_some() {
        return Err(missing("virtualMachineProfile"));
    }
    world.check_references(&set)?;
    if let Some(existing) = &existing {
        check_change(existing, &set)?;
    }
    if set.has_profile() && existing.as_ref().is_none_or(|existing| model(existing) != model(&set)) {
        check_model_count(world, &set)?;
        set.hidden.model += 1;
        set.body["properties"]["virtualMachineProfile"]["timeCreated"] = json!(now());
    }
    let given: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if !given["sku"]["capacity"].is_null() {
        set.hidden.stale_capacity = None;
    }
    let (added, removed) = instances::resize(world, &mut set)?;
    let reply = accept(world, &mut set, existing.as_ref());
    tags::apply_policy(world, set.id());
    let seconds = match (added.is_empty(), removed.is_empty()) {
        (false, _) => world.settings.boot_seconds,
        (_, false) => DELETE_SECONDS,
        _ => UPDATE_SECONDS,
    };
    let id = set.id().to_owned();
    Ok(world.begin(request, &set, seconds, reply, move |world, injected| {
        instances::finish_deleting(world, &id, &removed, injected.as_ref());
        let failure = instances::finish_creating(world, &added, injected);
        world.conclude(&id, failure.as_ref());
        failure
    }))
}

pub fn delete(world: &mut World, request: &Request, address: &Address, seconds: u32) -> ArmResult<Reply> {
    let set = world.require(address)?.clone();
    attachment::check_none_attached(world, &set)?;
    Ok(world.begin_delete(request, &set, seconds, remove))
}

fn remove(world: &mut World, id: &str) {
    let members: Vec<String> = world.members(id).map(|member| member.id().into()).collect();
    members.iter().for_each(|member| vms::remove(world, member));
    world.remove(id);
}

/// What instances are made from.
fn model(set: &Resource) -> [&Value; 4] {
    let properties = set.properties();
    [
        &properties["virtualMachineProfile"],
        &properties["additionalCapabilities"],
        &set.body["sku"]["name"],
        &set.body["plan"],
    ]
}

fn complete_settings(body: &mut Value) -> ArmResult<()> {
    let zone_count = zones(body).len();
    let properties = &mut body["properties"];
    properties.set_default("uniqueId", guid());
    properties.set_default("timeCreated", now());
    if properties.get("zoneBalance") == Some(&json!(true)) && zone_count < 2 {
        return Err(ArmError::invalid_parameter("zoneBalance", "Zone balance needs more than one zone."));
    }
    Ok(())
}

fn complete_sku(body: &mut Value) -> ArmResult<()> {
    let largest = if body["properties"]["singlePlacementGroup"] == true { 100 } else { LARGEST_CAPACITY };
    body["sku"].set_default("tier", "Standard");
    body["sku"].set_default("capacity", 0);
    if body["sku"]["capacity"].as_u64().is_none_or(|capacity| capacity > largest) {
        return Err(ArmError::invalid_parameter("sku.capacity", format!("The capacity must be from 0 to {largest}.")));
    }
    Ok(())
}

fn complete_profile(world: &World, set: &mut Resource) -> ArmResult<()> {
    let mut profile = set.properties()["virtualMachineProfile"].clone();
    if profile["osProfile"]["computerNamePrefix"].is_null() {
        return Err(missing("virtualMachineProfile.osProfile.computerNamePrefix"));
    }
    if world.settings.short_linux_prefix && profile["osProfile"]["computerNamePrefix"].text().len() > 15 {
        return Err(ArmError::invalid_parameter("computerNamePrefix", "The computerNamePrefix is over 15 characters."));
    }
    if !profile["storageProfile"]["osDisk"]["name"].is_null() {
        return Err(ArmError::invalid_parameter("osDisk.name", "Parameter 'osDisk.name' is not allowed."));
    }
    let nics = &mut profile["networkProfile"]["networkInterfaceConfigurations"];
    profile::check_primary(nics, "networkInterfaceConfigurations")?;
    for nic in nics.items_at("") {
        let nic = &mut nic["properties"];
        profile::check_primary(&nic["ipConfigurations"], "ipConfigurations")?;
        nic.set_default("enableAcceleratedNetworking", false);
        nic.set_default("enableIPForwarding", false);
        nic.set_default("disableTcpStateTracking", false);
        nic["dnsSettings"].set_default("dnsServers", json!([]));
        for configuration in nic.items_at("/ipConfigurations") {
            if configuration["properties"]["subnet"].is_null() {
                return Err(missing("ipConfigurations.subnet"));
            }
            configuration["properties"].set_default("privateIPAddressVersion", "IPv4");
        }
        network::check_ip_versions(world, nic["ipConfigurations"].items())?;
    }
    let nics = nics.clone();
    let demand = Demand {
        location: set.location(),
        size: set.body["sku"]["name"].text(),
        zones: zones(&set.body),
        ultra_ssd: set.properties()["additionalCapabilities"]["ultraSSDEnabled"] == true,
        nics: nics.items().iter().map(|nic| &nic["properties"]).collect(),
    };
    profile::complete(world, &mut profile, &demand)?;
    for name in &world.settings.policy_extensions {
        let mut all = profile["extensionProfile"]["extensions"].items().to_vec();
        if all.iter().all(|extension| extension["name"] != *name) {
            all.push(
                json!({"name": name, "properties": {"publisher": "Policy", "type": name, "typeHandlerVersion": "1.0"}}),
            );
        }
        profile["extensionProfile"]["extensions"] = json!(all);
    }
    profile["extensionProfile"]["extensions"].items().iter().try_for_each(|it| extensions::check(&it["properties"]))?;
    set.body["properties"]["virtualMachineProfile"] = profile;
    Ok(())
}

fn check_change(before: &Resource, after: &Resource) -> ArmResult<()> {
    let (old, new) = (before.properties(), after.properties());
    check_unchanged(old, new, &["/platformFaultDomainCount"])?;
    check_unchanged(&old["virtualMachineProfile"], &new["virtualMachineProfile"], &profile::CREATE_TIME_ONLY)?;
    if old["singlePlacementGroup"] == false && new["singlePlacementGroup"] == true {
        return Err(ArmError::unchangeable("singlePlacementGroup"));
    }
    if !zones(&before.body).iter().all(|zone| zones(&after.body).contains(zone)) {
        return Err(ArmError::unchangeable("zones"));
    }
    Ok(())
}

fn check_model_count(world: &World, set: &Resource) -> ArmResult<()> {
    let made = world.members(set.id()).filter(|instance| !instance.hidden.is_attached);
    let in_use: HashSet<u64> = made.map(|instance| instance.hidden.model).collect();
    if in_use.len() < MOST_MODELS || (set.is_flexible() && !world.settings.flexible_model_limit) {
        return Ok(());
    }
    Err(ArmError::not_allowed(format!(
        "Virtual Machine Scale Set '{}' has reached its limit of {MOST_MODELS} models that may be referenced by its \
         VMs. Upgrade the VMs to the latest model before trying again.",
        set.body["name"].text()
    )))
}
