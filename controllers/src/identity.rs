//! The only way to an Azure client, so that `allowedNamespaces` holds on every path.

use std::sync::Arc;

use capvmss_api::conditions::reason;
use capvmss_api::{AzureClusterIdentity, AzureClusterSpec, IdentityType, validation};
use capvmss_services::arm::Arm;
use capvmss_services::credentials::{self, Login, Method};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::runtime::{ReconcileContext, ReconcileError};

const SECRET_KEY: &str = "clientSecret";
/// Also matched as a prefix, since clusterctl moves a Secret with the label `…/move-hierarchy` too.
const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";

/// An identity that the pass's namespace may use.
pub struct Session {
    pub identity: Arc<AzureClusterIdentity>,
    pub login: Login,
    pub arm: Arm,
}

impl Session {
    /// Makes no call to Azure.
    pub async fn open(ctx: &ReconcileContext<'_>, cluster: &AzureClusterSpec) -> Result<Self, ReconcileError> {
        if cluster.identity_ref.as_ref().is_none_or(|reference| reference.name.is_empty()) {
            return Err(unusable("the AzureCluster's spec.identityRef is empty; name an AzureClusterIdentity"));
        }
        let name = named_by(ctx, cluster);
        let identity = find(ctx, &name).await?.ok_or_else(|| {
            unusable(format!(
                "AzureClusterIdentity {name} does not exist; create it, or correct the AzureCluster's spec.identityRef"
            ))
        })?;
        check_namespace(ctx, &name, &identity)?;
        let login = login(ctx, &identity, &cluster.azure_environment).await?;
        let arm = ctx.manager.azure.client(&name, login.clone(), &cluster.azure_environment)?;
        ctx.defer_resync_to(Some(arm.budget(&cluster.subscription_id)));
        Ok(Self { identity, login, arm })
    }

    /// As `<namespace>/<name>`.
    pub fn identity_name(&self) -> String {
        full_name(&self.identity)
    }

    /// The Secret that the identity signs in with, as `<namespace>/<name>`.
    pub fn secret_name(&self) -> Option<String> {
        use IdentityType::*;
        let spec = &self.identity.spec;
        let is_used = [ServicePrincipal, ManualServicePrincipal].contains(&spec.type_)
            || (spec.type_ == ServicePrincipalCertificate && spec.cert_path.is_empty());
        let secret = spec.client_secret.as_ref().filter(|_| is_used)?;
        let namespace = if secret.namespace.is_empty() { self.identity.namespace()? } else { secret.namespace.clone() };
        Some(format!("{namespace}/{}", secret.name))
    }
}

/// The cluster's identity, as `<namespace>/<name>`.
pub fn named_by(ctx: &ReconcileContext<'_>, cluster: &AzureClusterSpec) -> String {
    let reference = cluster.identity_ref.clone().unwrap_or_default();
    let namespace = if reference.namespace.is_empty() { ctx.namespace } else { &reference.namespace };
    format!("{namespace}/{}", reference.name)
}

/// `clusterctl move` takes only the Secrets that are labelled or owned. We label the identity's Secret, since an owner
/// would take it along when that is deleted.
pub async fn label_secret_for_move(
    ctx: &ReconcileContext<'_>,
    identity: &AzureClusterIdentity,
) -> Result<(), ReconcileError> {
    let (manager, namespace) = (ctx.manager, identity.namespace().unwrap_or_default());
    let Some(reference) = &identity.spec.client_secret else { return Ok(()) };
    let is_beside_identity = reference.namespace.is_empty() || reference.namespace == namespace;
    // Every move takes the labelled Secrets of the provider's own namespace, which would leave their identities without.
    let is_in_every_move = namespace != ctx.namespace && namespace == manager.client.default_namespace();
    if !is_beside_identity || is_in_every_move || !manager.watches(&namespace) {
        return Ok(());
    }
    let Some(secret) = ctx.secret(&namespace, &reference.name).await? else { return Ok(()) };
    let is_labelled = secret.labels().keys().any(|label| label.starts_with(MOVE_LABEL));
    if !is_labelled && secret.data.as_ref().is_some_and(|data| data.contains_key(SECRET_KEY)) {
        let patch = Patch::Merge(json!({"metadata": {"labels": {MOVE_LABEL: ""}}}));
        let api = manager.api::<Secret>(&namespace);
        // A policy may guard the Secret, and that is no reason to hold up a cluster.
        match api.patch(&reference.name, &PatchParams::default(), &patch).await {
            Ok(labelled) => ctx.wrote_secret(labelled),
            Err(error) => {
                tracing::warn!(%error, secret = reference.name, "cannot label the identity's Secret for clusterctl move");
            }
        }
    }
    Ok(())
}

