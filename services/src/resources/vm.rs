//! A single VM. Apart from its tags, it is never changed.

use async_trait::async_trait;
use capvmss_api::conditions::reason;
use capvmss_api::json::compact;
use serde_json::{Value, json};

use super::vm_profile::{data_disk_name, identity_body};
use super::{BootstrapData, COMPUTE_API_VERSION, Home, NodeProfile};
use crate::arm::{Arm, Class, Error, Resource, ResourceId, State};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;

pub struct Vm<'a> {
    pub home: &'a Home,
    pub name: &'a str,
    pub role: &'a str,
    pub profile: &'a NodeProfile,
    pub zone: Option<&'a str>,
    pub interfaces: Vec<ResourceId>,
    pub allow_extensions: bool,
    /// `None` once the VM has existed. It is then never made again, since its Machine stands for one Node.
    pub bootstrap: Option<&'a BootstrapData>,
}

#[async_trait]
impl Service for Vm<'_> {
    fn kind(&self) -> Kind {
        Kind {
            read_query: &[("$expand", "instanceView")],
            delete_query: &[("forceDeletion", "true")],
            ..Kind::new("virtualmachine", COMPUTE_API_VERSION)
        }
    }

    fn id(&self) -> ResourceId {
        self.home.group.compute("virtualMachines", self.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.home.tags.named(self.name).with_role(self.role).for_node())
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        match (existing, self.bootstrap) {
            (None, None) => {
                let message = "was deleted outside the provider; delete its Machine to get a new one";
                Err(Error::new(Class::Invalid, reason::VM_NOT_FOUND, message))
            }
            (None, Some(bootstrap)) => Ok(Some(self.new_body(bootstrap))),
            // Sending it again retries a failed allocation.
            (Some(existing), Some(bootstrap)) if existing.state() == State::Failed => {
                Ok(Some(self.new_body(bootstrap)))
            }
            (Some(_), _) => Ok(None),
        }
    }
}

impl Vm<'_> {
    fn new_body(&self, bootstrap: &BootstrapData) -> Value {
        let interfaces = self.interfaces.iter().enumerate();
        let interfaces: Vec<Value> = interfaces
            .map(|(index, id)| json!({"id": id.to_string(), "properties": {"primary": index == 0}}))
            .collect();
        let mut properties = self.profile.properties(self.name, bootstrap);
        properties["hardwareProfile"] = json!({"vmSize": self.profile.vm.vm_size});
        properties["networkProfile"] = json!({"networkInterfaces": interfaces});
        properties["additionalCapabilities"] = json!(self.profile.additional_capabilities());
        properties["osProfile"]["computerName"] = json!(self.name);
        properties["osProfile"]["allowExtensionOperations"] = json!(self.allow_extensions);
        properties["storageProfile"]["osDisk"]["name"] = json!(self.os_disk_name());
        self.home.place(compact(&json!({
            "zones": self.zone.map(|zone| [zone]),
            "identity": identity_body(&self.profile.identities()),
            "plan": self.profile.plan(),
            "properties": properties,
        })))
    }

    fn os_disk_name(&self) -> String {
        format!("{}_OSDisk", self.name)
    }

    /// The names of the disks that were made with this VM. Volumes that Pods brought are not among them.
    pub fn own_disks(&self, existing: &Resource) -> Vec<String> {
        let attached = existing
            .items("/properties/storageProfile/dataDisks")
            .iter()
            .chain([existing.at("/properties/storageProfile/osDisk")]);
        let attached: Vec<&str> =
            attached.filter(|disk| disk["createOption"] != "Attach").filter_map(|disk| disk["name"].as_str()).collect();
        let derived =
            self.profile.vm.data_disks.iter().map(|disk| data_disk_name(self.name, disk)).chain([self.os_disk_name()]);
        derived.filter(|name| attached.iter().any(|disk| disk.eq_ignore_ascii_case(name))).collect()
    }
}
