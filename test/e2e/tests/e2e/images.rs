//! Pools and machines are held to what their image can boot on.

use armsim::Image;

use crate::placed::*;
use crate::support::*;

fn own_image(name: &str) -> (String, Value) {
    let subscription = sandbox::SUBSCRIPTION_ID;
    let id = format!(
        "/subscriptions/{subscription}/resourceGroups/images/providers/Microsoft.Compute/galleries/g/images/{name}"
    );
    let spec = json!({"computeGallery":
        {"subscriptionID": subscription, "resourceGroup": "images", "gallery": "g", "name": name, "version": "1.0.0"}});
    (id, spec)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_on_a_generation_2_image_rolls_to_v6_and_back_under_a_trusted_launch_that_it_never_asked_for()
-> Result<()> {
    let (sandbox, (id, image)) = (start().await?, own_image("modern"));
    sandbox.armsim().seed_image(Image::modern(&id));
    sandbox.armsim().configure(|settings| settings.trusted_launch_by_default = true);
    let edit = |manifests: &mut Manifests| {
        let template = json!({"vmSize": "Standard_D2s_v5", "image": image, "osDisk": {"osType": "linux"}});
        manifests.edit("AzureMachinePool", &json!({"spec": {"template": template}}));
    };
    in_both_modes(&sandbox, 1, edit, async |cluster| {
        for (size, controller) in [("Standard_D2s_v6", "NVMe"), ("Standard_D2s_v5", "SCSI")] {
            let old = vm_ids(cluster);
            cluster.edit_pool(json!({"template": {"vmSize": size}})).await?;
            replaced(cluster, &old, 1).await?;
            let security = json!({"securityType": "TrustedLaunch", "uefiSettings": {"secureBootEnabled": true}});
            let profile = json!({"storageProfile": {"diskControllerType": controller}, "securityProfile": security});
            assert_has(
                &cluster.scale_set(),
                json!({"sku": {"name": size}, "properties": {"virtualMachineProfile": profile}}),
            );
        }
        Ok(())
    })
    .await?;
    let reads = sandbox.armsim().requests().into_iter().filter(|request| request.path.contains("/galleries/g/"));
    assert_eq!(reads.count(), 2, "the definition and the version, once for both pools");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_boot_is_refused_before_any_write_and_a_running_pool_is_only_warned() -> Result<()> {
    let sandbox = start().await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 1).await?);
    let refusal = async |reason: &str| cluster.reason("AzureMachinePool", &cluster.pool, "SpecAccepted", reason).await;
    let reference = azure.images().into_iter().find(|image| image.name.ends_with("capi-ubun2-2404")).unwrap();
    let keep_only =
        |version: &str| azure.seed_image(Image { versions: Some(vec![version.into()]), ..reference.clone() });
    let set_version = async |version: &str| {
        cluster
            .objects
            .patch("MachinePool", &cluster.pool, json!({"spec": {"template": {"spec": {"version": version}}}}))
            .await
    };
    let (vms, writes) = (vm_ids(&cluster), writes_to(&sandbox, SET).len());

    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D2s_v6"}})).await?;
    assert_mentions(&refusal("VMSizeCannotBootImage").await?, &["spec.template.vmSize", "D2s_v6", "generation 1"]);
    add_machine(&cluster, "test-arm", &json!({"vmSize": "Standard_D2ps_v5"})).await?;
    assert_mentions(
        &cluster.reason("AzureMachine", "test-arm", "SpecAccepted", "VMSizeCannotBootImage").await?,
        &["Arm64"],
    );
    let ephemeral = json!({"diffDiskSettings": {"option": "Local", "placement": "ResourceDisk"}});
    add_machine(&cluster, "test-ephemeral", &json!({"vmSize": "Standard_D2s_v3", "osDisk": ephemeral})).await?;
    let message = cluster.reason("AzureMachine", "test-ephemeral", "SpecAccepted", "VMSizeLacksFeature").await?;
    assert_mentions(&message, &["of 16 GiB, and the image needs 30"]);
    assert!(writes_to(&sandbox, "test-arm").is_empty() && writes_to(&sandbox, "test-ephemeral").is_empty());

    keep_only("1.34.3");
    set_version("v1.34.2").await?;
    assert_mentions(
        &refusal("ImageNotFound").await?,
        &["version 1.34.2 of image capi-ubun2-2404", "not exist in eastus"],
    );
    set_version("v1.34.3").await?;
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D2s_v3"}})).await?;
    refusal("Accepted").await?;

    keep_only("1.35.0");
    sandbox.restart_manager(&[]).await?;
    refusal("ImageNotFound").await?;
    cluster.settled(1).await?;
    assert_eq!((vm_ids(&cluster), writes_to(&sandbox, SET).len()), (vms, writes));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn placement_passes_over_sizes_that_cannot_boot_by_the_image_or_else_by_one_refusal() -> Result<()> {
    let (sandbox, (id, unreadable)) = (start().await?, own_image("old"));
    sandbox.armsim().seed_image(Image::new(&id));
    sandbox.armsim().add_fault(Fault::error("GET", "/galleries/g/images/old", 403, "AuthorizationFailed", "No."));
    let spec = |image: Value| {
        json!({"template": {"vmSize": "Standard_D2s_v6", "image": image},
            "placement": {"vmSizes": ["Standard_D4s_v6", "Standard_D2ds_v6", "Standard_D2s_v5"]}})
    };
    let knowing = placed(&sandbox, "knowing", 1, &[], spec(Value::Null)).await?;
    let learning = placed(&sandbox, "learning", 1, &[], spec(unreadable)).await?;
    let (id, image) = own_image("modern");
    sandbox.armsim().seed_image(Image::modern(&id));
    let modern = placed(&sandbox, "modern", 1, &[], spec(image)).await?;
    tokio::try_join!(knowing.settled(1), learning.settled(1), modern.settled(1))?;
    assert_eq!(sizes_asked_for(&modern), ["Standard_D2s_v6"]);
    assert_eq!(sizes_asked_for(&knowing), ["Standard_D2s_v5"]);
    assert_eq!(sizes_asked_for(&learning), ["Standard_D2s_v6", "Standard_D2s_v5"]);
    let dropped = knowing.reason("AzureMachinePool", &knowing.pool, "SizesUsable", "VMSizeCannotBootImage").await?;
    assert_mentions(&dropped, &["spec.template.vmSize", "spec.placement.vmSizes[0]", "spec.placement.vmSizes[1]"]);
    Ok(())
}
