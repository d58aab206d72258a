//! Azure's request buckets. A request pays ARM's first, and then its resource provider's.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    message::{Headers, Request},
    route::{Kind, Route, id_prefix},
    world::World,
};

/// A bucket of `size` tokens, which gains `refill` of them every `seconds`.
#[derive(Clone, Copy)]
struct Limit {
    size: u32,
    refill: u32,
    seconds: u32,
}

const ARM_READS: Limit = Limit { size: 250, refill: 25, seconds: 1 };
const ARM_WRITES: Limit = Limit { size: 200, refill: 10, seconds: 1 };
/// All principals together get this many times the bucket of one.
const ALL_PRINCIPALS: u32 = 15;
const NETWORK_READS: Limit = Limit { size: 10_000, refill: 10_000, seconds: 300 };
const NETWORK_WRITES: Limit = Limit { size: 1000, refill: 1000, seconds: 300 };

/// Each of Compute's buckets gains a third of its size every minute.
fn compute_limit(size: u32) -> Limit {
    Limit { size, refill: size / 3, seconds: 60 }
}

/// The policy's name, and the sizes of its buckets for a subscription and for one resource.
fn compute_policy(method: &str, route: &Route) -> Option<(&'static str, u32, Option<u32>)> {
    let (kind, rest) = match route {
        Route::Operation { .. } => return Some(("GetOperation", 15_000, Some(45))),
        Route::Collection { kind: Kind::Vm, .. } => return Some(("HighCostGet", 900, None)),
        Route::Collection { kind: Kind::ScaleSet, .. } => return Some(("HighCostGetVMScaleSet", 1080, None)),
        Route::Resource { address, rest } => (address.kind, rest.len()),
        _ => return None,
    };
    Some(match (kind, method, rest) {
        (Kind::ScaleSet, "PUT", 0) => ("CreateVMScaleSet", 375, Some(12)),
        (Kind::ScaleSet, "DELETE", 0) => ("DeleteVMScaleSet", 525, Some(12)),
        (Kind::ScaleSet, "GET", 0) => ("GetVMScaleSet", 2400, Some(36)),
        (Kind::ScaleSet, "GET", 1) => ("HighCostGetVMScaleSet", 1080, Some(30)),
        (Kind::ScaleSet, "GET", _) => ("GetVMScaleSetVM", 6000, Some(36)),
        (Kind::ScaleSet, "POST", 1) => ("VMScaleSetActions", 1500, None),
        (Kind::ScaleSet, _, 0) => ("VMScaleSetActions", 1500, Some(12)),
        (Kind::ScaleSet, "DELETE", _) => ("DeleteVMScaleSetVM", 1500, Some(12)),
        (Kind::ScaleSet, ..) => ("VMScaleSetVMActions", 1500, Some(12)),
        (Kind::Vm, "GET", _) => ("LowCostGet", 24_000, Some(36)),
        (Kind::Vm, "PUT", 0) => ("PutVM", 1500, Some(12)),
        (Kind::Vm, "DELETE", 0) => ("DeleteVM", 1500, Some(12)),
        (Kind::Vm, ..) => ("UpdateVM", 1500, Some(12)),
        _ => return None,
    })
}

struct Charge {
    policy: String,
    /// Whose bucket it is.
    scope: String,
    limit: Limit,
}

struct Bucket {
    tokens: u32,
    refilled: Instant,
}

impl Bucket {
    /// Returns the time until the next refill.
    fn refill(&mut self, limit: Limit, period: Duration) -> Duration {
        let now = Instant::now();
        let periods = (now - self.refilled).as_nanos().checked_div(period.as_nanos());
        let periods = periods.and_then(|periods| u32::try_from(periods).ok()).unwrap_or(u32::MAX);
        self.tokens = self.tokens.saturating_add(periods.saturating_mul(limit.refill)).min(limit.size);
        self.refilled = if self.tokens == limit.size { now } else { self.refilled + period * periods };
        period.saturating_sub(now - self.refilled)
    }
}

#[derive(Default)]
pub struct Throttle {
    buckets: HashMap<(String, String), Bucket>,
    /// By policy.
    pub refused: BTreeMap<String, u64>,
}

impl Throttle {
    pub fn drain(&mut self, policy: &str, left: u32) {
        let of_policy = self.buckets.iter_mut().filter(|((name, _), _)| name == policy);
        of_policy.for_each(|(_, bucket)| *bucket = Bucket { tokens: left, refilled: Instant::now() });
    }
}

