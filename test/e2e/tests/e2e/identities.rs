use armsim::App;

use crate::support::*;

const REFUSED: &str = "NamespaceNotAllowedByIdentity";

#[tokio::test(flavor = "multi_thread")]
async fn an_identity_is_usable_only_from_the_namespaces_that_it_allows() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    let cluster = Cluster::new(&sandbox, "tenant", "test");
    let mut manifests = cluster.manifests(1).await?;
    manifests.edit(
        "AzureClusterIdentity",
        &json!({"metadata": {"namespace": "default"}, "spec": {"allowedNamespaces": null}}),
    );
    manifests.edit("AzureCluster", &json!({"spec": {"identityRef": {"namespace": "default"}}}));
    cluster.apply(&manifests).await?;
    let everywhere = Cluster::new(&sandbox, "default", "test").objects;
    let allow = async |allowed: Value| {
        everywhere.patch("AzureClusterIdentity", "test", json!({"spec": {"allowedNamespaces": allowed}})).await
    };

    assert_mentions(
        &cluster.reason("AzureCluster", "test", "Ready", REFUSED).await?,
        &["default/test", "tenant", "allowedNamespaces"],
    );
    cluster.pool_reason(REFUSED).await?;
    assert!(azure.requests().is_empty() && azure.tokens_issued().is_empty());

    allow(json!({"selector": {"matchLabels": {"azure": "yes"}}})).await?;
    sandbox.kubectl(&["label", "namespace", "tenant", "azure=yes"]).await?;
    cluster.settled(1).await?;

    sandbox.kubectl(&["label", "namespace", "tenant", "azure-"]).await?;
    let machine = control_plane(&cluster).await?;
    let users = [
        ("AzureCluster", "test"),
        ("AzureMachine", name(&machine)),
        ("AzureMachineTemplate", "test-control-plane"),
        ("AzureMachinePool", &cluster.pool),
    ];
    for (kind, name) in users {
        cluster.reason(kind, name, "Ready", REFUSED).await?;
    }
    let calls = azure.requests().len();
    cluster.objects.delete("Secret", "test-workers-azure-json").await?;
    cluster.start_deleting().await?;
    cluster
        .until("the pool is being deleted", async || {
            Ok(!cluster.azure_pool().await?["metadata"]["deletionTimestamp"].is_null())
        })
        .await?;
    cluster.pool_reason(REFUSED).await?;
    assert_eq!((azure.requests().len(), azure_json(&cluster, &cluster.pool).await?), (calls, Value::Null));

    allow(json!({"list": ["tenant"]})).await?;
    cluster.gone().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_secret_or_identity_takes_effect_without_a_restart() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    let cluster = Cluster::new(&sandbox, "default", "test");
    let mut manifests = cluster.manifests(1).await?;
    let principal =
        json!({"type": "ServicePrincipal", "clientID": sandbox::CLIENT_ID, "clientSecret": {"name": "password"}});
    manifests.edit("AzureClusterIdentity", &json!({"spec": principal}));
    cluster.apply(&manifests).await?;
    let store = async |password: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "password"},
            "stringData": {"clientSecret": password}});
        sandbox.apply(&secret.to_string()).await
    };

    assert_mentions(
        &cluster.reason("AzureCluster", "test", "Ready", "IdentityNotUsable").await?,
        &["default/password", "clientSecret"],
    );
    store("wrong-password").await?;
    assert_mentions(&cluster.reason("AzureCluster", "test", "Ready", "AuthenticationFailed").await?, &["AADSTS"]);
    store(sandbox::CLIENT_SECRET).await?;
    cluster.settled(1).await?;
    assert_eq!(azure.tokens_issued()[sandbox::CLIENT_ID], 1);

    let (tenant_id, client_id) = (sandbox::TENANT_ID.into(), sandbox::CLIENT_ID.into());
    azure.register_app(App { tenant_id, client_id, secret: Some("next-password".into()), ..App::default() });
    store("next-password").await?;
    cluster
        .until("azure.json has the new secret", async || {
            Ok(azure_json(&cluster, &cluster.pool).await?["aadClientSecret"] == "next-password")
        })
        .await?;
    cluster.until("the manager signs in again", async || Ok(azure.tokens_issued()[sandbox::CLIENT_ID] == 2)).await?;
    assert_eq!(azure_json(&cluster, "test-control-plane").await?["aadClientSecret"], Value::Null);

    let spec = json!({"type": "UserAssignedMSI", "tenantID": sandbox::TENANT_ID,
        "clientID": sandbox::IDENTITY_CLIENT_ID, "allowedNamespaces": {}});
    let managed = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AzureClusterIdentity",
        "metadata": {"name": "managed"}, "spec": spec});
    cluster.objects.create(&managed).await?;
    cluster.objects.patch("AzureCluster", "test", json!({"spec": {"identityRef": {"name": "managed"}}})).await?;
    let finalizers = async |name| {
        cluster
            .objects
            .get("AzureClusterIdentity", name)
            .await
            .map(|identity| items(&identity["metadata"]["finalizers"]).len())
    };
    cluster
        .until("the finalizer has moved", async || {
            Ok((finalizers("test").await?, finalizers("managed").await?) == (0, 1))
        })
        .await?;
    cluster.scale(2).await?;
    cluster.settled(2).await?;
    assert_eq!(azure.writes().pop().unwrap().client_id.as_deref(), Some(sandbox::IDENTITY_CLIENT_ID));

    let shown = std::fs::read_to_string(sandbox.manager_log())?
        + &sandbox.kubectl(&["get", "events,azurecluster,amp", "--output=yaml"]).await?;
    assert!(["wrong-password", "next-password", sandbox::CLIENT_SECRET].iter().all(|secret| !shown.contains(secret)));
    Ok(())
}
