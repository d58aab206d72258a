//! The Go provider's own template, and its recorded output.

use std::path::Path;

use sandbox::Pace;

use crate::support::*;

const RECORDED_SUBSCRIPTION: &str = "11111111-1111-1111-1111-111111111111";
/// What only we send, and what follows from random or secret input.
const OWN_OR_RANDOM: [&str; 3] = ["/tags/capvmss-", "/tags/capz-custom-data-hash", "/keyData"];

#[tokio::test(flavor = "multi_thread")]
async fn the_go_providers_machinepool_template_lives_a_whole_life_on_cluster_apis_shipped_settings() -> Result<()> {
    let Some(data) = conformance_data("the Go provider's machinepool template") else { return Ok(()) };
    let sku_file = Some(data.join("skus/eastus-2020-08.json"));
    let sandbox = Sandbox::start(Options { pace: Pace::Shipped, sku_file, ..Options::default() }).await?;
    let before = sandbox.armsim().resources();
    let cluster = Cluster::new(&sandbox, "default", "machinepool").with_pool("machinepool-mp-0", "machinepool-mp-0");
    let template = data.join("capz/flavors/cluster-template-machinepool.yaml");
    sandbox.apply(&cluster.generate(1, &["--from", template.to_str().unwrap()], &[]).await?).await?;
    cluster.settled(1).await?;
    assert_same_as_recorded(&cluster, &data).await?;

    cluster.scale(4).await?;
    cluster.settled(4).await?;
    cluster.run_pods().await?;
    cluster.scale(2).await?;
    cluster.settled(2).await?;
    let removed = cluster.events(VmEventKind::DeleteAccepted);
    assert_eq!(
        removed.iter().map(|event| event.node.map(|node| (node.cordoned, node.pods))).collect::<Vec<_>>(),
        [Some((true, 0)); 2]
    );
    assert_eq!(cluster.workload("default").list("Pod", "").await?.len(), 2);

    cluster.delete().await?;
    assert_eq!(sandbox.armsim().resources(), before);
    let identity = cluster.objects.get("AzureClusterIdentity", "cluster-identity").await?;
    assert!(items(&identity["metadata"]["finalizers"]).is_empty());
    assert!(!std::fs::read_to_string(sandbox.manager_log())?.contains("forbidden"));
    Ok(())
}

