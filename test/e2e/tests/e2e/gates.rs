//! `plan` as a gate in CI. These are steps of the tests in `commands` and `flavors`, which have a running cluster.

use armsim::PowerState;

use crate::operating::*;
use crate::support::*;

const LARGER_SIZE: &str = "Standard_D4s_v3";

pub fn save(cluster: &Cluster, manifests: &Manifests) -> Result<String> {
    let file = cluster.sandbox.dir().join("manifests.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": manifests.0}).to_string())?;
    Ok(file.display().to_string())
}

/// The exit code, and the output as one line with single spaces.
pub async fn plan(cluster: &Cluster<'_>, manifests: &Manifests, flags: &[&str]) -> Result<(i32, String)> {
    let (code, printed) =
        capvmss(cluster.sandbox, &[&["plan", "-f", &save(cluster, manifests)?], flags].concat()).await?;
    Ok((code, printed.split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// A word that starts with `!` must not be printed.
async fn expect(cluster: &Cluster<'_>, manifests: &Manifests, flags: &[&str], code: i32, words: &[&str]) -> Result<()> {
    let (actual, printed) = plan(cluster, manifests, flags).await?;
    for word in words {
        match word.strip_prefix('!') {
            Some(word) => assert!(!printed.contains(word), "{word:?} is in: {printed}"),
            None => assert_mentions(&printed, &[word]),
        }
    }
    assert_eq!(actual, code, "{printed}");
    Ok(())
}

fn keeping(manifests: &Manifests, keep: impl Fn(&Value) -> bool) -> Manifests {
    Manifests(manifests.0.iter().filter(|object| keep(object)).cloned().collect())
}

fn edited(manifests: &Manifests, kind: &str, spec: Value) -> Manifests {
    let mut manifests = manifests.clone();
    manifests.edit(kind, &json!({"spec": spec}));
    manifests
}

fn replacing(manifests: &Manifests, old: &str, new: &str) -> Result<Manifests> {
    let text = json!(manifests.0).to_string();
    assert_mentions(&text, &[old]);
    Ok(Manifests(serde_json::from_str(&text.replace(old, new))?))
}

pub async fn mistakes_in_new_objects_fail_the_plan(cluster: &Cluster<'_>, manifests: &Manifests) -> Result<()> {
    let misspelt = edited(&Manifests(extra_pool(cluster, "new", 1).into()), "MachinePool", json!({"replica": 2}));
    expect(cluster, &misspelt, &[], 1, &["unknown field \"spec.replica\""]).await?;
    let mut elsewhere = replacing(&misspelt, "\"namespace\":\"default\"", "\"namespace\":\"new\"")?;
    elsewhere.0.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}}));
    expect(cluster, &elsewhere, &[], 1, &["unknown field \"spec.replica\""]).await?;
    let newer = edited(manifests, "AzureMachinePool", json!({"template": {"vmSize": "Standard_D2s_v6"}}));
    expect(cluster, &newer, &[], 1, &["spec.template.vmSize", "the image is of generation 1"]).await?;
    let secret = replacing(manifests, "test-control-plane-azure-json", "test-controlplane-azure-json")?;
    expect(cluster, &secret, &[], 1, &["nothing would make it; did you mean test-control-plane-azure-json?"]).await
}

pub async fn a_dropped_security_rule_is_an_update_that_names_it(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    let rule = json!({"name": "office", "description": "The office", "protocol": "Tcp", "direction": "Inbound",
        "priority": 2300, "source": "192.0.2.0/24", "destinationPorts": "6443", "action": "Allow"});
    let subnets = json!([{"name": "test-controlplane-subnet", "role": "control-plane",
        "securityGroup": {"securityRules": [rule]}}, {"name": "test-node-subnet", "role": "node"}]);
    let rules = edited(all, "AzureCluster", json!({"networkSpec": {"subnets": subnets}}));
    let words = [
        "(office): (none) -> 192.0.2.0/24",
        "Azure: update PUT networkSecurityGroups/",
        "removes securityRules[",
        "!DELETE",
    ];
    expect(cluster, &rules, &[], 0, &words).await
}

