//! Pure decisions about pools and VM sizes: no clock, no network, no randomness but a seed.

pub mod backoff;
pub mod boot;
pub mod bootstrap;
pub mod model;
pub mod placement;
pub mod pool;
pub mod revision;
pub mod role;
pub mod sizes;
pub mod versions;
