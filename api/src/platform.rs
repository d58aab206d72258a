//! What decides whether a VM size can boot an image.

use std::fmt;

use crate::SecurityType;

/// The Hyper-V generation: 1 boots by BIOS, and 2 by UEFI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskController {
    Scsi,
    Nvme,
}

/// The machine that a size offers, or that an image runs on. An empty list means that Azure has not said.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Platform {
    pub generations: Vec<Generation>,
    pub disk_controllers: Vec<DiskController>,
}

impl Platform {
    /// Reads Azure's lists, such as `V1,V2` and `SCSI, NVMe`. A size or image that names no controller has only SCSI.
    pub fn parse(generations: &str, disk_controllers: Option<&str>) -> Self {
        fn listed<T: Copy>(list: &str, known: [(&str, T); 2]) -> Vec<T> {
            let has = |name: &str| list.split(',').any(|item| item.trim().eq_ignore_ascii_case(name));
            known.into_iter().filter(|(name, _)| has(name)).map(|(_, value)| value).collect()
        }
        Self {
            generations: listed(generations, [("V1", Generation::V1), ("V2", Generation::V2)]),
            disk_controllers: listed(
                disk_controllers.unwrap_or("SCSI"),
                [("SCSI", DiskController::Scsi), ("NVMe", DiskController::Nvme)],
            ),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageProperties {
    pub platform: Platform,
    pub arm64: bool,
    /// The security types that a VM of this image may have.
    pub security_types: Vec<SecurityType>,
    /// Whether a VM of this image must have one of `security_types`.
    pub needs_security_type: bool,
    /// The size of a VM's OS disk if its spec names none.
    pub os_disk_gib: Option<u32>,
}

impl ImageProperties {
    /// The properties of the images that are used when a spec names none.
    pub fn of_default_images() -> Self {
        Self { platform: Platform::parse("V1", None), ..Self::default() }
    }
}

/// What is known of an image in one location.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ImageLookup {
    Found(ImageProperties),
    /// The image cannot be used in the location. The text names the image and says what Azure lacks.
    Missing(String),
    /// Azure was not asked, or gave no answer. An unknown image blocks nothing.
    #[default]
    Unknown,
}

impl ImageLookup {
    /// What is known without asking Azure. `None` stands for the default image.
    pub fn offline(image: Option<&crate::Image>) -> Self {
        match image.is_none_or(crate::defaults::is_default_image) {
            true => Self::Found(ImageProperties::of_default_images()),
            false => Self::Unknown,
        }
    }

    pub fn properties(&self) -> Option<&ImageProperties> {
        match self {
            Self::Found(properties) => Some(properties),
            Self::Missing(_) | Self::Unknown => None,
        }
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V1 { "1" } else { "2" })
    }
}

impl fmt::Display for DiskController {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Scsi { "SCSI" } else { "NVMe" })
    }
}
