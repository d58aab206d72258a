//! The calls for the NIC and the VM of a placed instance.

use std::time::Duration;

use capvmss_api::azure::{Class, Error};
use capvmss_planner::pool::{Outcome, OwnedResource, PoolMachine, VmCall};

use super::World;
use super::azure::{Fault, RETRY_AFTER, SetModel, State, Vm, error, failed};

const PENDING: Outcome = Outcome::Pending(RETRY_AFTER);
/// How long a read of one VM can miss it.
const READ_LAG: Duration = Duration::from_secs(12);

impl World {
    /// `object` is the pool machine as the pass saw it. It comes back with the tokens that the call leaves.
    pub(super) fn call_vm(&mut self, id: &str, call: VmCall, object: &mut PoolMachine) -> Outcome {
        if let Err(error) = self.azure.read_error() {
            return Outcome::Failed { error, is_running: object.has_vm_operation, is_about_vm: true };
        }
        self.azure.polls += u32::from(object.has_vm_operation);
        let outcome = match call {
            VmCall::Read => Ok(self.read_vm(id).map_or(Outcome::NotFound, |vm| self.found(vm))),
            VmCall::Follow => Ok(self.follow(id, object)),
            VmCall::Create => self.create(id, object),
            VmCall::AddExtensions | VmCall::UpdateTags => self.update(id, call),
            VmCall::Delete | VmCall::DeleteRemains => self.delete(id, call, object),
        };
        object.has_operation = outcome == Ok(PENDING) || object.has_vm_operation;
        outcome.unwrap_or_else(failed)
    }

    pub(super) fn read_vm(&self, id: &str) -> Option<&Vm> {
        self.azure.vm(id).filter(|vm| vm.listed_from.min(vm.created + READ_LAG) <= self.now && !self.azure.hides_vms())
    }

    fn found(&self, vm: &Vm) -> Outcome {
        Outcome::Found(Box::new(self.instance(vm)))
    }

    fn follow(&self, id: &str, object: &mut PoolMachine) -> Outcome {
        if let Some(vm) = self.azure.vm(id).filter(|_| object.has_vm_operation) {
            if self.now < vm.busy_until {
                return PENDING;
            }
            if vm.state == State::Unallocated {
                object.has_vm_operation = false;
                return failed(error(Class::Capacity, "ZonalAllocationFailed"));
            }
        }
        object.has_vm_operation = false;
        match self.read_vm(id) {
            Some(vm) if [State::Creating, State::Deleting].contains(&vm.state) => PENDING,
            vm => vm.map_or(Outcome::NotFound, |vm| self.found(vm)),
        }
    }

    fn create(&mut self, id: &str, object: &mut PoolMachine) -> Result<Outcome, Error> {
        if !self.azure.nics.contains_key(id) {
            return self.send(|world| _ = world.azure.nics.insert(id.to_owned(), world.now)).map(|()| PENDING);
        }
        if self.read_vm(id).is_some() {
            return Ok(self.follow(id, object));
        }
        let (offering, revision) = (object.launch().unwrap().offering.clone(), object.revision.clone().unwrap());
        let needs_quota = self.azure.vm(id).is_none() && !self.azure.has_free_unit(&offering);
        if let Some(error) = self.azure.quota_error(needs_quota.into()) {
            return Err(error);
        }
        self.send(|world| {
            // The same request again makes no second VM.
            if world.azure.vm(id).is_none() {
                let is_sold_out = !world.azure.has_in_stock(&offering);
                let model = SetModel { revision, size: offering.size, join_token: world.join_token };
                let vm = world.make_vm(id.to_owned(), model, offering.zone);
                (vm.priority, vm.is_reserved) = (offering.priority, offering.reservation.is_some());
                vm.state = if is_sold_out { State::Unallocated } else { State::Creating };
            }
        })?;
        object.has_vm_operation = true;
        Ok(PENDING)
    }

    fn update(&mut self, id: &str, call: VmCall) -> Result<Outcome, Error> {
        let index = self.azure.vms.iter().position(|vm| vm.id == id).ok_or(error(Class::NotFound, "NotFound"))?;
        let (vm, tags) = (&self.azure.vms[index], self.spec.tags.clone());
        let wants_extensions = self.spec.model().unwrap().has_extensions;
        if vm.has_extensions == wants_extensions && (call == VmCall::AddExtensions || vm.tags == tags) {
            return Ok(Outcome::Done);
        }
        self.send(|world| {
            let vm = &mut world.azure.vms[index];
            vm.has_extensions = wants_extensions;
            if call == VmCall::UpdateTags {
                vm.tags = tags;
            }
        })?;
        Ok(PENDING)
    }

    fn delete(&mut self, id: &str, call: VmCall, object: &mut PoolMachine) -> Result<Outcome, Error> {
        let is_known = |_: &&Vm| call == VmCall::Delete && (object.has_vm_operation || self.read_vm(id).is_some());
        match self.azure.vm(id).filter(is_known).map(|vm| vm.state) {
            Some(State::Deleting) => return Ok(PENDING),
            Some(_) if self.azure.fault == Some(Fault::Deletes) => return Err(error(Class::Forbidden, "ScopeLocked")),
            Some(_) => {
                self.judge_vm_deletion(id);
                self.send(|world| world.start_deleting(id))?;
                object.has_vm_operation = true;
                return Ok(PENDING);
            }
            None => object.has_vm_operation = false,
        }
        if self.azure.vm(id).is_some() {
            return Err(error(Class::Conflict, "NicInUse"));
        }
        if self.azure.nics.contains_key(id) {
            self.send(|world| _ = world.azure.nics.remove(id))?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn owned(&self) -> Result<Vec<OwnedResource>, Error> {
        let resource = |name: String, is_vm, created| OwnedResource { id: name.clone(), name, is_vm, created };
        let vms = self.azure.vms.iter().map(|vm| resource(vm.id.clone(), true, Some(vm.created)));
        let nics = self.azure.nics.iter().filter(|(id, _)| self.azure.vm(id).is_none());
        let nics = nics.map(|(id, created)| resource(format!("{id}-nic"), false, Some(*created)));
        self.azure.read_error().map(|()| vms.chain(nics).filter(|_| !self.azure.hides_vms()).collect())
    }

    pub(super) fn sweep(&mut self, resources: &[OwnedResource]) -> Outcome {
        for resource in resources {
            let id = resource.name.trim_end_matches("-nic");
            self.judge_sweep(id, resource.is_vm);
            let sent = self.send(|world| match resource.is_vm {
                true => world.start_deleting(id),
                false => _ = world.azure.nics.remove(id),
            });
            if let Err(error) = sent {
                return failed(error);
            }
        }
        Outcome::Done
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut Self)) -> Result<(), Error> {
        if let Some(Fault::Writes(class)) = self.azure.fault {
            return Err(error(class, "WriteFailed"));
        }
        write(self);
        if self.azure.fault == Some(Fault::LostReplies) { Err(error(Class::Transient, "Timeout")) } else { Ok(()) }
    }
}
