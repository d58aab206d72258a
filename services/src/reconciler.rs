//! The one reconciler behind every resource: poll a stored operation, or else read, compare and write.

use std::time::Duration;

use async_trait::async_trait;
use capvmss_api::OperationState;
use capvmss_api::conditions::reason;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::arm::{Arm, Class, Error, Method, Poll, Precondition, Request, Resource, ResourceId, ResumeToken, State};
use crate::ownership::Proof;
use crate::tags::Tags;

/// How soon to read a resource again when it is busy with an operation for which we have no resume token.
pub const BUSY_INTERVAL: Duration = Duration::from_secs(5);
/// The longest wait before the first poll. Many operations end at once, whatever `Retry-After` says.
pub const FIRST_POLL: Duration = Duration::from_secs(1);
const TAGS_API_VERSION: &str = "2021-04-01";
/// A body, new tags and stale tags take one write each.
const MAX_WRITES_PER_PASS: usize = 3;
pub(crate) const DELETE: &str = "DELETE";
pub(crate) const FORCE: (&str, &str) = ("forceDeletion", "true");

/// The outcome of one pass over a resource: done, or still in progress in Azure, which is not an error.
#[derive(Debug, PartialEq)]
pub enum Progress<T> {
    Done(T),
    Pending { retry_after: Duration },
}

/// How a stored operation has ended, unless it has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded {
        took: Option<Duration>,
    },
    /// There is no operation to go by.
    Unknown,
}

/// The resume tokens in an object's `status.longRunningOperationStates`. They are a cache, so losing one is harmless.
#[derive(Default)]
pub struct Operations(Mutex<Vec<OperationState>>);

impl Operations {
    pub fn new(stored: Vec<OperationState>) -> Self {
        Self(Mutex::new(stored))
    }

    pub fn to_vec(&self) -> Vec<OperationState> {
        self.0.lock().clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn retain(&self, is_kept: impl Fn(&OperationState) -> bool) {
        self.0.lock().retain(is_kept);
    }

    pub fn get(&self, service: &str, name: &str) -> Option<OperationState> {
        self.0.lock().iter().find(|stored| stored.service_name == service && stored.name == name).cloned()
    }

    /// Replaces any operation on the same resource.
    pub fn put(&self, operation: OperationState) {
        let mut all = self.0.lock();
        let (service, name) = (&operation.service_name, &operation.name);
        match all.iter_mut().find(|stored| stored.service_name == *service && stored.name == *name) {
            Some(stored) => *stored = operation,
            None => all.push(operation),
        }
    }

    pub fn remove(&self, service: &str, name: &str) {
        self.0.lock().retain(|stored| stored.service_name != service || stored.name != name);
    }
}

/// Which resource a [`Service`] stands for, and how the reconciler is to treat it.
pub struct Target {
    /// The `serviceName` under which its operations are stored. The names are the Go provider's.
    pub service: &'static str,
    pub api_version: &'static str,
    pub id: ResourceId,
    /// `None` for a resource that takes no tags.
    pub tags: Option<Tags>,
    /// Whether we use a resource of this ID that someone else made, unchanged. Otherwise finding one is an error.
    pub can_be_borrowed: bool,
    pub read_query: &'static [(&'static str, &'static str)],
    /// Whether it is deleted without a shutdown, where Azure allows that.
    pub forces_delete: bool,
    /// Whether the first poll waits for `Retry-After`, because its operations hardly ever end at once.
    pub skips_early_poll: bool,
}

impl Target {
    pub fn new(service: &'static str, api_version: &'static str, id: ResourceId) -> Self {
        Self {
            service,
            api_version,
            id,
            tags: None,
            can_be_borrowed: false,
            read_query: &[],
            forces_delete: false,
            skips_early_poll: false,
        }
    }

    pub fn with_tags(self, tags: Tags) -> Self {
        Self { tags: Some(tags), ..self }
    }

    pub fn can_be_borrowed(self, can_be_borrowed: bool) -> Self {
        Self { can_be_borrowed, ..self }
    }
}

/// One Azure resource. It says what it wants given what exists, and the reconciler does the rest.
#[async_trait]
pub trait Service: AsService + Send + Sync {
    fn target(&self) -> Target;

    fn id(&self) -> ResourceId {
        self.target().id
    }

    /// The body to PUT, without tags, or `None` if nothing is to be written.
    /// A resource that is only ever read and deleted needs none.
    async fn body(&self, _existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        Ok(None)
    }

    /// Whether the resource is provably ours, and so may be changed or deleted.
    async fn is_ours(&self, existing: &Resource, _arm: &Arm) -> Result<bool, Error> {
        Ok(self.target().tags.is_some_and(|tags| tags.check_owner(existing).is_ok()))
    }

    async fn read(&self, arm: &Arm) -> Result<Option<Resource>, Error> {
        let target = self.target();
        arm.get(&target.id, target.api_version, target.read_query).await
    }

