//! The resources of a group that carry one owner's tag, whatever their names.

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::{COMPUTE_API_VERSION, Home, NETWORK_API_VERSION, disk};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::reconciler::{Kind, Service};
use crate::tags;

/// When we asked for a resource. Azure keeps no such time for network resources.
pub const CREATED_TAG: &str = "capvmss-created";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Vm,
    Disk,
    Interface,
    PublicIp,
}

impl Type {
    /// The provider, the collection, the API version, and the pointer to the ID of a resource's user.
    fn facts(self) -> (&'static str, &'static str, &'static str, &'static str) {
        let (compute, network) = ("Microsoft.Compute", "Microsoft.Network");
        match self {
            Self::Vm => (compute, "virtualMachines", COMPUTE_API_VERSION, "/managedBy"),
            Self::Disk => (compute, "disks", disk::API_VERSION, "/managedBy"),
            Self::Interface => (network, "networkInterfaces", NETWORK_API_VERSION, "/properties/virtualMachine/id"),
            Self::PublicIp => (network, "publicIPAddresses", NETWORK_API_VERSION, "/properties/ipConfiguration/id"),
        }
    }

    fn is_in_use(self, resource: &Resource) -> bool {
        self != Self::Vm && !resource.text(self.facts().3).is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owned {
    home: Home,
    pub type_: Type,
    pub name: String,
    pub created: Option<Timestamp>,
}

/// The resources of these types that have the owner tag of `home`, and that no other resource uses.
pub async fn list(arm: &Arm, home: &Home, types: &[Type]) -> Result<Vec<Owned>, Error> {
    let of_type = async |type_: &Type| {
        let (provider, collection, api_version, _) = type_.facts();
        let url = arm.url(&home.group.child("providers", provider).with(collection), api_version, &[])?;
        let all: Vec<Resource> = match arm.list(url).await {
            Err(error) if error.is_absent() => Vec::new(),
            outcome => outcome.map_err(|error| error.about(collection))?,
        };
        let unused = all.iter().filter(|resource| home.tags.names_owner_of(resource) && !type_.is_in_use(resource));
        let owned = unused.map(|resource| Owned {
            home: home.clone(),
            type_: *type_,
            name: resource.text("/name").to_owned(),
            created: (resource.text("/properties/timeCreated").parse().ok())
                .or_else(|| tags::find(&resource.tags(), CREATED_TAG)?.parse().ok()),
        });
        Ok::<_, Error>(owned.collect::<Vec<_>>())
    };
    Ok(try_join_all(types.iter().map(of_type)).await?.concat())
}

#[async_trait]
impl Service for Owned {
    fn kind(&self) -> Kind {
        let (_, collection, api_version, _) = self.type_.facts();
        Kind::new(collection, api_version)
    }

    fn id(&self) -> ResourceId {
        let (provider, collection, ..) = self.type_.facts();
        self.home.group.child("providers", provider).child(collection, &self.name)
    }

    async fn is_ours(&self, existing: &Resource, _arm: &Arm) -> Result<bool, Error> {
        Ok(self.home.tags.names_owner_of(existing) && !self.type_.is_in_use(existing))
    }

    async fn body(&self, _existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        Ok(None)
    }
}
