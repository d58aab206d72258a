//! Random histories of what people do to a cluster that has a neighbour, ending in its deletion in any order.

use armsim::PowerState;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::*;

const WORKERS: usize = 2;
const ACTS: usize = 5;
const RESTORED_KINDS: [&str; 4] = ["AzureCluster", "AzureMachine", "AzureMachineTemplate", "AzureMachinePool"];
const PAUSED_KINDS: [&str; 9] = [
    "Cluster",
    "MachinePool",
    "Machine",
    "KubeadmConfig",
    "KubeadmControlPlane",
    "AzureCluster",
    "AzureMachine",
    "AzureMachinePool",
    "AzureMachinePoolMachine",
];

#[derive(Clone, Copy, Debug)]
enum Act {
    Replace,
    /// Over the objects that are there, from a backup that is as old as the cluster.
    RestoreInPlace,
    /// The objects are lost, and made anew from that backup, with its records and without any status.
    Recreate,
    RestoreElsewhere,
    /// An object of this kind is paused while the pool is edited.
    Pause(&'static str),
    Roll,
    StopOne,
    StopAll,
    DeleteVm,
    /// Tags are added, and a scale set is given another size.
    EditInPortal,
    /// The control plane's VM is stopped, and the NAT gateway taken off its subnet and deleted.
    DisturbCluster,
    AddOwnResource,
    WrongAnswer,
}

#[tokio::test(flavor = "multi_thread")]
async fn people_destroy_and_leak_nothing() -> Result<()> {
    play(0).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by `make soak`"]
async fn soak_people_in_many_histories() -> Result<()> {
    use futures::{StreamExt, TryStreamExt};
    let seeds = std::env::var("SEED").map_or(1..25, |seed| seed.parse().map(|it| it..it + 1).unwrap());
    futures::stream::iter(seeds).map(play).buffer_unordered(3).try_collect().await
}

struct History<'a> {
    cluster: Cluster<'a>,
    manifests: Manifests,
    backup: Manifests,
    edits: usize,
    /// What people have made themselves.
    theirs: Vec<String>,
}

async fn play(seed: u64) -> Result<()> {
    use Act::*;
    let rng = &mut SmallRng::seed_from_u64(seed);
    let paused = PAUSED_KINDS;
    let mut acts = vec![Replace, RestoreInPlace, RestoreElsewhere, Roll, StopOne, StopAll, DeleteVm, EditInPortal];
    acts.extend([Recreate, DisturbCluster, AddOwnResource, WrongAnswer]);
    acts.extend([Pause(paused.choose(rng).unwrap()), Pause(paused.choose(rng).unwrap())]);
    acts.shuffle(rng);
    acts.truncate(ACTS);
    let (flavor, shares_network) = (trio::POOLS[seed as usize % 3].1, seed % 2 == 1);
    let story = format!("seed {seed}: flavor {flavor:?}, shared network {shares_network}, {acts:?}");
    anyhow::Context::context(live(flavor, shares_network, &acts, rng).await, story.clone())?;
    println!("{story}");
    Ok(())
}

async fn live(flavor: &str, shares_network: bool, acts: &[Act], rng: &mut SmallRng) -> Result<()> {
    let sandbox = Sandbox::borrow(impatient()).await?;
    let before = resource_ids(&sandbox);
    let (cluster, neighbour) = (Cluster::new(&sandbox, "default", "test"), Cluster::new(&sandbox, "default", "other"));
    let mut manifests = with_password(cluster.flavor(flavor, WORKERS).await?);
    manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"sshPublicKey": null}}}));
    cluster.apply(&manifests).await?;
    cluster.reason("AzureCluster", "test", "Ready", "Ready").await?;
    let mut others = neighbour.manifests(1).await?;
    let network = json!({"vnet": {"name": "test-vnet", "resourceGroup": "test"}, "subnets": guest_subnets("other")});
    let spec = if shares_network { json!({"networkSpec": network}) } else { json!({"resourceGroup": "test"}) };
    others.edit("AzureCluster", &json!({"spec": spec}));
    neighbour.apply(&others).await?;
    neighbour.settled(1).await?;
    cluster.settled(WORKERS).await?;
    all_ready(&neighbour).await?;

    let (first, backup) = (sandbox.armsim().writes().len(), back_up(&cluster, &RESTORED_KINDS).await?);
    let mut history = History { cluster, manifests, backup, edits: 0, theirs: Vec::new() };
    for act in acts {
        history.cluster.run_pods().await?;
        anyhow::Context::context(history.act(*act, rng).await, format!("{act:?}"))?;
        restart(&sandbox).await?;
        listings(&history.cluster, 2).await?;
        history.cluster.settled(WORKERS).await?;
    }
    let History { cluster, mut manifests, edits, theirs, .. } = history;
    if acts.iter().any(|act| matches!(act, Act::EditInPortal)) {
        let tags = [cluster.scale_set(), cluster.resource("/test-vnet")].map(|it| it["tags"]["cost-centre"].clone());
        anyhow::ensure!(tags == ["7", "7"], "a person's tag was removed: {tags:?}");
    }
    let lost = acts.iter().filter(|act| matches!(act, Act::StopOne | Act::DeleteVm)).count();
    let deleted = cluster.events(VmEventKind::Deleted).len();
    let causes = events(&cluster, "Replacing").await?;
    anyhow::ensure!(deleted <= lost + WORKERS * edits, "{deleted} VMs were deleted: {causes:#?}");
    let (most, fewest) = extremes(&cluster, WORKERS);
    anyhow::ensure!(most <= WORKERS + 1 && fewest >= WORKERS - lost.min(1), "between {fewest} and {most} instances");

    cluster.expect_no_drains().await?;
    // What Cluster API and the provider have made is deleted too.
    for kind in ["AzureMachine", "AzureMachinePoolMachine", "Machine"] {
        manifests.0.extend(back_up(&cluster, &[kind]).await?.0.choose(rng).cloned());
    }
    manifests.0.shuffle(rng);
    let delete = ["delete", "--wait=false", "--ignore-not-found", "--filename=-"];
    for object in &manifests.0 {
        sandbox.run("kubectl", &delete, &object.to_string(), &[]).await?;
    }
    match shares_network {
        true => assert_mentions(&cluster.reason("AzureCluster", "test", "Ready", "NetworkInUse").await?, &["other"]),
        false => cluster.gone().await?,
    }
    neighbour.settled(1).await?;
    let mut foreign = writes_since(&sandbox, first);
    foreign.retain(|write| write.contains("other"));

    neighbour.delete().await?;
    cluster.gone().await?;
    foreign.extend(writes_since(&sandbox, first).into_iter().filter(|it| theirs.iter().any(|id| it.ends_with(id))));
    anyhow::ensure!(foreign.is_empty(), "another owner's resources were written: {foreign:?}");
    // An empty group costs nothing.
    let mut leaked = resource_ids(&sandbox);
    leaked.retain(|id| !before.contains(id) && *id != group_id("test"));
    anyhow::ensure!(leaked == theirs, "these are left: {leaked:?}");
    Ok(())
}

