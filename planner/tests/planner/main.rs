#![cfg(test)]

mod controller;
mod forecasts;
mod histories;
mod holds;
mod placement;
mod revisions;
mod scenarios;
mod sizes;
mod world;
