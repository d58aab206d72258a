//! References between resources: they must not dangle, and they keep their target from being deleted.

use serde_json::Value;

use crate::{
    arm::edge_zone,
    error::{ArmError, ArmResult},
    json::Json,
    route::{Kind, id_prefix, is_within},
    world::{Resource, World},
};

/// These hold free-form JSON, name types that are not looked up, or leave their target free to be deleted.
const NOT_FOLLOWED: [&str; 6] =
    ["settings", "protectedSettings", "storageProfile", "osProfile", "securityProfile", "remoteVirtualNetwork"];

#[derive(Clone)]
pub struct Reference {
    pub target: String,
    /// The resource or child that holds the reference.
    pub holder: String,
}

/// The references of a body to network resources.
pub fn collect(body: &Value) -> Vec<Reference> {
    let mut found = vec![];
    walk(&body["properties"], body["id"].text(), &mut found);
    found
}

fn walk(value: &Value, holder: &str, found: &mut Vec<Reference>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| walk(item, holder, found)),
        Value::Object(fields) => {
            let mut holder = holder;
            match value["id"].as_str() {
                Some(id) if fields.contains_key("name") => holder = id,
                Some(id) => found.push(Reference { target: id.into(), holder: holder.into() }),
                None => {}
            }
            for (_, child) in fields.iter().filter(|(name, _)| !NOT_FOLLOWED.contains(&name.as_str())) {
                walk(child, holder, found);
            }
        }
        _ => {}
    }
}

/// The part of a resource's body that `id` names: the body itself, or a child inside it.
pub fn part<'a>(body: &'a Value, id: &str) -> Option<&'a Value> {
    let children = body["properties"].as_object().into_iter().flat_map(|fields| fields.values()).flat_map(Json::items);
    std::iter::once(body)
        .chain(children.filter(|child| child["name"].is_string()))
        .find(|candidate| candidate["id"].text().eq_ignore_ascii_case(id))
}

impl World {
    pub fn resolve(&self, id: &str) -> Option<&Value> {
        part(&self.get(id_prefix(id, 8))?.body, id)
    }

    /// The references from other resources to `id` or to anything below it.
    pub fn users<'a>(&'a self, id: &'a str) -> impl Iterator<Item = (&'a Resource, &'a Reference)> {
        self.all()
            .filter(move |user| !is_within(user.id(), id_prefix(id, 8)))
            .flat_map(|user| user.references.iter().map(move |reference| (user, reference)))
            .filter(move |(_, reference)| is_within(&reference.target, id))
    }

    /// Checks what `resource` is about to refer to.
    pub fn check_references(&self, resource: &Resource) -> ArmResult<()> {
        let id = resource.id();
        for Reference { target, .. } in collect(&resource.body) {
            if !target.to_ascii_lowercase().starts_with("/subscriptions/") {
                let message = format!("Property id '{target}' is invalid. Expect a fully qualified resource ID.");
                return Err(ArmError::bad_request("LinkedInvalidPropertyId", message));
            }
            let is_own = is_within(&target, id);
            let owner = if is_own { Some(resource) } else { self.get(id_prefix(&target, 8)) };
            let found =
                owner.filter(|owner| is_in_same_place(owner, resource)).and_then(|owner| part(&owner.body, &target));
            let Some(found) = found else {
                let message = format!(
                    "Resource {target} referenced by resource {id} was not found. \
                     Make sure that it exists, and that both resources are in the same region and edge zone."
                );
                return Err(ArmError::bad_request("InvalidResourceReference", message));
            };
            let state = found["properties"]["provisioningState"].text();
            let is_new = || !self.get(id).is_some_and(|old| old.references.iter().any(|had| had.target == target));
            if !is_own && owner.is_some_and(|it| it.kind.is_network()) && state != "Succeeded" && is_new() {
                return Err(not_provisioned(&target, id, state));
            }
        }
        Ok(())
    }

    /// Refuses the removal of a network resource, or of one of its children, that something else refers to.
    pub fn check_unused(&self, kind: Kind, id: &str) -> ArmResult<()> {
        let Some((_, Reference { target, holder })) = self.users(id).next() else { return Ok(()) };
        let code = match kind {
            Kind::VirtualNetwork => "InUseSubnetCannotBeDeleted",
            Kind::SecurityGroup => "InUseNetworkSecurityGroupCannotBeDeleted",
            Kind::RouteTable => "InUseRouteTableCannotBeDeleted",
            Kind::NatGateway => "CannotDeleteNatGatewayAssociatedToSubnet",
            Kind::PublicIp => "PublicIPAddressCannotBeDeleted",
            Kind::Nic => "NicInUse",
            Kind::ApplicationSecurityGroup => "InUseApplicationSecurityGroupCannotBeDeleted",
            _ if holder.contains(Kind::ScaleSet.type_name()) => "LoadBalancerInUseByVirtualMachineScaleSet",
            _ if target.to_ascii_lowercase().contains("/inboundnatrules/") => "InboundNatRuleInUse",
            _ => "LoadBalancerBackendAddressPoolInUse",
        };
        Err(ArmError::bad_request(code, format!("{target} is in use by {holder} and cannot be deleted.")))
    }
}

fn is_in_same_place(a: &Resource, b: &Resource) -> bool {
    let is_bound = a.kind.follows_edge_zones() && b.kind.follows_edge_zones();
    a.location() == b.location() && (!is_bound || edge_zone(&a.body) == edge_zone(&b.body))
}

pub fn not_provisioned(target: &str, user: &str, state: &str) -> ArmError {
    let message = format!(
        "Cannot proceed with operation because resource {target} used by resource {user} \
         is not in Succeeded state. Resource is in {state} state."
    );
    retryable(ArmError::new(429, "ReferencedResourceNotProvisioned", message))
}

pub fn retryable(cause: ArmError) -> ArmError {
    ArmError::new(429, "RetryableError", "A retryable error occurred.").caused_by(cause)
}
