//! Grants a system-assigned identity its role, and removes the grants once the identity is gone.

use capvmss_api::conditions::reason;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::{VmIdentity, json};
use capvmss_planner::backoff::between;
use capvmss_planner::pool::Outcome;
use capvmss_planner::role::{RoleChange, RoleSync};
use capvmss_services::arm::{Class, Error, ResourceId};
use capvmss_services::reconciler::{BUSY_INTERVAL, Progress, Reconciler, Service};
use capvmss_services::resources::role_assignments::RoleAssignment;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use crate::runtime::{ObjectWriter, ReconcileError, Recorded};

const RECORD_NAME: &str = "roleAssignments";
/// Where format 1 has a machine's one assignment.
const SINGLE_RECORD_NAME: &str = "roleAssignment";
/// The principal whose role on the whole subscription has been warned of, so that a restart does not repeat that.
const WARNED_RECORD_NAME: &str = "broadRole";

pub fn are_recorded(record: &Record) -> bool {
    !record.names(RECORD_NAME).is_empty()
}

/// The role assignments of one machine or pool.
pub struct Roles<'a> {
    pub identity: &'a VmIdentity,
    /// The cluster's resource groups.
    pub groups: Vec<ResourceId>,
    pub reconciler: &'a Reconciler<'a>,
}

impl Roles<'_> {
    /// Changes with the role and its scopes.
    pub fn digest(&self) -> String {
        json::digest(&(self.identity, Vec::from_iter(self.groups.iter().map(ResourceId::to_string))))
    }

    /// For a machine, which has no plan. Ends the pass until the change is done.
    pub async fn reconcile<K: Recorded>(
        &self,
        writer: &mut ObjectWriter<'_, K>,
        sync: &mut RoleSync,
        change: RoleChange,
        record: &mut Record,
    ) -> Result<(), ReconcileError> {
        if let Some(change) = sync.ask_for(Some(change), Timestamp::now()) {
            let outcome = self.apply(writer, &change, record).await?;
            sync.record(outcome, writer.ctx.manager.options.until_resync(), Timestamp::now());
        }
        let now = Timestamp::now();
        let retry_after = between(now, sync.retry_at(now).unwrap_or(now));
        if let Some(error) = sync.error().cloned() {
            return Err(ReconcileError::AzureUntil { error, retry_after });
        }
        sync.progress().map_or(Ok(()), |progress| Err(ReconcileError::in_progress(progress, retry_after)))
    }

    /// An error means that the record could not be stored.
    pub async fn apply<K: Recorded>(
        &self,
        writer: &mut ObjectWriter<'_, K>,
        change: &RoleChange,
        record: &mut Record,
    ) -> Result<Outcome, ReconcileError> {
        match self.try_to_apply(writer, change, record).await {
            Ok(true) => Ok(Outcome::Done),
            Ok(false) => Ok(Outcome::Pending(BUSY_INTERVAL)),
            Err(ReconcileError::Azure(error)) => Ok(Outcome::failed(error)),
            Err(other) => Err(other),
        }
    }

    /// Returns whether all is done.
    async fn try_to_apply<K: Recorded>(
        &self,
        writer: &mut ObjectWriter<'_, K>,
        change: &RoleChange,
        stored: &mut Record,
    ) -> Result<bool, ReconcileError> {
        let (mut record, mut managed) = (stored.clone(), ManagedEntries::default());
        let mut recorded = record.names(RECORD_NAME);
        recorded.extend(record.get(SINGLE_RECORD_NAME).map(str::to_owned));
        record.retain(|name| name != SINGLE_RECORD_NAME);
        record.set_names(RECORD_NAME, &recorded);
        let wanted = match change {
            RoleChange::Grant { principal, .. } => self.assignments(principal, &record).await?,
            RoleChange::Revoke => Vec::new(),
        };
        let entries: Vec<String> = wanted.iter().map(RoleAssignment::to_record).collect();
        let dropped = managed.track(&mut record, RECORD_NAME, &entries);
        let dropped: Vec<RoleAssignment> = dropped.iter().filter_map(|it| RoleAssignment::from_record(it)).collect();
        if dropped.is_empty() && wanted.is_empty() {
            return Ok(true);
        }
        // We could never show that an assignment which we may not read is gone, and it would block the deletion.
        for new in wanted.iter().filter(|it| !recorded.contains(&it.to_record())) {
            new.read(self.reconciler.arm).await.map_err(|error| error.about(&new.id().short()))?;
        }
        if let RoleChange::Grant { principal, .. } = change {
            warn_if_broad(writer, &wanted, principal, &mut record).await;
        }
        *stored = record;
        writer.ensure_finalizer(stored).await?;
        if !replace(self.reconciler, &dropped, &wanted).await? {
            return Ok(false);
        }
        managed.settle(stored);
        writer.ensure_finalizer(stored).await.map(|()| true)
    }

    /// An identity that has its role on the whole subscription keeps that, since its nodes may rely on it.
    async fn assignments(&self, principal: &str, record: &Record) -> Result<Vec<RoleAssignment>, Error> {
        let (Self { identity, groups, reconciler: Reconciler { arm, .. } }, recorded) =
            (self, record.names(RECORD_NAME));
        let subscription = Vec::from_iter(groups.first().map(|it| ResourceId::of_subscription(it.subscription())));
        let (narrow, broad) = (
            RoleAssignment::all(identity, groups, principal)?,
            RoleAssignment::all(identity, &subscription, principal)?,
        );
        let used: Vec<RoleAssignment> = recorded
            .iter()
            .filter_map(|it| RoleAssignment::from_record(it))
            .filter(|it| it.is_for(principal))
            .collect();
        let stays_broad = match broad.first().filter(|_| narrow != broad) {
            None => false,
            // The record may have been lost.
            Some(broad) if used.is_empty() => match broad.read(arm).await {
                Ok(Some(found)) => broad.is_ours(&found, arm).await?,
                Err(error) if error.class != Class::Forbidden => return Err(error.about(&broad.id().short())),
                _ => false,
            },
            Some(_) => used.iter().any(RoleAssignment::covers_subscription),
        };
        let wanted = if stays_broad { broad } else { narrow };
        Ok(wanted.into_iter().map(|it| it.or_in_use(identity, &recorded)).collect())
    }
}

