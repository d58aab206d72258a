//! The cluster that a machine, a template or a pool belongs to.

use std::sync::Arc;

use capvmss_api::conditions::reason;
use capvmss_api::defaults::{self, ClusterContext, ResolvedCluster};
use capvmss_api::platform::ImageLookup;
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::size::Catalogue;
use capvmss_api::{AzureCluster, Image, StringMap, json, keys};
use capvmss_services::ResourceScope;
use capvmss_services::arm::ResourceId;
use capvmss_services::compute::BootstrapData;
use capvmss_services::tags::Tags;
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};

use crate::capi::{self, Cluster};
use crate::credentials_hold;
use crate::identity::Session;
use crate::runtime::cache::{Cache, Cached};
use crate::runtime::{ObjectWriter, ReconcileContext, ReconcileError, Recorded, Reported};

/// The record entry that names the Cluster, since `kubectl replace` drops the label and the owner that do.
pub const CLUSTER_ENTRY: &str = "cluster";
/// The record entry with what a deletion needs of an AzureCluster that we do not manage, and so cannot hold.
const EXTERNAL_CLUSTER_ENTRY: &str = "externalCluster";

pub struct ClusterScope<'a> {
    pub ctx: &'a ReconcileContext<'a>,
    azure_cluster: Arc<AzureCluster>,
    pub cluster: Arc<Cluster>,
    pub resolved: ResolvedCluster,
    pub session: Session,
}

impl<'a> ClusterScope<'a> {
    /// Ends the pass if the object or its Cluster is paused.
    pub async fn of(ctx: &'a ReconcileContext<'a>, object: &impl Resource) -> Result<Self, ReconcileError> {
        let cluster = cluster_of(ctx, object)?.ok_or_else(no_owner("Cluster"))?;
        let reference = &cluster.spec.infrastructure_ref;
        let azure_cluster =
            ctx.get(&ctx.manager.azure_clusters, &reference.name)?.filter(|_| reference.kind == "AzureCluster");
        let recalled = || {
            let record = Record::of(object.meta()).ok().filter(|_| object.meta().deletion_timestamp.is_some())?;
            Some(Arc::new(AzureCluster::new(
                &reference.name,
                serde_json::from_str(record.get(EXTERNAL_CLUSTER_ENTRY)?).ok()?,
            )))
        };
        let message = || format!("Cluster {} has no AzureCluster", cluster.name_any());
        let azure_cluster = azure_cluster.or_else(recalled);
        let azure_cluster =
            azure_cluster.ok_or_else(|| ReconcileError::waiting(reason::WAITING_FOR_CLUSTER, message()))?;
        let resolved = resolve(ctx, &azure_cluster, &cluster.name_any(), Some(&cluster), &mut azure_cluster.record()?);
        let session = Session::open(ctx, &resolved.spec).await?;
        Ok(Self { ctx, azure_cluster, cluster, resolved, session })
    }

    fn is_managed_outside(&self) -> bool {
        self.azure_cluster.annotations().contains_key(keys::MANAGED_BY)
    }

    /// Stores the record and the finalizer of a machine or pool. Where no AzureCluster of ours holds the credentials
    /// that its deletion will need, it holds them itself.
    pub async fn secure<K: Recorded>(
        &self,
        writer: &mut ObjectWriter<'_, K>,
        record: &mut Record,
    ) -> Result<(), ReconcileError> {
        if !self.is_managed_outside() {
            return writer.ensure_finalizer(record).await;
        }
        let mut spec = self.resolved.spec.clone();
        spec.network_spec.subnets.clear();
        record.set(EXTERNAL_CLUSTER_ENTRY, json::compact(&spec).to_string());
        credentials_hold::hold(writer, &self.session, record).await
    }

    /// The groups in which a node's identity gets its role by default. That of someone else's network is not the cluster's.
    pub fn resource_groups(&self, own: &ResourceId) -> Vec<ResourceId> {
        let vnet = self.vnet();
        let has_second = self.resolved.borrowed.is_none()
            && !self.is_managed_outside()
            && !vnet.group_name().eq_ignore_ascii_case(own.name());
        [own.clone()]
            .into_iter()
            .chain(has_second.then(|| ResourceId::group(own.subscription(), vnet.group_name())))
            .collect()
    }

