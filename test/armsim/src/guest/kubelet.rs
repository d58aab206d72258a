//! Plays kubeadm and the kubelet of every running VM against one workload API server.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{BootData, Guest};
use crate::{
    journal::{NodeState, VmEvent, VmEventKind},
    json::Json,
    tls,
    world::World,
};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_POD_SYNC: u64 = 3;
const CONCURRENT_JOINS: usize = 8;
/// The API server learns of new tokens through a watch, so a first refusal is not final.
const TOKEN_PATIENCE: Duration = Duration::from_secs(1);

/// The API server that VMs join. It must accept bootstrap tokens.
#[derive(Clone)]
pub struct Workload {
    pub url: String,
    pub ca_pem: String,
    pub admin_token: String,
}

pub struct Kubelet {
    workload: Workload,
    http: reqwest::Client,
}

enum Join {
    Done,
    Refused(&'static str),
}

/// What became of each running VM, by `vmId`.
#[derive(Default)]
struct Progress {
    first_tried: HashMap<String, Instant>,
    refused: HashSet<String>,
    joined: HashMap<String, Guest>,
    /// VMs that have joined before, and so need no token when they start again.
    enrolled: HashSet<String>,
    /// Nodes whose VM has stopped.
    silent_nodes: HashSet<String>,
}

impl Kubelet {
    pub fn new(workload: Workload) -> Result<Self> {
        Ok(Self { http: tls::client(&workload.ca_pem)?, workload })
    }

    /// Whatever fails in one tick is tried again in the next, as a kubelet outlasts an outage.
    pub async fn run(&self, world: &Mutex<World>) {
        let mut progress = Progress::default();
        for tick in 0_u64.. {
            tokio::time::sleep(TICK).await;
            self.silence_stopped(world, &mut progress).await;
            self.join_started(world, &mut progress).await;
            if tick % TICKS_PER_POD_SYNC == 0 && !progress.first_tried.is_empty() {
                self.sync_pods(&progress).await.ok();
            }
        }
    }

    async fn call(&self, token: &str, method: Method, path: &str, body: Option<Value>) -> Result<(StatusCode, Value)> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request = self.http.request(method, format!("{}{path}", self.workload.url)).bearer_auth(token);
        if let Some(body) = body {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let response = request.timeout(Duration::from_secs(10)).send().await?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            bail!("{path} answered {status}");
        }
        Ok((status, response.json().await?))
    }

    async fn admin(&self, method: Method, path: &str, body: Option<Value>) -> Result<(StatusCode, Value)> {
        self.call(&self.workload.admin_token, method, path, body).await
    }

    async fn join_started(&self, world: &Mutex<World>, progress: &mut Progress) {
        let is_waiting = |id: &String| !progress.joined.contains_key(id) && !progress.refused.contains(id);
        let waiting: Vec<_> = world
            .lock()
            .guests
            .running
            .iter()
            .filter(|(id, (guest, _))| is_waiting(id) && guest.has_booted())
            .map(|(_, it)| it.clone())
            .collect();
        let waiting: Vec<_> = waiting.into_iter().map(|it| (progress.enrolled.contains(&it.0.vm_id), it)).collect();
        let attempts = waiting
            .into_iter()
            .map(|(is_enrolled, (guest, data))| async move { (self.join(&guest, &data, is_enrolled).await, guest) });
        let mut attempts = stream::iter(attempts).buffer_unordered(CONCURRENT_JOINS);
        while let Some((outcome, guest)) = attempts.next().await {
            let first_tried = *progress.first_tried.entry(guest.vm_id.clone()).or_insert_with(Instant::now);
            match outcome {
                Ok(Join::Done) => {
                    if progress.enrolled.insert(guest.vm_id.clone()) {
                        world.lock().journal.vm_events.push(guest.event(VmEventKind::Joined));
                    }
                    progress.silent_nodes.remove(&guest.node_name);
                    progress.joined.insert(guest.vm_id.clone(), guest);
                }
                Ok(Join::Refused(reason)) if first_tried.elapsed() >= TOKEN_PATIENCE => {
                    let event = VmEvent { reason: Some(reason.into()), ..guest.event(VmEventKind::JoinRefused) };
                    world.lock().journal.vm_events.push(event);
                    progress.refused.insert(guest.vm_id);
                }
                _ => {}
            }
        }
    }

