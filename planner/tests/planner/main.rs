#![cfg(test)]

mod accidents;
mod autoscalers;
mod boot;
mod bootstrap;
mod drift;
mod histories;
mod holds;
mod launches;
mod models;
mod placement;
mod polling;
mod previews;
mod regions;
mod repair;
mod reports;
mod reservations;
mod returns;
mod revisions;
mod roles;
mod rollouts;
mod scaling;
mod sizes;
mod writes;
