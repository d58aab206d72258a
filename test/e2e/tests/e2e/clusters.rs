//! Clusters among other people's resources, without a control plane, and with each kind of credential.

use armsim::{App, ArmSim};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn clusters_run_and_fail_among_a_users_resources_and_leave_them_as_they_were() -> Result<()> {
    let sandbox = start().await?;
    let azure = sandbox.armsim();
    let subnets = [("servers", "172.16.0.0/24"), ("nodes", "172.16.1.0/24")]
        .map(|(name, range)| json!({"name": name, "properties": {"addressPrefix": range}}));
    let space = json!({"addressPrefixes": ["172.16.0.0/16"]});
    seed(azure, "shared", "virtualNetworks/corp", json!({"addressSpace": space, "subnets": subnets}))?;
    seed(azure, "crowded", "virtualNetworks/unrelated", json!({"addressSpace": space}))?;
    // It has the name that the cluster would give its own.
    seed(azure, "crowded", "routeTables/doomed-node-routetable", json!({}))?;
    let any = Cluster::new(&sandbox, "default", "any");
    any.until("the user's resources exist", async || Ok(azure.operations_in_progress() == 0)).await?;
    let before = azure.resources();

    tokio::try_join!(runs_in_a_users_network(&sandbox), fails_in_a_users_group(&sandbox), signs_in_each_way(&sandbox))?;
    assert_eq!(azure.resources(), before);
    let theirs = ["/resourceGroups/shared", "/resourceGroups/crowded", "/unrelated", "/doomed-node-routetable"];
    assert!(
        azure
            .writes()
            .iter()
            .all(|write| !write.path.contains("/corp") && !theirs.iter().any(|end| write.path.ends_with(end)))
    );
    let shown = std::fs::read_to_string(sandbox.manager_log())?
        + &sandbox.kubectl(&["get", "events", "--all-namespaces"]).await?;
    assert!(!shown.contains("PRIVATE KEY") && !shown.contains("MII"));
    Ok(())
}

fn seed(azure: &ArmSim, group: &str, path: &str, properties: Value) -> Result<()> {
    let group = format!("/subscriptions/{}/resourceGroups/{group}", sandbox::SUBSCRIPTION_ID);
    azure.outside("PUT", &format!("{group}?api-version=2021-04-01"), Some(&json!({"location": "eastus"})))?;
    let body = json!({"location": "eastus", "properties": properties});
    azure
        .outside("PUT", &format!("{group}/providers/Microsoft.Network/{path}?api-version=2024-03-01"), Some(&body))
        .map(drop)
}

/// Registers an application, and returns its certificate and key as PEM.
fn certificate_of(azure: &ArmSim, client_id: &str) -> Result<String> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
    let certificate = rcgen::CertificateParams::default().self_signed(&key)?.pem();
    azure.register_app(App { tenant_id: sandbox::TENANT_ID.into(), client_id: client_id.into(), ..App::default() });
    azure.register_certificate(client_id, &certificate)?;
    Ok(certificate + &key.serialize_pem())
}

async fn store(sandbox: &Sandbox, name: &str, value: &str) -> Result<Value> {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "stringData": {"clientSecret": value}});
    sandbox.apply(&secret.to_string()).await?;
    Ok(json!({"name": name, "namespace": "default"}))
}

async fn runs_in_a_users_network(sandbox: &Sandbox) -> Result<()> {
    let cluster = Cluster::new(sandbox, "default", "guest");
    let mut manifests = cluster.manifests(1).await?;
    let secret = store(sandbox, "certificate", &certificate_of(sandbox.armsim(), "by-secret")?).await?;
    let identity = json!({"type": "ServicePrincipalCertificate", "clientID": "by-secret", "clientSecret": secret});
    manifests.edit("AzureClusterIdentity", &json!({"spec": identity}));
    let limit = json!({"cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": "1.5",
        "cloudProviderRateLimitBucket": 5,
        "cloudProviderRateLimitQPSWrite": "500m", "cloudProviderRateLimitBucketWrite": 2});
    let back_offs = json!({"cloudProviderBackoff": true, "cloudProviderBackoffRetries": 6,
        "cloudProviderBackoffDuration": 7,
        "cloudProviderBackoffExponent": 2, "cloudProviderBackoffJitter": "0.25"});
    let for_disks = json!({"cloudProviderRateLimit": false, "cloudProviderRateLimitQPS": 3});
    let nodes = json!({"name": "nodes", "role": "node", "routeTable": {"name": "corp-routes"},
        "securityGroup": {"name": "corp-guard", "tags": {"a": "b"}}});
    let spec = json!({
        "azureEnvironment": "AzureUSGovernmentCloud",
        "failureDomains": {"2": {"controlPlane": true, "attributes": {"rack": "b"}}},
        "networkSpec": {"vnet": {"name": "corp", "resourceGroup": "shared"}, "nodeOutboundLB": {"name": "leaving"},
            "subnets": [{"name": "servers", "role": "control-plane"}, nodes]},
        "cloudProviderConfigOverrides": {"backOffs": back_offs,
            "rateLimits": [{"name": "diskRateLimit", "config": for_disks}, {"name": "defaultRateLimit",
                "config": limit}]},
    });
    manifests.edit("AzureCluster", &json!({"spec": spec}));
    cluster.apply(&manifests).await?;
    cluster.settled(1).await?;

    cluster.reason("AzureCluster", "guest", "Ready", "Ready").await?;
    let unapplied = cluster.reason("AzureCluster", "guest", "SpecAccepted", "FieldNotApplied").await?;
    assert_mentions(&unapplied, &["subnets[nodes].securityGroup.tags", "did not make"]);
    let core = cluster.objects.get("Cluster", "guest").await?;
    assert!(text(&core["spec"]["controlPlaneEndpoint"]["host"]).ends_with(".eastus.cloudapp.usgovcloudapi.net"));
    assert_eq!(core["status"]["failureDomains"][1]["attributes"], json!({"rack": "b"}));
    assert_mentions(
        &cluster.scale_set().to_string(),
        &["/shared/providers/Microsoft.Network/virtualNetworks/corp/subnets/nodes"],
    );
    let config = azure_json(&cluster, &cluster.pool).await?;
    assert_has(
        &config,
        json!({"cloud": "AzureUSGovernmentCloud", "aadClientId": "by-secret", "aadClientSecret": null,
            "resourceGroup": "guest",
            "vnetName": "corp", "vnetResourceGroup": "shared", "subnetName": "nodes", "routeTableName": "corp-routes",
            "securityGroupName": "corp-guard", "securityGroupResourceGroup": "shared", "loadBalancerName": "leaving",
            "cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 1.5, "cloudProviderRateLimitBucket": 5,
            "cloudProviderRateLimitQPSWrite": 0.5, "cloudProviderRateLimitBucketWrite": 2,
            "cloudProviderBackoff": true, "cloudProviderBackoffRetries": 6, "cloudProviderBackoffDuration": 7,
            "cloudProviderBackoffExponent": 2, "cloudProviderBackoffJitter": 0.25}),
    );
    assert_eq!(config["diskRateLimit"], json!({"cloudProviderRateLimitQPS": 3}));
    cluster.delete().await
}

