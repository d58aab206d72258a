//! What a pool knows of Azure, and how a listing is merged into that.
//!
//! A listing can lag, or skip an item as its pages shift. So a known instance that it lacks is read alone. Even a 404
//! can be wrong: the instance then counts as missing, and as gone only once that has lasted and its Node is not ready.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use capvmss_api::azure::{Class, Error, Instance, ScaleSet};
use capvmss_api::conditions::reason;
use capvmss_api::json;
use jiff::Timestamp;

use super::{MachinePhase, NodeHealth, Objects, Timeouts};
use crate::backoff::between;

/// How long a deleted VM is kept out of listings, which can lag.
const TOMBSTONE_LIFETIME: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// `None` only if the set is known to be gone or never to have been made, or is another owner's.
    pub set: Option<ScaleSet>,
    /// By instance ID. One that is missing is here as it was last seen.
    pub instances: BTreeMap<String, Instance>,
    /// Since when Azure has reported an operation on the set.
    pub(super) busy_since: Option<Timestamp>,
    /// A hash of the set's ETag, its capacity and its attached VMs, and since when they have been as they are.
    pub(super) sizing: String,
    pub(super) steady_since: Timestamp,
    /// By [`Instance::key`].
    pub(super) deleting_since: BTreeMap<String, Timestamp>,
    /// By instance ID: since when Azure has answered 404 for an instance that is not yet taken to be gone.
    pub(super) missing_since: BTreeMap<String, Timestamp>,
    /// The same for the set.
    pub(super) set_missing_since: Option<Timestamp>,
    set_is_gone: bool,
    /// Instance IDs that need no further proof of being gone.
    gone: BTreeSet<String>,
    /// By VM ID, the time at which each deleted VM was seen to be gone.
    tombstones: BTreeMap<String, Timestamp>,
}

/// A listing, with the known instances that it lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    pub set: Option<ScaleSet>,
    pub instances: Vec<Instance>,
    /// The instances that must not leave the inventory without a 404.
    pub expected: BTreeSet<String>,
    /// Those of them that are still to be read alone.
    pub unconfirmed: Vec<String>,
}

/// What a 404 is weighed against.
pub(super) struct Evidence<'a> {
    pub objects: &'a Objects,
    pub timeouts: Timeouts,
    pub pool_is_deleting: bool,
    pub now: Timestamp,
}

impl Evidence<'_> {
    /// Whether an instance that has been missing `since` is gone.
    fn confirms(&self, id: &str, since: Timestamp) -> bool {
        let wait = match self.objects.machine(id).map(|machine| (machine.node, machine.phase)) {
            // A Machine keeps its last verdict when the control plane goes, and that must not hold a deletion for ever.
            Some((NodeHealth::Ready, _)) if self.pool_is_deleting => self.timeouts.repair_grace,
            Some((NodeHealth::Ready, _)) => return false,
            Some((NodeHealth::Unknown, MachinePhase::Live)) if !self.pool_is_deleting => self.timeouts.repair_grace,
            _ => self.timeouts.confirmation,
        };
        between(since, self.now) >= wait
    }
}

impl Inventory {
    pub(super) fn snapshot(&self, set: Option<ScaleSet>, instances: Vec<Instance>, objects: &Objects) -> Snapshot {
        let with_vm = objects.pool_machines.iter().filter(|(_, it)| it.may_have_vm()).map(|(id, _)| id);
        let strays = objects.stray_machines.iter().filter(|(_, it)| it.phase == MachinePhase::Live).map(|(id, _)| id);
        let expected: BTreeSet<String> =
            objects.provider_ids.iter().chain(with_vm).chain(strays).chain(self.instances.keys()).cloned().collect();
        let listed: BTreeSet<&String> = instances.iter().map(|instance| &instance.id).collect();
        // A listing that is short may have skipped a new instance, to which Azure has given a deleted one's ID.
        let is_short = set.as_ref().is_some_and(|set| set.capacity as usize > instances.len());
        let is_in_doubt = |id: &&String| !self.gone.contains(*id) || (is_short && objects.provider_ids.contains(*id));
        let unconfirmed = expected.iter().filter(|id| !listed.contains(id)).filter(is_in_doubt).cloned().collect();
        Snapshot { set, instances, expected, unconfirmed }
    }

