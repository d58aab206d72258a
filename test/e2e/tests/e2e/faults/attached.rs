//! A Flexible pool whose set also has VMs that it did not make.

use armsim::Settings;

use crate::support::*;

async fn play(attached_vms_count_in_capacity: bool) -> Result<()> {
    let armsim = Settings { attached_vms_count_in_capacity, ..Settings::default() };
    let sandbox = Sandbox::borrow(Options { armsim, ..Options::default() }).await?;
    let cluster = Cluster::new(&sandbox, "default", "test");
    cluster.apply(&cluster.flavor("flexible", 1).await?).await?;
    cluster.settled(1).await?;
    let set = cluster.scale_set();
    for name in ["guest-one", "guest-two"] {
        add_machine(&cluster, name, &json!({"virtualMachineScaleSetID": set["id"], "failureDomain": set["zones"][0]}))
            .await?;
        cluster.reason("AzureMachine", name, "Ready", "Ready").await?;
    }
    assert_eq!(cluster.scale_set()["sku"]["capacity"], if attached_vms_count_in_capacity { 3 } else { 1 });

    cluster.scale(2).await?;
    says(&cluster, "2 other VMs are attached").await?;
    cluster.until("the pool has grown", async || Ok(provider_ids(&cluster).await?.len() == 2)).await?;
    let events = sandbox.armsim().vm_events();
    assert!(events.iter().all(|event| event.kind != VmEventKind::DeleteAccepted), "{events:#?}");
    assert_eq!(cluster.events(VmEventKind::Created).len(), 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by `make soak`"]
async fn soak_a_set_with_attached_vms_grows_by_what_the_pool_lacks_whether_or_not_they_count() -> Result<()> {
    tokio::try_join!(play(true), play(false)).map(drop)
}
