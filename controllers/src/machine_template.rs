//! AzureMachineTemplate: the azure.json Secret of its machines, and their shape for an autoscaler.

use std::collections::BTreeSet;
use std::time::Duration;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::{AzureMachine, AzureMachineTemplate, validation};
use capvmss_planner::{boot, sizes};
use kube::ResourceExt;

use crate::azure_json::AzureJson;
use crate::runtime::worker::Controller;
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError};
use crate::scope::{self, ClusterScope};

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
        writer: &mut ObjectWriter<'_, AzureMachineTemplate>,
    ) -> Result<Duration, ReconcileError> {
        let ctx = writer.ctx;
        let template = writer.object.clone();
        let cluster_scope = ClusterScope::of(ctx, template.as_ref()).await?;
        if writer.is_deleting() {
            return Ok(ctx.manager.options.sync_period);
        }
        writer.set_condition(conditions::MACHINES_MATCH, mismatch(ctx, &template));
        let (spec, path) = (&template.spec.template.spec, "spec.template.spec");
        self.azure_json.ensure(&cluster_scope, template.as_ref(), &spec.identity).await?;
        let (catalogue, vm) = (cluster_scope.catalogue().await?, &spec.vm);
        let size = sizes::find(&catalogue, &vm.vm_size, path);
        let image = cluster_scope.image(vm.image.as_ref()).await;
        writer.status.node = size.as_ref().map(|size| size.node_shape(&vm.os_disk, &image)).unwrap_or_default();
        let size = size?;
        // Each Machine brings its own zone, so the template is checked in the zones where the size offers the most.
        let request =
            sizes::Request { vm, path, zones: &size.ultra_ssd_zones, zones_field: "Machine spec.failureDomain" };
        let mut problems = sizes::check(size, &catalogue.location, &request);
        problems.extend(validation::new_vm(path, vm));
        problems.extend(boot::check(Some(size), &image, vm, path));
        problems.into_result()?;
        writer.set_spec_accepted(Ok(()));
        Ok(ctx.manager.options.sync_period)
    }
}

/// Cluster API copies a template once for each Machine, and takes no notice of a later edit.
fn mismatch(ctx: &ReconcileContext<'_>, template: &AzureMachineTemplate) -> Option<Condition> {
    template.metadata.generation.filter(|generation| *generation > 1)?;
    let is_copy = |machine: &AzureMachine| {
        machine.metadata.namespace == template.metadata.namespace
            && machine.annotations().get("cluster.x-k8s.io/cloned-from-name") == template.metadata.name.as_ref()
    };
    let machines = ctx.manager.azure_machines.all();
    let copies = machines.iter().filter(|machine| is_copy(machine));
    let fields: BTreeSet<String> =
        copies.flat_map(|machine| validation::edits_since_copy(&template.spec.template.spec, &machine.spec)).collect();
    let message = format!(
        "existing Machines keep their old {}, and only new ones get the edit; to roll them, copy the template under a \
        new name and refer to that",
        Vec::from_iter(fields.clone()).join(", ")
    );
    (!fields.is_empty()).then(|| Condition::new(conditions::MACHINES_MATCH, false, reason::TEMPLATE_EDITED, &message))
}
