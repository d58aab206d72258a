//! Grants a system-assigned identity its role, and removes the grants once the identity is gone.

use capvmss_api::VmIdentity;
use capvmss_api::conditions::reason;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_planner::backoff::Backoff;
use capvmss_services::arm::{Arm, Class, Error, ResourceId};
use capvmss_services::reconciler::{BUSY_INTERVAL, Progress, Reconciler, Service};
use capvmss_services::resources::role_assignments::RoleAssignment;
use kube::runtime::events::EventType;

use crate::recent::Recent;
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError, Recorded};

const RECORD_NAME: &str = "roleAssignments";
/// Where format 1 has a machine's one assignment.
const SINGLE_RECORD_NAME: &str = "roleAssignment";
/// The principal whose role on the whole subscription has been warned of, so that a restart does not repeat that.
const WARNED_RECORD_NAME: &str = "broadRole";

/// A system-assigned identity that exists.
#[derive(Clone, PartialEq)]
pub struct Grantee {
    pub identity: VmIdentity,
    pub principal: String,
    /// The cluster's resource groups.
    pub groups: Vec<ResourceId>,
}

#[derive(Default)]
pub struct Roles {
    grantee: Option<Grantee>,
    /// `None` until they have been worked out for the grantee.
    wanted: Option<Vec<RoleAssignment>>,
    is_granted: Recent<(), bool>,
    backoff: Backoff,
}

impl Roles {
    /// Without a `grantee`, all recorded grants are removed.
    pub async fn reconcile<K: Recorded>(
        &mut self,
        ctx: &ReconcileContext<'_>,
        writer: &mut ObjectWriter<'_, K>,
        reconciler: &Reconciler<'_>,
        grantee: Option<Grantee>,
        stored: &mut Record,
    ) -> Result<(), ReconcileError> {
        if self.grantee != grantee {
            *self = Self { grantee, ..Self::default() };
        }
        let (mut record, mut managed) = (stored.clone(), ManagedEntries::default());
        let mut recorded = record.names(RECORD_NAME);
        recorded.extend(record.get(SINGLE_RECORD_NAME).map(str::to_owned));
        record.retain(|name| name != SINGLE_RECORD_NAME);
        record.set_names(RECORD_NAME, &recorded);
        ReconcileError::unless_due(&self.backoff)?;
        let mut back_off = |error| ReconcileError::back_off(&mut self.backoff, error);
        if let Some(grantee) = self.grantee.as_ref().filter(|_| self.wanted.is_none()) {
            self.wanted = Some(grantee.assignments(writer, reconciler.arm, &mut record).await.map_err(&mut back_off)?);
        }
        let wanted = self.wanted.as_deref().unwrap_or_default();
        let entries: Vec<String> = wanted.iter().map(RoleAssignment::to_record).collect();
        let dropped = managed.track(&mut record, RECORD_NAME, &entries);
        let dropped: Vec<RoleAssignment> = dropped.iter().filter_map(|it| RoleAssignment::from_record(it)).collect();
        let is_granted = self.is_granted.for_inputs((), ctx.manager.options.until_resync());
        if dropped.is_empty() && (*is_granted || wanted.is_empty()) {
            return Ok(());
        }
        // We could never show that an assignment which we may not read is gone, and it would block the deletion.
        for new in wanted.iter().filter(|it| !recorded.contains(&it.to_record())) {
            new.read(reconciler.arm).await.map_err(|error| back_off(error.about(&new.id().short())))?;
        }
        *stored = record;
        writer.ensure_finalizer(stored).await?;
        if !replace(reconciler, &dropped, wanted).await.map_err(back_off)? {
            let (reason, message) = (reason::PROVISIONING.into(), "Azure is working on the role assignment".into());
            return Err(ReconcileError::AzureIsWorking { reason, message, retry_after: BUSY_INTERVAL });
        }
        (*is_granted, self.backoff) = (true, Backoff::default());
        managed.settle(stored);
        writer.ensure_finalizer(stored).await
    }
}

impl Grantee {
    /// An identity that has its role on the whole subscription keeps that, since its nodes may rely on it.
    async fn assignments<K: Recorded>(
        &self,
        writer: &ObjectWriter<'_, K>,
        arm: &Arm,
        record: &mut Record,
    ) -> Result<Vec<RoleAssignment>, Error> {
        let (Self { identity, principal, groups }, recorded) = (self, record.names(RECORD_NAME));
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
        // The Go provider wrote the subscription into the spec as its default, so a stated scope is warned of too.
        if wanted.iter().any(RoleAssignment::covers_subscription) && record.get(WARNED_RECORD_NAME) != Some(principal) {
            record.set(WARNED_RECORD_NAME, principal);
            let note = "The nodes have their role on the whole subscription. To narrow it, set \
                spec.systemAssignedIdentityRole.scope to a resource group";
            writer.event(EventType::Warning, reason::BROAD_ROLE, note).await;
        }
        Ok(wanted.into_iter().map(|it| it.or_in_use(identity, &recorded)).collect())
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
