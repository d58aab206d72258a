//! The template language, as far as `[parameters('name')]` and the `[[` escape.

use serde_json::{Map, Value, json};

use super::{invalid_template, parameters::Parameters};
use crate::error::ArmResult;

pub fn is_expression(text: &str) -> bool {
    text.starts_with('[') && text.ends_with(']') && !text.starts_with("[[")
}

/// Evaluates every string of a document, object keys included. What a parameter holds is not evaluated again.
pub fn evaluate(value: &Value, parameters: &Parameters) -> ArmResult<Value> {
    match value {
        Value::String(text) => evaluate_text(text, parameters),
        Value::Array(items) => items.iter().map(|item| evaluate(item, parameters)).collect(),
        Value::Object(fields) => {
            let mut evaluated = Map::new();
            for (key, value) in fields {
                let Value::String(name) = evaluate_text(key, parameters)? else {
                    return Err(invalid_template(format!("The property name {key} does not evaluate to a string")));
                };
                evaluated.insert(name, evaluate(value, parameters)?);
            }
            Ok(Value::Object(evaluated))
        }
        other => Ok(other.clone()),
    }
}

fn evaluate_text(text: &str, parameters: &Parameters) -> ArmResult<Value> {
    if !is_expression(text) {
        let is_escaped = text.starts_with("[[") && text.ends_with(']');
        return Ok(json!(if is_escaped { &text[1..] } else { text }));
    }
    let name = parameter_name(&text[1..text.len() - 1]).ok_or_else(|| {
        invalid_template(format!("Unable to parse language expression {text}: armsim knows only parameters('name')"))
    })?;
    parameters
        .value(name)
        .cloned()
        .ok_or_else(|| invalid_template(format!("The template parameter '{name}' is not found")))
}

fn parameter_name(expression: &str) -> Option<&str> {
    let (function, argument) = expression.trim().strip_suffix(')')?.split_once('(')?;
    let name = argument.trim().strip_prefix('\'')?.strip_suffix('\'')?;
    (function.trim().eq_ignore_ascii_case("parameters") && !name.contains('\'')).then_some(name)
}
