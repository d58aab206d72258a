//! Several managers, with the shipped lease settings.

use jiff::Timestamp;
use sandbox::{Fate, Manager};

use crate::operating::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn only_the_holder_of_the_lease_works_however_the_last_one_ended() -> Result<()> {
    let sandbox = Sandbox::borrow(Options { leader_election: true, proxy: true, ..Options::default() }).await?;
    let second = sandbox.start_manager("second", &["--log-level=debug"]).await?;
    let cluster = running(&sandbox, 2).await?;
    assert_eq!((second.probe("/healthz").await?, second.probe("/readyz").await?), (200, 200));
    assert!(is_leader(&sandbox.manager()).await? && !is_leader(&second).await?);
    assert!(!second.log()?.contains("Azure"), "{}", second.log()?);

    a_leader_killed_in_mid_rollout_loses_nothing(&cluster).await?;
    let third = sandbox.start_manager("third", &["--sync-period=1s", "--log-level=debug"]).await?;
    a_frozen_leader_wakes_up_and_writes_nothing(&cluster, &second).await?;
    let fourth = sandbox.start_manager("fourth", &[]).await?;
    a_leader_that_cannot_renew_stops_before_the_next_starts(&cluster, &third, &fourth).await?;
    sigterm_saves_the_write_in_flight_and_frees_the_lease(&cluster, &fourth).await?;
    each_shard_has_a_lease_of_its_own(&cluster).await
}

async fn a_leader_killed_in_mid_rollout_loses_nothing(cluster: &Cluster<'_>) -> Result<()> {
    let (azure, old) = (cluster.sandbox.armsim(), vm_ids(cluster));
    cluster.run_pods().await?;
    let removal = azure.add_fault(Fault::hold("POST", "/delete$"));
    cluster.edit_pool(json!({"template": {"vmSize": "Standard_D4s_v3"}})).await?;
    cluster.until("the first old instance is being deleted", async || Ok(azure.fired(removal) == 1)).await?;
    cluster.sandbox.kill_manager();
    azure.clear_fault(removal);

    replaced(cluster, &old, 2).await?;
    assert_eq!((cluster.events(VmEventKind::Created).len(), extremes(cluster, 2)), (4, (3, 2)));
    assert!(text(&lease(cluster).await?["holderIdentity"]).starts_with("second_"));
    Ok(())
}

async fn a_frozen_leader_wakes_up_and_writes_nothing(cluster: &Cluster<'_>, frozen: &Manager<'_>) -> Result<()> {
    frozen.signal("STOP").await?;
    // The news of this waits in the frozen manager's sockets.
    cluster.scale(3).await?;
    cluster.settled(3).await?;
    listings(cluster, 2).await?;

    let proxy = cluster.sandbox.proxy()?;
    let writes = || {
        let to_kubernetes = proxy.writes().into_iter().filter(|write| !write.path.contains("/leases"));
        (cluster.sandbox.armsim().writes().len(), to_kubernetes.count())
    };
    let before = writes();
    frozen.signal("CONT").await?;
    assert_eq!(exit_of(cluster, frozen).await?.code(), Some(1));
    assert_mentions(frozen.log()?.lines().last().unwrap(), &["lost the lease capvmss"]);
    assert_eq!(writes(), before);
    assert!(text(&lease(cluster).await?["holderIdentity"]).starts_with("third_"));
    Ok(())
}

/// `cut_off` reads Azure every second, and can still reach everything but its lease.
async fn a_leader_that_cannot_renew_stops_before_the_next_starts(
    cluster: &Cluster<'_>,
    cut_off: &Manager<'_>,
    next: &Manager<'_>,
) -> Result<()> {
    cluster.sandbox.proxy()?.intercept(|_, path, body| {
        let is_its_renewal =
            path.contains("/leases/") && String::from_utf8_lossy(body).contains(r#"Identity":"third_"#);
        if is_its_renewal { Fate::Refuse } else { Fate::Pass }
    });
    cluster.until("the next manager leads", async || is_leader(next).await).await?;
    assert_eq!(exit_of(cluster, cut_off).await?.code(), Some(1));

    let log = cut_off.log()?;
    assert_mentions(&log, &["cannot renew the lease", "it was not renewed within 10s"]);
    let last_work = log.lines().rfind(|line| line.contains("reconcile{")).unwrap();
    let last_work: Timestamp = last_work.split(' ').next().unwrap().parse()?;
    let takeover: Timestamp = text(&lease(cluster).await?["acquireTime"]).parse()?;
    assert!(last_work < takeover, "it worked at {last_work}, and the lease was taken at {takeover}");
    Ok(())
}

async fn sigterm_saves_the_write_in_flight_and_frees_the_lease(
    cluster: &Cluster<'_>,
    leader: &Manager<'_>,
) -> Result<()> {
    let azure = cluster.sandbox.armsim();
    cluster.settled(3).await?;
    let (growth, writes) = (azure.add_fault(Fault::hold("PATCH", SET)), azure.writes().len());
    azure.configure(|settings| settings.latency_ms = 1500);
    cluster.scale(4).await?;
    cluster.until("Azure has the write, and has yet to answer", async || Ok(azure.fired(growth) == 1)).await?;
    azure.configure(|settings| settings.latency_ms = 0);
    terminate(cluster, leader).await?;
    assert_eq!(items(&cluster.azure_pool().await?["status"]["longRunningOperationStates"]).len(), 1);
    assert_eq!(lease(cluster).await?["holderIdentity"], Value::Null);

    let next = cluster.sandbox.start_manager("fifth", &[]).await?;
    assert!(is_leader(&next).await?, "it had to stand by");
    azure.clear_fault(growth);
    cluster.settled(4).await?;
    assert_eq!(azure.writes().len(), writes + 1);
    Ok(())
}

async fn each_shard_has_a_lease_of_its_own(cluster: &Cluster<'_>) -> Result<()> {
    let shards: [(&[&str], bool); 4] = [
        (&["--namespace=blue"], true),
        (&["--watch-filter=blue"], true),
        (&["--namespace=blue", "--watch-filter=blue"], true),
        (&["--watch-filter=blue"], false),
    ];
    for (number, (args, leads)) in shards.into_iter().enumerate() {
        let manager = cluster.sandbox.start_manager(&format!("shard-{number}"), args).await?;
        assert_eq!(is_leader(&manager).await?, leads, "{args:?}");
    }
    // A later version that named it otherwise would lead beside this one during a rolling update.
    let leases = cluster.sandbox.kubectl(&["get", "leases", "--namespace=capvmss-system", "--output=name"]).await?;
    assert_mentions(&leases, &["/capvmss-f645397b-8c28-5a49-a364-49d29179aeb4\n"]);
    Ok(())
}

async fn lease(cluster: &Cluster<'_>) -> Result<Value> {
    let get = ["get", "lease/capvmss", "--namespace=capvmss-system", "--output=jsonpath={.spec}"];
    Ok(serde_json::from_str(&cluster.sandbox.kubectl(&get).await?)?)
}
