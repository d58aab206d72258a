//! What works with the Go provider is accepted, and whatever has no effect is named.

use base64::prelude::{BASE64_STANDARD, Engine};
use capvmss_api::defaults::VmKind;
use capvmss_api::record::Record;
use capvmss_api::{AzureMachinePoolSpec, AzureMachineSpec, Caching, Problems, RollingUpdate, tags, validation};

use crate::support::*;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

fn fields(problems: Problems) -> Vec<String> {
    assert!(problems.0.iter().all(|problem| problem.reason == "FieldNotApplied"), "{problems}");
    problems.0.into_iter().map(|problem| problem.field).collect()
}

#[test]
fn a_cluster_with_a_field_that_has_no_effect_is_accepted_and_the_field_named() {
    let network = |fields: Value| json!({"networkSpec": fields});
    let subnet =
        |member: &str, value: Value| network(json!({"subnets": [{"name": "a", "role": "node", member: value}]}));
    let hosted = |fields: Value| json!({"controlPlaneEnabled": false, "networkSpec": fields});
    let stray = json!({"id": "/elsewhere"});
    for (spec, field) in [
        (network(json!({"vnet": stray})), "vnet.id"),
        (subnet("id", json!("dummy")), "subnets[a].id"),
        (subnet("securityGroup", stray.clone()), "securityGroup.id"),
        (subnet("routeTable", stray.clone()), "routeTable.id"),
        (subnet("natGateway", stray.clone()), "natGateway.id"),
        (network(json!({"nodeOutboundLB": stray})), "nodeOutboundLB.id"),
        (network(json!({"nodeOutboundLB": {"sku": "Basic"}})), "nodeOutboundLB.sku"),
        (network(json!({"nodeOutboundLB": {"type": "public"}})), "nodeOutboundLB.type"),
        (network(json!({"apiServerLB": {"type": "Internal", "frontendIPsCount": 2}})), "frontendIPsCount"),
        (hosted(json!({"controlPlaneOutboundLB": {}})), "controlPlaneOutboundLB"),
        (hosted(json!({"privateDNSZoneName": "a.b"})), "privateDNSZoneName"),
        (json!({"failureDomains": {"1": {}, "4": {}}}), "failureDomains[4]"),
        (json!({"additionalTags": {"Team": "a", "team": "b", "Env": "c", "env": "c"}}), "additionalTags[team]"),
    ] {
        let cluster = cluster(spec, &mut Record::default());
        assert_eq!([validation::cluster(&cluster), validation::cluster_in_network(&cluster)].map(|it| it.0), [[], []]);
        let named = fields(validation::unused_in_cluster(&cluster, Some(&["1".to_owned()])));
        assert!(matches!(&named[..], [only] if only.ends_with(field)), "{field}: {named:?}");
    }
}

#[test]
fn a_pool_is_accepted_as_people_write_it() {
    let cluster = cluster(json!({"azureEnvironment": "AzureChinaCloud"}), &mut Record::default());
    let template = json!({
        "osDisk": {"osType": "linux", "managedDisk": {"storageAccountType": "premium_lrs"}},
        "sshPublicKey": BASE64_STANDARD.encode(format!("# ours\n{KEY} one\n{KEY} two\n")),
        "networkInterfaces": [{"subnetName": "DEMO-node-subnet"}, {"subnetName": "unlisted"}],
        "securityProfile": {"uefiSettings": {"vTpmEnabled": true}},
        "disableVMBootstrapExtension": false,
    });
    let spec: AzureMachinePoolSpec = parse(json!({"location": "eastus", "template": template, "zoneBalance": true,
        "roleAssignmentName": "stray", "systemAssignedIdentityRole": {"scope": "subscriptions/a"}}));
    assert_eq!(validation::pool("pool", &spec, &cluster), Problems::default());
    assert_eq!(
        fields(validation::unused_in_pool(&spec, &[], &cluster)),
        [
            "spec.template.disableVMBootstrapExtension",
            "spec.roleAssignmentName",
            "spec.zoneBalance",
            "spec.template.securityProfile.uefiSettings"
        ]
    );
    let vm = vm_in(&cluster, template, VmKind::PoolInstance, false, &mut Record::default()).unwrap();
    assert!(!vm.wants_bootstrap_extension() && !vm.wants_uefi_features());
    let vm = json!(vm);
    assert_eq!(
        [
            &vm["osDisk"]["osType"],
            &vm["osDisk"]["managedDisk"]["storageAccountType"],
            &vm["networkInterfaces"][0]["subnetName"]
        ],
        ["Linux", "Premium_LRS", "demo-node-subnet"]
    );
}

