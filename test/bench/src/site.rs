//! A sandbox for a scenario, whichever provider runs in it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use armsim::{OperationRecord, RequestRecord, Settings};
use e2e::Objects;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use sandbox::{Options, Pace, Sandbox};

use crate::stand_in::StandIn;
use crate::{Bench, manifests};

const BOOT_SECONDS: u32 = 60;
const DELAY_SPREAD: f64 = 0.2;
const PATIENCE: Duration = Duration::from_mins(40);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 8;

/// Who writes the Machines.
#[derive(Clone, Copy, PartialEq)]
pub enum Core {
    ClusterApi,
    StandIn,
}

pub struct Site {
    pub stand_in: Option<StandIn>,
    pub sandbox: Sandbox,
    pub surge: usize,
    is_smoke: bool,
}

/// As a nice value. A scenario that is timed keeps the usual one.
#[derive(Clone, Copy)]
pub enum Priority {
    /// For counts, which a long wait for the CPU can raise.
    Low = 10,
    /// For memory and CPU time.
    Lowest = 19,
}

impl Site {
    /// Azure's clock starts fast.
    pub async fn start(bench: &Bench, core: Core) -> Result<Self> {
        Self::start_with(bench, core, bench.options.clone()).await
    }

    /// For a scenario that has the machine to itself.
    pub async fn start_on_all_cores(bench: &Bench, core: Core) -> Result<Self> {
        Self::start_with(bench, core, Options { all_cores: true, ..bench.options.clone() }).await
    }

    pub async fn start_with(bench: &Bench, core: Core, options: Options) -> Result<Self> {
        let armsim = Settings { throttling: true, boot_seconds: BOOT_SECONDS, ..Settings::default() };
        let without_cluster_api = core == Core::StandIn;
        let options = Options { armsim, pace: Pace::Shipped, without_cluster_api, ..options };
        let sandbox = Sandbox::start(options).await?;
        if core == Core::ClusterApi {
            sandbox.apply(&manifests::control_plane_crd().to_string()).await?;
            sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=3m"]).await?;
        }
        let workload = Objects { client: sandbox.workload(), namespace: "kube-system".to_owned() };
        workload.ensure(&manifests::join_token()).await?;
        let stand_in = if without_cluster_api { Some(StandIn::start(&sandbox).await?) } else { None };
        Ok(Self { stand_in, sandbox, surge: bench.sizes.step, is_smoke: bench.sizes.is_smoke })
    }

    pub fn set_time_scale(&self, time_scale: f64) {
        self.sandbox.armsim().configure(|settings| settings.time_scale = time_scale);
    }

    /// Puts Azure on the scenario's clock, with delays that differ from one operation, and one run, to the next.
    pub fn vary_delays(&self, time_scale: f64, run: usize) {
        self.sandbox.armsim().configure(|settings| {
            (settings.time_scale, settings.delay_spread, settings.delay_seed) = (time_scale, DELAY_SPREAD, run as u32);
        });
    }

    /// Lets the programs of other sites go first.
    pub async fn yield_cpu(&self, priority: Priority) -> Result<()> {
        if self.is_smoke {
            return Ok(());
        }
        let ids = self.sandbox.process_ids();
        let group = ids.get("watchdog").map(u32::to_string).unwrap_or_default();
        self.sandbox.run("renice", &["-n", &(priority as u8).to_string(), "-g", &group], "", &[]).await.map(drop)
    }

    pub fn calls_since(&self, start: Timestamp) -> Vec<RequestRecord> {
        let mut calls = self.sandbox.armsim().requests();
        calls.retain(|call| call.time >= start);
        calls
    }

    pub fn operations_since(&self, start: Timestamp) -> Vec<OperationRecord> {
        let mut operations = self.sandbox.armsim().operations();
        operations.retain(|operation| operation.time >= start);
        operations
    }

    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let started = Instant::now();
            if holds().await? {
                return Ok(());
            }
            let manager = self.sandbox.manager();
            if Instant::now() > deadline || manager.exit_status()?.is_some() {
                let log = manager.log()?;
                let last: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(15)).collect();
                bail!("gave up waiting until {what}. The manager's last output:\n{}", last.join("\n"));
            }
            tokio::time::sleep(LOOK_INTERVAL.max(started.elapsed() * 2)).await;
        }
    }
}

/// Does `work` on several items at a time.
pub async fn each<'a, T, F: Future<Output = Result<()>>>(items: &'a [T], work: impl Fn(&'a T) -> F) -> Result<()> {
    stream::iter(items).map(work).buffer_unordered(CONCURRENCY).try_collect().await
}