/// One resource fails late and stays behind as failed, one is refused, and one is still being made.
async fn fails_in_a_users_group(sandbox: &Sandbox) -> Result<()> {
    let (azure, cluster) = (sandbox.armsim(), Cluster::new(sandbox, "default", "doomed"));
    azure.add_fault(Fault::late_failure("PUT", "/doomed-public-lb", "InternalOperationError", "It broke."));
    azure.add_fault(Fault::error("PUT", "/doomed-node-natgw", 403, "RequestDisallowedByPolicy", "No gateways."));
    let hold = azure.add_fault(Fault::hold("PUT", "/doomed-node-nsg"));
    let mut manifests = cluster.manifests(1).await?;
    manifests.edit("AzureCluster", &json!({"spec": {"resourceGroup": "crowded"}}));
    cluster.apply(&manifests).await?;
    cluster.reason("AzureCluster", "doomed", "Ready", "RequestDisallowedByPolicy").await?;
    let has_failed = async || Ok(cluster.resource("/doomed-public-lb")["properties"]["provisioningState"] == "Failed");
    cluster.until("the load balancer has failed", has_failed).await?;

    cluster.start_deleting().await?;
    cluster.until("the network is gone", async || Ok(cluster.resource("/doomed-vnet").is_null())).await?;
    azure.clear_fault(hold);
    cluster.gone().await
}

/// Each cluster has no control plane, and so no machine either.
async fn signs_in_each_way(sandbox: &Sandbox) -> Result<()> {
    let (azure, folder) = (sandbox.armsim(), tempfile::tempdir()?);
    let (certificate, credentials) = (folder.path().join("client.pem"), folder.path().join("credentials.json"));
    std::fs::write(&certificate, certificate_of(azure, "by-path")?)?;
    let content = json!({"client_id": "by-file", "tenant_id": sandbox::TENANT_ID,
        "authentication_endpoint": azure.url(),
        "client_secret": BASE64_STANDARD.encode(certificate_of(azure, "by-file")?)});
    std::fs::write(&credentials, content.to_string())?;
    let password = store(sandbox, "password", sandbox::CLIENT_SECRET).await?;

    let play = async |name: &str, client_id: &str, mut identity: Value| -> Result<()> {
        let cluster = Cluster::new(sandbox, name, name);
        let mut manifests = cluster.manifests(0).await?;
        manifests
            .0
            .retain(|object| ["Cluster", "AzureCluster", "AzureClusterIdentity"].contains(&text(&object["kind"])));
        identity["clientID"] = json!(client_id);
        manifests.edit("AzureClusterIdentity", &json!({"spec": identity}));
        manifests.edit("Cluster", &json!({"spec": {"controlPlaneRef": null}}));
        manifests.edit("AzureCluster", &json!({"spec": {"controlPlaneEnabled": false}}));
        cluster.apply(&manifests).await?;

        cluster.reason("AzureCluster", name, "Ready", "ExternallyManagedControlPlane").await?;
        let endpoint = json!({"host": "hosted.example", "port": 443});
        cluster.objects.patch("AzureCluster", name, json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
        cluster.reason("AzureCluster", name, "Ready", "Ready").await?;
        let has_endpoint =
            async || Ok(cluster.objects.get("Cluster", name).await?["spec"]["controlPlaneEndpoint"] == endpoint);
        cluster.until("the Cluster has the endpoint", has_endpoint).await?;
        cluster.delete().await?;
        let writes = writes_to(sandbox, &format!("/resourceGroups/{name}"));
        assert!(!writes.is_empty() && writes.iter().all(|write| write.client_id.as_deref() == Some(client_id)));
        assert!(writes.iter().all(|write| !write.path.contains("/loadBalancers/")));
        Ok(())
    };
    let from_file = json!({"type": "UserAssignedIdentityCredential", "userAssignedIdentityCredentialsPath": credentials,
        "userAssignedIdentityCredentialsCloudType": "public"});
    tokio::try_join!(
        play("path", "by-path", json!({"type": "ServicePrincipalCertificate", "certPath": certificate})),
        play("file", "by-file", from_file),
        play("manual", sandbox::CLIENT_ID, json!({"type": "ManualServicePrincipal", "clientSecret": password})),
    )
    .map(drop)
}
