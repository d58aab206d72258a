//! Finds missing CRDs and permissions at start-up, so that they make one message and not a stream of failed watches.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Deserialize;

use crate::flags::ManagerFlags;

/// The roles that the manager ships with, which double as the list of permissions to check.
const RBAC: &str = include_str!("../../../config/rbac/manager.yaml");
const RETRY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);
const REVIEWS_AT_ONCE: usize = 4;
/// Each API group, with its version and its resources.
const CRDS: [(&str, &str, &str); 2] = [
    ("cluster.x-k8s.io", "v1beta2", "clusters machines machinepools"),
    (
        "infrastructure.cluster.x-k8s.io",
        "v1beta1",
        "azureclusters azureclusteridentities azureclustertemplates azuremachines azuremachinetemplates
         azuremachinepools azuremachinepoolmachines azuremachinepooltemplates",
    ),
];

#[derive(Deserialize)]
struct Role {
    metadata: Named,
    #[serde(default)]
    rules: Vec<PolicyRule>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Fails if a CRD or a permission is missing. An API server that cannot be reached is waited for.
pub async fn check(client: &Client, flags: &ManagerFlags) -> Result<()> {
    let needs = needs(flags)?;
    let (crds, permissions) = loop {
        let survey = async { tokio::try_join!(missing_crds(client), missing_permissions(client, &needs)) };
        match tokio::time::timeout(TIMEOUT, survey).await {
            Ok(Ok(missing)) => break missing,
            Ok(Err(kube::Error::Api(status))) if [401, 403].contains(&status.code) => {
                bail!("the Kubernetes API server refuses the manager's credentials: {}", status.message)
            }
            Ok(Err(error)) => tracing::warn!(%error, "waiting for the Kubernetes API server"),
            Err(_) => tracing::warn!("waiting for the Kubernetes API server, which does not answer"),
        }
        tokio::time::sleep(RETRY).await;
    };
    let mut problems = Vec::new();
    if !crds.is_empty() {
        problems.push(format!(
            "the cluster lacks the CRDs {}. Install Cluster API v1.11 or later and this provider, with `clusterctl \
             init --infrastructure vmss`.",
            crds.join(", ")
        ));
    }
    if !permissions.is_empty() {
        problems.push(format!(
            "the manager is not allowed to {}. Give it the roles of infrastructure-components.yaml.",
            permissions.join("; ")
        ));
    }
    ensure!(problems.is_empty(), "{}", problems.join(" Also, "));
    Ok(())
}

async fn missing_crds(client: &Client) -> kube::Result<Vec<String>> {
    let mut missing = Vec::new();
    for (group, version, plurals) in CRDS {
        let served = match client.list_api_group_resources(&format!("{group}/{version}")).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            list => list?.resources,
        };
        let absent = plurals.split_whitespace().filter(|plural| served.iter().all(|resource| resource.name != *plural));
        missing.extend(absent.map(|plural| format!("{plural}.{group} ({version})")));
    }
    Ok(missing)
}

/// One phrase for each resource, such as "list, watch secrets".
async fn missing_permissions(client: &Client, needs: &[ResourceAttributes]) -> kube::Result<Vec<String>> {
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let is_allowed = async |need: &ResourceAttributes| {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(need.clone()), ..Default::default() };
        let review =
            reviews.create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await;
        review.map(|review| review.status.is_some_and(|status| status.allowed))
    };
    let answers: Vec<bool> = stream::iter(needs).map(&is_allowed).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    let mut verbs = BTreeMap::<String, Vec<&str>>::new();
    for (need, _) in needs.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed) {
        let parts = [("", &need.resource), (".", &need.group), ("/", &need.subresource), (" in ", &need.namespace)];
        let target = parts.iter().filter_map(|(joint, part)| {
            part.as_ref().filter(|part| !part.is_empty()).map(|part| format!("{joint}{part}"))
        });
        verbs.entry(target.collect()).or_default().extend(need.verb.as_deref());
    }
    Ok(verbs.iter().map(|(target, verbs)| format!("{} {target}", verbs.join(", "))).collect())
}

fn needs(flags: &ManagerFlags) -> Result<Vec<ResourceAttributes>> {
    let mut needs = Vec::new();
    for role in serde_saphyr::from_multiple::<Role>(RBAC)? {
        let namespace = match role.metadata.name.as_str() {
            "capvmss-manager" => &flags.namespace,
            "capvmss-leader-election" if flags.election.leader_elect => &flags.election.leader_election_namespace,
            "capvmss-diagnostics" if flags.diagnostics_address.0.is_some() && !flags.insecure_diagnostics => "",
            _ => continue,
        };
        for rule in &role.rules {
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    needs.extend(rule.verbs.iter().map(|verb| need(verb, group, resource, namespace)));
                }
            }
        }
    }
    Ok(needs)
}

fn need(verb: &str, group: &str, resource: &str, namespace: &str) -> ResourceAttributes {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    // A Namespace is cluster-scoped, so the one that the manager works in is selected by name instead.
    let (namespace, name) = if resource == "namespaces" { ("", namespace) } else { (namespace, "") };
    let [verb, group, resource, subresource, namespace, name] =
        [verb, group, resource, subresource, namespace, name].map(|text| Some(text.to_owned()));
    ResourceAttributes { verb, group, resource, subresource, namespace, name, ..Default::default() }
}
