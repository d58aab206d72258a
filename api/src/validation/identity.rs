use crate::*;

const CLOUD_TYPES: [(&str, &str); 3] =
    [("public", "AzurePublicCloud"), ("china", "AzureChinaCloud"), ("usgovernment", "AzureUSGovernmentCloud")];

/// Checks an identity for use by a cluster in the cloud `environment`, or else by itself.
pub fn identity(spec: &AzureClusterIdentitySpec, environment: Option<&str>) -> Problems {
    const CLOUD_TYPE: &str = "spec.userAssignedIdentityCredentialsCloudType";
    let mut problems = Problems::default();
    if spec.type_ == IdentityType::UserAssignedIdentityCredential
        && spec.user_assigned_identity_credentials_path.is_empty()
    {
        problems.invalid("spec.userAssignedIdentityCredentialsPath", "is empty; name the credentials file");
    }
    let cloud_type = &spec.user_assigned_identity_credentials_cloud_type;
    if let Some(environment) = environment.filter(|it| cloud_named(cloud_type).is_some_and(|cloud| cloud != *it)) {
        problems
            .invalid(CLOUD_TYPE, format!("is {cloud_type}, and the cluster is in {environment}; correct one of them"));
    }
    problems
}

fn cloud_named(cloud_type: &str) -> Option<&'static str> {
    CLOUD_TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(cloud_type)).map(|(_, cloud)| *cloud)
}

/// Reports the fields that an identity's type does not use. They block nothing, since deletion needs the identity too.
pub fn unused_in_identity(name: &str, spec: &AzureClusterIdentitySpec) -> Problems {
    let uses_secret = match spec.type_ {
        IdentityType::ServicePrincipal | IdentityType::ManualServicePrincipal => true,
        IdentityType::ServicePrincipalCertificate => spec.cert_path.is_empty(),
        _ => false,
    };
    let has_secret = spec.client_secret.as_ref().is_some_and(|secret| !secret.name.is_empty());
    let mut problems = Problems::default();
    let path = format!("AzureClusterIdentity {name} spec");
    for (field, is_unused) in [
        ("clientSecret", has_secret && !uses_secret),
        ("certPath", !spec.cert_path.is_empty() && spec.type_ != IdentityType::ServicePrincipalCertificate),
    ] {
        if is_unused {
            problems.not_applied(format!("{path}.{field}"), "the identity signs in by other means");
        }
    }
    let cloud_type = &spec.user_assigned_identity_credentials_cloud_type;
    if !cloud_type.is_empty() && cloud_named(cloud_type).is_none() {
        let field = format!("{path}.userAssignedIdentityCredentialsCloudType");
        problems.not_applied(field, "it is not public, china or usgovernment");
    }
    problems
}
