//! Azure: credentials, the ARM client, the generic reconciler, and one module per resource.

pub mod arm;
mod azure;
mod catalogue;
pub mod cloud;
pub mod credentials;
pub mod graph;
pub mod held;
pub mod login;
pub mod machine;
mod metrics;
pub mod network;
mod prices;
pub mod reconciler;
pub mod resources;
pub mod tags;
mod template;
pub mod usages;

pub use azure::{Azure, AzureOptions};
pub use catalogue::parse_catalogue;
