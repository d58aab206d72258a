use std::time::Duration;

use sandbox::Fate;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_settled_cluster_makes_no_writes_whatever_the_case_and_order_of_replies() -> Result<()> {
    let sandbox =
        Sandbox::borrow(Options { proxy: true, bootstrap_token_ttl: Some(Duration::from_secs(20)), ..restless() })
            .await?;
    let azure = sandbox.armsim();
    azure.configure(|settings| (settings.upper_case_groups, settings.shuffle_lists) = (true, true));
    azure.configure(|settings| settings.policy_extensions = vec!["Monitoring".into()]);
    let cluster = Cluster::new(&sandbox, "default", "test");
    let mut manifests = cluster.manifests(4).await?;
    manifests.edit("AzureCluster", &json!({"spec": {"resourceGroup": "Team-Mixed_Case"}}));
    manifests
        .edit("AzureMachinePool", &json!({"spec": {"template": {"sshPublicKey": "", "vmSize": "standard_d2S_V3"}}}));
    cluster.apply(&manifests).await?;
    cluster.settled(4).await?;

    assert_mentions(text(&cluster.scale_set()["id"]), &["TEAM-MIXED_CASE"]);
    let nodes = cluster.workload("").list("Node", "").await?;
    for machine in cluster.objects.list("Machine", "").await? {
        let node = nodes.iter().find(|node| node["spec"]["providerID"] == machine["spec"]["providerID"]).unwrap();
        assert_eq!(machine["status"]["nodeRef"]["name"], name(node));
        assert_mentions(text(&machine["spec"]["providerID"]), &["/resourceGroups/team-mixed_case/"]);
    }

    azure.set_updating(text(&cluster.instances()[0]["id"]))?;
    listings(&cluster, 2).await?;
    let (azure_writes, kubernetes_writes) = (azure.writes().len(), sandbox.proxy()?.writes().len());
    cluster.apply(&manifests).await?;
    let join_data = async || cluster.objects.get("Secret", &cluster.pool).await.map(|secret| secret["data"].clone());
    let first = join_data().await?;
    cluster.until("the join token is rotated", async || Ok(join_data().await? != first)).await?;
    sandbox.restart_manager(&["--sync-period=1s"]).await?;
    listings(&cluster, 3).await?;
    reads(&cluster, "/test-public-lb", 3).await?;
    reads(&cluster, "-nic", 3).await?;
    assert_eq!(azure.writes().len(), azure_writes);
    let later = &sandbox.proxy()?.writes()[kubernetes_writes..];
    assert!(later.is_empty(), "{later:#?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kubernetes_event_costs_no_azure_call_and_a_write_that_cannot_be_made_says_why() -> Result<()> {
    let sandbox = Sandbox::borrow(Options { proxy: true, ..Options::default() }).await?;
    let cluster = running(&sandbox, 2).await?;
    let calls = sandbox.armsim().requests().len();

    let machine = control_plane(&cluster).await?;
    for (kind, name) in
        [("AzureCluster", "test"), ("AzureMachine", name(&machine)), ("AzureMachinePool", &cluster.pool)]
    {
        cluster.objects.patch_status(kind, name, json!({"conditions": null})).await?;
        cluster.reason(kind, name, "Ready", "Ready").await?;
    }
    assert_eq!(sandbox.armsim().requests().len(), calls);

    let writes = sandbox.armsim().writes().len();
    sandbox.armsim().configure(|settings| settings.compute_omits_etags = true);
    cluster.scale(3).await?;
    says(&cluster, "has no ETag").await?;
    assert_eq!(sandbox.armsim().writes().len(), writes);

    sandbox.proxy()?.intercept(|method, path, _| {
        if method == "POST" && path.ends_with("/azuremachinepoolmachines") { Fate::Refuse } else { Fate::Pass }
    });
    sandbox.armsim().configure(|settings| settings.compute_omits_etags = false);
    assert_mentions(&cluster.pool_reason("KubernetesError").await?, &["503"]);
    sandbox.proxy()?.intercept(|_, _, _| Fate::Pass);
    cluster.settled(3).await?;

    // A growth whose token is never stored must still be seen, even if nothing asks for it any more.
    sandbox.proxy()?.intercept(|_, _, body| {
        if String::from_utf8_lossy(body).contains("longRunningOperationStates") { Fate::Refuse } else { Fate::Pass }
    });
    // Its Machine may go before Cluster API has found its Node, which then has never taken Pods.
    cluster.expect_no_drains().await?;
    cluster.scale(4).await?;
    cluster.until("Azure makes an instance", async || Ok(cluster.instances().len() == 4)).await?;
    cluster.scale(3).await?;
    sandbox.proxy()?.intercept(|_, _, _| Fate::Pass);
    cluster.settled(3).await
}