/// What is left in each bucket, and the empty one with the longest wait, in whole seconds.
struct Paid<'a> {
    remaining: Vec<(&'a str, u32)>,
    refusal: Option<(&'a Charge, u64)>,
}

impl World {
    pub fn charge_arm(&mut self, request: &Request, principal: &str, headers: &mut Headers) -> ArmResult<()> {
        if !self.settings.throttling {
            return Ok(());
        }
        let (operations, limit) = match request.method.as_str() {
            "GET" => ("reads", ARM_READS),
            "DELETE" => ("deletes", ARM_WRITES),
            _ => ("writes", ARM_WRITES),
        };
        let subscription = id_prefix(&request.path, 2);
        let shared = Limit { size: limit.size * ALL_PRINCIPALS, refill: limit.refill * ALL_PRINCIPALS, ..limit };
        let charges = [
            Charge {
                policy: format!("subscription-{operations}"),
                scope: format!("{subscription} {principal}"),
                limit,
            },
            Charge { policy: format!("subscription-global-{operations}"), scope: subscription.into(), limit: shared },
        ];
        let paid = self.pay(&charges);
        for (policy, left) in paid.remaining {
            headers.push((format!("x-ms-ratelimit-remaining-{policy}"), left.to_string()));
        }
        let Some((_, wait)) = paid.refusal else { return Ok(()) };
        let message = format!("Too many {operations} for {subscription}. Please try again after '{wait}' seconds.");
        Err(ArmError { retry_after: Some(wait), ..ArmError::new(429, "SubscriptionRequestsThrottled", message) })
    }

    pub fn charge_provider(&mut self, request: &Request, headers: &mut Headers) -> ArmResult<()> {
        let Some(route) = self.settings.throttling.then(|| Route::of(request).ok()).flatten() else { return Ok(()) };
        let path = request.path.to_ascii_lowercase();
        let regional = format!("{} {}", id_prefix(&path, 2), self.region_of(request, &path));
        match path.rsplit_once("/providers/").and_then(|(_, resource)| resource.split('/').next()) {
            Some("microsoft.network") if !path.contains("/privatedns") => {
                let (policy, limit) = match request.method.as_str() {
                    "GET" => ("NetworkReads", NETWORK_READS),
                    _ => ("NetworkWrites", NETWORK_WRITES),
                };
                let charges = [Charge { policy: policy.into(), scope: regional, limit }];
                self.pay(&charges).refusal.map_or(Ok(()), |(charge, wait)| Err(too_many(charge, wait)))
            }
            Some("microsoft.compute") => self.charge_compute(request, &route, regional, headers),
            _ => Ok(()),
        }
    }

    fn charge_compute(
        &mut self,
        request: &Request,
        route: &Route,
        regional: String,
        headers: &mut Headers,
    ) -> ArmResult<()> {
        let Some((name, for_all, for_one)) = compute_policy(&request.method, route) else { return Ok(()) };
        let is_of_set = matches!(route, Route::Resource { address, .. } if address.kind == Kind::ScaleSet);
        let is_of_instance = is_of_set && request.path.matches('/').count() >= 10;
        let resource = id_prefix(&request.path, if is_of_instance { 10 } else { 8 });
        let charge =
            |suffix, scope, size| Charge { policy: format!("{name}{suffix}"), scope, limit: compute_limit(size) };
        let mut charges = vec![charge("SubscriptionMaximum", regional, for_all)];
        charges.extend(for_one.map(|size| charge("Resource", resource.into(), size)));

        let paid = self.pay(&charges);
        let remaining: Vec<_> =
            paid.remaining.iter().map(|(policy, left)| format!("Microsoft.Compute/{policy};{left}")).collect();
        headers.push(("x-ms-ratelimit-remaining-resource".into(), remaining.join(",")));
        if let Some((charge, wait)) = paid.refusal {
            return Err(too_many(charge, wait));
        }
        headers.push(("x-ms-request-charge".into(), "1".into()));
        Ok(())
    }

    /// A list counts in its group's region.
    fn region_of(&self, request: &Request, path: &str) -> String {
        if let ["", "subscriptions", _, "providers", _, "locations", region, ..] =
            path.split('/').collect::<Vec<_>>()[..]
        {
            return region.into();
        }
        let stored = |depth| self.get(id_prefix(path, depth)).map(|resource| resource.location().to_owned());
        let stated = || {
            let body: Value = serde_json::from_slice(&request.body).ok()?;
            Some(body.get("location")?.text().replace(' ', "").to_ascii_lowercase())
        };
        stored(8).or_else(stated).or_else(|| stored(4)).unwrap_or_default()
    }

    /// Takes a token from each bucket, or from none.
    fn pay<'a>(&mut self, charges: &'a [Charge]) -> Paid<'a> {
        let key = |charge: &Charge| (charge.policy.clone(), charge.scope.to_ascii_lowercase());
        let empty = charges.iter().filter_map(|charge| {
            let full = Bucket { tokens: charge.limit.size, refilled: Instant::now() };
            let bucket = self.throttle.buckets.entry(key(charge)).or_insert(full);
            let wait = bucket.refill(charge.limit, self.settings.scaled(charge.limit.seconds));
            (bucket.tokens == 0).then_some((charge, (wait.as_secs_f64().ceil() as u64).max(1)))
        });
        let refusal = empty.max_by_key(|(_, wait)| *wait);
        if let Some((charge, _)) = refusal {
            *self.throttle.refused.entry(charge.policy.clone()).or_default() += 1;
        }
        let remaining = charges.iter().filter_map(|charge| {
            let bucket = self.throttle.buckets.get_mut(&key(charge))?;
            bucket.tokens -= u32::from(refusal.is_none());
            Some((charge.policy.as_str(), bucket.tokens))
        });
        Paid { remaining: remaining.collect(), refusal }
    }
}

fn too_many(charge: &Charge, wait: u64) -> ArmError {
    let now = Timestamp::now();
    let window = json!({
        "operationGroup": charge.policy,
        "startTime": now,
        "endTime": now.checked_add(Duration::from_secs(wait)).unwrap_or(now),
        "allowedRequestCount": charge.limit.size,
        "measuredRequestCount": charge.limit.size + 1,
    });
    let message = "The server rejected the request because too many requests have been received for this subscription.";
    let cause = ArmError::new(429, "TooManyRequests", window.to_string()).about(&charge.policy);
    ArmError { retry_after: Some(wait), ..ArmError::new(429, "OperationNotAllowed", message).caused_by(cause) }
}