    #[must_use]
    pub fn hiding_secrets_of(mut self, spec: &impl serde::Serialize) -> Self {
        self.session.arm = self.session.arm.hiding_secrets_of(spec);
        self
    }

    pub fn require_infrastructure(&self) -> Result<(), ReconcileError> {
        // A restore can bring a provisioned Cluster along with an AzureCluster that turns out to be a copy.
        let is_disowned = self.azure_cluster.stored_status().ready == Some(false) && !self.is_managed_outside();
        if self.cluster.status.initialization.infrastructure_provisioned && !is_disowned {
            return Ok(());
        }
        let name = &self.cluster.spec.infrastructure_ref.name;
        let status = self.azure_cluster.stored_status();
        if self.is_managed_outside() && status.initialization.is_none_or(|it| it.provisioned != Some(true)) {
            let message = format!(
                "the program that manages AzureCluster {name} has yet to set status.initialization.provisioned to \
                 true; Cluster API does not read status.ready"
            );
            return Err(ReconcileError::waiting(reason::WAITING_FOR_CLUSTER, message));
        }
        Err(ReconcileError::waiting(reason::WAITING_FOR_CLUSTER, format!("AzureCluster {name} is not provisioned yet")))
    }

    pub async fn catalogue(&self) -> Result<Arc<Catalogue>, ReconcileError> {
        let spec = &self.resolved.spec;
        Ok(self.ctx.manager.azure.catalogue(&self.session.arm, &spec.subscription_id, &spec.location).await?)
    }

    /// Looks an image up in Azure. `None` means the default image, whose facts are built in.
    pub async fn image(&self, image: Option<&Image>) -> ImageLookup {
        let (spec, Some(image)) = (&self.resolved.spec, image) else { return ImageLookup::offline(None) };
        self.ctx.manager.azure.image(&self.session.arm, &spec.subscription_id, &spec.location, image).await
    }

    pub fn vnet(&self) -> ResourceId {
        vnet_of(&self.resolved)
    }

    /// The tags of a resource that several of the cluster's machines share.
    pub fn cluster_tags(&self) -> Tags {
        let (cluster, owner) = (&self.cluster, &self.cluster.spec.infrastructure_ref);
        let tags =
            Tags::owned_by(&cluster.name_any(), &cluster.namespace().unwrap_or_default(), &owner.kind, &owner.name);
        tags.with_given(&self.resolved.spec.additional_tags, Default::default())
    }

    /// Where `owner`'s resources are. The group is recorded, so that an edit of the cluster cannot make us lose them.
    pub fn resource_scope<K: Resource<DynamicType = ()>>(
        &self,
        owner: &K,
        own_tags: &StringMap,
        record: &mut Record,
        managed: &mut ManagedEntries,
    ) -> ResourceScope {
        let mut scope = resource_scope(&self.resolved, &self.cluster.name_any(), owner, own_tags, record, managed);
        let mut group = String::new();
        record.keep("resourceGroupID", &mut group, || scope.group.to_string());
        // A name with slashes must not read back as some deeper resource.
        scope.group = ResourceId::parse(&group).filter(|id| id.segments().len() == 4).unwrap_or(scope.group);
        scope
    }
}

/// The Cluster that `object` belongs to, unless that is unknown or gone. Ends the pass if either is paused.
pub fn cluster_of(ctx: &ReconcileContext<'_>, object: &impl Resource) -> Result<Option<Arc<Cluster>>, ReconcileError> {
    let cluster = cluster_name(object).map(|name| ctx.get(&ctx.manager.clusters, name)).transpose()?.flatten();
    match cluster {
        _ if capi::is_paused(object) => Err(ReconcileError::Paused("the object".to_owned())),
        Some(cluster) if cluster.spec.paused => Err(ReconcileError::Paused(format!("Cluster {}", cluster.name_any()))),
        cluster => Ok(cluster),
    }
}

