//! The scale set and its VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use capvmss_api::Replacing;
use capvmss_api::azure::{Class, Error, Hardware, Instance, Operation, ScaleSet};
use capvmss_api::market::{Offering, Priority, Reservation};
use capvmss_planner::backoff::between;
use capvmss_planner::pool::{Kind, Outcome, SetWrite};
use jiff::Timestamp;

use super::{BIGGER, BROKEN, SIZES, World};

pub const RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_MODELS: usize = 10;

#[derive(Default)]
pub struct Azure {
    pub set: Option<Set>,
    pub vms: Vec<Vm>,
    /// Those of placed instances, by instance ID, with the time at which each was made.
    pub nics: BTreeMap<String, Timestamp>,
    /// VMs that others have attached to the set, and whether its capacity counts them.
    pub attached: u32,
    pub counts_attached: bool,
    pub reuses_ids: bool,
    /// New VMs are missing from reads for a while, a listing may skip a VM, and the capacity is slow to fall.
    pub reads_lag: bool,
    pub fault: Option<Fault>,
    /// A wrong answer to every read, until this time.
    pub lie: Option<(Lie, Timestamp)>,
    /// The first and the last of the latest listings, if they have all hidden the VMs.
    pub hidden: Option<(Timestamp, Timestamp)>,
    /// How many VMs fit the subnet.
    pub addresses: Option<u32>,
    pub sold_out: Vec<&'static str>,
    /// Single offerings that are sold out.
    pub shortages: Vec<Offering>,
    /// The reservations of the group [`super::GROUP`]: a size, a zone and so many units.
    pub reserved: Vec<(&'static str, Option<&'static str>, u32)>,
    /// How many VMs the subscription may have.
    pub quota: Option<u32>,
    pub deletes_stick: bool,
    /// The role assignments, each a principal and a role.
    pub grants: BTreeSet<(String, String)>,
    pub role_calls: u32,
    pub lookups: u32,
    pub made: u32,
    pub removed: u32,
    pub listings: u32,
    /// Of operations on the set and on placed VMs.
    pub polls: u32,
    /// The instances that were read alone.
    pub single_reads: Vec<String>,
}

/// How calls fail, until it is taken away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Reads(Class),
    /// The read of this instance alone fails.
    ReadOf(u32),
    Writes(Class),
    /// Each write takes effect, and its reply is lost.
    LostReplies,
    Deletes,
    Models,
    /// A policy undoes each change of the set's tags and zones, and keeps a size that it has set.
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lie {
    NoGroup,
    NoInstances,
    AllStopped,
}

#[derive(Clone, Debug, Default)]
pub struct Set {
    pub model: SetModel,
    pub etag: u32,
    pub replacing: Replacing,
    pub tags: String,
    pub lacks_zone: bool,
    pub principal: Option<String>,
    pub busy_until: Timestamp,
    pub is_deleting: bool,
    /// A capacity that reads still show, and until when.
    pub stale_capacity: Option<(u32, Timestamp)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetModel {
    pub revision: String,
    pub size: String,
    pub join_token: u32,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub id: String,
    pub vm_id: String,
    /// What it was made from, or brought to.
    pub model: SetModel,
    pub zone: Option<String>,
    pub created: Timestamp,
    pub state: State,
    /// When its creation or deletion ends.
    pub busy_until: Timestamp,
    pub listed_from: Timestamp,
    pub joins_at: Timestamp,
    /// `None` until it has joined, and then whether its Node is ready.
    pub node: Option<bool>,
    /// Since when its Machine has been deleted.
    pub leaving_since: Option<Timestamp>,
    pub has_volumes: bool,
    /// How often a volume has been attached, and when the last attach ends.
    pub attaches: (u32, Timestamp),
    /// The rest is only for a placed VM.
    pub priority: Priority,
    pub is_reserved: bool,
    pub has_extensions: bool,
    pub tags: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Creating,
    /// Azure has found no host for it.
    Unallocated,
    Running,
    Failed,
    Stopped,
    /// A spot VM that is deallocated.
    Evicted,
    Deleting,
}

/// What a resume token stands for.
#[derive(Clone, Debug)]
pub struct Token {
    pub operation: Operation,
    pub started: Timestamp,
    pub ends: Timestamp,
    /// The VMs that it deletes.
    pub vm_ids: Vec<String>,
    pub error: Option<Error>,
}

pub fn error(class: Class, code: &str) -> Error {
    Error::new(class, code, "as the test has arranged")
}

pub fn failed(error: Error) -> Outcome {
    Outcome::Failed { error, is_running: false, is_about_vm: true }
}

pub fn hardware(size: &str) -> Hardware {
    Hardware {
        size: size.bytes().fold(0, |hash: u64, byte| hash.rotate_left(5) ^ u64::from(byte)),
        ..Hardware::default()
    }
}

impl Vm {
    pub fn offering(&self) -> Offering {
        Offering {
            size: self.model.size.clone(),
            zone: self.zone.clone(),
            priority: if self.state == State::Evicted { Priority::Spot } else { self.priority },
            reservation: self.is_reserved.then(|| super::GROUP.to_owned()),
        }
    }
}

impl Azure {
    pub fn reservations(&self) -> Vec<Reservation> {
        let reservation = |(size, zone, capacity): &(&str, Option<&str>, u32)| {
            let on_it =
                self.vms.iter().filter(|vm| vm.is_reserved && vm.model.size == *size && vm.zone.as_deref() == *zone);
            let vms = on_it.map(|vm| vm.id.clone()).collect();
            Reservation { size: (*size).into(), zone: zone.map(Into::into), capacity: *capacity, vms, claimed: 0 }
        };
        self.reserved.iter().map(reservation).collect()
    }

