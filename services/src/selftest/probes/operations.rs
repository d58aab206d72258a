//! Probes of long-running operations, and of signing in.

use serde_json::Value;

use super::undecided;
use crate::arm::{Class, Error, Poll, ResourceId, State};
use crate::credentials::{Login, Method};
use crate::machine::MachineRole;
use crate::reconciler::{Progress, Service};
use crate::resources::deployments::Deployment;
use crate::selftest::lab::boot_data;
use crate::selftest::{Finding, Lab};

pub async fn expire(lab: &Lab<'_>) -> Finding {
    let (machine, bootstrap) = (lab.machine("expire", MachineRole::Worker), boot_data(0)?);
    lab.make_nics(&machine).await?;
    let started = lab.start_put(&machine.vm(Some(&bootstrap))).await?;
    let mut token = started.token.ok_or_else(|| undecided("Azure made the VM without an operation"))?;
    lab.comes_true(async || Ok(lab.last_poll(&mut token).await? == Poll::Lost)).await
}

pub async fn preempted_ones_fail(lab: &Lab<'_>) -> Finding {
    let (machine, bootstrap) = (lab.machine("preempt", MachineRole::Worker), boot_data(0)?);
    lab.make_nics(&machine).await?;
    let started = lab.start_put(&machine.vm(Some(&bootstrap))).await?;
    let mut token = started.token.ok_or_else(|| undecided("Azure made the VM without an operation"))?;
    machine.vm(None).delete(&lab.reconciler()).await?;
    match (lab.last_poll(&mut token).await?, token.url()) {
        (Poll::Failed(error), _) if error.has_cause && error.code != "OperationPreempted" => Err(error),
        (Poll::Failed(_), Some(url)) => Ok(lab.arm.fetch(&url).await?.json::<Value>()?["status"] == "Failed"),
        (Poll::Lost, _) => Err(undecided("Azure had forgotten the operation")),
        _ => Err(undecided("the VM was made before its delete could preempt that")),
    }
}

pub async fn cancel_stops_work(lab: &Lab<'_>) -> Finding {
    let (machine, bootstrap) = (lab.machine("handover", MachineRole::Worker), boot_data(0)?);
    let deployment = Deployment { machine: &machine, bootstrap: Some(&bootstrap) };
    lab.make_nics(&machine).await?;
    deployment.run(&lab.reconciler()).await?;
    let vm = machine.vm(None);
    let is_about_vm = |step: &&Value| {
        step["properties"]["targetResource"]["id"]
            .as_str()
            .and_then(ResourceId::parse)
            .is_some_and(|id| id.name() == machine.name)
    };
    let state = lab.finish(async || {
        let has_ended = deployment.read(&lab.arm).await?.is_some_and(|record| record.state() != State::Running);
        let steps = deployment.operations(&lab.arm).await?;
        let state = steps.iter().find(is_about_vm).and_then(|step| step["properties"]["provisioningState"].as_str());
        // The moment between the handover and the start is short.
        let soon = Progress::Pending { retry_after: lab.poll_interval() / 20 };
        match state {
            None if has_ended => Err(undecided("the deployment ended before it came to the VM")),
            _ => Ok(state.map_or(soon, |state| Progress::Done(State::of(state)))),
        }
    });
    let was_handed_out = state.await? == State::Running;
    deployment.stop(&lab.reconciler()).await?;
    if !was_handed_out || vm.read(&lab.arm).await?.is_some() {
        return Err(undecided("Azure had begun on the VM before the cancel"));
    }
    if lab.comes_true(async || Ok(vm.read(&lab.arm).await?.is_some())).await? {
        return Ok(false);
    }
    let steps = deployment.operations(&lab.arm).await?;
    match steps.iter().find(is_about_vm).and_then(|step| step["properties"]["statusMessage"].get("error")) {
        Some(refusal) => Err(Error::from_body(200, None, refusal.to_string().as_bytes())),
        None => Ok(true),
    }
}

pub async fn sign_in_refusal_is_400(lab: &Lab<'_>) -> Finding {
    let environment = lab.environment;
    if environment.login.method == Method::AzureCli {
        return Err(undecided("this needs an application's sign-in, and not that of `az login`"));
    }
    let login = Login {
        method: Method::client_secret("capvmss-selftest-wrong-secret".to_owned()),
        ..environment.login.clone()
    };
    match environment.azure.client("selftest", login, environment.environment)?.sign_in().await {
        Err(error) if error.class == Class::Authentication => Ok(error.message.contains("answered 400")),
        Err(error) => Err(error),
        Ok(()) => Err(undecided("the wrong secret was accepted")),
    }
}
