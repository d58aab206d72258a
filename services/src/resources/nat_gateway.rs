//! A NAT gateway, through which nodes reach the internet.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Home, NETWORK_API_VERSION, merge};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;
use capvmss_api::json::compact;

pub struct NatGateway<'a> {
    pub home: &'a Home,
    pub spec: &'a capvmss_api::NatGateway,
    pub public_ip: ResourceId,
}

#[async_trait]
impl Service for NatGateway<'_> {
    fn kind(&self) -> Kind {
        Kind::new("natgateways", NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.home.group.network("natGateways", &self.spec.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.home.tags.named(&self.spec.name))
    }

    fn can_be_borrowed(&self) -> bool {
        true
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        merge::check_zones(existing, &self.spec.zones)?;
        let wanted = compact(&json!({
            "location": self.home.location,
            "sku": {"name": "Standard"},
            "zones": self.spec.zones,
            "properties": {"publicIpAddresses": [self.public_ip.reference()]},
        }));
        Ok(merge::wanted_body(existing, wanted, &["subnets"]))
    }
}