    pub fn has_free_unit(&self, offering: &Offering) -> bool {
        let is_free = |it: &Reservation| {
            it.size == offering.size && it.zone == offering.zone && (it.vms.len() as u32) < it.capacity
        };
        offering.reservation.is_some() && self.reservations().iter().any(is_free)
    }

    pub fn has_in_stock(&self, offering: &Offering) -> bool {
        let is_short = self.shortages.contains(&Offering { reservation: None, ..offering.clone() });
        self.has_free_unit(offering) || !(is_short || self.sold_out.contains(&offering.size.as_str()))
    }

    pub fn live(&self) -> impl Iterator<Item = &Vm> {
        self.vms.iter().filter(|vm| vm.state != State::Deleting)
    }

    pub fn live_count(&self) -> u32 {
        self.live().count() as u32
    }

    pub fn vm(&self, id: &str) -> Option<&Vm> {
        self.vms.iter().find(|vm| vm.id == id)
    }

    pub fn hides_vms(&self) -> bool {
        matches!(self.lie, Some((Lie::NoGroup | Lie::NoInstances, _)))
    }

    pub fn attached_in_capacity(&self) -> u32 {
        if self.counts_attached { self.attached } else { 0 }
    }

    pub fn read_error(&self) -> Result<(), Error> {
        if let Some(Fault::Reads(class)) = self.fault { Err(error(class, "ReadFailed")) } else { Ok(()) }
    }

    pub fn quota_error(&self, more: u32) -> Option<Error> {
        let is_over = self.quota.is_some_and(|limit| more > 0 && self.vms.len() as u32 + more > limit);
        is_over
            .then(|| Error::new(Class::Quota, "OperationNotAllowed", "exceeding approved Total Regional Cores quota"))
    }
}

impl World {
    /// The model that the spec asks for.
    pub fn desired_model(&self) -> Option<SetModel> {
        let revision = self.spec.revision()?.to_owned();
        Some(SetModel { size: SIZES[usize::from(revision == BIGGER)].into(), revision, join_token: self.join_token })
    }

    pub(super) fn tick_azure(&mut self) {
        let (now, azure) = (self.now, &mut self.azure);
        let before = azure.vms.len();
        azure.lie.take_if(|(_, until)| *until <= now);
        azure.vms.retain(|vm| vm.state != State::Deleting || now < vm.busy_until || azure.deletes_stick);
        azure.removed += (before - azure.vms.len()) as u32;
        azure.set.take_if(|set| set.is_deleting && set.busy_until <= now && azure.vms.is_empty());
        for vm in &mut azure.vms {
            if self.capi.pool_machines.get(&vm.id).is_some_and(|object| object.is_leaving()) {
                vm.leaving_since.get_or_insert(now);
            }
            if vm.state == State::Creating && vm.busy_until <= now {
                vm.state = State::Running;
            }
            if vm.state == State::Running && vm.node.is_none() && vm.joins_at <= now && vm.model.revision != BROKEN {
                vm.node = Some(true);
            }
        }
    }