    async fn reconcile(&self, reconciler: &Reconciler<'_>) -> Result<Progress<Resource>, Error> {
        reconciler.reconcile(self.as_service()).await.map_err(|error| error.about(&self.id().short()))
    }

    /// Done once the resource is gone, or known not to be ours.
    async fn delete(&self, reconciler: &Reconciler<'_>) -> Result<Progress<()>, Error> {
        reconciler.delete(self.as_service()).await.map_err(|error| error.about(&self.id().short()))
    }
}

/// Lets the default methods of [`Service`] hand `self` to the reconciler.
pub trait AsService {
    fn as_service(&self) -> &dyn Service;
}

impl<S: Service> AsService for S {
    fn as_service(&self) -> &dyn Service {
        self
    }
}

/// [`Service::body`] with the resource's tags, which keep those that others have added.
pub(crate) async fn tagged_body(
    service: &dyn Service,
    existing: Option<&Resource>,
    arm: &Arm,
) -> Result<Option<Value>, Error> {
    let Some(mut body) = service.body(existing, arm).await? else { return Ok(None) };
    if let Some(tags) = service.target().tags {
        body["tags"] = json!(tags.applied_to(&existing.map(Resource::tags).unwrap_or_default()));
    }
    Ok(Some(body))
}

pub struct Reconciler<'a> {
    pub arm: &'a Arm,
    pub operations: &'a Operations,
    pub now: Timestamp,
}

