//! Capacity reservation groups. VMs can refer to one, but it holds no reservations and sets no stock aside.

use serde_json::{Value, json};

use super::{check_unchanged, profile::Demand, render, zones};
use crate::{
    arm::{check_envelope, check_name},
    error::{ArmError, ArmResult},
    json::Json,
    message::{Reply, Request},
    route::{Address, Kind},
    schema,
    world::{Resource, World},
};

pub fn put(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let existing = world.get(&address.id);
    let mut body = schema::COMPUTE.read(request, "CapacityReservationGroup")?;
    check_name(&address.name, 64)?;
    check_envelope(&mut body, existing)?;
    existing.map_or(Ok(()), |existing| check_unchanged(&existing.body, &body, &["/zones"]))?;
    body.set_default("properties", json!({}));
    let group = Resource::new(Kind::ReservationGroup, existing.map_or(&address.id, Resource::id), body);
    let reply = Reply::written(existing.is_none(), render(world, &group, false));
    world.store(group);
    Ok(reply)
}

pub fn delete(world: &mut World, address: &Address) -> ArmResult<Reply> {
    if let Some((user, _)) = world.users(&address.id).next() {
        let message = format!("Capacity reservation group '{}' is associated with {}.", address.name, user.id());
        return Err(ArmError::not_allowed(message));
    }
    world.remove(&address.id);
    Ok(Reply::empty(200))
}

pub fn check_use(world: &World, profile: &Value, demand: &Demand) -> ArmResult<()> {
    let Some(id) = profile["capacityReservation"]["capacityReservationGroup"]["id"].as_str() else { return Ok(()) };
    let group = world.get(id).filter(|it| it.kind == Kind::ReservationGroup).ok_or_else(|| ArmError::not_found(id))?;
    let offered = zones(&group.body);
    let zones_fit = offered.is_empty() == demand.zones.is_empty() && demand.zones.iter().all(|it| offered.contains(it));
    let obstacles = [
        (!zones_fit, "in other zones than its own"),
        (profile["priority"] == "Spot", "with Spot priority"),
        (profile["availabilitySet"].is_object(), "in an availability set"),
    ];
    match obstacles.iter().find(|(applies, _)| *applies) {
        Some((_, how)) => Err(ArmError::not_allowed(format!("Capacity reservation group {id} cannot be used {how}."))),
        None => Ok(()),
    }
}
