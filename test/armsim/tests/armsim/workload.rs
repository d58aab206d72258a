//! Just enough of an API server for VMs to join.

use std::{collections::BTreeMap, sync::Arc};

use armsim::{Options, Workload, tls::LoopbackCertificate};
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Default)]
struct Store {
    nodes: BTreeMap<String, Value>,
    refuses_tokens: bool,
}

#[derive(Clone, Default)]
pub struct Cluster(Arc<Mutex<Store>>);

impl Cluster {
    pub async fn start() -> (Azure, Self) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (cluster, certificate) = (Self::default(), LoopbackCertificate::generate("workload").unwrap());
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(certificate.serve(listener, Router::new().fallback(serve).with_state(cluster.clone())).unwrap());
        let workload = Workload { url, ca_pem: certificate.ca, admin_token: "admin".into() };
        (Azure::with_network(Options { workload: Some(workload), ..Options::default() }).await, cluster)
    }

    pub fn expire_tokens(&self) {
        self.0.lock().refuses_tokens = true;
    }

    pub fn ready_nodes(&self) -> Vec<Value> {
        let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
        let nodes = self.0.lock().nodes.clone().into_values();
        nodes.filter(|node| node["status"]["conditions"].as_array().unwrap().iter().any(is_ready)).collect()
    }

    pub async fn await_ready(&self, count: usize) -> Vec<Value> {
        until(|| self.ready_nodes().len() == count).await;
        self.ready_nodes()
    }
}

async fn serve(State(cluster): State<Cluster>, head: Parts, body: Bytes) -> (StatusCode, String) {
    let (mut store, body) = (cluster.0.lock(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
    let segments: Vec<&str> = head.uri.path().split('/').skip(3).collect();
    let (status, reply) = match segments.as_slice() {
        ["nodes"] => {
            let name = body["metadata"]["name"].as_str().unwrap().to_owned();
            let status = if store.nodes.contains_key(&name) { StatusCode::CONFLICT } else { StatusCode::CREATED };
            (status, store.nodes.entry(name).or_insert(body).clone())
        }
        ["nodes", name] => (StatusCode::OK, json!(store.nodes.get(*name))),
        ["nodes", name, "status"] => {
            store.nodes.get_mut(*name).unwrap()["status"] = body["status"].clone();
            (StatusCode::OK, body)
        }
        [.., "selfsubjectreviews"] if store.refuses_tokens => (StatusCode::UNAUTHORIZED, json!({})),
        _ => (StatusCode::OK, json!({})),
    };
    (status, reply.to_string())
}

/// With the line ends that cloudbase-init's data may have.
pub fn join_data() -> Value {
    json!(BASE64_STANDARD.encode("#cloud-config\r\n    token: abcdef.0123456789abcdef\r\n"))
}

pub fn joining(mut set: Value) -> Value {
    set["properties"]["virtualMachineProfile"]["osProfile"]["customData"] = join_data();
    set
}
