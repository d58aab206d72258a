//! Each test starts its own sandbox.
#![cfg(test)]

mod conformance;
mod crds;
mod fields;
mod identities;
mod lifecycle;
mod network;
mod quiet;
mod recovery;
mod rollouts;
mod scaling;
mod selection;
mod sizes;
mod support;