pub async fn find(ctx: &ReconcileContext<'_>, name: &str) -> Result<Option<Arc<AzureClusterIdentity>>, ReconcileError> {
    let Some((namespace, name)) = name.split_once('/') else { return Ok(None) };
    if ctx.manager.watches(namespace) {
        ctx.get_in(&ctx.manager.identities, namespace, name)
    } else {
        Ok(ctx.uncached(namespace, name).await?.map(Arc::new))
    }
}

fn check_namespace(
    ctx: &ReconcileContext<'_>,
    name: &str,
    identity: &AzureClusterIdentity,
) -> Result<(), ReconcileError> {
    if let Some(allowed) = &identity.spec.allowed_namespaces {
        let namespace = ctx.get_in(&ctx.manager.namespaces, "", ctx.namespace)?;
        // A selector such as "DoesNotExist" must not match merely because the Namespace is not cached yet.
        if allowed.allows_name(ctx.namespace)
            || namespace.is_some_and(|namespace| allowed.allows(ctx.namespace, namespace.labels()))
        {
            return Ok(());
        }
    }
    let message = format!(
        "AzureClusterIdentity {name} does not allow namespace {}; add it to spec.allowedNamespaces",
        ctx.namespace
    );
    Err(retried(reason::NAMESPACE_NOT_ALLOWED, message))
}

/// Files are read on every pass, so a rotated one needs no restart.
async fn login(
    ctx: &ReconcileContext<'_>,
    identity: &AzureClusterIdentity,
    environment: &str,
) -> Result<Login, ReconcileError> {
    let spec = &identity.spec;
    validation::identity(spec, Some(environment)).into_result().map_err(|problems| faulty(identity, problems))?;
    let method = match spec.type_ {
        IdentityType::WorkloadIdentity => Method::WorkloadIdentity,
        IdentityType::UserAssignedMsi => Method::ManagedIdentity,
        IdentityType::ServicePrincipal | IdentityType::ManualServicePrincipal => {
            let password = String::from_utf8(client_secret(ctx, identity).await?).map_err(|_| {
                faulty(
                    identity,
                    "spec.clientSecret names a Secret that is not text; store the password in that Secret as plain \
                     text",
                )
            })?;
            // A Secret made from a file or with `echo` often ends in a line break.
            Method::client_secret(password.trim_end_matches(['\r', '\n']).to_owned())
        }
        IdentityType::ServicePrincipalCertificate if spec.cert_path.is_empty() => {
            Method::certificate(client_secret(ctx, identity).await?, "spec.clientSecret")
        }
        IdentityType::ServicePrincipalCertificate => {
            let bundle = credentials::read_file(&spec.cert_path).await;
            Method::certificate(
                bundle.map_err(|why| faulty(identity, format!("spec.certPath: {why}")))?,
                "spec.certPath",
            )
        }
        IdentityType::UserAssignedIdentityCredential => {
            let login = Login::from_credentials_file(&spec.user_assigned_identity_credentials_path).await;
            return login.map_err(|why| faulty(identity, format!("spec.userAssignedIdentityCredentialsPath: {why}")));
        }
    };
    Ok(Login { tenant_id: spec.tenant_id.clone(), client_id: spec.client_id.clone(), method })
}

async fn client_secret(ctx: &ReconcileContext<'_>, identity: &AzureClusterIdentity) -> Result<Vec<u8>, ReconcileError> {
    let reference = identity.spec.client_secret.clone().unwrap_or_default();
    if reference.name.is_empty() {
        return Err(faulty(identity, "spec.clientSecret is empty; name the Secret with the password or certificate"));
    }
    let namespace = Some(reference.namespace)
        .filter(|namespace| !namespace.is_empty())
        .or(identity.namespace())
        .unwrap_or_default();
    let secret = ctx.secret(&namespace, &reference.name).await?;
    let value = secret.and_then(|secret| Some(secret.data.as_ref()?.get(SECRET_KEY)?.0.clone()));
    value.filter(|value| !value.trim_ascii().is_empty()).ok_or_else(|| {
        let secret = format!("{namespace}/{}", reference.name);
        faulty(identity, format!("spec.clientSecret needs Secret {secret} with the key {SECRET_KEY}; create it"))
    })
}

fn faulty(identity: &AzureClusterIdentity, fault: impl std::fmt::Display) -> ReconcileError {
    unusable(format!("AzureClusterIdentity {}: {fault}", full_name(identity)))
}

fn full_name(identity: &AzureClusterIdentity) -> String {
    format!("{}/{}", identity.namespace().unwrap_or_default(), identity.name_any())
}

fn unusable(message: impl Into<String>) -> ReconcileError {
    retried(reason::IDENTITY_NOT_USABLE, message.into())
}

/// Retried on a timer, since with `--namespace` no watch sees an identity in another namespace being fixed.
fn retried(reason: &str, message: String) -> ReconcileError {
    ReconcileError::waiting(reason, message).no_later_than(std::time::Duration::from_secs(30))
}
