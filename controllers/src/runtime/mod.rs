//! Runs one worker for each object.
//!
//! A worker is woken by a change to anything that its last pass read, so there is no table of watches to get wrong.
//! It keeps memory between passes, such as its last read of Azure, and starts from nothing after a restart.

pub mod cache;
mod context;
mod error;
mod events;
pub mod lease;
pub mod manager;
pub mod on_demand;
mod reads;
pub mod turn;
pub mod wake;
pub mod worker;
mod writer;

pub use context::ReconcileContext;
pub use error::{Failures, ReconcileError};
pub use writer::{ObjectWriter, Recorded, Reported, patch_metadata, patch_status};
