//! One process of the provider's manager.

use std::{fs, process::ExitStatus};

use anyhow::{Context, Result};

use crate::workspace::Workspace;

/// Where a manager listens, until it is started again.
#[derive(Clone, Copy, Default)]
pub struct Ports {
    pub health: u16,
    pub diagnostics: u16,
}

pub struct Manager<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) name: String,
    pub(crate) ports: Ports,
}

impl Manager<'_> {
    /// Its output, over all starts under its name.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.workspace.processes.log(&self.name))?)
    }

    pub fn metrics_url(&self) -> String {
        format!("http://127.0.0.1:{}/metrics", self.ports.diagnostics)
    }

    /// In Prometheus's text format.
    pub async fn metrics(&self) -> Result<String> {
        Ok(self.workspace.http.get(self.metrics_url()).send().await?.error_for_status()?.text().await?)
    }

    /// The status with which it answers `/healthz` or `/readyz`.
    pub async fn probe(&self, path: &str) -> Result<u16> {
        let url = format!("http://127.0.0.1:{}{path}", self.ports.health);
        Ok(self.workspace.http.get(url).send().await?.status().as_u16())
    }

    pub fn process_id(&self) -> Result<u32> {
        self.workspace.processes.ids().remove(&self.name).with_context(|| format!("{} does not run", self.name))
    }

    /// Sends a signal such as `TERM`, `STOP` or `KILL`, and does not wait for its effect.
    pub async fn signal(&self, signal: &str) -> Result<()> {
        let (processes, id) = (&self.workspace.processes, self.process_id()?);
        processes.run("sh", &["-c", r#"kill -s "$0" "$1""#, signal, &id.to_string()], "", &Default::default()).await?;
        Ok(())
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.workspace.processes.exit_status(&self.name)
    }
}
