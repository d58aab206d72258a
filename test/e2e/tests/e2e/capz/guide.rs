//! Runs the commands of docs/migrating.md as they are printed.

use anyhow::{Context, ensure};

use crate::support::*;

const GUIDE: &str = include_str!("../../../../../docs/migrating.md");

/// The file that stands for the reader's manifests.
pub fn manifests(sandbox: &Sandbox) -> String {
    sandbox.dir().join("manifests.json").display().to_string()
}

/// Runs the shell blocks under the heading that ends like this, and returns what they print.
pub async fn step(sandbox: &Sandbox, heading: &str) -> Result<String> {
    let mut lines = GUIDE.lines().skip_while(|line| !(line.starts_with("##") && line.ends_with(heading))).skip(1);
    let section = lines.by_ref().take_while(|line| !line.starts_with("##")).collect::<Vec<_>>().join("\n");
    let script: String = section.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    ensure!(!script.is_empty(), "the guide has no commands under {heading:?}");
    let output =
        sandbox.run("bash", &["-euo", "pipefail", "-c", &script], "", &[("MANIFESTS", &manifests(sandbox))]).await;
    output.with_context(|| format!("in the guide's step {heading:?}"))
}

/// Starts what `clusterctl init` has installed, with a token of the ServiceAccount that it has just made.
pub async fn start_manager(sandbox: &Sandbox) -> Result<()> {
    let create = ["create", "token", "capvmss-manager", "--namespace=capvmss-system", "--duration=24h"];
    let token = format!("--token={}", sandbox.kubectl(&create).await?.trim());
    let file = format!("--kubeconfig={}", sandbox.dir().join("state/capvmss.kubeconfig").display());
    let user = sandbox.kubectl(&[&file, "config", "view", "--output=jsonpath={.users[0].name}"]).await?;
    sandbox.kubectl(&[&file, "config", "set-credentials", &user, &token]).await?;
    sandbox.restart_manager(&[]).await
}
