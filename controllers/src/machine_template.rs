//! AzureMachineTemplate: the azure.json Secret of the machines that are made from it.

use std::time::Duration;

use capvmss_api::AzureMachineTemplate;

use crate::azure_json::AzureJson;
use crate::runtime::worker::Controller;
use crate::runtime::{Pass, Stop, Subject};
use crate::scope::{self, Scope};

#[derive(Default)]
pub struct TemplateController {
    azure_json: AzureJson,
}

impl Controller for TemplateController {
    type Kind = AzureMachineTemplate;

    /// A ClusterClass's own template never gets a Cluster, and is not waiting for one.
    fn ignores(template: &AzureMachineTemplate) -> bool {
        scope::cluster_name(template).is_none()
    }

    async fn reconcile(
        &mut self,
        pass: &Pass<'_>,
        subject: &mut Subject<'_, AzureMachineTemplate>,
    ) -> Result<Duration, Stop> {
        let template = subject.object.clone();
        let scope = Scope::of(pass, template.as_ref()).await?;
        if !subject.is_deleting() {
            scope.unsupported().into_result()?;
            self.azure_json.ensure(pass, &scope, template.as_ref(), &template.spec.template.spec.identity).await?;
            subject.judge(Ok(()));
        }
        Ok(pass.context.options.sync_period)
    }
}
