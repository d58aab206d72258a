//! A network security group. cloud-provider-azure adds rules to it too.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Home, NETWORK_API_VERSION, merge};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;
use capvmss_api::SecurityRule;
use capvmss_api::json::compact;

const READ_ONLY: [&str; 4] = ["defaultSecurityRules", "flowLogs", "networkInterfaces", "subnets"];

pub struct SecurityGroup<'a> {
    pub home: &'a Home,
    pub name: &'a str,
    pub rules: Vec<&'a SecurityRule>,
    /// Rules that we wrote earlier and now remove.
    pub dropped_rules: BTreeSet<String>,
    pub tags: Tags,
}

#[async_trait]
impl Service for SecurityGroup<'_> {
    fn kind(&self) -> Kind {
        Kind::new("securitygroups", NETWORK_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.home.group.network("networkSecurityGroups", self.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.tags.named(self.name))
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        let rules: Vec<Value> = self.rules.iter().map(|rule| rule_body(rule)).collect();
        let wanted = json!({"location": self.home.location, "properties": {"securityRules": rules}});
        let is_dropped = |rule: &Value| rule["name"].as_str().is_some_and(|name| self.dropped_rules.contains(name));
        let Some(existing) =
            existing.filter(|existing| existing.items("/properties/securityRules").iter().any(is_dropped))
        else {
            return Ok(merge::wanted_body(existing, wanted, &READ_ONLY));
        };
        let mut body = merge::merged(existing, &wanted, &READ_ONLY);
        if let Some(Value::Array(rules)) = body.pointer_mut("/properties/securityRules") {
            rules.retain(|rule| !is_dropped(rule));
        }
        Ok(Some(body))
    }
}

fn rule_body(rule: &SecurityRule) -> Value {
    let or_any = |text: &str| if text.is_empty() { "*" } else { text }.to_owned();
    compact(&json!({
        "name": rule.name,
        "properties": {
            "description": rule.description,
            "priority": rule.priority,
            "access": rule.action,
            "direction": rule.direction,
            "protocol": rule.protocol,
            "sourceAddressPrefix": rule.sources.is_empty().then(|| or_any(&rule.source)),
            "sourceAddressPrefixes": rule.sources,
            "sourcePortRange": or_any(&rule.source_ports),
            "destinationAddressPrefix": or_any(&rule.destination),
            "destinationPortRange": or_any(&rule.destination_ports),
        },
    }))
}
