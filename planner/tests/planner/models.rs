//! From a spec to a model: its zones, which problems stop it, and when the last accepted spec stands in.

use std::sync::Arc;

use capvmss_api::azure::{Class, Error};
use capvmss_api::defaults::{self, ClusterContext, ResolvedCluster};
use capvmss_api::market::PriceLookup;
use capvmss_api::platform::{ImageLookup, ImageProperties, Platform};
use capvmss_api::record::Record;
use capvmss_api::size::{Catalogue, VmSize};
use capvmss_api::{AzureMachinePool, Problems};
use capvmss_planner::model::*;
use capvmss_planner::placement::CandidateCache;
use capvmss_planner::pool::{Owner, Spec, Successor};
use capvmss_planner::versions::Skew;
use jiff::Timestamp;
use serde_json::{Value, json};

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

fn inputs(size: &str, mut spec: Value, zones: &[&str]) -> ModelInputs {
    spec["template"]["vmSize"] = json!(size);
    let spec = serde_json::from_value(spec).unwrap();
    ModelInputs { spec, version: "v1.34.3".into(), zones: strings(zones), ..Default::default() }
}

fn set(revision: Option<&str>, zones: &[&str]) -> Option<ExistingSet> {
    Some(ExistingSet { revision: revision.map(str::to_owned), zones: strings(zones) })
}

fn cluster() -> ResolvedCluster {
    let context = ClusterContext { name: "a", cluster_name: "a", api_server_port: None, default_subscription: "sub" };
    let cluster = serde_json::from_value(json!({"location": "eastus"})).unwrap();
    defaults::cluster(&cluster, &context, &mut Record::default())
}

/// The image is of generation 1, which the size `uefi` cannot boot.
fn draft_with(inputs: &ModelInputs, set: Option<ExistingSet>, prices: PriceLookup) -> Result<Draft, Problems> {
    let size = |(name, generations): (&str, &str)| VmSize {
        name: name.into(),
        zones: strings(&["1", "2", "3"]),
        platform: Platform::parse(generations, None),
        ..VmSize::default()
    };
    let sizes = [("small", "V1"), ("large", "V1"), ("uefi", "V2")].map(size).to_vec();
    let request = ModelRequest {
        name: "pool",
        inputs,
        is_placed: inputs.spec.placement.is_some(),
        bootstrap_secret: "workers",
        cluster: &cluster(),
        catalogue: Arc::new(Catalogue { location: "eastus".into(), sizes, max_fault_domains: None }),
        set: set.as_ref(),
    };
    let image = ImageProperties { platform: Platform::parse("V1", None), ..ImageProperties::of_default_images() };
    let vm = inputs.spec.template.vm.clone();
    let lookups = Lookups { vm, outbound: None, image: ImageLookup::Found(image), prices };
    request.draft(lookups, &mut CandidateCache::default(), &mut Record::default())
}

fn draft(inputs: &ModelInputs, set: Option<ExistingSet>) -> Draft {
    draft_with(inputs, set, PriceLookup::default()).unwrap()
}

#[test]
fn default_zones_are_chosen_only_when_the_set_is_made() {
    let inputs = inputs("small", json!({"defaultZones": "All"}), &[]);
    assert_eq!(draft(&inputs, None).zones, ["1", "2", "3"]);
    assert_eq!(draft(&inputs, set(None, &["2", "1"])).zones, ["1", "2"]);
    let regional = draft(&inputs, set(None, &[]));
    assert!(regional.zones.is_empty());
    assert!(regional.warnings.to_string().contains("spec.defaultZones"), "{}", regional.warnings);
}

#[test]
fn a_placed_pool_stops_using_a_zone_that_its_set_keeps() {
    let draft = draft(&inputs("small", json!({"placement": {}}), &["3", "1"]), set(None, &["1", "2"]));
    assert_eq!((draft.zones, draft.offerings.zones), (strings(&["1", "2", "3"]), strings(&["1", "3"])));
}

#[test]
fn the_size_is_part_of_the_revision_only_without_placement() {
    for (spec, is_same) in [(json!({}), false), (json!({"placement": {}}), true)] {
        let [small, large] = ["small", "large"].map(|size| draft(&inputs(size, spec.clone(), &[]), None).revision);
        assert_eq!(small == large, is_same, "{spec}");
    }
}

