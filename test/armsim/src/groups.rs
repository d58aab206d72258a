//! Resource groups.

use crate::{
    arm::{check_envelope, check_name},
    error::{ArmError, ArmResult},
    message::{Reply, Request},
    route::{Kind, is_within, last_segment},
    schema,
    world::{Resource, World},
};

const DELETE_SECONDS: u32 = 40;

/// Checks that the group exists, and that it takes this request.
pub fn enter<'a>(world: &'a World, request: &Request, id: &str) -> ArmResult<&'a Resource> {
    let name = last_segment(id);
    let group = world.get(id).ok_or_else(|| {
        ArmError::new(404, "ResourceGroupNotFound", format!("Resource group '{name}' could not be found."))
    })?;
    if group.is_deleting() && !matches!(request.method.as_str(), "GET" | "DELETE") {
        let message = format!("The resource group '{name}' is being deleted and cannot perform this operation.");
        return Err(ArmError::new(409, "ResourceGroupBeingDeleted", message));
    }
    Ok(group)
}

pub fn serve(world: &mut World, request: &Request, id: &str) -> ArmResult<Reply> {
    match request.method.as_str() {
        "GET" => Ok(Reply::ok(enter(world, request, id)?.body.clone())),
        "PUT" => put(world, request, id),
        "DELETE" => delete(world, request, id),
        _ => Err(request.unsupported()),
    }
}

fn put(world: &mut World, request: &Request, id: &str) -> ArmResult<Reply> {
    let existing = world.get(id).map(|_| enter(world, request, id)).transpose()?;
    let mut body = schema::RESOURCES.read(request, "ResourceGroup")?;
    check_name(&last_segment(id).replace(['(', ')'], "x"), 90)?;
    check_envelope(&mut body, existing)
        .map_err(|error| ArmError { code: error.code.replace("ForResourceType", "ForResourceGroup"), ..error })?;
    let mut group = Resource::new(Kind::Group, existing.map_or(id, Resource::id), body);
    group.set_state("Succeeded");
    let reply = Reply::written(existing.is_none(), group.body.clone());
    world.store(group);
    Ok(reply)
}

fn delete(world: &mut World, request: &Request, id: &str) -> ArmResult<Reply> {
    let group = enter(world, request, id)?.clone();
    let outside_use = world
        .all()
        .filter(|user| !is_within(user.id(), id))
        .flat_map(|user| &user.references)
        .find(|reference| is_within(&reference.target, id));
    if let Some(reference) = outside_use {
        let message = format!("{} could not be deleted: it is in use by {}.", reference.target, reference.holder);
        let blocked = ArmError::new(409, "ResourceGroupDeletionBlocked", message);
        return Ok(world.begin(request, &group, DELETE_SECONDS, Reply::empty(202), |_, _| Some(blocked)));
    }
    Ok(world.begin_delete(request, &group, DELETE_SECONDS, World::remove))
}