    async fn join(&self, guest: &Guest, data: &BootData, is_enrolled: bool) -> Result<Join> {
        let is_control_plane = match data {
            BootData::Unusable => return Ok(Join::Refused("customData holds no join token")),
            BootData::Init => {
                let configuration = format!(
                    "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {}\n",
                    guest.kubelet_version
                );
                let map =
                    json!({"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": configuration}});
                self.admin(Method::POST, "/api/v1/namespaces/kube-system/configmaps", Some(map)).await?;
                true
            }
            BootData::Join { token, is_control_plane } => {
                let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
                let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
                if !is_enrolled && !self.call(token, Method::POST, path, Some(review)).await?.0.is_success() {
                    return Ok(Join::Refused("the API server refused the join token"));
                }
                *is_control_plane
            }
        };
        let node = node(guest, is_control_plane);
        match self.admin(Method::POST, "/api/v1/nodes", Some(node.clone())).await?.0 {
            StatusCode::CREATED => Ok(Join::Done),
            StatusCode::CONFLICT if self.set_status(guest, &node["status"]).await? => Ok(Join::Done),
            StatusCode::CONFLICT => Ok(Join::Refused("another VM's Node has this name")),
            _ => Ok(Join::Refused("the API server refused the Node")),
        }
    }

    async fn find_node(&self, name: &str, provider_id: &str) -> Result<Option<Value>> {
        let (_, node) = self.admin(Method::GET, &format!("/api/v1/nodes/{name}"), None).await?;
        Ok(Some(node).filter(|node| node["spec"]["providerID"] == provider_id))
    }

    /// Returns whether the VM has a Node.
    async fn set_status(&self, guest: &Guest, status: &Value) -> Result<bool> {
        if self.find_node(&guest.node_name, &guest.provider_id).await?.is_none() {
            return Ok(false);
        }
        let path = format!("/api/v1/nodes/{}/status", guest.node_name);
        Ok(self.admin(Method::PATCH, &path, Some(json!({"status": status}))).await?.0.is_success())
    }

    async fn silence_stopped(&self, world: &Mutex<World>, progress: &mut Progress) {
        let stopped: Vec<Guest> = {
            let world = world.lock();
            progress.joined.values().filter(|it| !world.guests.running.contains_key(&it.vm_id)).cloned().collect()
        };
        for guest in stopped {
            if self.set_status(&guest, &json!({"conditions": conditions(false)})).await.is_ok() {
                progress.joined.remove(&guest.vm_id);
                progress.silent_nodes.insert(guest.node_name);
            }
        }
    }

    /// Runs the Pods bound to live Nodes and ends the evicted ones. Pods of a deleted Node are collected.
    async fn sync_pods(&self, progress: &Progress) -> Result<()> {
        let live: HashSet<&str> = progress.joined.values().map(|guest| guest.node_name.as_str()).collect();
        for pod in self.admin(Method::GET, "/api/v1/pods", None).await?.1["items"].items() {
            let (metadata, node) = (&pod["metadata"], pod["spec"]["nodeName"].text());
            let path = format!("/api/v1/namespaces/{}/pods/{}", metadata["namespace"].text(), metadata["name"].text());
            let is_over = if progress.silent_nodes.contains(node) {
                self.admin(Method::GET, &format!("/api/v1/nodes/{node}"), None).await?.0 == StatusCode::NOT_FOUND
            } else {
                live.contains(node) && metadata["deletionTimestamp"].is_string()
            };
            if is_over {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
                self.admin(Method::DELETE, &path, Some(options)).await?;
            } else if live.contains(node) && pod["status"]["phase"] == "Pending" {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                self.admin(Method::PATCH, &format!("{path}/status"), Some(json!({"status": status}))).await?;
            }
        }
        Ok(())
    }

    /// The state of the Node of the VM that an event is about.
    pub async fn inspect(&self, event: &VmEvent) -> Result<Option<NodeState>> {
        let Some(node) = self.find_node(&event.node_name, &event.provider_id).await? else { return Ok(None) };
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", event.node_name);
        // A kubelet that is off cannot end an evicted Pod, and a drain does not wait for it.
        let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
        let is_on = node["status"]["conditions"].items().iter().any(is_ready);
        let runs = |pod: &&Value| is_on || pod["metadata"]["deletionTimestamp"].is_null();
        let pods = self.admin(Method::GET, &path, None).await?.1["items"].items().iter().filter(runs).count();
        Ok(Some(NodeState { cordoned: node["spec"]["unschedulable"] == true, pods }))
    }
}

fn node(guest: &Guest, is_control_plane: bool) -> Value {
    let zone = guest.zone.as_ref().map_or("0".into(), |zone| format!("{}-{zone}", guest.location));
    let mut labels = json!({
        "kubernetes.io/hostname": guest.node_name,
        "kubernetes.io/os": guest.os,
        "node.kubernetes.io/instance-type": guest.size,
        "topology.kubernetes.io/region": guest.location,
        "topology.kubernetes.io/zone": zone,
    });
    let taint = if is_control_plane {
        labels["node-role.kubernetes.io/control-plane"] = json!("");
        labels["node.kubernetes.io/exclude-from-external-load-balancers"] = json!("");
        "node-role.kubernetes.io/control-plane"
    } else {
        "node.cluster.x-k8s.io/uninitialized"
    };
    json!({
        "metadata": {"name": guest.node_name, "labels": labels},
        "spec": {"providerID": guest.provider_id, "taints": [{"key": taint, "effect": "NoSchedule"}]},
        "status": {
            "addresses": guest.addresses,
            "conditions": conditions(true),
            "nodeInfo": {"kubeletVersion": guest.kubelet_version, "operatingSystem": guest.os,
                "systemUUID": guest.vm_id},
        },
    })
}

fn conditions(is_alive: bool) -> Value {
    let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let condition = |(kind, status, reason)| {
        let (status, reason) = if is_alive { (status, reason) } else { ("Unknown", "NodeStatusUnknown") };
        json!({"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": time, "lastTransitionTime": time})
    };
    let healthy = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    healthy.into_iter().map(condition).collect()
}
