//! All of the Go provider's self-managed flavors, unchanged and side by side.

use std::collections::BTreeSet;
use std::path::Path;

use e2e::Objects;

use crate::support::*;

/// What the sandbox has in place of the recordings' subscription, tenant and client IDs.
const RECORDED_IDS: [(&str, &str); 4] = [
    ("11111111-1111-1111-1111-111111111111", sandbox::SUBSCRIPTION_ID),
    ("22222222-2222-2222-2222-222222222222", sandbox::IDENTITY_CLIENT_ID),
    ("33333333-3333-3333-3333-333333333333", sandbox::TENANT_ID),
    ("44444444-4444-4444-4444-444444444444", sandbox::IDENTITY_CLIENT_ID),
];
/// More at once would leave each too small a share of a small machine to be ready in time.
const CLUSTERS_AT_ONCE: usize = 6;
const RKE2: &str = "cluster-template-clusterclass-rke2.yaml";

/// One cluster of unpatched flavors, with what the Go provider made of it.
struct Case {
    name: String,
    recorded: Value,
    manifests: Manifests,
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kubeadm_flavor_gets_the_go_providers_network_and_ready_workers_and_leaves_nothing() -> Result<()> {
    let Some(data) = conformance_data("the Go provider's flavors") else { return Ok(()) };
    let sandbox = start().await?;
    let before = sandbox.armsim().resources();
    let cases = cases(&sandbox, &data).await?;
    let flavors: BTreeSet<&str> =
        cases.iter().flat_map(|case| items(&case.recorded["flavors"])).map(text).chain([RKE2]).collect();
    assert_eq!(flavors.len(), std::fs::read_dir(data.join("capz/flavors"))?.count());
    // RKE2's kinds are not installed, and Cluster API refuses its ClusterClass, which declares none of its variables.
    let mut rke2 = generate(&sandbox, &data, RKE2, "rke2").await?;
    rke2.0.retain(|object| text(&object["kind"]).starts_with("Azure"));
    create(&sandbox, rke2.to_json()).await?;

    let all = Objects { client: sandbox.management(), namespace: "default".to_owned() };
    for batch in cases.chunks(CLUSTERS_AT_ONCE) {
        create(&sandbox, batch.iter().map(|case| case.manifests.to_json()).collect()).await?;
        for case in batch {
            let (cluster, machines) =
                (Cluster::new(&sandbox, "default", &case.name), case.manifests.0.iter().map(replicas).sum());
            assert!(machines >= 2, "{} has no workers", case.name);
            cluster
                .until(&format!("{} has {machines} ready Nodes", case.name), async || {
                    is_ready(&cluster, machines).await
                })
                .await?;
            assert_eq!(network_differences(&cluster, &case.recorded).await?, Vec::<String>::new());
            all.delete("Cluster", &case.name).await?;
        }
        for case in batch {
            let cluster = Cluster::new(&sandbox, "default", &case.name);
            cluster
                .until(&format!("{} is gone", case.name), async || Ok(all.get("Cluster", &case.name).await?.is_null()))
                .await?;
        }
        assert_eq!(sandbox.armsim().resources(), before);
    }
    for kind in ["AzureCluster", "AzureMachine", "AzureMachinePool", "AzureMachinePoolMachine"] {
        assert_eq!(all.list(kind, "").await?, Vec::<Value>::new());
    }
    Ok(())
}

async fn cases(sandbox: &Sandbox, data: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for file in std::fs::read_dir(data.join("capz/observed"))? {
        let recorded = std::fs::read_to_string(file?.path())?;
        let recorded = RECORDED_IDS.iter().fold(recorded, |json, (theirs, ours)| json.replace(theirs, ours));
        let recorded: Value = serde_json::from_str(&recorded)?;
        if recorded["patches"] != json!({}) {
            continue;
        }
        let (name, mut manifests) = (text(&recorded["clusterName"]).to_owned(), Manifests(Vec::new()));
        for flavor in items(&recorded["flavors"]) {
            manifests.0.extend(generate(sandbox, data, text(flavor), &name).await?.0);
        }
        cases.push(Case { name, recorded, manifests });
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(cases)
}

async fn create(sandbox: &Sandbox, objects: String) -> Result<()> {
    sandbox.run("kubectl", &["create", "--validate=strict", "--filename=-"], &objects, &[]).await.map(drop)
}

async fn generate(sandbox: &Sandbox, data: &Path, flavor: &str, name: &str) -> Result<Manifests> {
    let path = data.join("capz/flavors").join(flavor);
    let variables = [
        ("CLUSTER_NAME", name),
        ("CLUSTER_IDENTITY_NAME", name),
        ("CLUSTER_CLASS_NAME", name),
        ("WORKER_MACHINE_COUNT", "1"),
        ("APISERVER_LB_DNS_SUFFIX", "abc123"),
        ("AZURE_EXTENDEDLOCATION_NAME", "microsoftvancouver1"),
    ];
    Manifests::parse(&sandbox.clusterctl(&["generate", "yaml", "--from", path.to_str().unwrap()], &variables).await?)
}

/// How many Machines an object asks for.
fn replicas(object: &Value) -> usize {
    let (spec, topology) = (&object["spec"], &object["spec"]["topology"]);
    let holders =
        [spec, &topology["controlPlane"]].into_iter().chain(items(&topology["workers"]["machineDeployments"]));
    holders.filter_map(|holder| holder["replicas"].as_u64()).sum::<u64>() as usize
}

async fn azure_cluster(cluster: &Cluster<'_>) -> Result<Value> {
    let labels = format!("cluster.x-k8s.io/cluster-name={}", cluster.name);
    Ok(cluster.objects.list("AzureCluster", &labels).await?.pop().unwrap_or_default())
}

async fn is_ready(cluster: &Cluster<'_>, count: usize) -> Result<bool> {
    let machines = cluster.objects.list("Machine", &format!("cluster.x-k8s.io/cluster-name={}", cluster.name)).await?;
    let has_ready_node = |machine: &Value| condition(machine, "NodeReady")["status"] == "True";
    if machines.len() != count || !machines.iter().all(has_ready_node) {
        return Ok(false);
    }
    let azure_cluster = azure_cluster(cluster).await?;
    Ok(["Ready", "SpecAccepted"].iter().all(|type_| condition(&azure_cluster, type_)["status"] == "True"))
}

/// Compares the first write of each of the cluster's own resources, and the templates' and pools' Secrets.
async fn network_differences(cluster: &Cluster<'_>, recorded: &Value) -> Result<Vec<String>> {
    let (ours, theirs) = (azure_cluster(cluster).await?, &recorded["objects"][0]);
    let label =
        |object: &Value| text(&object["spec"]["controlPlaneEndpoint"]["host"]).split('.').next().unwrap().to_owned();
    // A derived DNS label hashes the subscription, and a ClusterClass gives the AzureCluster random letters.
    let recorded = recorded.to_string().replace(&label(theirs), &label(&ours)).replace(name(theirs), name(&ours));
    let recorded: Value = serde_json::from_str(&recorded)?;
    let stored = &recorded["objects"][0]["spec"];
    let group =
        format!("/subscriptions/{}/resourceGroups/{}", sandbox::SUBSCRIPTION_ID, text(&stored["resourceGroup"]));
    let is_clusters = |id: &str| {
        let of_machines = ["/Microsoft.Compute/", "/networkInterfaces/", "/inboundNatRules/", "/roleAssignments/"];
        format!("{id}/").starts_with(&format!("{group}/")) && !of_machines.iter().any(|part| id.contains(part))
    };
    let direct = recorded["arm"].as_object().unwrap().iter().map(|(id, request)| (id.clone(), request["body"].clone()));
    let expected: Vec<(String, Value)> = direct
        .chain(items(&recorded["aso"]).iter().map(|entry| as_arm(&group, entry)))
        .filter(|(id, _)| is_clusters(id))
        .collect();

    let mut sent = cluster.sandbox.armsim().writes();
    sent.retain(|write| is_clusters(&write.path) && write.status < 300);
    let mut differences =
        missing(&stored["controlPlaneEndpoint"], &ours["spec"]["controlPlaneEndpoint"], &cluster.name);
    for (id, body) in &expected {
        let first = sent.iter().position(|write| write.path == *id).map(|at| sent.remove(at).body).unwrap_or_default();
        differences.extend([missing(body, &first, id), missing(&first, body, id)].concat());
    }
    differences.retain(|line| !line.contains("/tags/capvmss-owner: "));
    differences.extend(sent.iter().map(|write| format!("only we sent {} {}", write.method, write.path)));

    let mut secrets = 0;
    for (secret, expected) in recorded["azureJson"].as_object().unwrap() {
        // The others are named after Machines, or after templates that a ClusterClass cloned.
        let found = azure_json(cluster, secret.trim_end_matches("-azure-json")).await?;
        secrets += usize::from(!found.is_null());
        if !found.is_null() && found != *expected {
            differences.push(format!("{secret}: expected {expected}, found {found}"));
        }
    }
    assert!(secrets >= 2 || cluster.name == "topology", "{} has {secrets} Secrets", cluster.name);
    Ok(differences)
}

/// The ID and the request body for what the Go provider asks of Azure Service Operator.
fn as_arm(group: &str, entry: &Value) -> (String, Value) {
    let mut properties = with_ids(&entry["spec"]);
    let mut take = |member: &str| properties.as_object_mut().unwrap().remove(member).unwrap_or_default();
    let (name, owner, network) = (take("azureName"), take("owner"), format!("{group}/providers/Microsoft.Network"));
    let mut body: Value =
        ["location", "extendedLocation", "tags", "sku"].into_iter().map(|member| (member, take(member))).collect();
    let id = match text(&entry["kind"]) {
        "ResourceGroup" => group.to_owned(),
        "VirtualNetwork" => format!("{network}/virtualNetworks/{}", text(&name)),
        "VirtualNetworksSubnet" => {
            format!("{network}/virtualNetworks/{}/subnets/{}", text(&owner["name"]), text(&name))
        }
        "NatGateway" => format!("{network}/natGateways/{}", text(&name)),
        _ => format!("{network}/bastionHosts/{}", text(&name)),
    };
    // We differ on purpose: a single range is sent in one form only.
    if properties["addressPrefix"].is_string() {
        properties["addressPrefixes"] = Value::Null;
    }
    for configuration in properties.get_mut("ipConfigurations").and_then(Value::as_array_mut).into_iter().flatten() {
        let name = configuration["name"].take();
        *configuration = json!({"name": name, "properties": configuration});
    }
    body["properties"] = properties;
    (id, body)
}

fn with_ids(value: &Value) -> Value {
    match value {
        Value::Object(_) if value["reference"].is_object() => json!({"id": value["reference"]["armId"]}),
        Value::Object(members) => members.iter().map(|(name, member)| (name, with_ids(member))).collect(),
        Value::Array(list) => list.iter().map(with_ids).collect(),
        other => other.clone(),
    }
}
