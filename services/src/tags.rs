//! Tags, and what they prove about who owns a resource.

use std::collections::BTreeSet;

use capvmss_api::conditions::reason;
use capvmss_api::tags::{self, find, same_name};
use capvmss_api::{StringMap, json};

use crate::arm::{Class, Error, Resource, ResourceId};
use crate::compute::disks;

/// Names the object that owns a resource. The Go provider's tag names only the Cluster, without its namespace.
pub const OWNER_TAG: &str = "capvmss-owner";
const CAPZ_PREFIX: &str = "sigs.k8s.io_cluster-api-provider-azure";
const MAX_VALUE_CHARS: usize = 256;

/// The tags that an object wants on one of its resources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags {
    cluster: String,
    owner: String,
    /// The user's tags, which the provider's own override.
    given: StringMap,
    own: StringMap,
    /// Tags that we wrote earlier and now remove. Those of other writers stay.
    dropped: BTreeSet<String>,
    /// We know that we have made the resources, so one that lacks our tags has lost them.
    were_written: bool,
}

/// Whose a resource is, by its tags.
#[derive(Debug, PartialEq)]
pub enum Owner {
    Us,
    /// The value of its [`OWNER_TAG`].
    Other(String),
    Unknown,
}

impl Tags {
    /// `cluster` is the Cluster's name; the rest names the owning object.
    pub fn owned_by(cluster: &str, namespace: &str, kind: &str, name: &str) -> Self {
        let mut owner = format!("{namespace}/{kind}/{name}");
        if owner.len() > MAX_VALUE_CHARS {
            owner = format!("{namespace}/{kind}/hash_{}", json::digest(&name));
        }
        let tags = Self { cluster: cluster.to_owned(), owner: owner.clone(), ..Self::default() };
        tags.with(OWNER_TAG, &owner).with(&tags.cluster_tag(), "owned")
    }

    /// Adds the user's tags, and the names of those that the user has removed.
    #[must_use]
    pub fn with_given(&self, given: &StringMap, dropped: BTreeSet<String>) -> Self {
        let mut tags = self.clone();
        tags.given = tags::merged(&self.given, given);
        tags.dropped.extend(dropped);
        tags
    }

