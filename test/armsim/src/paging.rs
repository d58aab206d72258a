//! Lists, a page at a time.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::{
    error::{ArmError, ArmResult},
    faults::Effect,
    message::{Reply, Request},
    world::World,
};

const CURSOR: &str = "$skiptoken";

impl World {
    /// The cursor names the last item sent, so that a delete between two pages hides no other item.
    pub fn page(&mut self, request: &Request, items: Vec<Value>) -> ArmResult<Reply> {
        let (seed, after) = match request.parameter(CURSOR) {
            Some(cursor) => decode(cursor).ok_or_else(|| ArmError::invalid_parameter(CURSOR, "Invalid skip token."))?,
            None => (self.settings.shuffle_lists.then(rand::random), String::new()),
        };
        let mut rest: Vec<_> = items.into_iter().map(|item| (sort_key(&item, seed), item)).collect();
        rest.retain(|(key, _)| *key > after);
        rest.sort_by(|(a, _), (b, _)| a.cmp(b));

        let is_empty = self.faults.fire(request, |effect| matches!(effect, Effect::EmptyPage)).is_some();
        let size = if is_empty { 0 } else { self.settings.page_size.max(1) };
        let has_more = is_empty || rest.len() > size;
        rest.truncate(size);
        let last = rest.last().map_or(after, |(key, _)| key.clone());
        let mut body = json!({"value": rest.into_iter().map(|(_, item)| item).collect::<Value>()});
        if has_more {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(request.query.iter().filter(|(name, _)| name != CURSOR))
                .append_pair(CURSOR, &BASE64_URL_SAFE_NO_PAD.encode(json!([seed, last]).to_string()))
                .finish();
            body["nextLink"] = json!(format!("{}{}?{query}", request.origin(&self.origin), request.path));
        }
        Ok(Reply::ok(body))
    }
}

fn decode(cursor: &str) -> Option<(Option<u64>, String)> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()
}

fn sort_key(item: &Value, seed: Option<u64>) -> String {
    let key = match item["id"].as_str() {
        Some(id) => id.to_ascii_lowercase(),
        None => format!("{} {} {} {}", item["name"], item["resourceType"], item["size"], item["locations"]),
    };
    let rank = seed.map_or(key.len() as u64, |seed| {
        let mut hasher = DefaultHasher::new();
        (seed, &key).hash(&mut hasher);
        hasher.finish()
    });
    format!("{rank:020}{key}")
}
