//! The vCPU quotas of a subscription in one location.

use capvmss_api::market::{Quota, Usage};
use serde_json::Value;

use crate::arm::{Arm, Error};
use crate::resources::COMPUTE_API_VERSION;

pub async fn quota(arm: &Arm, subscription: &str, location: &str) -> Result<Quota, Error> {
    let path = ["subscriptions", subscription, "providers", "Microsoft.Compute", "locations", location, "usages"];
    let entries: Vec<Value> = arm.list(arm.url(&path, COMPUTE_API_VERSION, &[])?).await?;
    // An entry that cannot be read, such as a limit of -1, limits nothing.
    let usage = |entry: &Value| {
        let name = entry["name"]["value"].as_str()?.to_owned();
        Some(Usage { name, used: entry["currentValue"].as_u64()?, limit: entry["limit"].as_u64()? })
    };
    Ok(entries.iter().filter_map(usage).collect())
}
