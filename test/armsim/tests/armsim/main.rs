//! armsim as a client sees it, over HTTPS.
#![cfg(test)]

mod arm;
mod entra;
mod faults;
mod network;
mod recorded;
mod scale_sets;
mod support;
mod vms;
