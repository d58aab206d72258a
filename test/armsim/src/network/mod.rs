//! Microsoft.Network. Children such as subnets live inside their parent's body, as they do in Azure.

mod addresses;
mod application_gateways;
mod bastions;
mod load_balancers;
mod peerings;
mod private_endpoints;
mod rules;
mod service_endpoints;
mod view;

pub use addresses::{Claim, allot_to_instance, check_ip_versions, check_room, claims_of_others};
pub use peerings::refresh as refresh_peerings;
use serde_json::{Value, json};
pub use view::{addressable_children, render};

use crate::{
    arm::{check_envelope, check_name, check_preconditions},
    compute::nic_reservations,
    error::{ArmError, ArmResult},
    json::{Json, for_each_object, guid},
    message::{Reply, Request},
    references::{part, retryable},
    route::{Address, Kind},
    schema,
    world::{Resource, World},
};

const WRITE_SECONDS: u32 = 10;

/// Each kind's lists of children, with the schema type of those that can be written alone.
const COLLECTIONS: [(Kind, &str, Option<&str>); 16] = [
    (Kind::VirtualNetwork, "subnets", Some("Subnet")),
    (Kind::VirtualNetwork, "virtualNetworkPeerings", Some("VirtualNetworkPeering")),
    (Kind::SecurityGroup, "securityRules", Some("SecurityRule")),
    (Kind::RouteTable, "routes", Some("Route")),
    (Kind::LoadBalancer, "frontendIPConfigurations", None),
    (Kind::LoadBalancer, "backendAddressPools", Some("BackendAddressPool")),
    (Kind::LoadBalancer, "loadBalancingRules", None),
    (Kind::LoadBalancer, "probes", None),
    (Kind::LoadBalancer, "inboundNatRules", Some("InboundNatRule")),
    (Kind::LoadBalancer, "inboundNatPools", None),
    (Kind::LoadBalancer, "outboundRules", None),
    (Kind::Nic, "ipConfigurations", None),
    (Kind::Bastion, "ipConfigurations", None),
    (Kind::PrivateEndpoint, "ipConfigurations", None),
    (Kind::PrivateEndpoint, "privateLinkServiceConnections", None),
    (Kind::PrivateEndpoint, "manualPrivateLinkServiceConnections", None),
];

fn collections(kind: Kind) -> impl Iterator<Item = &'static str> {
    COLLECTIONS.iter().filter(move |(owner, ..)| *owner == kind).map(|(_, name, _)| *name)
}

fn children(resource: &Resource) -> impl Iterator<Item = &Value> {
    collections(resource.kind).flat_map(|name| resource.properties()[name].items())
}

fn for_each_child(resource: &mut Resource, mut visit: impl FnMut(&mut Value)) {
    for name in collections(resource.kind) {
        resource.body["properties"][name].items_at("").iter_mut().for_each(&mut visit);
    }
}

pub fn serve(world: &mut World, request: &Request, address: &Address, rest: &[&str]) -> ArmResult<Reply> {
    match (request.method.as_str(), rest) {
        ("PUT", []) => put(world, request, address),
        ("DELETE", []) => {
            let resource = world.require(address)?.clone();
            if !resource.is_deleting() {
                check_idle(world, &resource)?;
                world.check_unused(resource.kind, resource.id())?;
                nic_reservations::check(world, &resource, None)?;
            }
            let remove = if resource.kind == Kind::PrivateEndpoint { private_endpoints::remove } else { World::remove };
            Ok(world.begin_delete(request, &resource, WRITE_SECONDS, remove))
        }
        (_, [collection, name @ ..]) => serve_child(world, request, address, collection, name),
        _ => Err(request.unsupported()),
    }
}

