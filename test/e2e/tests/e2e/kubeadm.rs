//! Holds bootstrap data to the real kubeadm.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// The cloud-config of each of the cluster's bootstrap Secrets.
pub async fn cloud_configs(cluster: &Cluster<'_>) -> Result<Vec<Value>> {
    let secrets = cluster.objects.list("Secret", &format!("cluster.x-k8s.io/cluster-name={}", cluster.name)).await?;
    let parse = |secret: &Value| {
        let data = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["value"]))?)?;
        Ok(serde_saphyr::from_str(&data)?)
    };
    secrets.iter().filter(|secret| secret["data"]["format"].is_string()).map(parse).collect()
}

/// The kubeadm configuration in a cloud-config, as cloud-init would write it on a VM named `node`.
pub fn configuration(cloud_config: &Value) -> String {
    let is_kubeadms =
        |file: &&Value| text(&file["path"]).contains("/kubeadm") && text(&file["path"]).ends_with(".yaml");
    let content = text(&items(&cloud_config["write_files"]).iter().find(is_kubeadms).unwrap()["content"]);
    ["{{ ds.meta_data.local_hostname }}", r#"{{ ds.meta_data["local_hostname"] }}"#]
        .iter()
        .fold(content.to_owned(), |content, variable| content.replace(variable, "node"))
}

/// Applies the clusters, and lets no VM boot until each has its data for `kubeadm init`. They share one workload API
/// server, so after the first boot Cluster API would take all for initialized, and give their first nodes join data.
pub async fn apply_together(clusters: &[(&Cluster<'_>, &Manifests)]) -> Result<()> {
    let azure = clusters[0].0.sandbox.armsim();
    let hold = azure.add_fault(Fault::hold("PUT", "/virtualMachines/"));
    futures::future::try_join_all(clusters.iter().map(|(cluster, manifests)| cluster.apply(manifests))).await?;
    for (cluster, _) in clusters {
        cluster.until("the init data is written", async || Ok(!cloud_configs(cluster).await?.is_empty())).await?;
    }
    azure.clear_fault(hold);
    Ok(())
}

pub async fn validate_bootstrap_data(cluster: &Cluster<'_>) -> Result<()> {
    let pools = cluster.objects.list("MachinePool", &format!("cluster.x-k8s.io/cluster-name={}", cluster.name)).await?;
    cluster.until("each pool has its data", async || Ok(cloud_configs(cluster).await?.len() > pools.len())).await?;
    let configurations: Vec<String> = with_control_plane_join(cluster).await?.iter().map(configuration).collect();
    let has = |part: &str| configurations.iter().filter(|it| it.contains(part)).count();
    assert_eq!((has("kind: InitConfiguration"), has("\ncontrolPlane:")), (1, 1), "{configurations:?}");
    assert_eq!(has("kind: JoinConfiguration"), pools.len() + 1, "{configurations:?}");
    let args = ["config", "validate", "--config=/dev/stdin"];
    let validate = async |configuration: &str| cluster.sandbox.run("kubeadm", &args, configuration, &[]).await;
    for configuration in &configurations {
        anyhow::Context::context(validate(configuration).await, configuration.clone())?;
    }
    assert!(validate(&configurations[0].replace("nodeRegistration", "mistyped")).await.is_err());
    Ok(())
}

/// The [`cloud_configs`], with that of a second control-plane node. The sandbox's control plane cannot grow, for lack of
/// etcd, so we make that node's config and Machine as the control plane would. The Machine gets no VM.
async fn with_control_plane_join(cluster: &Cluster<'_>) -> Result<Vec<Value>> {
    let (objects, name) = (&cluster.objects, format!("{}-joins", cluster.name));
    let owner = objects.get("Cluster", &cluster.name).await?;
    let control_plane = objects.get("KubeadmControlPlane", text(&owner["spec"]["controlPlaneRef"]["name"])).await?;
    let mut spec = control_plane["spec"]["kubeadmConfigSpec"].clone();
    spec.as_object_mut().unwrap().remove("initConfiguration");
    let version = "bootstrap.cluster.x-k8s.io/v1beta2";
    objects
        .create(&json!({"apiVersion": version, "kind": "KubeadmConfig", "metadata": {"name": name}, "spec": spec}))
        .await?;
    objects
        .create(&json!({
            "apiVersion": owner["apiVersion"],
            "kind": "Machine",
            "metadata": {
                "name": name,
                "labels": {"cluster.x-k8s.io/control-plane": ""},
                // The control plane would adopt a Machine that has no controller.
                "ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": "Cluster", "name": cluster.name,
                    "uid": owner["metadata"]["uid"], "controller": true}],
            },
            "spec": {
                "clusterName": cluster.name,
                "version": control_plane["spec"]["version"],
                "bootstrap": {"configRef": {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": name}},
                "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AzureMachine", "name": name},
            },
        }))
        .await?;
    cluster.until("the join data is written", async || Ok(!objects.get("Secret", &name).await?.is_null())).await?;
    let configs = cloud_configs(cluster).await?;
    objects.delete("Machine", &name).await?;
    Ok(configs)
}
