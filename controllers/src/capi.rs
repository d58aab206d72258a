//! Cluster API's objects, with only the fields that the provider reads.

use std::borrow::Cow;

use capvmss_api::conditions::{self, Condition};
use capvmss_api::{StringMap, keys};
use capvmss_planner::pool::{self as planner, MachinePhase, NodeHealth};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Deserializer, Serialize};

macro_rules! kind {
    ($kind:ident, $plural:literal, $spec:ty, $status:ty $(, $metadata:literal)?) => {
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default)]
        pub struct $kind {
            $(#[serde(deserialize_with = $metadata)])?
            pub metadata: ObjectMeta,
            pub spec: $spec,
            pub status: $status,
        }

        impl Resource for $kind {
            type DynamicType = ();
            type Scope = NamespaceResourceScope;

            fn kind((): &()) -> Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group((): &()) -> Cow<'_, str> {
                keys::CLUSTER_API_GROUP.into()
            }

            fn version((): &()) -> Cow<'_, str> {
                "v1beta2".into()
            }

            fn plural((): &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind!(Cluster, "clusters", ClusterSpec, ClusterStatus);
kind!(Machine, "machines", MachineSpec, MachineStatus, "used_metadata");
kind!(MachinePool, "machinepools", MachinePoolSpec, Unread);

// A MachinePool as it is read when its list matters, which is too rarely to keep that in the cache.
kind!(MachinePoolListing, "machinepools", ProviderIds, Unread);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Unread {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ProviderIds {
    #[serde(default, rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    #[serde(rename = "apiGroup")]
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    pub paused: bool,
    pub infrastructure_ref: Reference,
    pub cluster_network: ClusterNetwork,
    pub control_plane_endpoint: capvmss_api::ApiEndpoint,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterNetwork {
    pub api_server_port: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    pub initialization: ClusterInitialization,
    pub control_plane: ControlPlaneStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ControlPlaneStatus {
    pub versions: Vec<StatusVersion>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StatusVersion {
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInitialization {
    pub infrastructure_provisioned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub version: String,
    pub failure_domain: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: Reference,
    pub deletion: Deletion,
    #[serde(flatten)]
    pub soak: Soak,
}

/// What a Machine must pass before it counts as available.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Soak {
    pub min_ready_seconds: Option<i32>,
    pub readiness_gates: Option<Vec<StringMap>>,
}

impl Soak {
    pub fn min_ready(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.min_ready_seconds.and_then(|it| it.try_into().ok()).unwrap_or(0))
    }

    fn asks_for_nothing(&self) -> bool {
        self.min_ready_seconds.unwrap_or(0) == 0 && self.readiness_gates.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Deletion {
    pub node_drain_timeout_seconds: Option<i32>,
    pub node_volume_detach_timeout_seconds: Option<i32>,
    pub node_deletion_timeout_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub config_ref: Option<Box<Reference>>,
    pub data_secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    pub node_ref: Option<Reference>,
    pub node_info: NodeInfo,
    #[serde(deserialize_with = "used_conditions")]
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachinePoolSpec {
    pub replicas: Option<u32>,
    pub failure_domains: Vec<String>,
    pub template: MachineTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineTemplate {
    pub spec: MachineSpec,
}

impl MachinePool {
    pub fn for_planner(&self) -> planner::Owner {
        planner::Owner {
            replicas: self.spec.replicas,
            is_deleting: self.metadata.deletion_timestamp.is_some(),
            is_scaled_outside: self.is_scaled_outside(),
            min_ready: self.spec.template.spec.soak.min_ready(),
        }
    }

    pub fn is_scaled_outside(&self) -> bool {
        self.annotations().get(keys::REPLICAS_MANAGED_BY).is_some_and(|value| value != "false")
    }

    pub fn bootstrap_secret(&self) -> &str {
        &self.spec.template.spec.bootstrap.data_secret_name
    }
}

const MAX_BLOCKER_BYTES: usize = 600;
const NODE_READY: &str = "NodeReady";
const NODE_HEALTHY: &str = "NodeHealthy";
const AVAILABLE: &str = "Available";
const DELETING: &str = "Deleting";
const HEALTH_CHECK: [&str; 2] = ["HealthCheckSucceeded", "OwnerRemediated"];

/// Keeps only the metadata that we read, since a fleet has thousands of Machines.
fn used_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let all = ObjectMeta::deserialize(deserializer)?;
    let only = |map: Option<StringMap>, used: &[&str]| {
        let kept: StringMap = map?.into_iter().filter(|(name, _)| used.contains(&name.as_str())).collect();
        (!kept.is_empty()).then_some(kept)
    };
    Ok(ObjectMeta {
        name: all.name,
        namespace: all.namespace,
        uid: all.uid,
        resource_version: all.resource_version,
        generation: all.generation,
        deletion_timestamp: all.deletion_timestamp,
        labels: only(all.labels, &[keys::POOL_NAME_LABEL, keys::DEPLOYMENT_NAME_LABEL, keys::SET_NAME_LABEL]),
        annotations: only(
            all.annotations,
            &[keys::DELETE_MACHINE, keys::REPLACE, keys::PAUSED, keys::SKIP_REMEDIATION, keys::PROTECT_UNTIL],
        ),
        ..ObjectMeta::default()
    })
}

/// Keeps only the conditions that we act on, so that a change to any other wakes no worker.
fn used_conditions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Condition>, D::Error> {
    let mut all = Vec::<Condition>::deserialize(deserializer)?;
    all.retain(|condition| {
        [conditions::READY, AVAILABLE, NODE_READY, NODE_HEALTHY, DELETING]
            .iter()
            .chain(&HEALTH_CHECK)
            .any(|used| condition.type_ == *used)
    });
    all.shrink_to_fit();
    for condition in &mut all {
        // Ready's message quotes our own conditions, and Available's counts down. Each change would wake us.
        if [conditions::READY, AVAILABLE].contains(&condition.type_.as_str()) {
            condition.message = String::new();
        }
        condition.last_transition_time = None;
        condition.observed_generation.take_if(|_| condition.type_ != AVAILABLE);
    }
    Ok(all)
}

impl Machine {
    /// `template` is that of its MachinePool.
    pub fn for_planner(&self, template: Option<&MachineSpec>) -> planner::Machine {
        let (protection, soak) = (self.annotations().get(keys::PROTECT_UNTIL), template.map(|it| &it.soak));
        planner::Machine {
            lacks_settings: template
                .is_some_and(|it| self.spec.soak != it.soak || self.spec.deletion != self.deletion_under(it)),
            is_soaking: soak.is_some_and(|soak| !soak.asks_for_nothing() && !self.has_passed(soak)),
            kubelet_version: self.status.node_info.kubelet_version.clone(),
            is_paused: is_paused(self),
            skips_remediation: self.annotations().contains_key(keys::SKIP_REMEDIATION),
            protected_until: protection.map(|text| match text.parse() {
                // The last days of the year 9999 are past our clock's range, and people write them for "for ever".
                Err(_) if text.starts_with("9999-12-3") => Ok(jiff::Timestamp::MAX),
                parsed => parsed.map_err(|_| text.clone()),
            }),
            node: self.node_health(),
            under_pressure: self.is_under_pressure(),
            has_node: self.status.node_ref.is_some(),
            node_is_deleted: conditions::find(&self.status.conditions, NODE_READY)
                .is_some_and(|it| it.reason == "NodeDeleted"),
            phase: self.phase(),
            deletion_blocker: self.deletion_blocker(),
            replacement_requested: self.annotations().contains_key(keys::REPLACE),
            deletion_step: self.deleting_condition().map(|condition| condition.reason.clone()),
            failed_health_check: self.failed_health_check(),
        }
    }

    /// The template's deletion timeouts. Cluster API gives one of them a default, which stays.
    pub fn deletion_under(&self, MachineSpec { deletion, .. }: &MachineSpec) -> Deletion {
        let own = self.spec.deletion.node_deletion_timeout_seconds;
        Deletion { node_deletion_timeout_seconds: deletion.node_deletion_timeout_seconds.or(own), ..*deletion }
    }

    /// Cluster API's verdict counts only once it has seen these settings, which we copy to the Machine.
    fn has_passed(&self, soak: &Soak) -> bool {
        let available = conditions::find(&self.status.conditions, AVAILABLE);
        self.spec.soak == *soak
            && available.is_some_and(|it| it.is_true() && it.observed_generation == self.metadata.generation)
    }

    pub fn is_ready(&self) -> bool {
        conditions::find(&self.status.conditions, conditions::READY).is_some_and(Condition::is_true)
    }

    pub fn node_health(&self) -> NodeHealth {
        self.health_by(NODE_READY)
    }

    /// Cluster API calls a Node unhealthy for any pressure, even while it is ready and carries load.
    fn is_under_pressure(&self) -> bool {
        self.health_by(NODE_HEALTHY) == NodeHealth::NotReady
    }

    fn health_by(&self, type_: &str) -> NodeHealth {
        match conditions::find(&self.status.conditions, type_) {
            None => NodeHealth::Unknown,
            Some(condition) if condition.is_true() => NodeHealth::Ready,
            Some(condition) => match condition.reason.as_str() {
                // Cluster API gives this reason also when it did reach the cluster and found no Node.
                "InspectionFailed" if condition.message.starts_with("Waiting for a Node with") => NodeHealth::NotReady,
                "ConnectionDown" | "InspectionFailed" | "InternalError" => NodeHealth::Unknown,
                _ => NodeHealth::NotReady,
            },
        }
    }

    /// A MachineHealthCheck only marks a pool's Machine, and leaves the rest to us.
    fn failed_health_check(&self) -> bool {
        HEALTH_CHECK.iter().all(|type_| {
            conditions::find(&self.status.conditions, type_).is_some_and(|condition| condition.status == "False")
        })
    }

    pub fn phase(&self) -> MachinePhase {
        let past_drain =
            ["WaitingForInfrastructureDeletion", "WaitingForBootstrapDeletion", "DeletingNode", "DeletionCompleted"];
        match self.deleting_condition() {
            _ if self.metadata.deletion_timestamp.is_none() => MachinePhase::Live,
            Some(condition) if past_drain.contains(&condition.reason.as_str()) => MachinePhase::Drained,
            _ => MachinePhase::Draining,
        }
    }

    fn deletion_blocker(&self) -> Option<String> {
        let message = match self.phase() {
            MachinePhase::Draining if is_paused(self) => "the Machine is paused",
            MachinePhase::Draining => &self.deleting_condition()?.message,
            _ => return None,
        };
        let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
        Some(line[..line.floor_char_boundary(MAX_BLOCKER_BYTES)].to_owned()).filter(|line| !line.is_empty())
    }

    /// How far its deletion has come, in Cluster API's words.
    fn deleting_condition(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, DELETING).filter(|condition| condition.is_true())
    }
}

/// The name of the Cluster API object of this kind that owns `object`.
pub fn owner_name<'a>(object: &'a impl Resource, kind: &str) -> Option<&'a str> {
    let is_core = |api_version: &str| api_version.split('/').next() == Some(keys::CLUSTER_API_GROUP);
    let owner = object.owner_references().iter().find(|owner| owner.kind == kind && is_core(&owner.api_version));
    owner.map(|owner| owner.name.as_str())
}

/// An object that is being moved counts as paused, since its deletion must not reach Azure.
pub fn is_paused(object: &impl Resource) -> bool {
    [keys::PAUSED, keys::DELETE_FOR_MOVE].iter().any(|name| object.annotations().contains_key(*name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health(status: &str, reason: &str, message: &str) -> NodeHealth {
        let condition = |type_| json!({"type": type_, "status": status, "reason": reason, "message": message});
        let machine = json!({"status": {"conditions": [condition("NodeReady"), condition("NodeHealthy")]}});
        serde_json::from_value::<Machine>(machine).unwrap().node_health()
    }

    #[test]
    fn a_cluster_that_cannot_be_inspected_is_no_evidence_of_ill_health() {
        assert_eq!(Machine::default().node_health(), NodeHealth::Unknown);
        for reason in ["ConnectionDown", "InspectionFailed", "InternalError"] {
            assert_eq!(health("Unknown", reason, "Last successful probe at noon"), NodeHealth::Unknown);
        }
    }

    #[test]
    fn the_annotations_that_hold_a_machine_are_read() {
        let with = |name: &str, value: &str| {
            let machine = json!({"metadata": {"annotations": {name: value}}});
            serde_json::from_value::<Machine>(machine).unwrap().for_planner(None)
        };
        assert!(with("cluster.x-k8s.io/paused", "").is_paused && !with("other", "").is_paused);
        assert!(
            with("cluster.x-k8s.io/skip-remediation", "").skips_remediation && !with("other", "").skips_remediation
        );
        let until = |text| with("capvmss.infrastructure.cluster.x-k8s.io/protect-until", text).protected_until.unwrap();
        assert_eq!(until("2027-01-09T01:00:00+01:00").unwrap().to_string(), "2027-01-09T00:00:00Z");
        assert_eq!(until("9999-12-31T23:59:59Z"), Ok(jiff::Timestamp::MAX));
        assert_eq!(until("Friday"), Err("Friday".to_owned()));
    }

    #[test]
    fn a_ready_node_under_pressure_still_counts_as_available() {
        let conditions = json!([{"type": "NodeReady", "status": "True"},
            {"type": "NodeHealthy", "status": "False", "reason": "NodeNotHealthy"}]);
        let machine: Machine = serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap();
        assert_eq!((machine.node_health(), machine.is_under_pressure()), (NodeHealth::Ready, true));
    }

    #[test]
    fn a_node_that_is_unready_or_has_not_joined_is_evidence() {
        assert_eq!(health("True", "NodeReady", ""), NodeHealth::Ready);
        assert_eq!(health("Unknown", "NodeReadyUnknown", "Kubelet stopped posting node status"), NodeHealth::NotReady);
        let not_joined = "Waiting for a Node with spec.providerID azure:///x to exist";
        assert_eq!(health("Unknown", "InspectionFailed", not_joined), NodeHealth::NotReady);
    }
}
