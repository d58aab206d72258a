//! Pools while Azure throttles them. `make soak` plays these at full size.

use crate::support::*;

const THROTTLED: &str = "SubscriptionRequestsThrottled";
const OTHER_SUBSCRIPTION: &str = "5a4db0c5-0000-4000-8000-0000000000ff";

#[tokio::test(flavor = "multi_thread")]
async fn a_manager_that_cannot_read_writes_nothing_and_throttled_pools_wait_together_also_in_a_soak() -> Result<()> {
    let (sandbox, workers) = (start().await?, scaled(5, 200));
    let cluster = running(&sandbox, workers).await?;
    nothing_is_written_until_a_read_succeeds(&cluster, workers).await?;
    pools_share_one_pause_and_other_subscriptions_carry_on(&cluster, scaled(20, 100)).await
}

async fn nothing_is_written_until_a_read_succeeds(cluster: &Cluster<'_>, workers: usize) -> Result<()> {
    let (sandbox, azure) = (cluster.sandbox, cluster.sandbox.armsim());
    sandbox.kill_manager();
    let (writes, ids) = (azure.writes().len(), provider_ids(cluster).await?);
    let throttle = azure.add_fault(Fault::error("GET", "", 429, THROTTLED, "Too many reads.").retry_after(1));
    cluster.scale(workers + 4).await?;
    sandbox.restart_manager(&[]).await?;
    assert_mentions(&cluster.pool_reason(THROTTLED).await?, &["Too many reads."]);
    let fired = azure.fired(throttle);
    cluster.until("reads are refused again", async || Ok(azure.fired(throttle) >= fired + 2)).await?;
    assert_eq!((azure.writes().len(), provider_ids(cluster).await?), (writes, ids));

    azure.clear_fault(throttle);
    cluster.settled(workers + 4).await?;
    assert_eq!((azure.writes().len(), cluster.events(VmEventKind::DeleteAccepted).len()), (writes + 1, 0));
    Ok(())
}

/// A cluster without machines, in another subscription.
async fn other_cluster(sandbox: &Sandbox) -> Result<Manifests> {
    let mut manifests = Cluster::new(sandbox, "default", "other").manifests(0).await?;
    manifests.0.retain(|object| ["Cluster", "AzureCluster", "AzureClusterIdentity"].contains(&text(&object["kind"])));
    manifests.edit("Cluster", &json!({"spec": {"controlPlaneRef": null}}));
    manifests.edit("AzureCluster", &json!({"spec": {"subscriptionID": OTHER_SUBSCRIPTION}}));
    Ok(manifests)
}

async fn pools_share_one_pause_and_other_subscriptions_carry_on(cluster: &Cluster<'_>, pools: usize) -> Result<()> {
    let (sandbox, azure) = (cluster.sandbox, cluster.sandbox.armsim());
    let (other, mut manifests) = (Cluster::new(sandbox, "default", "other"), other_cluster(sandbox).await?);
    manifests.0.extend((1..pools).flat_map(|number| extra_pool(cluster, &format!("test-{number}"), 0)));
    other.apply(&manifests).await?;
    let all_say = async |reason: &str| {
        let say_it = async || {
            let all = cluster.objects.list("AzureMachinePool", "").await?;
            Ok(all.iter().filter(|pool| condition(pool, "Ready")["reason"] == reason).count() == pools)
        };
        cluster.until(&format!("all pools say {reason}"), say_it).await
    };
    all_say("Ready").await?;
    sandbox.restart_manager(&["--sync-period=3s", "--concurrency=2"]).await?;
    listings(cluster, 2).await?;

    let throttle = Fault::error("GET", sandbox::SUBSCRIPTION_ID, 429, THROTTLED, "Too many reads.");
    for throttle in [throttle.clone().retry_after(8), throttle] {
        let (writes, throttle) = (azure.writes().len(), azure.add_fault(throttle));
        all_say(THROTTLED).await?;
        reads(cluster, "/other-public-lb", 1).await?;
        let refused = azure.fired(throttle);
        println!("soak: {pools} throttled pools sent {refused} requests");
        assert!(refused < pools as u64 / 2 && azure.writes().len() == writes);
        assert_eq!(condition(&other.objects.get("AzureCluster", "other").await?, "Ready")["status"], "True");
        azure.clear_fault(throttle);
        all_say("Ready").await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn resyncs_wait_while_the_budget_is_low_and_an_edit_does_not() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 1).await?);
    cluster.apply(&other_cluster(&sandbox).await?).await?;
    cluster.reason("AzureCluster", "other", "Ready", "Ready").await?;
    listings(&cluster, 2).await?;

    azure.configure(|settings| (settings.throttling, settings.time_scale) = (true, 1.0));
    listings(&cluster, 1).await?;
    azure.drain_buckets("GetVMScaleSetSubscriptionMaximum", 80);
    let count = |path_end: &str| azure.requests().iter().filter(|request| request.path.ends_with(path_end)).count();
    let looks = count(&cluster.set);
    // The other subscription's resyncs are the clock. The pool needs one more read to learn what is left.
    reads(&cluster, "/other-public-lb", 6).await?;
    assert!(count(&cluster.set) <= looks + 1);

    let (writes, ticks) = (azure.writes().len(), count("/other-public-lb"));
    cluster.scale(2).await?;
    cluster.until("the set is written", async || Ok(azure.writes().len() > writes)).await?;
    assert!(count("/other-public-lb") < ticks + 30, "the edit has waited for the bucket's refill");
    Ok(())
}
