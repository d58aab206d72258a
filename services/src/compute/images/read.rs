//! Reads an image from its gallery, its resource group or the Marketplace.

use capvmss_api::platform::{ImageLookup, ImageProperties, Platform};
use capvmss_api::{ComputeGalleryImage, Image, MarketplaceImage, SecurityType};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::arm::{self, Arm, Error, ResourceId};
use crate::compute::{API_VERSION, image_reference};

const GALLERY_API_VERSION: &str = "2024-03-03";
const LATEST: &str = "latest";

/// An image definition, a version or a managed image.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    name: String,
    location: String,
    properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    #[serde(rename = "hyperVGeneration")]
    generation: Option<String>,
    architecture: String,
    features: Vec<Feature>,
    /// Only a version in a private gallery has a publishing profile.
    publishing_profile: Option<PublishingProfile>,
    /// The Marketplace gives the OS disk here, and the other sources in the storage profile.
    os_disk_image: OsDisk,
    storage_profile: StorageProfile,
}

impl Properties {
    fn os_disk_gib(&self) -> Option<u32> {
        self.os_disk_image.gib.or(self.storage_profile.os_disk_image.gib)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StorageProfile {
    #[serde(alias = "osDisk")]
    os_disk_image: OsDisk,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OsDisk {
    /// Each kind of source has its own name for it.
    #[serde(rename = "diskSizeGB", alias = "sizeInGB", alias = "sizeInGb")]
    gib: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Feature {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PublishingProfile {
    target_regions: Vec<Region>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Region {
    name: String,
}

pub async fn image(arm: &Arm, subscription: &str, location: &str, image: &Image) -> Result<ImageLookup, Error> {
    let reader = Reader { arm, subscription, location };
    if let Some(marketplace) = &image.marketplace {
        return reader.marketplace(marketplace).await;
    }
    if let Some(community) = image.compute_gallery.as_ref().filter(|it| it.subscription_id.is_empty()) {
        let ComputeGalleryImage { gallery, name, version, .. } = community;
        let definition = reader.in_location().child("communityGalleries", gallery).child("images", name);
        return reader.gallery(&definition, version, ImageLookup::offline(Some(image)).properties().cloned()).await;
    }
    let id = image_reference::from_image(image).sub_resource.id.as_deref().and_then(ResourceId::parse);
    let is = |id: &ResourceId, type_: &str| id.type_().eq_ignore_ascii_case(type_);
    match id.filter(|id| !id.group_name().is_empty()) {
        Some(id) if is(&id, "versions") => reader.gallery(&id.parent(), id.name(), None).await,
        Some(id) if is(&id.parent(), "galleries") => reader.gallery(&id, LATEST, None).await,
        Some(id) if is(&id, "images") => reader.managed(&id).await,
        _ => Ok(ImageLookup::Unknown),
    }
}

struct Reader<'a> {
    arm: &'a Arm,
    subscription: &'a str,
    location: &'a str,
}

impl Reader<'_> {
    /// Reads the properties from the image definition unless they are `known`, and checks that the version is here.
    async fn gallery(
        &self,
        definition: &ResourceId,
        version: &str,
        known: Option<ImageProperties>,
    ) -> Result<ImageLookup, Error> {
        let what = format!("image {} of gallery {}", definition.name(), definition.parent().name());
        let properties = match known {
            Some(known) => known,
            None => match self.get::<Reply>(definition.segments(), GALLERY_API_VERSION, &[]).await? {
                Some(found) => found.properties.into(),
                None => return Ok(self.missing(&what)),
            },
        };
        let mut versions: Vec<Reply> = if version.eq_ignore_ascii_case(LATEST) {
            let url = self.arm.url(&definition.with("versions"), GALLERY_API_VERSION, &[])?;
            self.arm.list(url).await?.into_iter().map(arm::parse).collect::<Result<_, _>>()?
        } else {
            Vec::from_iter(self.get(definition.child("versions", version).segments(), GALLERY_API_VERSION, &[]).await?)
        };
        let is_here = |version: &Reply| {
            let regions = version.properties.publishing_profile.as_ref().map_or(&[][..], |it| &it.target_regions);
            regions.is_empty() || regions.iter().any(|region| self.is_here(&region.name))
        };
        versions.retain(is_here);
        if versions.is_empty() {
            return Ok(self.missing(&format!("version {version} of {what}")));
        }
        // Azure chooses what `latest` means, so we go by the smallest version. Its size is one that all others need too.
        let os_disk_gib = versions.iter().map(|version| version.properties.os_disk_gib()).min().flatten();
        Ok(ImageLookup::Found(ImageProperties { os_disk_gib, ..properties }))
    }

    async fn marketplace(&self, image: &MarketplaceImage) -> Result<ImageLookup, Error> {
        let MarketplaceImage { publisher, offer, sku, version, .. } = image;
        let missing = || self.missing(&format!("the Marketplace image {publisher}:{offer}:{sku}:{version}"));
        let offered = self.in_location().child("publishers", publisher).child("artifacttypes", "vmimage");
        let sku = offered.child("offers", offer).child("skus", sku);
        let mut version = version.clone();
        if version.eq_ignore_ascii_case(LATEST) {
            let newest_first = [("$top", "1"), ("$orderby", "name desc")];
            let listed: Option<Vec<Reply>> = self.get(&sku.with("versions"), API_VERSION, &newest_first).await?;
            let Some(newest) = listed.into_iter().flatten().next() else { return Ok(missing()) };
            version = newest.name;
        }
        let found: Option<Reply> = self.get(sku.child("versions", &version).segments(), API_VERSION, &[]).await?;
        Ok(found.map_or_else(missing, |found| ImageLookup::Found(found.properties.into())))
    }

    async fn managed(&self, id: &ResourceId) -> Result<ImageLookup, Error> {
        Ok(match self.get::<Reply>(id.segments(), API_VERSION, &[]).await? {
            Some(found) if self.is_here(&found.location) => ImageLookup::Found(found.properties.into()),
            _ => self.missing(&format!("image {} of group {}", id.name(), id.group_name())),
        })
    }

    /// `None` if Azure says that there is no such image.
    async fn get<T: DeserializeOwned>(
        &self,
        path: &[String],
        api_version: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<T>, Error> {
        let names_no_image =
            |error: &Error| ["ImageNotFound", "ArtifactNotFound"].iter().any(|it| error.code.ends_with(it));
        match self.arm.fetch(&self.arm.url(path, api_version, query)?).await?.success() {
            Ok(reply) => arm::parse(reply.json::<Value>()?).map(Some),
            Err(error) if error.is_absent() || names_no_image(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn in_location(&self) -> ResourceId {
        ResourceId::of_subscription(self.subscription).compute("locations", self.location)
    }

    /// A gallery gives its regions by their display names, such as "East US".
    fn is_here(&self, region: &str) -> bool {
        region.replace(' ', "").eq_ignore_ascii_case(self.location)
    }

    fn missing(&self, what: &str) -> ImageLookup {
        ImageLookup::Missing(format!("{what} does not exist in {}", self.location))
    }
}

impl From<Properties> for ImageProperties {
    fn from(properties: Properties) -> Self {
        let feature = |name: &str| {
            let found = properties.features.iter().find(|feature| feature.name.eq_ignore_ascii_case(name));
            found.map(|feature| feature.value.as_str())
        };
        // A value such as TrustedLaunchAndConfidentialVmSupported. Without "Supported", the image requires the type.
        let security = feature("SecurityType").unwrap_or_default().to_lowercase();
        let types = [("trustedlaunch", SecurityType::TrustedLaunch), ("confidentialvm", SecurityType::ConfidentialVm)];
        let security_types: Vec<SecurityType> =
            types.into_iter().filter(|(name, _)| security.contains(name)).map(|(_, type_)| type_).collect();
        Self {
            platform: Platform::parse(properties.generation.as_deref().unwrap_or("V1"), feature("DiskControllerTypes")),
            arm64: properties.architecture.eq_ignore_ascii_case("Arm64"),
            needs_security_type: !security_types.is_empty() && !security.ends_with("supported"),
            security_types,
            os_disk_gib: properties.os_disk_gib(),
        }
    }
}