pub async fn prune_shows_what_has_left_the_files(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    expect(cluster, all, &["--prune", "--all"], 0, &["No changes.", "!DELETED"]).await?;
    let no_pool = keeping(all, |object| name(object) != cluster.pool);
    expect(cluster, &no_pool, &[], 0, &["Not in these files: MachinePool default/test-workers", "add --prune"]).await?;
    let words = ["AzureMachinePool default/test-workers (DELETED)", "add 0 and remove 3", "!No changes", "!error"];
    expect(cluster, &no_pool, &["--prune"], 0, &words).await?;
    let no_config = keeping(all, |object| object["kind"] != "KubeadmConfig");
    expect(cluster, &no_config, &["--prune"], 1, &["MachinePool test-workers still refers to it"]).await?;

    let no_cluster = keeping(all, |object| object["kind"] == "AzureClusterIdentity");
    expect(cluster, &no_cluster, &["--prune"], 0, &["not pruned: Cluster default/test", "add --all"]).await?;
    expect(cluster, &no_cluster, &["--prune", "--selector=team=other"], 0, &["No changes."]).await?;
    let elsewhere = Manifests(vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}})]);
    expect(
        cluster,
        &elsewhere,
        &["--prune", "--all"],
        0,
        &["In other namespaces, and not pruned: Cluster default/test"],
    )
    .await?;
    let words = ["Cluster default/test (DELETED)", "remove 3", "Machines outside pools: 1 removed"];
    expect(cluster, &no_cluster, &["--prune", "--all"], 0, &words).await
}

pub async fn lifting_a_pause_counts_what_waits_behind_it(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    let with_pause = |paused| edited(&keeping(all, |it| it["kind"] == "Cluster"), "Cluster", json!({"paused": paused}));
    let pool = keeping(all, |it| it["kind"] == "AzureMachinePool");
    cluster.apply(&with_pause(true)).await?;
    cluster.reason("AzureMachinePool", &cluster.pool, "Paused", "Paused").await?;
    cluster.apply(&edited(&pool, "AzureMachinePool", json!({"template": {"vmSize": "Standard_D8s_v3"}}))).await?;
    expect(cluster, &with_pause(false), &[], 0, &["Pools replace 3 nodes"]).await?;
    cluster.apply(&pool).await?;
    cluster.apply(&with_pause(false)).await?;
    cluster.reason("AzureMachinePool", &cluster.pool, "Paused", "NotPaused").await.map(drop)
}

/// Leaves the cluster's VMs stopped.
pub async fn trouble_elsewhere_is_mentioned_and_fails_no_edit(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    let refused = edited(
        &Manifests(extra_pool(cluster, "refused", 0).into()),
        "AzureMachinePool",
        json!({"template": {"vmSize": "Standard_None"}}),
    );
    cluster.apply(&refused).await?;
    cluster.reason("AzureMachinePool", "refused", "Ready", "VMSizeNotFound").await?;
    let (azure, another) = (cluster.sandbox.armsim(), Manifests(extra_pool(cluster, "another", 1).into()));
    azure.set_power(text(&cluster.instances()[0]["id"]), PowerState::Stopped)?;
    let words =
        ["not counted: ", "AzureMachinePool default/test-workers", "Pools replace 0 nodes, add 1 and remove 0."];
    expect(cluster, &another, &[], 0, &words).await?;
    let tags =
        edited(&keeping(all, |it| it["kind"] == "AzureCluster"), "AzureCluster", json!({"additionalTags": {"a": "b"}}));
    expect(cluster, &tags, &[], 0, &["in place spec.additionalTags.a", "With or without these files"]).await?;
    for vm in azure.resources().iter().filter(|resource| resource["properties"]["vmId"].is_string()) {
        azure.set_power(text(&vm["id"]), PowerState::Stopped)?;
    }
    let words = [
        "With or without these files",
        "RepairSuspended",
        "Standard_None",
        "Pools replace 0 nodes, add 1 and remove 0.",
    ];
    expect(cluster, &another, &[], 0, &words).await?;
    let tagged = edited(all, "AzureMachinePool", json!({"additionalTags": {"team": "a"}}));
    expect(cluster, &tagged, &[], 0, &["in place spec.additionalTags.team", "most instances are stopped"]).await?;
    expect(cluster, &refused, &[], 1, &["Standard_None"]).await
}

pub async fn a_new_cluster_of_a_class_is_counted(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    expect(cluster, all, &[], 0, &["test-cheap-xxxxx (new, made for Cluster test)", "add 2 and remove 0"]).await
}