    pub(super) fn make_vm(&mut self, id: String, model: SetModel, zone: Option<String>) -> &mut Vm {
        let listed_from = if self.azure.reads_lag { self.soon(0..45) } else { self.now };
        let vm = Vm {
            id,
            vm_id: format!("{:08x}-vm", self.azure.made),
            model,
            zone,
            created: self.now,
            state: State::Creating,
            busy_until: self.soon(20..40),
            listed_from,
            joins_at: self.soon(60..90),
            node: None,
            leaving_since: None,
            has_volumes: false,
            attaches: Default::default(),
            priority: Priority::Regular,
            is_reserved: false,
            has_extensions: false,
            tags: self.spec.tags.clone(),
        };
        self.azure.made += 1;
        self.azure.vms.push_mut(vm)
    }

    pub fn autoscaler_adds(&mut self, count: u32) {
        self.autoscalers_size += count;
        self.grow_to(self.azure.live_count() + count);
    }

    /// Makes instances from the set's model until it has so many. Returns whether Azure had the capacity.
    pub fn grow_to(&mut self, count: u32) -> bool {
        let set = self.azure.set.as_mut().unwrap();
        (set.stale_capacity, set.etag) = (None, set.etag + 1);
        let model = set.model.clone();
        while self.azure.live_count() < count {
            if self.azure.sold_out.contains(&model.size.as_str()) {
                return false;
            }
            let is_free = |id: &u32| self.azure.vm(&id.to_string()).is_none();
            let id = if self.azure.reuses_ids { (0..).find(is_free).unwrap() } else { self.azure.made };
            let in_zone = |zone: &&&str| self.azure.live().filter(|vm| vm.zone.as_deref() == Some(**zone)).count();
            let zone = self.zones.iter().min_by_key(in_zone).map(|zone| (*zone).to_owned());
            self.make_vm(id.to_string(), model.clone(), zone);
        }
        true
    }

    /// Takes a spot VM's host back, and deletes the VM.
    pub fn evict(&mut self, id: &str) {
        if self.azure.vm(id).is_some_and(|vm| vm.priority == Priority::Spot) {
            self.start_deleting(id);
        }
    }

    /// As the disk driver does. The update of a Uniform instance is also one of its set.
    pub fn attach_volume(&mut self, id: &str) {
        let ends = self.soon(10..30);
        for vm in self.azure.vms.iter_mut().filter(|vm| vm.id == id && vm.state == State::Running) {
            (vm.has_volumes, vm.attaches) = (true, (vm.attaches.0 + 1, ends));
            if let Some(set) = self.azure.set.as_mut().filter(|_| self.spec.kind == Kind::Uniform) {
                (set.etag, set.busy_until) = (set.etag + 1, set.busy_until.max(ends));
            }
        }
    }

    pub fn start_deleting(&mut self, id: &str) {
        let (capacity, ends, lag_ends) = (self.azure.live_count(), self.soon(10..40), self.soon(0..60));
        if let Some(set) = self.azure.set.as_mut().filter(|_| self.azure.reads_lag) {
            let shown = set.stale_capacity.filter(|(_, until)| self.now < *until).map_or(0, |(shown, _)| shown);
            set.stale_capacity = Some((capacity.max(shown), lag_ends));
        }
        for vm in self.azure.vms.iter_mut().filter(|vm| vm.id == id && vm.state != State::Deleting) {
            (vm.state, vm.busy_until, vm.node) = (State::Deleting, ends, vm.node.map(|_| false));
        }
    }

