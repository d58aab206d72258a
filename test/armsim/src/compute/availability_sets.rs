//! Availability sets. Azure writes and deletes them at once, with no operation.

use serde_json::{Value, json};

use super::{check_unchanged, render, zones};
use crate::{
    arm::{check_envelope, check_name},
    error::{ArmError, ArmResult},
    json::Json,
    message::{Reply, Request},
    route::{Address, Kind, id_prefix, is_within},
    schema::{self, missing},
    world::{Resource, World},
};

const MOST_UPDATE_DOMAINS: u64 = 20;
const MOST_FAULT_DOMAINS: u64 = 3;

pub fn put(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let existing = world.get(&address.id);
    let mut body = schema::COMPUTE.read(request, "AvailabilitySet")?;
    check_name(&address.name, 80)?;
    check_envelope(&mut body, existing)?;
    body["sku"].set_default("name", "Classic");
    if !matches!(body["sku"]["name"].text(), "Aligned" | "Classic") {
        return Err(ArmError::invalid_parameter("sku.name", "The SKU must be Aligned or Classic."));
    }
    body["properties"].set_default("platformUpdateDomainCount", 5);
    let fault_domains = world.catalogue.most_fault_domains(body["location"].text(), body["sku"]["name"].text());
    for (field, most) in [
        ("platformFaultDomainCount", fault_domains.unwrap_or(MOST_FAULT_DOMAINS)),
        ("platformUpdateDomainCount", MOST_UPDATE_DOMAINS),
    ] {
        if !(1..=most).contains(&body["properties"][field].as_u64().ok_or_else(|| missing(field))?) {
            return Err(ArmError::invalid_parameter(field, format!("The {field} must fall in the range 1 to {most}.")));
        }
    }
    if let Some(existing) = existing {
        let counts = ["/platformFaultDomainCount", "/platformUpdateDomainCount"];
        check_unchanged(existing.properties(), &body["properties"], &counts)?;
    }
    let set = Resource::new(Kind::AvailabilitySet, existing.map_or(&address.id, Resource::id), body);
    world.check_references(&set)?;
    let reply = Reply::ok(render(world, &set, false));
    world.store(set);
    Ok(reply)
}

pub fn delete(world: &mut World, address: &Address) -> ArmResult<Reply> {
    if world.users(&address.id).next().is_some() {
        return Err(ArmError::not_allowed(format!(
            "Availability Set '{}' cannot be deleted. Before deleting an Availability Set please ensure that it does \
             not contain any VM.",
            address.name
        )));
    }
    world.remove(&address.id);
    Ok(Reply::empty(200))
}

/// The references to whatever is in an availability set or capacity reservation group.
pub fn occupants(world: &World, id: &str) -> Value {
    let vms = world.users(id).filter(|(user, _)| user.kind != Kind::ScaleSet);
    vms.map(|(user, _)| json!({"id": user.id()})).collect()
}

pub fn check_member(world: &World, vm: &Resource) -> ArmResult<()> {
    let Some(id) = vm.properties()["availabilitySet"]["id"].as_str() else { return Ok(()) };
    let set = world.get(id).filter(|set| set.kind == Kind::AvailabilitySet).ok_or_else(|| ArmError::not_found(id))?;
    let obstacles = [
        (!is_within(id, id_prefix(vm.id(), 4)), "is in another resource group"),
        (set.body["sku"]["name"] != "Aligned", "has managed disks, and the set's SKU is not Aligned"),
        (!zones(&vm.body).is_empty(), "is in an availability zone"),
        (vm.body["extendedLocation"].is_object(), "is in an edge zone"),
        (vm.scale_set().is_some(), "is in a scale set"),
        (vm.properties()["priority"] == "Spot", "is a Spot VM"),
    ];
    match obstacles.iter().find(|(applies, _)| *applies) {
        Some((_, why)) => Err(ArmError::not_allowed(format!("The VM cannot be in availability set {id}: it {why}."))),
        None => Ok(()),
    }
}
