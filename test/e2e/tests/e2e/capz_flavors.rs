//! All of the Go provider's self-managed flavors, unchanged and side by side, against what it made of them.

use std::collections::BTreeSet;

use anyhow::ensure;
use futures::future::try_join_all;

use crate::capz::differences::disagreements_with_manual;
use crate::capz::{Recordings, comparison};
use crate::support::*;

/// More at once would leave each too small a share of a small machine to be ready in time.
const CLUSTERS_AT_ONCE: usize = 7;
const RKE2: &str = "cluster-template-clusterclass-rke2.yaml";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CONFORMANCE_DATA"]
async fn every_recorded_cluster_gets_ready_workers_and_the_go_providers_resources_and_leaves_nothing() -> Result<()> {
    let data = conformance_data();
    let recordings = Recordings::start(&data, Options::default()).await?;
    let (sandbox, all) = (&recordings.sandbox, recordings.objects());
    let before = sandbox.armsim().resources();
    let mut cases = try_join_all(Recordings::names(&data)?.iter().map(|name| recordings.case(name))).await?;
    let flavors: BTreeSet<&str> =
        cases.iter().flat_map(|case| items(&case.recorded["flavors"])).map(text).chain([RKE2]).collect();
    assert!(cases.len() >= 21 && flavors.len() >= 20, "only {} clusters of {flavors:?} were found", cases.len());
    // RKE2's kinds are not installed, and Cluster API refuses its ClusterClass, which declares none of its variables.
    let mut rke2 = recordings.generate(RKE2, "rke2").await?;
    rke2.0.retain(|object| text(&object["kind"]).starts_with("Azure"));
    sandbox.apply(&rke2.to_json()).await?;

    let mut differences = Vec::new();
    for batch in cases.chunks_mut(CLUSTERS_AT_ONCE) {
        sandbox.apply(&batch.iter().map(|case| case.manifests.to_json()).collect::<String>()).await?;
        for case in &mut *batch {
            assert!(case.machine_count() >= 2, "{} has no workers", case.name);
            let what = format!("{} has {} ready Nodes", case.name, case.machine_count());
            case.cluster(sandbox).until(&what, async || case.is_settled(&all).await).await?;
            differences.extend(comparison::differences(&recordings, case).await?);
            all.delete("Cluster", &case.name).await?;
        }
        for case in batch {
            case.gone(&recordings).await?;
        }
        assert_eq!(sandbox.armsim().resources(), before);
    }
    for kind in ["AzureCluster", "AzureMachine", "AzureMachinePool", "AzureMachinePoolMachine"] {
        assert_eq!(all.list(kind, "").await?, Vec::<Value>::new());
    }
    let disagreements = disagreements_with_manual(&differences);
    ensure!(disagreements.is_empty(), "docs/clusters.md does not hold:\n{}", disagreements.join("\n"));
    Ok(())
}
