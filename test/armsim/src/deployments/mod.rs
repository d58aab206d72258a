//! Template deployments. The record is a resource; the work is a [`Run`], which can outlive it.

mod expressions;
mod parameters;
mod preflight;
mod report;
mod run;
mod template;

pub use parameters::redact;
use run::Run;
pub use run::{DeploymentHold, Deployments};
use serde_json::json;
use template::Template;

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    message::{Reply, Request},
    route::{Address, Kind},
    schema, tags,
    world::{Resource, World},
};

const DELETE_SECONDS: u32 = 15;
const LONGEST_NAME: usize = 64;

pub fn serve(world: &mut World, request: &Request, address: &Address, rest: &[&str]) -> ArmResult<Reply> {
    let action = rest.first().map(|segment| segment.to_ascii_lowercase()).unwrap_or_default();
    let tail = rest.get(1..).unwrap_or_default();
    let record = world.get(&address.id).cloned().ok_or_else(|| {
        ArmError::new(404, "DeploymentNotFound", format!("Deployment '{}' could not be found.", address.name))
    });
    match (request.method.as_str(), action.as_str(), tail) {
        ("PUT", "", []) => put(world, request, address),
        ("GET", "", []) => Ok(Reply::ok(record?.body)),
        ("DELETE", "", []) => {
            let Ok(record) = record else { return Ok(Reply::empty(204)) };
            check_inactive(&record)?;
            Ok(world.begin_delete(request, &record, DELETE_SECONDS, World::remove))
        }
        ("POST", "cancel", []) => cancel(world, record?),
        ("GET", "operations", []) => {
            let operations = world.deployments.run_of(&record?).map(report::operations).unwrap_or_default();
            world.page(request, operations)
        }
        ("GET", "operationstatuses", [id]) => poll(world, request, &record?, id),
        _ => Err(request.unsupported()),
    }
}

fn is_active(record: &Resource) -> bool {
    matches!(record.state(), "Accepted" | "Running")
}

fn check_inactive(record: &Resource) -> ArmResult<()> {
    if is_active(record) {
        let message = format!("The deployment '{}' is still active.", record.body["name"].text());
        return Err(ArmError::new(409, "DeploymentActive", message));
    }
    Ok(())
}

fn put(world: &mut World, request: &Request, address: &Address) -> ArmResult<Reply> {
    let body = schema::RESOURCES.read(request, "Deployment")?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.()".contains(letter);
    if address.name.len() > LONGEST_NAME || !address.name.chars().all(is_allowed) {
        let message = format!("A deployment's name has up to {LONGEST_NAME} letters, digits and '-_.()'.");
        return Err(ArmError::bad_request("InvalidDeployment", message));
    }
    if body.get("location").is_some() {
        let message = "The 'location' property is not allowed for a deployment at the scope of a resource group.";
        return Err(ArmError::bad_request("InvalidDeployment", message));
    }
    if body["properties"]["mode"] != "Incremental" {
        return Err(ArmError::not_simulated("deployments in Complete mode"));
    }
    tags::check(&body["tags"])?;
    let existing = world.get(&address.id);
    existing.map_or(Ok(()), check_inactive)?;
    if existing.is_some_and(Resource::is_deleting) {
        return Err(ArmError::new(409, "DeploymentBeingDeleted", "The deployment is being deleted."));
    }
    let is_new = existing.is_none();
    let template = Template::read(&address.group, &body["properties"])?;
    preflight::check(world, &address.name, &template.targets)?;

    let mut record = report::accepted(&address.id, &body["tags"], &template);
    let mut run = Run::new(&address.id, template);
    run.hold = world.faults.hold(request);
    run.doom = world.faults.late_failure(request);
    record.body["properties"]["correlationId"] = json!(run.id);
    let version = request.parameter("api-version").unwrap_or_default();
    let url =
        format!("{}{}/operationStatuses/{}?api-version={version}", request.origin(&world.origin), address.id, run.id);
    let reply = Reply::written(is_new, record.body.clone());
    world.store(record);
    world.deployments.start(run);
    Ok(reply.header("azure-asyncoperation", url).header("retry-after", world.settings.retry_after()))
}

fn cancel(world: &mut World, mut record: Resource) -> ArmResult<Reply> {
    if !is_active(&record) {
        let (name, state) = (record.body["name"].text(), record.state());
        let message =
            format!("The deployment '{name}' cannot be cancelled because it has provisioning state '{state}'.");
        return Err(ArmError::new(409, "DeploymentCannotBeCancelled", message));
    }
    if let Some(run) = world.deployments.run_of(&record) {
        report::set_state(&mut record, run, "Canceled");
    }
    world.store(record);
    Ok(Reply::empty(204))
}

fn poll(world: &World, request: &Request, record: &Resource, id: &str) -> ArmResult<Reply> {
    if !world.deployments.run_of(record).is_some_and(|run| run.id == id && !run.is_forgotten) {
        return Err(ArmError::not_found(&request.path));
    }
    let mut body = json!({"status": record.state()});
    if let Some(error) = record.properties().get("error") {
        body["error"] = error.clone();
    }
    let reply = Reply::ok(body);
    Ok(if is_active(record) { reply.header("retry-after", world.settings.retry_after()) } else { reply })
}

impl World {
    /// Drops a record, as ARM does with the oldest of a long history.
    pub fn prune_deployment(&mut self, id: &str) -> ArmResult<()> {
        check_inactive(self.get(id).filter(|it| it.kind == Kind::Deployment).ok_or_else(|| ArmError::not_found(id))?)?;
        self.remove(id);
        Ok(())
    }
}

fn invalid_template(why: impl std::fmt::Display) -> ArmError {
    ArmError::bad_request("InvalidTemplate", format!("Deployment template validation failed: '{why}'."))
}
