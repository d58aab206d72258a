//! A manager that is given as a command, such as another provider's.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use armsim::ArmSim;
use serde_json::Value;

use crate::{azure, kubernetes::Kubernetes, network::Network, processes::Launch, workspace::Workspace};

pub struct Foreign {
    command: String,
    /// The namespace and name of each Service of its release.
    services: Vec<(String, String)>,
}

/// What it runs in.
pub struct Surroundings<'a> {
    pub workspace: &'a Workspace,
    pub kubernetes: &'a Kubernetes,
    pub network: &'a Network,
    pub armsim: &'a ArmSim,
}

impl Foreign {
    pub fn new(command: &str, release: &Path) -> Result<Self> {
        let components = fs::read_to_string(release.join("infrastructure-components.yaml"))?;
        let mut services = Vec::new();
        // The other documents can run to megabytes.
        for document in components.split("\n---").filter(|it| it.lines().any(|line| line.trim_end() == "kind: Service"))
        {
            let service: Value = serde_saphyr::from_str(document).context("reading a Service of the components")?;
            let field = |name: &str| service["metadata"][name].as_str().unwrap_or_default().to_owned();
            services.push((field("namespace"), field("name")));
        }
        Ok(Self { command: command.to_owned(), services })
    }

    pub fn webhook_hosts(&self) -> impl Iterator<Item = String> {
        self.services.iter().map(|(namespace, name)| format!("{name}.{namespace}.svc"))
    }

    /// Adds the flags that Cluster API's providers share.
    pub async fn start(&self, around: Surroundings<'_>, name: &str, extra_args: &[&str]) -> Result<()> {
        let Surroundings { workspace, kubernetes, network, armsim } = around;
        let launch = |[webhooks, health]: [u16; 2]| {
            let mut args = vec!["-c".to_owned(), format!("exec {} \"$@\"", self.command), name.to_owned()];
            args.extend([format!("--health-addr=127.0.0.1:{health}"), "--diagnostics-address=0".to_owned()]);
            if !self.services.is_empty() {
                args.push(format!("--webhook-port={webhooks}"));
                args.push(format!("--webhook-cert-dir={}", network.certificate_dir));
            }
            args.extend(extra_args.iter().map(ToString::to_string));
            Launch { args, probe: workspace.http.get(format!("http://127.0.0.1:{health}/readyz")) }
        };
        let mut env: BTreeMap<String, String> = azure::proxied(workspace, armsim);
        env.insert("KUBECONFIG".into(), kubernetes.management.kubeconfig.clone());
        // The sandbox's settings for its own Go programs would distort what is measured.
        env.extend([("GOGC".into(), "100".into()), ("GOMAXPROCS".into(), String::new())]);
        let port = workspace.processes.serve(name, Path::new("sh"), &env, launch).await?;
        for (namespace, service) in &self.services {
            network.route(&kubernetes.management.client, namespace, service, port).await?;
        }
        Ok(())
    }
}
