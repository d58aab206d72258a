use std::time::Duration;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_marked_machine_goes_even_if_the_watch_has_not_shown_the_mark() -> Result<()> {
    let sandbox = Sandbox::borrow(Options { proxy: true, ..Options::default() }).await?;
    let cluster = running(&sandbox, 2).await?;
    let older = cluster.machines().await?;
    cluster.scale(3).await?;
    cluster.settled(3).await?;
    let machines = cluster.machines().await?;
    let newest = machines.iter().find(|machine| older.iter().all(|old| name(old) != name(machine))).unwrap();

    sandbox.proxy()?.hold_watch("machines");
    cluster
        .objects
        .patch("Machine", name(newest), json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": ""}}}))
        .await?;
    cluster.scale(2).await?;
    let deletes = || {
        Ok::<_, anyhow::Error>(
            sandbox.proxy()?.writes().into_iter().filter(|write| write.method == "DELETE").collect::<Vec<_>>(),
        )
    };
    cluster.until("a Machine is deleted", async || Ok(!deletes()?.is_empty())).await?;
    sandbox.proxy()?.release_watch("machines");
    cluster.settled(2).await?;

    let deleted: Vec<String> =
        deletes()?.iter().map(|write| write.path.rsplit('/').next().unwrap().to_owned()).collect();
    assert_eq!(deleted, [name(newest)]);
    let removed: Vec<String> =
        cluster.events(VmEventKind::Deleted).into_iter().map(|event| event.provider_id).collect();
    assert_eq!(removed, [text(&newest["spec"]["providerID"])]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_scales_to_zero_and_back_after_its_join_token_has_expired() -> Result<()> {
    let sandbox =
        Sandbox::borrow(Options { bootstrap_token_ttl: Some(Duration::from_secs(20)), ..Options::default() }).await?;
    let cluster = running(&sandbox, 0).await?;
    let assert_explicit_zero = async || -> Result<()> {
        assert_has(
            &cluster.azure_pool().await?["status"],
            json!({"replicas": 0, "ready": true, "initialization": {"provisioned": true}}),
        );
        assert_eq!(cluster.scale_set()["sku"]["capacity"], 0);
        cluster
            .until("Cluster API shows a provisioned pool of zero", async || {
                let status = cluster.objects.get("MachinePool", &cluster.pool).await?["status"].clone();
                Ok(status["replicas"] == 0 && status["initialization"]["infrastructureProvisioned"] == true)
            })
            .await
    };
    assert_explicit_zero().await?;
    cluster.scale(3).await?;
    cluster.settled(3).await?;
    let tokens = cluster.workload("kube-system");
    let issued = tokens.list("Secret", "").await?;
    cluster.scale(0).await?;
    cluster.settled(0).await?;
    assert_explicit_zero().await?;

    assert!(!issued.is_empty());
    cluster
        .until("every token that the set has seen has expired", async || {
            use base64::prelude::{BASE64_STANDARD, Engine};
            for token in &issued {
                let expiry =
                    BASE64_STANDARD.decode(text(&tokens.get("Secret", name(token)).await?["data"]["expiration"]))?;
                if String::from_utf8(expiry)?
                    .parse::<jiff::Timestamp>()
                    .is_ok_and(|expiry| expiry > jiff::Timestamp::now())
                {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await?;
    cluster.scale(1).await?;
    cluster.settled(1).await?;
    let growth = writes_to(&sandbox, SET).pop().unwrap();
    assert_has(
        &growth.body,
        json!({"sku": {"capacity": 1},
            "properties": {"virtualMachineProfile": {"osProfile": {"customData": "REDACTED"}}}}),
    );
    assert_eq!(cluster.events(VmEventKind::Joined).len(), 4);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn lagging_capacity_reused_ids_and_a_lost_race_cost_no_instance() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let azure = sandbox.armsim();
    azure.configure(|settings| (settings.capacity_lag_ms, settings.reuse_instance_ids) = (Some(8000), true));
    let cluster = running(&sandbox, 5).await?;
    cluster.scale(2).await?;
    cluster.settled(2).await?;
    let kept = vm_ids(&cluster);

    let race = azure.add_fault(Fault::error("PATCH", SET, 412, "PreconditionFailed", "The ETag has changed.").times(1));
    cluster.scale(3).await?;
    cluster.settled(3).await?;
    assert_eq!(azure.fired(race), 1);
    assert!(kept.iter().all(|id| vm_ids(&cluster).contains(id)));
    assert_eq!((cluster.events(VmEventKind::Created).len(), cluster.events(VmEventKind::Deleted).len()), (6, 3));
    assert!(!sandbox.kubectl(&["get", "events"]).await?.contains("PreconditionFailed"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_machine_or_a_vanished_instance_is_replaced_and_a_blocked_drain_keeps_its_vm() -> Result<()> {
    let sandbox = Sandbox::borrow(restless()).await?;
    let cluster = running(&sandbox, 2).await?;
    let machines = cluster.machines().await?;

    sandbox.armsim().remove_vm(text(&machines[0]["spec"]["providerID"]))?;
    cluster
        .until("its Machine is gone", async || Ok(cluster.objects.get("Machine", name(&machines[0])).await?.is_null()))
        .await?;
    cluster.settled(2).await?;

    block_drains(&cluster).await?;
    cluster.objects.delete("Machine", name(&machines[1])).await?;
    says(&cluster, &format!("{} (DrainingNode)", name(&machines[1]))).await?;
    listings(&cluster, 3).await?;
    assert!(cluster.events(VmEventKind::DeleteAccepted).is_empty());
    cluster.workload("default").delete("PodDisruptionBudget", &cluster.pool).await?;
    cluster
        .until("the instance is deleted", async || Ok(cluster.events(VmEventKind::DeleteAccepted).len() == 1))
        .await?;
    cluster.settled(2).await
}
