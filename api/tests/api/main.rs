#![cfg(test)]

mod crds;
mod defaults;
mod inherited;
mod recorded;
mod support;
mod validation;
