//! A small life of each kind of pool and of a machine. After each step, Azure must show what the provider relies on.

use capvmss_api::DataDisk;
use capvmss_api::azure::Instance;

use super::Vms;
use super::lab::{Lab, boot_data};
use super::test_set::{SetKind, TestSet};
use crate::arm::Error;
use crate::compute::scalesets::Change;
use crate::compute::{LiveVm, REVISION_TAG, boot_log};
use crate::machine::{MachineResources, MachineRole};
use crate::reconciler::Service;
use crate::resources::deployments::Deployment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Uniform,
    Flexible,
    Placed,
    Machine,
}

/// Is told the name of each step as it begins. The one before it has then passed.
pub type Step<'a> = &'a dyn Fn(&'static str);

impl Life {
    pub const ALL: [Self; 4] = [Self::Uniform, Self::Flexible, Self::Placed, Self::Machine];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Flexible => "flexible",
            Self::Placed => "placed",
            Self::Machine => "machine",
        }
    }

    pub fn vms(self) -> Vms {
        Vms::Ordinary(2)
    }

    /// An error belongs to the last step that began.
    pub async fn run(self, lab: &Lab<'_>, step: Step<'_>) -> Result<(), Error> {
        match self {
            Self::Uniform => scale_set(lab.set(self.name(), SetKind::Uniform), lab, step).await,
            Self::Flexible => scale_set(lab.set(self.name(), SetKind::Flexible), lab, step).await,
            Self::Placed => placed(lab.set(self.name(), SetKind::Placed), lab, step).await,
            Self::Machine => machine(lab, step).await,
        }
    }
}

async fn scale_set(mut set: TestSet<'_>, lab: &Lab<'_>, step: Step<'_>) -> Result<(), Error> {
    step("create");
    set.model.zones.clone_from(&lab.environment.size.zones);
    set.create(1).await?;
    let first = running(lab, &set, 1).await?;

    step("renew the join token");
    set.renew_join_token().await?;

    step("change the model");
    set.model.revision = "second".to_owned();
    set.model.profile.vm.data_disks = vec![data_disk()];
    set.send_model().await?;
    let listing = set.list().await?;
    require(listing.set.revision.as_deref() == Some("second"), "the set does not show the new revision")?;
    require(listing.set.capacity == 1, "a new model has changed the set's capacity")?;

    step("grow");
    set.grow(2).await?;
    running(lab, &set, 2).await?;

    step("delete the old instance");
    set.delete_instances(&Vec::from_iter(first.iter().map(|instance| instance.id.clone()))).await?;
    let left = running(lab, &set, 1).await?;
    require(left.iter().all(|it| first.iter().all(|old| old.vm_id != it.vm_id)), "the old instance is still listed")?;
    let model = set.list().await?.set.model;
    let is_like_model = |it: &Instance| {
        model.as_ref().is_some_and(|model| {
            (model.size, model.image, model.data_disks) == (it.hardware.size, it.hardware.image, it.hardware.data_disks)
        })
    };
    require(left.iter().all(is_like_model), "a new instance reads as different from its set's model")?;

    step("delete");
    set.delete().await
}

async fn placed(mut set: TestSet<'_>, lab: &Lab<'_>, step: Step<'_>) -> Result<(), Error> {
    step("create");
    set.model.zones.clone_from(&lab.environment.size.zones);
    set.create(0).await?;

    step("launch a VM");
    let first = member(lab, &set);
    lab.make_machine(&first).await?;
    running(lab, &set, 1).await?;

    step("launch one of a new revision");
    set.model.revision = "second".to_owned();
    set.change(Change::RevisionTag(&set.model)).await?;
    let second = member(lab, &set);
    lab.make_machine(&second).await?;
    let both = running(lab, &set, 2).await?;
    require(both.iter().all(|it| it.revision.is_some() && it.has_our_owner_tag), "the listing lacks the VMs' tags")?;

    step("delete the old VM");
    lab.delete_machine(&first).await?;
    running(lab, &set, 1).await?;

    step("delete");
    lab.delete_machine(&second).await?;
    set.delete().await
}

async fn machine(lab: &Lab<'_>, step: Step<'_>) -> Result<(), Error> {
    step("create");
    let mut machine = lab.machine("machine", MachineRole::Worker);
    machine.zone = lab.environment.size.zones.first().cloned();
    machine.profile.vm.data_disks = vec![data_disk()];
    lab.make_machine(&machine).await?;
    let vm = LiveVm::of(&lab.make(&machine.vm(None)).await?)?;
    require(vm.trouble().is_none(), "the VM does not run")?;
    require(machine.vm(None).own_disks(&vm).len() == 2, "the VM's disks have other names than were asked for")?;

    step("read the boot log");
    boot_log::read(&lab.arm, &machine.vm(None).id()).await?;

    step("create by a deployment");
    let (deployed, bootstrap) = (lab.machine("deployed", MachineRole::Worker), boot_data(0)?);
    let deployment = Deployment { machine: &deployed, bootstrap: Some(&bootstrap) };
    lab.finish(async || deployment.run(&lab.reconciler()).await).await?;
    require(deployed.vm(None).read(&lab.arm).await?.is_some(), "the deployment has made no VM")?;

    step("delete");
    lab.remove(&deployment).await?;
    lab.delete_machine(&deployed).await?;
    lab.delete_machine(&machine).await
}

/// A VM that we make for a Flexible set.
pub(super) fn member(lab: &Lab, set: &TestSet) -> MachineResources {
    let mut machine = lab.machine(&set.service().new_instance_id(false), MachineRole::PoolInstance);
    machine.scope.tags = machine.scope.tags.with(REVISION_TAG, &set.model.revision);
    (machine.scale_set, machine.zone) = (set.id().to_string(), set.model.zones.first().cloned());
    machine
}

pub(super) fn data_disk() -> DataDisk {
    DataDisk { name_suffix: "data".to_owned(), disk_size_gb: 4, lun: Some(0), ..DataDisk::default() }
}

/// The set's instances, once so many run and its capacity agrees.
async fn running(lab: &Lab<'_>, set: &TestSet<'_>, count: u32) -> Result<Vec<Instance>, Error> {
    let mut instances = Vec::new();
    let agrees = lab.comes_true(async || {
        let listing = set.list().await?;
        instances = listing.instances;
        let all_run =
            instances.iter().all(|it| it.vm_id.is_some() && it.created.is_some() && it.power_state == "running");
        Ok(all_run && instances.len() == count as usize && listing.set.capacity == count)
    });
    require(agrees.await?, &format!("the set does not show a capacity of {count} with as many running instances"))?;
    Ok(instances)
}

fn require(holds: bool, otherwise: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::unexpected(otherwise)) }
}
