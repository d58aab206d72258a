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

pub async fn validate_bootstrap_data(cluster: &Cluster<'_>) -> Result<()> {
    let configs = cloud_configs(cluster).await?;
    assert!(configs.len() >= 2, "a control plane and a pool have {} bootstrap Secrets", configs.len());
    for config in configs {
        let configuration = configuration(&config);
        let args = ["config", "validate", "--config=/dev/stdin"];
        anyhow::Context::context(cluster.sandbox.run("kubeadm", &args, &configuration, &[]).await, configuration)?;
    }
    Ok(())
}
