//! The output of `clusterctl generate cluster`, and edits to it.

use anyhow::Result;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Manifests(pub Vec<Value>);

impl Manifests {
    pub fn parse(yaml: &str) -> Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(yaml)?))
    }

    /// Applies a JSON merge patch to each object of a kind.
    pub fn edit(&mut self, kind: &str, patch: &Value) {
        self.0.iter_mut().filter(|object| object["kind"] == kind).for_each(|object| merge(object, patch));
    }

    pub fn to_json(&self) -> String {
        self.0.iter().map(|object| format!("{object}\n")).collect()
    }
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(members) = patch else { return patch.clone_into(target) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, member) in members {
        match target.as_object_mut() {
            Some(target) if member.is_null() => _ = target.remove(name),
            _ => merge(&mut target[name], member),
        }
    }
}
