//! What Compute checks before a deployment is accepted: sizes and quotas, for all of its new VMs together.

use serde_json::json;

use super::template::Target;
use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    route::Kind,
    world::{Resource, World},
};

pub fn check(world: &World, name: &str, targets: &[Target]) -> ArmResult<()> {
    check_compute(world, targets).map_err(|cause| {
        let message = format!(
            "The template deployment '{name}' is not valid according to the validation procedure. See inner errors \
             for details."
        );
        ArmError::bad_request("InvalidTemplateDeployment", message).caused_by(cause)
    })
}

fn check_compute(world: &World, targets: &[Target]) -> ArmResult<()> {
    let mut launches = vec![];
    for target in targets {
        let kinds = [Kind::Vm, Kind::ScaleSet];
        if let Some(kind) = kinds.into_iter().find(|it| it.type_name().eq_ignore_ascii_case(&target.resource_type)) {
            let mut resource = Resource::new(kind, &target.id, target.body.clone());
            resource.body["location"] = json!(target.body["location"].text().replace(' ', "").to_ascii_lowercase());
            launches.extend(world.foresee_launches(&resource)?);
        }
    }
    match world.check_launches(&launches) {
        Err(error) if error.code == "OperationNotAllowed" => Err(ArmError { code: "QuotaExceeded".into(), ..error }),
        Err(error) if error.code == "SkuNotAvailable" => Err(error),
        // Nothing is allocated yet, so a lack of hardware shows only when the VM is asked for.
        _ => Ok(()),
    }
}
