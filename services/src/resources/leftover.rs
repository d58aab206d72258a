//! A network resource that we made and that the spec no longer has. Only its ID is known.

use async_trait::async_trait;
use serde_json::Value;

use super::{Home, NETWORK_API_VERSION};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};

/// A resource refers only to types that come before its own.
const TYPES: [&str; 7] = [
    "publicIPAddresses",
    "networkSecurityGroups",
    "routeTables",
    "natGateways",
    "loadBalancers",
    "virtualNetworks",
    "subnets",
];

pub struct Leftover<'a> {
    pub home: &'a Home,
    pub id: ResourceId,
}

impl Leftover<'_> {
    /// Leftovers are deleted from the highest rank down.
    pub fn rank(&self) -> Option<usize> {
        TYPES.iter().position(|type_| *type_ == self.id.type_())
    }
}

#[async_trait]
impl Service for Leftover<'_> {
    fn kind(&self) -> Kind {
        Kind::new(self.rank().map_or("leftovers", |rank| TYPES[rank]), NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.id.clone()
    }

    async fn is_ours(&self, existing: &Resource, arm: &Arm) -> Result<bool, Error> {
        if self.id.type_() == "subnets" {
            return self.home.owns(arm, &self.id.parent(), NETWORK_API_VERSION).await;
        }
        Ok(self.home.tags.check_owner(existing).is_ok())
    }

    async fn body(&self, _existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        Ok(None)
    }
}
