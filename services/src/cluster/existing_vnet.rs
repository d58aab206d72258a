//! Reads the virtual network before we write anything, to learn who owns it and which subnets it has.

use capvmss_api::conditions::reason;
use capvmss_api::defaults::{self, BorrowedNetwork};
use capvmss_api::record::{ManagedEntries, Record};
use capvmss_api::{AzureBastion, AzureClusterSpec, NatGateway, Subnet};
use futures::future::try_join_all;
use serde_json::Value;

use super::ClusterNetwork;
use super::claims::read_all;
use super::unmanaged_vnet::{self, MADE_SUBNETS};
use crate::arm::{Arm, Class, Error, Resource, ResourceId};
use crate::network::load_balancers::api_server_ports;
use crate::network::{leftovers, subnets};
use crate::reconciler::{Reconciler, Service};
use crate::resources::groups::Group;

pub struct ExistingVnet {
    /// The network, if it is someone else's.
    pub(super) borrowed: Option<Resource>,
    /// The subnets of our own network. `None` unless that exists.
    own_subnets: Option<Vec<Subnet>>,
    /// Whether both the network and the cluster's resource group exist.
    pub is_present: bool,
    /// The frontend and backend port of the API server's load balancer, if that exists and the record lacks them.
    ports: Option<(i32, i32)>,
}

impl ExistingVnet {
    pub(super) fn subnet(&self, name: &str) -> Option<&Value> {
        let subnets = self.borrowed.as_ref()?.items("/properties/subnets");
        subnets.iter().find(|subnet| subnet["name"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(name)))
    }
}

