//! A Uniform scale set. The planner decides which of these writes to make, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use capvmss_api::Image;
use capvmss_api::conditions::reason;
use serde_json::{Value, json};

use super::instance::Instance;
pub use super::scale_set_model::Model;
use super::scale_set_model::PROFILE;
use super::{BootstrapData, COMPUTE_API_VERSION, Home, vm_profile};
use crate::arm::{Arm, Class, Error, Method, Precondition, Resource, ResourceId, Write};
use crate::reconciler::{Kind, Progress, Reconciler, Service};
use crate::tags::{self, Tags};

/// The revision of the set's model.
pub const REVISION_TAG: &str = "capvmss-revision";
const BOOTSTRAP_HASH_TAG: &str = "capz-custom-data-hash";
const SET_SERVICE: &str = "scalesets";
const INSTANCES_SERVICE: &str = "scalesetvms";
const WITH_STATE: [(&str, &str); 1] = [("$expand", "instanceView")];

pub struct ScaleSet<'a> {
    pub home: &'a Home,
    pub name: &'a str,
}

/// A set that is ours, and a complete listing that was taken after it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub set: Resource,
    /// By instance ID.
    pub instances: BTreeMap<String, Instance>,
}

/// The two kinds of operation that can run on a set at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Set,
    Instances,
}

impl Work {
    fn service(self) -> &'static str {
        if self == Self::Set { SET_SERVICE } else { INSTANCES_SERVICE }
    }
}

impl Observed {
    pub fn capacity(&self) -> Option<u32> {
        self.set.at("/sku/capacity").as_u64()?.try_into().ok()
    }

    pub fn revision(&self) -> Option<String> {
        tags::find(&self.set.tags(), REVISION_TAG).map(str::to_owned)
    }

    pub fn image(&self) -> Option<Image> {
        vm_profile::image_of(self.set.at(&format!("{PROFILE}/storageProfile/imageReference")))
    }

    pub fn is_spot(&self) -> bool {
        self.set.at(PROFILE)["priority"] == "Spot"
    }
}

#[async_trait]
impl Service for ScaleSet<'_> {
    fn kind(&self) -> Kind {
        Kind::new(SET_SERVICE, COMPUTE_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.home.group.compute("virtualMachineScaleSets", self.name)
    }

    fn tags(&self) -> Option<Tags> {
        Some(self.wanted_tags())
    }

    /// A body is written only by the methods below, as each needs the planner's consent.
    async fn body(&self, _existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        Ok(None)
    }
}

