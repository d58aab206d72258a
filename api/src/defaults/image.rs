use crate::record::Record;
use crate::{ComputeGalleryImage, Image, json};

const REFERENCE_GALLERY: &str = "ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019";
const REFERENCE_LINUX_IMAGE: &str = "capi-ubun2-2404";
const RECORD_PREFIX: &str = "image/";

/// The record entry that holds, as JSON, the default image for a Kubernetes version.
pub fn image_record_name(kubernetes_version: &str) -> String {
    format!("{RECORD_PREFIX}{}", kubernetes_version.trim_start_matches('v'))
}

/// The default image. It is recorded, so that a release with a newer default replaces no node.
pub(super) fn default_image(kubernetes_version: &str, record: &mut Record) -> Image {
    let name = image_record_name(kubernetes_version);
    if let Some(recorded) = record.get(&name).and_then(|text| serde_json::from_str(text).ok()) {
        return recorded;
    }
    let release = kubernetes_version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let gallery = ComputeGalleryImage {
        gallery: REFERENCE_GALLERY.to_owned(),
        name: REFERENCE_LINUX_IMAGE.to_owned(),
        version: release.to_owned(),
        ..ComputeGalleryImage::default()
    };
    let image = Image { compute_gallery: Some(gallery), ..Image::default() };
    record.set(&name, json::compact(&image).to_string());
    image
}
