use crate::*;

const CLOUD_TYPES: [(&str, &str); 3] =
    [("public", "AzurePublicCloud"), ("china", "AzureChinaCloud"), ("usgovernment", "AzureUSGovernmentCloud")];

/// Checks an identity for use by a cluster in the cloud `environment`.
pub fn identity(spec: &AzureClusterIdentitySpec, environment: &str) -> Problems {
    const CLOUD_TYPE: &str = "spec.userAssignedIdentityCredentialsCloudType";
    let mut problems = Problems::default();
    if !spec.cert_path.is_empty() && spec.type_ != IdentityType::ServicePrincipalCertificate {
        problems.invalid("spec.certPath", "is only for type ServicePrincipalCertificate; remove it");
    }
    if spec.type_ == IdentityType::UserAssignedIdentityCredential
        && spec.user_assigned_identity_credentials_path.is_empty()
    {
        problems.invalid("spec.userAssignedIdentityCredentialsPath", "is empty; name the credentials file");
    }
    let cloud_type = &spec.user_assigned_identity_credentials_cloud_type;
    match CLOUD_TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(cloud_type)) {
        None if !cloud_type.is_empty() => problems.invalid(CLOUD_TYPE, "must be public, china or usgovernment"),
        Some((_, cloud)) if *cloud != environment => problems
            .invalid(CLOUD_TYPE, format!("is {cloud_type}, and the cluster is in {environment}; correct one of them")),
        _ => {}
    }
    problems
}
