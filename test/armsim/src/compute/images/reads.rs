//! GETs of images and their versions, in the form that each kind of source gives them.

use serde_json::{Value, json};

use super::{Image, Reference};
use crate::{
    catalogue,
    error::{ArmError, ArmResult},
    message::{Reply, Request},
    route::{ImagePart, ImagePath, last_segment},
    world::World,
};

/// What a list shows of an image that has every version.
const ANY_VERSION: &str = "1.0.0";

pub fn serve(world: &mut World, request: &Request, path: &ImagePath) -> ArmResult<Reply> {
    let version = if let ImagePart::Version(version) = &path.part { Some(version.clone()) } else { None };
    let reference = Reference { name: path.name.clone(), version };
    if !world.images.knows_source_of(&reference) {
        return Err(ArmError::not_simulated("reads of an image that it has not been told of"));
    }
    if reference.version.is_some() && reference.is_latest() {
        return Err(ArmError::invalid_parameter("version", "A version has the form major.minor.patch."));
    }
    let not_found = || ArmError::not_found(&request.path);
    let image = world.images.find(&reference).cloned().ok_or_else(not_found)?;
    let is_here = path.location.as_ref().is_none_or(|location| image.is_in(location));
    let render = |version: &str| render_version(&image, &reference, path, version);
    match &path.part {
        ImagePart::Image if reference.is_managed() => Ok(Reply::ok(render_managed(&image))),
        ImagePart::Image => Ok(Reply::ok(envelope(&image.name, path, properties(&image)))),
        ImagePart::Version(version) if is_here && image.has_version(&reference) => Ok(Reply::ok(render(version))),
        ImagePart::Version(_) => Err(not_found()),
        ImagePart::Versions => {
            let mut versions = image.versions.clone().unwrap_or(vec![ANY_VERSION.into()]);
            versions.retain(|_| is_here);
            if !reference.is_marketplace() {
                let versions = versions.iter().map(|version| render(version)).collect();
                return world.page(request, versions);
            }
            if request.parameter("$orderby") == Some("name desc") {
                versions.sort_by(|a, b| b.cmp(a));
            }
            versions.truncate(request.parameter("$top").and_then(|top| top.parse().ok()).unwrap_or(usize::MAX));
            let entry =
                |name| json!({"location": path.location, "name": name, "id": format!("{}/{name}", request.path)});
            Ok(Reply::ok(versions.iter().map(entry).collect()))
        }
    }
}

fn properties(image: &Image) -> Value {
    let controllers = image.nvme.then_some(("DiskControllerTypes", "SCSI, NVMe"));
    let features = image.security_type.as_deref().map(|value| ("SecurityType", value)).into_iter().chain(controllers);
    let features: Vec<Value> = features.map(|(name, value)| json!({"name": name, "value": value})).collect();
    let mut properties = json!({"hyperVGeneration": image.generation(), "architecture": image.architecture()});
    if !features.is_empty() {
        properties["features"] = json!(features);
    }
    properties
}

/// What is in a community gallery or a shared one has no `id`.
fn envelope(id: &str, path: &ImagePath, properties: Value) -> Value {
    let (name, location) = (last_segment(id), path.location.as_deref().unwrap_or("eastus"));
    match path.location {
        Some(_) => {
            json!({"name": name, "location": location, "identifier": {"uniqueId": id}, "properties": properties})
        }
        None => json!({"name": name, "location": location, "id": id, "properties": properties}),
    }
}

fn render_version(image: &Image, reference: &Reference, path: &ImagePath, version: &str) -> Value {
    let id = format!("{}/versions/{version}", image.name);
    if reference.is_marketplace() {
        let properties = with_size(properties(image), image, &["osDiskImage", "sizeInGb"]);
        return json!({"name": version, "location": path.location, "id": id, "properties": properties});
    }
    if path.location.is_some() {
        let properties = json!({"excludeFromLatest": false});
        return envelope(&id, path, with_size(properties, image, &["storageProfile", "osDiskImage", "diskSizeGB"]));
    }
    // Azure gives these regions by their display names, such as "East US".
    let regions = catalogue::locations().filter(|location| image.is_in(location));
    let regions: Value = regions.map(|location| json!({"name": location.replace("us", " US")})).collect();
    let properties = json!({"provisioningState": "Succeeded", "publishingProfile": {"targetRegions": regions}});
    envelope(&id, path, with_size(properties, image, &["storageProfile", "osDiskImage", "sizeInGB"]))
}

/// Each kind of source has its own `place` for the size of the OS disk.
fn with_size(mut properties: Value, image: &Image, place: &[&str]) -> Value {
    if let Some(gib) = image.os_disk_gib {
        *place.iter().fold(&mut properties, |value, name| &mut value[name]) = json!(gib);
    }
    properties
}

fn render_managed(image: &Image) -> Value {
    let properties = json!({"provisioningState": "Succeeded", "hyperVGeneration": image.generation()});
    json!({
        "id": image.name,
        "name": last_segment(&image.name),
        "location": catalogue::locations().find(|location| image.regions.is_some() && image.is_in(location)).unwrap_or("eastus"),
        "properties": with_size(properties, image, &["storageProfile", "osDisk", "diskSizeGB"]),
    })
}
