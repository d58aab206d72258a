//! Checks request bodies against the fields that Azure's types have.
//!
//! A `.fields` file has one entry per type: `Type: field=shape ...`, continued on indented lines. A shape is a type,
//! `string`, `integer`, `number`, `boolean`, `any`, `[shape]`, `one|of|these`, `Reference` (an object with an `id`)
//! or `-` (read-only: accepted and dropped). A `!` after a field's name makes it required.

use std::{collections::HashMap, sync::LazyLock};

use serde_json::{Map, Value, json};

use crate::{
    error::{ArmError, ArmResult},
    json::drop_nulls,
    message::Request,
};

pub static COMPUTE: LazyLock<Schema> = LazyLock::new(|| Schema::parse(include_str!("compute.fields"), "BadRequest"));
pub static NETWORK: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse(include_str!("network.fields"), "InvalidRequestFormat"));
pub static PRIVATE_DNS: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse(include_str!("private_dns.fields"), "BadRequest"));
pub static RESOURCES: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse(include_str!("resources.fields"), "InvalidRequestContent"));

/// A referenced resource may be sent whole, but only its ID counts.
const RESOURCE_FIELDS: [&str; 9] = ["id", "name", "type", "etag", "location", "tags", "sku", "zones", "properties"];

struct Field {
    name: &'static str,
    shape: &'static str,
    required: bool,
}

pub struct Schema {
    types: HashMap<&'static str, Vec<Field>>,
    error_code: &'static str,
}

impl Schema {
    fn parse(text: &'static str, error_code: &'static str) -> Self {
        let mut types: HashMap<_, Vec<_>> = HashMap::new();
        let mut current = "";
        for word in text.split_whitespace() {
            match word.split_once('=') {
                None => current = word.trim_end_matches(':'),
                Some((name, shape)) => {
                    let field = Field { name: name.trim_end_matches('!'), shape, required: name.ends_with('!') };
                    types.entry(current).or_default().push(field);
                }
            }
        }
        Self { types, error_code }
    }

    /// The request's body in Azure's own spelling, without read-only fields. Only a PATCH keeps its nulls.
    pub fn read(&self, request: &Request, type_name: &str) -> ArmResult<Value> {
        if !request.header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
            return Err(ArmError::new(415, "UnsupportedMediaType", "Only 'application/json' is supported."));
        }
        let body = serde_json::from_slice(&request.body).map_err(|error| {
            ArmError::bad_request("InvalidRequestContent", format!("The request content is not valid JSON: {error}."))
        })?;
        let mut body = self.check(body, type_name, "body")?;
        if request.method != "PATCH" {
            drop_nulls(&mut body);
        }
        Ok(body)
    }

    fn check(&self, value: Value, shape: &str, path: &str) -> ArmResult<Value> {
        let item_shape = shape.strip_prefix('[').and_then(|shape| shape.strip_suffix(']'));
        match (value, shape, item_shape) {
            (value, "any", _)
            | (value @ Value::String(_), "string", _)
            | (value @ Value::Bool(_), "boolean", _)
            | (value @ Value::Number(_), "number", _) => Ok(value),
            (value, "integer", _) if value.is_i64() => Ok(value),
            (Value::Array(items), _, Some(shape)) => items
                .into_iter()
                .enumerate()
                .map(|(at, item)| self.check(item, shape, &format!("{path}[{at}]")))
                .collect(),
            (Value::String(text), _, None) if shape.contains('|') => {
                let wanted = text.replace(", ", ",");
                let choice = shape.split('|').find(|choice| !choice.is_empty() && choice.eq_ignore_ascii_case(&wanted));
                choice.map(|choice| json!(choice.replace(',', ", "))).ok_or_else(|| {
                    ArmError::invalid_parameter(path, format!("The value '{text}' of '{path}' is not one of {shape}."))
                })
            }
            (Value::Object(fields), "Reference", _) => {
                if let Some(name) = fields.keys().find(|name| !RESOURCE_FIELDS.contains(&name.as_str())) {
                    return Err(self.unknown_member(name, shape, path));
                }
                let id = fields.get("id").filter(|id| id.is_string()).ok_or_else(|| missing(&format!("{path}.id")))?;
                Ok(json!({"id": id}))
            }
            (Value::Object(fields), _, None) if self.types.contains_key(shape) => {
                self.check_object(fields, shape, path)
            }
            _ => Err(ArmError::bad_request(self.error_code, format!("Expected {shape}. Path '{path}'.")).about(path)),
        }
    }

    fn check_object(&self, given: Map<String, Value>, type_name: &str, path: &str) -> ArmResult<Value> {
        let fields = &self.types[type_name];
        let mut checked = json!({});
        for (name, value) in given {
            let field = fields.iter().find(|field| field.name.eq_ignore_ascii_case(&name));
            let field = field.ok_or_else(|| self.unknown_member(&name, type_name, path))?;
            if field.shape != "-" {
                checked[field.name] =
                    if value.is_null() { value } else { self.check(value, field.shape, &format!("{path}.{name}"))? };
            }
        }
        match fields.iter().find(|field| field.required && checked[field.name].is_null()) {
            Some(field) => Err(missing(&format!("{path}.{}", field.name))),
            None => Ok(checked),
        }
    }

    fn unknown_member(&self, name: &str, type_name: &str, path: &str) -> ArmError {
        let message = format!("Could not find member '{name}' on object of type '{type_name}'. Path '{path}.{name}'.");
        ArmError::bad_request(self.error_code, message).about(&format!("{path}.{name}"))
    }
}

pub fn missing(path: &str) -> ArmError {
    ArmError::invalid_parameter(path, format!("Required parameter '{path}' is missing (null)."))
}
