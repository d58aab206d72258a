//! Writes a pool's Machines where two cores cannot carry Cluster API. Each Node is ready, and drained, at once.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use e2e::{Objects, text};
use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::manifests::{self, CORE, INFRASTRUCTURE, POOL_LABEL};

const POOL_MACHINE: &str = "AzureMachinePoolMachine";
const CONCURRENCY: usize = 8;

pub struct StandIn {
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct State {
    /// The namespace and name of each Machine that is written in full.
    machines: HashSet<(String, String)>,
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Chore {
    MakeMachine,
    Drain,
    ReleaseMachine,
}

impl StandIn {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        // The API server's work on Machines would otherwise take a third of the time.
        let spec = json!({"spec": {"conversion": null, "versions": [manifests::open_version("v1beta2")]}});
        sandbox
            .kubectl(&["patch", "crd/machines.cluster.x-k8s.io", "--type=merge", "--patch", &spec.to_string()])
            .await?;
        let client = sandbox.management();
        let (state, mut task) = (Arc::<Mutex<State>>::default(), JoinSet::new());
        let shared = state.clone();
        task.spawn(async move {
            let (client, state) = (&client, &shared);
            let work = |(chore, object): (Chore, DynamicObject)| async move {
                let key = (object.namespace().unwrap_or_default(), object.name_any());
                let objects = Objects { client: client.clone(), namespace: key.0.clone() };
                let outcome = carry_out(&objects, chore, &json!(object)).await;
                let mut state = state.lock();
                match (outcome, chore) {
                    (Err(error), _) => state.failure = Some(format!("the stand-in failed on {}: {error:#}", key.1)),
                    (_, Chore::MakeMachine) => _ = state.machines.insert(key),
                    (_, Chore::ReleaseMachine) => _ = state.machines.remove(&key),
                    (_, Chore::Drain) => {}
                }
            };
            chores(client).for_each_concurrent(CONCURRENCY, work).await;
        });
        Ok(Self { state, _task: task })
    }

    pub fn machines_in(&self, namespace: &str) -> Result<usize> {
        let state = self.state.lock();
        anyhow::ensure!(state.failure.is_none(), "{}", state.failure.as_deref().unwrap_or_default());
        Ok(state.machines.iter().filter(|(own, _)| own == namespace).count())
    }
}

/// Each chore once for each object.
fn chores(client: &Client) -> impl Stream<Item = (Chore, DynamicObject)> + Send + use<> {
    use watcher::Event::{Apply, Delete, InitApply};
    let of_pool_machines = watch(client, INFRASTRUCTURE, POOL_MACHINE).map(|event| match event {
        Apply(object) | InitApply(object) if object.labels().contains_key(POOL_LABEL) => {
            Some((Chore::MakeMachine, object))
        }
        Delete(object) => Some((Chore::ReleaseMachine, object)),
        _ => None,
    });
    let of_machines = watch(client, CORE, "Machine").map(|event| match event {
        Apply(object) | InitApply(object) if object.metadata.deletion_timestamp.is_some() => {
            Some((Chore::Drain, object))
        }
        _ => None,
    });
    let mut done = HashSet::new();
    futures::stream::select(of_pool_machines, of_machines).filter_map(move |chore| {
        std::future::ready(chore.filter(|(chore, object)| done.insert((*chore, object.uid()))))
    })
}

/// It reads ahead without limit, since the API server ends a watch that is read slowly.
fn watch(client: &Client, api_version: &str, kind: &str) -> impl Stream<Item = watcher::Event<DynamicObject>> + use<> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let api = Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)));
    let (sender, receiver) = futures::channel::mpsc::unbounded();
    let events = watcher(api, watcher::Config::default()).default_backoff();
    let events = events.filter_map(|event| std::future::ready(event.ok()));
    let slim = |event: watcher::Event<DynamicObject>| {
        event.modify(|object| {
            object.managed_fields_mut().clear();
            object.data["status"] = Value::Null;
        })
    };
    let mut reader = JoinSet::new();
    reader.spawn(events.map(slim).map(Ok).forward(sender));
    receiver.inspect(move |_| _ = &reader)
}

async fn carry_out(objects: &Objects, chore: Chore, object: &Value) -> Result<()> {
    let name = text(&object["metadata"]["name"]);
    match chore {
        Chore::MakeMachine => {
            let machine = objects.ensure(&manifests::machine(object)).await?;
            let mut owners = e2e::items(&object["metadata"]["ownerReferences"]).to_vec();
            owners.push(manifests::reference_to(&machine, true));
            objects.patch(POOL_MACHINE, name, json!({"metadata": {"ownerReferences": owners}})).await
        }
        Chore::Drain => {
            objects.patch("Machine", name, json!({"status": manifests::machine_status(name, true)})).await?;
            objects.delete(POOL_MACHINE, name).await
        }
        Chore::ReleaseMachine => objects.patch("Machine", name, json!({"metadata": {"finalizers": null}})).await,
    }
}
