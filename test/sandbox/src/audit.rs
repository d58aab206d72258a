//! The management API server's own record of what service accounts have asked of it.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use serde_json::{Value, json};

use crate::workspace::Workspace;

const LOG: &str = "audit.log";

/// A verb on a resource, as a role names them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub group: String,
    pub resource: String,
    pub verb: String,
}

pub fn server_flags(workspace: &Workspace) -> Result<[String; 2]> {
    let rule =
        json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"], "omitStages": ["RequestReceived"]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    let policy = workspace.write("audit-policy.json", &policy.to_string())?;
    Ok([format!("--audit-policy-file={policy}"), format!("--audit-log-path={}", workspace.path(LOG))])
}

pub fn used_permissions(workspace: &Workspace) -> Result<BTreeSet<Permission>> {
    let permission = |event: Value| {
        let target = &event["objectRef"];
        let subresource = target["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
        Some(Permission {
            group: target["apiGroup"].as_str().unwrap_or_default().to_owned(),
            resource: format!("{}{subresource}", target["resource"].as_str()?),
            verb: event["verb"].as_str()?.to_owned(),
        })
    };
    // The last line may be half written.
    let log = fs::read_to_string(workspace.path(LOG))?;
    Ok(log.lines().filter_map(|line| permission(serde_json::from_str(line).ok()?)).collect())
}
