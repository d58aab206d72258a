//! Helpers for the tests of installing and running the manager.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};

use e2e::Objects;
use sandbox::Manager;

use crate::support::*;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(checkout().join(path)).unwrap()
}

/// The `capvmss` that was built with this test.
pub fn program() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("capvmss")
}

/// Runs a program in the checkout.
pub fn attempt(program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Output {
    std::process::Command::new(program).args(args).current_dir(checkout()).output().unwrap()
}

#[track_caller]
pub fn output(program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> String {
    let Output { status, stdout, stderr } = attempt(program, args);
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{args:?} ended with {status}:\n{stdout}{stderr}");
    stdout.into_owned()
}

/// Runs `capvmss` in a sandbox, and returns its exit code and all that it printed.
pub async fn capvmss(sandbox: &Sandbox, args: &[&str]) -> Result<(i32, String)> {
    let Output { status, stdout, stderr } = sandbox.command("capvmss")?.args(args).output().await?;
    Ok((status.code().unwrap(), String::from_utf8([stdout, stderr].concat())?))
}

pub async fn capvmss_json(sandbox: &Sandbox, args: &[&str]) -> Result<(i32, Value)> {
    let (code, printed) = capvmss(sandbox, &[args, &["--output=json"]].concat()).await?;
    Ok((code, anyhow::Context::context(serde_json::from_str(&printed), printed)?))
}

/// The path of a program that `install.sh` knows by its own name.
pub fn tool(name: &str) -> String {
    format!("{}/bin/{name}", output(checkout().join("test/tools/install.sh"), &[name]).trim())
}

/// The cells of each row of a page's tables whose first cell starts like this, without backticks.
pub fn table_rows(page: &str, start: &str) -> Vec<Vec<String>> {
    let cells = |row: &str| row.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect();
    read(page).lines().filter(|line| line.starts_with(&format!("| `{start}"))).map(cells).collect()
}

/// The sum of a metric's samples that have all of these labels, each as `name="value"`.
pub fn total(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let samples = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    let samples = samples.filter(|line| labels.iter().all(|label| line.contains(label)));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub async fn is_leader(manager: &Manager<'_>) -> Result<bool> {
    Ok(total(&manager.metrics().await?, "capvmss_leader", &[]) == 1.0)
}

pub async fn exit_of(cluster: &Cluster<'_>, manager: &Manager<'_>) -> Result<ExitStatus> {
    cluster.wait("the manager has ended", async || manager.exit_status()).await
}

/// Stops a manager as a kubelet would.
pub async fn terminate(cluster: &Cluster<'_>, manager: &Manager<'_>) -> Result<()> {
    manager.signal("TERM").await?;
    assert_eq!(exit_of(cluster, manager).await?.code(), Some(0), "{}", manager.log()?);
    Ok(())
}

/// Makes the cluster's identity a service principal, and adds its Secret.
pub fn with_password(manifests: &mut Manifests, secret: &str) {
    let spec = json!({"type": "ServicePrincipal", "clientID": sandbox::CLIENT_ID, "clientSecret": {"name": secret}});
    manifests.edit("AzureClusterIdentity", &json!({"spec": spec}));
    manifests.0.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret},
        "stringData": {"clientSecret": sandbox::CLIENT_SECRET}}));
}

/// Waits until every object of the provider's says that it is Ready.
pub async fn all_ready(cluster: &Cluster<'_>) -> Result<()> {
    let everywhere = Objects { client: cluster.sandbox.management(), namespace: String::new() };
    cluster
        .until("all objects are Ready", async || {
            let mut objects = Vec::new();
            for kind in ["AzureCluster", "AzureMachine", "AzureMachinePool"] {
                objects.extend(everywhere.list(kind, "").await?);
            }
            let is_ready = |object| {
                condition(object, "Ready")["status"] == "True" && condition(object, "Paused")["status"] == "False"
            };
            Ok(objects.iter().all(is_ready))
        })
        .await
}

/// Everything that has happened to any VM, control planes included.
pub fn vm_history(sandbox: &Sandbox) -> Vec<(VmEventKind, String)> {
    sandbox.armsim().vm_events().into_iter().map(|event| (event.kind, event.vm_id)).collect()
}
