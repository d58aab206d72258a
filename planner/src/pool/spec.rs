//! What a pool is to be: its own spec, and what it takes from its MachinePool.

use std::time::Duration;

use capvmss_api::schedule::Schedule;
use capvmss_api::{AzureMachinePool, DeletePolicy, OrchestrationMode, Problems, validation};
use jiff::Timestamp;

use crate::backoff::after;
use crate::versions::Skew;

/// What the user wants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// The name of the AzureMachinePool.
    pub name: String,
    pub kind: Kind,
    /// `None` holds the pool at its present size.
    pub replicas: Option<u32>,
    /// Something else sets the capacity in Azure, and `replicas` only gives the size to start with.
    pub scaled_outside: bool,
    pub max_surge: u32,
    pub max_unavailable: u32,
    pub delete_policy: DeletePolicy,
    pub schedule: Schedule,
    /// The MachinePool's `minReadySeconds`.
    pub min_ready: Duration,
    pub template: Template,
    /// Edits that the template does not have yet. Every instance is outdated, and none is replaced for that.
    pub pending_edits: Vec<PendingEdit>,
    /// A hash of the tags that the pool's resources should have.
    pub tags: String,
    pub deleting: bool,
    /// When the pool was deleted, if its MachinePool stays.
    pub deleted_alone_at: Option<Timestamp>,
    /// Set if the MachinePool now refers to something else.
    pub successor: Option<Successor>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PendingEdit {
    /// The whole edit waits, with the other fields of the revision that it changes.
    Version { skew: Skew, changed_fields: Vec<String> },
    /// The bootstrap data lacks an edit of this config, named by its kind and name.
    Bootstrap { config: String, is_renewed: bool },
}

/// The MachinePool that owns a pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    pub replicas: Option<u32>,
    pub is_deleting: bool,
    /// It has the annotation that leaves its replicas to an external autoscaler.
    pub is_scaled_outside: bool,
    pub min_ready: Duration,
}

/// What a MachinePool refers to in this pool's place. All is false for an object that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Successor {
    /// Its kind and name.
    pub name: String,
    /// It is an AzureMachinePool, and is not being deleted.
    pub exists: bool,
    /// It has as many ready Nodes as the MachinePool asks for.
    pub is_available: bool,
    /// It is provisioned, and the MachinePool lists none of this pool's instances any more.
    pub has_taken_over: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Uniform,
    Flexible,
    /// A Flexible set without a profile, for which we make each VM.
    Placed,
}

/// Whether new instances can be made, and from what.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Template {
    Usable(Model),
    /// The spec is refused, or waits for something.
    #[default]
    Unusable,
    /// A lookup has failed, which says nothing against the spec.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Model {
    pub revision: String,
    pub kubernetes_version: String,
    /// The fields in which it differs from the revision of the scale set, as far as that is known.
    pub changed_fields: Vec<String>,
    pub zones: Vec<String>,
    pub zone_balance: Option<bool>,
    pub has_extensions: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeouts {
    /// How long an instance may be failed or stopped before it is replaced.
    pub repair_grace: Duration,
    /// How long Azure must go on answering 404 before that is believed, if no Node speaks against it.
    pub confirmation: Duration,
    /// How long an instance may take to become a Node.
    pub join: Duration,
    /// After this long, an operation that Azure still reports no longer holds back other work.
    pub operation: Duration,
    /// The longest that an offering is avoided.
    pub longest_block: Duration,
    /// How old a resource that no object accounts for must be before it is deleted.
    pub sweep_grace: Duration,
    /// How often a settled pool is compared with Azure.
    pub resync: Duration,
    /// The longest that the first removal of a batch waits for the others.
    pub gathering: Duration,
    /// How long the capacity of a set with attached VMs must be unchanged before it is relied on.
    pub attached_vms: Duration,
    /// How long Cluster API gets after a pause to renew the join token.
    pub token_renewal: Duration,
    /// How long a pool that is deleted without its MachinePool waits to see whether another takes its place.
    pub rename: Duration,
}