fn differences_in_first_write(sandbox: &Sandbox, id: &str, recorded: &Value) -> Vec<String> {
    let sent = sandbox
        .armsim()
        .writes()
        .into_iter()
        .find(|write| write.path == id)
        .unwrap_or_else(|| panic!("{id} was not written"))
        .body;
    // Cluster API picks a control-plane machine's zone at random.
    let is_vm = id.contains("/virtualMachines/");
    let is_expected =
        |line: &String| OWN_OR_RANDOM.iter().any(|path| line.contains(path)) || (is_vm && line.contains("/zones/0: "));
    [missing(recorded, &sent, id), missing(&sent, recorded, id)]
        .concat()
        .into_iter()
        .filter(|line| !is_expected(line))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn flexible_spot_windows_and_identity_pools_are_written_as_the_go_provider_writes_them() -> Result<()> {
    let Some(data) = conformance_data("the Go provider's scale sets") else { return Ok(()) };
    let sandbox =
        Sandbox::start(Options { sku_file: Some(data.join("skus/eastus-2020-08.json")), ..Options::default() }).await?;
    let play = async |case: &str| -> Result<()> {
        let recorded = std::fs::read_to_string(data.join(format!("capz/observed/{case}.json")))?;
        let recorded: Value = serde_json::from_str(&recorded.replace(RECORDED_SUBSCRIPTION, sandbox::SUBSCRIPTION_ID))?;
        let (pool, set) = if case.ends_with("windows") {
            (format!("{case}-mp-win"), "win-p-win".to_owned())
        } else {
            (format!("{case}-mp-0"), format!("{case}-mp-0"))
        };
        let cluster = Cluster::new(&sandbox, "default", case).with_pool(&pool, &set);
        let template = data.join("capz/flavors").join(text(&recorded["flavors"][0]));
        let identity = [("CLUSTER_IDENTITY_NAME", case)];
        let mut manifests =
            Manifests::parse(&cluster.generate(1, &["--from", template.to_str().unwrap()], &identity).await?)?;
        recorded["patches"].as_object().into_iter().flatten().for_each(|(kind, patch)| manifests.edit(kind, patch));
        cluster.apply(&manifests).await?;
        cluster.settled(1).await?;
        let (id, request) =
            recorded["arm"].as_object().unwrap().iter().find(|(id, _)| id.ends_with(&format!("{SET}{set}"))).unwrap();
        assert_eq!(differences_in_first_write(&sandbox, id, &request["body"]), Vec::<String>::new());
        Ok(())
    };
    tokio::try_join!(play("pool-flexible"), play("pool-spot"), play("pool-identity"), play("machinepool-windows"))
        .map(drop)
}

async fn assert_same_as_recorded(cluster: &Cluster<'_>, data: &Path) -> Result<()> {
    let endpoint = cluster.objects.get("AzureCluster", "machinepool").await?["spec"]["controlPlaneEndpoint"].clone();
    let recorded = std::fs::read_to_string(data.join("capz/observed/machinepool.json"))?
        .replace(RECORDED_SUBSCRIPTION, sandbox::SUBSCRIPTION_ID)
        .replace("33333333-3333-3333-3333-333333333333", sandbox::TENANT_ID)
        .replace("22222222-2222-2222-2222-222222222222", sandbox::IDENTITY_CLIENT_ID)
        .replace("44444444-4444-4444-4444-444444444444", sandbox::IDENTITY_CLIENT_ID)
        // The label hashes the subscription; the API's tests check it against the recorded one.
        .replace("machinepool-c11198d3", text(&endpoint["host"]).split('.').next().unwrap())
        .replace("machinepool-control-plane-qjsrs", name(&control_plane(cluster).await?));
    let recorded: Value = serde_json::from_str(&recorded)?;

    let mut differences = Vec::new();
    for (id, request) in recorded["arm"].as_object().unwrap() {
        differences.extend(differences_in_first_write(cluster.sandbox, id, &request["body"]));
    }
    for entry in items(&recorded["aso"]) {
        let spec = &entry["spec"];
        let ours = cluster.resource(&format!("/{}", text(&spec["azureName"])));
        let reference = |value: &Value| value["reference"]["armId"].as_str().map(|id| json!({"id": id}));
        let expected = json!({
            "location": spec["location"], "tags": spec["tags"], "sku": spec["sku"],
            "properties": {
                "addressSpace": spec["addressSpace"],
                "addressPrefix": spec["addressPrefix"],
                "natGateway": reference(&spec["natGateway"]),
                "routeTable": reference(&spec["routeTable"]),
                "networkSecurityGroup": reference(&spec["networkSecurityGroup"]),
                "publicIpAddresses": items(&spec["publicIpAddresses"]).iter().map(reference).collect::<Vec<_>>(),
            },
        });
        differences.extend(missing(&expected, &ours, text(&spec["azureName"])));
    }
    assert_eq!(differences, Vec::<String>::new());
    assert_eq!(
        cluster.sandbox.armsim().writes().len(),
        recorded["arm"].as_object().unwrap().len() + items(&recorded["aso"]).len()
    );
    for (secret, expected) in recorded["azureJson"].as_object().unwrap() {
        assert_eq!(&azure_json(cluster, secret.trim_end_matches("-azure-json")).await?, expected);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_crds_accept_every_flavor_and_every_object_that_the_go_provider_stored() -> Result<()> {
    let Some(data) = conformance_data("the Go provider's flavors and objects") else { return Ok(()) };
    let sandbox = start().await?;
    let cluster = Cluster::new(&sandbox, "default", "flavor");
    let mut objects = Vec::new();
    for file in std::fs::read_dir(data.join("capz/flavors"))? {
        let path = file?.path();
        let variables = [("CLUSTER_NAME", "flavor"), ("NAMESPACE", "default")];
        let yaml = sandbox.clusterctl(&["generate", "yaml", "--from", path.to_str().unwrap()], &variables).await?;
        objects
            .extend(Manifests::parse(&yaml)?.0.into_iter().filter(|object| text(&object["kind"]).starts_with("Azure")));
    }
    let from_flavors = objects.len();
    for file in std::fs::read_dir(data.join("capz/observed"))? {
        objects
            .extend(items(&serde_json::from_slice::<Value>(&std::fs::read(file?.path())?)?["objects"]).iter().cloned());
    }
    objects.iter_mut().for_each(|object| e2e::merge(object, &json!({"status": null})));
    assert!(from_flavors > 60 && objects.len() > from_flavors + 60);
    let args = ["create", "--dry-run=server", "--validate=strict", "--filename=-"];
    let output = cluster.sandbox.run("kubectl", &args, &Manifests(objects.clone()).to_json(), &[]).await?;
    assert_eq!(output.lines().count(), objects.len());
    Ok(())
}
