//! A scale set of a self-test. Each change goes through the provider's own service, and is followed to its end.

use capvmss_api::Replacing;
use capvmss_api::azure::Operation;

use super::lab::{Lab, boot_data};
use crate::arm::{Error, ResourceId};
use crate::compute::scalesets::{Change, Listed, Listing, Model, ScaleSet};
use crate::compute::{API_VERSION, LiveSet};
use crate::reconciler::{Ending, Progress};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetKind {
    Uniform,
    Flexible,
    Placed,
}

pub struct TestSet<'a> {
    lab: &'a Lab<'a>,
    name: String,
    kind: SetKind,
    /// What the next create or new model sends.
    pub model: Model,
}

impl<'a> TestSet<'a> {
    pub fn new(lab: &'a Lab<'a>, name: String, kind: SetKind) -> Self {
        let model = Model {
            profile: lab.profile(&lab.environment.size, lab.environment.image.clone()),
            revision: "first".to_owned(),
            flexible: kind != SetKind::Uniform,
            ..Model::default()
        };
        Self { lab, name, kind, model }
    }

    pub fn service(&self) -> ScaleSet<'_> {
        let (flexible, placed) = (self.model.flexible, self.kind == SetKind::Placed);
        ScaleSet { scope: &self.lab.scope, name: &self.name, flexible, placed }
    }

    pub fn id(&self) -> ResourceId {
        self.service().id()
    }

    pub async fn list(&self) -> Result<Listing, Error> {
        match self.lab.finish(async || self.service().list(&self.lab.arm).await.map(Progress::Done)).await? {
            Listed::Ours(listing) => Ok(*listing),
            Listed::Absent => Err(Error::unexpected(format!("{} does not exist", self.id().short()))),
            Listed::Foreign(error) => Err(error),
        }
    }

    pub async fn instance_ids(&self) -> Result<Vec<String>, Error> {
        Ok(self.list().await?.instances.into_iter().map(|instance| instance.id).collect())
    }

    /// The IDs of the instances, once the listing has caught up with the capacity.
    pub async fn all_instances(&self) -> Result<Vec<String>, Error> {
        let is_complete = async || self.list().await.map(|it| it.instances.len() == it.set.capacity as usize);
        match self.lab.comes_true(is_complete).await? {
            true => self.instance_ids().await,
            false => Err(Error::unexpected("the set does not list as many instances as its capacity says")),
        }
    }

    pub async fn create(&self, capacity: u32) -> Result<(), Error> {
        // A write whose reply was lost may have been carried out.
        let start = async || match self.service().list(&self.lab.arm).await? {
            Listed::Absent => self.start_creating(capacity).await.map(Progress::Done),
            _ => Ok(Progress::Done(Progress::Pending { retry_after: self.lab.poll_interval() })),
        };
        self.follow(self.lab.finish(start).await?, Operation::Write).await
    }

    pub async fn start_creating(&self, capacity: u32) -> Result<Progress<()>, Error> {
        let change = match self.kind {
            SetKind::Placed => Change::CreateWithoutProfile(&self.model),
            _ => Change::Create { model: &self.model, bootstrap: boot_data(0)?, capacity },
        };
        self.service().reconcile(&self.lab.reconciler(), None, change).await
    }

    pub async fn change(&self, change: Change<'_>) -> Result<(), Error> {
        let send =
            async |live: &LiveSet| self.service().reconcile(&self.lab.reconciler(), Some(live), change.clone()).await;
        self.write(Operation::Write, send).await
    }

    /// Each growth brings another join token, as it usually does.
    pub async fn grow(&self, capacity: u32) -> Result<(), Error> {
        self.change(Change::Grow { bootstrap: boot_data(capacity)?, capacity, replacing: &Replacing::default() }).await
    }

    pub async fn renew_join_token(&self) -> Result<(), Error> {
        self.change(Change::JoinData(boot_data(u32::MAX)?)).await
    }

    pub async fn send_model(&self) -> Result<(), Error> {
        self.change(Change::Model { model: &self.model, bootstrap: boot_data(0)?, capacity: None }).await
    }

    pub async fn upgrade(&self, ids: &[String]) -> Result<(), Error> {
        let send = async |live: &LiveSet| self.service().upgrade_instances(&self.lab.reconciler(), live, ids).await;
        self.write(Operation::Write, send).await
    }

    pub async fn delete_instances(&self, ids: &[String]) -> Result<(), Error> {
        let send = async |live: &LiveSet| self.service().delete_instances(&self.lab.reconciler(), live, ids).await;
        self.write(Operation::InstanceDeletes, send).await
    }

    /// After a passing fault, the set is read and written again.
    async fn write(
        &self,
        operation: Operation,
        send: impl AsyncFn(&LiveSet) -> Result<Progress<()>, Error>,
    ) -> Result<(), Error> {
        let start = async || send(&self.list().await?.live).await.map(Progress::Done);
        self.follow(self.lab.finish(start).await?, operation).await
    }

    pub async fn delete(&self) -> Result<(), Error> {
        self.lab.finish(async || self.service().delete(&self.lab.reconciler()).await).await
    }

    pub async fn follow(&self, started: Progress<()>, operation: Operation) -> Result<(), Error> {
        let Progress::Pending { retry_after } = started else { return Ok(()) };
        self.lab.note_poll_interval(retry_after);
        let ending = self.lab.finish(async || self.service().resume(&self.lab.reconciler(), operation).await).await?;
        if ending == Ending::Unknown { self.lab.until_idle(&self.id(), API_VERSION).await } else { Ok(()) }
    }
}