#[test]
fn a_size_that_cannot_boot_stops_a_new_model_and_never_one_that_azure_holds() {
    for spec in [json!({}), json!({"placement": {}})] {
        let inputs = inputs("uefi", spec, &[]);
        let revision = draft(&inputs, None).revision;
        for (set, is_refused) in
            [(None, true), (set(Some("older"), &[]), true), (set(Some(&revision), &[]), false), (set(None, &[]), false)]
        {
            let Draft { refusals, warnings, offerings, .. } = draft(&inputs, set);
            let (reported, other) = if is_refused { (refusals, warnings) } else { (warnings, refusals) };
            assert_eq!((reported.reason(), other.is_empty()), ("VMSizeCannotBootImage", true));
            assert_eq!(offerings.candidates.len(), 1);
        }
    }
}

#[test]
fn a_placed_pool_needs_a_first_size_that_is_known() {
    let inputs = inputs("smal", json!({"placement": {"vmSizes": ["large"]}}), &[]);
    let problems = draft_with(&inputs, None, PriceLookup::default()).unwrap_err();
    assert!(problems.to_string().contains("spec.template.vmSize"), "{problems}");
}

#[test]
fn the_condition_about_prices_stays_as_it_is_while_they_are_fetched() {
    let reasons = |spec, prices| {
        let conditions = draft_with(&inputs("small", spec, &[]), None, prices).unwrap().conditions();
        Vec::from_iter(conditions.into_iter().map(|(_, condition)| condition.map_or("-".into(), |it| it.reason)))
    };
    let (by_price, fetching) =
        (json!({"placement": {"order": "LowestPrice"}}), PriceLookup::Fetching { since: Timestamp::MIN });
    assert_eq!(reasons(json!({}), fetching.clone()), ["-", "-"]);
    assert_eq!(reasons(by_price.clone(), fetching), ["Accepted"]);
    assert_eq!(reasons(by_price.clone(), PriceLookup::Known(Arc::default())), ["Accepted", "PricesKnown"]);
    assert_eq!(reasons(by_price, PriceLookup::default()), ["Accepted", "PricesUnavailable"]);
}

#[test]
fn the_last_accepted_spec_stands_in_for_a_mistake_or_a_skew_and_only_in_a_pool_that_has_a_set() {
    let (inputs, mut record) = (inputs("small", json!({}), &[]), Record::default());
    inputs.clone().accept("v1-a", None, &Record::default(), &mut record);
    let choice = |verdict, set: Option<ExistingSet>| match SpecInUse::choose(
        verdict,
        Accepted::of(&record, &inputs.spec),
        set.as_ref(),
    ) {
        SpecInUse::Stated => "stated",
        SpecInUse::LastAccepted(_) | SpecInUse::AwaitingControlPlane(_, Some(_)) => "accepted",
        SpecInUse::AwaitingControlPlane(_, None) => "none",
    };
    let verdicts = || {
        let skew = Skew::between("v1.35.0", &strings(&["v1.34.3"])).unwrap();
        [Verdict::Usable, Verdict::Unknown, Verdict::Mistaken, Verdict::Skewed(skew)]
    };
    assert_eq!(verdicts().map(|it| choice(it, set(Some("v1-a"), &[]))), ["stated", "stated", "accepted", "accepted"]);
    assert_eq!(verdicts().map(|it| choice(it, None)), ["stated", "stated", "stated", "none"]);
    let accepted = Accepted::of(&record, &inputs.spec).unwrap();
    assert_eq!(["v1-a", "v1-a.edit", "v1-b"].map(|revision| accepted.gives(revision)), [true, true, false]);
}

#[test]
fn protected_settings_are_never_recorded() {
    let extension = json!({"name": "agent", "protectedSettings": {"key": "hunter2"}});
    let (inputs, mut record) =
        (inputs("small", json!({"template": {"vmExtensions": [extension]}}), &[]), Record::default());
    inputs.clone().accept("v1-a", None, &Record::default(), &mut record);
    assert!(!record.get("accepted/v1").unwrap().contains("hunter2"));
    assert_eq!(Accepted::of(&record, &inputs.spec).unwrap().inputs.spec, inputs.spec);
}

#[test]
fn tags_that_azure_would_refuse_give_way_to_the_last_accepted() {
    let with_tag = |name: &str| inputs("small", json!({"additionalTags": {name: "1"}}), &[]);
    let mut record = Record::default();
    with_tag("team").accept("v1-a", None, &Record::default(), &mut record);
    let used = |name, record| Vec::from_iter(usable_tags(&with_tag(name).spec, &cluster(), record).into_keys());
    let empty = Record::default();
    assert_eq!([used("cost", &record), used("a/b", &record), used("a/b", &empty)], [["cost"], ["team"], ["a/b"]]);
}

