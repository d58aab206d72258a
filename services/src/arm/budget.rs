//! An estimate of how many more requests Azure takes from us before it throttles.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use reqwest::Method;
use url::Url;

use super::Reply;

/// The share of each bucket that launches leave to all other work.
const RESERVE: f64 = 0.25;

/// One of Azure's published token buckets.
struct Limit {
    size: f64,
    per_second: f64,
    /// The header that says how much is really left.
    header: &'static str,
    /// How much of it one step of a launch or removal takes.
    per_step: f64,
}

const READS: usize = 0;
const WRITES: usize = 1;
const DELETES: usize = 2;
const NETWORK_WRITES: usize = 3;
const LIMITS: [Limit; 4] = [
    Limit { size: 250.0, per_second: 25.0, header: "x-ms-ratelimit-remaining-subscription-reads", per_step: 3.0 },
    Limit { size: 200.0, per_second: 10.0, header: "x-ms-ratelimit-remaining-subscription-writes", per_step: 1.0 },
    Limit { size: 200.0, per_second: 10.0, header: "x-ms-ratelimit-remaining-subscription-deletes", per_step: 1.0 },
    Limit { size: 1000.0, per_second: 1000.0 / 300.0, header: "", per_step: 1.0 },
];

#[derive(Default)]
pub(crate) struct Budget(Mutex<HashMap<String, Buckets>>);

struct Buckets {
    tokens: [f64; 4],
    updated: Instant,
}

impl Budget {
    pub fn note(&self, method: &Method, url: &Url, reply: &Reply) {
        let Some(subscription) = url.path_segments().and_then(|mut segments| segments.nth(1)) else { return };
        let kind = match *method {
            Method::GET => READS,
            Method::DELETE => DELETES,
            _ => WRITES,
        };
        let is_network_write = kind != READS && url.path().contains("/Microsoft.Network/");
        let stated = reply.header(LIMITS[kind].header).and_then(|left| left.parse::<u32>().ok());
        self.with(subscription, |tokens| {
            tokens[kind] = (tokens[kind] - 1.0).min(stated.map_or(f64::MAX, f64::from)).max(0.0);
            tokens[NETWORK_WRITES] = (tokens[NETWORK_WRITES] - f64::from(is_network_write)).max(0.0);
        });
    }

    pub fn spare_steps(&self, subscription: &str) -> usize {
        self.with(subscription, |tokens| {
            let steps = tokens.iter().zip(&LIMITS).map(|(left, limit)| (left - limit.size * RESERVE) / limit.per_step);
            steps.fold(f64::MAX, f64::min).max(0.0) as usize
        })
    }

    fn with<T>(&self, subscription: &str, use_tokens: impl FnOnce(&mut [f64; 4]) -> T) -> T {
        let (mut all, now) = (self.0.lock(), Instant::now());
        let full = || Buckets { tokens: LIMITS.map(|limit| limit.size), updated: now };
        let buckets = all.entry(subscription.to_lowercase()).or_insert_with(full);
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut buckets.updated, now)).as_secs_f64();
        for (tokens, limit) in buckets.tokens.iter_mut().zip(&LIMITS) {
            *tokens = (*tokens + elapsed * limit.per_second).min(limit.size);
        }
        use_tokens(&mut buckets.tokens)
    }
}
