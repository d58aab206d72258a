//! Keeps secrets out of error messages, in which Azure sometimes quotes a request.

use serde_json::Value;

const MAX_MESSAGE_BYTES: usize = 2048;
/// No word is this long, but bootstrap data and signatures are.
const MIN_BLOB_CHARS: usize = 100;
/// Shorter values, such as `true`, would be found in any sentence.
const MIN_SECRET_CHARS: usize = 6;
const SECRET_FIELDS: [&str; 3] = ["customData", "adminPassword", "protectedSettings"];

/// A refusal without the secret values of the request that was `sent`.
pub fn quoted_secrets(reply: &[u8], sent: &Value) -> Vec<u8> {
    let mut secrets = Vec::new();
    collect(sent, false, &mut secrets);
    let deployment = &sent["properties"];
    for (name, declared) in deployment["template"]["parameters"].as_object().into_iter().flatten() {
        let is_secure = declared["type"].as_str().is_some_and(|type_| type_.starts_with("secure"));
        collect(&deployment["parameters"][name], is_secure, &mut secrets);
    }
    let mut reply = String::from_utf8_lossy(reply).into_owned();
    for secret in secrets {
        // A message is JSON text, and may itself quote JSON.
        let once = escaped(secret);
        reply = reply.replace(&escaped(&once), "[data removed]").replace(&once, "[data removed]");
    }
    reply.into_bytes()
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn collect<'a>(node: &'a Value, is_secret: bool, secrets: &mut Vec<&'a str>) {
    match node {
        Value::String(text) if is_secret && text.len() >= MIN_SECRET_CHARS => secrets.push(text),
        Value::Array(items) => items.iter().for_each(|item| collect(item, is_secret, secrets)),
        Value::Object(members) => {
            for (name, member) in members {
                collect(member, is_secret || SECRET_FIELDS.contains(&name.as_str()), secrets);
            }
        }
        _ => {}
    }
}

/// A message without signed URLs and encoded data.
pub fn scrub(message: &str) -> String {
    let is_encoded = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let words = message.split_whitespace().map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => format!("{url}?[query removed]"),
        // A resource ID has dots or hyphens between runs of such characters.
        _ if word.split(|c| !is_encoded(c)).any(|run| run.len() >= MIN_BLOB_CHARS && !run.contains("/providers/")) => {
            "[data removed]".to_owned()
        }
        _ => word.to_owned(),
    });
    let mut message = words.collect::<Vec<_>>().join(" ");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}
