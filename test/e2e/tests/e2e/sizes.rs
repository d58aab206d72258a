use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_size_makes_no_write_and_the_condition_clears_when_the_spec_is_fixed() -> Result<()> {
    let sandbox = start().await?;
    let cluster = Cluster::new(&sandbox, "default", "test");
    let mut manifests = cluster.manifests(1).await?;
    manifests.edit("AzureMachinePool", &json!({"spec": {"template": {"vmSize": "Standard_D2s_v33"}}}));
    manifests.edit("AzureMachineTemplate", &json!({"spec": {"template": {"spec": {"vmSize": "Standard_B1s"}}}}));
    cluster.apply(&manifests).await?;

    let machine = control_plane(&cluster).await?;
    let message = cluster.reason("AzureMachine", name(&machine), "SpecAccepted", "VMSizeTooSmall").await?;
    assert_mentions(&message, &["spec.vmSize", "Standard_B1s", "eastus", "at least 2 vCPUs", "at least 2 GiB"]);
    assert_eq!(writes_to(&sandbox, name(&machine)).len(), 0);
    cluster.objects.patch("AzureMachine", name(&machine), json!({"spec": {"vmSize": "standard_d2s_v3"}})).await?;
    cluster.reason("AzureMachine", name(&machine), "Ready", "Ready").await?;
    assert_mentions(
        &cluster.pool_reason("VMSizeNotFound").await?,
        &["Standard_D2s_v33", "eastus", "names: Standard_D2s_v3"],
    );

    let disks = |count: usize, type_: &str| -> Value {
        (0..count)
            .map(|index| {
                json!({"nameSuffix": format!("d{index}"), "diskSizeGB": 8,
            "managedDisk": {"storageAccountType": type_}})
            })
            .collect()
    };
    let nic = json!({"subnetName": "test-node-subnet"});
    let lacks = "VMSizeLacksFeature";
    let cases = [
        ("M8ms", json!({}), vec![], "VMSizeRestricted", "ask Azure support"),
        ("B2ts_v2", json!({}), vec![], "VMSizeTooSmall", "at least 2 GiB"),
        ("D2s_v5", json!({"osDisk": {"diffDiskSettings": {"option": "Local"}}}), vec![], lacks, "no ephemeral OS disk"),
        ("D2_v3", json!({"securityProfile": {"encryptionAtHost": true}}), vec![], lacks, "no encryption at host"),
        ("E2s_v3", json!({"dataDisks": disks(1, "UltraSSD_LRS")}), vec!["1", "3"], lacks, "no UltraSSD in zone 3"),
        (
            "D2s_v5",
            json!({"additionalCapabilities": {"ultraSSDEnabled": true}}),
            vec!["1"],
            lacks,
            "no UltraSSD in zone 1",
        ),
        (
            "D2s_v3",
            json!({"networkInterfaces": [{"acceleratedNetworking": true}]}),
            vec![],
            lacks,
            "no accelerated networking",
        ),
        ("A2_v2", json!({"dataDisks": disks(1, "Premium_LRS")}), vec![], lacks, "no premium storage"),
        ("B2s", json!({"spotVMOptions": {}}), vec![], lacks, "not offered as a spot VM"),
        ("D2s_v3", json!({"dataDisks": disks(5, "Standard_LRS")}), vec![], lacks, "at most 4 data disks"),
        ("D4s_v3", json!({"networkInterfaces": [nic, nic, nic]}), vec![], lacks, "at most 2 network interfaces"),
        ("F2s_v2", json!({}), vec!["2", "3"], "VMSizeNotInZone", "not offered in zone 3; use zone 1, 2"),
    ];
    let valid = json!({"vmSize": "Standard_D2s_v3", "osDisk": {"diffDiskSettings": null}, "securityProfile": null,
        "dataDisks": null,
        "additionalCapabilities": null, "networkInterfaces": null, "spotVMOptions": null, "diagnostics": null});
    let edit = async |fields: &Value, zones: &[&str]| -> Result<()> {
        // By way of a size that is refused, so that no state in between is valid.
        let mut neutral = valid.clone();
        neutral["vmSize"] = json!("Unknown");
        cluster.edit_pool(json!({"template": neutral})).await?;
        cluster.objects.patch("MachinePool", &cluster.pool, json!({"spec": {"failureDomains": zones}})).await?;
        cluster.edit_pool(json!({"template": fields})).await
    };
    for (size, mut fields, zones, reason, fault) in cases {
        fields["vmSize"] = json!(format!("Standard_{size}"));
        edit(&fields, &zones).await?;
        let message = cluster.reason("AzureMachinePool", &cluster.pool, "SpecAccepted", reason).await?;
        assert_mentions(&message, &[size, "eastus", fault]);
    }
    let signed = json!({"storageAccountType": "UserManaged",
        "userManaged": {"storageAccountURI": "https://logs.example.net/?sig=SECRET"}});
    edit(&json!({"vmSize": "Standard_D2s_v3", "diagnostics": {"boot": signed}}), &[]).await?;
    let message = cluster.pool_reason("InvalidSpec").await?;
    assert!(message.contains("storageAccountURI") && !message.contains("SECRET"), "{message}");
    assert_eq!(writes_to(&sandbox, SET).len(), 0);

    edit(&json!({"vmSize": "STANDARD_F2S_V2"}), &["1", "2"]).await?;
    cluster.settled(1).await?;
    cluster.reason("AzureMachinePool", &cluster.pool, "SpecAccepted", "Accepted").await?;
    assert_has(&cluster.scale_set(), json!({"sku": {"name": "Standard_F2s_v2"}, "zones": ["1", "2"]}));
    let catalogue_reads = sandbox
        .armsim()
        .requests()
        .into_iter()
        .filter(|request| request.path.ends_with("/skus") && request.status == 200);
    assert_eq!(catalogue_reads.count(), 1);
    Ok(())
}
