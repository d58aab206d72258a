//! The provider's manager, run as its Deployment would run it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use armsim::ArmSim;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Options, azure,
    kubernetes::Kubernetes,
    manager::{Manager, Ports},
    processes::Launch,
    proxy::Proxy,
    workspace::{Workspace, checkout},
};

pub const PROCESS: &str = "capvmss";
pub const NAMESPACE: &str = "capvmss-system";
const DEPLOYMENT: &str = "capvmss-controller-manager";
const CONTAINER: &str = "manager";
const TOKEN_SECONDS: u64 = 365 * 86_400;

pub struct Provider {
    elects_leader: bool,
    recipe: Mutex<Recipe>,
    /// By the name of a manager.
    ports: Mutex<BTreeMap<String, Ports>>,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, Default)]
struct Recipe {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

pub fn find_release(options: &Options) -> Result<PathBuf> {
    let folder = options.release.clone().unwrap_or_else(|| checkout().join("out/infrastructure-vmss"));
    newest_version(&std::path::absolute(folder)?).context("the provider has no release: run `make release`")
}

/// The folder of the highest version in a clusterctl repository.
pub fn newest_version(repository: &Path) -> Result<PathBuf> {
    let numbered = |path: PathBuf| {
        let version = path.file_name()?.to_str()?.strip_prefix('v')?;
        let numbers: Vec<u64> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
        Some((numbers, path))
    };
    let entries = fs::read_dir(repository).with_context(|| format!("listing {}", repository.display()))?;
    let newest = entries.flatten().filter_map(|entry| numbered(entry.path())).max();
    Ok(newest.with_context(|| format!("{} holds no version", repository.display()))?.1)
}

impl Provider {
    pub async fn prepare(
        workspace: &Workspace,
        kubernetes: &Kubernetes,
        armsim: &ArmSim,
        options: &Options,
    ) -> Result<Self> {
        let proxy = if options.proxy { Some(Proxy::start(workspace, &kubernetes.management.url).await?) } else { None };
        let (elects_leader, recipe, ports) = (options.leader_election, Mutex::default(), Mutex::default());
        let provider = Self { elects_leader, recipe, ports, proxy };
        if options.manager_command.is_none() {
            provider.read_deployment(workspace, kubernetes, armsim, &workspace.manager).await?;
        }
        Ok(provider)
    }

    /// Managers that start from now on are `program`, run as the installed Deployment says.
    pub async fn read_deployment(
        &self,
        workspace: &Workspace,
        kubernetes: &Kubernetes,
        armsim: &ArmSim,
        program: &Path,
    ) -> Result<()> {
        let deployments = Api::<Deployment>::namespaced(kubernetes.management.client.clone(), NAMESPACE);
        let deployment = deployments.get(DEPLOYMENT).await.context("reading the provider's Deployment")?;
        let pod = deployment.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
        let container = pod.containers.into_iter().find(|container| container.name == CONTAINER);
        let container = container.with_context(|| format!("{DEPLOYMENT} has no container named {CONTAINER}"))?;
        let token =
            account_token(workspace, kubernetes, pod.service_account_name.as_deref().unwrap_or("default")).await?;

        let url = self.proxy.as_ref().map_or(kubernetes.management.url.as_str(), Proxy::url);
        let kubeconfig = workspace.write("capvmss.kubeconfig", &kubernetes.kubeconfig(url, &token, NAMESPACE))?;

        let mut env = BTreeMap::new();
        for variable in container.env.unwrap_or_default() {
            let field = variable.value_from.and_then(|source| source.field_ref).map(|field| field.field_path);
            let value = match field.as_deref() {
                Some("metadata.namespace") => Some(NAMESPACE.to_owned()),
                Some("metadata.name") => Some(DEPLOYMENT.to_owned()),
                _ => variable.value,
            };
            env.extend(value.map(|value| (variable.name, value)));
        }
        env.extend(azure::endpoints(workspace, armsim));
        env.insert("KUBECONFIG".into(), kubeconfig);
        let command_args = container.command.unwrap_or_default().into_iter().skip(1);
        let args = command_args.chain(container.args.unwrap_or_default()).collect();
        *self.recipe.lock() = Recipe { program: program.to_owned(), args, env };
        Ok(())
    }

    pub async fn start(&self, workspace: &Workspace, name: &str, extra_args: &[impl AsRef<str>]) -> Result<()> {
        let recipe = self.recipe.lock().clone();
        // Another release's program may not know a flag that its Deployment lacks.
        let ships = |flag: &str| recipe.args.iter().any(|arg| arg.starts_with(flag));
        let launch = |[health, diagnostics]: [u16; 2]| {
            self.ports.lock().insert(name.to_owned(), Ports { health, diagnostics });
            let mut args = recipe.args.clone();
            args.push(format!("--health-addr=127.0.0.1:{health}"));
            if ships("--diagnostics-address") {
                args.extend([
                    format!("--diagnostics-address=127.0.0.1:{diagnostics}"),
                    "--insecure-diagnostics".into(),
                ]);
            }
            if ships("--leader-elect") && !self.elects_leader {
                args.push("--leader-elect=false".into());
            }
            args.extend(extra_args.iter().map(|arg| arg.as_ref().to_owned()));
            Launch { args, probe: workspace.http.get(format!("http://127.0.0.1:{health}/readyz")) }
        };
        let mut env = recipe.env.clone();
        env.insert("HOSTNAME".into(), name.to_owned());
        workspace.processes.serve(name, &recipe.program, &env, launch).await.map(drop)
    }

    pub fn manager<'a>(&self, workspace: &'a Workspace, name: &str) -> Manager<'a> {
        Manager { workspace, name: name.to_owned(), ports: self.ports.lock().get(name).copied().unwrap_or_default() }
    }
}

async fn account_token(workspace: &Workspace, kubernetes: &Kubernetes, account: &str) -> Result<String> {
    let server = &kubernetes.management;
    let url = format!("{}/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token", server.url);
    let request = workspace.http.post(url).bearer_auth(&server.admin_token);
    let reply: Value =
        request.json(&json!({"spec": {"expirationSeconds": TOKEN_SECONDS}})).send().await?.json().await?;
    let token = reply["status"]["token"].as_str().map(str::to_owned);
    token.with_context(|| format!("getting a token for ServiceAccount {account}: {}", reply["message"]))
}
