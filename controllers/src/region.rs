//! Reads the quota and the reservations that all pools of one subscription and location share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use capvmss_api::market::Quota;
use capvmss_planner::pool::RegionMemory;
use capvmss_services::arm::Arm;
use capvmss_services::compute::{reservations, usages};
use jiff::Timestamp;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Regions(Mutex<HashMap<String, Arc<Region>>>);

#[derive(Default)]
pub struct Region {
    subscription: String,
    pub location: String,
    pub memory: Mutex<RegionMemory>,
    /// Each is held during a read, so that pools which ask together share one.
    reading_quota: tokio::sync::Mutex<()>,
    reading_reservations: tokio::sync::Mutex<()>,
}

impl Regions {
    pub fn of(&self, arm: &Arm, subscription: &str, location: &str) -> Arc<Region> {
        let key = format!("{} {subscription} {location}", arm.endpoint()).to_lowercase();
        let (subscription, location) = (subscription.to_owned(), location.to_lowercase());
        self.0
            .lock()
            .entry(key)
            .or_insert_with(|| Arc::new(Region { subscription, location, ..Region::default() }))
            .clone()
    }

    pub fn all(&self) -> Vec<Arc<Region>> {
        self.0.lock().values().cloned().collect()
    }
}

impl Region {
    pub async fn fresh_quota(&self, arm: &Arm) -> Quota {
        let _one_at_a_time = self.reading_quota.lock().await;
        if let Some(quota) = self.memory.lock().quota(None, Timestamp::now()) {
            return quota;
        }
        let read = usages::quota(arm, &self.subscription, &self.location).await;
        let read = read.inspect_err(|error| tracing::warn!(%error, "cannot read the quotas"));
        self.memory.lock().note_quota(read, Timestamp::now())
    }

    pub async fn refresh_reservations(&self, arm: &Arm, group: &str, is_required: bool, resync: Duration) {
        let _one_at_a_time = self.reading_reservations.lock().await;
        if self.memory.lock().needs_reservations(group, is_required, resync, Timestamp::now()) {
            let read = reservations::read(arm, group).await;
            self.memory.lock().note_reservations(group, read, Timestamp::now());
        }
    }
}
