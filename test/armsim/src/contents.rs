//! ARM's own list of what a resource group holds. It knows each resource's envelope, and none of its properties.

use serde_json::{Map, Value, json};

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    message::{Reply, Request},
    route::{Kind, id_prefix},
    world::{Resource, World},
};

const ENVELOPE: [&str; 10] =
    ["id", "type", "location", "extendedLocation", "zones", "sku", "plan", "identity", "managedBy", "tags"];

enum Filter<'a> {
    All,
    Type(&'a str),
    Tag(&'a str, Option<&'a str>),
}

impl<'a> Filter<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let quoted = |text: &'a str, name: &str| {
            let value = text.strip_prefix(name)?.strip_prefix(" eq '")?.strip_suffix('\'')?;
            Some(value).filter(|value| !value.contains('\''))
        };
        match text.split_once(" and ") {
            Some((name, value)) => Some(Self::Tag(quoted(name, "tagName")?, Some(quoted(value, "tagValue")?))),
            None => {
                quoted(text, "resourceType").map(Self::Type).or(quoted(text, "tagName").map(|it| Self::Tag(it, None)))
            }
        }
    }

    fn admits(&self, resource: &Resource) -> bool {
        match self {
            Self::All => true,
            Self::Type(name) => resource.kind.type_name().eq_ignore_ascii_case(name),
            Self::Tag(name, wanted) => resource.body["tags"].as_object().into_iter().flatten().any(|(key, value)| {
                key.eq_ignore_ascii_case(name) && wanted.is_none_or(|wanted| value.text() == wanted)
            }),
        }
    }
}

pub fn list(world: &mut World, request: &Request, group: &str) -> ArmResult<Reply> {
    let filter = request.parameter("$filter").map_or(Some(Filter::All), Filter::parse);
    let filter = filter.ok_or_else(|| ArmError::not_simulated("this $filter on a group's resources"))?;
    let is_tracked = |it: &&Resource| it.kind != Kind::Instance && !it.location().is_empty();
    let entry = |resource: &Resource| {
        let mut rendered = world.render(resource, false);
        let fields = ENVELOPE.iter().filter_map(|field| Some(((*field).to_owned(), rendered.remove_field(field)?)));
        let mut entry = Value::Object(fields.collect::<Map<_, _>>());
        let names = resource.id()[id_prefix(resource.id(), 6).len()..].split('/').skip(2).step_by(2);
        entry["name"] = json!(names.collect::<Vec<_>>().join("/"));
        // Azure leaves the tags out of a list that was filtered by one.
        if matches!(filter, Filter::Tag(..)) {
            entry.remove_field("tags");
        }
        if request.expands("createdTime") {
            entry["createdTime"] = json!(resource.hidden.created);
        }
        if request.expands("provisioningState") && !resource.state().is_empty() {
            entry["provisioningState"] = json!(resource.state());
        }
        entry
    };
    let entries = world.below(group).filter(is_tracked).filter(|it| filter.admits(it)).map(entry).collect();
    world.page(request, entries)
}
