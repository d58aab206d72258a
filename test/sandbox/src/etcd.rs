//! The etcd that both API servers share, and copies of what it holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{processes::Launch, workspace::Workspace};

pub struct Etcd {
    pub url: String,
}

/// A transaction that writes every key again.
#[derive(Clone)]
pub struct Snapshot(String);

impl Etcd {
    pub async fn start(workspace: &Workspace) -> Result<Self> {
        let launch = |[client, peer]: [u16; 2]| Launch {
            args: vec![
                format!("--data-dir={}", workspace.path(&format!("etcd-{client}"))),
                format!("--listen-client-urls=http://127.0.0.1:{client}"),
                format!("--advertise-client-urls=http://127.0.0.1:{client}"),
                format!("--listen-peer-urls=http://127.0.0.1:{peer}"),
                format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer}"),
                format!("--initial-cluster=default=http://127.0.0.1:{peer}"),
                "--unsafe-no-fsync".into(),
                // Room for a snapshot. The API servers keep their own limit on an object's size.
                "--max-txn-ops=10000".into(),
                "--max-request-bytes=33554432".into(),
            ],
            probe: workspace.http.get(format!("http://127.0.0.1:{client}/health")),
        };
        let port = workspace.processes.serve("etcd", &workspace.tool("etcd"), &BTreeMap::new(), launch).await?;
        Ok(Self { url: format!("http://127.0.0.1:{port}") })
    }

    /// Leaves out the keys that expire, which are Events.
    pub async fn snapshot(&self, http: &reqwest::Client) -> Result<Snapshot> {
        let everything = BASE64_STANDARD.encode([0]);
        let request = http.post(format!("{}/v3/kv/range", self.url));
        let reply = request.json(&json!({"key": everything, "range_end": everything})).send().await?;
        let reply: Value = reply.error_for_status()?.json().await?;
        let lasting = reply["kvs"].as_array().context("etcd is empty")?.iter().filter(|pair| pair["lease"].is_null());
        let put = |pair: &Value| json!({"request_put": {"key": pair["key"], "value": pair["value"]}});
        Ok(Snapshot(json!({"success": lasting.map(put).collect::<Value>()}).to_string()))
    }

    pub async fn restore(&self, http: &reqwest::Client, snapshot: Snapshot) -> Result<()> {
        let reply = http.post(format!("{}/v3/kv/txn", self.url)).body(snapshot.0).send().await?;
        reply.error_for_status().map(drop).context("restoring etcd")
    }
}
