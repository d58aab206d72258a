//! Each test starts its own sandbox.
#![cfg(test)]

mod autoscalers;
mod capz;
mod capz_flavors;
mod capz_takeover;
mod clusters;
mod commands;
mod conformance;
mod crds;
mod election;
mod faults;
mod fields;
mod flavors;
mod guards;
mod identities;
mod launches;
mod lifecycle;
mod machines;
mod moving;
mod network;
mod observing;
mod operating;
mod packaging;
mod placed;
mod placement;
mod quiet;
mod recovery;
mod repair;
mod rollouts;
mod scaling;
mod schemas;
mod selection;
mod sizes;
mod support;
