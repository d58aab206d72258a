#![cfg(test)]

mod crds;
mod defaults;
mod recorded;
mod support;
mod validation;
