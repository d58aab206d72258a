//! The public load balancer in front of the API servers. It also carries their outbound traffic.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Home, NETWORK_API_VERSION, merge};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;

const PROBE: &str = "HTTPSProbe";

pub struct ApiServerBalancer<'a> {
    pub home: &'a Home,
    pub spec: &'a capvmss_api::LoadBalancer,
    pub frontend: &'a str,
    pub public_ip: ResourceId,
    pub port: i32,
}

#[async_trait]
impl Service for ApiServerBalancer<'_> {
    fn kind(&self) -> Kind {
        Kind::new("loadbalancers", NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.home.group.network("loadBalancers", &self.spec.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.home.tags.with_role("apiserver"))
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        let id = self.id();
        let frontend = id.child("frontendIPConfigurations", self.frontend).reference();
        let pool = id.child("backendAddressPools", &self.spec.backend_pool.name).reference();
        let wanted = json!({
            "location": self.home.location,
            "sku": {"name": self.spec.sku},
            "properties": {
                "frontendIPConfigurations": [{"name": self.frontend,
                    "properties": {"publicIPAddress": self.public_ip.reference()}}],
                "backendAddressPools": [{"name": self.spec.backend_pool.name}],
                "probes": [{
                    "name": PROBE,
                    "properties": {
                        "protocol": "Https",
                        "port": self.port,
                        "requestPath": "/readyz",
                        "intervalInSeconds": 15,
                        "probeThreshold": 1,
                    },
                }],
                "loadBalancingRules": [{
                    "name": "LBRuleHTTPS",
                    "properties": {
                        "protocol": "Tcp",
                        "frontendIPConfiguration": frontend,
                        "frontendPort": self.port,
                        "backendAddressPool": pool,
                        "backendPort": self.port,
                        "probe": id.child("probes", PROBE).reference(),
                        "idleTimeoutInMinutes": self.spec.idle_timeout_in_minutes,
                        "loadDistribution": "Default",
                        "enableFloatingIP": false,
                        "disableOutboundSnat": true,
                    },
                }],
                "outboundRules": [{
                    "name": "OutboundNATAllProtocols",
                    "properties": {
                        "protocol": "All",
                        "frontendIPConfigurations": [frontend],
                        "backendAddressPool": pool,
                        "idleTimeoutInMinutes": self.spec.idle_timeout_in_minutes,
                    },
                }],
            },
        });
        Ok(merge::wanted_body(existing, wanted, &[]))
    }
}