fn put(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let type_name = match address.kind {
        Kind::VirtualNetwork => "VirtualNetwork",
        Kind::SecurityGroup => "NetworkSecurityGroup",
        Kind::RouteTable => "RouteTable",
        Kind::NatGateway => "NatGateway",
        Kind::PublicIp => "PublicIPAddress",
        Kind::LoadBalancer => "LoadBalancer",
        Kind::ApplicationSecurityGroup => "ApplicationSecurityGroup",
        Kind::ApplicationGateway => return Err(ArmError::not_simulated("writes of an Application Gateway")),
        Kind::Bastion => "BastionHost",
        Kind::PrivateEndpoint => "PrivateEndpoint",
        _ => "NetworkInterface",
    };
    let existing = world.get(&address.id).cloned();
    let mut body = schema::NETWORK.read(request, type_name)?;
    check_name(&address.name, 80)?;
    check_envelope(&mut body, existing.as_ref())?;
    check_writable(world, request, existing.as_ref())?;
    if let Some(existing) = &existing {
        // Rules that were written one by one outlive a PUT that leaves the whole list out.
        if address.kind == Kind::LoadBalancer {
            body["properties"].set_default("inboundNatRules", existing.properties()["inboundNatRules"].clone());
        }
        body["properties"]["resourceGuid"] = existing.properties()["resourceGuid"].clone();
    }
    body["properties"].set_default("resourceGuid", guid());
    let mut resource = Resource::new(address.kind, existing.as_ref().map_or(&address.id, Resource::id), body);
    resource.hidden.reserved_for = existing.as_ref().and_then(|existing| existing.hidden.reserved_for.clone());
    resource.hidden.is_first_write = existing.is_none();
    prepare(world, &mut resource, existing.as_ref())?;
    match resource.kind {
        Kind::Nic => load_balancers::check_membership(world, &resource)?,
        Kind::PrivateEndpoint => private_endpoints::write_nic(world, &resource)?,
        _ => {}
    }
    for_each_child(&mut resource, |child| child["properties"]["provisioningState"] = json!("Updating"));
    let keeps_properties = existing.as_ref().is_some_and(|existing| settings_of(existing) == settings_of(&resource));
    let resource = store(world, resource);
    let reply = Reply::written(existing.is_none(), render(world, &resource));
    Ok(provision(world, request, &resource, reply, keeps_properties))
}

fn serve_child(
    world: &mut World,
    request: &Request,
    address: &Address,
    collection: &str,
    name: &[&str],
) -> ArmResult<Reply> {
    let known = COLLECTIONS.iter().find(|(kind, it, _)| *kind == address.kind && it.eq_ignore_ascii_case(collection));
    let &(_, collection, type_name) = known.ok_or_else(|| request.unsupported())?;
    let parent = world.require(address)?.clone();
    let id = format!("{}/{collection}/{}", parent.id(), name.join("/"));
    let siblings = parent.properties()[collection].items();
    let position = siblings.iter().position(|child| child["id"].text().eq_ignore_ascii_case(&id));
    let view = |world: &World, parent: &Resource| {
        part(&render(world, parent), &id).cloned().ok_or_else(|| ArmError::not_found(&id))
    };
    match (request.method.as_str(), name, type_name, position) {
        ("GET", [], ..) => world.page(request, render(world, &parent)["properties"][collection].items().to_vec()),
        ("GET", [_], ..) => Ok(Reply::ok(view(world, &parent)?)),
        ("PUT", [name], Some(type_name), _) => {
            let mut child = schema::NETWORK.read(request, type_name)?;
            check_idle(world, &parent)?;
            check_preconditions(request, position.map(|_| &parent))?;
            child["name"] = json!(name);
            child["properties"]["provisioningState"] = json!("Updating");
            let mut siblings = siblings.to_vec();
            match position {
                Some(at) => siblings[at] = child,
                None => siblings.push(child),
            }
            let mut changed = parent.clone();
            changed.body["properties"][collection] = json!(siblings);
            prepare(world, &mut changed, Some(&parent))?;
            let changed = store(world, changed);
            let reply = Reply::written(position.is_none(), view(world, &changed)?);
            Ok(provision(world, request, &changed, reply, false))
        }
        ("DELETE", [_], Some(_), None) => Ok(Reply::empty(204)),
        ("DELETE", [_], Some(_), Some(at)) => delete_child(world, request, parent, collection, at),
        _ => Err(request.unsupported()),
    }
}

fn delete_child(
    world: &mut World,
    request: &Request,
    mut parent: Resource,
    collection: &'static str,
    at: usize,
) -> ArmResult<Reply> {
    let remove = move |parent: &mut Resource| {
        if let Some(siblings) = parent.body["properties"][collection].as_array_mut().filter(|it| at < it.len()) {
            siblings.remove(at);
        }
    };
    check_idle(world, &parent)?;
    let mut without = parent.clone();
    remove(&mut without);
    prepare(world, &mut without, Some(&parent))?;
    parent.body["properties"][collection][at]["properties"]["provisioningState"] = json!("Deleting");
    let parent = store(world, parent);
    let id = parent.id().to_owned();
    Ok(world.begin(request, &parent, WRITE_SECONDS, Reply::empty(202), move |world, failure| {
        if let Some(mut parent) = world.get(&id).filter(|_| failure.is_none()).cloned() {
            remove(&mut parent);
            world.store(parent);
        }
        settle(world, &id, failure)
    }))
}

