//! Reads a scale set and its instances, in either orchestration mode.

use capvmss_api::azure::{self, Instance};
use capvmss_api::conditions::reason;
use capvmss_api::market::Priority;
use capvmss_api::{Replacing, tags};

use super::{BOOTSTRAP_HASH_TAG, Existing, REPLACING_TAG, ScaleSet};
use crate::arm::{Arm, Class, Error, Resource, ResourceId, State};
use crate::compute::{API_VERSION, LiveSet, LiveVm, REVISION_TAG, image_reference, instance};
use crate::reconciler::Service;

const WITH_STATE: (&str, &str) = ("$expand", "instanceView");

pub enum Listed {
    Ours(Box<Listing>),
    Absent,
    /// The error says whose it is.
    Foreign(Error),
}

/// One of our scale sets, with the complete list of its instances, which was read after the set itself.
pub struct Listing {
    pub live: LiveSet,
    pub set: azure::ScaleSet,
    pub instances: Vec<Instance>,
}

/// An instance in a listing. Its JSON is dropped as soon as it is parsed, which bounds the memory for a large set.
#[derive(serde::Deserialize)]
#[serde(try_from = "Resource")]
struct ListedVm(LiveVm);

impl TryFrom<Resource> for ListedVm {
    type Error = Error;

    fn try_from(instance: Resource) -> Result<Self, Error> {
        instance.parse().map(Self)
    }
}

impl LiveSet {
    pub fn revision(&self) -> Option<String> {
        self.tag(REVISION_TAG)
    }

    pub(super) fn tag(&self, name: &str) -> Option<String> {
        tags::find(&self.tags, name).map(str::to_owned)
    }

    /// `instances` counts the pool's own VMs, and `attached` the VMs that others have attached to the set.
    pub fn summary(&self, instances: usize, attached: usize) -> Result<azure::ScaleSet, Error> {
        let (profile, has_capacity) = (self.profile(), !self.is_flexible() || self.profile().is_some());
        let capacity = if has_capacity { self.sku.capacity } else { instances.try_into().ok() };
        let capacity = capacity.and_then(|capacity| capacity.try_into().ok());
        Ok(azure::ScaleSet {
            etag: self.etag.clone(),
            capacity: capacity.ok_or_else(|| Error::unexpected("has no capacity in Azure's reply"))?,
            zones: self.zones.clone(),
            revision: self.revision(),
            bootstrap_hash: self.tag(BOOTSTRAP_HASH_TAG),
            is_busy: State::of_resource(self.provisioning_state()) == State::Running,
            is_deleting: self.provisioning_state().eq_ignore_ascii_case("Deleting"),
            attached: attached.try_into().unwrap_or(u32::MAX),
            replacing: Replacing::parse(&self.tag(REPLACING_TAG).unwrap_or_default()),
            model: self.hardware(),
            follows_latest_image: profile
                .is_some_and(|it| image_reference::follows_latest(&it.storage_profile.image_reference)),
            principal: self.principal().map(str::to_owned),
        })
    }

    pub(super) fn hardware(&self) -> Option<azure::Hardware> {
        self.profile().map(|it| instance::hardware(self.size(), &it.storage_profile, Some(&it.network_profile)))
    }
}

impl ScaleSet<'_> {
    pub fn instance_id(&self, instance: &str) -> ResourceId {
        if self.flexible {
            self.scope.group.compute("virtualMachines", instance)
        } else {
            self.id().child("virtualMachines", instance)
        }
    }

    /// Whether this ID has the form that Azure or we give to the set's own instances. A VM that someone else attaches
    /// to a Flexible set has a name of another form.
    pub fn could_have(&self, instance: &str) -> bool {
        if !self.flexible {
            return instance.parse::<u64>().is_ok();
        }
        let suffix =
            instance.strip_prefix(self.name).and_then(|rest| rest.strip_prefix(if self.placed { '-' } else { '_' }));
        suffix.is_some_and(|suffix| !suffix.is_empty() && suffix.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// Whether [`Self::new_instance_id`] could have given this name.
    pub fn could_have_named(&self, vm: &str) -> bool {
        self.could_have(vm) && [self.name.len() + 6, self.name.len() + 9].contains(&vm.len())
    }

    /// A name for a VM that we make. It is also its host name, of which Windows allows fifteen characters.
    pub fn new_instance_id(&self, is_windows: bool) -> String {
        let digits = uuid::Uuid::new_v4().simple().to_string();
        format!("{}-{}", self.name, &digits[..if is_windows { 5 } else { 8 }])
    }

    /// Reads one instance. `None` if Azure answers 404, or if the VM is no member of the set.
    pub async fn read_instance(&self, arm: &Arm, live: Option<&LiveSet>, id: &str) -> Result<Option<Instance>, Error> {
        let found = arm.get(&self.instance_id(id), API_VERSION, &[WITH_STATE]).await?;
        let is_member = |vm: &LiveVm| !self.flexible || self.id().matches(&vm.properties.virtual_machine_scale_set.id);
        found.as_ref().map(LiveVm::of).transpose()?.filter(is_member).map(|vm| self.instance(live, &vm)).transpose()
    }

    /// A Uniform set's instance does not state its priority, so we take that from the set.
    fn instance(&self, live: Option<&LiveSet>, vm: &LiveVm) -> Result<Instance, Error> {
        let mut instance = vm.to_instance(self.scope.tags.owner())?;
        // A Uniform set's instance may show the set's present tags, which say nothing about what it was made from.
        instance.revision.take_if(|_| !self.flexible);
        if live.and_then(LiveSet::profile).is_some_and(|profile| profile.priority == "Spot") {
            instance.offering.priority = Priority::Spot;
        }
        Ok(instance)
    }

    /// A set of ours that has lost its tags is an error.
    pub async fn list(&self, arm: &Arm) -> Result<Listed, Error> {
        let Some(set) = Existing(*self).read(arm).await? else { return Ok(Listed::Absent) };
        match self.scope.tags.check_owner(&set) {
            Err(error) if !self.scope.tags.are_lost_from(&set.tags()) => return Ok(Listed::Foreign(error)),
            outcome => outcome?,
        }
        let set: LiveSet = set.parse()?;
        if set.is_flexible() != self.flexible {
            let message = "has another mode than spec.orchestrationMode; set that field back to the scale set's mode";
            return Err(Error::new(Class::Invalid, reason::IMMUTABLE_FIELD, message));
        }
        if self.flexible && set.profile().is_some() == self.placed {
            let message = "exists already, and cannot switch between having and not having spec.placement; give this \
                pool another name";
            return Err(Error::new(Class::Invalid, reason::IMMUTABLE_FIELD, message));
        }
        let all = self.list_vms(arm).await?;
        let all: Vec<Instance> = all.iter().map(|vm| self.instance(Some(&set), vm)).collect::<Result<_, _>>()?;
        let (instances, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| self.could_have(&it.id));
        Ok(Listed::Ours(Box::new(Listing { set: set.summary(instances.len(), others.len())?, live: set, instances })))
    }

    pub(super) async fn list_vms(&self, arm: &Arm) -> Result<Vec<LiveVm>, Error> {
        let url = if self.flexible {
            let filter = format!("'virtualMachineScaleSet/id' eq '{}'", self.id().to_string().replace('\'', "''"));
            arm.url(&self.id().parent().with("virtualMachines"), API_VERSION, &[("$filter", &filter), WITH_STATE])?
        } else {
            arm.url(&self.id().with("virtualMachines"), API_VERSION, &[WITH_STATE])?
        };
        Ok(arm.list(url).await?.into_iter().map(|ListedVm(vm)| vm).collect())
    }
}
