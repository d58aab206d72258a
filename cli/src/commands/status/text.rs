//! The status as people read it.

use super::Status;
use super::pool::{Instance, Pool};
use crate::commands::output::{Report, or_dash};

const BAR_WIDTH: u64 = 20;

impl Report for Status {
    fn lines(&self) -> Vec<String> {
        if self.pools.is_empty() {
            return vec![format!("There is no pool in {}.", self.place)];
        }
        self.pools.iter().map(pool_lines).collect::<Vec<_>>().join(&String::new())
    }
}

fn pool_lines(pool: &Pool) -> Vec<String> {
    let wanted = pool.desired_replicas.unwrap_or(pool.replicas);
    let state = pool.waiting_for.first().filter(|_| !pool.ready).map_or("Ready", |waiting| &waiting.reason);
    let mut lines = vec![
        format!(
            "{}/{} ({}, cluster {}): {state}",
            pool.namespace,
            pool.name,
            pool.orchestration_mode,
            or_dash(&pool.cluster)
        ),
        format!(
            "  {} {}/{wanted} up to date and ready; {} in Azure, {} available",
            bar(pool.finished_replicas, pool.up_to_date_replicas, wanted),
            pool.finished_replicas,
            pool.replicas,
            pool.available_replicas,
        ),
    ];
    let waits = pool.waiting_for.iter().map(|it| format!("  {}: {}", it.reason, it.message.replace('\t', " ")));
    lines.extend(waits);
    lines.extend(
        pool.operations.iter().map(|it| format!("  Running in Azure: {} {} {}", it.method, it.service, it.name)),
    );
    if !pool.instances.is_empty() {
        lines.push("  INSTANCE\tSIZE\tZONE\tPRIORITY\tPOWER\tREVISION\tNODE\tSTATE".to_owned());
        lines.extend(pool.instances.iter().map(instance_line));
    }
    lines
}

fn instance_line(instance: &Instance) -> String {
    let Instance { name, size, zone, priority, power, node, state, .. } = instance;
    let revision = format!("{}{}", or_dash(&instance.revision), if instance.up_to_date { "" } else { " (old)" });
    format!("  {}", [name, size, zone, priority, power, &revision, node, state].map(|cell| or_dash(cell)).join("\t"))
}

/// `#` is finished, `+` is made and not ready yet, and `-` is still to be made.
fn bar(finished: u64, made: u64, wanted: u64) -> String {
    let width = |count: u64| (count.min(wanted).saturating_mul(BAR_WIDTH)).checked_div(wanted).unwrap_or(BAR_WIDTH);
    let mark = |cell| match cell {
        _ if cell < width(finished) => '#',
        _ if cell < width(made) => '+',
        _ => '-',
    };
    format!("[{}]", (0..BAR_WIDTH).map(mark).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::bar;

    #[test]
    fn the_bar_is_full_only_when_all_are_finished() {
        assert_eq!(bar(1, 2, 4), "[#####+++++----------]");
        assert_eq!(bar(999, 999, 1000), "[###################-]");
        assert_eq!(bar(5, 5, 2), "[####################]");
        assert_eq!(bar(0, 0, 0), "[####################]");
    }
}
