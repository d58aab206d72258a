//! One controller per kind.
