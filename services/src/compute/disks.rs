//! A managed disk. Azure makes it with its VM, and leaves it behind when the VM is deleted.

use async_trait::async_trait;
use serde::Deserialize;

use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Service, Target};
use crate::tags::{Owner, Tags};

pub(crate) const API_VERSION: &str = "2024-03-02";

/// A disk that was seen attached to our VM.
pub struct Disk {
    pub id: ResourceId,
    pub vm: ResourceId,
    pub owner: Tags,
}

#[async_trait]
impl Service for Disk {
    fn target(&self) -> Target {
        Target::new("disks", API_VERSION, self.id.clone())
    }

    /// The disk is no longer ours to delete if someone has attached it to another VM. It may have no tags, but
    /// those of another owner show that our record is a copy.
    async fn is_ours(&self, existing: &Resource, _arm: &Arm) -> Result<bool, Error> {
        let is_anothers = matches!(self.owner.owner_of(&existing.tags()), Owner::Other(_));
        Ok(!is_anothers && user_of(existing)?.is_none_or(|user| self.vm.matches(&user)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LiveDisk {
    managed_by: Option<String>,
    properties: DiskProperties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskProperties {
    creation_data: CreationData,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CreationData {
    create_option: String,
}

/// The ID of the VM that a disk is attached to.
pub(crate) fn user_of(disk: &Resource) -> Result<Option<String>, Error> {
    Ok(disk.parse::<LiveDisk>()?.managed_by.filter(|user| !user.is_empty()))
}

/// A copy of a disk has its tags too. One that cannot be read is not known to be an original.
pub(crate) fn may_be_copy(disk: &Resource) -> bool {
    let option = disk.parse::<LiveDisk>().map(|disk| disk.properties.creation_data.create_option);
    option.map_or(true, |option| ["Copy", "Restore", "Import"].contains(&option.as_str()))
}
