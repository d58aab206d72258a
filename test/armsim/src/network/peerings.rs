//! Peerings between virtual networks. Each direction is a child of its own network.

use serde_json::{Value, json};

use super::addresses::prefixes;
use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    references::{not_provisioned, part},
    route::Kind,
    world::{Resource, World},
};

const LIST: &str = "/properties/virtualNetworkPeerings";

fn of(network: &Resource) -> &[Value] {
    network.properties()["virtualNetworkPeerings"].items()
}

fn remote_id(peering: &Value) -> &str {
    peering["properties"]["remoteVirtualNetwork"]["id"].text()
}

fn state(peering: &Value) -> &str {
    peering["properties"]["peeringState"].text()
}

/// The peering that leads from the remote network back to `local`.
fn way_back<'a>(world: &'a World, local: &str, peering: &Value) -> Option<&'a Value> {
    of(world.get(remote_id(peering))?).iter().find(|back| remote_id(back).eq_ignore_ascii_case(local))
}

pub fn complete(world: &World, network: &mut Resource, existing: Option<&Resource>) -> ArmResult<()> {
    let given = network.clone();
    for peering in network.body.items_at(LIST) {
        let old = existing.and_then(|it| part(&it.body, peering["id"].text()));
        match old {
            None => check_new(world, &given, peering)?,
            Some(old) if remote_id(old).eq_ignore_ascii_case(remote_id(peering)) => {}
            Some(_) => {
                let message = format!("The remote virtual network of peering {} cannot change.", peering["name"]);
                return Err(ArmError::bad_request("ChangingRemoteVirtualNetworkNotAllowed", message));
            }
        }
        let remote_space = world.get(remote_id(peering)).map(|remote| remote.properties()["addressSpace"].clone());
        let properties = &mut peering["properties"];
        properties["peeringState"] = json!(old.map_or("Initiated", state));
        if let Some(space) = remote_space {
            properties["remoteAddressSpace"] = space;
        }
        properties.set_default("allowVirtualNetworkAccess", true);
        for flag in ["allowForwardedTraffic", "allowGatewayTransit", "useRemoteGateways", "doNotVerifyRemoteGateways"] {
            properties.set_default(flag, false);
        }
    }
    Ok(())
}

fn check_new(world: &World, network: &Resource, peering: &Value) -> ArmResult<()> {
    let (id, remote_id) = (peering["id"].text(), remote_id(peering));
    let refuse = |code, why: &str| ArmError::bad_request(code, format!("Cannot create peering {id}: {why}."));
    let remote = world.get(remote_id).filter(|remote| remote.kind == Kind::VirtualNetwork);
    let remote = remote.ok_or_else(|| refuse("InvalidResourceReference", &format!("'{remote_id}' was not found")))?;
    if of(network).iter().filter(|it| self::remote_id(it).eq_ignore_ascii_case(remote_id)).count() > 1 {
        return Err(refuse("AnotherPeeringAlreadyReferencesRemoteVnet", "another peering has the same remote network"));
    }
    let (own, other) =
        (prefixes(&network.properties()["addressSpace"])?, prefixes(&remote.properties()["addressSpace"])?);
    if own.iter().any(|own| other.iter().any(|other| own.contains(other) || other.contains(own))) {
        return Err(refuse("VnetAddressSpacesOverlap", "the address spaces of the two networks overlap"));
    }
    if way_back(world, network.id(), peering).is_some_and(|back| state(back) == "Disconnected") {
        return Err(refuse("RemotePeeringIsDisconnected", "the remote peering is Disconnected and must be made anew"));
    }
    match remote.state() {
        "Succeeded" => Ok(()),
        state => Err(not_provisioned(remote_id, id, state)),
    }
}

/// Connects the peerings that have both directions, and disconnects for good those that have lost one.
pub fn refresh(world: &mut World) {
    let mut changes = vec![];
    for network in world.all().filter(|it| it.kind == Kind::VirtualNetwork) {
        for (at, peering) in of(network).iter().enumerate() {
            match (state(peering), way_back(world, network.id(), peering).map(state)) {
                ("Initiated", Some("Initiated" | "Connected")) => {
                    changes.push((network.id().to_owned(), at, "Connected"));
                }
                ("Connected", None) => changes.push((network.id().to_owned(), at, "Disconnected")),
                _ => {}
            }
        }
    }
    for (id, at, state) in changes {
        if let Some(network) = world.get_mut(&id) {
            network.body.items_at(LIST)[at]["properties"]["peeringState"] = json!(state);
            network.raise_etag();
        }
    }
}
