//! What a pool's model is made from. The last that passed its checks is recorded, so that a mistyped edit stops neither
//! scaling nor repair.

use capvmss_api::azure::{Class, Error};
use capvmss_api::defaults::{self, ResolvedCluster};
use capvmss_api::record::Record;
use capvmss_api::{AzureMachinePool, AzureMachinePoolSpec, StringMap, json, validation};
use serde::{Deserialize, Serialize};

use super::{ExistingSet, is_new};
use crate::revision;
use crate::versions::Skew;

const RECORD_NAME: &str = "accepted/v1";
/// The annotations that choose a default image.
const ANNOTATIONS: [&str; 2] = ["windowsServerVersion", "runtime"];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelInputs {
    pub spec: AzureMachinePoolSpec,
    pub version: String,
    pub zones: Vec<String>,
    pub annotations: StringMap,
}

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub inputs: ModelInputs,
    /// The revision of these inputs. It also depends on the bootstrap Secret and on protected settings, which are not stored.
    revision: String,
}

/// What came of resolving the spec as it is stated.
pub enum Verdict {
    Usable,
    /// It passes its checks, but its version is above the control plane's.
    Skewed(Skew),
    /// The provider or Azure refuses it.
    Mistaken,
    /// A lookup has failed, which says nothing against the spec.
    Unknown,
}

impl Verdict {
    /// Azure refuses a lookup as invalid if the spec names something that does not exist.
    pub fn of_failed_lookup(error: &Error) -> Self {
        if error.class == Class::Invalid { Self::Mistaken } else { Self::Unknown }
    }
}

/// The spec that a pool goes on with.
pub enum SpecInUse {
    Stated,
    /// The stated spec has a mistake. This one stands in, unless it now resolves to another revision and would roll the pool.
    LastAccepted(Accepted),
    /// The stated spec waits for the control plane. Without an earlier one, no instance is made until then.
    AwaitingControlPlane(Skew, Option<Accepted>),
}

impl SpecInUse {
    pub fn choose(verdict: Verdict, accepted: Option<Accepted>, set: Option<&ExistingSet>) -> Self {
        // A pool without a scale set has no Nodes to look after, and must not start from an outdated spec.
        match (verdict, accepted.filter(|_| set.is_some())) {
            (Verdict::Skewed(skew), accepted) => Self::AwaitingControlPlane(skew, accepted),
            (Verdict::Mistaken, Some(accepted)) => Self::LastAccepted(accepted),
            (Verdict::Usable | Verdict::Unknown, _) | (Verdict::Mistaken, None) => Self::Stated,
        }
    }
}

impl ModelInputs {
    /// The version and the zones are the MachinePool's.
    pub fn stated(pool: &AzureMachinePool, version: &str, zones: &[String]) -> Self {
        let (provider_id, provider_id_list, provider_id_list_version) = Default::default();
        let annotations = pool.metadata.annotations.iter().flatten();
        let annotations = annotations.filter(|(name, _)| ANNOTATIONS.contains(&name.as_str()));
        Self {
            spec: AzureMachinePoolSpec { provider_id, provider_id_list, provider_id_list_version, ..pool.spec.clone() },
            version: version.to_owned(),
            zones: zones.to_vec(),
            annotations: annotations.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    }

    /// Records that these have passed their checks. `earlier` is the record as it was before they were resolved.
    pub fn accept(self, revision: &str, set: Option<&ExistingSet>, earlier: &Record, record: &mut Record) {
        if is_new(revision, set) {
            defaults::forget_unused_values(&self.spec.template.vm, earlier, record);
        }
        Accepted { inputs: self, revision: revision.to_owned() }.store(record);
    }
}

impl Accepted {
    /// Whether `revision` is the one that was accepted, apart from any edit within the bootstrap config.
    pub fn gives(&self, revision: &str) -> bool {
        revision::split(revision).0 == revision::split(&self.revision).0
    }

    /// Protected settings are secrets, and stay in the spec alone. The strategy is always read from there.
    fn store(mut self, record: &mut Record) {
        self.inputs.spec.strategy = Default::default();
        self.inputs.spec.template.vm.vm_extensions.iter_mut().for_each(|it| it.protected_settings.clear());
        record.set(RECORD_NAME, json::compact(&self).to_string());
    }

    pub fn of(record: &Record, stated: &AzureMachinePoolSpec) -> Option<Self> {
        let mut accepted: Self = serde_json::from_str(record.get(RECORD_NAME)?).ok()?;
        for extension in &mut accepted.inputs.spec.template.vm.vm_extensions {
            let same = stated.template.vm.vm_extensions.iter().find(|other| other.name == extension.name);
            extension.protected_settings = same.map(|same| same.protected_settings.clone()).unwrap_or_default();
        }
        Some(accepted)
    }
}

/// The pool's `additionalTags`, or the last accepted ones if Azure would refuse these, as they go into every write.
pub fn usable_tags(spec: &AzureMachinePoolSpec, cluster: &ResolvedCluster, record: &Record) -> StringMap {
    let is_refused = !validation::has_usable_tags(&spec.additional_tags, cluster);
    let accepted = is_refused.then(|| Accepted::of(record, spec)).flatten();
    accepted.map_or_else(|| spec.additional_tags.clone(), |accepted| accepted.inputs.spec.additional_tags)
}