impl Timeouts {
    /// The timeouts that are constants. The caller fills in the rest.
    pub fn fixed() -> Self {
        Self {
            gathering: Duration::from_secs(5),
            attached_vms: Duration::from_mins(2),
            token_renewal: Duration::from_secs(30),
            rename: Duration::from_secs(30),
            ..Self::default()
        }
    }

    /// Without the short waits, since a preview would end before they do.
    #[must_use]
    pub fn for_preview(self) -> Self {
        let (confirmation, gathering, attached_vms, token_renewal, rename) = Default::default();
        Self { confirmation, gathering, attached_vms, token_renewal, rename, ..self }
    }
}

impl Successor {
    /// `pool` is the AzureMachinePool of that name, if there is one. `lists_us` says whether the MachinePool's
    /// `providerIDList` still has an instance of ours, if that has been read.
    pub fn of(name: String, pool: Option<&AzureMachinePool>, replicas: Option<u32>, lists_us: Option<bool>) -> Self {
        let pool = pool.filter(|pool| pool.metadata.deletion_timestamp.is_none());
        let status = pool.and_then(|pool| pool.status.as_ref());
        let available = status.filter(|it| it.initialization.is_some()).and_then(|it| it.available_replicas);
        Self {
            name,
            exists: pool.is_some(),
            is_available: available.zip(replicas).is_some_and(|(ready, wanted)| ready.unsigned_abs() >= wanted),
            has_taken_over: status.is_some_and(|it| it.ready == Some(true)) && lists_us == Some(false),
        }
    }
}

impl Spec {
    /// What follows from the objects alone. The caller fills in the template, the tags and the timeouts.
    pub fn of(pool: &AzureMachinePool, owner: Option<Owner>, successor: Option<Successor>) -> Self {
        let deleted_at = pool.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let owner = owner.filter(|owner| !owner.is_deleting);
        // Cluster API deletes a MachinePool's bootstrap data before its pool, so nothing may be made then.
        let is_followed = |owner: &Owner| {
            deleted_at.is_none() && successor.is_none() && validation::pool_replicas(owner.replicas).is_empty()
        };
        let Owner { replicas, is_scaled_outside, min_ready, .. } = owner.filter(is_followed).unwrap_or_default();
        let update = &pool.spec.strategy.rolling_update;
        let (max_surge, max_unavailable) = update.limits(replicas.unwrap_or(0));
        let kind = match (&pool.spec.placement, pool.spec.orchestration_mode) {
            (Some(_), _) => Kind::Placed,
            (None, OrchestrationMode::Flexible) => Kind::Flexible,
            (None, OrchestrationMode::Uniform) => Kind::Uniform,
        };
        Self {
            name: pool.metadata.name.clone().unwrap_or_default(),
            kind,
            replicas,
            // Nothing in Azure can scale a set without a profile.
            scaled_outside: is_scaled_outside && kind != Kind::Placed,
            max_surge,
            max_unavailable,
            delete_policy: update.delete_policy,
            // The checks of the spec report its problems.
            schedule: Schedule::of(&pool.spec.strategy, &mut Problems::default()),
            min_ready,
            deleting: deleted_at.is_some(),
            deleted_alone_at: deleted_at.filter(|_| owner.is_some()),
            successor,
            ..Self::default()
        }
    }

    pub fn model(&self) -> Option<&Model> {
        if let Template::Usable(model) = &self.template { Some(model) } else { None }
    }

    /// Whether another pool is on its way to take this one's place. A rename under GitOps deletes the old pool as
    /// it makes the new one, and the old Nodes must carry the load until then.
    pub fn awaits_successor(&self, now: Timestamp) -> bool {
        let successor = self.successor.as_ref();
        let is_expected = successor.is_some_and(|it| it.exists) || self.end_of_rename().is_some_and(|end| now < end);
        is_expected && !successor.is_some_and(|it| it.is_available || it.has_taken_over)
    }

    /// Until then, the rest of a sync that has deleted this pool may still bring a successor.
    pub fn end_of_rename(&self) -> Option<Timestamp> {
        self.deleted_alone_at.map(|time| after(time, self.timeouts.rename))
    }

    pub fn revision(&self) -> Option<&str> {
        self.model().map(|model| model.revision.as_str())
    }
}
