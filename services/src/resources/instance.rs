//! What Azure reports about a running VM, alone or in a scale set.

use jiff::Timestamp;
use serde::Deserialize;

use crate::arm::{Error, Resource, State};

/// One instance of a scale set, with only the fields that the provider uses.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Resource")]
pub struct Instance {
    pub id: String,
    /// Empty if Azure has not given it yet.
    pub vm_id: String,
    pub computer_name: String,
    pub zone: Option<String>,
    pub created: Option<Timestamp>,
    pub provisioning_state: String,
    /// Why it does not run, if it has failed or been stopped.
    pub trouble: Option<Error>,
}

impl TryFrom<Resource> for Instance {
    type Error = &'static str;

    fn try_from(instance: Resource) -> Result<Self, Self::Error> {
        let id =
            instance.at("/instanceId").as_str().filter(|id| !id.is_empty()).ok_or("an instance has no instanceId")?;
        Ok(Self {
            id: id.to_owned(),
            vm_id: instance.text("/properties/vmId").to_lowercase(),
            computer_name: instance.text("/properties/osProfile/computerName").to_owned(),
            zone: instance.zones().into_iter().next(),
            created: instance.text("/properties/timeCreated").parse().ok(),
            provisioning_state: instance.provisioning_state().to_owned(),
            trouble: trouble(&instance),
        })
    }
}

impl Instance {
    pub fn is_creating(&self) -> bool {
        self.provisioning_state.eq_ignore_ascii_case("Creating")
    }

    pub fn is_deleting(&self) -> bool {
        self.provisioning_state.eq_ignore_ascii_case("Deleting")
    }
}

/// Why a VM does not run, by its instance view. A missing power state is no sign of trouble.
pub fn trouble(vm: &Resource) -> Option<Error> {
    let not_running = |code: &str, message: &str| Some(Error::new(crate::arm::Class::Invalid, code, message));
    for status in vm.items("/properties/instanceView/statuses") {
        let code: Vec<&str> = status["code"].as_str().unwrap_or_default().split('/').collect();
        match code[..] {
            ["ProvisioningState", "failed", cause, ..] => {
                return not_running(cause, status["message"].as_str().unwrap_or("provisioning failed"));
            }
            ["PowerState", power @ ("stopping" | "stopped" | "deallocating" | "deallocated")] => {
                return not_running(capvmss_api::conditions::reason::VM_NOT_RUNNING, &format!("the VM is {power}"));
            }
            _ => {}
        }
    }
    if vm.state() == State::Failed { not_running("ProvisioningFailed", "Azure gave no cause") } else { None }
}