impl ScaleSet<'_> {
    pub fn instance_id(&self, instance: &str) -> ResourceId {
        self.id().child("virtualMachines", instance)
    }

    /// Reads the set and then lists it. A listing can lag, or skip an item as its pages shift, so each of `expected`
    /// that it lacks is read alone, and counts as gone only after a 404.
    pub async fn observe(&self, arm: &Arm, expected: &[String]) -> Result<Option<Observed>, Error> {
        self.observe_inner(arm, expected).await.map_err(|error| error.about(&self.id().short()))
    }

    async fn observe_inner(&self, arm: &Arm, expected: &[String]) -> Result<Option<Observed>, Error> {
        let mut observed = None;
        if let Some(set) = self.read(arm).await? {
            self.home.tags.check_owner(&set)?;
            if set.text("/properties/orchestrationMode").eq_ignore_ascii_case("Flexible") {
                return Err(Error::new(
                    Class::Invalid,
                    reason::UNSUPPORTED_FIELD,
                    "is Flexible, which this release cannot run",
                ));
            }
            let url = arm.url(&self.id().with("virtualMachines"), COMPUTE_API_VERSION, &WITH_STATE)?;
            let instances =
                arm.list::<Instance>(url).await?.into_iter().map(|instance| (instance.id.clone(), instance));
            observed = Some(Observed { set, instances: instances.collect() });
        }
        for id in expected {
            if observed.as_ref().is_some_and(|observed| observed.instances.contains_key(id)) {
                continue;
            }
            if let Some(instance) = arm.get(&self.instance_id(id), COMPUTE_API_VERSION, &WITH_STATE).await? {
                let observed =
                    observed.as_mut().ok_or_else(|| Error::unexpected("is reported absent, yet has instances"))?;
                observed.instances.insert(id.clone(), instance.try_into().map_err(Error::unexpected)?);
            }
        }
        match observed {
            Some(observed) if observed.capacity().is_none() => {
                Err(Error::unexpected("has no capacity in Azure's reply"))
            }
            observed => Ok(observed),
        }
    }

    /// Polls the stored operation once, as [`Service::reconcile`] does.
    pub async fn resume(&self, reconciler: &Reconciler<'_>, work: Work) -> Result<Progress<bool>, Error> {
        reconciler.resume(work.service(), &self.id()).await.map_err(|error| error.about(&self.id().short()))
    }

    pub fn is_running(&self, reconciler: &Reconciler<'_>, work: Work) -> bool {
        reconciler.operations.get(work.service(), self.name).is_some()
    }

    /// Drops all stored operations but the set's own deletion, which outranks them.
    pub fn abandon_operations(&self, reconciler: &Reconciler<'_>) {
        reconciler.forget_unless_deleting(SET_SERVICE, &self.id());
        reconciler.operations.remove(INSTANCES_SERVICE, self.name);
    }

    pub fn needs_update_in_place(&self, model: &Model, live: &Resource) -> bool {
        let tags = live.tags();
        self.wanted_tags().applied_to(&tags) != tags || model.zones_differ(live)
    }

    pub async fn create(
        &self,
        reconciler: &Reconciler<'_>,
        model: &Model,
        bootstrap: &BootstrapData,
        capacity: u32,
    ) -> Result<Option<Duration>, Error> {
        let mut body = model.body(self.name, bootstrap);
        body["sku"]["capacity"] = json!(capacity);
        self.write(reconciler, Method::PUT, body, &self.model_tags(model, bootstrap), None).await
    }

    pub async fn update_model(
        &self,
        reconciler: &Reconciler<'_>,
        model: &Model,
        bootstrap: &BootstrapData,
        live: &Resource,
    ) -> Result<Option<Duration>, Error> {
        let body = model.update(self.name, bootstrap, live);
        self.write(reconciler, Method::PUT, body, &self.model_tags(model, bootstrap), Some(live)).await
    }

    /// Writes tags and zones. A set without a revision is adopted as it is: its model gets the wanted revision.
    pub async fn update_in_place(
        &self,
        reconciler: &Reconciler<'_>,
        model: &Model,
        live: &Resource,
    ) -> Result<Option<Duration>, Error> {
        let mut tags = self.wanted_tags();
        if tags::find(&live.tags(), REVISION_TAG).is_none() {
            tags = tags.with(REVISION_TAG, &model.revision);
        }
        if !model.zones_differ(live) {
            return self.write(reconciler, Method::PATCH, json!({}), &tags, Some(live)).await;
        }
        let mut body = json!({"zones": model.zones});
        if model.zones.len() > 1 {
            body["properties"] = json!({"zoneBalance": model.zone_balance.unwrap_or(false)});
        }
        self.write(reconciler, Method::PUT, body, &tags, Some(live)).await
    }

    /// Raises the capacity. The join data goes along if it is new, and only then, since it makes a new model.
    pub async fn grow(
        &self,
        reconciler: &Reconciler<'_>,
        bootstrap: &BootstrapData,
        live: &Resource,
        capacity: u32,
    ) -> Result<Option<Duration>, Error> {
        let mut body = json!({"sku": {"capacity": capacity}});
        let hash = bootstrap.hash();
        if tags::find(&live.tags(), BOOTSTRAP_HASH_TAG) != Some(&hash) {
            body["properties"] = json!({"virtualMachineProfile": {"osProfile": {"customData": bootstrap.encoded()}}});
        }
        self.write(reconciler, Method::PATCH, body, &self.wanted_tags().with(BOOTSTRAP_HASH_TAG, &hash), Some(live))
            .await
    }

    /// Azure lowers the capacity by itself.
    pub async fn delete_instances(
        &self,
        reconciler: &Reconciler<'_>,
        ids: &[String],
    ) -> Result<Option<Duration>, Error> {
        let url = reconciler.arm.url(&self.id().with("delete"), COMPUTE_API_VERSION, &[])?;
        let write = Write {
            method: Method::POST,
            url,
            body: Some(json!({"instanceIds": ids})),
            precondition: Precondition::None,
        };
        self.start(reconciler, Work::Instances, &write).await
    }

    fn wanted_tags(&self) -> Tags {
        self.home.tags.named(self.name).with_role("node").for_node()
    }

    fn model_tags(&self, model: &Model, bootstrap: &BootstrapData) -> Tags {
        self.wanted_tags().with(REVISION_TAG, &model.revision).with(BOOTSTRAP_HASH_TAG, &bootstrap.hash())
    }

    /// Every write is conditional on the set being as it was read.
    async fn write(
        &self,
        reconciler: &Reconciler<'_>,
        method: Method,
        mut body: Value,
        tags: &Tags,
        live: Option<&Resource>,
    ) -> Result<Option<Duration>, Error> {
        let precondition = Precondition::as_read(live);
        if precondition == Precondition::None {
            return Err(Error::unexpected(format!(
                "{} has no ETag, so it cannot be written safely",
                self.id().short()
            )));
        }
        let live_tags = live.map(Resource::tags).unwrap_or_default();
        let tags = tags.applied_to(&live_tags);
        if method == Method::PUT || tags != live_tags {
            body["tags"] = json!(tags);
        }
        if method == Method::PUT {
            body["location"] = json!(self.home.location);
        }
        let url = reconciler.arm.url(self.id().segments(), COMPUTE_API_VERSION, &[])?;
        self.start(reconciler, Work::Set, &Write { method, url, body: Some(body), precondition }).await
    }

    /// Returns when to poll, or `None` if the write is complete.
    async fn start(&self, reconciler: &Reconciler<'_>, work: Work, write: &Write) -> Result<Option<Duration>, Error> {
        match reconciler
            .start(work.service(), &self.id(), write)
            .await
            .map_err(|error| error.about(&self.id().short()))?
        {
            Progress::Pending { retry_after } => Ok(Some(retry_after)),
            Progress::Done(()) => Ok(None),
        }
    }
}
