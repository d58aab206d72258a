//! Tries the provider's requests on a real subscription, in a resource group that is made for that alone.
//!
//! A [`Life`] takes one kind of pool, or a machine, from its creation to its deletion. A probe answers one
//! [`Assumption`], an open question about Azure.

mod assumptions;
mod lab;
mod lives;
mod network;
mod probes;
mod test_set;

use std::sync::Arc;

pub use assumptions::{ASSUMPTIONS, Assumption, Doubt, Finding};
use capvmss_api::Image;
use capvmss_api::size::{Catalogue, VmSize};
pub use lab::Lab;
pub use lives::{Life, Step};

use crate::arm::ResourceId;
use crate::credentials::Login;
use crate::tags::Tags;
use crate::{Azure, ResourceScope};

/// Sizes that get a host to themselves, the cheapest first.
const ISOLATED_SIZES: [&str; 3] = ["Standard_F72s_v2", "Standard_E80is_v4", "Standard_E104is_v5"];

/// Where a self-test runs, and with what.
pub struct TestEnvironment<'a> {
    pub azure: &'a Azure,
    pub login: Login,
    /// The cloud, as in an AzureCluster's `azureEnvironment`.
    pub environment: &'a str,
    /// A group that does not exist yet.
    pub group: ResourceId,
    pub catalogue: Arc<Catalogue>,
    pub size: VmSize,
    /// A size of which the user expects Azure to have none left.
    pub scarce_size: Option<VmSize>,
    pub image: Image,
}

/// The VMs that a life or a probe has at once, at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vms {
    Ordinary(u32),
    OneScarce,
    OneIsolated,
}

impl TestEnvironment<'_> {
    pub fn new_group(subscription: &str) -> ResourceId {
        let digits = uuid::Uuid::new_v4().simple().to_string();
        ResourceId::group(subscription, &format!("capvmss-selftest-{}", &digits[..8]))
    }

    /// The size and number of these VMs. `None` if there is no such size here.
    pub fn resolve(&self, vms: Vms) -> Option<(&VmSize, u32)> {
        let mut isolated = ISOLATED_SIZES.iter().filter_map(|name| self.catalogue.find(name));
        match vms {
            Vms::Ordinary(count) => Some((&self.size, count)),
            Vms::OneScarce => Some((self.scarce_size.as_ref()?, 1)),
            Vms::OneIsolated => Some((isolated.find(|size| size.restriction.is_none())?, 1)),
        }
    }

    fn scope(&self) -> ResourceScope {
        let name = self.group.name();
        ResourceScope {
            group: self.group.clone(),
            location: self.catalogue.location.clone(),
            extended_location: None,
            tags: Tags::owned_by(name, "selftest", "Run", name),
        }
    }
}
