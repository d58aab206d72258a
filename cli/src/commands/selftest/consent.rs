//! Says what a run will make and cost, and asks whether to go on.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use capvmss_api::market::{Prices, Priority};
use capvmss_services::selftest::TestEnvironment;

use super::checks::Check;
use super::report::delete_command;
use crate::commands::output::counted;
use crate::commands::terminal;

/// We have not timed a run on Azure. This is a guess at each check, and at how long each of its VMs is billed.
const MINUTES_PER_CHECK: f64 = 5.0;
const MINUTES_PER_VM: f64 = 15.0;
/// A guess at the NAT gateway, load balancer, addresses, disks and bastion host together.
const OTHER_DOLLARS_PER_HOUR: f64 = 0.2;

pub fn obtain(environment: &TestEnvironment, checks: &[Check], prices: &Prices, is_given: bool) -> Result<()> {
    let mut stderr = std::io::stderr();
    for line in describe(environment, checks, prices) {
        let lines = terminal::width().map_or_else(|| vec![line.clone()], |width| terminal::wrap(&line, width));
        writeln!(stderr, "{}", lines.join("\n"))?;
    }
    if !is_given {
        write!(stderr, "Go on? [y/N] ")?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was made; answer y, or give --yes"
        );
    }
    Ok(())
}

fn describe(environment: &TestEnvironment, checks: &[Check], prices: &Prices) -> Vec<String> {
    // By size: how many VMs in all, and how many at once.
    let mut vms: BTreeMap<&str, (u32, u32)> = BTreeMap::new();
    for (size, count) in checks.iter().filter_map(|check| environment.resolve(check.vms())).filter(|it| it.1 > 0) {
        let (total, most) = vms.entry(&size.name).or_default();
        (*total, *most) = (*total + count, count.max(*most));
    }
    let minutes = MINUTES_PER_CHECK * (checks.len() + 2) as f64;
    let cost_of = |(size, (total, _)): (&&str, &(u32, u32))| {
        Some(prices.get(size, Priority::Regular)? * f64::from(*total) * MINUTES_PER_VM / 60.0)
    };
    let cost = match vms.iter().map(cost_of).sum::<Option<f64>>() {
        Some(cost) => format!("cost roughly {:.2} USD at list prices", cost + OTHER_DOLLARS_PER_HOUR * minutes / 60.0),
        None => format!("use each VM for roughly {MINUTES_PER_VM} minutes; the prices could not be read"),
    };
    let (group, subscription, location) =
        (environment.group.name(), environment.group.subscription(), &environment.catalogue.location);
    let has = |name: &str| checks.iter().any(|check| check.name() == name);
    let extras = [
        ("bastionNeedsLargeSubnet", "  - a bastion host"),
        ("reservationsListTheirVms", "  - a capacity reservation for one VM"),
        ("privateEndpointsAreFixed", "  - private endpoints"),
        ("signInRefusalIs400", "If you sign in as an application, it also does so once with a wrong secret."),
    ];
    let mut lines = vec![
        format!("This makes the resource group {group} in {location}, in subscription {subscription}, with:"),
        "  - a cluster's network, with a NAT gateway, a load balancer and public addresses".to_owned(),
    ];
    let line = |(size, (total, most)): (&&str, &(u32, u32))| {
        format!("  - {} of size {size}, at most {most} at a time, alone or in scale sets", counted(total, "VM"))
    };
    lines.extend(vms.iter().map(line));
    lines.extend(extras.iter().filter(|(name, _)| has(name)).map(|(_, line)| (*line).to_owned()));
    lines.push(format!("It may take {minutes} minutes, and {cost}."));
    lines.push("It deletes the group at the end, also after Ctrl-C. If it is killed, run:".to_owned());
    lines.push(format!("  {}", delete_command(environment)));
    lines
}
