//! Turns a pool's spec into the model that its instances are made from. The controller does the lookups.

mod accepted;
mod draft;
mod recall;

pub use accepted::{Accepted, ModelInputs, SpecInUse, Verdict, usable_tags};
pub use draft::{Draft, Lookups, ModelRequest};
pub use recall::{Recalled, is_record_lost};

/// What a model takes from the scale set that is already in Azure.
#[derive(Clone, Debug, Default)]
pub struct ExistingSet {
    /// `None` in a set that has not been adopted yet.
    pub revision: Option<String>,
    pub zones: Vec<String>,
}

/// Whether the model of this revision has yet to be sent to Azure. A set is adopted with the model that it has.
fn is_new(revision: &str, set: Option<&ExistingSet>) -> bool {
    set.is_none_or(|set| set.revision.as_ref().is_some_and(|held| held != revision))
}

/// Whether a spec with this version and revision must be held to the control plane's version. A set that already has
/// the version, as at a takeover, has no older model to keep. `accepted` is the version of the last accepted spec.
pub fn needs_version_guard(version: &str, revision: &str, set: Option<&ExistingSet>, accepted: Option<&str>) -> bool {
    set.is_none() || (accepted != Some(version) && is_new(revision, set))
}

/// Whether to write the `-azure-json` Secret from a spec. The bootstrap data waits for that Secret, so a pool that has
/// no set yet gets it even if its spec is refused.
pub fn gets_azure_json(is_accepted: bool, set: Option<&ExistingSet>) -> bool {
    is_accepted || set.is_none()
}