    /// Forgets all that was known of a set which has turned out to be another owner's.
    pub(super) fn disown(&mut self, objects: &Objects) {
        *self = Self { gone: self.snapshot(None, Vec::new(), objects).expected, set_is_gone: true, ..Self::default() };
    }

    /// Takes in a snapshot that has nothing left to read. Returns whether any instance has gone, or an error if the
    /// whole set is missing and that is not yet believed.
    pub(super) fn merge(&mut self, mut snapshot: Snapshot, evidence: &Evidence) -> Result<bool, Error> {
        self.note_missing(&snapshot, evidence);
        self.weigh_missing_set(snapshot.set.is_none(), evidence)?;
        self.missing_since.retain(|id, since| !evidence.confirms(id, *since));
        let last_seen = |id: &String| {
            let pool_machine = evidence.objects.pool_machines.get(id);
            let unseen = || Instance {
                id: id.clone(),
                vm_id: pool_machine.and_then(|it| it.vm_id.clone()),
                offering: pool_machine.and_then(|it| Some(it.launch()?.offering.clone())).unwrap_or_default(),
                ..Instance::default()
            };
            self.instances.get(id).cloned().unwrap_or_else(unseen)
        };
        snapshot.instances.extend(self.missing_since.keys().map(last_seen));
        Ok(self.replace(snapshot, evidence.objects, evidence.now))
    }

    fn note_missing(&mut self, snapshot: &Snapshot, evidence: &Evidence) {
        let found: BTreeSet<&String> = snapshot.instances.iter().map(|instance| &instance.id).collect();
        let set_was_deleting = self.set.as_ref().is_some_and(|set| set.is_deleting);
        let was_deleting = |id: &String| {
            let stamped = || evidence.objects.pool_machines.get(id)?.vm_id.as_deref();
            let key = self.instances.get(id).map(Instance::key).or_else(stamped);
            set_was_deleting || key.is_some_and(|key| self.deleting_since.contains_key(key))
        };
        let absent = snapshot.expected.difference(&self.gone).filter(|id| !found.contains(id) && !was_deleting(id));
        let absent = absent.map(|id| (id.clone(), self.missing_since.get(id).copied().unwrap_or(evidence.now)));
        self.missing_since = absent.collect();
    }

    fn weigh_missing_set(&mut self, is_absent: bool, evidence: &Evidence) -> Result<(), Error> {
        let has_existed = self.set.as_ref().map_or(evidence.objects.set_has_existed, |set| !set.is_deleting);
        let since = self.set_missing_since.unwrap_or(evidence.now);
        let is_fresh =
            has_existed && !self.set_is_gone && between(since, evidence.now) < evidence.timeouts.confirmation;
        let is_doubted =
            is_absent && (is_fresh || self.missing_since.iter().any(|(id, since)| !evidence.confirms(id, *since)));
        (self.set_missing_since, self.set_is_gone) = (is_doubted.then_some(since), is_absent && !is_doubted);
        let message = "Azure answers 404 for the scale set; in case that is a mistake, nothing is removed or made \
            again until Azure has kept answering 404 and none of the pool's Nodes is ready";
        if is_doubted { Err(Error::new(Class::NotFound, reason::RESOURCE_MISSING, message)) } else { Ok(()) }
    }

