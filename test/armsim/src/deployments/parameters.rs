//! A deployment's parameters and outputs, and the secrecy of the secure ones.

use serde_json::{Map, Value, json};

use super::{
    expressions::{evaluate, is_expression},
    invalid_template,
};
use crate::{
    error::{ArmError, ArmResult},
    json::{Json, redact_secrets_unless},
};

const MOST_PARAMETERS: usize = 256;

/// A value, with its type in ARM's own spelling.
struct Typed {
    name: String,
    kind: &'static str,
    value: Value,
}

impl Typed {
    fn new(name: &str, declaration: &Value, value: Value) -> ArmResult<Self> {
        let (kind, fits) = match declaration["type"].text().to_ascii_lowercase().as_str() {
            "string" => ("String", value.is_string()),
            "securestring" => ("SecureString", value.is_string()),
            "object" => ("Object", value.is_object()),
            "secureobject" => ("SecureObject", value.is_object()),
            "array" => ("Array", value.is_array()),
            "int" => ("Int", value.is_i64()),
            "bool" => ("Bool", value.is_boolean()),
            _ => return Err(invalid_template(format!("The type of '{name}' is missing or unknown"))),
        };
        if !fits {
            return Err(invalid_template(format!("The value of '{name}' is not of type '{kind}'")));
        }
        if declaration["allowedValues"].as_array().is_some_and(|allowed| !allowed.contains(&value)) {
            return Err(invalid_template(format!("The value of '{name}' is not one of the allowed values")));
        }
        Ok(Self { name: name.into(), kind, value })
    }

    fn show(&self) -> (String, Value) {
        let is_secure = self.kind.starts_with("Secure");
        (
            self.name.clone(),
            if is_secure { json!({"type": self.kind}) } else { json!({"type": self.kind, "value": self.value}) },
        )
    }
}

pub struct Parameters(Vec<Typed>);

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}

fn find<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    entries(object).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

impl Parameters {
    /// Values that the request gives are taken literally; only defaults are evaluated.
    pub fn bind(declared: &Value, given: &Value) -> ArmResult<Self> {
        if entries(declared).count() > MOST_PARAMETERS {
            return Err(invalid_template(format!("A template can have up to {MOST_PARAMETERS} parameters")));
        }
        let mut bound = Self(vec![]);
        for (name, entry) in entries(given) {
            let declaration = find(declared, name)
                .ok_or_else(|| invalid_template(format!("The parameter '{name}' is not declared in the template")))?;
            let value = entry.get("value").ok_or_else(|| {
                ArmError::bad_request(
                    "InvalidRequestContent",
                    format!("Parameter '{name}' needs an object with a value."),
                )
            })?;
            bound.0.push(Typed::new(name, declaration, value.clone())?);
        }
        for (name, declaration) in entries(declared).filter(|(name, _)| find(given, name).is_none()) {
            let default = declaration.get("defaultValue").ok_or_else(|| {
                invalid_template(format!("The value for the template parameter '{name}' is not provided"))
            })?;
            bound.0.push(Typed::new(name, declaration, evaluate(default, &bound)?)?);
        }
        Ok(bound)
    }

    pub fn value(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| &it.value)
    }

    /// As the record shows them.
    pub fn show(&self) -> Value {
        self.0.iter().map(Typed::show).collect()
    }

    pub fn show_outputs(&self, outputs: &Value) -> ArmResult<Value> {
        let show =
            |(name, output): (&String, &Value)| Ok(Typed::new(name, output, evaluate(&output["value"], self)?)?.show());
        entries(outputs).map(show).collect()
    }
}

/// Hides the secrets in the request for a deployment. Expressions stay, since they show how a secret was passed.
pub fn redact(body: &mut Value) {
    let declared = body["properties"]["template"]["parameters"].clone();
    let is_plain = |name: &str| {
        find(&declared, name).is_some_and(|it| !it["type"].text().to_ascii_lowercase().starts_with("secure"))
    };
    for (list, field) in [("/properties/parameters", "value"), ("/properties/template/parameters", "defaultValue")] {
        let entries = body.pointer_mut(list).and_then(Value::as_object_mut).into_iter().flatten();
        for (_, entry) in entries.filter(|(name, _)| !is_plain(name)) {
            match entry.get_mut(field) {
                Some(secret) => *secret = json!("REDACTED"),
                None if field == "value" => *entry = json!("REDACTED"),
                None => {}
            }
        }
    }
    if let Some(resources) = body.pointer_mut("/properties/template/resources") {
        redact_secrets_unless(resources, |value| is_expression(value.text()));
    }
}
