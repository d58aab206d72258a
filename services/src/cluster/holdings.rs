//! What Azure holds of a cluster that is to be deleted, and what else is among it.

use std::collections::BTreeSet;

use capvmss_api::record::Record;
use futures::future::try_join_all;

use super::ClusterNetwork;
use super::claims::{TAGGED, read_all};
use crate::arm::{Arm, Error, Resource, ResourceId};
use crate::network::cloud_provider::{CloudProvider, DEFAULT_CLUSTER};
use crate::network::leftovers::{self, Claims};
use crate::network::{private_dns, subnets};
use crate::reconciler::Service;
use crate::resources::groups::{self, Group};
use crate::tags::{OWNER_TAG, Owner};

/// The types that the cluster never borrows. Without its tags, one of these is waited for, and any other is left.
const NEVER_BORROWED: [&str; 3] = ["loadBalancers", "bastionHosts", "privateEndpoints"];
/// Where an address, a gateway, a security group or a route table names those that use it.
const USERS: [&str; 4] = ["subnets", "networkInterfaces", "ipConfiguration", "natGateway"];
/// What the disk driver and cloud-provider-azure put on a volume's disk and on a Service's address.
const KUBERNETES_TAGS: [&str; 2] = ["k8s-azure-created-by", "k8s-azure-service"];
const NAMES_SHOWN: usize = 8;

#[derive(Default)]
pub(super) struct Holdings {
    pub claims: Claims,
    /// The resources that are to be deleted, with or without tags.
    pub going: Vec<ResourceId>,
    /// What a listing shows beside those, and goes with one of them or is gone already.
    pub parts: Vec<ResourceId>,
    /// The groups that we made and that hold nothing else, the cluster's own first.
    pub whole_groups: Vec<ResourceId>,
    /// What stays behind, and why.
    pub left: Vec<String>,
    /// Those that use a network or subnet which is to be deleted.
    pub network_users: Vec<String>,
}

