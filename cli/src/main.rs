//! A Cluster API infrastructure provider for Azure VM scale sets.
fn main() {}
