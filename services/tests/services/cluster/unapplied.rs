//! Fields that cannot have their effect are named, and hold nothing up.

use super::borrowed::{in_corp, seed_corp, writes_to};
use super::*;

fn in_network<const N: usize>(fields: [&str; N]) -> [String; N] {
    fields.map(|field| format!("spec.networkSpec.{field}"))
}

#[tokio::test]
async fn zones_that_the_go_provider_did_not_apply_are_named_on_takeover() {
    for type_ in ["Public", "Internal"] {
        let rig = &Rig::start().await;
        let spec = |zones: Value| {
            json!({"controlPlaneEndpoint": {"host": "set"}, "networkSpec": {"apiServerLB": {"type": type_, "availabilityZones": zones},
                "subnets": [{"name": "nodes", "role": "node", "natGateway": {"name": "out", "zones": zones}}]}})
        };
        TestCluster::new(rig).apply(&spec(json!([]))).await;
        let (writes, mut cluster) = (rig.sim.writes().len(), TestCluster::new(rig));
        let unapplied = in_network(["subnets[nodes].natGateway.zones", "apiServerLB.availabilityZones"]);
        assert_eq!(cluster.apply(&spec(json!(["2"]))).await, unapplied);
        assert!(cluster.apply(&spec(json!([]))).await.is_empty());
        assert_eq!(rig.sim.writes().len(), writes);
    }
}

#[tokio::test]
async fn settings_that_a_users_address_or_gateway_lacks_are_named() {
    let rig = &Rig::start().await;
    let group = rig.seed_group("demo");
    let standard =
        |properties: Value| json!({"location": "eastus", "sku": {"name": "Standard"}, "properties": properties});
    for name in ["their-api", "their-exit", "their-jump"] {
        let body = standard(json!({"publicIPAllocationMethod": "Static"}));
        outside(rig, &group.network("publicIPAddresses", name), Some(body)).await;
    }
    outside(rig, &group.network("natGateways", "their-gateway"), Some(standard(json!({})))).await;
    let address = |name: &str| json!({"name": name, "dnsName": format!("{name}.example.com"), "ipTags": [{"type": "RoutingPreference", "tag": "Internet"}]});
    let gateway = json!({"name": "their-gateway", "zones": ["1"], "ip": address("their-exit")});
    let mut spec = json!({"bastionSpec": {"azureBastion": {"publicIP": address("their-jump")}}, "networkSpec": {
        "subnets": [{"name": "nodes", "role": "node", "natGateway": gateway}],
        "apiServerLB": {"availabilityZones": ["1"], "frontendIPs": [{"name": "a", "publicIP": address("their-api")}]}}});
    let mut unapplied = Vec::from(in_network([
        "subnets[nodes].natGateway.ip.ipTags",
        "subnets[nodes].natGateway.ip.dnsName",
        "subnets[nodes].natGateway.zones",
        "subnets[nodes].natGateway.ip",
        "apiServerLB.availabilityZones",
        "apiServerLB.frontendIPs[0].publicIP.ipTags",
    ]));
    unapplied.extend(["ipTags", "dnsName"].map(|field| format!("spec.bastionSpec.azureBastion.publicIP.{field}")));
    let mut cluster = TestCluster::new(rig);
    assert_eq!(cluster.apply(&spec).await, unapplied);

    spec["controlPlaneEndpoint"] = json!({"host": "other.example.com"});
    unapplied.insert(6, "spec.networkSpec.apiServerLB.frontendIPs[0].publicIP.dnsName".into());
    assert_eq!(cluster.apply(&spec).await, unapplied);
    assert_eq!(writes_to(rig, "/their-"), 0);
}

#[tokio::test]
async fn on_a_users_subnet_only_the_go_providers_stored_rules_go_unnamed() {
    let rig = &Rig::start().await;
    seed_corp(rig).await;
    let stored = |name: &str, description: &str, priority: u16, port: &str| {
        json!({"name": name, "description": description, "priority": priority, "action": "Allow", "direction": "Inbound",
            "protocol": "Tcp", "source": "*", "sourcePorts": "*", "destination": "*", "destinationPorts": port})
    };
    let rules =
        [stored("allow_ssh", "Allow SSH", 2200, "22"), stored("allow_apiserver", "Allow K8s API Server", 2201, "6443")];
    let (mut cluster, mut spec) = (TestCluster::new(rig), in_corp(&[]));
    spec["networkSpec"]["subnets"][0]["securityGroup"] = json!({"securityRules": rules});
    assert!(cluster.apply(&spec).await.is_empty());
    for index in 0..rules.len() {
        let mut spec = spec.clone();
        spec["networkSpec"]["subnets"][0]["securityGroup"]["securityRules"][index]["source"] = json!("192.0.2.0/24");
        assert_eq!(cluster.apply(&spec).await, in_network(["subnets[servers].securityGroup.securityRules"]));
    }
}

#[tokio::test]
async fn the_first_subnet_gives_a_shared_gateway_its_settings_and_they_outlast_it() {
    let rig = &Rig::start().await;
    let subnet = |name: &str, gateway: Value| json!({"name": name, "role": "node", "natGateway": gateway});
    let subnets = [
        subnet("a", json!({"name": "out", "zones": ["1"], "ip": {"name": "first"}})),
        subnet("b", json!({"name": "out", "zones": ["2"], "ip": {"name": "second"}})),
        subnet("c", json!({"name": "out"})),
    ];
    let mut cluster = TestCluster::new(rig);
    let unapplied = in_network(["subnets[b].natGateway.ip.name", "subnets[b].natGateway.zones"]);
    assert_eq!(cluster.apply(&json!({"networkSpec": {"subnets": subnets}})).await, unapplied);
    assert!(cluster.apply(&json!({"networkSpec": {"subnets": subnets[2..]}})).await.is_empty());
    assert_has(
        &find(rig, "/out"),
        json!({"zones": ["1"], "properties": {"publicIpAddresses": [reference(rig, "/first")]}}),
    );
    assert_eq!(writes_to(rig, "/second") + writes_to(rig, "/pip-out"), 0);
}

#[tokio::test]
async fn the_api_servers_ip_tags_reach_azure_and_a_later_change_is_named() {
    let rig = &Rig::start().await;
    let spec = |tags: Value| json!({"networkSpec": {"apiServerLB": {"frontendIPs": [{"name": "a", "publicIP": {"name": "api", "ipTags": tags}}]}}});
    let mut cluster = TestCluster::new(rig);
    assert!(cluster.apply(&spec(json!([{"type": "RoutingPreference", "tag": "Internet"}]))).await.is_empty());
    for tags in [json!([]), json!([{"type": "FirstPartyUsage", "tag": "/Sql"}])] {
        assert_eq!(cluster.apply(&spec(tags)).await, in_network(["apiServerLB.frontendIPs[0].publicIP.ipTags"]));
    }
    assert_eq!(
        find(rig, "/api")["properties"]["ipTags"],
        json!([{"ipTagType": "RoutingPreference", "tag": "Internet"}])
    );
}
