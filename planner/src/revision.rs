//! A name for what a pool's nodes are made of. When it changes, the pool rolls.

use capvmss_api::json::digest;
use capvmss_api::{PoolVmTemplate, VmIdentity};
use serde_json::json;

/// Instances store revisions, so the way that `v1` is computed must never change. Unset fields are left out of the
/// hash, which lets the API gain optional ones.
const VERSION: &str = "v1";

/// What a node is made of, with defaults resolved. Tags, replica counts and the join token are no part of it.
pub struct Ingredients<'a> {
    pub template: &'a PoolVmTemplate,
    pub identity: &'a VmIdentity,
    pub kubernetes_version: &'a str,
    /// The name of the bootstrap Secret. Its content changes with every new join token.
    pub bootstrap_secret: &'a str,
}

impl Ingredients<'_> {
    pub fn revision(&self) -> String {
        let mut template = self.template.clone();
        template.vm.vm_size.make_ascii_lowercase();
        template.vm.disable_vm_bootstrap_extension = template.vm.wants_bootstrap_extension().then_some(false);
        let mut identities: Vec<String> = self
            .identity
            .user_assigned_identities
            .iter()
            .map(|identity| identity.resource_id().to_lowercase())
            .collect();
        // The first one goes into azure.json, so only the order of the others is free.
        if let Some((_, others)) = identities.split_first_mut() {
            others.sort();
        }
        let ingredients = json!({
            "template": template,
            "identity": self.identity.identity,
            "userAssignedIdentities": identities,
            "kubernetesVersion": self.kubernetes_version,
            "bootstrapSecret": self.bootstrap_secret,
        });
        format!("{VERSION}-{}", digest(&ingredients))
    }
}
