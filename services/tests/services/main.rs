#![cfg(test)]

mod catalogue;
mod client;
mod credentials;
mod errors;
mod operations;
mod reconciler;
mod support;
