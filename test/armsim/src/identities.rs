//! Managed identities: user-assigned ones as resources, and their use by VMs and scale sets.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    error::{ArmError, ArmResult},
    json::{Json, guid},
    route::{Address, Kind},
    schema::missing,
    world::{Resource, World},
};

/// A user-assigned identity that someone made beforehand.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Identity {
    pub subscription_id: String,
    pub resource_group: String,
    pub name: String,
    pub location: String,
    pub tenant_id: String,
    pub client_id: String,
}

impl World {
    /// Creates the identity, and its group if need be. Returns its resource ID.
    pub fn seed_identity(&mut self, identity: &Identity) -> String {
        let group_id =
            format!("/subscriptions/{}/resourceGroups/{}", identity.subscription_id, identity.resource_group);
        if self.get(&group_id).is_none() {
            let mut group = Resource::new(Kind::Group, &group_id, json!({"location": identity.location}));
            group.set_state("Succeeded");
            self.store(group);
        }
        let id = Address::new(&group_id, Kind::Identity, &identity.name).id;
        let properties = json!({"tenantId": identity.tenant_id, "clientId": identity.client_id, "principalId": guid()});
        let body = json!({"location": identity.location, "tags": {}, "properties": properties});
        let mut resource = Resource::new(Kind::Identity, &id, body);
        resource.hidden.principal_since = Some(Instant::now());
        self.store(resource);
        id
    }

    /// `None` if no identity has this principal.
    pub fn is_principal_replicated(&self, id: &str) -> Option<bool> {
        let owner =
            self.all().find(|it| it.body["identity"]["principalId"] == id || it.properties()["principalId"] == id)?;
        let lag = Duration::from_millis(self.settings.principal_lag_ms);
        Some(owner.hidden.principal_since.is_none_or(|since| since.elapsed() >= lag))
    }

    /// Checks the `identity` of a VM or scale set, and fills in the principals.
    pub fn assign_identities(&self, body: &mut Value) -> ArmResult<()> {
        let Some(mut identity) = body.remove_field("identity") else { return Ok(()) };
        let kind = identity["type"].as_str().ok_or_else(|| missing("identity.type"))?.to_owned();
        if kind == "None" {
            return Ok(());
        }
        if kind.contains("SystemAssigned") {
            identity.set_default("principalId", guid());
            identity.set_default("tenantId", uuid::Uuid::nil().to_string());
        } else {
            identity.remove_field("principalId");
            identity.remove_field("tenantId");
        }
        let assigned = identity.get_mut("userAssignedIdentities").and_then(Value::as_object_mut);
        if assigned.as_ref().is_some_and(|assigned| !assigned.is_empty()) != kind.contains("UserAssigned") {
            let message = "Identity IDs must be given if, and only if, the type includes UserAssigned.";
            return Err(ArmError::invalid_parameter("identity", message));
        }
        for (id, principal) in assigned.into_iter().flatten() {
            let found = self.get(id).filter(|found| found.kind == Kind::Identity).ok_or_else(|| {
                ArmError::bad_request("FailedIdentityOperation", format!("Identity '{id}' was not found."))
            })?;
            let found = found.properties();
            *principal = json!({"principalId": found["principalId"], "clientId": found["clientId"]});
        }
        body["identity"] = identity;
        Ok(())
    }
}
