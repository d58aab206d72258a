//! Errors in the shape that ARM gives them.

use serde_json::{Value, json};

pub type ArmResult<T> = Result<T, ArmError>;

#[derive(Clone, Debug)]
pub struct ArmError {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub target: Option<Box<str>>,
    pub details: Vec<ArmError>,
    pub retry_after: Option<u64>,
}

impl ArmError {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into(), target: None, details: vec![], retry_after: None }
    }

    pub fn bad_request(code: &str, message: impl Into<String>) -> Self {
        Self::new(400, code, message)
    }

    pub fn invalid_parameter(target: &str, message: impl Into<String>) -> Self {
        Self::bad_request("InvalidParameter", message).about(target)
    }

    pub fn not_allowed(message: impl Into<String>) -> Self {
        Self::new(409, "OperationNotAllowed", message)
    }

    pub fn unchangeable(property: &str) -> Self {
        Self::new(409, "PropertyChangeNotAllowed", format!("Changing property '{property}' is not allowed."))
            .about(property)
    }

    pub fn not_found(id: &str) -> Self {
        Self::new(404, "NotFound", format!("Resource {id} not found."))
    }

    pub fn parent_not_found(id: &str) -> Self {
        Self::new(404, "ParentResourceNotFound", format!("The parent resource '{id}' could not be found."))
    }

    pub fn gateway_timeout() -> Self {
        Self::new(504, "GatewayTimeout", "The gateway did not receive a response from the resource provider in time.")
    }

    /// Says that the gap is the simulator's, so that nobody mistakes it for Azure's answer.
    pub fn not_simulated(what: impl std::fmt::Display) -> Self {
        Self::bad_request("NotSimulated", format!("armsim does not simulate {what}."))
    }

    pub fn about(mut self, target: &str) -> Self {
        self.target = Some(target.into());
        self
    }

    pub fn caused_by(mut self, detail: Self) -> Self {
        self.details.push(detail);
        self
    }

    pub fn to_json(&self) -> Value {
        let mut error = json!({"code": self.code, "message": self.message});
        if let Some(target) = &self.target {
            error["target"] = json!(target);
        }
        if !self.details.is_empty() {
            error["details"] = self.details.iter().map(Self::to_json).collect();
        }
        error
    }
}