impl History<'_> {
    async fn act(&mut self, act: Act, rng: &mut SmallRng) -> Result<()> {
        let (cluster, sandbox) = (&self.cluster, self.cluster.sandbox);
        let (azure, ids) = (sandbox.armsim(), provider_ids(cluster).await?);
        let one = ids.choose(rng).unwrap();
        let is_replaced = async || Ok(!provider_ids(cluster).await?.contains(one));
        match act {
            Act::Replace | Act::RestoreInPlace | Act::Recreate => {
                sandbox.kill_manager();
                let source = if matches!(act, Act::Replace) { &self.manifests } else { &self.backup };
                let size = |pool: &Value| pool["spec"]["template"]["osDisk"]["diskSizeGB"].clone();
                let pool = source.0.iter().find(|it| it["kind"] == "AzureMachinePool").unwrap();
                self.edits += usize::from(size(pool) != size(&cluster.azure_pool().await?));
                if matches!(act, Act::Recreate) {
                    recreate(cluster, source).await?;
                } else if let Err(refusal) = replace(sandbox, source, &RESTORED_KINDS).await {
                    assert_mentions(&refusal.to_string(), &["remove providerIDList"]);
                    let mut corrected = source.clone();
                    corrected.edit("AzureMachinePool", &json!({"spec": {"providerIDList": null}}));
                    replace(sandbox, &corrected, &RESTORED_KINDS).await?;
                }
                cluster.forget_provider_ids().await;
            }
            Act::RestoreElsewhere => restore_elsewhere_and_delete(cluster, "restored").await?,
            Act::Pause(kind) => {
                let all = cluster.objects.list(kind, "").await?;
                let own = Vec::from_iter(all.iter().map(name).filter(|name| name.starts_with(&cluster.name)));
                let object = (*own.choose(rng).unwrap()).to_owned();
                self.pause(kind, &object, json!("")).await?;
                let stops_the_pool = ["Cluster", "MachinePool", "AzureMachinePool"].contains(&kind);
                if stops_the_pool {
                    cluster.reason("AzureMachinePool", &cluster.azure_pool, "Paused", "Paused").await?;
                }
                let first = azure.writes().len();
                self.roll().await?;
                reads(&self.cluster, "/other-workers", 5).await?;
                let writes = writes_since(sandbox, first);
                anyhow::ensure!(!stops_the_pool || writes.is_empty(), "a paused pool wrote: {writes:?}");
                self.pause(kind, &object, Value::Null).await?;
            }
            Act::Roll => self.roll().await?,
            Act::StopOne => {
                azure.set_power(one, PowerState::Deallocated)?;
                cluster.until("it is replaced", is_replaced).await?;
            }
            Act::StopAll => {
                ids.iter().try_for_each(|id| azure.set_power(id, PowerState::Deallocated))?;
                cluster.pool_reason("RepairSuspended").await?;
                listings(cluster, 7).await?;
                ids.iter().try_for_each(|id| azure.set_power(id, PowerState::Running))?;
            }
            Act::DeleteVm => {
                cluster.expect_outside_removal(one).await;
                azure.remove_vm(one)?;
                cluster.until("it is replaced", is_replaced).await?;
            }
            Act::EditInPortal => {
                for resource in [cluster.scale_set(), cluster.resource("/test-vnet")] {
                    azure.add_tag(text(&resource["id"]), "cost-centre", "7")?;
                }
                let set = cluster.scale_set();
                if set["sku"].is_object() {
                    let sku = json!({"sku": {"name": "Standard_D8s_v3", "tier": "Standard", "capacity": WORKERS}});
                    azure.outside("PATCH", &format!("{}?api-version=2024-07-01", text(&set["id"])), Some(&sku))?;
                    cluster
                        .until("the size is put back", async || Ok(cluster.scale_set()["sku"] == set["sku"]))
                        .await?;
                }
            }
            Act::DisturbCluster => disturb_cluster(cluster).await?,
            Act::AddOwnResource => self.theirs.push(make(cluster, "test", "routeTables/mine", json!({})).await?),
            Act::WrongAnswer => {
                let lie = azure.add_fault(Fault::error("GET", "/resourceGroups/", 404, "ResourceGroupNotFound", "No."));
                listings(cluster, 1).await?;
                azure.clear_fault(lie);
            }
        }
        Ok(())
    }

    async fn roll(&mut self) -> Result<()> {
        self.edits += 1;
        let spec = json!({"template": {"osDisk": {"diskSizeGB": 64 + self.edits}}});
        self.manifests.edit("AzureMachinePool", &json!({"spec": spec}));
        self.cluster.edit_pool(spec).await
    }

    /// Null ends the pause.
    async fn pause(&self, kind: &str, name: &str, value: Value) -> Result<()> {
        let patch = match kind {
            "Cluster" => json!({"spec": {"paused": !value.is_null()}}),
            _ => json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}}),
        };
        self.cluster.objects.patch(kind, name, patch).await
    }
}

