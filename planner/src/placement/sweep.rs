//! Decides which of a pool's own VMs, NICs and disks are left over.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

pub struct Sweep {
    /// The instances that a pool machine or `providerIDList` accounts for.
    pub instances: BTreeSet<String>,
    /// Until the pool has all its Nodes, a VM that it has lost track of may be carrying the load.
    pub pool_is_whole: bool,
    pub grace: SignedDuration,
}

impl Sweep {
    /// When the resource may go. `None` means that it stays.
    pub fn due(&self, name: &str, is_vm: bool, created: Option<Timestamp>) -> Option<Timestamp> {
        let name = name.to_lowercase();
        // The names of an instance's NICs and disks start with its own.
        let mut stems = name.match_indices(['-', '_']).map(|(index, _)| &name[..index]).chain([name.as_str()]);
        let stays = stems.any(|stem| self.instances.contains(stem)) || (is_vm && !self.pool_is_whole);
        created.filter(|_| !stays)?.checked_add(self.grace).ok()
    }
}
