//! Runs one worker for each object.
//!
//! A worker is woken by a change to anything that its last pass read, so there is no table of watches to get wrong.
//! It keeps memory between passes, such as its last read of Azure, and starts from nothing after a restart.

pub mod cache;
pub mod mandate;
mod pass;
pub mod secrets;
mod stop;
mod subject;
pub mod unparsed;
pub mod wake;
pub mod worker;

pub use pass::Pass;
pub use stop::{Failures, Stop, is_routine};
pub use subject::{Reported, Subject, patch_metadata, patch_status};
