//! Runs the commands that need no cluster, as a user does, in a folder outside the checkout.
#![cfg(test)]

mod check;
mod files;
mod manual;
mod sizes;
mod support;
mod usage;
