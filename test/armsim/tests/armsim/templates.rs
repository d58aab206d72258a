//! The language of deployment templates.

use serde_json::{Value, json};

use crate::{
    support::*,
    workload::{Cluster, join_data},
};

const TABLE: &str = "Microsoft.Network/routeTables";

fn table(name: &str, tags: Value, depends_on: &[&str]) -> Value {
    entry(TABLE, name, json!({"location": "eastus", "tags": tags}), depends_on)
}

fn with_parameters(body: Value, declared: Value, given: Value) -> Value {
    with(with(body, "/properties/template/parameters", declared), "/properties/parameters", given)
}

#[tokio::test]
async fn only_text_between_brackets_is_an_expression_in_keys_and_values_alike() {
    let azure = Azure::start().await;
    let tags = json!({
        "escaped": "[[a]", "open": "[a] b", "open twice": "[[a", "[[key]": "x",
        "given": "[ Parameters( 'Given' ) ]", "[parameters('default')]": "y",
    });
    let declared = json!({"given": {"type": "string"}, "default": {"type": "string", "defaultValue": "[[d]"}});
    let body = with_parameters(deploying(&[table("t", tags, &[])]), declared, json!({"given": {"value": "[[g]"}}));
    azure.put(&deployment(), body).await;
    assert_eq!(
        azure.get(&network("routeTables/t")).await.body["tags"],
        json!({"escaped": "[a]", "open": "[a] b", "open twice": "[[a", "[key]": "x", "given": "[[g]", "[d]": "y"})
    );
}

#[tokio::test]
async fn an_invalid_template_is_refused_and_leaves_no_record() {
    let azure = Azure::start().await;
    let plain = |name: &str, depends_on: &[&str]| table(name, json!({}), depends_on);
    let declared = || json!({"p": {"type": "int"}});
    for body in [
        deploying(&[table("t", json!({"a": "[user text]"}), &[])]),
        deploying(&[table("t", json!({"[user text]": "a"}), &[])]),
        deploying(&[table("t", json!({"a": "[concat('a', 'b')]"}), &[])]),
        deploying(&[table("t", json!({"a": "[parameters('absent')]"}), &[])]),
        deploying(&[plain("t", &[&subnet()])]),
        deploying(&[plain("a", &["b"]), plain("b", &[&format!("{TABLE}/a")])]),
        deploying(&[plain("t", &[]), plain("T", &[])]),
        deploying(&[plain("a/b", &[])]),
        deploying(&[json!(7)]),
        with_parameters(deploying(&[]), declared(), json!({})),
        with_parameters(deploying(&[]), declared(), json!({"p": {"value": "1"}})),
        with_parameters(deploying(&[]), json!({}), json!({"p": {"value": 1}})),
    ] {
        assert_eq!(azure.call("PUT", &deployment(), body.clone()).await.refusal(), (400, "InvalidTemplate"), "{body}");
    }
    let complete = with(deploying(&[]), "/properties/mode", json!("Complete"));
    assert_eq!(azure.call("PUT", &deployment(), complete).await.refusal(), (400, "NotSimulated"));
    assert_eq!(azure.get(&deployment()).await.status, 404);
}

#[tokio::test]
async fn secure_parameters_reach_the_resource_and_are_never_shown() {
    let (azure, cluster) = Cluster::start().await;
    let vm = with(azure.machine("nic").await, "/properties/osProfile/customData", json!("[parameters('customData')]"));
    let script = json!({"location": "[parameters('place')]", "properties": {"publisher": "p", "type": "t",
        "typeHandlerVersion": "1.0", "protectedSettings": "[parameters('settings')]"}});
    let body = with_parameters(
        deploying(&[
            entry("Microsoft.Compute/virtualMachines", "vm", vm, &[]),
            entry("Microsoft.Compute/virtualMachines/extensions", "vm/script", script, &["vm"]),
        ]),
        json!({"customData": {"type": "securestring"}, "settings": {"type": "secureObject"},
            "place": {"type": "string"}}),
        json!({"customData": {"value": join_data()}, "settings": {"value": {"a": "hush"}},
            "place": {"value": "eastus"}}),
    );
    let record = azure.put(&deployment(), body).await;
    cluster.await_ready(1).await;
    assert_eq!(
        record["properties"]["parameters"],
        json!({"customData": {"type": "SecureString"}, "settings": {"type": "SecureObject"},
            "place": {"type": "String", "value": "eastus"}})
    );
    let operations = azure.list(&format!("{}/operations", deployment())).await;
    let shown = json!([azure.sim.resources(), azure.sim.writes(), operations]).to_string();
    for secret in [join_data().as_str().unwrap(), "hush", "hunter2"] {
        assert!(!shown.contains(secret), "{secret}");
    }
    assert!(shown.contains("[parameters('customData')]"));
}
