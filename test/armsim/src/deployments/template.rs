//! Turns a template into the requests that it stands for, and their order.

use serde_json::Value;

use super::{expressions::evaluate, invalid_template, parameters::Parameters};
use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    route::id_prefix,
};

const MOST_RESOURCES: usize = 800;
const UNSIMULATED_FIELDS: [&str; 4] = ["condition", "copy", "resources", "scope"];

pub struct Template {
    pub targets: Vec<Target>,
    /// These two are as the record shows them, without secure values.
    pub parameters: Value,
    pub outputs: Value,
}

/// One resource of a template.
pub struct Target {
    pub id: String,
    pub resource_type: String,
    pub name: String,
    pub api_version: String,
    pub body: Value,
    /// Positions in the template.
    pub depends_on: Vec<usize>,
}

impl Template {
    /// Takes the `properties` of a deployment.
    pub fn read(group: &str, properties: &Value) -> ArmResult<Self> {
        let template = &properties["template"];
        for section in [&properties["parameters"], &template["parameters"], &template["outputs"]] {
            if !section.is_null() && !section.is_object() {
                return Err(ArmError::bad_request("InvalidRequestContent", "Parameters and outputs must be objects."));
            }
        }
        let parameters = Parameters::bind(&template["parameters"], &properties["parameters"])?;
        let resources = template["resources"].items();
        if resources.len() > MOST_RESOURCES {
            return Err(invalid_template(format!("A template can have up to {MOST_RESOURCES} resources")));
        }
        let read = |resource| Target::read(group, evaluate(resource, &parameters)?);
        let (mut targets, wishes): (Vec<_>, Vec<_>) = resources.iter().map(read).collect::<ArmResult<_>>()?;
        for (at, wishes) in wishes.iter().enumerate() {
            if targets[..at].iter().any(|other| other.id.eq_ignore_ascii_case(&targets[at].id)) {
                return Err(invalid_template(format!("The resource '{}' is defined multiple times", targets[at].id)));
            }
            targets[at].depends_on = find_dependencies(&targets, wishes)?;
        }
        check_acyclic(&targets)?;
        Ok(Self { targets, parameters: parameters.show(), outputs: parameters.show_outputs(&template["outputs"])? })
    }
}

impl Target {
    /// Also returns its `dependsOn`.
    fn read(group: &str, mut body: Value) -> ArmResult<(Self, Value)> {
        let mut take = |field: &str| match body.remove_field(field) {
            Some(Value::String(text)) if !text.is_empty() => Ok(text),
            _ => Err(invalid_template(format!("A template resource has no '{field}'"))),
        };
        let (resource_type, name, api_version) = (take("type")?, take("name")?, take("apiVersion")?);
        if let Some(field) = UNSIMULATED_FIELDS.iter().find(|field| body.get(field).is_some()) {
            return Err(ArmError::not_simulated(format_args!("'{field}' on a template resource")));
        }
        let (namespace, types) = resource_type.split_once('/').unwrap_or((&resource_type, ""));
        if namespace.eq_ignore_ascii_case("Microsoft.Resources") {
            return Err(ArmError::not_simulated(format_args!("{resource_type} in a template")));
        }
        if types.is_empty() || types.split('/').count() != name.split('/').count() {
            let why =
                format!("The template resource '{name}' for type '{resource_type}' has incorrect segment lengths");
            return Err(invalid_template(why));
        }
        let path: Vec<&str> = types.split('/').zip(name.split('/')).flat_map(<[_; 2]>::from).collect();
        let id = format!("{group}/providers/{namespace}/{}", path.join("/"));
        body.remove_field("comments");
        let wishes = body.remove_field("dependsOn").unwrap_or_default();
        Ok((Self { id, resource_type, name, api_version, body, depends_on: vec![] }, wishes))
    }

    /// A dependency is written as a whole ID, as the part of one after `providers/`, or as a name.
    fn is_called(&self, text: &str) -> bool {
        let unscoped = &self.id[id_prefix(&self.id, 5).len() + 1..];
        [&self.id, unscoped, &self.name].iter().any(|form| form.eq_ignore_ascii_case(text))
    }
}

fn find_dependencies(targets: &[Target], wishes: &Value) -> ArmResult<Vec<usize>> {
    if !wishes.is_null() && !wishes.is_array() {
        return Err(invalid_template("The dependsOn of a resource must be an array"));
    }
    let is_undefined = |wish: &&Value| !targets.iter().any(|target| target.is_called(wish.text()));
    if let Some(wish) = wishes.items().iter().find(is_undefined) {
        return Err(invalid_template(format!("The resource {wish} is not defined in the template")));
    }
    let is_wished = |at: &usize| wishes.items().iter().any(|wish| targets[*at].is_called(wish.text()));
    Ok((0..targets.len()).filter(is_wished).collect())
}

fn check_acyclic(targets: &[Target]) -> ArmResult<()> {
    let mut is_ordered = vec![false; targets.len()];
    while let Some(next) =
        (0..targets.len()).find(|at| !is_ordered[*at] && targets[*at].depends_on.iter().all(|it| is_ordered[*it]))
    {
        is_ordered[next] = true;
    }
    match is_ordered.iter().position(|is_ordered| !is_ordered) {
        Some(at) => Err(invalid_template(format!("Circular dependency detected on resource: '{}'", targets[at].id))),
        None => Ok(()),
    }
}
