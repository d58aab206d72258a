//! Role assignments. They are recorded, and grant nothing.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    error::{ArmError, ArmResult},
    groups,
    json::{Json, now},
    message::{Reply, Request},
    route::{id_prefix, is_within},
    schema,
    world::World,
};

const TYPE: &str = "Microsoft.Authorization/roleAssignments";
const DEFINITIONS: &str = "/providers/Microsoft.Authorization/roleDefinitions/";

/// Keyed by name, which is unique across all scopes.
#[derive(Default)]
pub struct Roles(BTreeMap<Uuid, Value>);

impl Roles {
    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.0.values()
    }

    /// An assignment goes with its scope, though not with its principal.
    pub fn remove_within(&mut self, id: &str) {
        self.0.retain(|_, assignment| !is_within(scope_of(assignment), id));
    }
}

fn scope_of(assignment: &Value) -> &str {
    assignment["properties"]["scope"].text()
}

pub fn serve(world: &mut World, request: &Request, scope: &str, name: Option<&str>) -> ArmResult<Reply> {
    check_scope(world, request, scope)?;
    let Some(name) = name else {
        return if request.method == "GET" { list(world, request, scope) } else { Err(request.unsupported()) };
    };
    let key = Uuid::try_parse(name).map_err(|_| {
        ArmError::bad_request("InvalidRoleAssignmentId", format!("The role assignment ID '{name}' is not a GUID."))
    })?;
    let found = world.roles.0.get(&key).filter(|it| scope_of(it).eq_ignore_ascii_case(scope)).cloned();
    match (request.method.as_str(), found) {
        ("PUT", _) => put(world, request, scope, key),
        ("GET", Some(assignment)) => Ok(Reply::ok(assignment)),
        ("GET", None) => Err(ArmError::new(404, "RoleAssignmentNotFound", format!("No role assignment is '{name}'."))),
        ("DELETE", Some(assignment)) => {
            world.roles.0.remove(&key);
            Ok(Reply::ok(assignment))
        }
        ("DELETE", None) => Ok(Reply::empty(204)),
        _ => Err(request.unsupported()),
    }
}

fn check_scope(world: &World, request: &Request, scope: &str) -> ArmResult<()> {
    if scope == id_prefix(scope, 2) {
        return Ok(());
    }
    groups::enter(world, request, id_prefix(scope, 4))?;
    if world.get(scope).is_none() && world.resolve(scope).is_none() {
        return Err(ArmError::new(404, "ResourceNotFound", format!("Resource {scope} was not found.")));
    }
    Ok(())
}

/// Lists the assignments at, above and below the scope.
fn list(world: &mut World, request: &Request, scope: &str) -> ArmResult<Reply> {
    let filter = request.parameter("$filter");
    let with_below = filter != Some("atScope()");
    let principal = filter.filter(|_| with_below).map(|filter| {
        let id = filter.strip_prefix("principalId eq '").and_then(|rest| rest.strip_suffix('\''));
        id.ok_or_else(|| ArmError::bad_request("UnsupportedQuery", format!("The filter '{filter}' is not supported.")))
    });
    let principal = principal.transpose()?;
    let is_wanted = |it: &&Value| {
        (is_within(scope, scope_of(it)) || with_below && is_within(scope_of(it), scope))
            && principal.is_none_or(|id| id.eq_ignore_ascii_case(it["properties"]["principalId"].text()))
    };
    let items = world.roles.all().filter(is_wanted).cloned().collect();
    world.page(request, items)
}

fn put(world: &mut World, request: &Request, scope: &str, name: Uuid) -> ArmResult<Reply> {
    let mut properties = schema::RESOURCES.read(request, "RoleAssignment")?["properties"].take();
    let principal = Uuid::try_parse(properties["principalId"].text())
        .map_err(|_| ArmError::bad_request("InvalidPrincipalId", "The principal ID must be a GUID."))?
        .to_string();
    let role = role_guid(properties["roleDefinitionId"].text())?;
    let role = format!("{}{DEFINITIONS}{role}", id_prefix(scope, 2).to_ascii_lowercase());
    let is_same = |other: &Value| {
        other["properties"]["principalId"] == principal
            && other["properties"]["roleDefinitionId"] == role
            && scope_of(other).eq_ignore_ascii_case(scope)
    };
    let existing = world.roles.0.get(&name);
    if existing.is_some_and(|existing| !is_same(existing)) {
        let message = "The principal, role and scope of a role assignment cannot change.";
        return Err(ArmError::bad_request("RoleAssignmentUpdateNotPermitted", message));
    }
    if existing.is_none() && world.roles.all().any(is_same) {
        return Err(ArmError::new(409, "RoleAssignmentExists", "The role assignment already exists."));
    }
    check_principal(world, &principal, properties["principalType"].as_str())?;

    let is_new = existing.is_none();
    properties["createdOn"] = existing.map_or_else(|| json!(now()), |it| it["properties"]["createdOn"].clone());
    properties["updatedOn"] = json!(now());
    properties["principalId"] = json!(principal);
    properties["principalType"] = json!("ServicePrincipal");
    properties["roleDefinitionId"] = json!(role);
    properties["scope"] = json!(scope);
    for field in ["condition", "conditionVersion", "description", "delegatedManagedIdentityResourceId"] {
        properties.set_default(field, Value::Null);
    }
    let id = format!("{scope}/providers/{TYPE}/{name}");
    let assignment = json!({"id": id, "type": TYPE, "name": name.to_string(), "properties": properties});
    world.roles.0.insert(name, assignment.clone());
    Ok(Reply::written(is_new, assignment))
}

fn role_guid(id: &str) -> ArmResult<Uuid> {
    let lowered = id.to_ascii_lowercase();
    let guid = lowered.split_once(&DEFINITIONS.to_ascii_lowercase()).and_then(|(_, it)| Uuid::try_parse(it).ok());
    guid.ok_or_else(|| ArmError::bad_request("InvalidRoleDefinitionId", format!("'{id}' is not a role definition ID.")))
}

fn check_principal(world: &World, id: &str, stated_type: Option<&str>) -> ArmResult<()> {
    let is_trusted = stated_type == Some("ServicePrincipal");
    if !world.is_principal_replicated(id).is_some_and(|is_replicated| is_replicated || is_trusted) {
        let message = format!("Principal {id} is not in the directory. If it is new, set principalType.");
        return Err(ArmError::bad_request("PrincipalNotFound", message));
    }
    if stated_type.is_some() && !is_trusted {
        return Err(ArmError::bad_request("UnmatchedPrincipalType", format!("{id} is a ServicePrincipal.")));
    }
    Ok(())
}
