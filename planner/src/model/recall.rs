//! Reads the defaults of a lost record back from Azure, or the pool would get new ones and roll.

use capvmss_api::VmSpec;
use capvmss_api::defaults::{self, DefaultImage};
use capvmss_api::record::Record;

use super::{ExistingSet, ModelInputs};
use crate::revision;

/// Whether we have written the set, and yet the record knows of no revision.
pub fn is_record_lost(record: &Record, set: &ExistingSet) -> bool {
    set.revision.is_some() && !revision::is_any_recorded(record)
}

/// The two records that could have been lost. Azure shows an OS disk's size whether or not we sent one.
pub struct Recalled {
    pub with_disk_size: Record,
    without_disk_size: Record,
}

impl Recalled {
    /// `made_of` is what Azure shows of the set's nodes.
    pub fn new(inputs: &ModelInputs, made_of: &VmSpec, record: &Record) -> Self {
        let (vm, annotations) = (&inputs.spec.template.vm, &inputs.annotations);
        let image = DefaultImage { kubernetes_version: &inputs.version, os_disk: &vm.os_disk, annotations };
        let [with_disk_size, without_disk_size] = [true, false].map(|with_disk_size| {
            let mut recalled = record.clone();
            defaults::recall_vm(vm, made_of, &image, with_disk_size, &mut recalled);
            recalled
        });
        Self { with_disk_size, without_disk_size }
    }

    /// `revision` is what the spec resolves to with the disk's size. That size was sent if this is the set's revision.
    pub fn choose(self, revision: Option<&str>, set: &ExistingSet) -> Record {
        let was_sent = revision.is_some() && revision == set.revision.as_deref();
        if was_sent { self.with_disk_size } else { self.without_disk_size }
    }
}