fn check_writable(world: &World, request: &Request, existing: Option<&Resource>) -> ArmResult<()> {
    existing.map_or(Ok(()), |existing| check_idle(world, existing))?;
    check_preconditions(request, existing)
}

/// A network resource takes one operation at a time, its children's included.
fn check_idle(world: &World, resource: &Resource) -> ArmResult<()> {
    if !world.operations.is_running_on(resource.id()) {
        return Ok(());
    }
    let message = format!("Another operation is updating resource {}.", resource.id());
    Err(match resource.kind {
        Kind::VirtualNetwork => ArmError::new(409, "AnotherOperationInProgress", message),
        _ => ArmError {
            retry_after: Some(world.settings.retry_after()),
            ..retryable(ArmError::new(429, "RetryableErrorDueToAnotherOperation", message))
        },
    })
}

/// Stores a NIC that Azure makes for a scale set's VM or a private endpoint, whose write has checked its references.
pub fn add_nic(world: &mut World, id: &str, mut body: Value) -> ArmResult<()> {
    body["properties"]["resourceGuid"] = json!(guid());
    let mut nic = Resource::new(Kind::Nic, id, body);
    name_children(&mut nic)?;
    rules::apply(world, &mut nic, world.get(id))?;
    store(world, nic);
    settle(world, id, None);
    Ok(())
}

fn name_children(resource: &mut Resource) -> ArmResult<()> {
    let (id, kind) = (resource.id().to_owned(), resource.kind);
    for collection in collections(kind) {
        resource.body["properties"].set_default(collection, json!([]));
        let mut names = std::collections::HashSet::new();
        for child in resource.body["properties"][collection].items_at("") {
            let name = child["name"].text().to_owned();
            check_name(&name, 80)?;
            if !names.insert(name.to_ascii_lowercase()) {
                let message = format!("Resource {id} has two {collection} named '{name}'.");
                return Err(ArmError::bad_request("DuplicateResourceName", message));
            }
            child["id"] = json!(format!("{id}/{collection}/{name}"));
            child["type"] = json!(format!("{}/{collection}", kind.type_name()));
            child.set_default("properties", json!({}));
        }
    }
    Ok(())
}

/// Names the children, fills in defaults and addresses, and checks the result.
fn prepare(world: &World, resource: &mut Resource, existing: Option<&Resource>) -> ArmResult<()> {
    name_children(resource)?;
    for old in existing.into_iter().flat_map(children) {
        if part(&resource.body, old["id"].text()).is_none() {
            world.check_unused(resource.kind, old["id"].text())?;
        }
    }
    world.check_references(resource)?;
    rules::apply(world, resource, existing)
}

fn store(world: &mut World, mut resource: Resource) -> Resource {
    resource.set_state("Updating");
    resource.raise_etag();
    world.store(resource.clone());
    resource
}

/// A resource's properties, without the states of itself and its children.
fn settings_of(resource: &Resource) -> Value {
    let mut properties = resource.properties().clone();
    for_each_object(&mut properties, &mut |fields| _ = fields.remove("provisioningState"));
    properties
}

/// In recordings, the first reply for a NIC, a load balancer or unchanged properties already says `Succeeded`.
fn provision(world: &mut World, request: &Request, resource: &Resource, reply: Reply, keeps_properties: bool) -> Reply {
    let id = resource.id().to_owned();
    let mut reply =
        world.begin(request, resource, WRITE_SECONDS, reply, move |world, failure| settle(world, &id, failure));
    let is_quick = keeps_properties || matches!(resource.kind, Kind::Nic | Kind::LoadBalancer);
    if !is_quick || !world.finish_at_once(&mut reply) {
        return reply;
    }
    let settled = world.get(resource.id()).map(|settled| render(world, settled)).unwrap_or_default();
    let mut done =
        Reply::json(reply.status, part(&settled, request.path.trim_end_matches('/')).cloned().unwrap_or_default());
    done.headers.extend(reply.headers.into_iter().filter(|(name, _)| name != "etag"));
    if resource.kind == Kind::Nic { done.without_polling_headers() } else { done }
}

fn settle(world: &mut World, id: &str, failure: Option<ArmError>) -> Option<ArmError> {
    if let Some(resource) = world.get_mut(id) {
        resource.conclude(failure.as_ref());
        resource.raise_etag();
        let outcome = json!(resource.state());
        for_each_child(resource, |child| {
            let state = &mut child["properties"]["provisioningState"];
            if state != "Succeeded" {
                *state = outcome.clone();
            }
        });
        if resource.kind == Kind::VirtualNetwork {
            peerings::refresh(world);
        }
    }
    failure
}
