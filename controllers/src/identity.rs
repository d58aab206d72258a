//! The only way to an Azure client, so that `allowedNamespaces` holds on every path.

use std::sync::Arc;

use capvmss_api::conditions::reason;
use capvmss_api::{AzureClusterIdentity, AzureClusterSpec, IdentityType, keys, validation};
use capvmss_services::arm::Arm;
use capvmss_services::credentials::{self, Login, Method};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::runtime::{Pass, Stop, patch_metadata};

const SECRET_KEY: &str = "clientSecret";
/// `…/move-hierarchy` starts alike, and does as well.
const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";

/// An identity that the pass's namespace may use.
pub struct Session {
    pub identity: Arc<AzureClusterIdentity>,
    pub login: Login,
    pub arm: Arm,
}

impl Session {
    /// Makes no call to Azure.
    pub async fn open(pass: &Pass<'_>, cluster: &AzureClusterSpec) -> Result<Self, Stop> {
        if cluster.identity_ref.as_ref().is_none_or(|reference| reference.name.is_empty()) {
            return Err(unusable("the AzureCluster's spec.identityRef is empty; name an AzureClusterIdentity"));
        }
        let name = named_by(pass, cluster);
        let identity = find(pass, &name).await?.ok_or_else(|| {
            unusable(format!(
                "AzureClusterIdentity {name} does not exist; create it, or correct the AzureCluster's spec.identityRef"
            ))
        })?;
        check_namespace(pass, &name, &identity)?;
        let login = login(pass, &identity, &cluster.azure_environment).await?;
        let arm = pass.context.azure.client(&name, login.clone(), &cluster.azure_environment)?;
        pass.defer_resync_to(Some(arm.budget(&cluster.subscription_id)));
        Ok(Self { identity, login, arm })
    }

    /// As `<namespace>/<name>`.
    pub fn identity_name(&self) -> String {
        full_name(&self.identity)
    }
}

/// The cluster's identity, as `<namespace>/<name>`.
pub fn named_by(pass: &Pass<'_>, cluster: &AzureClusterSpec) -> String {
    let reference = cluster.identity_ref.clone().unwrap_or_default();
    let namespace = if reference.namespace.is_empty() { pass.namespace } else { &reference.namespace };
    format!("{namespace}/{}", reference.name)
}

/// Adds or removes the finalizer that keeps an identity until the cluster that needs it is gone.
pub async fn hold(pass: &Pass<'_>, identity: &str, azure_cluster: &str, held: bool) -> Result<(), Stop> {
    let Some(identity) = find(pass, identity).await? else { return Ok(()) };
    let finalizer = keys::identity_finalizer(pass.namespace, azure_cluster);
    let mut finalizers = identity.finalizers().to_vec();
    if finalizers.contains(&finalizer) == held || (held && identity.metadata.deletion_timestamp.is_some()) {
        return Ok(());
    }
    finalizers.retain(|other| *other != finalizer);
    finalizers.extend(held.then_some(finalizer));
    let patch = json!({"metadata": {"finalizers": finalizers}});
    patch_metadata(pass.context, &pass.context.identities, &identity, patch).await.map(drop)
}

/// `clusterctl move` takes a namespace's identities, and of its Secrets only those that are labelled or owned. An owner
/// would take the user's Secret along when it is deleted.
pub async fn let_secret_travel(pass: &Pass<'_>, identity: &AzureClusterIdentity) -> Result<(), Stop> {
    let (context, namespace) = (pass.context, identity.namespace().unwrap_or_default());
    let Some(reference) = &identity.spec.client_secret else { return Ok(()) };
    let is_beside_identity = reference.namespace.is_empty() || reference.namespace == namespace;
    // A move of any namespace takes the labelled Secrets of the provider's own, and leaves their identities there.
    let is_in_every_move = namespace != pass.namespace && namespace == context.client.default_namespace();
    if !is_beside_identity || is_in_every_move || !context.watches(&namespace) {
        return Ok(());
    }
    let Some(secret) = pass.secret(&namespace, &reference.name).await? else { return Ok(()) };
    let is_labelled = secret.labels().keys().any(|label| label.starts_with(MOVE_LABEL));
    if !is_labelled && secret.data.as_ref().is_some_and(|data| data.contains_key(SECRET_KEY)) {
        let patch = Patch::Merge(json!({"metadata": {"labels": {MOVE_LABEL: ""}}}));
        let api = context.api::<Secret>(&namespace);
        // A policy may guard the Secret, and that is no reason to hold up a cluster.
        if let Err(error) = api.patch_metadata(&reference.name, &PatchParams::default(), &patch).await {
            tracing::warn!(%error, secret = reference.name, "cannot label the identity's Secret for clusterctl move");
        }
    }
    Ok(())
}