/// The Go provider wrote the subscription into the spec as its default, so a stated scope is warned of too.
async fn warn_if_broad<K: Recorded>(
    writer: &ObjectWriter<'_, K>,
    wanted: &[RoleAssignment],
    principal: &str,
    record: &mut Record,
) {
    if wanted.iter().any(RoleAssignment::covers_subscription) && record.get(WARNED_RECORD_NAME) != Some(principal) {
        record.set(WARNED_RECORD_NAME, principal);
        let note = "The nodes have their role on the whole subscription. To narrow it, set \
            spec.systemAssignedIdentityRole.scope to a resource group";
        writer.event(EventType::Warning, reason::BROAD_ROLE, note).await;
    }
}

/// Returns whether all is done. The old go last where Azure allows it, so that a mistake costs the nodes no rights.
async fn replace(
    reconciler: &Reconciler<'_>,
    dropped: &[RoleAssignment],
    wanted: &[RoleAssignment],
) -> Result<bool, Error> {
    let (in_the_way, others): (Vec<_>, Vec<_>) =
        dropped.iter().partition(|old| wanted.iter().any(|new| new.excludes(old)));
    Ok(revoke(reconciler, &in_the_way).await?
        && grant(reconciler, wanted).await?
        && revoke(reconciler, &others).await?)
}

async fn grant(reconciler: &Reconciler<'_>, assignments: &[RoleAssignment]) -> Result<bool, Error> {
    for assignment in assignments {
        match assignment.reconcile(reconciler).await {
            Ok(Progress::Pending { .. }) => return Ok(false),
            Err(error) if !RoleAssignment::is_granted_already(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(true)
}

async fn revoke(reconciler: &Reconciler<'_>, assignments: &[&RoleAssignment]) -> Result<bool, Error> {
    for assignment in assignments {
        if assignment.delete(reconciler).await? != Progress::Done(()) {
            return Ok(false);
        }
    }
    Ok(true)
}
