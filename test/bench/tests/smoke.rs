//! The benchmark at its smallest. Counts are asserted, and times are not.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use armsim::tls::LoopbackCertificate;
use axum::{Json, Router};
use serde_json::{Value, json};

const BENCH: &str = env!("CARGO_BIN_EXE_bench");
const KEYS: &str = "idle_calls_per_sync grow_calls shrink_calls roll_calls roll_overhead reaction_median_ms \
    reaction_p99_ms shrink_reaction_ms throttled_calls idle_rss_mib fleet_rss_mib fleet_growth big_pool_growth \
    secrets_rss_mib churn_rss_mib default_roll_overhead flexible_roll_calls placed_grow_calls \
    placed_idle_calls_per_sync fallback_overhead_s cluster_overhead bystander_slowdown";

async fn bench(args: &[&str]) -> Result<BTreeMap<String, f64>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("new/bench.json");
    let mut command = tokio::process::Command::new(BENCH);
    let ran =
        command.env_remove("CONFORMANCE_DATA").args(["--smoke", "--output"]).arg(&file).args(args).output().await?;
    ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let figures: BTreeMap<String, f64> = serde_json::from_slice(&fs::read(file)?)?;
    let table = String::from_utf8(ran.stdout)?;
    ensure!(figures.keys().all(|key| table.contains(key)), "{table}");
    Ok(figures)
}

#[tokio::test]
async fn every_figure_is_measured_and_the_counts_are_within_their_targets() -> Result<()> {
    let figures = bench(&[]).await?;
    assert!(KEYS.split(' ').all(|key| figures.contains_key(key)), "{figures:#?}");
    assert_eq!([figures["grow_writes"], figures["throttled_calls"]], [1.0, 0.0], "{figures:#?}");
    for (key, most) in [("grow_calls", 20.0), ("shrink_calls", 20.0), ("shrink_writes", 2.0), ("churn_vms", 100.0)] {
        assert!((1.0..=most).contains(&figures[key]), "{figures:#?}");
    }
    // Nothing can be quicker than Azure's own delays.
    assert!(
        ["roll_overhead", "default_roll_overhead", "cluster_overhead"].iter().all(|key| figures[*key] >= 1.0),
        "{figures:#?}"
    );
    // The window may open or close between the two reads of a resync.
    assert!((0.5..=2.5).contains(&figures["idle_calls_per_sync"]), "{figures:#?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs CONFORMANCE_DATA"]
async fn the_scenarios_on_real_sizes_and_prices_are_measured() -> Result<()> {
    let figures = bench(&["--only=catalogue,cost", &format!("--data={}", std::env::var("CONFORMANCE_DATA")?)]).await?;
    assert!(
        (1.0..2.0).contains(&figures["cost_over_best"]) && figures.contains_key("catalogue_pass_ms"),
        "{figures:#?}"
    );
    Ok(())
}

/// Our manager stands for the other provider's. It is told of no endpoint, and this test serves its webhook.
#[tokio::test]
async fn another_provider_runs_behind_the_proxy_with_its_own_components_and_webhook() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [components, script, flags, serving] =
        ["components", "manager", "flags", "serving"].map(|it| folder.path().join(it));
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let ours = concat!("out/infrastructure-vmss/v", env!("CARGO_PKG_VERSION"), "/infrastructure-components.yaml");
    fs::write(&components, fs::read_to_string(checkout.join(ours))? + include_str!("webhook.yaml"))?;
    let manager = Path::new(BENCH).with_file_name("capvmss");
    let [flags_path, serving_path, manager] = [&flags, &serving, &manager].map(|path| path.display());
    let lines = [
        format!("echo \"$3 $4\" >'{flags_path}.new' && mv '{flags_path}.new' '{flags_path}'"),
        format!("until rm '{serving_path}' 2>/dev/null; do sleep 0.1; done"),
        format!("health=$1 metrics=$2; shift 4; exec '{manager}' manager \"$health\" \"$metrics\" \"$@\""),
    ];
    fs::write(&script, lines.join("\n"))?;

    let command = format!("--provider-command=sh '{}'", script.display());
    let args = ["--only=fleet", &command, &format!("--provider-components={}", components.display())];
    let admitted = Arc::new(AtomicUsize::new(0));
    let figures = tokio::select! {
        figures = bench(&args) => figures?,
        failure = serve_webhook(&flags, &serving, admitted.clone()) => return failure,
    };
    assert!(figures["fleet_cpu_s"] > 0.0 && admitted.load(Ordering::Relaxed) == 13, "{figures:?} {admitted:?}");
    Ok(())
}

/// On the port of each start of the manager.
async fn serve_webhook(flags: &Path, serving: &Path, admitted: Arc<AtomicUsize>) -> Result<()> {
    let admit = async move |Json(review): Json<Value>| {
        admitted.fetch_add(1, Ordering::Relaxed);
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    let (router, mut servers) = (Router::new().fallback(admit), tokio::task::JoinSet::new());
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let Ok(given) = fs::read_to_string(flags) else { continue };
        fs::remove_file(flags)?;
        let flag = |name: &str| given.split_whitespace().find_map(|flag| flag.strip_prefix(name)).unwrap();
        let read = |file| fs::read_to_string(Path::new(flag("--webhook-cert-dir=")).join(file));
        let identity = LoopbackCertificate { ca: String::new(), certificate: read("tls.crt")?, key: read("tls.key")? };
        let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{}", flag("--webhook-port="))).await?;
        servers.abort_all();
        servers.spawn(identity.serve(listener, router.clone())?);
        fs::write(serving, "")?;
    }
}

#[tokio::test]
async fn components_that_cannot_be_read_are_named() {
    let error = bench(&["--provider-command=true", "--provider-components=absent.yaml"]).await.unwrap_err();
    assert!(error.to_string().contains("--provider-components: cannot read absent.yaml"), "{error}");
}
