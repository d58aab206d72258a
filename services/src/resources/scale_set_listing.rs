//! Reads a scale set and its instances, in either orchestration mode.

use std::collections::BTreeMap;

use capvmss_api::conditions::reason;
use capvmss_api::{Image, Replacing};

use super::instance::{self, Instance};
use super::scale_set::{BOOTSTRAP_HASH_TAG, REPLACING_TAG, ScaleSet};
use super::scale_set_model::{PROFILE, REVISION_TAG};
use super::{BootstrapData, COMPUTE_API_VERSION, vm_profile};
use crate::arm::{Arm, Class, Error, Resource, ResourceId};
use crate::reconciler::Service;
use crate::tags;

const WITH_STATE: (&str, &str) = ("$expand", "instanceView");

/// A set that is ours, and a complete listing that was taken after it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub set: Resource,
    /// By instance ID.
    pub instances: BTreeMap<String, Instance>,
    /// How many VMs others have attached to the set.
    pub attached: usize,
}

impl Observed {
    /// A set without a profile has as many instances as we have made.
    pub fn capacity(&self) -> Option<u32> {
        if self.set.text("/properties/orchestrationMode") == "Flexible" && !self.set.at(PROFILE).is_object() {
            return self.instances.len().try_into().ok();
        }
        self.set.at("/sku/capacity").as_u64()?.try_into().ok()
    }

    pub fn revision(&self) -> Option<String> {
        self.tag(REVISION_TAG)
    }

    pub fn replacing(&self) -> Replacing {
        Replacing::parse(&self.tag(REPLACING_TAG).unwrap_or_default())
    }

    pub fn has_join_data(&self, bootstrap: &BootstrapData) -> bool {
        self.tag(BOOTSTRAP_HASH_TAG) == Some(bootstrap.hash())
    }

    pub fn image(&self) -> Option<Image> {
        let has_plan = self.set.at("/plan").is_object();
        vm_profile::image_of(&self.set.at(PROFILE)["storageProfile"]["imageReference"], has_plan)
    }

    /// How many instances have another size, image or data disks than the model. The Go provider replaces none for its size.
    pub fn instances_unlike_model(&self) -> usize {
        let hardware = self.hardware();
        self.instances.values().filter(|instance| instance.hardware != hardware).count()
    }

    pub fn is_spot(&self) -> bool {
        self.set.at(PROFILE)["priority"] == "Spot"
    }

    /// The principal of its system-assigned identity.
    pub fn principal(&self) -> Option<&str> {
        self.set.at("/identity/principalId").as_str().filter(|principal| !principal.is_empty())
    }

    /// Tells the instances that may be on an older model and have the latest one's size, image and data disks. One
    /// that was adopted with others would be restarted or reimaged by it, or lose a disk.
    pub fn can_take_latest_model(&self) -> impl Fn(&Instance) -> bool + use<> {
        let hardware = self.hardware();
        move |instance| instance.has_latest_model != Some(true) && instance.hardware == hardware
    }

    fn hardware(&self) -> String {
        instance::hardware(self.set.text("/sku/name"), &self.set.at(PROFILE)["storageProfile"])
    }

    fn tag(&self, name: &str) -> Option<String> {
        tags::find(&self.set.tags(), name).map(str::to_owned)
    }
}

impl ScaleSet<'_> {
    pub fn instance_id(&self, instance: &str) -> ResourceId {
        if self.flexible {
            self.home.group.compute("virtualMachines", instance)
        } else {
            self.id().child("virtualMachines", instance)
        }
    }

    /// Whether the set, or we in its place, would give an instance this ID.
    /// A VM that someone attaches to a Flexible set has another.
    pub fn could_have(&self, instance: &str) -> bool {
        if !self.flexible {
            return instance.parse::<u64>().is_ok();
        }
        let suffix =
            instance.strip_prefix(self.name).and_then(|rest| rest.strip_prefix(if self.placed { '-' } else { '_' }));
        suffix.is_some_and(|suffix| !suffix.is_empty() && suffix.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// A name for a VM that we make. It is also its host name, of which Windows allows fifteen characters.
    pub fn new_instance_id(&self, is_windows: bool) -> String {
        let digits = uuid::Uuid::new_v4().simple().to_string();
        format!("{}-{}", self.name, &digits[..if is_windows { 5 } else { 8 }])
    }

    /// Reads the set and then lists it. A listing can lag, or skip an item as its pages shift, so each of `expected`
    /// that it lacks is read alone, and counts as gone only after a 404.
    pub async fn observe(&self, arm: &Arm, expected: &[String]) -> Result<Option<Observed>, Error> {
        let mut observed = self.list(arm).await?;
        for id in expected {
            if observed.as_ref().is_some_and(|observed| observed.instances.contains_key(id)) {
                continue;
            }
            let is_member =
                |vm: &Resource| !self.flexible || self.id().matches(vm.text("/properties/virtualMachineScaleSet/id"));
            if let Some(instance) =
                arm.get(&self.instance_id(id), COMPUTE_API_VERSION, &[WITH_STATE]).await?.filter(is_member)
            {
                let observed =
                    observed.as_mut().ok_or_else(|| Error::unexpected("is reported absent, yet has instances"))?;
                observed.instances.insert(id.clone(), instance.try_into().map_err(Error::unexpected)?);
            }
        }
        Ok(observed)
    }

    async fn list(&self, arm: &Arm) -> Result<Option<Observed>, Error> {
        let Some(set) = self.read(arm).await? else { return Ok(None) };
        self.home.tags.check_owner(&set)?;
        if set.text("/properties/orchestrationMode").eq_ignore_ascii_case("Flexible") != self.flexible {
            return Err(Error::new(
                Class::Invalid,
                reason::IMMUTABLE_FIELD,
                "has another mode than spec.orchestrationMode; set that back",
            ));
        }
        if self.flexible && set.at(PROFILE).is_object() == self.placed {
            let message = "was made for a pool that differs in having spec.placement; give this pool another name";
            return Err(Error::new(Class::Invalid, reason::IMMUTABLE_FIELD, message));
        }
        let url = if self.flexible {
            let filter = format!("'virtualMachineScaleSet/id' eq '{}'", self.id().to_string().replace('\'', "''"));
            arm.url(
                &self.id().parent().with("virtualMachines"),
                COMPUTE_API_VERSION,
                &[("$filter", &filter), WITH_STATE],
            )?
        } else {
            arm.url(&self.id().with("virtualMachines"), COMPUTE_API_VERSION, &[WITH_STATE])?
        };
        let (own, others): (Vec<Instance>, Vec<Instance>) =
            arm.list::<Instance>(url).await?.into_iter().partition(|instance| self.could_have(&instance.id));
        let instances = own.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
        let observed = Observed { set, instances, attached: others.len() };
        observed.capacity().ok_or_else(|| Error::unexpected("has no capacity in Azure's reply"))?;
        Ok(Some(observed))
    }
}