impl ClusterNetwork<'_> {
    /// Reads the network, and checks the resource names that are new in the spec. It writes nothing.
    pub async fn survey(&self, arm: &Arm, record: &Record) -> Result<ExistingVnet, Error> {
        let (scope, id) = (self.scope, self.vnet());
        let refusal = |code: &str, message: &str| Err(Error::new(Class::Invalid, code, message).about(&id.short()));
        let mut own_subnets = None;
        let borrowed = match leftovers::read(arm, &id).await? {
            None if self.cluster.borrowed.is_some() => {
                let message = "was not made by the provider, and no longer exists; restore it";
                return refusal(reason::RESOURCE_MISSING, message);
            }
            None => None,
            Some(vnet) => match scope.tags.check_owner(&vnet) {
                Ok(()) => {
                    own_subnets = Some(vnet.items("/properties/subnets").iter().map(as_spec).collect());
                    None
                }
                Err(error) if scope.tags.is_namesakes(&vnet) => return Err(error.about(&id.short())),
                Err(_) if vnet.text("/location").to_lowercase().replace(' ', "") != scope.location => {
                    let message = format!(
                        "is in {}; set spec.location to that location, or name another network",
                        vnet.text("/location")
                    );
                    return refusal(reason::INVALID_SPEC, &message);
                }
                Err(_) => Some(vnet),
            },
        };
        let mut is_present = borrowed.is_some() || own_subnets.is_some();
        if is_present && !self.is_in_own_group(&id) {
            let group = Group { scope, id: scope.group.clone() };
            is_present = group.read(arm).await.map_err(|error| error.about(&group.id.short()))?.is_some();
        }
        let ports = if is_present && !defaults::knows_ports(record) { self.live_ports(arm).await? } else { None };
        let existing_vnet = ExistingVnet { borrowed, own_subnets, is_present, ports };
        // A network of our own is proof enough that the record is ours.
        if existing_vnet.own_subnets.is_none() {
            self.check_record(arm, record).await?;
        }
        self.check_new_names(arm, record, &existing_vnet).await?;
        Ok(existing_vnet)
    }

    async fn live_ports(&self, arm: &Arm) -> Result<Option<(i32, i32)>, Error> {
        let Some(spec) = &self.cluster.spec.network_spec.api_server_lb else { return Ok(None) };
        let existing = leftovers::read(arm, &self.scope.group.network("loadBalancers", &spec.name)).await?;
        Ok(existing.filter(|it| self.scope.tags.check_owner(it).is_ok()).and_then(|it| api_server_ports(&it)))
    }

    /// Fails if the record is a copy of another AzureCluster's.
    pub async fn check_record(&self, arm: &Arm, record: &Record) -> Result<(), Error> {
        let mut found = Vec::new();
        for id in self.recorded(record) {
            found.extend(read_all(arm, &[id]).await?);
            if found.last().is_some_and(|(_, last)| self.scope.tags.check_owner(last).is_ok()) {
                break;
            }
        }
        self.check_not_a_copy(&found)
    }

    /// Whether the network or the cluster's group has our tags, whatever the record says.
    pub async fn has_made_any(&self, arm: &Arm) -> Result<bool, Error> {
        let group = Group { scope: self.scope, id: self.scope.group.clone() };
        let found = [group.read(arm).await?, leftovers::read(arm, &self.vnet()).await?];
        Ok(found.iter().flatten().any(|existing| self.scope.tags.check_owner(existing).is_ok()))
    }

    /// Checks new names before we record them. Deleting the cluster reads every recorded resource, so we refuse a name
    /// in a group that we may not read. We also refuse another cluster's load balancer, because that cluster's peerings
    /// would look like ours.
    async fn check_new_names(&self, arm: &Arm, record: &Record, existing_vnet: &ExistingVnet) -> Result<(), Error> {
        let recorded = self.recorded(record);
        if recorded.is_empty() {
            // Access to a borrowed network does not imply access to its group, so we do not read that group.
            let mut groups = vec![self.scope.group.clone()];
            groups.extend(
                (existing_vnet.borrowed.is_none() && !self.is_in_own_group(&self.vnet())).then(|| self.vnet_group()),
            );
            for id in groups {
                let group = Group { scope: self.scope, id };
                group.read(arm).await.map_err(|error| error.about(&group.id.short()))?;
            }
        }
        let wanted = self.wanted(&mut record.clone(), &mut ManagedEntries::default(), &Default::default());
        let types = ["loadBalancers", "publicIPAddresses", "virtualNetworkPeerings", "privateDnsZones"];
        let is_risky = |id: &&ResourceId| types.contains(&id.type_());
        let made = record.names(MADE_SUBNETS);
        let is_ours_to_make = |name: &String| made.contains(name) || existing_vnet.subnet(name).is_none();
        let beside_network: Vec<ResourceId> = self
            .subnets()
            .filter(|subnet| existing_vnet.borrowed.is_some() && is_ours_to_make(&subnet.name))
            .flat_map(|subnet| [self.security_group(subnet), self.route_table(subnet)])
            .flatten()
            .collect();
        let check = async |id: &ResourceId| match leftovers::read(arm, id).await? {
            Some(existing)
                if id.type_() == "loadBalancers"
                    || (id.type_() == "publicIPAddresses" && self.scope.tags.is_namesakes(&existing)) =>
            {
                self.scope.tags.check_owner(&existing).map_err(|error| error.about(&id.short()))
            }
            _ => Ok(()),
        };
        let unrecorded = wanted.ids().filter(is_risky).chain(&beside_network).filter(|id| !recorded.contains(id));
        let checks: Vec<_> = unrecorded.map(check).collect();
        try_join_all(checks).await.map(drop)
    }

    /// Notes in `record` which parts of the network are borrowed, and which subnets our earlier requests created. The
    /// caller must then resolve the cluster's defaults again, since they depend on the record.
    pub fn note(
        &self,
        stated: &AzureClusterSpec,
        existing_vnet: &ExistingVnet,
        record: &mut Record,
    ) -> Result<(), Error> {
        if let Some((frontend, backend)) = existing_vnet.ports {
            defaults::recall_ports(stated, frontend, backend, record);
        }
        let Some(vnet) = &existing_vnet.borrowed else {
            BorrowedNetwork::store(None, record);
            self.recall_subnets(stated, existing_vnet, record);
            return Ok(());
        };
        let ranges = texts(vnet.at("/properties/addressSpace/addressPrefixes"));
        let (mut borrowed, mut made) = (BorrowedNetwork { ranges, ..Default::default() }, record.names(MADE_SUBNETS));
        for (name, requested) in unmanaged_vnet::requested(record) {
            match existing_vnet.subnet(&name) {
                Some(found) if subnets::answers(found, &requested) => _ = made.insert(name.clone()),
                // Reads can lag, so we remember the request for as long as the spec has the subnet.
                None if self.subnets().any(|subnet| subnet.name == name) => continue,
                _ => {}
            }
            unmanaged_vnet::forget_request(record, &name);
        }
        for (path, subnet) in self.cluster.spec.all_subnets() {
            let name = &subnet.name;
            match existing_vnet.subnet(name) {
                _ if made.contains(name) => {}
                Some(found) => _ = borrowed.subnets.insert(name.clone(), ranges_of(found)),
                None if subnet.id.is_empty() && !self.cluster.borrows_subnet(name) => {}
                None => {
                    let message = format!("{path}: is not in {}; create it, or correct the name", self.vnet().short());
                    return Err(Error::new(Class::Invalid, reason::RESOURCE_MISSING, message));
                }
            }
        }
        BorrowedNetwork::store(Some(&borrowed), record);
        record.set_names(MADE_SUBNETS, &made);
        Ok(())
    }

    /// Takes from Azure the defaults that the record lacks. Azure cannot resize a subnet that is in use.
    fn recall_subnets(&self, stated: &AzureClusterSpec, existing_vnet: &ExistingVnet, record: &mut Record) {
        let (record_is_lost, unstated) = (self.recorded(record).is_empty(), Subnet::default());
        for live in existing_vnet.own_subnets.iter().flatten() {
            let is_bastions = |path: &str| path.starts_with(AzureBastion::PATH) && live.name == AzureBastion::SUBNET;
            let given = stated.all_subnets().find(|(path, it)| it.name == live.name || is_bastions(path));
            let given = given.map_or(&unstated, |(_, subnet)| subnet);
            match self.cluster.spec.all_subnets().find(|(path, _)| is_bastions(path)) {
                Some((path, _)) => defaults::recall_ranges(&path, given, live, record),
                None if record_is_lost => defaults::recall_subnet(&self.cluster.name, given, live, record),
                None => {}
            }
        }
    }

    /// After a lasting failure, stops claiming the subnets that do not exist, as the network's owner may create them.
    pub async fn after_failure(
        &self,
        error: &Error,
        reconciler: &Reconciler<'_>,
        record: &mut Record,
    ) -> Result<(), Error> {
        if [Class::Transient, Class::Throttled, Class::Conflict].contains(&error.class) {
            return Ok(());
        }
        let mut made = record.names(MADE_SUBNETS);
        for name in made.clone() {
            let id = self.vnet().child("subnets", &name);
            let is_under_way = reconciler.operations.get(leftovers::target_of(&id).service, &name).is_some();
            if !is_under_way && leftovers::read(reconciler.arm, &id).await?.is_none() {
                made.remove(&name);
            }
        }
        record.set_names(MADE_SUBNETS, &made);
        Ok(())
    }
}

fn as_spec(subnet: &Value) -> Subnet {
    let gateway = ResourceId::all_in(&subnet["properties"]["natGateway"]).next();
    Subnet {
        name: subnet["name"].as_str().unwrap_or_default().to_owned(),
        cidr_blocks: ranges_of(subnet),
        nat_gateway: NatGateway {
            name: gateway.map(|id| id.name().to_owned()).unwrap_or_default(),
            ..Default::default()
        },
        ..Subnet::default()
    }
}

fn ranges_of(subnet: &Value) -> Vec<String> {
    let list = texts(&subnet["properties"]["addressPrefixes"]);
    let single = subnet["properties"]["addressPrefix"].as_str();
    if list.is_empty() { Vec::from_iter(single.map(str::to_owned)) } else { list }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