impl Reconciler<'_> {
    pub(crate) async fn reconcile(&self, service: &dyn Service) -> Result<Progress<Resource>, Error> {
        let target = service.target();
        let Target { service: name, id, tags, can_be_borrowed, .. } = &target;
        let mut body_written = match self.resume(name, id).await? {
            Progress::Pending { retry_after } => return Ok(Progress::Pending { retry_after }),
            Progress::Done(ending) => ending != Ending::Unknown,
        };
        for _ in 0..=MAX_WRITES_PER_PASS {
            let existing = service.read(self.arm).await?;
            let foreign = existing.as_ref().and_then(|existing| tags.as_ref()?.check_owner(existing).err());
            let write = match (foreign, &existing) {
                (Some(error), _) if !can_be_borrowed => return Err(error),
                (_, Some(existing)) if existing.state() == State::Running => {
                    return Ok(Progress::Pending { retry_after: BUSY_INTERVAL });
                }
                (Some(_), _) => None,
                (None, _) => self.wanted_write(service, existing.as_ref()).await?,
            };
            let Some(write) = write else {
                let missing = || Error::new(Class::NotFound, reason::RESOURCE_MISSING, "does not exist");
                return existing.map(Progress::Done).ok_or_else(missing);
            };
            // The read may not show our last PUT yet, so we stop instead of repeating that PUT in a loop.
            if write.method == Method::PUT && std::mem::replace(&mut body_written, true) {
                break;
            }
            let proof = match (&existing, &tags) {
                (None, _) => Proof::of_absence(),
                (Some(existing), Some(tags)) => Proof::by_tags(tags, &existing.tags())?,
                (Some(existing), None) => Proof::of(service, existing, self.arm).await?.ok_or_else(|| {
                    Error::new(Class::Invalid, reason::NOT_OWNED, "is someone else's, so it is left alone")
                })?,
            };
            if let Progress::Pending { retry_after } = self.start(&target, &write, proof).await? {
                return Ok(Progress::Pending { retry_after });
            }
        }
        Err(Error::new(Class::Conflict, reason::STILL_DIFFERS, "Azure accepted a write that its reads do not show yet"))
    }

    async fn wanted_write(&self, service: &dyn Service, existing: Option<&Resource>) -> Result<Option<Request>, Error> {
        let Target { id, api_version, tags, .. } = service.target();
        if let Some(body) = tagged_body(service, existing, self.arm).await? {
            let url = self.arm.url(id.segments(), api_version, &[])?;
            let precondition = Precondition::as_read(existing);
            return Ok(Some(Request { method: Method::PUT, url, body: Some(body), precondition }));
        }
        let (Some(tags), Some(existing_tags)) = (tags, existing.map(Resource::tags)) else { return Ok(None) };
        // The tags API changes only the tags that it is given, so it cannot undo another writer's.
        let changes = [("Delete", tags.stale_in(&existing_tags)), ("Merge", tags.missing_from(&existing_tags))];
        let Some((operation, tags)) = changes.into_iter().find(|(_, tags)| !tags.is_empty()) else { return Ok(None) };
        let path = id.child("providers", "Microsoft.Resources").child("tags", "default");
        let body = json!({"operation": operation, "properties": {"tags": tags}});
        Ok(Some(Request::new(Method::PATCH, self.arm.url(path.segments(), TAGS_API_VERSION, &[])?, Some(body))))
    }

    async fn delete(&self, service: &dyn Service) -> Result<Progress<()>, Error> {
        let target = service.target();
        let Target { service: name, ref id, api_version, forces_delete, .. } = target;
        let stored = self.operations.get(name, id.name());
        let is_being_written = stored.as_ref().is_some_and(|stored| stored.type_ != DELETE);
        let token = stored.filter(|_| !is_being_written).and_then(|stored| ResumeToken::decode(&stored.data));
        let is_stuck = token.is_some_and(|token| token.is_overdue(self.now));
        if !is_being_written {
            match self.resume(name, id).await? {
                Progress::Pending { retry_after } => return Ok(Progress::Pending { retry_after }),
                Progress::Done(Ending::Succeeded { .. }) => return Ok(Progress::Done(())),
                Progress::Done(Ending::Unknown) => {}
            }
        }
        let proof = match service.read(self.arm).await? {
            None if is_being_written => Proof::of_accepted_write(),
            None => return Ok(Progress::Done(())),
            Some(existing) => {
                self.forget_unless_deleting(name, id);
                let Some(proof) = Proof::of(service, &existing, self.arm).await? else { return Ok(Progress::Done(())) };
                if existing.is_deleting() && !is_stuck {
                    return Ok(Progress::Pending { retry_after: BUSY_INTERVAL });
                }
                proof
            }
        };
        let send = async |query: &[(&str, &str)]| {
            let url = self.arm.url(id.segments(), api_version, query)?;
            self.start(&target, &Request::new(Method::DELETE, url, None), proof).await
        };
        let mut outcome = send(if forces_delete { &[FORCE] } else { &[] }).await;
        // Azure refuses to force the deletion of a VM of an isolated size, so we fall back on a plain delete.
        let is_not_allowed = |error: &Error| error.code == "OperationNotAllowed" && error.class == Class::Invalid;
        if forces_delete && outcome.as_ref().is_err_and(is_not_allowed) {
            outcome = send(&[]).await;
        }
        let progress = match outcome {
            Err(error) if error.is_absent() => Progress::Done(()),
            outcome => outcome?,
        };
        self.forget_unless_deleting(name, id);
        Ok(progress)
    }

    /// Drops the resume token of any operation but a delete, so that a deletion need not wait for an earlier write.
    pub(crate) fn forget_unless_deleting(&self, service: &str, id: &ResourceId) {
        if self.operations.get(service, id.name()).is_some_and(|stored| stored.type_ != DELETE) {
            self.operations.remove(service, id.name());
        }
    }

    /// Polls the stored operation once.
    pub(crate) async fn resume(&self, service: &str, id: &ResourceId) -> Result<Progress<Ending>, Error> {
        let Some(stored) = self.operations.get(service, id.name()) else { return Ok(Progress::Done(Ending::Unknown)) };
        let mut token = ResumeToken::decode(&stored.data).unwrap_or_default();
        let outcome = token.poll(self.arm, self.now).await;
        // Polling can move the URL, and gives a deadline to a token that had none.
        self.operations.put(OperationState { data: token.encode(), ..stored });
        let (event, ended) = match outcome? {
            Poll::Running { retry_after } => return Ok(Progress::Pending { retry_after }),
            Poll::Succeeded { took } => ("succeeded", Ok(Progress::Done(Ending::Succeeded { took }))),
            Poll::Lost => ("lost", Ok(Progress::Done(Ending::Unknown))),
            Poll::Failed(error) => ("failed", Err(error)),
        };
        crate::metrics::operation_ended(service, event);
        self.operations.remove(service, id.name());
        ended
    }

    /// Like [`Self::apply`], with an early first poll if the operation may end at once.
    pub(crate) async fn start(&self, target: &Target, write: &Request, proof: Proof) -> Result<Progress<()>, Error> {
        Ok(match self.apply(target.service, &target.id, write, proof).await? {
            Progress::Pending { retry_after } if !target.skips_early_poll => {
                Progress::Pending { retry_after: retry_after.min(FIRST_POLL) }
            }
            progress => progress,
        })
    }

    /// Sends a write, and stores its token if it goes on. Every write to Azure passes here.
    pub(crate) async fn apply(
        &self,
        service: &str,
        id: &ResourceId,
        write: &Request,
        _: Proof,
    ) -> Result<Progress<()>, Error> {
        let reply = self.arm.write(write).await?.success()?;
        let Some((token, retry_after)) = ResumeToken::begin(write, &reply, self.arm.operation_deadline(self.now))?
        else {
            return Ok(Progress::Done(()));
        };
        crate::metrics::operation_started(service);
        self.operations.put(OperationState {
            type_: write.method.to_string(),
            service_name: service.to_owned(),
            name: id.name().to_owned(),
            resource_group: id.group_name().to_owned(),
            data: token.encode(),
        });
        Ok(Progress::Pending { retry_after })
    }
}