#[test]
fn a_machine_may_name_azures_resolver_and_an_extension_that_it_forbids() {
    let cluster = cluster(json!({}), &mut Record::default());
    let spec = parse(json!({"dnsServers": ["AzureProvidedDNS"], "disableExtensionOperations": true,
        "disableVMBootstrapExtension": false}));
    assert_eq!(validation::machine("a", &spec, &cluster), Problems::default());
    assert_eq!(fields(validation::unused_in_machine(&spec, &cluster)), ["spec.disableVMBootstrapExtension"]);
}

#[test]
fn an_identitys_stray_fields_are_named() {
    let spec = parse(json!({"type": "WorkloadIdentity", "certPath": "/a", "clientSecret": {"name": "b"}}));
    assert_eq!(validation::identity(&spec, Some("AzurePublicCloud")), Problems::default());
    assert_eq!(fields(validation::unused_in_identity("a/b", &spec)).len(), 2);
}

#[test]
fn only_written_zeros_keep_a_pool_from_rolling() {
    let limits = |surge: Value, unavailable: Value| {
        parse::<RollingUpdate>(json!({"maxSurge": surge, "maxUnavailable": unavailable})).limits(5)
    };
    assert_eq!([limits(json!("0%"), json!(0)), limits(json!(0), json!("0%"))], [(0, 0); 2]);
    assert_eq!(limits(json!(0), json!("10%")), (0, 1));
}

#[test]
fn a_pools_tag_wins_over_the_clusters_in_any_case() {
    let merged = tags::merged(&parse(json!({"Team": "cluster", "env": "a"})), &parse(json!({"team": "pool"})));
    assert_eq!(json!(merged), json!({"team": "pool", "env": "a"}));
}

/// A pool's revision is a hash of its defaulted spec, so a change of these values would replace its nodes.
#[test]
fn a_pools_disks_get_the_caching_that_azure_takes_only_as_they_are_sent() {
    let stated = json!({"osDisk": {"diffDiskSettings": {"option": "Local"}},
        "dataDisks": [{"nameSuffix": "a", "managedDisk": {"storageAccountType": "PremiumV2_LRS"}}]});
    let cluster = cluster(json!({}), &mut Record::default());
    let vm = vm_in(&cluster, stated, VmKind::PoolInstance, false, &mut Record::default()).unwrap();
    assert_eq!([vm.os_disk.caching_type, vm.data_disks[0].caching_type], [Some(Caching::None), None]);
    assert_eq!([vm.os_disk.caching(), vm.data_disks[0].caching()], [Some(Caching::ReadOnly), Some(Caching::None)]);
}

#[test]
fn a_premium_v2_disk_gets_no_caching_and_its_stored_digest_still_holds() {
    let stated = json!({"dataDisks": [{"nameSuffix": "a", "managedDisk": {"storageAccountType": "PremiumV2_LRS"}}]});
    let (mut record, spec) = (Record::default(), parse::<AzureMachineSpec>(stated.clone()));
    let vm = vm_in(&cluster(json!({}), &mut Record::default()), stated, VmKind::Worker, false, &mut record).unwrap();
    assert_eq!(vm.data_disks[0].caching_type, Some(Caching::None));
    record = Record::default();
    let mut earlier = AzureMachineSpec { vm: vm.clone(), ..spec.clone() };
    earlier.vm.data_disks[0].caching_type = Some(Caching::ReadWrite);
    validation::machine_unchanged(&AzureMachineSpec::default(), &earlier, &mut record);
    assert_eq!(validation::machine_unchanged(&spec, &AzureMachineSpec { vm, ..spec.clone() }, &mut record).0, []);
}
