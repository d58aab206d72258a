//! A single VM. Apart from its tags, it is never changed.

use async_trait::async_trait;
use capvmss_api::conditions::reason;
use capvmss_api::json::compact;
use serde_json::{Value, json};

use super::vm_profile::{data_disk_name, identity_body, scheduled_events};
use super::{BootstrapData, COMPUTE_API_VERSION};
use crate::arm::{Arm, Class, Error, Resource, ResourceId, State};
use crate::login;
use crate::machine::{MachineResources, MachineRole};
use crate::reconciler::{Kind, Service};
use crate::tags::Tags;

pub struct Vm<'a> {
    pub machine: &'a MachineResources,
    pub interfaces: Vec<ResourceId>,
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
        self.machine.home.group.compute("virtualMachines", &self.machine.name)
    }

    fn tags(&self) -> Option<Tags> {
        let role = if self.machine.role == MachineRole::ControlPlane { "control-plane" } else { "node" };
        Some(self.machine.home.tags.named(&self.machine.name).with_role(role).for_node())
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        match (existing, self.bootstrap) {
            (None, None) => {
                let message = "was deleted outside the provider; delete its Machine to get a new one";
                Err(Error::new(Class::Invalid, reason::VM_NOT_FOUND, message))
            }
            (None, Some(bootstrap)) => {
                let mut body = self.new_body(bootstrap);
                if self.machine.profile.vm.os_disk.is_windows() {
                    body["properties"]["osProfile"]["adminPassword"] = json!(login::generate_password()?);
                }
                Ok(Some(body))
            }
            // Sending it again retries a failed allocation.
            (Some(existing), Some(bootstrap))
                if existing.state() == State::Failed && self.machine.role != MachineRole::PoolInstance =>
            {
                Ok(Some(self.new_body(bootstrap)))
            }
            (Some(_), _) => Ok(None),
        }
    }
}

impl Vm<'_> {
    fn new_body(&self, bootstrap: &BootstrapData) -> Value {
        let (machine, profile) = (self.machine, &self.machine.profile);
        let delete_option = (machine.role == MachineRole::PoolInstance).then_some("Delete");
        let interface = |(index, id): (usize, &ResourceId)| {
            let properties = json!({"primary": index == 0, "deleteOption": delete_option});
            json!({"id": id.to_string(), "properties": properties})
        };
        let interfaces: Vec<Value> = self.interfaces.iter().enumerate().map(interface).collect();
        let reference = |id: &str| (!id.is_empty()).then(|| json!({"id": id}));
        let mut properties = profile.properties(&machine.name, bootstrap);
        properties["hardwareProfile"] = json!({"vmSize": profile.vm.vm_size});
        properties["networkProfile"] = json!({"networkInterfaces": interfaces});
        properties["additionalCapabilities"] = json!(profile.additional_capabilities());
        properties["availabilitySet"] = json!(machine.availability_set.as_ref().map(|set| set.id().reference()));
        properties["virtualMachineScaleSet"] = json!(reference(&machine.scale_set));
        properties["capacityReservation"] =
            json!(reference(&machine.capacity_reservation).map(|group| json!({"capacityReservationGroup": group})));
        properties["scheduledEventsProfile"] = scheduled_events(machine.terminate_notice_minutes);
        properties["osProfile"]["computerName"] = json!(machine.name);
        properties["osProfile"]["allowExtensionOperations"] = json!(machine.allow_extensions);
        let storage = &mut properties["storageProfile"];
        storage["osDisk"]["name"] = json!(self.os_disk_name());
        storage["osDisk"]["deleteOption"] = json!(delete_option);
        for disk in storage["dataDisks"].as_array_mut().into_iter().flatten() {
            disk["deleteOption"] = json!(delete_option);
        }
        machine.home.place(compact(&json!({
            "zones": machine.zone.as_ref().map(|zone| [zone]),
            "identity": identity_body(&profile.identities()),
            "plan": profile.plan(),
            "properties": properties,
        })))
    }

    fn os_disk_name(&self) -> String {
        format!("{}_OSDisk", self.machine.name)
    }

    /// The names of the disks that Azure makes with this VM.
    pub fn disk_names(&self) -> impl Iterator<Item = String> {
        let data_disks = self.machine.profile.vm.data_disks.iter();
        data_disks.map(|disk| data_disk_name(&self.machine.name, disk)).chain([self.os_disk_name()])
    }

    /// The names of the disks that were made with this VM. Volumes that Pods brought are not among them.
    pub fn own_disks(&self, existing: &Resource) -> Vec<String> {
        let attached = existing
            .items("/properties/storageProfile/dataDisks")
            .iter()
            .chain([existing.at("/properties/storageProfile/osDisk")]);
        let attached: Vec<&str> =
            attached.filter(|disk| disk["createOption"] != "Attach").filter_map(|disk| disk["name"].as_str()).collect();
        self.disk_names().filter(|name| attached.iter().any(|disk| disk.eq_ignore_ascii_case(name))).collect()
    }
}