    fn replace(&mut self, snapshot: Snapshot, objects: &Objects, now: Timestamp) -> bool {
        let Snapshot { set, instances, expected, .. } = snapshot;
        self.tombstones.retain(|_, since| between(*since, now) < TOMBSTONE_LIFETIME);
        // A running VM that has lost its objects, as in a restore, may carry load. So it is taken in, and drained.
        let is_lost = |it: &Instance| {
            !objects.pool_machines.contains_key(&it.id) && it.is_powered() && !it.is_deleting() && it.has_our_owner_tag
        };
        // Any other VM of a set without a profile is being launched, being cleaned up, or left to the sweep.
        let has_profile = set.as_ref().is_some_and(|set| set.model.is_some());
        let is_member = |it: &Instance| {
            !self.tombstones.contains_key(it.key()) && (has_profile || expected.contains(&it.id) || is_lost(it))
        };
        let instances: BTreeMap<String, Instance> =
            instances.into_iter().filter(is_member).map(|instance| (instance.id.clone(), instance)).collect();

        self.note_sizing(set.as_ref(), &instances, now);
        self.busy_since = set.as_ref().filter(|set| set.is_busy).map(|_| self.busy_since.unwrap_or(now));
        let since = |it: &Instance| (it.key().to_owned(), self.deleting_since.get(it.key()).copied().unwrap_or(now));
        self.deleting_since = instances.values().filter(|instance| instance.is_deleting()).map(since).collect();

        let mut has_lost_any = false;
        for old in self.instances.values().filter(|old| instances.get(&old.id).is_none_or(|it| it.vm_id != old.vm_id)) {
            has_lost_any = true;
            // Only a VM that was deleted gets a tombstone, so that a wrong 404 cannot hide a live one.
            self.tombstones.extend(old.vm_id.clone().filter(|_| old.is_deleting()).map(|vm_id| (vm_id, now)));
        }
        self.missing_since.retain(|id, _| instances.contains_key(id));
        self.gone = expected.into_iter().filter(|id| !instances.contains_key(id)).collect();
        (self.set, self.instances) = (set, instances);
        has_lost_any
    }

    /// A new ETag may mean that the capacity was changed and changed back, unless an instance's update explains it.
    fn note_sizing(&mut self, set: Option<&ScaleSet>, instances: &BTreeMap<String, Instance>, now: Timestamp) {
        let counts =
            |set: &ScaleSet, listed: usize| (set.capacity, listed.cmp(&(set.capacity as usize)) as i8, set.attached);
        let new = set.map(|set| counts(set, instances.len()));
        let sizing = json::digest(
            &set.zip(new).map(|(set, (capacity, order, attached))| (&set.etag, capacity, order, attached)),
        );
        let was_updated = |new: &Instance| {
            self.instances.get(&new.id).is_some_and(|old| old.vm_id == new.vm_id && old.etag != new.etag)
        };
        let is_explained = self.set.as_ref().map(|old| counts(old, self.instances.len())) == new
            && instances.values().any(was_updated);
        if self.sizing != sizing && !is_explained {
            self.steady_since = now;
        }
        self.sizing = sizing;
    }

    pub fn is_missing(&self, id: &str) -> bool {
        self.missing_since.contains_key(id)
    }

    /// Whether a write of the capacity may have to wait until the set has been steady.
    pub(super) fn capacity_is_unclear(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.attached > 0 || set.capacity as usize != self.instances.len())
    }

    /// Whether its 404 is believed, or Azure has finished our delete of it.
    pub(super) fn is_gone(&self, id: &str) -> bool {
        self.gone.contains(id)
    }

    /// Notes that a read has shown this VM, so that an earlier 404 no longer counts.
    pub(super) fn note_created(&mut self, id: &str) {
        self.gone.remove(id);
    }

    /// Notes that Azure has accepted the instance's deletion, which saves the listing that would show it.
    pub(super) fn note_deleting(&mut self, id: &str, now: Timestamp) {
        if let Some(instance) = self.instances.get_mut(id) {
            "Deleting".clone_into(&mut instance.provisioning_state);
            self.deleting_since.entry(instance.key().to_owned()).or_insert(now);
        }
    }

    /// Notes that Azure has accepted the set's deletion, so that the 404 which follows needs no confirmation.
    pub(super) fn note_deleting_set(&mut self) {
        self.set.iter_mut().for_each(|set| set.is_deleting = true);
    }

    /// Notes that the instance's deletion has ended, so that a lagging listing cannot bring it back.
    pub(super) fn note_deleted(&mut self, id: &str, now: Timestamp) {
        self.tombstones.extend(self.instances.remove(id).and_then(|it| it.vm_id).map(|vm_id| (vm_id, now)));
        self.missing_since.remove(id);
        self.gone.insert(id.to_owned());
    }
}