/// The manager must be down, since the finalizers are taken off.
async fn recreate(cluster: &Cluster<'_>, backup: &Manifests) -> Result<()> {
    // Cluster API would act on the gap, so a restore pauses the Cluster.
    cluster.objects.patch("Cluster", &cluster.name, json!({"spec": {"paused": true}})).await?;
    for (kind, name) in [("Cluster", &cluster.name), ("MachinePool", &cluster.pool)] {
        cluster.reason(kind, name, "Paused", "Paused").await?;
    }
    let machine = name(&control_plane(cluster).await?).to_owned();
    cluster.reason("Machine", &machine, "Paused", "Paused").await?;
    for object in &backup.0 {
        let (kind, name) = (text(&object["kind"]), name(object));
        cluster.objects.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
        cluster.sandbox.kubectl(&["delete", kind, name, "--cascade=orphan"]).await?;
        cluster.objects.create(object).await?;
    }
    cluster.objects.patch("Cluster", &cluster.name, json!({"spec": {"paused": false}})).await
}

async fn disturb_cluster(cluster: &Cluster<'_>) -> Result<()> {
    let (azure, machine) = (cluster.sandbox.armsim(), name(&control_plane(cluster).await?).to_owned());
    let vm = cluster.resource(&format!("/virtualMachines/{machine}"));
    azure.set_power(text(&vm["id"]), PowerState::Deallocated)?;
    reads(cluster, &format!("/virtualMachines/{machine}"), 3).await?;
    azure.set_power(text(&vm["id"]), PowerState::Running)?;

    let mut subnet = cluster.resource("/test-vnet")["properties"]["subnets"].take();
    let subnet = subnet.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == "test-node-subnet").unwrap();
    let (id, gateway) = (text(&subnet["id"]).to_owned(), subnet["properties"]["natGateway"].take());
    cluster.sandbox.kill_manager();
    azure.outside("PUT", &format!("{id}{NETWORK_VERSION}"), Some(subnet))?;
    let is_deleted =
        async || Ok(azure.outside("DELETE", &format!("{}{NETWORK_VERSION}", text(&gateway["id"])), None).is_ok());
    cluster.until("Azure takes the gateway's deletion", is_deleted).await?;
    cluster.until("the gateway is gone", async || Ok(azure.resource(text(&gateway["id"])).is_none())).await?;
    restart(cluster.sandbox).await?;
    let is_back = async || Ok(cluster.resource("/test-vnet").to_string().contains(text(&gateway["id"])));
    cluster.until("the subnet has its gateway again", is_back).await?;
    anyhow::ensure!(
        cluster.resource(&format!("/virtualMachines/{machine}"))["properties"]["vmId"] == vm["properties"]["vmId"]
    );
    Ok(())
}
