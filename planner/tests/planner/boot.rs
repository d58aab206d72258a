//! Sizes against images: what is checked, what placement passes over, and what it learns from Azure.

use capvmss_api::SecurityType;
use capvmss_api::launch::Failure;
use capvmss_api::market::{Prices, Priority};
use capvmss_api::platform::{DiskController, ImageLookup, ImageProperties, Platform};
use capvmss_api::size::{Catalogue, HostDisks, VmSize};
use capvmss_planner::boot;
use capvmss_planner::placement::{Candidate, Choice, UnavailableOfferings, is_for_all_pools};
use jiff::Timestamp;
use serde_json::{Value, json};

fn catalogue() -> Catalogue {
    let size = |(name, family, generations, controllers): (&str, &str, &str, &str)| VmSize {
        name: name.into(),
        family: format!("standard{family}Family"),
        vcpus: Some(2),
        memory_gib: Some(8.0),
        arm64: name == "arm",
        platform: Platform::parse(generations, Some(controllers)),
        ..VmSize::default()
    };
    let sizes = [
        ("v2", "Dv2", "V1", "SCSI"),
        ("v3", "DSv3", "V1,V2", "SCSI"),
        ("v5", "DSv5", "V1,V2", "SCSI"),
        ("v5-uefi", "DCSv5", "V2", "SCSI,NVMe"),
        ("v6", "Dsv6", "V2", "NVMe"),
        ("v7", "Dsv7", "V2", "NVMe"),
        ("arm", "DPSv5", "V2", "SCSI"),
    ];
    Catalogue { location: "eastus".into(), sizes: sizes.map(size).to_vec(), max_fault_domains: None }
}

fn image(generation: &str, controllers: Option<&str>) -> ImageLookup {
    let platform = Platform::parse(generation, controllers);
    ImageLookup::Found(ImageProperties { platform, ..ImageProperties::of_default_images() })
}

fn refusal(size: Option<&VmSize>, image: &ImageLookup, vm: Value) -> String {
    boot::check(size, image, &serde_json::from_value(vm).unwrap(), "spec").to_string()
}

fn candidates(first: &str, image: &ImageLookup, order: &str, prices: Option<&Prices>) -> Vec<Candidate> {
    let vm = serde_json::from_value(json!({"vmSize": first})).unwrap();
    let placement = serde_json::from_value(json!({"requirements": {"vCPUs": {"min": 2}}, "order": order})).unwrap();
    Choice { catalogue: &catalogue(), vm: &vm, image, placement: &placement, zones: &[], reservation: None }
        .candidates(prices)
        .0
}

