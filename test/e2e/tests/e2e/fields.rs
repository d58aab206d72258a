//! Each field that is not refused has its effect in Azure.

use crate::support::*;

fn compute(path: &str) -> String {
    format!("/subscriptions/{}/resourceGroups/capz-ci/providers/Microsoft.Compute/{path}", sandbox::SUBSCRIPTION_ID)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fields_of_a_machine_and_of_a_pool_reach_azure() -> Result<()> {
    let sandbox = start().await?;
    let identity = compute("x").replace(
        "Microsoft.Compute/x",
        "Microsoft.ManagedIdentity/userAssignedIdentities/cloud-provider-user-identity",
    );
    let extension = json!({"name": "CustomScript", "publisher": "Microsoft.Azure.Extensions", "version": "2.1", "settings": {"a": "b"}, "protectedSettings": {"c": "d"}});
    let shared = json!({
        "vmSize": "Standard_D4s_v3",
        "image": {"marketplace": {"publisher": "contoso", "offer": "nodes", "sku": "gen2", "version": "1.2.3", "thirdPartyImage": true}},
        "osDisk": {"diskSizeGB": 40, "cachingType": "ReadOnly", "diffDiskSettings": {"option": "Local"}, "managedDisk": {"storageAccountType": "Standard_LRS"}},
        "dataDisks": [{"nameSuffix": "fast", "diskSizeGB": 16, "managedDisk": {"storageAccountType": "UltraSSD_LRS"}}],
        "securityProfile": {"encryptionAtHost": true, "securityType": "TrustedLaunch", "uefiSettings": {"secureBootEnabled": true, "vTpmEnabled": true}},
        "diagnostics": {"boot": {"storageAccountType": "UserManaged", "userManaged": {"storageAccountURI": "https://logs.example.net/"}}},
        "spotVMOptions": {"maxPrice": "50m"},
        "networkInterfaces": [{"privateIPConfigs": 2}, {"subnetName": "test-node-subnet", "acceleratedNetworking": false}],
        "vmExtensions": [extension],
        "disableVMBootstrapExtension": false,
    });
    let cluster = running_with(&sandbox, 2, |manifests| {
        let machine = json!({"enableIPForwarding": true, "dnsServers": ["10.0.0.53"], "additionalTags": {"of": "machine"}});
        for spec in [&shared, &machine] {
            manifests.edit("AzureMachineTemplate", &json!({"spec": {"template": {"spec": spec}}}));
        }
        let pool = json!({
            "template": {"terminateNotificationTimeout": 7}, "zoneBalance": true, "platformFaultDomainCount": 1, "additionalTags": {"of": "pool"},
            "identity": "UserAssigned", "userAssignedIdentities": [{"providerID": format!("azure://{identity}")}],
        });
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": shared}}));
        manifests.edit("AzureMachinePool", &json!({"spec": pool}));
        manifests.edit("MachinePool", &json!({"spec": {"failureDomains": ["2", "1"]}}));
    })
    .await?;
    let machine = control_plane(&cluster).await?;
    cluster.reason("AzureMachine", name(&machine), "Ready", "Ready").await?;

    let (vm, set) = (cluster.resource(&format!("/virtualMachines/{}", name(&machine))), cluster.scale_set());
    let profile = &set["properties"]["virtualMachineProfile"];
    for (resource, properties, of) in [(&vm, &vm["properties"], "machine"), (&set, profile, "pool")] {
        assert_has(
            resource,
            json!({
                "plan": {"publisher": "contoso", "product": "nodes", "name": "gen2"},
                "tags": {"of": of},
                "properties": {"additionalCapabilities": {"ultraSSDEnabled": true}},
            }),
        );
        assert!(resource["identity"]["userAssignedIdentities"][&identity].is_object());
        assert_has(
            properties,
            json!({
                "storageProfile": {
                    "imageReference": {"publisher": "contoso", "offer": "nodes", "sku": "gen2", "version": "1.2.3"},
                    "osDisk": shared["osDisk"].as_object().unwrap().iter().map(|(name, value)| (name.replace("cachingType", "caching"), value.clone())).collect::<Value>(),
                    "dataDisks": [{"lun": 0, "diskSizeGB": 16, "managedDisk": {"storageAccountType": "UltraSSD_LRS"}}],
                },
                "osProfile": {"linuxConfiguration": {"ssh": {"publicKeys": [{"keyData": sandbox.env()["AZURE_SSH_PUBLIC_KEY"]}]}}},
                "securityProfile": shared["securityProfile"],
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true, "storageUri": "https://logs.example.net/"}},
                "priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": 0.05},
            }),
        );
    }

    let nic = |index: usize| cluster.resource(&format!("/{}-nic-{index}", name(&machine)))["properties"].clone();
    assert_has(
        &nic(0),
        json!({"enableAcceleratedNetworking": true, "enableIPForwarding": true, "dnsSettings": {"dnsServers": ["10.0.0.53"]}}),
    );
    assert_has(
        &nic(1),
        json!({"enableAcceleratedNetworking": false, "ipConfigurations": [{"properties": {"privateIPAddress": nic(1)["ipConfigurations"][0]["properties"]["privateIPAddress"]}}]}),
    );
    assert_mentions(text(&nic(1)["ipConfigurations"][0]["properties"]["subnet"]["id"]), &["/test-node-subnet"]);
    assert_eq!(items(&nic(0)["ipConfigurations"]).len(), 2);
    let script = json!({"publisher": "Microsoft.Azure.Extensions", "type": "CustomScript", "typeHandlerVersion": "2.1", "settings": {"a": "b"}});
    assert_has(&cluster.resource("/extensions/CustomScript")["properties"], script.clone());
    assert!(!writes_to(&sandbox, "/extensions/CustomScript")[0].body["properties"]["protectedSettings"].is_null());
    assert!(cluster.resource("/extensions/CAPZ.Linux.Bootstrapping").is_object());
    assert_eq!(control_plane(&cluster).await?["status"]["interruptible"], true);

    assert_has(&set, json!({"zones": ["1", "2"], "properties": {"zoneBalance": true, "platformFaultDomainCount": 1}}));
    assert_has(
        profile,
        json!({
            "scheduledEventsProfile": {"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": "PT7M"}},
            "extensionProfile": {"extensions": [{"properties": script}, {"name": "CAPZ.Linux.Bootstrapping"}]},
            "networkProfile": {"networkInterfaceConfigurations": [
                {"properties": {"enableAcceleratedNetworking": true, "ipConfigurations": [{"name": "ipConfig0"}, {"name": "ipConfig1"}]}},
                {"properties": {"enableAcceleratedNetworking": false, "primary": false}},
            ]},
        }),
    );
    assert_eq!(azure_json(&cluster, &cluster.pool).await?["userAssignedIdentityID"], sandbox::IDENTITY_CLIENT_ID);

    // Azure keeps what a write omits, so taking things away needs as much care as adding them.
    let first = vm_ids(&cluster);
    let removed = json!({"dataDisks": null, "vmExtensions": null, "disableVMBootstrapExtension": null, "terminateNotificationTimeout": null, "securityProfile": {"encryptionAtHost": null}});
    cluster.edit_pool(json!({"template": removed, "identity": "None", "userAssignedIdentities": null, "strategy": {"rollingUpdate": {"maxSurge": "100%"}}})).await?;
    cluster
        .until("every instance is replaced", async || Ok(vm_ids(&cluster).iter().all(|id| !first.contains(id))))
        .await?;
    cluster.settled(2).await?;
    let set = cluster.scale_set();
    let profile = &set["properties"]["virtualMachineProfile"];
    assert!(
        items(&profile["storageProfile"]["dataDisks"]).is_empty()
            && items(&profile["extensionProfile"]["extensions"]).is_empty()
    );
    assert_has(
        profile,
        json!({"securityProfile": {"encryptionAtHost": false}, "scheduledEventsProfile": {"terminateNotificationProfile": {"enable": false}}}),
    );
    assert_eq!(
        (&set["identity"]["userAssignedIdentities"], &set["properties"]["additionalCapabilities"]["ultraSSDEnabled"]),
        (&Value::Null, &json!(false))
    );
    cluster.delete().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_that_does_not_work_is_refused_by_name_and_nothing_is_written() -> Result<()> {
    let sandbox = start().await?;
    let cluster = Cluster::new(&sandbox, "default", "test");
    let mut manifests = cluster.manifests(1).await?;
    manifests.edit("AzureCluster", &json!({"spec": {"bastionSpec": {"azureBastion": {}}}}));
    manifests.edit("AzureMachineTemplate", &json!({"spec": {"template": {"spec": {"allocatePublicIP": true}}}}));
    manifests.edit("AzureMachinePool", &json!({"spec": {"orchestrationMode": "Flexible"}}));
    cluster.apply(&manifests).await?;
    let refusal = async |kind: &str, name: &str| cluster.reason(kind, name, "SpecAccepted", "UnsupportedField").await;

    assert_mentions(&refusal("AzureCluster", "test").await?, &["spec.bastionSpec.azureBastion"]);
    assert_mentions(&refusal("AzureMachinePool", &cluster.pool).await?, &["spec.orchestrationMode", "Flexible"]);
    assert!(sandbox.armsim().writes().is_empty());
    cluster.objects.patch("AzureCluster", "test", json!({"spec": {"bastionSpec": null}})).await?;
    let machine = control_plane(&cluster).await?;
    assert_mentions(&refusal("AzureMachine", name(&machine)).await?, &["spec.allocatePublicIP"]);
    assert!(writes_to(&sandbox, name(&machine)).is_empty() && writes_to(&sandbox, SET).is_empty());
    cluster.delete().await
}
