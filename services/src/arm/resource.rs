use capvmss_api::StringMap;
use serde::Deserialize;
use serde_json::Value;

/// A resource as Azure returned it, unknown fields included, so that it can be written back whole.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Resource(Value);

impl TryFrom<Value> for Resource {
    type Error = &'static str;

    fn try_from(body: Value) -> Result<Self, Self::Error> {
        if body["id"].is_string() { Ok(Self(body)) } else { Err("a resource has no id") }
    }
}

impl Resource {
    pub fn body(&self) -> &Value {
        &self.0
    }

    /// The value at a JSON pointer, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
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
        self.0["etag"].as_str()
    }

    pub fn tags(&self) -> StringMap {
        let tags = self.0["tags"].as_object().into_iter().flatten();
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
