//! Requests keep within what Azure says is left.

use axum::response::IntoResponse;
use futures::{StreamExt, stream};

use crate::server::{Server, query};
use crate::support::*;

const COMPUTE: &str = "2024-07-01";

fn set(number: usize) -> ResourceId {
    ResourceId::group(SUBSCRIPTION, "demo").compute("virtualMachineScaleSets", &format!("pool-{number}"))
}

#[tokio::test]
async fn more_reads_than_the_bucket_holds_are_paced_and_leave_none_to_the_background() {
    let rig = Rig::start().await;
    rig.sim.configure(|settings| (settings.throttling, settings.time_scale) = (true, 1.0));
    let budget = rig.arm.budget(SUBSCRIPTION);
    assert!(budget.has_spare_reads());
    let read = async |number| (rig.arm.get(&set(number), COMPUTE, &[]).await, budget.has_spare_reads());
    let outcomes: Vec<_> = stream::iter(0..400).map(read).buffer_unordered(10).collect().await;
    assert!(outcomes.iter().all(|(found, _)| *found == Ok(None)) && rig.sim.throttled().is_empty());
    assert!(outcomes.iter().any(|(_, has_spare_reads)| !has_spare_reads));
    assert!(rig.arm.budget("another").has_spare_reads());
}

#[tokio::test]
async fn an_empty_bucket_of_computes_holds_up_its_own_kind_of_request_and_no_other() {
    let server = Server::start(|request| {
        ([("x-ms-ratelimit-remaining-resource", query(request, "left"))], r#"{"value": []}"#).into_response()
    })
    .await;
    let rig = server.rig(&[]).await;
    let fetch = async |path: &[String], left: &str| {
        rig.arm.fetch(&rig.arm.url(path, COMPUTE, &[("left", left)]).unwrap()).await.map(|reply| reply.status)
    };
    let (listing, instance) = (set(0).with("virtualMachines"), set(0).child("virtualMachines", "0"));
    for harmless in ["Microsoft.Compute/ListResource;0", "Microsoft.Compute/ListSubscriptionMaximum;-1", ";,;;"] {
        assert_eq!(fetch(&listing, harmless).await, Ok(200));
        assert!(rig.arm.budget(SUBSCRIPTION).has_spare_reads(), "{harmless}");
    }
    let nearly_empty = "Microsoft.Compute/ListResource;30, Microsoft.Compute/ListSubscriptionMaximum;20";
    assert_eq!(fetch(&listing, nearly_empty).await, Ok(200));

    let outcomes = futures::future::join_all([(); 3].map(|()| fetch(&listing, nearly_empty))).await;
    let refusals: Vec<Error> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!((1..=2).contains(&refusals.len()) && server.requests.lock().len() == 7 - refusals.len());
    for refusal in refusals {
        assert_eq!((refusal.class, refusal.code.as_str()), (Class::Throttled, "RequestBudgetSpent"));
        assert!(refusal.retry_after.is_some());
    }
    assert!(!rig.arm.budget(SUBSCRIPTION).has_spare_reads());
    assert_eq!(fetch(instance.segments(), "").await, Ok(200));
}
