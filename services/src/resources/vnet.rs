//! The virtual network. Its subnets are written one by one, and kept when it is.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Home, NETWORK_API_VERSION, merge};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;

pub struct Vnet<'a> {
    pub home: &'a Home,
    pub spec: &'a capvmss_api::Vnet,
    pub tags: Tags,
}

#[async_trait]
impl Service for Vnet<'_> {
    fn kind(&self) -> Kind {
        Kind::new("virtualnetworks", NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.home.group.network("virtualNetworks", &self.spec.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.tags.named(&self.spec.name).with_role("common"))
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        let wanted = json!({
            "location": self.home.location,
            "properties": {"addressSpace": {"addressPrefixes": self.spec.cidr_blocks}},
        });
        Ok(merge::wanted_body(existing, wanted, &["flowLogs"]))
    }
}
