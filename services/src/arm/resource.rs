use std::sync::OnceLock;

use capvmss_api::StringMap;
use serde::Deserialize;
use serde_json::Value;

/// A resource as Azure returned it, unknown fields included, so that it can be written back whole.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Resource {
    tree: OnceLock<Value>,
    /// Empty until the resource is first packed.
    text: Box<str>,
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.body() == other.body()
    }
}

impl TryFrom<Value> for Resource {
    type Error = &'static str;

    fn try_from(body: Value) -> Result<Self, Self::Error> {
        match body["id"].is_string() {
            true => Ok(Self { tree: body.into(), text: Box::default() }),
            false => Err("a resource has no id"),
        }
    }
}

impl Resource {
    pub fn body(&self) -> &Value {
        self.tree.get_or_init(|| serde_json::from_str(&self.text).unwrap_or_default())
    }

    /// Keeps only the text until the next use, which takes a tenth of the memory.
    pub fn pack(&mut self) {
        if let Some(tree) = self.tree.take().filter(|_| self.text.is_empty()) {
            self.text = tree.to_string().into();
        }
    }

    /// The value at a JSON pointer, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.body().pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The string at a JSON pointer, or `""`.
    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// The list at a JSON pointer, or an empty one.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    pub fn etag(&self) -> Option<&str> {
        self.body()["etag"].as_str()
    }

    pub fn tags(&self) -> StringMap {
        let tags = self.body()["tags"].as_object().into_iter().flatten();
        tags.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
    }

    /// Real replies can hold `[null]`.
    pub fn zones(&self) -> Vec<String> {
        self.items("/zones").iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn provisioning_state(&self) -> &str {
        self.text("/properties/provisioningState")
    }

    /// A resource that reports no state is complete.
    pub fn state(&self) -> State {
        match self.provisioning_state() {
            "" => State::Succeeded,
            word => State::of(word),
        }
    }

    pub fn is_deleting(&self) -> bool {
        self.provisioning_state().eq_ignore_ascii_case("Deleting")
    }
}

/// The state of a resource or of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Succeeded,
    /// Failed or cancelled.
    Failed,
}

impl State {
    /// Any word that is not known to be final means that the work goes on.
    pub fn of(word: &str) -> Self {
        match word.to_lowercase().as_str() {
            "succeeded" | "completed" => Self::Succeeded,
            "failed" | "canceled" | "cancelled" => Self::Failed,
            _ => Self::Running,
        }
    }
}
