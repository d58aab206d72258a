//! The `<name>-azure-json` Secret: cloud-provider-azure's configuration, which bootstrap configs put on each node.

mod overrides;

use std::collections::BTreeMap;
use std::time::Duration;

use capvmss_api::conditions::reason;
use capvmss_api::{Problems, SubnetRole, VmIdentity, VmIdentityKind, validation};
use capvmss_services::credentials::Method;
use capvmss_services::resources::identities;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;
use serde_json::ser::PrettyFormatter;

use self::overrides::Overrides;
use crate::recent::Recent;
use crate::runtime::ReconcileError;
use crate::scope::ClusterScope;

const KEYS: [&str; 3] = ["control-plane-azure.json", "worker-node-azure.json", "azure.json"];
/// A client ID changes only if its identity is deleted and made again.
const CLIENT_ID_LIFETIME: Duration = Duration::from_secs(3600);

/// In the Go provider's order, so that a Secret of its making is left as it is.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Config<'a> {
    cloud: &'a str,
    tenant_id: &'a str,
    subscription_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    aad_client_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aad_client_secret: Option<&'a str>,
    resource_group: &'a str,
    security_group_name: &'a str,
    security_group_resource_group: &'a str,
    location: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    extended_location_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extended_location_name: Option<&'a str>,
    vm_type: &'a str,
    vnet_name: &'a str,
    vnet_resource_group: &'a str,
    subnet_name: &'a str,
    route_table_name: &'a str,
    load_balancer_sku: &'a str,
    load_balancer_name: &'a str,
    maximum_load_balancer_rule_count: u32,
    use_managed_identity_extension: bool,
    use_instance_metadata: bool,
    enable_vmss_flex_nodes: bool,
    #[serde(rename = "userAssignedIdentityID", skip_serializing_if = "Option::is_none")]
    user_assigned_identity_id: Option<&'a str>,
    #[serde(flatten)]
    overrides: Option<Overrides<'a>>,
}

#[derive(Default)]
pub struct AzureJson {
    client_id: Recent<String, Option<String>>,
}

impl AzureJson {
    pub async fn ensure<K>(
        &mut self,
        cluster_scope: &ClusterScope<'_>,
        owner: &K,
        identity: &VmIdentity,
    ) -> Result<(), ReconcileError>
    where
        K: Resource<DynamicType = ()>,
    {
        let ctx = cluster_scope.ctx;
        let (name, cluster) = (format!("{}-azure-json", owner.name_any()), cluster_scope.cluster.name_any());
        let existing = ctx.secret(ctx.namespace, &name).await?;
        if let Some(existing) = &existing {
            // A Secret without our label is the user's own.
            if existing.labels().get(&cluster).is_none_or(|value| value != "owned") {
                return Ok(());
            }
            let mut controllers = existing.owner_references().iter().filter(|other| other.controller == Some(true));
            if let Some(other) = controllers.find(|other| other.kind != K::kind(&())) {
                let message =
                    format!("is also the name of an {}, and both need the Secret {name}; rename one", other.kind);
                return Err(Problems::one(reason::INVALID_SPEC, "metadata.name", message).into());
            }
        }

        let text = render(cluster_scope, identity, self.client_id(cluster_scope, identity).await?.as_deref())?;
        let data: BTreeMap<String, ByteString> =
            KEYS.iter().map(|key| ((*key).to_owned(), ByteString(text.clone()))).collect();
        let owners: Vec<_> = owner.controller_owner_ref(&()).into_iter().collect();
        let api = ctx.manager.api::<Secret>(ctx.namespace);
        let written = match existing {
            Some(existing) => {
                let has_data =
                    existing.data.as_ref().is_some_and(|old| KEYS.iter().all(|key| old.get(*key) == data.get(*key)));
                if has_data && existing.owner_references().iter().any(|it| Some(&it.uid) == owner.uid().as_ref()) {
                    return Ok(());
                }
                let metadata = json!({"resourceVersion": existing.resource_version(), "ownerReferences": owners});
                api.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata, "data": data})))
                    .await?
            }
            None => {
                let labels = Some([(cluster, "owned".to_owned())].into());
                let metadata =
                    ObjectMeta { name: Some(name), labels, owner_references: Some(owners), ..ObjectMeta::default() };
                api.create(&PostParams::default(), &Secret { metadata, data: Some(data), ..Secret::default() }).await?
            }
        };
        ctx.wrote_secret(written);
        Ok(())
    }

    async fn client_id(
        &mut self,
        cluster_scope: &ClusterScope<'_>,
        identity: &VmIdentity,
    ) -> Result<Option<String>, ReconcileError> {
        let Some(id) = identity.user_assigned_identities.first().map(|first| first.resource_id()) else {
            return Ok(None);
        };
        let known = self.client_id.for_inputs(id.clone(), CLIENT_ID_LIFETIME);
        if known.is_none() {
            *known = Some(identities::client_id(&cluster_scope.session.arm, &id).await?);
        }
        Ok(known.clone())
    }
}

fn render(
    cluster_scope: &ClusterScope<'_>,
    identity: &VmIdentity,
    user_assigned_client_id: Option<&str>,
) -> Result<Vec<u8>, ReconcileError> {
    let (spec, principal) = (&cluster_scope.resolved.spec, &cluster_scope.session.identity.spec);
    if let Err(problems) = validation::cloud_provider_overrides(spec).into_result() {
        return Err(ReconcileError::waiting(problems.reason(), format!("AzureCluster {problems}")));
    }
    let vnet = &spec.network_spec.vnet;
    let subnet =
        spec.network_spec.subnets.iter().find(|subnet| [SubnetRole::Node, SubnetRole::Cluster].contains(&subnet.role));
    let uses_cluster_identity = identity.identity == VmIdentityKind::None;
    let config = Config {
        cloud: &spec.azure_environment,
        tenant_id: &principal.tenant_id,
        subscription_id: &spec.subscription_id,
        aad_client_id: uses_cluster_identity.then_some(&principal.client_id),
        aad_client_secret: match &cluster_scope.session.login.method {
            Method::ClientSecret(secret) if uses_cluster_identity => Some(secret.secret()),
            _ => None,
        },
        resource_group: &spec.resource_group,
        security_group_name: subnet.map_or("", |subnet| &subnet.security_group.name),
        security_group_resource_group: &vnet.resource_group,
        location: &spec.location,
        extended_location_type: spec.extended_location.as_ref().map(|edge_zone| edge_zone.type_.as_str()),
        extended_location_name: spec.extended_location.as_ref().map(|edge_zone| edge_zone.name.as_str()),
        vm_type: "vmss",
        vnet_name: &vnet.name,
        vnet_resource_group: &vnet.resource_group,
        subnet_name: subnet.map_or("", |subnet| &subnet.name),
        route_table_name: subnet.map_or("", |subnet| &subnet.route_table.name),
        load_balancer_sku: "Standard",
        load_balancer_name: spec.network_spec.node_outbound_lb.as_ref().map_or("", |balancer| &balancer.name),
        maximum_load_balancer_rule_count: 250,
        use_managed_identity_extension: !uses_cluster_identity,
        use_instance_metadata: true,
        enable_vmss_flex_nodes: true,
        user_assigned_identity_id: user_assigned_client_id,
        overrides: spec.cloud_provider_config_overrides.as_ref().map(Overrides),
    };
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b"    "));
    config
        .serialize(&mut serializer)
        .map_err(|error| ReconcileError::Kubernetes(format!("cannot encode azure.json: {error}")))?;
    Ok(serializer.into_inner())
}
