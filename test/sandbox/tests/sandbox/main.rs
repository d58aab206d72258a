//! The sandbox with a stand-in for the provider.
#![cfg(test)]

mod cluster;
mod command;
mod lending;
mod manager;
mod support;