fn names<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> String {
    candidates.into_iter().map(|candidate| candidate.size.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_size_must_share_the_images_architecture_generation_and_disk_controller() {
    let (catalogue, default) = (catalogue(), ImageLookup::offline(None));
    for (size, image, words) in [
        ("v5", &default, ""),
        ("v6", &image("V2", Some("SCSI, NVMe")), ""),
        ("v6", &ImageLookup::Unknown, ""),
        ("arm", &default, "spec.vmSize: size arm is Arm64, and the image is x64"),
        ("v6", &default, "boots only generation 2, and the image is of generation 1"),
        ("v2", &image("V2", None), "boots only generation 1, and the image is of generation 2"),
        ("v6", &image("V2", None), "boots only from NVMe, and the image only from SCSI"),
        ("v5", &ImageLookup::Missing("it is not in eastus".into()), "spec.image: it is not in eastus"),
    ] {
        let refusal = refusal(catalogue.find(size), image, json!({}));
        assert!(refusal.contains(words) && refusal.is_empty() == words.is_empty(), "{size}: {refusal}");
    }
    assert_eq!(refusal(Some(&VmSize::default()), &default, json!({})), "", "a catalogue that does not say");
}

#[test]
fn a_security_type_must_be_one_that_the_image_offers() {
    let hardened = |needs_security_type| {
        let security_types = vec![SecurityType::TrustedLaunch];
        ImageLookup::Found(ImageProperties {
            security_types,
            needs_security_type,
            ..ImageProperties::of_default_images()
        })
    };
    let asks = |type_: &str| json!({"securityProfile": {"securityType": type_}});
    assert_eq!([json!({}), asks("TrustedLaunch")].map(|vm| refusal(None, &hardened(false), vm)), ["", ""]);
    assert!(refusal(None, &hardened(false), asks("ConfidentialVM")).contains("does not support ConfidentialVM"));
    assert!(refusal(None, &hardened(true), json!({})).contains("securityType: must be TrustedLaunch"));
    assert!(refusal(None, &ImageLookup::offline(None), asks("TrustedLaunch")).contains("generation 2 image"));
}

#[test]
fn an_ephemeral_os_disk_must_fit_where_it_is_placed() {
    let size =
        VmSize { host_disks: HostDisks { cache: Some(50), temporary: Some(16), nvme: None }, ..VmSize::default() };
    let fits = |placement: &str, gib: u32, security_type: Value| {
        let vm = json!({"osDisk": {"diskSizeGB": gib, "diffDiskSettings": {"placement": placement}},
            "securityProfile": {"securityType": security_type}});
        refusal(Some(&size), &ImageLookup::Unknown, vm).is_empty()
    };
    for (placement, room) in [("", 50), ("CacheDisk", 50), ("ResourceDisk", 16)] {
        assert!(fits(placement, room, Value::Null) && !fits(placement, room + 1, Value::Null), "{placement}");
        assert!(!fits(placement, room, json!("TrustedLaunch")), "{placement}");
    }
    assert!(fits("NvmeDisk", 999, Value::Null));

    let of_its_image = |os_disk_gib| {
        let image = ImageLookup::Found(ImageProperties { os_disk_gib, ..ImageProperties::default() });
        refusal(Some(&size), &image, json!({"osDisk": {"diffDiskSettings": {"option": "Local"}}}))
    };
    assert_eq!([of_its_image(None), of_its_image(Some(50))], ["", ""]);
    assert!(of_its_image(Some(127)).contains("of 50 GiB, and the image needs 127"));
}

#[test]
fn a_node_has_its_images_disk_size_unless_the_spec_names_one() {
    let image = ImageLookup::Found(ImageProperties { os_disk_gib: Some(100), ..ImageProperties::default() });
    let storage = |os_disk: Value, image: &ImageLookup| {
        let shape = VmSize::default().node_shape(&serde_json::from_value(os_disk).unwrap(), image);
        json!(shape.capacity)["ephemeral-storage"].take()
    };
    assert_eq!(storage(json!({"diskSizeGB": 200}), &image), "200Gi");
    assert_eq!([&image, &ImageLookup::Unknown].map(|image| storage(json!({}), image)), ["100Gi", "30Gi"]);
}

#[test]
fn a_model_names_a_disk_controller_only_for_generation_2() {
    let catalogue = catalogue();
    let usable = |size, image| boot::disk_controllers(catalogue.find(size).unwrap(), &image);
    assert_eq!(usable("v5", ImageLookup::offline(None)), []);
    assert_eq!(usable("v5-uefi", image("V2", None)), [DiskController::Scsi]);
    assert_eq!(usable("v6", ImageLookup::Unknown), [DiskController::Nvme]);
}

#[test]
fn requirements_give_only_sizes_that_boot_the_image_and_closed_families_last() {
    assert_eq!(names(&candidates("v5", &ImageLookup::offline(None), "Listed", None)), "v5 v2 v3");
    let modern = image("V2", Some("SCSI, NVMe"));
    assert_eq!(names(&candidates("v6", &modern, "Listed", None)), "v6 v5 v5-uefi v7 v3");

    let mut prices = Prices::default();
    [("v3", 1.0), ("v7", 2.0), ("v6", 3.0)]
        .iter()
        .for_each(|(size, price)| prices.set(size, Priority::Regular, *price));
    assert_eq!(names(&candidates("v6", &modern, "LowestPrice", Some(&prices))), "v7 v6 v5 v5-uefi v3");
    assert_eq!(names(&candidates("v3", &modern, "LowestPrice", Some(&prices))), "v3 v7 v6 v5 v5-uefi");
}

#[test]
fn one_refusal_to_boot_rules_out_all_sizes_of_that_kind_for_that_pool_alone() {
    let (all, time) = (candidates("v6", &ImageLookup::Unknown, "Listed", None), Timestamp::UNIX_EPOCH);
    for (message, left) in [
        ("The selected VM size 'v6' cannot boot Hypervisor Generation '1'.", "v5 v2 v3"),
        ("The VM size 'v6' cannot boot with OS image or disk.", "v5 v5-uefi v2 v3"),
        ("v6 only supports CPU Architecture of x64", ""),
    ] {
        let (mut blocks, failure) =
            (UnavailableOfferings::default(), Failure { code: "BadRequest".into(), message: message.into(), time });
        blocks.learn(&all[0], None, &failure, std::time::Duration::MAX);
        assert_eq!(names(all.iter().filter(|candidate| !blocks.covers(candidate, None, time))), left);
        assert!(!is_for_all_pools(&failure));
    }
}
