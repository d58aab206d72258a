//! VMs that a client makes itself and puts in a Flexible scale set.

use super::{check_not_deleting, zones};
use crate::{
    error::{ArmError, ArmResult},
    route::{Kind, id_prefix, is_within},
    world::{Resource, World},
};

/// Checks that a new VM may join the scale set that it names.
pub fn check_joining(world: &World, vm: &Resource) -> ArmResult<()> {
    let Some(id) = vm.scale_set() else { return Ok(()) };
    let set = world.get(id).filter(|set| set.kind == Kind::ScaleSet).ok_or_else(|| ArmError::not_found(id))?;
    check_not_deleting(set)?;
    let offered = zones(&set.body);
    let zone_fits = zones(&vm.body).first().map_or(offered.is_empty(), |zone| offered.contains(zone));
    let obstacles = [
        (!set.is_flexible(), "its orchestration mode is not Flexible"),
        (!is_within(id, id_prefix(vm.id(), 4)), "it is in another resource group"),
        (set.properties()["singlePlacementGroup"] == true, "it has a single placement group"),
        (!zone_fits, &format!("the VM's zone must be one of the set's, which are [{}]", offered.join(", "))),
    ];
    match obstacles.iter().find(|(applies, _)| *applies) {
        Some((_, why)) => {
            Err(ArmError::invalid_parameter("virtualMachineScaleSet", format!("The VM cannot join {id}: {why}.")))
        }
        None => Ok(()),
    }
}

/// A scale set deletes only the VMs that it made itself.
pub fn check_none_attached(world: &World, set: &Resource) -> ArmResult<()> {
    if world.members(set.id()).any(|vm| vm.hidden.is_attached) {
        return Err(ArmError::not_allowed(
            "Deletion of Virtual Machine Scale Set is not allowed as it contains one or more VMs. Please delete or \
             detach the VM(s) before deleting the Virtual Machine Scale Set.",
        ));
    }
    Ok(())
}
