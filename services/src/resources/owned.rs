//! The resources of a group that carry one owner's tag, whatever their names.

use async_trait::async_trait;
use capvmss_api::tags;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;

use crate::ResourceScope;
use crate::arm::{Arm, Error, Resource};
use crate::compute::reply::{Named, Reference};
use crate::compute::{self, disks};
use crate::network;
use crate::reconciler::{Service, Target};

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
    /// The provider, the collection and the API version.
    fn facts(self) -> (&'static str, &'static str, &'static str) {
        let (compute, network) = ("Microsoft.Compute", "Microsoft.Network");
        match self {
            Self::Vm => (compute, "virtualMachines", compute::API_VERSION),
            Self::Disk => (compute, "disks", disks::API_VERSION),
            Self::Interface => (network, "networkInterfaces", network::API_VERSION),
            Self::PublicIp => (network, "publicIPAddresses", network::API_VERSION),
        }
    }

    fn is_spared(self, resource: &Resource) -> Result<bool, Error> {
        Ok(match self {
            Self::Vm => false,
            Self::Disk => disks::user_of(resource)?.is_some() || disks::may_be_copy(resource),
            Self::Interface => !resource.parse::<Listed>()?.properties.virtual_machine.id.is_empty(),
            Self::PublicIp => !resource.parse::<Listed>()?.properties.ip_configuration.id.is_empty(),
        })
    }
}

/// What is read of a resource of any of these types.
type Listed = Named<ListedProperties>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListedProperties {
    time_created: String,
    virtual_machine: Reference,
    ip_configuration: Reference,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owned {
    scope: ResourceScope,
    pub type_: Type,
    pub name: String,
    pub created: Option<Timestamp>,
}

impl Owned {
    /// The name of the VM that we would have given a resource of this name to. A tag alone may be a copy.
    pub fn vm_name(&self) -> Option<&str> {
        match self.type_ {
            Type::Vm => Some(&self.name),
            Type::Disk => Some(self.name.split_once('_')?.0),
            Type::PublicIp => self.name.strip_prefix("pip-"),
            Type::Interface => vm_of_interface(&self.name),
        }
    }
}

fn vm_of_interface(name: &str) -> Option<&str> {
    let (vm, number) = name.rsplit_once("-nic")?;
    (number.is_empty() || number.strip_prefix('-')?.parse::<u8>().is_ok()).then_some(vm)
}

/// Whether the operations of this service are deletions of [`Owned`] resources.
pub fn is_service(service: &str) -> bool {
    [Type::Vm, Type::Disk, Type::Interface, Type::PublicIp].iter().any(|type_| type_.facts().1 == service)
}

/// The resources of these types that have the owner tag of `scope`, and that no other resource uses.
pub async fn list(arm: &Arm, scope: &ResourceScope, types: &[Type]) -> Result<Vec<Owned>, Error> {
    let of_type = async |type_: &Type| owned_among(&list_all(arm, scope, *type_).await?, scope, *type_);
    Ok(try_join_all(types.iter().map(of_type)).await?.concat())
}

/// [`list`] for VMs, NICs and disks. Each VM has a NIC, so the VMs are listed only if a NIC is attached to, or named
/// after, one that `may_be_left_over`.
pub async fn list_leftovers(
    arm: &Arm,
    scope: &ResourceScope,
    may_be_left_over: impl Fn(&str) -> bool,
) -> Result<Vec<Owned>, Error> {
    let interfaces = list_all(arm, scope, Type::Interface).await?;
    let mut lists_vms = false;
    for interface in &interfaces {
        let Listed { name, properties } = interface.parse()?;
        let mut vms = [properties.virtual_machine.id.rsplit('/').next(), vm_of_interface(&name)].into_iter().flatten();
        lists_vms |= vms.any(&may_be_left_over);
    }
    let others = list(arm, scope, if lists_vms { &[Type::Vm, Type::Disk] } else { &[Type::Disk] }).await?;
    Ok([others, owned_among(&interfaces, scope, Type::Interface)?].concat())
}

async fn list_all(arm: &Arm, scope: &ResourceScope, type_: Type) -> Result<Vec<Resource>, Error> {
    let (provider, collection, api_version) = type_.facts();
    let url = arm.url(&scope.group.child("providers", provider).with(collection), api_version, &[])?;
    arm.list_or_empty(url).await.map_err(|error| error.about(collection))
}

fn owned_among(all: &[Resource], scope: &ResourceScope, type_: Type) -> Result<Vec<Owned>, Error> {
    let mut owned = Vec::new();
    for resource in all.iter().filter(|resource| scope.tags.names_owner_of(resource)) {
        if !type_.is_spared(resource)? {
            let Listed { name, properties } = resource.parse()?;
            let created = (properties.time_created.parse().ok())
                .or_else(|| tags::find(&resource.tags(), CREATED_TAG)?.parse().ok());
            owned.push(Owned { scope: scope.clone(), type_, name, created });
        }
    }
    Ok(owned)
}

#[async_trait]
impl Service for Owned {
    fn target(&self) -> Target {
        let (provider, collection, api_version) = self.type_.facts();
        let id = self.scope.group.child("providers", provider).child(collection, &self.name);
        Target::new(collection, api_version, id)
    }

    async fn is_ours(&self, existing: &Resource, _arm: &Arm) -> Result<bool, Error> {
        Ok(self.scope.tags.names_owner_of(existing) && !self.type_.is_spared(existing)?)
    }
}
