//! What the Go provider (CAPZ) was recorded doing, and the means to play its part.

mod case;
pub mod comparison;
pub mod differences;
pub mod guide;
mod installation;
mod requests;
mod running_pool;
mod stand_in;

pub use case::{Case, Recordings};
pub use installation::{install, notice_pause};
pub use requests::Request;
pub use running_pool::GrowingPool;
pub use stand_in::StandIn;
