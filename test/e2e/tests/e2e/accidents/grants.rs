//! Defaults grant little.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_templates_open_no_ssh_and_give_workers_no_password_and_no_role_on_the_subscription() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running_with(&sandbox, 1, |all| {
        *all = with_password(all.clone());
        all.edit("AzureCluster", &json!({"spec": {"networkSpec": {"vnet": {"resourceGroup": "nets"}}}}));
    })
    .await?;
    let rules = &cluster.resource("/test-controlplane-nsg")["properties"]["securityRules"];
    assert_eq!(items(rules).iter().map(|rule| text(&rule["name"])).collect::<Vec<_>>(), ["allow_apiserver"]);
    let join_data = cluster.objects.get("Secret", &cluster.pool).await?["data"]["value"].clone();
    let join_data = String::from_utf8(BASE64_STANDARD.decode(text(&join_data))?)?;
    assert!(join_data.contains("kubeadm join") && !join_data.contains(sandbox::CLIENT_SECRET));

    cluster.edit_pool(json!({"identity": "SystemAssigned"})).await?;
    cluster.settled(1).await?;
    let ids = resource_ids(&sandbox);
    let mut scopes: Vec<&str> =
        ids.iter().filter_map(|id| Some(id.split_once("/providers/Microsoft.Authorization")?.0)).collect();
    scopes.sort_unstable();
    assert_eq!(scopes, [group_id("nets"), group_id("test")]);

    // The Go provider wrote this into the spec as its default.
    assert_eq!(events(cluster, "BroadRoleAssignment").await?, [""; 0]);
    let scope = format!("/subscriptions/{}/", sandbox::SUBSCRIPTION_ID);
    cluster.edit_pool(json!({"systemAssignedIdentityRole": {"scope": scope}})).await?;
    let is_warned = async || Ok(events(cluster, "BroadRoleAssignment").await?.concat().contains("whole subscription"));
    cluster.until("a Warning names the broad role", is_warned).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_extensions_output_is_shown_by_logs_alone() -> Result<()> {
    let sandbox = start().await?;
    let cluster = &running(&sandbox, 1).await?;
    let report = "VM has reported a failure when processing extension 'script'. Error message: \"Enable failed: \
        command terminated with exit status=3\n[stdout]\npassword=PRINTED\n[stderr]\n\"";
    let code = "VMExtensionProvisioningError";
    sandbox.armsim().add_fault(Fault::late_failure("PUT", "/test-script/extensions/script", code, report));
    let extensions = json!([{"name": "script", "publisher": "Microsoft.Azure.Extensions", "version": "2.1"}]);
    add_machine(cluster, "test-script", &json!({"vmExtensions": extensions})).await?;
    let message = cluster.reason("AzureMachine", "test-script", "Ready", code).await?;
    assert_mentions(&message, &["extension script failed with exit status 3", "capvmss logs"]);

    let has_output = async || Ok(capvmss(&sandbox, &["logs", "test-script"]).await?.1.contains("password=PRINTED"));
    cluster.until("the command shows the output", has_output).await?;
    let shown = std::fs::read_to_string(sandbox.manager_log())?
        + &sandbox.kubectl(&["get", "events,azuremachines,machines", "--output=yaml"]).await?;
    assert!(!shown.contains("PRINTED"));
    for instance in ["test-script", "test-workers-0"] {
        let printed = capvmss(&sandbox, &["logs", instance, "--tail=1"]).await?.1;
        assert!(printed.starts_with("== Boot log\n[  OK  ] Started cloud-init on test-"), "{printed}");
        assert!(!printed.contains("sig=") && !printed.contains('\0'), "{printed}");
    }
    let (code, printed) = capvmss(&sandbox, &["logs", "absent"]).await?;
    assert!(code == 2 && printed.contains("no instance absent"), "{printed}");
    Ok(())
}