async fn find(pass: &Pass<'_>, name: &str) -> Result<Option<Arc<AzureClusterIdentity>>, Stop> {
    let Some((namespace, name)) = name.split_once('/') else { return Ok(None) };
    if pass.context.watches(namespace) {
        pass.get_in(&pass.context.identities, namespace, name)
    } else {
        Ok(pass.uncached(namespace, name).await?.map(Arc::new))
    }
}

fn check_namespace(pass: &Pass<'_>, name: &str, identity: &AzureClusterIdentity) -> Result<(), Stop> {
    if let Some(allowed) = &identity.spec.allowed_namespaces {
        let namespace = pass.get_in(&pass.context.namespaces, "", pass.namespace)?;
        // A selector such as "DoesNotExist" must not match merely because the Namespace is not cached yet.
        if allowed.allows_name(pass.namespace)
            || namespace.is_some_and(|namespace| allowed.allows(pass.namespace, namespace.labels()))
        {
            return Ok(());
        }
    }
    let message = format!(
        "AzureClusterIdentity {name} does not allow namespace {}; add it to spec.allowedNamespaces",
        pass.namespace
    );
    Err(retried(reason::NAMESPACE_NOT_ALLOWED, message))
}

/// Files are read on every pass, so a rotated one needs no restart.
async fn login(pass: &Pass<'_>, identity: &AzureClusterIdentity, environment: &str) -> Result<Login, Stop> {
    let spec = &identity.spec;
    validation::identity(spec, environment).into_result().map_err(|problems| faulty(identity, problems))?;
    let method = match spec.type_ {
        IdentityType::WorkloadIdentity => Method::WorkloadIdentity,
        IdentityType::UserAssignedMsi => Method::ManagedIdentity,
        IdentityType::ServicePrincipal | IdentityType::ManualServicePrincipal => {
            let password = String::from_utf8(client_secret(pass, identity).await?).map_err(|_| {
                faulty(identity, "spec.clientSecret names a Secret that is not text; store the password")
            })?;
            // A Secret made from a file or with `echo` often ends in a line break.
            Method::client_secret(password.trim_end_matches(['\r', '\n']).to_owned())
        }
        IdentityType::ServicePrincipalCertificate if spec.cert_path.is_empty() => {
            Method::certificate(client_secret(pass, identity).await?, "spec.clientSecret")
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

async fn client_secret(pass: &Pass<'_>, identity: &AzureClusterIdentity) -> Result<Vec<u8>, Stop> {
    let reference = identity.spec.client_secret.clone().unwrap_or_default();
    if reference.name.is_empty() {
        return Err(faulty(identity, "spec.clientSecret is empty; name the Secret with the password or certificate"));
    }
    let namespace = Some(reference.namespace)
        .filter(|namespace| !namespace.is_empty())
        .or(identity.namespace())
        .unwrap_or_default();
    let secret = pass.secret(&namespace, &reference.name).await?;
    let value = secret.and_then(|secret| Some(secret.data.as_ref()?.get(SECRET_KEY)?.0.clone()));
    value.filter(|value| !value.trim_ascii().is_empty()).ok_or_else(|| {
        let secret = format!("{namespace}/{}", reference.name);
        faulty(identity, format!("spec.clientSecret needs Secret {secret} with the key {SECRET_KEY}; create it"))
    })
}

fn faulty(identity: &AzureClusterIdentity, fault: impl std::fmt::Display) -> Stop {
    unusable(format!("AzureClusterIdentity {}: {fault}", full_name(identity)))
}

fn full_name(identity: &AzureClusterIdentity) -> String {
    format!("{}/{}", identity.namespace().unwrap_or_default(), identity.name_any())
}

fn unusable(message: impl Into<String>) -> Stop {
    retried(reason::IDENTITY_NOT_USABLE, message.into())
}

/// With `--namespace`, an identity in another namespace is not watched.
fn retried(reason: &str, message: String) -> Stop {
    Stop::Waiting { reason: reason.to_owned(), message, retry_after: Some(std::time::Duration::from_secs(30)) }
}
