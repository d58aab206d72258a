//! Reads of images from each kind of source.

use armsim::Image;
use armsim::recordings::Recording;
use axum::response::IntoResponse;
use capvmss_api::SecurityType;
use capvmss_api::platform::{ImageLookup, ImageProperties, Platform};

use crate::server::Server;
use crate::support::*;

const REFERENCE_GALLERY: &str = "ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019";

async fn look_up(rig: &Rig, location: &str, image: &Value) -> ImageLookup {
    rig.azure.image(&rig.arm, SUBSCRIPTION, location, &serde_json::from_value(image.clone()).unwrap()).await
}

fn community(gallery: &str, name: &str, version: &str) -> Value {
    json!({"computeGallery": {"gallery": gallery, "name": name, "version": version}})
}

fn marketplace(version: &str) -> Value {
    json!({"marketplace": {"publisher": "p", "offer": "o", "sku": "s", "version": version}})
}

fn in_eastus(image: Image) -> Image {
    Image { os_disk_gib: Some(40), versions: Some(vec!["1.0.0".into()]), regions: Some(vec!["eastus".into()]), ..image }
}

fn generation_1(os_disk_gib: u32) -> ImageLookup {
    ImageLookup::Found(ImageProperties { os_disk_gib: Some(os_disk_gib), ..ImageProperties::of_default_images() })
}

#[tokio::test]
async fn each_source_gives_its_properties_under_the_shipped_role_and_a_missing_image_is_named() {
    let rig = Rig::start().await;
    rig.limit_to_shipped_role();
    let compute = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/images/providers/Microsoft.Compute");
    let own = format!("{compute}/galleries/g/images/n");
    for name in ["/CommunityGalleries/g/Images/n", &own, "p:o:s"] {
        rig.sim.seed_image(in_eastus(Image::modern(name)));
    }
    let modern = ImageLookup::Found(ImageProperties {
        platform: Platform::parse("V2", Some("SCSI,NVMe")),
        arm64: false,
        security_types: vec![SecurityType::TrustedLaunch, SecurityType::ConfidentialVm],
        needs_security_type: false,
        os_disk_gib: Some(40),
    });
    let private = |version: &str| {
        json!({"sharedGallery": {"subscriptionID": SUBSCRIPTION, "resourceGroup": "images", "gallery": "g", "name": "n",
            "version": version}})
    };
    let sources: [&dyn Fn(&str) -> Value; 4] = [
        &|version| community("g", "n", version),
        &private,
        &marketplace,
        &|version| json!({"id": if version == "latest" { own.clone() } else { format!("{own}/versions/{version}") }}),
    ];
    for source in sources {
        for version in ["1.0.0", "latest"] {
            assert_eq!(look_up(&rig, "eastus", &source(version)).await, modern, "{}", source(version));
        }
        for (location, version) in [("eastus", "2.0.0"), ("westus2", "1.0.0"), ("westus2", "latest")] {
            let lookup = look_up(&rig, location, &source(version)).await;
            let names_both =
                |cause: &str| cause.contains(version) && cause.ends_with(&format!("not exist in {location}"));
            assert!(
                matches!(&lookup, ImageLookup::Missing(cause) if names_both(cause)),
                "{}: {lookup:?}",
                source(version)
            );
        }
    }
    let misspelt = look_up(&rig, "eastus", &community("g", "m", "1.0.0")).await;
    assert_eq!(misspelt, ImageLookup::Missing("image m of gallery g does not exist in eastus".into()));

    let managed = json!({"id": format!("{compute}/images/old")});
    rig.sim.seed_image(in_eastus(Image::new(managed["id"].as_str().unwrap())));
    assert_eq!(look_up(&rig, "eastus", &managed).await, generation_1(40));
    assert!(matches!(look_up(&rig, "westus2", &managed).await, ImageLookup::Missing(_)));
}

#[tokio::test]
async fn an_image_is_read_once_for_all_callers_and_a_default_image_only_for_its_version() {
    let rig = Rig::start().await;
    let default = community(REFERENCE_GALLERY, "capi-ubun2-2404", "1.34.3");
    let lookups = futures::future::join_all((0..10).map(|_| look_up(&rig, "eastus", &default))).await;
    assert_eq!((lookups, rig.sim.requests().len()), (vec![generation_1(30); 10], 1));
}

#[tokio::test]
async fn a_refused_read_holds_nothing_back_and_is_not_repeated_at_once() {
    let rig = Rig::start().await;
    rig.sim.limit_to_role("client", &[]);
    for _ in 0..3 {
        assert_eq!(look_up(&rig, "eastus", &marketplace("latest")).await, ImageLookup::Unknown);
        let default = community(REFERENCE_GALLERY, "capi-win-2022-containerd", "1.34.3");
        assert_eq!(look_up(&rig, "eastus", &default).await, ImageLookup::offline(None));
    }
    assert_eq!(rig.sim.requests().iter().map(|request| request.status).collect::<Vec<_>>(), [403, 403]);
}

#[tokio::test]
#[ignore = "needs CONFORMANCE_DATA"]
async fn recorded_marketplace_images_are_read() {
    let data = conformance_data();
    let recordings = Recording::read_all(&data.join("recordings")).unwrap();
    let mut seen = std::collections::BTreeSet::new();
    for exchange in recordings.iter().flat_map(|recording| &recording.exchanges) {
        let path = exchange.url.path().to_lowercase();
        if exchange.status != 200 || !path.contains("/artifacttypes/vmimage/") || !path.contains("/versions/") {
            continue;
        }
        let body = exchange.body.clone();
        let server = Server::start(move |_| body.clone().into_response()).await;
        let lookup = look_up(&server.rig(&[]).await, "eastus", &marketplace("1")).await;
        let ImageProperties { platform, security_types, os_disk_gib, .. } = lookup.properties().unwrap();
        seen.insert(format!("{:?} {:?} {security_types:?}", platform.generations, platform.disk_controllers));
        seen.extend(os_disk_gib.map(|gib| format!("{gib} GiB")));
    }
    for expected in ["[V1] [Scsi] []", "[V2] [Scsi, Nvme] [TrustedLaunch, ConfidentialVm]", "30 GiB"] {
        assert!(seen.contains(expected), "{seen:#?}");
    }
}
