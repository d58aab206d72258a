//! A real Cluster API control plane on loopback.
