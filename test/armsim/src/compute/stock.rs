//! How many more VMs Azure has room for, and how it says that there is none.

use serde::{Deserialize, Serialize};

use super::{
    launch::{Launch, Priority},
    quotas::{self, Excess},
};
use crate::{
    error::{ArmError, ArmResult},
    world::World,
};

/// The short form of a [`StockLimit`]: for both priorities, and failing late with the usual error.
#[derive(Clone, Debug)]
pub struct Stock {
    pub size: String,
    pub zone: Option<String>,
    pub available: u32,
}

/// How many more VMs of a size can be had. Without a zone or a priority, it counts all of them together.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct StockLimit {
    pub size: String,
    pub zone: Option<String>,
    pub priority: Option<Priority>,
    pub available: u32,
    /// Without one, `ZonalAllocationFailed` for a VM in a zone and `AllocationFailed` for any other.
    pub error: Option<CapacityError>,
    #[serde(default)]
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum CapacityError {
    ZonalAllocationFailed,
    AllocationFailed,
    OverconstrainedZonalAllocationRequest,
    OverconstrainedAllocationRequest,
    SkuNotAvailable,
    /// This and the following are `OperationNotAllowed` with a quota's message, whatever the usages say.
    FamilyQuota,
    ZeroFamilyQuota,
    RegionalQuota,
    LowPriorityQuota,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Position {
    /// The request is refused and makes nothing.
    Submission,
    /// The request is accepted, its operation fails, and the VM stays as `Failed`.
    #[default]
    Polling,
}

impl From<Stock> for StockLimit {
    fn from(Stock { size, zone, available }: Stock) -> Self {
        Self { zone, ..Self::new(&size, available) }
    }
}

impl StockLimit {
    pub fn new(size: &str, available: u32) -> Self {
        Self { size: size.into(), zone: None, priority: None, available, error: None, position: Position::default() }
    }

    pub fn zone(self, zone: &str) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    pub fn error(self, error: CapacityError) -> Self {
        Self { error: Some(error), ..self }
    }

    pub fn position(self, position: Position) -> Self {
        Self { position, ..self }
    }

    fn covers(&self, launch: &Launch, position: Position) -> bool {
        self.position == position
            && self.size.eq_ignore_ascii_case(&launch.size)
            && (self.zone.is_none() || self.zone == launch.zone)
            && self.priority.is_none_or(|priority| priority == launch.priority)
    }
}

impl World {
    pub(super) fn check_stock(&self, launches: &[Launch], position: Position) -> ArmResult<()> {
        for limit in &self.stock {
            let mut covered = launches.iter().filter(|launch| limit.covers(launch, position));
            if let Some(launch) = covered.nth(limit.available as usize) {
                return Err(self.describe_shortage(limit.error, launch));
            }
        }
        Ok(())
    }

    pub(super) fn take_stock(&mut self, launches: &[Launch], position: Position) {
        for launch in launches {
            for limit in self.stock.iter_mut().filter(|limit| limit.covers(launch, position)) {
                limit.available = limit.available.saturating_sub(1);
            }
        }
    }

    fn describe_shortage(&self, error: Option<CapacityError>, launch: &Launch) -> ArmError {
        use CapacityError::*;
        let error = error.unwrap_or(if launch.zone.is_some() { ZonalAllocationFailed } else { AllocationFailed });
        let Launch { size, location, .. } = launch;
        let (family, cores) = self.family_and_cores(launch);
        let over_quota = |name: &str, is_granted: bool| {
            let used = self.quota_use(&launch.subscription, location, None).get(name).copied().unwrap_or_default();
            let limit = if is_granted { (used + cores).saturating_sub(1).max(1) } else { 0 };
            ArmError::from(Excess { name, location, limit, used, wanted: cores })
        };
        let message = match error {
            FamilyQuota => return over_quota(family, true),
            ZeroFamilyQuota => return over_quota(family, false),
            RegionalQuota => return over_quota(quotas::REGIONAL, true),
            LowPriorityQuota => return over_quota(quotas::SPOT, true),
            ZonalAllocationFailed => {
                format!("Allocation failed. There is not enough capacity for {size} in this zone.")
            }
            AllocationFailed => format!("Allocation failed. There is not enough capacity for {size} in this region."),
            OverconstrainedZonalAllocationRequest | OverconstrainedAllocationRequest => {
                format!("Allocation failed. The constraints on a VM of size {size} are too restrictive.")
            }
            SkuNotAvailable => format!("The requested VM size {size} is currently not available in '{location}'."),
        };
        ArmError::new(409, &format!("{error:?}"), message)
    }
}
