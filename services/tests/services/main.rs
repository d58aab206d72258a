#![cfg(test)]

mod catalogue;
mod certificates;
mod client;
mod cluster;
mod credentials;
mod deployments;
mod errors;
mod market;
mod operations;
mod origins;
mod properties;
mod reconciler;
mod recorded;
mod support;
