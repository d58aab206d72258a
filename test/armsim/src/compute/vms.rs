//! Single virtual machines.

use serde_json::json;

use super::{
    BOOT_SECONDS, UPDATE_SECONDS, accept, availability_sets, check_unchanged, disks, merged,
    profile::{self, Demand},
    security, zones,
};
use crate::{
    error::{ArmError, ArmResult},
    json::{Json, guid, now},
    message::{Reply, Request},
    route::{Address, Kind},
    world::{Power, Resource, World},
};

const CREATE_TIME_ONLY: [&str; 5] = [
    "/availabilitySet",
    "/osProfile/customData",
    "/osProfile/linuxConfiguration/ssh",
    "/storageProfile/imageReference",
    "/storageProfile/osDisk/name",
];

pub fn write(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let (mut vm, existing) = merged(world, request, address, "VirtualMachine")?;
    if vm.scale_set().map(str::to_ascii_lowercase)
        != existing.as_ref().and_then(Resource::scale_set).map(str::to_ascii_lowercase)
    {
        return Err(ArmError::not_simulated("attaching a VM to a scale set, or detaching it"));
    }
    complete(world, &mut vm)?;
    if let Some(existing) = &existing {
        check_unchanged(&existing.body, &vm.body, &["/zones"])?;
        check_unchanged(existing.properties(), vm.properties(), &profile::CREATE_TIME_ONLY)?;
        check_unchanged(existing.properties(), vm.properties(), &CREATE_TIME_ONLY)?;
    }
    let reply = accept(world, &mut vm, existing.as_ref());
    disks::attach(world, &vm, existing.as_ref());
    if existing.is_none() {
        world.welcome_vm(vm.id());
    }
    let seconds = if vm.hidden.power == Power::NeverStarted { BOOT_SECONDS } else { UPDATE_SECONDS };
    let id = vm.id().to_owned();
    Ok(world.begin(request, &vm, seconds, reply, move |world, failure| {
        // An update does not overtake a creation that is still running.
        let may_start = !world.operations.is_running_on(&id);
        let failure = failure.or_else(|| may_start.then(|| world.start_vm(&id).err()).flatten());
        world.conclude(&id, failure.as_ref());
        failure
    }))
}

fn complete(world: &World, vm: &mut Resource) -> ArmResult<()> {
    if zones(&vm.body).len() > 1 {
        return Err(ArmError::invalid_parameter("zones", "A VM can be in one zone only."));
    }
    let nics = &vm.properties()["networkProfile"]["networkInterfaces"];
    profile::check_primary(nics, "networkProfile.networkInterfaces")?;
    let mut nic_properties = vec![];
    for id in nics.items().iter().map(|nic| nic["id"].text()) {
        let nic = world.get(id).filter(|nic| nic.kind == Kind::Nic).ok_or_else(|| ArmError::not_found(id))?;
        if let Some((user, _)) = world.users(id).find(|(user, _)| user.id() != vm.id()) {
            return Err(ArmError::bad_request("NicInUse", format!("{id} is used by existing resource {}.", user.id())));
        }
        nic_properties.push(nic.properties());
    }
    availability_sets::check_member(world, vm)?;
    world.check_references(vm)?;

    let mut properties = vm.properties().clone();
    let demand = Demand {
        location: vm.location(),
        size: vm.properties()["hardwareProfile"]["vmSize"].text(),
        zones: zones(&vm.body),
        ultra_ssd: properties["additionalCapabilities"]["ultraSSDEnabled"] == true,
        nics: nic_properties,
    };
    properties["osProfile"].set_default("computerName", vm.body["name"].clone());
    profile::complete(world, &mut properties, &demand)?;
    security::check_confidential_size(&properties, &profile::find_size(world, &demand)?)?;
    properties.set_default("vmId", guid());
    properties.set_default("timeCreated", json!(now()));
    vm.body["properties"] = properties;
    disks::complete(world, vm)
}

/// Removes a VM with the disks and NICs that go with it, or an instance, which has none of its own.
pub fn remove(world: &mut World, id: &str) {
    let Some(vm) = world.get(id).cloned() else { return };
    world.remove(id);
    if vm.kind == Kind::Instance {
        return;
    }
    disks::release(world, &vm);
    for nic in vm.properties()["networkProfile"]["networkInterfaces"].items() {
        if nic["properties"]["deleteOption"] == "Delete" {
            world.remove(nic["id"].text());
        }
    }
}
