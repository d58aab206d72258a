use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    api::{PostParams, WatchEvent, WatchParams},
    config::Kubeconfig,
};
use sandbox::{Options, Sandbox};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_manager_runs_as_its_deployment_says_and_everything_stops_on_drop() {
    let options = Options { proxy: true, manager_args: vec!["--extra".into()], ..options() };
    let sandbox = tokio::spawn(Sandbox::start(options)).await.unwrap().unwrap();
    let log = || std::fs::read_to_string(sandbox.manager_log()).unwrap();
    let authority = format!("AZURE_AUTHORITY_HOST={}\n", sandbox.armsim().url());
    let prices = format!("AZURE_RETAIL_PRICES_ENDPOINT={}/api/retail/prices\n", sandbox.armsim().url());
    for expected in
        ["args: --from-deployment --health-addr=127.0.0.1:", " --extra\n", "DEPLOYMENT=literal\n", &authority, &prices]
    {
        assert!(log().contains(expected), "{expected} is not in {}", log());
    }
    assert!(!log().contains("CARGO"), "the test's own environment leaked");

    let kubeconfig = log().lines().find_map(|line| line.strip_prefix("KUBECONFIG=")).unwrap().to_owned();
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    let forbidden = Api::<Secret>::all(client.clone()).list(&Default::default()).await.unwrap_err();
    assert!(forbidden.to_string().contains("system:serviceaccount:capvmss-system:stand-in"), "{forbidden}");

    let (maps, proxy) = (Api::<ConfigMap>::namespaced(client, "default"), sandbox.proxy().unwrap());
    let mut events = maps.watch(&WatchParams::default().disable_bookmarks(), "0").await.unwrap().boxed();
    proxy.hold_watch("configmaps");
    let map = serde_json::from_value(json!({"metadata": {"name": "news"}})).unwrap();
    maps.create(&PostParams::default(), &map).await.unwrap();
    assert_eq!(maps.list(&Default::default()).await.unwrap().items.len(), 1);
    assert!(tokio::time::timeout(Duration::from_millis(500), events.next()).await.is_err(), "the event was not held");
    proxy.release_watch("configmaps");
    assert!(matches!(events.try_next().await.unwrap(), Some(WatchEvent::Added(_))));
    let writes: Vec<_> = proxy.writes().iter().map(|it| format!("{} {} {}", it.method, it.path, it.status)).collect();
    assert_eq!(writes, ["POST /api/v1/namespaces/default/configmaps 201"]);

    let first = sandbox.process_ids()["capvmss"];
    sandbox.kill_manager();
    assert!(!sandbox.process_ids().contains_key("capvmss"));
    sandbox.restart_manager(&["--again"]).await.unwrap();
    assert!(sandbox.process_ids()["capvmss"] != first && log().contains(" --again\n"));

    let dir = sandbox.dir().to_owned();
    assert_eq!(processes_in(&dir).len(), 8);
    drop(sandbox);
    assert_eq!((processes_in(&dir), dir.exists()), (vec![], false));
}

#[tokio::test]
async fn a_failed_start_says_why_and_leaves_no_process() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { dir: Some(dir.path().into()), manager_args: vec!["--fail".into()], ..options() };
    let error = Sandbox::start(options).await.err().unwrap().to_string();
    assert!(error.starts_with("capvmss ended with exit status: 3"), "{error}");
    assert_eq!(processes_in(dir.path()), [""; 0]);
}

#[tokio::test]
async fn someone_elses_files_are_not_replaced() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("env"), "mine").unwrap();
    assert!(Sandbox::start(Options { dir: Some(dir.path().into()), ..options() }).await.is_err());
    assert_eq!(std::fs::read_to_string(dir.path().join("env")).unwrap(), "mine");
}
