//! `clusterctl init` costs more than most tests, so a process runs it once per release. Its later sandboxes start
//! from a copy of what etcd held right afterwards.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::etcd::Snapshot;

/// A release's folder, whose name is its version, and the files that clusterctl installs from.
type Release = (PathBuf, [Vec<u8>; 2]);
type Slot = Arc<tokio::sync::Mutex<Option<Snapshot>>>;

pub enum Installation {
    Done(Snapshot),
    /// The holder installs and fills this in. Others wait, and if it fails the next one tries.
    Due(OwnedMutexGuard<Option<Snapshot>>),
}

impl Installation {
    pub async fn of(release: &Path) -> Result<Self> {
        static SLOTS: Mutex<BTreeMap<Release, Slot>> = Mutex::new(BTreeMap::new());
        let read = |name| fs::read(release.join(name)).with_context(|| format!("reading {name} of the release"));
        let key = (release.to_owned(), [read("infrastructure-components.yaml")?, read("metadata.yaml")?]);
        let slot = SLOTS.lock().entry(key).or_default().clone();
        let snapshot = slot.lock_owned().await;
        Ok(snapshot.clone().map_or(Self::Due(snapshot), Self::Done))
    }
}
