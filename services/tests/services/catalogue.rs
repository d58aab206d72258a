use std::time::Duration;

use capvmss_services::parse_catalogue;
use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn many_callers_share_one_fetch_and_one_failure() {
    let rig = Rig::start().await;
    let ask = || join_all((0..20).map(|_| rig.azure.catalogue(&rig.arm, SUBSCRIPTION, "eastus")));
    rig.sim.add_fault(Fault::error("GET", "/skus", 500, "InternalServerError", "Oops.").times(1));
    assert!(ask().await.iter().all(Result::is_err));
    assert!(ask().await.iter().all(|catalogue| catalogue.as_ref().unwrap().zones() == ["1", "2", "3"]));
    assert_eq!(rig.sim.requests().len(), 2);
    assert!(rig.azure.catalogue(&rig.arm, SUBSCRIPTION, "westcentralus").await.unwrap().zones().is_empty());
}

#[tokio::test]
async fn a_refresh_that_fails_serves_the_last_catalogue() {
    let rig = Rig::with(|options| options.catalogue_lifetime = Duration::ZERO).await;
    let first = rig.azure.catalogue(&rig.arm, SUBSCRIPTION, "eastus").await;
    let outage = rig.sim.add_fault(Fault::error("GET", "/skus", 503, "ServiceUnavailable", "Later."));
    assert_eq!(rig.azure.catalogue(&rig.arm, SUBSCRIPTION, "eastus").await.unwrap(), first.unwrap());
    assert_eq!(rig.sim.fired(outage), 1);
}

#[tokio::test]
async fn a_throttled_fetch_is_not_repeated_before_its_time() {
    let rig = Rig::start().await;
    let throttle =
        rig.sim.add_fault(Fault::error("GET", "/skus", 429, "SubscriptionRequestsThrottled", "Wait.").retry_after(600));
    for _ in 0..3 {
        assert_eq!(rig.azure.catalogue(&rig.arm, SUBSCRIPTION, "eastus").await.unwrap_err().class, Class::Throttled);
    }
    assert_eq!(rig.sim.fired(throttle), 1);
}

#[test]
#[ignore = "needs CONFORMANCE_DATA"]
fn a_real_catalogue_loads_whole_with_its_restrictions_and_ultra_ssd_zones() {
    let data = conformance_data();
    let catalogue = parse_catalogue(&std::fs::read(data.join("skus/eastus-2020-08.json")).unwrap(), "eastus").unwrap();
    let size = catalogue.find("standard_d4s_v3").unwrap();
    assert_eq!(
        (catalogue.sizes.len(), size.vcpus, size.memory_gib, size.max_data_disks),
        (377, Some(4), Some(16.0), Some(8))
    );
    assert!(
        size.premium_storage
            && size.accelerated_networking
            && size.zones == ["1", "2", "3"]
            && !size.ultra_ssd_zones.is_empty()
    );
    assert!(catalogue.sizes.iter().any(|size| size.restriction.as_deref() == Some("NotAvailableForSubscription")));
    assert_eq!(catalogue.find("Standard_M8-2ms").unwrap().vcpus, Some(2));
    let gpus =
        |name: &str| json!(catalogue.find(name).unwrap().node_shape(&Default::default(), &Default::default()).capacity);
    assert_eq!(
        (&gpus("Standard_NC12")["nvidia.com/gpu"], &gpus("Standard_NV32as_v4")["amd.com/gpu"]),
        (&json!("2"), &json!("1"))
    );
}
