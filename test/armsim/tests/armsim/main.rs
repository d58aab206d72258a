//! armsim as a client sees it, over HTTPS.
#![cfg(test)]

mod arm;
mod entra;
mod faults;
mod flexible;
mod mishaps;
mod network;
mod recorded;
mod roles;
mod scale_sets;
mod support;
mod vms;
mod windows;
mod workload;
