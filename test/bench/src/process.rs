//! What Linux knows of the manager's process.

use std::fs;

use anyhow::{Context, Result};
use sandbox::Sandbox;

/// Linux reports CPU time in these, whatever its own clock.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Process(u32);

impl Process {
    pub fn of_manager(sandbox: &Sandbox) -> Result<Self> {
        sandbox.manager().process_id().map(Self)
    }

    pub fn rss_mib(&self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    pub fn peak_rss_mib(&self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    /// In user and kernel mode, over all threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.read("stat")?;
        // The program's name comes before, and may hold spaces.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(ticks / TICKS_PER_SECOND)
    }

    fn mib(&self, label: &str) -> Result<f64> {
        let status = self.read("status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        Ok(kib.context("the manager has ended")?.parse::<f64>()? / 1024.0)
    }

    fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).context("the manager has ended")
    }
}
