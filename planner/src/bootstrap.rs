//! Follows an edit within a pool's bootstrap config until the bootstrap data has it.
//!
//! Cluster API rewrites the data only with a new join token, and does not say what it was made from. So an edit counts
//! once two signals agree: the config has changed, and data that was written after that differs in more than its token.
//! A new token or a newer Cluster API changes only one of the two.

use capvmss_api::conditions::reason;
use capvmss_api::record::Record;
use capvmss_api::{BootstrapChanges, Problems, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pool::PendingEdit;

const RECORD_NAME: &str = "bootstrap/v1";
const POLICY_FIELD: &str = "spec.strategy.rollingUpdate.bootstrapChanges";
/// One rewrite may have begun before the edit. After this many without a difference, the edit has no effect.
const REWRITES_TO_BE_SURE: u32 = 2;
/// A join token is six letters or digits, a dot, and sixteen more.
const TOKEN_DOT: usize = 6;
const TOKEN_LENGTH: usize = 23;

/// Hashes of a bootstrap config and of its data, read at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    api_version: String,
    config: String,
    data: String,
    data_without_tokens: String,
    /// Its provider rewrites the data from time to time.
    is_renewed: bool,
}

impl Observation {
    pub fn new(api_version: &str, mut spec: Value, data: &[u8]) -> Self {
        // kubeadm's provider writes this part itself. It says how to join, and not what a node is made of.
        let discovery = spec.pointer_mut("/joinConfiguration/discovery").and_then(Value::as_object_mut);
        let is_renewed = discovery.and_then(|discovery| discovery.remove("bootstrapToken")).is_some();
        drop_empty_objects(&mut spec);
        Self {
            api_version: api_version.to_owned(),
            config: json::digest(&spec),
            data: json::digest(&String::from_utf8_lossy(data)),
            data_without_tokens: json::digest(&String::from_utf8_lossy(&without_tokens(data))),
            is_renewed,
        }
    }
}

/// What came of reading a bootstrap config.
#[derive(Clone)]
pub enum ConfigRead {
    Found(Observation),
    /// There is no config, or the data is not its own, as just after the MachinePool was given another.
    Unrelated,
    Forbidden,
    /// As when its provider's conversion webhook is down, which must stop neither scaling nor repair.
    Failed(String),
}

/// What a pool's record holds of its bootstrap config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edits {
    /// The name of the data's Secret. Another name is another config.
    secret: String,
    /// `None` until the config has been read.
    seen: Option<Seen>,
    /// Names the edit that the data has, as part of the revision. Empty if there has been none.
    mark: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Seen {
    api_version: String,
    /// The config as it was first read, and the mark at that time. Going back to it brings that mark back.
    first: (String, String),
    /// The config that the data was made from, and that data without its tokens.
    applied: (String, String),
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<Pending>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Pending {
    config: String,
    /// The data as it was last read.
    data: String,
    /// How often the data has been rewritten since the edit.
    rewrites: u32,
}

impl Edits {
    /// If the record was lost, the mark is read back from `live`, the revision of the scale set.
    pub fn of(record: &Record, secret: &str, live: Option<&str>) -> Self {
        let new = |mark: &str| Self { secret: secret.to_owned(), seen: None, mark: mark.to_owned() };
        match record.get(RECORD_NAME).and_then(|text| serde_json::from_str::<Self>(text).ok()) {
            Some(stored) if stored.secret == secret || secret.is_empty() => stored,
            Some(_) => new(""),
            None => new(live.map_or("", |live| crate::revision::split(live).1)),
        }
    }

    pub fn store_in(&self, record: &mut Record) {
        record.set(RECORD_NAME, json::compact(self).to_string());
    }

    pub fn mark(&self) -> &str {
        &self.mark
    }

    /// Whether the config has an edit that the data is not known to have.
    pub fn is_pending(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.pending.is_some())
    }

    /// Takes in a read of the config. Returns the edit that replacements must wait for, and what the user should know.
    pub fn follow(
        &mut self,
        (kind, name): (&str, &str),
        read: &ConfigRead,
        policy: BootstrapChanges,
    ) -> (Option<PendingEdit>, Problems) {
        let (config, mut is_renewed) = (format!("{kind} {name}"), kind == "KubeadmConfig");
        if let ConfigRead::Found(observed) = read {
            self.review(observed, policy);
            is_renewed = observed.is_renewed;
        }
        if policy != BootstrapChanges::Roll {
            return (None, Problems::default());
        }
        let warning = |message| Problems::one(reason::NOT_APPLIED, POLICY_FIELD, message);
        let warnings = match read {
            // We could never see the edit arrive, so replacements do not wait for it.
            ConfigRead::Forbidden => {
                let fix = "allow the manager to get, list and watch that kind, or set this field to Ignore";
                return (None, warning(format!("has no effect, as the manager may not read {config}; {fix}")));
            }
            ConfigRead::Failed(cause) => warning(format!("has no effect while {config} cannot be read: {cause}")),
            ConfigRead::Found(_) | ConfigRead::Unrelated => Problems::default(),
        };
        (self.is_pending().then_some(PendingEdit::Bootstrap { config, is_renewed }), warnings)
    }

    pub fn review(&mut self, observed: &Observation, policy: BootstrapChanges) {
        let present = (observed.config.clone(), observed.data_without_tokens.clone());
        // Configs of two API versions cannot be compared.
        let is_comparable =
            |seen: &&mut Seen| policy == BootstrapChanges::Roll && seen.api_version == observed.api_version;
        let Some(seen) = self.seen.as_mut().filter(is_comparable) else {
            let (api_version, first) = (observed.api_version.clone(), (observed.config.clone(), self.mark.clone()));
            self.seen = Some(Seen { api_version, first, applied: present, pending: None });
            return;
        };
        let (is_edited, data_differs) = (present.0 != seen.applied.0, present.1 != seen.applied.1);
        // An edit that is undone may have reached the data in the meantime.
        let is_undone_late = seen.pending.is_some() && data_differs;
        let rewrites = match seen.pending.take() {
            _ if !is_edited && !is_undone_late => return seen.applied = present,
            Some(earlier) if earlier.config == observed.config => {
                earlier.rewrites.saturating_add((earlier.data != observed.data).into())
            }
            _ => 0,
        };
        // Data that is never renewed changes only for an edit, however soon after it.
        let has_arrived = data_differs && (rewrites > 0 || !observed.is_renewed);
        if has_arrived {
            self.mark = match &seen.first {
                (config, mark) if *config == observed.config => mark.clone(),
                first => json::digest(&(first, &observed.config)).chars().take(8).collect(),
            };
        }
        if has_arrived || rewrites >= REWRITES_TO_BE_SURE {
            seen.applied = present;
        } else {
            seen.pending = Some(Pending { config: present.0, data: observed.data.clone(), rewrites });
        }
    }
}

fn without_tokens(data: &[u8]) -> Vec<u8> {
    let fits = |(index, byte): (usize, &u8)| match index {
        TOKEN_DOT => *byte == b'.',
        _ => byte.is_ascii_lowercase() || byte.is_ascii_digit(),
    };
    let mut blanked = data.to_vec();
    for (start, _) in data.windows(TOKEN_LENGTH).enumerate().filter(|(_, text)| text.iter().enumerate().all(fits)) {
        blanked[start..start + TOKEN_LENGTH].fill(b'-');
    }
    blanked
}

fn drop_empty_objects(value: &mut Value) {
    let Some(members) = value.as_object_mut() else { return };
    members.values_mut().for_each(drop_empty_objects);
    members.retain(|_, member| !member.as_object().is_some_and(serde_json::Map::is_empty));
}
