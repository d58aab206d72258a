//! A deployment's record and its operations, as a GET shows them.

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    run::{Phase, Run, Step},
    template::{Target, Template},
};
use crate::{error::ArmError, json::now, route::Kind, world::Resource};

fn describe(target: &Target) -> Value {
    json!({"id": target.id, "resourceType": target.resource_type, "resourceName": target.name})
}

pub fn accepted(id: &str, tags: &Value, template: &Template) -> Resource {
    let dependency = |target: &Target| {
        let mut dependency = describe(target);
        dependency["dependsOn"] = target.depends_on.iter().map(|at| describe(&template.targets[*at])).collect();
        dependency
    };
    let dependents = template.targets.iter().filter(|target| !target.depends_on.is_empty());
    let mut body = json!({"properties": {
        "parameters": template.parameters,
        "mode": "Incremental",
        "provisioningState": "Accepted",
        "timestamp": now(),
        "duration": "PT0S",
        "dependencies": dependents.map(dependency).collect::<Value>(),
    }});
    if tags.is_object() {
        body["tags"] = tags.clone();
    }
    Resource::new(Kind::Deployment, id, body)
}

pub fn set_state(record: &mut Resource, run: &Run, state: &str) {
    if record.state() != state {
        record.set_state(state);
        record.body["properties"]["timestamp"] = json!(now());
        record.body["properties"]["duration"] = json!(Timestamp::now().duration_since(run.started));
    }
}

pub fn conclude(record: &mut Resource, run: &Run, is_legacy: bool) {
    let errors = run.steps.iter().filter_map(error_of).chain(run.doom.clone());
    let details: Vec<_> = errors.map(|error| if is_legacy { in_legacy_form(&error) } else { error }).collect();
    set_state(record, run, if details.is_empty() { "Succeeded" } else { "Failed" });
    let properties = &mut record.body["properties"];
    if details.is_empty() {
        properties["outputs"] = run.outputs.clone();
        properties["outputResources"] = run.steps.iter().map(|step| json!({"id": step.target.id})).collect();
    } else {
        let message =
            "At least one resource deployment operation failed. Please list deployment operations for details.";
        let error = ArmError { details, ..ArmError::bad_request("DeploymentFailed", message) };
        properties["error"] = error.about(&run.deployment).to_json();
    }
}

fn error_of(step: &Step) -> Option<ArmError> {
    match &step.phase {
        Phase::Refused(error) => Some(error.clone()),
        Phase::Failed(cause) => {
            let message = "The resource write operation reached terminal provisioning state 'Failed'.";
            Some(
                ArmError::new(409, "ResourceDeploymentFailure", message)
                    .about(&step.target.id)
                    .caused_by(cause.clone()),
            )
        }
        _ => None,
    }
}

/// The name of the HTTP status as the code, and the provider's whole reply as the message.
fn in_legacy_form(error: &ArmError) -> ArmError {
    ArmError::new(error.status, &status_name(error.status), json!({"error": error.to_json()}).to_string())
}

fn status_name(status: u16) -> String {
    StatusCode::from_u16(status).ok().and_then(|it| it.canonical_reason()).unwrap_or_default().replace(' ', "")
}

/// One for each resource that was started.
pub fn operations(run: &Run) -> Vec<Value> {
    let operation = |step: &Step| {
        let (state, status) = match &step.phase {
            Phase::Waiting => return None,
            Phase::InFlight { .. } => ("Running", 202),
            Phase::Provisioning { .. } => ("Running", 201),
            Phase::Succeeded => ("Succeeded", 200),
            Phase::Refused(error) => ("Failed", error.status),
            Phase::Failed(_) => ("Failed", 409),
        };
        let mut properties = json!({
            "provisioningOperation": "Create",
            "provisioningState": state,
            "timestamp": step.changed,
            "statusCode": status_name(status),
            "targetResource": describe(&step.target),
        });
        if let Some(error) = error_of(step) {
            properties["statusMessage"] = json!({"status": "Failed", "error": error.to_json()});
        }
        let id = format!("{}/operations/{}", run.deployment, step.id);
        Some(json!({"id": id, "operationId": step.id, "properties": properties}))
    };
    run.steps.iter().filter_map(operation).collect()
}