    #[must_use]
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut tags = self.clone();
        tags.own.insert(name.to_owned(), value.to_owned());
        tags
    }

    #[must_use]
    pub fn without(&self, name: &str) -> Self {
        self.with_given(&StringMap::new(), [name.to_owned()].into())
    }

    #[must_use]
    pub fn named(&self, name: &str) -> Self {
        self.with("Name", name)
    }

    #[must_use]
    pub fn with_role(&self, role: &str) -> Self {
        self.with(&format!("{CAPZ_PREFIX}_role"), role)
    }

    /// Adds the tag by which cloud-provider-azure knows the cluster's machines.
    #[must_use]
    pub fn for_node(&self) -> Self {
        self.with(&format!("kubernetes.io_cluster_{}", self.cluster), "owned")
    }

    /// Keeps as many of the user's tags as a private DNS zone or link takes, and removes those that no longer fit.
    #[must_use]
    pub(crate) fn for_private_dns(&self) -> Self {
        let mut fitted = Self { given: tags::for_private_dns(&self.given), ..self.clone() };
        fitted.dropped.extend(self.given.keys().filter(|name| tags::is_private_dns_name(name)).cloned());
        fitted
    }

    #[must_use]
    pub fn once_written(&self) -> Self {
        Self { were_written: true, ..self.clone() }
    }

    /// A resource is ours by our tag, or if the Go provider made it for this Cluster and nobody has adopted it.
    pub fn owner_of(&self, found: &StringMap) -> Owner {
        match (find(found, OWNER_TAG), find(found, &self.cluster_tag())) {
            (Some(owner), _) if owner != self.owner => Owner::Other(owner.to_owned()),
            (Some(_), _) | (None, Some("owned")) => Owner::Us,
            (None, _) => Owner::Unknown,
        }
    }

    /// They are also lost under those of another kind of object in our namespace: no copy of our object writes those.
    pub fn are_lost_from(&self, found: &StringMap) -> bool {
        let is_pasted = |other: &str| {
            let [ours, theirs] = [self.owner.as_str(), other].map(|owner| owner.split('/').collect::<Vec<_>>());
            ours.first() == theirs.first() && ours.get(1) != theirs.get(1)
        };
        self.were_written
            && match self.owner_of(found) {
                Owner::Us => false,
                Owner::Other(other) => is_pasted(&other),
                Owner::Unknown => true,
            }
    }

    pub fn check_owner(&self, existing: &Resource) -> Result<(), Error> {
        self.check(&existing.tags())
    }

    pub(crate) fn check(&self, found: &StringMap) -> Result<(), Error> {
        let taken =
            |whose| format!("exists already and {whose}, so it is left alone; choose another name or resource group");
        let message = match self.owner_of(found) {
            Owner::Us => return Ok(()),
            _ if self.are_lost_from(found) => {
                format!("has lost its tags, so it is left alone; restore the tag {OWNER_TAG}={}", self.owner)
            }
            Owner::Other(owner) => taken(format!("belongs to {owner}")),
            Owner::Unknown => taken(format!("was not made for cluster {}", self.cluster)),
        };
        Err(Error::new(Class::Invalid, reason::NOT_OWNED, message))
    }

    /// Whether a resource was made for this cluster or one of its machines. One that merely has a copy of their tags
    /// has another name than the tags say.
    pub fn is_of_this_cluster(&self, id: &ResourceId, existing: &Resource) -> bool {
        let (found, namespace) = (existing.tags(), self.owner.split('/').next());
        let (name, tagged) = (id.name().to_lowercase(), find(&found, "Name").unwrap_or_default().to_lowercase());
        // Azure names these after the VM or scale set whose tags it gives them. A listing has no properties.
        let inherits = match id.type_() {
            "disks" => !disks::may_be_copy(existing),
            "virtualMachines" => {
                existing.at("/properties").is_null()
                    || !existing.text("/properties/virtualMachineScaleSet/id").is_empty()
            }
            _ => false,
        };
        let is_of_machine =
            ["disks", "networkInterfaces", "virtualMachines", "virtualMachineScaleSets"].contains(&id.type_());
        let may_own = |owner: &str| owner.split('/').next() == namespace && !(is_of_machine && owner == self.owner);
        self.is_of_cluster(existing)
            && find(&found, OWNER_TAG).is_none_or(may_own)
            && (name == tagged || (inherits && name.starts_with(&format!("{tagged}_"))))
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Whether a resource has our owner tag, which is what a search by tag goes by.
    pub fn names_owner_of(&self, existing: &Resource) -> bool {
        find(&existing.tags(), OWNER_TAG) == Some(&self.owner)
    }

    /// Whether `existing` was made for another Cluster of the same name, whose default names collide with ours.
    pub fn is_namesakes(&self, existing: &Resource) -> bool {
        self.is_of_cluster(existing) && self.check_owner(existing).is_err()
    }

    /// The value of [`OWNER_TAG`].
    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn is_of_cluster(&self, existing: &Resource) -> bool {
        find(&existing.tags(), &self.cluster_tag()) == Some("owned")
    }

    pub fn digest(&self) -> String {
        // We hash a list of pairs, because the compact form of a map would drop tags with empty values.
        json::digest(&self.wanted().into_iter().collect::<Vec<_>>())
    }

    /// The wanted tags that `existing` lacks, or has with another value.
    pub fn missing_from(&self, existing: &StringMap) -> StringMap {
        self.wanted().into_iter().filter(|(name, value)| find(existing, name) != Some(value)).collect()
    }

    /// The tags of `existing` that we remove.
    pub fn stale_in(&self, existing: &StringMap) -> StringMap {
        let wanted = self.wanted();
        let is_stale =
            |name: &str| self.dropped.iter().any(|dropped| same_name(dropped, name)) && find(&wanted, name).is_none();
        existing.clone().into_iter().filter(|(name, _)| is_stale(name)).collect()
    }

    /// All the tags that a resource should have after a write that replaces them.
    pub fn applied_to(&self, existing: &StringMap) -> StringMap {
        let (missing, stale) = (self.missing_from(existing), self.stale_in(existing));
        let mut tags = existing.clone();
        tags.retain(|name, _| !stale.contains_key(name) && find(&missing, name).is_none());
        tags.extend(missing);
        tags
    }

    fn wanted(&self) -> StringMap {
        tags::merged(&self.given, &self.own)
    }

    fn cluster_tag(&self) -> String {
        format!("{CAPZ_PREFIX}_cluster_{}", self.cluster)
    }
}
