//! The texts of the Events that follow a pool's steps.

use capvmss_api::conditions::reason;
use capvmss_api::keys;

use super::{Inventory, Model, Reason, SetWrite, UnhealthyReason};

impl SetWrite {
    /// The reason and note of its Event, once Azure has accepted it. `inventory` is from before the write.
    pub fn event(&self, model: Option<&Model>, inventory: &Inventory) -> Option<(&'static str, String)> {
        let listed = inventory.instances.len();
        Some(match self {
            Self::Create { capacity } => {
                (reason::PROVISIONING, format!("Creating the scale set with {capacity} instances"))
            }
            Self::CreateWithoutProfile => (reason::PROVISIONING, "Creating the scale set".to_owned()),
            Self::UpdateModel { .. } | Self::UpdateRevisionTag => {
                let Model { revision, changed_fields, .. } = model?;
                if inventory.set.as_ref()?.revision.as_ref() == Some(revision) {
                    let note = "Putting back the scale set's model, which was changed in Azure";
                    return Some((reason::REPAIRING, note.to_owned()));
                }
                let fields = changed_fields.join(", ");
                let cause = if fields.is_empty() { fields } else { format!(", as these changed: {fields}") };
                (reason::ROLLING_OUT, format!("Rolling out revision {revision}{cause}"))
            }
            Self::UpdateInPlace => ("Updating", "Updating the scale set's tags or zones".to_owned()),
            Self::Grow { added, .. } => {
                (reason::SCALING_UP, format!("Growing from {listed} to {} instances", listed + *added as usize))
            }
            Self::ApplyLatestModel(ids) => {
                let purpose = "without a restart, to stay within Azure's limit of ten models in a scale set";
                ("ApplyingLatestModel", format!("Bringing {} instances to the latest model, {purpose}", ids.len()))
            }
            Self::DeleteInstances(ids) => {
                (reason::SCALING_DOWN, format!("Deleting the drained instances {}", ids.join(", ")))
            }
            Self::Delete => (reason::DELETING, "Deleting the scale set".to_owned()),
            Self::UpdateSurgeTag(_) | Self::PushJoinData => return None,
        })
    }

    /// The instances that it deletes and that never became VMs. They have no Machine, whose deletion would be reported.
    pub fn unreported_removals(&self, inventory: &Inventory) -> Vec<(&str, Reason)> {
        let Self::DeleteInstances(ids) = self else { return Vec::new() };
        let failed = ids.iter().filter(|id| inventory.instances.get(*id).is_some_and(|it| it.vm_id.is_none()));
        failed.map(|id| (id.as_str(), Reason::Unhealthy(UnhealthyReason::Failed))).collect()
    }
}

impl Reason {
    /// The note of the Event for an instance that goes for this reason. `None` unless it is replaced.
    pub fn replacement_note(self, pool: &str, id: &str, inventory: &Inventory) -> Option<String> {
        let trouble = inventory.instances.get(id).and_then(|instance| instance.trouble.as_ref());
        let cause = trouble.filter(|_| self.is_fault()).map(|trouble| format!(" ({trouble})")).unwrap_or_default();
        let name = keys::pool_machine_name(pool, id);
        self.is_replacement().then(|| format!("Replacing {name}, which is {self}{cause}{}", self.advice()))
    }
}
