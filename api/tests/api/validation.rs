use capvmss_api::record::Record;
use capvmss_api::validation::{self, unsupported};
use capvmss_api::{AllowedNamespaces, Problems};

use crate::support::*;

#[track_caller]
fn assert_refuses(problems: &Problems, field: &str) {
    assert!(problems.0.iter().any(|problem| problem.field.contains(field)), "{field} is not refused in: {problems}");
}

#[test]
fn a_bad_cluster_is_refused_by_field() {
    let subnet = |fields: Value| {
        let mut subnet = fields;
        (subnet["name"], subnet["role"]) = (json!("a"), json!("node"));
        json!({"networkSpec": {"subnets": [subnet]}})
    };
    let rule = |name: &str| json!({"name": name, "priority": 100});
    let sharing = |second: Value| {
        let subnets = [("a", rule("x")), ("b", second)]
            .map(|(name, rule)| json!({"name": name, "role": "node", "securityGroup": {"securityRules": [rule]}}));
        json!({"networkSpec": {"subnets": subnets}})
    };
    assert!(validation::cluster(&cluster(sharing(rule("x")), &mut Record::default())).is_empty());
    for (spec, field) in [
        (json!({"azureEnvironment": "AzureGermanCloud"}), "spec.azureEnvironment"),
        (json!({"resourceGroup": "a/../b"}), "spec.resourceGroup"),
        (json!({"additionalTags": {"a/b": ""}}), "spec.additionalTags"),
        (json!({"additionalTags": {"CAPVMSS-owner": ""}}), "spec.additionalTags"),
        (json!({"networkSpec": {"vnet": {"name": "a?b"}}}), "vnet.name"),
        (json!({"networkSpec": {"vnet": {"id": "/elsewhere"}}}), "vnet.id"),
        (json!({"networkSpec": {"apiServerLB": {"frontendIPsCount": 2}}}), "frontendIPsCount"),
        (sharing(json!({"name": "x", "priority": 200})), "subnets[b].securityGroup.securityRules[x].name"),
        (sharing(rule("y")), "subnets[b].securityGroup.securityRules[y].priority"),
        (subnet(json!({"cidrBlocks": ["10.1.0.1/16"]})), "subnets[a].cidrBlocks"),
        (subnet(json!({"cidrBlocks": ["192.168.0.0/24"]})), "subnets[a].cidrBlocks"),
        (subnet(json!({"cidrBlocks": ["10.0.1.0/24"]})), "cidrBlocks"),
        (subnet(json!({"securityGroup": {"securityRules": [rule("x"), rule("y")]}})), "securityRules[y].priority"),
    ] {
        assert_refuses(&validation::cluster(&cluster(spec, &mut Record::default())), field);
    }
}

#[test]
fn a_bad_pool_is_refused_by_field() {
    let cluster = cluster(json!({}), &mut Record::default());
    let check = |name: &str, mut spec: Value| {
        spec["location"] = json!("East US");
        validation::pool(name, &parse(spec), &[], &cluster)
    };
    let template = |fields: Value| json!({"template": fields});
    let ultra =
        json!({"nameSuffix": "a", "cachingType": "ReadOnly", "managedDisk": {"storageAccountType": "UltraSSD_LRS"}});
    assert!(check("pool", json!({})).is_empty());
    assert_refuses(&check(&"a".repeat(59), json!({})), "metadata.name");
    for (spec, field) in [
        (json!({"zoneBalance": true}), "spec.zoneBalance"),
        (json!({"userAssignedIdentities": [{"providerID": "name"}]}), "userAssignedIdentities[0]"),
        (json!({"systemAssignedIdentityRole": {"scope": "group"}}), "systemAssignedIdentityRole.scope"),
        (template(json!({"sshPublicKey": "ssh-rsa AAAA"})), "sshPublicKey"),
        (
            template(json!({"osDisk": {"managedDisk": {"storageAccountType": "Fast"}}})),
            "osDisk.managedDisk.storageAccountType",
        ),
        (template(json!({"dataDisks": [ultra]})), "dataDisks[0].cachingType"),
        (
            template(json!({"dataDisks": [ultra], "additionalCapabilities": {"ultraSSDEnabled": false}})),
            "ultraSSDEnabled",
        ),
        (template(json!({"spotVMOptions": {"maxPrice": 0}})), "maxPrice"),
        (
            template(json!({"spotVMOptions": {"evictionPolicy": "Deallocate"}, "osDisk": {"diffDiskSettings": {}}})),
            "evictionPolicy",
        ),
        (template(json!({"securityProfile": {"uefiSettings": {"vTpmEnabled": true}}})), "securityProfile"),
        (template(json!({"vmExtensions": [{"name": "a"}, {"name": "A"}]})), "vmExtensions[1]"),
        (template(json!({"diagnostics": {"boot": {"storageAccountType": "UserManaged"}}})), "storageAccountURI"),
    ] {
        assert_refuses(&check("pool", spec), field);
    }
}

#[test]
fn each_field_that_does_not_work_is_refused_by_name() {
    let network = json!({
        "vnet": {"resourceGroup": "other", "cidrBlocks": ["fd00::/48"], "peerings": [{}]},
        "subnets": [{"name": "a", "role": "bastion", "serviceEndpoints": [{}], "privateEndpoints": [{}]}],
        "apiServerLB": {"type": "Internal", "frontendIPs": [{"privateIP": "10.0.0.1"}, {}]},
        "additionalAPIServerLBPorts": [{}], "nodeOutboundLB": {}, "controlPlaneOutboundLB": {},
        "privateDNSZone": "None", "privateDNSZoneName": "a", "privateDNSZoneResourceGroup": "a",
    });
    let spec = json!({
        "networkSpec": network, "controlPlaneEnabled": false, "bastionSpec": {"azureBastion": {}},
        "extendedLocation": {},
        "cloudProviderConfigOverrides": {"rateLimits": [{}]},
    });
    let problems = unsupported::in_cluster(&cluster(spec, &mut Record::default()).spec);
    assert_eq!((problems.0.len(), problems.reason()), (19, "UnsupportedField"));
    assert!(
        problems
            .to_string()
            .contains("spec.networkSpec.apiServerLB.type: Internal is not supported by this release; remove it")
    );

    assert_refuses(&unsupported::in_identity(&parse(json!({"type": "ServicePrincipalCertificate"}))), "spec.type");
}

#[test]
fn only_an_empty_object_a_listed_name_or_a_matching_selector_allows_a_namespace() {
    let labels = [("team".to_owned(), "a".to_owned())].into();
    for (allowed, expected) in [
        (json!({}), true),
        (json!({"list": ["mine"]}), true),
        (json!({"list": ["other"], "selector": {"matchLabels": {"team": "a"}}}), true),
        (json!({"selector": {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a"]}]}}), true),
        (json!({"list": []}), false),
        (json!({"list": ["other"]}), false),
        (json!({"selector": {}}), false),
        (json!({"selector": {"matchLabels": {}}}), false),
        (json!({"selector": {"matchLabels": {"team": "b"}}}), false),
        (json!({"selector": {"matchExpressions": [{"key": "team", "operator": "Wrong"}]}}), false),
    ] {
        assert_eq!(parse::<AllowedNamespaces>(allowed.clone()).allows("mine", &labels), expected, "{allowed}");
    }
}
