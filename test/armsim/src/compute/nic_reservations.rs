//! The hold that a request for a VM puts on its NICs. It ends when the VM starts, or else after three minutes.

use std::time::Instant;

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    route::Kind,
    world::{Resource, World},
};

const RESERVED_SECONDS: u32 = 180;

fn nics_of(vm: &Resource) -> impl Iterator<Item = &str> {
    vm.properties()["networkProfile"]["networkInterfaces"].items().iter().map(|nic| nic["id"].text())
}

/// Refuses a NIC that is reserved, unless it is so for `vm`.
pub fn check(world: &World, nic: &Resource, vm: Option<&str>) -> ArmResult<()> {
    let Some((holder, since)) = &nic.hidden.reserved_for else { return Ok(()) };
    if vm.is_some_and(|vm| vm.eq_ignore_ascii_case(holder))
        || since.elapsed() >= world.settings.scaled(RESERVED_SECONDS)
    {
        return Ok(());
    }
    let message = format!(
        "Nic(s) in request is reserved for another Virtual Machine for {RESERVED_SECONDS} seconds. Please provide \
         another nic(s) or retry after {RESERVED_SECONDS} seconds. Reserved VM: {holder}"
    );
    Err(ArmError::bad_request("NicReservedForAnotherVm", message))
}

/// Reserves those of a VM's NICs that nothing else holds.
pub fn reserve(world: &mut World, vm: &Resource) {
    for id in nics_of(vm) {
        let is_free =
            world.get(id).is_some_and(|nic| nic.kind == Kind::Nic && check(world, nic, Some(vm.id())).is_ok())
                && world.users(id).all(|(user, _)| user.id() == vm.id());
        if let Some(nic) = world.get_mut(id).filter(|_| is_free) {
            nic.hidden.reserved_for = Some((vm.id().into(), Instant::now()));
        }
    }
}

pub fn release(world: &mut World, vm: &Resource) {
    for id in nics_of(vm) {
        if let Some(nic) = world.get_mut(id) {
            nic.hidden.reserved_for = None;
        }
    }
}
