#![cfg(test)]

mod controller;
mod histories;
mod revisions;
mod scenarios;
mod sizes;
mod world;