/// The Cluster has the pools `workers` and `cheap`, with one node each.
pub async fn edits_are_followed_through_the_class(cluster: &Cluster<'_>, all: &Manifests) -> Result<()> {
    all_ready(cluster).await?;
    expect(cluster, all, &["--prune", "--all"], 0, &["No changes."]).await?;
    let only = |kind: &str| keeping(all, |object| object["kind"] == kind);
    let with_topology = |edit: &dyn Fn(&mut Value)| {
        let mut cluster = only("Cluster");
        edit(&mut cluster.0[0]["spec"]["topology"]);
        cluster
    };
    let with_variable = |name: &str, value: &str| {
        with_topology(&|topology| {
            let mut variables = topology["variables"].as_array_mut().unwrap().iter_mut();
            variables.find(|it| it["name"] == name).unwrap()["value"] = json!(value);
        })
    };
    let with_patch = |patch: Value| {
        let mut class = only("ClusterClass");
        class.0[0]["spec"]["patches"].as_array_mut().unwrap().push(patch);
        class
    };
    let selector = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AzureMachinePoolTemplate",
        "matchResources": {"machinePoolClass": {"names": ["linux"]}}});
    let tagging = |template: &str| {
        let step =
            json!({"op": "add", "path": "/spec/template/spec/additionalTags", "valueFrom": {"template": template}});
        with_patch(json!({"name": "tags", "definitions": [{"selector": selector, "jsonPatches": [step]}]}))
    };
    let in_template = |kind: &str, spec: Value| edited(&only(kind), kind, json!({"template": {"spec": spec}}));
    let tags = tagging(
        "{pool: {{ .builtin.machinePool.topologyName | upper }}, \
        set: {{ .builtin.machinePool.infrastructureRef.name }}}",
    );
    let larger = with_variable("workerSize", LARGER_SIZE);
    let cases: [(Manifests, i32, &[&str]); 10] = [
        (
            larger.clone(),
            0,
            &["(workerSize): Standard_D2s_v3 -> Standard_D4s_v3", "replace 2 nodes", "!up to Cluster API"],
        ),
        (with_variable("workerSize", "Standard_D2s_v33"), 1, &["REFUSED spec.template.vmSize", "!0 nodes"]),
        (
            with_variable("controlPlaneSize", LARGER_SIZE),
            0,
            &["Machines outside pools: up to 1 replaced", "!0 nodes", "!keep the"],
        ),
        (
            with_topology(&|it| it["workers"]["machinePools"][0]["replicas"] = json!(3)),
            0,
            &["scales", "add 2 and remove 0"],
        ),
        (
            with_topology(&|it| _ = it["workers"]["machinePools"].as_array_mut().unwrap().pop()),
            0,
            &["(DELETED)", "remove 1"],
        ),
        (with_topology(&|it| it["version"] = json!("v1.34.4")), 0, &["replace 2 nodes", "up to 1 replaced"]),
        (
            in_template("AzureMachinePoolTemplate", json!({"template": {"osDisk": {"diskSizeGB": 80}}})),
            0,
            &["replace 2 nodes"],
        ),
        (
            in_template("KubeadmConfigTemplate", json!({"preKubeadmCommands": ["hunter2"]})),
            0,
            &["replace 2 nodes", "!hunter2"],
        ),
        (tags.clone(), 0, &["in place spec.additionalTags.pool: (none) -> CHEAP", "Pools replace 0 nodes"]),
        (tagging("{a: {{ sha256sum .location }}}"), 1, &["the function sha256sum", "is not known", "!0 nodes"]),
    ];
    for (manifests, code, words) in cases {
        expect(cluster, &manifests, &[], code, words).await?;
    }

    // Cluster API itself must then make of the class what the plan said it would.
    let both = Manifests([tags.0, larger.0].concat());
    let (_, foretold) = capvmss_json(cluster.sandbox, &["plan", "-f", &save(cluster, &both)?]).await?;
    let pool = items(&foretold["objects"]).iter().find(|it| it["name"] == cluster.azure_pool).unwrap();
    assert_eq!(items(&pool["edits"]).len(), 3, "{pool}");
    cluster.apply(&both).await?;
    let has_edits = async || {
        let live = cluster.azure_pool().await?;
        let pointer = |edit: &Value| format!("/{}", text(&edit["field"]).replace('.', "/"));
        Ok(items(&pool["edits"]).iter().all(|edit| live.pointer(&pointer(edit)) == Some(&edit["to"])))
    };
    cluster.until("the pool has the edits that were foretold", has_edits).await?;

    let with_team = |default: &str| {
        let mut class = tagging("{team: {{ .team }}}");
        let schema = json!({"openAPIV3Schema": {"type": "string", "default": default}});
        let variables = class.0[0]["spec"]["variables"].as_array_mut().unwrap();
        variables.push(json!({"name": "team", "required": false, "schema": schema}));
        Manifests([class.0, with_variable("workerSize", LARGER_SIZE).0].concat())
    };
    let mut stated = with_team("a");
    stated.0[1]["spec"]["topology"]["variables"].as_array_mut().unwrap().push(json!({"name": "team", "value": "c"}));
    expect(cluster, &stated, &[], 0, &["until ClusterClass vmss has been applied", "additionalTags.team: (none) -> c"])
        .await?;
    // The Cluster gets the default only if it is applied after Cluster API has read the class.
    let has_default = async || {
        cluster.apply(&with_team("a")).await?;
        Ok(cluster.azure_pool().await?["spec"]["additionalTags"]["team"] == "a")
    };
    cluster.until("the pool has the variable's default", has_default).await?;
    expect(cluster, &with_team("b"), &[], 0, &["additionalTags.team: a -> b"]).await
}
