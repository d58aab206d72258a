//! The `/_sim/` routes: the methods of [`ArmSim`] over HTTP. They need no token.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    error::{ArmError, ArmResult},
    handle::ArmSim,
    json::merge,
    message::{Reply, Request},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subject {
    id: String,
}

pub fn serve(sim: &ArmSim, request: &Request, route: &[&str]) -> ArmResult<Reply> {
    let body = match (request.method.as_str(), route) {
        ("GET", ["requests"]) => json!(sim.requests()),
        ("GET", ["resources"]) => json!(sim.resources()),
        ("GET", ["writes"]) => json!(sim.writes()),
        ("GET", ["vm-events"]) => json!(sim.vm_events()),
        ("GET", ["settings"]) => json!(sim.settings()),
        ("GET", ["faults"]) => json!(sim.faults()),
        ("GET", ["stock"]) => json!(sim.stock()),
        ("GET", ["tokens"]) => json!(sim.tokens_issued()),
        ("GET", ["operations"]) => json!({"inProgress": sim.operations_in_progress()}),
        ("POST", ["faults"]) => json!({"id": sim.add_fault(read(request)?)}),
        ("POST", ["identities"]) => json!({"id": sim.seed_identity(&read(request)?)}),
        ("POST", ["tokens"]) => json!({"token": sim.issue_token("outsider")}),
        _ => return act(sim, request, route).map(|()| Reply::empty(204)),
    };
    Ok(Reply::ok(body))
}

fn act(sim: &ArmSim, request: &Request, route: &[&str]) -> ArmResult<()> {
    match (request.method.as_str(), route) {
        ("PATCH", ["settings"]) => {
            let mut settings = json!(sim.settings());
            merge(&mut settings, &read::<Value>(request)?);
            let changed = serde_json::from_value(settings).map_err(invalid)?;
            sim.configure(|settings| *settings = changed);
        }
        ("DELETE", ["faults"]) => sim.clear_faults(),
        ("DELETE", ["faults", id]) => sim.clear_fault(id.parse().map_err(invalid)?),
        ("DELETE", ["tokens"]) => sim.expire_tokens(),
        ("DELETE", ["operations"]) => sim.forget_operations(),
        ("PUT", ["stock"]) => sim.set_stock(read(request)?),
        ("POST", ["apps"]) => sim.register_app(read(request)?),
        ("POST", [verb @ ("evict" | "remove")]) => {
            let Subject { id } = read(request)?;
            sim.world.lock().take_vm(&id, *verb == "evict")?;
        }
        _ => return Err(ArmError::not_found(&request.path)),
    }
    Ok(())
}

fn read<T: DeserializeOwned>(request: &Request) -> ArmResult<T> {
    serde_json::from_slice(&request.body).map_err(invalid)
}

fn invalid(error: impl ToString) -> ArmError {
    ArmError::bad_request("InvalidRequestContent", error.to_string())
}
