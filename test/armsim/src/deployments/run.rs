//! Carries out deployments: each resource is PUT as a client would, once those that it depends on have succeeded.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    is_active, report,
    template::{Target, Template},
};
use crate::{
    error::ArmError,
    faults::FaultId,
    json::guid,
    message::Request,
    world::{Resource, World},
};

/// From ARM's decision to make a resource until its provider has the request.
const HANDOVER_SECONDS: u32 = 2;
const RETRY_SECONDS: u32 = 10;
const MOST_ATTEMPTS: u32 = 10;

/// Stops every deployment at the resources of one type.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeploymentHold {
    /// Such as `Microsoft.Compute/virtualMachines`.
    pub resource_type: String,
    /// The resource is already on its way, so that it appears on release even if the deployment was cancelled.
    #[serde(default)]
    pub in_flight: bool,
}

pub enum Phase {
    Waiting,
    InFlight { due: Instant, attempt: u32 },
    Provisioning { operation: String },
    Succeeded,
    Refused(ArmError),
    Failed(ArmError),
}

pub struct Step {
    pub id: String,
    pub target: Target,
    pub phase: Phase,
    pub changed: Timestamp,
}

pub struct Run {
    /// The record's `correlationId`, for as long as the record is this run's.
    pub id: String,
    pub deployment: String,
    pub started: Timestamp,
    pub steps: Vec<Step>,
    pub outputs: serde_json::Value,
    /// A fault that keeps it from ending, and one that fails it before its first step.
    pub hold: Option<FaultId>,
    pub doom: Option<ArmError>,
    pub is_forgotten: bool,
    is_active: bool,
}

impl Run {
    pub fn new(deployment: &str, template: Template) -> Self {
        let started = Timestamp::now();
        let step = |target| Step {
            id: format!("{:016X}", rand::random::<u64>()),
            target,
            phase: Phase::Waiting,
            changed: started,
        };
        Self {
            id: guid(),
            deployment: deployment.into(),
            started,
            steps: template.targets.into_iter().map(step).collect(),
            outputs: template.outputs,
            hold: None,
            doom: None,
            is_forgotten: false,
            is_active: true,
        }
    }

    fn owns(&self, record: &Resource) -> bool {
        record.properties()["correlationId"] == self.id.as_str()
    }

    fn is_ready(&self, step: &Step) -> bool {
        self.is_active
            && self.doom.is_none()
            && matches!(step.phase, Phase::Waiting)
            && step.target.depends_on.iter().all(|at| matches!(self.steps[*at].phase, Phase::Succeeded))
    }

    fn has_work_under_way(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.phase, Phase::InFlight { .. } | Phase::Provisioning { .. }))
    }

    fn is_in_progress(&self) -> bool {
        self.is_active || self.has_work_under_way()
    }
}

#[derive(Default)]
pub struct Deployments {
    runs: Vec<Run>,
    pub holds: Vec<DeploymentHold>,
}

impl Deployments {
    pub(super) fn start(&mut self, run: Run) {
        self.runs.push(run);
    }

    pub(super) fn run_of(&self, record: &Resource) -> Option<&Run> {
        self.runs.iter().find(|run| run.owns(record))
    }

    pub fn in_progress(&self) -> usize {
        self.runs.iter().filter(|run| run.is_in_progress()).count()
    }

    pub fn forget(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_forgotten = true);
    }

    /// The IDs of the resources that only a hold keeps back.
    pub fn held(&self) -> Vec<String> {
        let steps = self.runs.iter().flat_map(|run| run.steps.iter().filter(move |step| self.is_held(run, step)));
        steps.map(|step| step.target.id.clone()).collect()
    }

    fn is_held(&self, run: &Run, step: &Step) -> bool {
        let mut holds =
            self.holds.iter().filter(|it| it.resource_type.eq_ignore_ascii_case(&step.target.resource_type));
        holds.any(|hold| if hold.in_flight { matches!(step.phase, Phase::InFlight { .. }) } else { run.is_ready(step) })
    }
}

impl World {
    pub fn advance_deployments(&mut self) {
        let mut runs = std::mem::take(&mut self.deployments.runs);
        runs.iter_mut().filter(|run| run.is_in_progress()).for_each(|run| self.advance_run(run));
        runs.retain(|run| run.is_in_progress() || self.get(&run.deployment).is_some_and(|record| run.owns(record)));
        self.deployments.runs = runs;
    }

    fn advance_run(&mut self, run: &mut Run) {
        run.is_active = self.get(&run.deployment).is_some_and(|record| run.owns(record) && is_active(record));
        // Last to first, so that the order of a template does not make up for a missing `dependsOn`.
        for at in (0..run.steps.len()).rev() {
            if let Some(phase) = self.next_phase(run, &run.steps[at]) {
                (run.steps[at].phase, run.steps[at].changed) = (phase, Timestamp::now());
            }
        }
        if !run.is_active {
            return;
        }
        let goes_on = run.has_work_under_way()
            || run.steps.iter().any(|step| run.is_ready(step))
            || run.hold.is_some_and(|fault| self.faults.is_active(fault));
        let is_legacy = self.settings.legacy_deployment_errors;
        match self.get_mut(&run.deployment) {
            Some(record) if goes_on => report::set_state(record, run, "Running"),
            Some(record) => report::conclude(record, run, is_legacy),
            None => {}
        }
        run.is_active = goes_on;
    }

    fn next_phase(&mut self, run: &Run, step: &Step) -> Option<Phase> {
        match &step.phase {
            Phase::InFlight { .. } if !run.is_active && self.settings.cancel_stops_work => Some(Phase::Waiting),
            _ if self.deployments.is_held(run, step) => None,
            Phase::Waiting if run.is_ready(step) => Some(self.in_flight(HANDOVER_SECONDS, 1)),
            Phase::InFlight { due, attempt } if *due <= Instant::now() => {
                Some(self.submit(&step.target, *attempt, run.is_active))
            }
            Phase::Provisioning { operation } => {
                Some(self.operations.take_outcome(operation)?.map_or_else(Phase::Failed, |()| Phase::Succeeded))
            }
            _ => None,
        }
    }

    fn in_flight(&self, azure_seconds: u32, attempt: u32) -> Phase {
        Phase::InFlight { due: Instant::now() + self.settings.scaled(azure_seconds), attempt }
    }

    fn submit(&mut self, target: &Target, attempt: u32, may_retry: bool) -> Phase {
        let mut request = Request::new("PUT", "", target.body.to_string().into());
        request.path = target.id.clone();
        request.query.push(("api-version".into(), target.api_version.clone()));
        request.headers.insert("content-type".into(), "application/json".into());
        match self
            .charge_provider(&request, &mut vec![])
            .and_then(|()| self.dispatch(&request))
            .map(|reply| reply.operation)
        {
            Ok(Some(operation)) => {
                self.operations.watch(&operation);
                Phase::Provisioning { operation }
            }
            Ok(None) => Phase::Succeeded,
            Err(error) if error.status == 429 && may_retry && attempt < MOST_ATTEMPTS => {
                self.in_flight(RETRY_SECONDS, attempt + 1)
            }
            Err(error) => Phase::Refused(error),
        }
    }
}