    pub(super) fn scale_set(&self, set: &Set, listed: usize) -> ScaleSet {
        let stale = set.stale_capacity.filter(|(_, until)| self.now < *until);
        let capacity = stale.map_or(self.azure.live_count(), |(shown, _)| shown) + self.azure.attached_in_capacity();
        let has_profile = self.spec.kind != Kind::Placed;
        ScaleSet {
            etag: Some(set.etag.to_string()),
            capacity: if has_profile { capacity } else { listed as u32 },
            zones: self.zones.iter().map(|zone| (*zone).into()).collect(),
            revision: Some(set.model.revision.clone()).filter(|revision| !revision.is_empty()),
            bootstrap_hash: has_profile.then(|| set.model.join_token.to_string()),
            is_busy: self.now < set.busy_until,
            is_deleting: set.is_deleting,
            attached: self.azure.attached,
            replacing: set.replacing.clone(),
            model: has_profile.then(|| hardware(&set.model.size)),
            follows_latest_image: false,
            principal: set.principal.clone(),
        }
    }

    pub(super) fn instance(&self, vm: &Vm) -> Instance {
        let (provisioning_state, power_state, trouble) = match vm.state {
            State::Running if matches!(self.azure.lie, Some((Lie::AllStopped, _))) => ("Succeeded", "stopped", None),
            State::Running if self.now < vm.attaches.1 => ("Updating", "running", None),
            State::Creating => ("Creating", "starting", None),
            State::Unallocated => ("Failed", "", Some(error(Class::Capacity, "ZonalAllocationFailed"))),
            State::Running => ("Succeeded", "running", None),
            State::Failed => ("Failed", "running", Some(error(Class::Invalid, "VMExtensionProvisioningError"))),
            State::Stopped | State::Evicted => ("Succeeded", "deallocated", Some(error(Class::Invalid, "VMStopped"))),
            State::Deleting => ("Deleting", "", None),
        };
        let latest = self.azure.set.as_ref().filter(|_| self.spec.kind == Kind::Uniform);
        Instance {
            id: vm.id.clone(),
            vm_id: Some(vm.vm_id.clone()).filter(|vm_id| !vm_id.is_empty()),
            computer_name: String::new(),
            etag: vm.attaches.0.to_string(),
            offering: vm.offering(),
            revision: (self.spec.kind == Kind::Placed).then(|| vm.model.revision.clone()),
            has_our_owner_tag: true,
            image: String::new(),
            created: Some(vm.created),
            provisioning_state: provisioning_state.into(),
            power_state: power_state.into(),
            trouble: trouble.map(Box::new),
            has_latest_model: latest.map(|set| set.model == vm.model),
            has_volumes: vm.has_volumes,
            hardware: hardware(&vm.model.size),
        }
    }

    pub(super) fn write_set(&mut self, write: &SetWrite) -> Outcome {
        if let Some(error) = self.refusal(write) {
            self.is_calm = false;
            return failed(error);
        }
        let (desired, ends, first_new) = (self.desired_model(), self.soon(4..30), self.azure.vms.len());
        let mut token = Token { operation: Operation::Write, started: self.now, ends, vm_ids: Vec::new(), error: None };
        let (is_undone, mut count) = (self.azure.fault == Some(Fault::Undo), None);
        let set = self.azure.set.get_or_insert_default();
        match write {
            SetWrite::Create { .. } | SetWrite::CreateWithoutProfile => {
                self.autoscalers_size = write.added();
                set.principal = self.role.map(|_| format!("made at {}", self.now));
                (set.model, set.tags, count) = (desired.unwrap(), self.spec.tags.clone(), Some(write.added()));
            }
            SetWrite::UpdateModel { .. } | SetWrite::UpdateRevisionTag => {
                let size = set.model.size.clone();
                set.model = desired.unwrap();
                if is_undone && size == "odd" {
                    set.model.size = size;
                }
            }
            SetWrite::UpdateInPlace if is_undone => {}
            SetWrite::UpdateInPlace => {
                (set.tags, set.lacks_zone) = (self.spec.tags.clone(), false);
                if set.model.revision.is_empty() {
                    set.model.revision = desired.unwrap().revision;
                }
            }
            SetWrite::Grow { capacity, replacing, .. } => {
                (set.model.join_token, set.replacing, count) = (self.join_token, replacing.clone(), Some(*capacity));
            }
            SetWrite::UpdateSurgeTag(replacing) => set.replacing = replacing.clone(),
            SetWrite::PushJoinData => set.model.join_token = self.join_token,
            SetWrite::ApplyLatestModel(ids) => {
                self.azure.vms.iter_mut().filter(|vm| ids.contains(&vm.id)).for_each(|vm| vm.model = set.model.clone());
            }
            SetWrite::DeleteInstances(_) => token.operation = Operation::InstanceDeletes,
            SetWrite::Delete => (set.is_deleting, token.operation) = (true, Operation::Deletion),
        }
        set.etag += 1;
        if count.is_some_and(|count| !self.grow_to(count.saturating_sub(self.azure.attached_in_capacity()))) {
            (token.error, self.is_calm) = (Some(error(Class::Capacity, "AllocationFailed")), false);
        }
        token.ends = self.azure.vms[first_new..].iter().map(|vm| vm.busy_until).fold(ends, Timestamp::max);
        let is_deleted = |vm: &&Vm| match write {
            SetWrite::DeleteInstances(ids) => ids.contains(&vm.id),
            _ => *write == SetWrite::Delete,
        };
        for vm in Vec::from_iter(self.azure.vms.iter().filter(is_deleted).cloned()) {
            self.start_deleting(&vm.id);
            token.ends = self.azure.vm(&vm.id).map_or(token.ends, |vm| token.ends.max(vm.busy_until));
            token.vm_ids.push(vm.vm_id);
        }
        if let Some(set) = self.azure.set.as_mut().filter(|_| token.operation != Operation::InstanceDeletes) {
            set.busy_until = token.ends;
        }
        if self.azure.fault == Some(Fault::LostReplies) {
            return failed(error(Class::Transient, "InternalServerError"));
        }
        let is_on_instances = |token: &Token| token.operation == Operation::InstanceDeletes;
        self.capi.tokens.retain(|old| is_on_instances(old) != is_on_instances(&token));
        self.capi.tokens.push(token);
        Outcome::Pending(RETRY_AFTER)
    }

