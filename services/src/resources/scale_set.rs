//! A scale set. The planner decides which of these writes to make, and when.

use std::time::Duration;

use async_trait::async_trait;
use capvmss_api::Replacing;
use serde_json::{Value, json};

pub use super::scale_set_listing::Observed;
pub use super::scale_set_model::{Model, REVISION_TAG};
use super::{BootstrapData, COMPUTE_API_VERSION, Home};
use crate::arm::{Arm, Error, Method, Precondition, Resource, ResourceId, Write};
use crate::login;
use crate::reconciler::{Kind, Progress, Reconciler, Service};
use crate::tags::{self, Tags};

pub(super) const BOOTSTRAP_HASH_TAG: &str = "capz-custom-data-hash";
/// The instances of an externally scaled set for which we have added a replacement.
pub(super) const REPLACING_TAG: &str = "capvmss-replacing";
const SET_SERVICE: &str = "scalesets";
const INSTANCES_SERVICE: &str = "scalesetvms";

pub struct ScaleSet<'a> {
    pub home: &'a Home,
    pub name: &'a str,
    pub flexible: bool,
    /// It has no VM profile, and we make each of its VMs.
    pub placed: bool,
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

    pub fn tags_differ(&self, live: &Resource) -> bool {
        let tags = live.tags();
        self.wanted_tags().applied_to(&tags) != tags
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
        if model.profile.vm.os_disk.is_windows() {
            body["properties"]["virtualMachineProfile"]["osProfile"]["adminPassword"] =
                json!(login::generate_password()?);
        }
        self.write(reconciler, Method::PUT, body, &self.model_tags(model, bootstrap), None).await
    }

    /// Creates a set without a profile, or gives the `live` one the revision that new VMs are to have.
    pub async fn write_without_profile(
        &self,
        reconciler: &Reconciler<'_>,
        model: &Model,
        live: Option<&Resource>,
    ) -> Result<Option<Duration>, Error> {
        let (method, body) = match live {
            None => (Method::PUT, model.body_without_profile()),
            Some(_) => (Method::PATCH, json!({})),
        };
        self.write(reconciler, method, body, &self.wanted_tags().with(REVISION_TAG, &model.revision), live).await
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
        if model.zones.len() > 1 && !self.placed {
            body["properties"] = json!({"zoneBalance": model.zone_balance.unwrap_or(false)});
        }
        self.write(reconciler, Method::PUT, body, &tags, Some(live)).await
    }

    /// Raises the capacity, and stores which instances that replaces.
    pub async fn grow(
        &self,
        reconciler: &Reconciler<'_>,
        bootstrap: &BootstrapData,
        live: &Resource,
        capacity: u32,
        replacing: &Replacing,
    ) -> Result<Option<Duration>, Error> {
        self.patch_with_join_data(
            reconciler,
            json!({"sku": {"capacity": capacity}}),
            self.tags_replacing(replacing),
            bootstrap,
            live,
        )
        .await
    }

    pub async fn push_join_data(
        &self,
        reconciler: &Reconciler<'_>,
        bootstrap: &BootstrapData,
        live: &Resource,
    ) -> Result<Option<Duration>, Error> {
        self.patch_with_join_data(reconciler, json!({}), self.wanted_tags(), bootstrap, live).await
    }

    pub async fn store_replacing(
        &self,
        reconciler: &Reconciler<'_>,
        live: &Resource,
        replacing: &Replacing,
    ) -> Result<Option<Duration>, Error> {
        self.write(reconciler, Method::PATCH, json!({}), &self.tags_replacing(replacing), Some(live)).await
    }

    /// For instances that differ from the model only in their join data, which Azure does not restart them for.
    pub async fn apply_latest_model(
        &self,
        reconciler: &Reconciler<'_>,
        ids: &[String],
    ) -> Result<Option<Duration>, Error> {
        self.act_on(reconciler, Work::Set, "manualupgrade", ids).await
    }

    /// Azure lowers the capacity by itself.
    pub async fn delete_instances(
        &self,
        reconciler: &Reconciler<'_>,
        ids: &[String],
    ) -> Result<Option<Duration>, Error> {
        self.act_on(reconciler, Work::Instances, "delete", ids).await
    }

    /// For instances that are stuck deleting. It is not followed, so that it cannot hold up other work in its turn.
    pub async fn force_deletes(&self, arm: &Arm, ids: &[String]) -> Result<(), Error> {
        let url = arm.url(&self.id().with("delete"), COMPUTE_API_VERSION, &[("forceDeletion", "true")])?;
        let body = Some(json!({"instanceIds": ids}));
        let write = Write { method: Method::POST, url, body, precondition: Precondition::None };
        arm.write(&write).await?.success().map(drop)
    }

    async fn act_on(
        &self,
        reconciler: &Reconciler<'_>,
        work: Work,
        action: &str,
        ids: &[String],
    ) -> Result<Option<Duration>, Error> {
        let url = reconciler.arm.url(&self.id().with(action), COMPUTE_API_VERSION, &[])?;
        let write = Write {
            method: Method::POST,
            url,
            body: Some(json!({"instanceIds": ids})),
            precondition: Precondition::None,
        };
        self.start(reconciler, work, &write).await
    }

    /// The join data goes along only if it is new, since it makes a new model.
    async fn patch_with_join_data(
        &self,
        reconciler: &Reconciler<'_>,
        mut body: Value,
        tags: Tags,
        bootstrap: &BootstrapData,
        live: &Resource,
    ) -> Result<Option<Duration>, Error> {
        let hash = bootstrap.hash();
        if tags::find(&live.tags(), BOOTSTRAP_HASH_TAG) != Some(&hash) {
            body["properties"] = json!({"virtualMachineProfile": {"osProfile": {"customData": bootstrap.encoded()}}});
        }
        self.write(reconciler, Method::PATCH, body, &tags.with(BOOTSTRAP_HASH_TAG, &hash), Some(live)).await
    }

    fn tags_replacing(&self, replacing: &Replacing) -> Tags {
        match replacing.to_string() {
            list if list.is_empty() => self.wanted_tags().without(REPLACING_TAG),
            list => self.wanted_tags().with(REPLACING_TAG, &list),
        }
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
            body = self.home.place(body);
        }
        let url = reconciler.arm.url(self.id().segments(), COMPUTE_API_VERSION, &[])?;
        self.start(reconciler, Work::Set, &Write { method, url, body: Some(body), precondition }).await
    }

    /// Returns when to poll, or `None` if the write is complete.
    async fn start(&self, reconciler: &Reconciler<'_>, work: Work, write: &Write) -> Result<Option<Duration>, Error> {
        reconciler.send(work.service(), &self.id(), write).await.map_err(|error| error.about(&self.id().short()))
    }
}
