//! What all pools of one subscription and location know of its capacity, its quota and its reservations.

use std::collections::BTreeMap;
use std::time::Duration;

use capvmss_api::azure::Error;
use capvmss_api::market::{Offering, Quota, Reservation};
use jiff::Timestamp;

use super::{Plan, Step};
use crate::backoff::after;
use crate::placement::UnavailableOfferings;

/// How old the quota and the reservations may be for a launch to rely on them.
const QUOTA_LIFETIME: Duration = Duration::from_secs(30);
/// A read of reservations that has failed is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_mins(1);
/// A launch whose VM Azure has not listed within this time has failed.
const CLAIM_LIFETIME: Duration = Duration::from_mins(3);

#[derive(Debug, Default)]
pub struct RegionMemory {
    pub unavailable: UnavailableOfferings,
    /// The quota as Azure gave it, less what pools have asked for since, and when it was read.
    quota: Option<(Quota, Timestamp)>,
    /// The capacity reservation groups, by their IDs in lower case.
    groups: BTreeMap<String, Group>,
}

#[derive(Debug)]
struct Group {
    reservations: Result<Vec<Reservation>, Error>,
    /// `None` once a VM may have come or gone.
    read: Option<Timestamp>,
    /// The launches that Azure does not list yet, the oldest first.
    claims: Vec<Claim>,
}

#[derive(Debug)]
struct Claim {
    /// The UID of the pool.
    pool: String,
    offering: Offering,
    time: Timestamp,
}

impl Claim {
    fn is_on(&self, reservation: &Reservation) -> bool {
        self.offering.zone == reservation.zone && self.offering.size.eq_ignore_ascii_case(&reservation.size)
    }
}

impl RegionMemory {
    /// `None` unless the quota, and this reservation group if there is one, are recent enough to launch by.
    pub fn quota(&self, group: Option<&str>, now: Timestamp) -> Option<Quota> {
        let (quota, read) = self.quota.as_ref()?;
        let knows_group = group.is_none_or(|group| !self.is_due(group, QUOTA_LIFETIME, now));
        (is_within(*read, QUOTA_LIFETIME, now) && knows_group).then(|| quota.clone())
    }

    /// If the quota cannot be read, it holds nothing back, and a launch past it is refused by Azure itself.
    pub fn note_quota(&mut self, read: Result<Quota, Error>, now: Timestamp) -> Quota {
        self.quota.insert((read.unwrap_or_default(), now)).0.clone()
    }

    /// Whether to read a group again: for a plan that requires a fresh quota, or else once in each `resync`.
    pub fn needs_reservations(&self, group: &str, is_required: bool, resync: Duration, now: Timestamp) -> bool {
        self.is_due(group, if is_required { QUOTA_LIFETIME } else { resync }, now)
    }

    fn is_due(&self, group: &str, age: Duration, now: Timestamp) -> bool {
        let limit = |group: &Group| if group.reservations.is_ok() { age } else { age.min(RETRY_AFTER) };
        !self.groups.get(group).is_some_and(|group| group.read.is_some_and(|read| is_within(read, limit(group), now)))
    }

    pub fn note_reservations(&mut self, group: &str, read: Result<Vec<Reservation>, Error>, now: Timestamp) {
        let (last, mut claims) =
            self.groups.remove(group).map(|it| (it.reservations.ok(), it.claims)).unwrap_or_default();
        // A claim has no VM's name, so each VM that is new in a list settles the oldest.
        for reservation in read.iter().flatten() {
            let is_new = |vm: &&String| last.iter().flatten().all(|earlier| !earlier.vms.contains(vm));
            let settled = reservation.vms.iter().filter(is_new).count();
            claims.extract_if(.., |claim| claim.is_on(reservation)).take(settled).for_each(drop);
        }
        claims.retain(|claim| now < after(claim.time, CLAIM_LIFETIME));
        let reservations = match read {
            // A passing fault must not send launches past free units.
            Err(error) if error.class.is_retriable() => last.ok_or(error),
            read => read,
        };
        self.groups.insert(group.to_owned(), Group { reservations, read: Some(now), claims });
    }

    /// The group as the pool with this UID may count on it.
    pub fn reservations(&self, group: &str, pool: &str) -> Result<Vec<Reservation>, Error> {
        let Some(group) = self.groups.get(group) else { return Ok(Vec::new()) };
        let mut reservations = group.reservations.clone()?;
        for it in &mut reservations {
            // The planner counts the pool's own launches.
            it.claimed = super::count(group.claims.iter().filter(|claim| claim.pool != pool && claim.is_on(it)));
        }
        Ok(reservations)
    }

    /// Takes in the refusals that a plan has learned of, and the quota and reserved units that its steps will use.
    pub fn commit(&mut self, plan: &Plan, pool: &str, now: Timestamp) {
        self.unavailable.extend(&plan.unavailable);
        if let Some((quota, _)) = &mut self.quota {
            for (candidate, count) in &plan.reserved {
                quota.take(&candidate.family, candidate.priority, u64::from(candidate.vcpus) * u64::from(*count));
            }
        }
        for (offering, _) in plan.steps.iter().flat_map(Step::launches) {
            if let Some(group) = offering.reservation.as_ref().and_then(|group| self.groups.get_mut(group)) {
                group.claims.push(Claim { pool: pool.to_owned(), offering: offering.clone(), time: now });
            }
        }
    }

    /// Makes the next plan read the quota and the reservations again, as it must after a VM has gone or failed to come.
    pub fn forget_quota(&mut self) {
        self.quota = None;
        self.groups.values_mut().for_each(|group| group.read = None);
    }
}

/// A read from the future, after the clock was set back, is not recent.
fn is_within(read: Timestamp, age: Duration, now: Timestamp) -> bool {
    (read..after(read, age)).contains(&now)
}