    fn refusal(&self, write: &SetWrite) -> Option<Error> {
        let makes_model = match write {
            SetWrite::Grow { .. } => self.azure.set.as_ref().is_some_and(|set| set.model.join_token != self.join_token),
            _ => matches!(write, SetWrite::UpdateModel { .. } | SetWrite::PushJoinData),
        };
        let models: BTreeSet<&SetModel> = self.azure.live().map(|vm| &vm.model).collect();
        match (self.azure.fault, write) {
            (Some(Fault::Writes(class)), _) => Some(error(class, "WriteFailed")),
            // A create carries `If-None-Match`.
            (_, SetWrite::Create { .. } | SetWrite::CreateWithoutProfile) if self.azure.set.is_some() => {
                Some(error(Class::Conflict, "PreconditionFailed"))
            }
            (Some(Fault::Deletes), SetWrite::DeleteInstances(_)) => Some(error(Class::Forbidden, "ScopeLocked")),
            (Some(Fault::Models), SetWrite::UpdateModel { .. }) => Some(error(Class::Invalid, "InvalidParameter")),
            _ if makes_model && models.len() >= MAX_MODELS => {
                Some(Error::new(Class::Invalid, "OperationNotAllowed", "has reached its limit of 10 models"))
            }
            _ if write.added() > 0
                && self.azure.addresses.is_some_and(|all| self.azure.vms.len() as u32 + write.added() > all) =>
            {
                Some(error(Class::Capacity, "SubnetIsFull"))
            }
            _ => self.azure.quota_error(write.added()),
        }
    }

    pub(super) fn poll_token(&mut self, operation: Operation) -> Outcome {
        let index = self.capi.tokens.iter().position(|token| token.operation == operation).unwrap();
        let token = &self.capi.tokens[index];
        let is_running = self.now < token.ends || self.azure.vms.iter().any(|vm| token.vm_ids.contains(&vm.vm_id));
        match self.azure.read_error() {
            Err(error) => Outcome::Failed { error, is_running: true, is_about_vm: false },
            Ok(()) if is_running && self.now < token.ends + self.spec.timeouts.operation => {
                Outcome::Pending(RETRY_AFTER)
            }
            Ok(()) => match self.capi.tokens.remove(index) {
                _ if is_running => Outcome::NotFound,
                Token { error: Some(error), .. } => failed(error),
                Token { started, ends, .. } => Outcome::DoneAfter(between(started, ends)),
            },
        }
    }
}
