//! A subnet. It takes no tags, and is ours if its network is.

use async_trait::async_trait;
use capvmss_api::json::compact;
use serde_json::{Value, json};

use super::{Home, NETWORK_API_VERSION, merge};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};

pub struct Subnet<'a> {
    pub home: &'a Home,
    pub vnet: ResourceId,
    pub spec: &'a capvmss_api::Subnet,
}

#[async_trait]
impl Service for Subnet<'_> {
    fn kind(&self) -> Kind {
        Kind::new("subnets", NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.vnet.child("subnets", &self.spec.name)
    }

    async fn is_ours(&self, _existing: &Resource, arm: &Arm) -> Result<bool, Error> {
        self.home.owns(arm, &self.vnet, NETWORK_API_VERSION).await
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        let attach =
            |type_: &str, name: &str| (!name.is_empty()).then(|| self.home.group.network(type_, name).reference());
        let mut wanted = compact(&json!({
            "properties": {
                "networkSecurityGroup": attach("networkSecurityGroups", &self.spec.security_group.name),
                "routeTable": attach("routeTables", &self.spec.route_table.name),
                "natGateway": attach("natGateways", &self.spec.nat_gateway.name),
            },
        }));
        // Azure keeps whichever of the two forms it was given.
        let has_list = existing.is_some_and(|existing| !existing.items("/properties/addressPrefixes").is_empty());
        match &self.spec.cidr_blocks[..] {
            [range] if !has_list => wanted["properties"]["addressPrefix"] = json!(range),
            ranges => wanted["properties"]["addressPrefixes"] = json!(ranges),
        }
        Ok(merge::wanted_body(existing, wanted, merge::child_read_only()))
    }
}
