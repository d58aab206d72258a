#![cfg(test)]

mod controller;
mod histories;
mod placement;
mod revisions;
mod scenarios;
mod sizes;
mod world;