pub fn vnet_of(cluster: &ResolvedCluster) -> ResourceId {
    let (spec, vnet) = (&cluster.spec, &cluster.spec.network_spec.vnet);
    ResourceId::group(&spec.subscription_id, &vnet.resource_group).network("virtualNetworks", &vnet.name)
}

pub fn cluster_name(object: &impl Resource) -> Option<&str> {
    capi::owner_name(object, "Cluster").or(object.labels().get(keys::CLUSTER_NAME_LABEL).map(String::as_str))
}

/// The Cluster API object of this cache's kind that owns `object`.
pub fn owner<K: Cached>(
    ctx: &ReconcileContext,
    cache: &Cache<K>,
    object: &impl Resource,
) -> Result<Arc<K>, ReconcileError> {
    let owner = capi::owner_name(object, &K::kind(&())).map(|name| ctx.get(cache, name));
    owner.transpose()?.flatten().ok_or_else(no_owner(&K::kind(&())))
}

pub fn no_owner(kind: &str) -> impl Fn() -> ReconcileError {
    move || {
        ReconcileError::waiting(
            reason::WAITING_FOR_OWNER,
            format!(
                "no {kind} owns this object yet; check that a {kind} refers to it, and that Cluster API is running"
            ),
        )
    }
}

pub fn resolve(
    ctx: &ReconcileContext<'_>,
    azure_cluster: &AzureCluster,
    cluster_name: &str,
    cluster: Option<&Cluster>,
    record: &mut Record,
) -> ResolvedCluster {
    let context = ClusterContext {
        name: &azure_cluster.name_any(),
        cluster_name,
        api_server_port: cluster.and_then(|cluster| cluster.spec.cluster_network.api_server_port),
        default_subscription: &ctx.manager.options.default_subscription,
    };
    defaults::cluster(&azure_cluster.spec, &context, record)
}

pub fn resource_scope<K: Resource<DynamicType = ()>>(
    cluster: &ResolvedCluster,
    cluster_name: &str,
    owner: &K,
    own_tags: &StringMap,
    record: &mut Record,
    managed: &mut ManagedEntries,
) -> ResourceScope {
    let spec = &cluster.spec;
    record.set(CLUSTER_ENTRY, cluster_name);
    let given = capvmss_api::tags::merged(&spec.additional_tags, own_tags);
    let tags = Tags::owned_by(cluster_name, &owner.namespace().unwrap_or_default(), &K::kind(&()), &owner.name_any());
    ResourceScope {
        group: ResourceId::group(&spec.subscription_id, &spec.resource_group),
        location: spec.location.clone(),
        extended_location: spec.extended_location.clone(),
        tags: tags.with_given(&given, managed.track(record, "tags", given.keys())),
    }
}

pub fn no_bootstrap_data() -> ReconcileError {
    let message = "the bootstrap provider has not written the bootstrap data yet";
    ReconcileError::waiting(reason::WAITING_FOR_BOOTSTRAP_DATA, message)
}

/// Never cached, since the join token in it is replaced before it expires.
pub async fn bootstrap_data(ctx: &ReconcileContext<'_>, secret_name: &str) -> Result<BootstrapData, ReconcileError> {
    bootstrap_data_in(&ctx.uncached_secret(ctx.namespace, secret_name).await?.ok_or_else(no_bootstrap_data)?)
}

pub fn bootstrap_data_in(secret: &Secret) -> Result<BootstrapData, ReconcileError> {
    let payload = secret.data.as_ref().and_then(|data| data.get("value")).filter(|payload| !payload.0.is_empty());
    let message = || format!("Secret {} has nothing under the key \"value\"", secret.name_any());
    let payload = payload.ok_or_else(|| ReconcileError::waiting(reason::WAITING_FOR_BOOTSTRAP_DATA, message()))?;
    Ok(BootstrapData::new(&payload.0)?)
}