impl ClusterNetwork<'_> {
    /// `sharers` are the other clusters that are known to use the network.
    pub(super) async fn holdings(&self, arm: &Arm, record: &Record, sharers: &[String]) -> Result<Holdings, Error> {
        let mut holdings = Holdings { claims: self.claims(record, self.known(record)), ..Holdings::default() };
        let mut found = read_all(arm, &holdings.claims.ids).await?;
        if self.check_not_a_copy(&found).is_err() {
            holdings.left.push(
                "every resource that the record annotation names, because they belong to another AzureCluster"
                    .to_owned(),
            );
            return Ok(holdings);
        }
        self.take_recorded(&mut holdings, &found, record)?;
        let mut groups = vec![self.scope.group.clone()];
        // We did not make the group of a network that we found, and may have no role on it.
        groups.extend(
            (self.cluster.borrowed.is_none() && !self.is_in_own_group(&self.vnet())).then(|| self.vnet_group()),
        );
        let mut contents = Vec::new();
        for id in groups {
            let group = Group { scope: self.scope, id };
            let Some(existing) = group.read(arm).await.map_err(|error| error.about(&group.id.short()))? else {
                continue;
            };
            let is_ours = group.is_ours(&existing, arm).await?;
            if is_ours || group.id == self.scope.group {
                let listed = groups::contents(arm, &group.id).await?;
                self.take_unrecorded(arm, &mut holdings, &listed, is_ours, &mut found).await?;
                contents.push((group.id, is_ours, listed));
            }
        }
        holdings.network_users = self.network_users(arm, &holdings, &found, sharers).await?;
        holdings.keep_what_others_use(&found);
        holdings.keep_zones_that_others_link(arm).await?;
        for (group, is_ours, listed) in contents {
            self.judge_group(&mut holdings, group, is_ours, &listed);
        }
        Ok(holdings)
    }

    fn take_recorded(
        &self,
        holdings: &mut Holdings,
        found: &[(ResourceId, Resource)],
        record: &Record,
    ) -> Result<(), Error> {
        let (tags, tagged) = (self.scope.tags.once_written(), record.names(TAGGED));
        holdings.going = holdings.claims.ids.iter().filter(|id| !leftovers::takes_tags(id)).cloned().collect();
        for (id, existing) in found {
            match tags.owner_of(&existing.tags()) {
                Owner::Us => holdings.going.push(id.clone()),
                Owner::Unknown if tagged.contains(&self.entry(id)) => {
                    if NEVER_BORROWED.contains(&id.type_()) {
                        tags.check_owner(existing).map_err(|error| error.about(&id.short()))?;
                    }
                    holdings.left.push(format!("{}, which has lost the tag {OWNER_TAG}", id.short()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes what cloud-provider-azure has made, and in a group of ours what the cluster's machines have left.
    async fn take_unrecorded(
        &self,
        arm: &Arm,
        holdings: &mut Holdings,
        listed: &[(ResourceId, Resource)],
        group_is_ours: bool,
        found: &mut Vec<(ResourceId, Resource)>,
    ) -> Result<(), Error> {
        let tags = &self.scope.tags;
        if listed.first().is_some_and(|(id, _)| self.is_in_own_group(id)) {
            holdings.claims.cloud_provider = self.cloud_provider(listed, group_is_ours);
        }
        let is_candidate = |(id, entry): &&(ResourceId, Resource)| {
            let may_be_ours = tags.is_of_this_cluster(id, entry) || tags.owner_of(&entry.tags()) == Owner::Unknown;
            let is_for_services = ["publicIPAddresses", "loadBalancers"].contains(&id.type_());
            may_be_ours && leftovers::rank(id).is_some() && (group_is_ours || is_for_services) && !holdings.has(id)
        };
        let ids: Vec<&ResourceId> = listed.iter().filter(is_candidate).map(|(id, _)| id).collect();
        let reads = try_join_all(ids.iter().map(|id| leftovers::read(arm, id))).await?;
        let mut others = Vec::new();
        for (id, existing) in ids.into_iter().cloned().zip(reads) {
            match existing {
                // The listing lags behind a delete.
                None => holdings.parts.push(id),
                Some(it)
                    if (group_is_ours && tags.is_of_this_cluster(&id, &it))
                        || holdings.claims.cloud_provider.has_made(&id, &it) =>
                {
                    holdings.going.push(id.clone());
                    holdings.claims.unrecorded.push(id.clone());
                    found.push((id, it));
                }
                Some(it) => others.push((id, it)),
            }
        }
        let is_part = |(id, existing): &(ResourceId, Resource)| {
            let holder = ["/properties/virtualMachine/id", "/properties/privateEndpoint/id", "/managedBy"]
                .iter()
                .find_map(|pointer| ResourceId::parse(existing.text(pointer)));
            // A volume is attached too, but is not named after its VM.
            holder.is_some_and(|it| holdings.has(&it) && (id.type_() != "disks" || id.name().starts_with(it.name())))
        };
        let parts: Vec<ResourceId> = others.into_iter().filter(is_part).map(|(id, _)| id).collect();
        holdings.parts.extend(parts);
        Ok(())
    }

    fn cloud_provider(&self, listed: &[(ResourceId, Resource)], group_is_ours: bool) -> CloudProvider {
        let tags = &self.scope.tags;
        let is_other_clusters = |(id, entry): &&(ResourceId, Resource)| {
            matches!(tags.owner_of(&entry.tags()), Owner::Other(_)) && !tags.is_of_this_cluster(id, entry)
        };
        let others: Vec<&(ResourceId, Resource)> = listed.iter().filter(is_other_clusters).collect();
        let names = [
            (tags.cluster(), !others.iter().any(|(_, entry)| tags.is_of_cluster(entry))),
            (DEFAULT_CLUSTER, group_is_ours && others.is_empty()),
        ];
        CloudProvider {
            cluster_names: names
                .iter()
                .filter(|(_, is_unique)| *is_unique)
                .map(|(name, _)| (*name).to_owned())
                .collect(),
            outbound: self.cluster.node_outbound_backend().map(|backend| backend.balancer),
        }
    }

    async fn network_users(
        &self,
        arm: &Arm,
        holdings: &Holdings,
        found: &[(ResourceId, Resource)],
        sharers: &[String],
    ) -> Result<Vec<String>, Error> {
        let (id, claims) = (self.vnet(), &holdings.claims);
        let vnet = match found.iter().find(|(other, _)| *other == id) {
            Some((_, vnet)) => Some(vnet.clone()),
            None if claims.subnets.is_empty() => None,
            None => leftovers::read(arm, &id).await?,
        };
        let (mut users, mut names) = (Vec::new(), BTreeSet::new());
        names.extend(sharers.iter().filter(|_| holdings.has(&id)).cloned());
        for subnet in vnet.iter().flat_map(|vnet| vnet.items("/properties/subnets")) {
            let name = subnet["name"].as_str().unwrap_or_default();
            if holdings.has(&id) || claims.subnets.contains(name) {
                users.extend(subnets::users(subnet).filter(|user| !holdings.has(user)));
            }
            // A subnet that another cluster has added is in use even before that has machines.
            if holdings.has(&id) && !holdings.has(&id.child("subnets", name)) {
                let group = subnet["properties"]["networkSecurityGroup"]["id"].as_str().and_then(ResourceId::parse);
                let owner = self.other_owner_of(arm, group.as_ref()).await;
                names.extend(owner.map(|owner| format!("subnet {name} of {owner}")));
            }
        }
        users.dedup();
        for user in users.iter().take(NAMES_SHOWN) {
            let owner = self.other_owner_of(arm, Some(user)).await;
            names.insert(format!("{}{}", user.short(), owner.map(|it| format!(" of {it}")).unwrap_or_default()));
        }
        Ok(names.into_iter().collect())
    }

    /// It only adds to a message, so a resource that we may not read has no owner.
    async fn other_owner_of(&self, arm: &Arm, id: Option<&ResourceId>) -> Option<String> {
        let existing = leftovers::read(arm, id.filter(|id| leftovers::rank(id).is_some())?).await.ok()??;
        if let Owner::Other(owner) = self.scope.tags.owner_of(&existing.tags()) { Some(owner) } else { None }
    }

    fn judge_group(
        &self,
        holdings: &mut Holdings,
        group: ResourceId,
        is_ours: bool,
        listed: &[(ResourceId, Resource)],
    ) {
        // In someone else's group, only what may have been made for this cluster is worth naming.
        let stays = |(id, entry): &&(ResourceId, Resource)| {
            let is_from_kubernetes =
                KUBERNETES_TAGS.iter().any(|name| capvmss_api::tags::find(&entry.tags(), name).is_some());
            !holdings.has(id) && (is_ours || is_from_kubernetes || self.scope.tags.is_of_this_cluster(id, entry))
        };
        let staying: Vec<String> = listed.iter().filter(stays).map(|(id, _)| id.short()).collect();
        if staying.is_empty() {
            holdings.whole_groups.extend(is_ours.then_some(group));
            return;
        }
        let more = staying.len().checked_sub(NAMES_SHOWN + 1).map(|more| format!(" and {} more", more + 1));
        let shown = staying[..staying.len().min(NAMES_SHOWN)].join(", ");
        holdings.left.push(format!("resource group {}, with {shown}{}", group.name(), more.unwrap_or_default()));
    }
}

impl Holdings {
    /// Whether the resource, or the one that it is a child of, goes.
    pub fn has(&self, id: &ResourceId) -> bool {
        let is = |other: &ResourceId| other.matches(&id.to_string());
        let has_parent = || id.type_() != "subnets" && *id != id.top_level() && self.has(&id.top_level());
        self.going.iter().chain(&self.parts).any(is) || has_parent()
    }

    async fn keep_zones_that_others_link(&mut self, arm: &Arm) -> Result<(), Error> {
        for zone in self.going.clone().iter().filter(|id| id.type_() == "privateDnsZones") {
            let links = private_dns::links(arm, zone).await.map_err(|error| error.about(&zone.short()))?;
            let is_going = |link: &&Resource| self.going.iter().any(|id| id.matches(link.text("/id")));
            if let Some(link) = links.iter().find(|link| !is_going(link)) {
                self.left.push(format!("{}, which has the link {}", zone.short(), link.text("/name")));
                self.going.retain(|other| other != zone);
            }
        }
        Ok(())
    }

    /// Azure does not delete what is attached, and detaching it would take it from under its user.
    fn keep_what_others_use(&mut self, found: &[(ResourceId, Resource)]) {
        let mut attachments: Vec<&(ResourceId, Resource)> =
            found.iter().filter(|(id, _)| leftovers::ATTACHMENTS.contains(&id.type_()) && self.has(id)).collect();
        // A gateway that stays keeps its address, so it is judged first.
        attachments.sort_by_key(|(id, _)| std::cmp::Reverse(leftovers::rank(id)));
        for (id, existing) in attachments {
            let goes = |user: &ResourceId| match user.type_() {
                "subnets" => self.has(&user.parent()) || (self.has(user) && self.claims.has_made_subnet(user)),
                _ => self.has(user),
            };
            let mut users = USERS.iter().flat_map(|member| ResourceId::all_in(&existing.at("/properties")[member]));
            if let Some(user) = users.find(|user| !goes(user)) {
                let user = if user.type_() == "subnets" { user } else { user.top_level() };
                self.left.push(format!("{}, which {} uses", id.short(), user.short()));
                self.going.retain(|other| other != id);
            }
        }
    }
}
