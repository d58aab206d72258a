//! The availability set that the machines of one control plane or deployment share. It goes with its last VM.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{COMPUTE_API_VERSION, Home};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;

#[derive(Clone, Debug, PartialEq)]
pub struct AvailabilitySet {
    /// The cluster's, since no one machine owns the set.
    pub home: Home,
    pub name: String,
    pub fault_domains: u32,
}

impl AvailabilitySet {
    pub fn id(&self) -> ResourceId {
        self.home.group.compute("availabilitySets", &self.name)
    }

    pub(crate) fn used_by(&self, vm: ResourceId) -> Membership<'_> {
        Membership { set: self, vm }
    }
}

pub(crate) struct Membership<'a> {
    set: &'a AvailabilitySet,
    vm: ResourceId,
}

#[async_trait]
impl Service for Membership<'_> {
    fn kind(&self) -> Kind {
        Kind::new("availabilitysets", COMPUTE_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.set.id()
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.set.home.tags.named(&self.set.name).with_role("common").for_node())
    }

    /// A read may still list VMs that are gone, and then the last two machines would each leave the set to the other.
    async fn is_ours(&self, existing: &Resource, arm: &Arm) -> Result<bool, Error> {
        let members = existing.items("/properties/virtualMachines").iter().filter_map(|vm| vm["id"].as_str());
        for member in members.filter(|member| !self.vm.matches(member)).filter_map(ResourceId::parse) {
            if arm.get(&member, COMPUTE_API_VERSION, &[]).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(self.set.home.tags.check_owner(existing).is_ok())
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        Ok(existing.is_none().then(|| {
            json!({
                "location": self.set.home.location,
                "sku": {"name": "Aligned"},
                "properties": {"platformFaultDomainCount": self.set.fault_domains},
            })
        }))
    }
}
