use serde_json::{Value, json};

use crate::{
    support::*,
    workload::{Cluster, joining},
};

#[tokio::test]
async fn a_windows_set_needs_a_strong_password_and_a_short_prefix_and_then_joins() {
    let (azure, cluster) = Cluster::start().await;
    let body = |password: Value, prefix: &str| {
        let mut set = joining(scale_set(1));
        let profile = &mut set["properties"]["virtualMachineProfile"];
        profile["storageProfile"]["osDisk"]["osType"] = json!("Windows");
        profile["osProfile"]["adminPassword"] = password;
        profile["osProfile"]["computerNamePrefix"] = json!(prefix);
        set
    };
    for (password, prefix, target) in [
        (Value::Null, "win", "osProfile.adminPassword"),
        (json!("Sh0rt!"), "win", "adminPassword"),
        (json!("twoclasses22"), "win", "adminPassword"),
        (json!("Password22"), "win", "adminPassword"),
        (json!("aB3".repeat(42)), "win", "adminPassword"),
        (json!("Three-classes"), "tenletters", "computerNamePrefix"),
    ] {
        assert_eq!(azure.call("PUT", &pool(), body(password, prefix)).await.body["error"]["target"], target);
    }
    let set = azure.put(&pool(), body(json!("Three-classes"), "nineletrs")).await;
    assert!(!json!([set, azure.members().await, azure.sim.writes()]).to_string().contains("Three-classes"));
    assert_eq!(cluster.await_ready(1).await[0]["metadata"]["labels"]["kubernetes.io/os"], "windows");
}
