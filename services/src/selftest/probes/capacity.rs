//! Probes of what happens when Azure lacks capacity, and of reserved capacity.

use serde_json::json;

use super::{is_refused, undecided};
use crate::arm::{Class, Error, Method};
use crate::compute::{API_VERSION, LiveVm, NodeProfile, reservations};
use crate::machine::{MachineResources, MachineRole};
use crate::reconciler::Service;
use crate::selftest::lab::boot_data;
use crate::selftest::test_set::SetKind;
use crate::selftest::{Finding, Lab, Vms};

fn scarce_profile(lab: &Lab) -> Result<NodeProfile, Error> {
    let missing = || undecided("this needs a failed allocation; name a size that is sold out with --scarce-size");
    Ok(lab.profile(lab.environment.resolve(Vms::OneScarce).ok_or_else(missing)?.0, lab.environment.image.clone()))
}

/// An operation that Azure has forgotten gives no cause.
fn is_shortage(error: &Error) -> bool {
    error.class == Class::Capacity || !error.has_cause
}

fn require_shortage(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Ok(()) => Err(undecided("Azure had room for the --scarce-size")),
        Err(error) if is_shortage(&error) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn put_vm(lab: &Lab<'_>, machine: &MachineResources) -> Result<(), Error> {
    lab.outcome(lab.start_put(&machine.vm(Some(&boot_data(0)?))).await?).await
}

async fn failed_vm(lab: &Lab<'_>, name: &str) -> Result<MachineResources, Error> {
    let profile = scarce_profile(lab)?;
    let machine = MachineResources { profile, ..lab.machine(name, MachineRole::Worker) };
    lab.make_nics(&machine).await?;
    require_shortage(put_vm(lab, &machine).await)?;
    let made = machine.vm(None).read(&lab.arm).await?;
    made.map(|_| machine).ok_or_else(|| undecided("Azure refused the size at once, and left no VM"))
}

pub async fn failed_allocation_rolls_back(lab: &Lab<'_>) -> Finding {
    let profile = scarce_profile(lab)?;
    let mut set = lab.set("shortage", SetKind::Uniform);
    set.model.profile = profile;
    require_shortage(set.create(1).await)?;
    lab.comes_true(async || Ok(set.instance_ids().await?.is_empty())).await
}

pub async fn failed_vm_never_boots(lab: &Lab<'_>) -> Finding {
    let machine = failed_vm(lab, "stays-off").await?;
    let is_powered = async || match machine.vm(None).read(&lab.arm).await? {
        Some(vm) => Ok(LiveVm::of(&vm)?.to_instance("")?.is_powered()),
        None => Ok(false),
    };
    Ok(!lab.comes_true(is_powered).await?)
}

pub async fn failed_vm_takes_put_again(lab: &Lab<'_>) -> Finding {
    match put_vm(lab, &failed_vm(lab, "again").await?).await {
        Err(error) if is_shortage(&error) => Ok(true),
        outcome => Ok(!is_refused(outcome)?),
    }
}

pub async fn reservations_list_their_vms(lab: &Lab<'_>) -> Finding {
    let group = lab.scope.group.compute("capacityReservationGroups", "reserved");
    let unit = group.child("capacityReservations", "unit");
    let reserve = async |capacity: u32| {
        let body = lab.scope.place(json!({"sku": {"name": lab.environment.size.name, "capacity": capacity}}));
        lab.send(Method::PUT, &unit, API_VERSION, body).await
    };
    lab.send(Method::PUT, &group, API_VERSION, lab.scope.place(json!({}))).await?;
    reserve(1).await?;
    let mut machine = lab.machine("reserved", MachineRole::PoolInstance);
    machine.capacity_reservation = group.to_string();
    let is_listed = async || {
        let all = reservations::read(&lab.arm, &machine.capacity_reservation).await?;
        Ok(all.iter().any(|reservation| reservation.capacity == 1 && reservation.vms == [machine.name.as_str()]))
    };
    let finding = async { lab.make_machine(&machine).await.and(lab.comes_true(is_listed).await) }.await;
    // A unit is billed whether or not a VM uses it.
    reserve(0).await?;
    finding
}
