//! Each scenario has sandboxes of its own.

mod churn;
mod fleet;
mod life;
mod reaction;
mod rollout;
mod throttling;

use anyhow::Result;
use armsim::RequestRecord;
use clap::ValueEnum;
use jiff::Timestamp;

use crate::Bench;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// The delay from an edit to the first write.
    Reaction,
    /// One pool's calls and memory as it grows, shrinks and idles.
    Life,
    /// The replacement of a whole pool.
    Rollout,
    /// Many pools that grow at once.
    Throttling,
    /// Memory while pools keep changing.
    Churn,
    /// Memory and CPU time for many pools, and for a large one.
    Fleet,
}

impl Scenario {
    pub fn needs_idle_machine(self) -> bool {
        self == Self::Reaction
    }

    pub async fn play(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Reaction => repeat(bench, reaction::play).await,
            Self::Life => repeat(bench, life::play).await,
            Self::Rollout => rollout::play(bench).await,
            Self::Throttling => throttling::play(bench).await,
            Self::Churn => churn::play(bench).await,
            Self::Fleet => repeat(bench, fleet::play).await,
        }
    }
}

async fn repeat(bench: &Bench, play: impl AsyncFn(&Bench) -> Result<()>) -> Result<()> {
    for _ in 0..bench.sizes.runs {
        play(bench).await?;
    }
    Ok(())
}

fn is_write(call: &&RequestRecord) -> bool {
    call.method != "GET"
}

fn milliseconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_millis_f64()
}
