use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, api::PostParams};
use sandbox::{Options, Sandbox};
use serde_json::json;

async fn borrow() -> (Sandbox, u32) {
    let sandbox = Sandbox::borrow(Options::default()).await.unwrap();
    let server = sandbox.process_ids()["management-apiserver"];
    (sandbox, server)
}

#[tokio::test]
async fn servers_are_lent_again_emptied_unless_what_was_installed_has_changed() {
    let maps = |sandbox: &Sandbox| Api::<ConfigMap>::default_namespaced(sandbox.management());
    let nodes = |sandbox: &Sandbox| Api::<Node>::all(sandbox.workload());
    let left = json!({"metadata": {"name": "left", "finalizers": ["example.test/never"]}});

    let (first, server) = borrow().await;
    maps(&first).create(&PostParams::default(), &serde_json::from_value(left.clone()).unwrap()).await.unwrap();
    nodes(&first).create(&PostParams::default(), &serde_json::from_value(left).unwrap()).await.unwrap();
    let manager = first.process_ids()["capvmss"];
    drop(first);

    let (second, same) = borrow().await;
    assert_eq!(same, server);
    assert_ne!(second.process_ids()["capvmss"], manager);
    assert_eq!(maps(&second).get_opt("left").await.unwrap(), None);
    assert_eq!(nodes(&second).get_opt("left").await.unwrap(), None);
    second.kubectl(&["label", "namespace", "default", "changed=true"]).await.unwrap();
    drop(second);

    assert_ne!(borrow().await.1, server);
}