#[test]
fn a_lost_record_gets_the_disk_size_that_azure_shows_only_if_that_explains_the_revision() {
    let (inputs, set) = (inputs("small", json!({}), &[]), set(Some("v1-a"), &[]).unwrap());
    assert!(is_record_lost(&Record::default(), &set) && !is_record_lost(&Record::default(), &ExistingSet::default()));
    let made_of = serde_json::from_value(json!({"sshPublicKey": "a2V5", "osDisk": {"diskSizeGB": 77}})).unwrap();
    let recalled = |revision| {
        let text = Recalled::new(&inputs, &made_of, &Record::default()).choose(revision, &set).to_annotation();
        (text.contains("a2V5"), text.contains("77"))
    };
    assert_eq!([Some("v1-a"), Some("v1-b"), None].map(recalled), [(true, true), (true, false), (true, false)]);
}

#[test]
fn only_a_lookup_that_azure_calls_invalid_speaks_against_the_spec() {
    let is_mistake = |class| matches!(Verdict::of_failed_lookup(&Error::new(class, "Failed", "")), Verdict::Mistaken);
    assert_eq!([Class::Invalid, Class::Forbidden, Class::Transient].map(is_mistake), [true, false, false]);
}

#[test]
fn the_version_guard_applies_to_a_new_pool_and_to_a_new_version_and_not_to_what_a_set_has() {
    for (set, accepted, is_guarded) in [
        (None, None, true),
        (None, Some("v1.35.0"), true),
        (set(Some("old"), &[]), Some("v1.34.3"), true),
        (set(Some("old"), &[]), None, true),
        (set(Some("old"), &[]), Some("v1.35.0"), false),
        (set(Some("new"), &[]), None, false),
        (set(None, &[]), None, false),
    ] {
        assert_eq!(needs_version_guard("v1.35.0", "new", set.as_ref(), accepted), is_guarded);
    }
}

fn pool(metadata: Value, spec: Value, status: Value) -> AzureMachinePool {
    let types = ("infrastructure.cluster.x-k8s.io/v1beta1", "AzureMachinePool");
    let pool = json!({"apiVersion": types.0, "kind": types.1, "metadata": metadata, "spec": spec, "status": status});
    serde_json::from_value(pool).unwrap()
}

fn deleted() -> Value {
    json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})
}

#[test]
fn a_pool_follows_its_machine_pool_only_while_both_stay_and_belong_together() {
    let owner = Owner { replicas: Some(3), is_scaled_outside: true, ..Owner::default() };
    let spec = |metadata, owner, successor| Spec::of(&pool(metadata, json!({}), Value::Null), owner, successor);
    let followed = |spec: Spec| (spec.replicas, spec.scaled_outside, spec.deleted_alone_at.is_some());
    let leaving = Owner { is_deleting: true, ..owner };
    assert_eq!(followed(spec(json!({}), Some(owner), None)), (Some(3), true, false));
    assert_eq!(followed(spec(json!({}), Some(leaving), None)), (None, false, false));
    assert_eq!(followed(spec(json!({}), Some(owner), Some(Successor::default()))), (None, false, false));
    assert_eq!(followed(spec(deleted(), Some(owner), None)), (None, false, true));
    assert_eq!(followed(spec(deleted(), Some(leaving), None)), (None, false, false));
    let placed = Spec::of(&pool(json!({}), json!({"placement": {}}), Value::Null), Some(owner), None);
    assert_eq!(followed(placed), (Some(3), false, false));
}

#[test]
fn a_successor_counts_only_with_enough_nodes_and_has_taken_over_only_once_we_are_off_the_list() {
    let successor = |metadata, available: u32, lists_us| {
        let status = json!({"ready": true, "initialization": {}, "availableReplicas": available});
        let found = Successor::of("next".into(), Some(&pool(metadata, json!({}), status)), Some(3), lists_us);
        (found.exists, found.is_available, found.has_taken_over)
    };
    assert_eq!(successor(json!({}), 2, Some(true)), (true, false, false));
    assert_eq!(successor(json!({}), 3, None), (true, true, false));
    assert_eq!(successor(json!({}), 3, Some(false)), (true, true, true));
    assert_eq!(successor(deleted(), 3, Some(false)), (false, false, false));
}
