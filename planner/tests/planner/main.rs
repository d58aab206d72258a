#![cfg(test)]

mod controller;
mod forecasts;
mod histories;
mod placement;
mod revisions;
mod scenarios;
mod sizes;
mod world;
