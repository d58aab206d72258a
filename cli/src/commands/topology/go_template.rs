//! Renders a Go template as Cluster API does.

use std::fmt;

use gotmpl::{Template, TemplateError, Value};

use super::budget::{BYTES_PER_VALUE, Budget};
use super::sprig;
use crate::commands::manifests::shortened;

const MAX_LOOP_TURNS: u64 = 100_000;
const MAX_BRANCHES: usize = 200;
/// Go's own functions whose result can be longer than their arguments.
const GROWING: [&str; 6] = ["print", "printf", "println", "html", "js", "urlquery"];
/// The most that the template engine pads one verb of `printf` to.
const MAX_VERB_BYTES: usize = 1 << 16;

pub enum Unrendered {
    /// Go would not parse it either.
    Malformed(String),
    Unsupported(String),
}

pub fn render(source: &str, data: &serde_json::Value, budget: &Budget) -> Result<String, Unrendered> {
    check_bounded(source)?;
    let data = convert(data);
    // Each rendering copies the variables. The copy does not last, so only a part of it counts.
    budget.spend(size(std::slice::from_ref(&data)) / 8).map_err(Unrendered::Unsupported)?;
    let mut template = Template::new("template").max_range_iters(MAX_LOOP_TURNS);
    for (name, function) in sprig::FUNCTIONS {
        let budget = budget.clone();
        template = template.func(name, move |arguments| {
            budget
                .spend(sprig::growth(name, arguments).saturating_mul(size(arguments)))
                .map_err(TemplateError::Exec)?;
            function(arguments).ok_or_else(|| TemplateError::Exec(format!("{name} cannot take these arguments")))
        });
    }
    for name in GROWING {
        let budget = budget.clone();
        template = template.func(name, move |arguments| call_builtin(name, arguments, &budget));
    }
    let mut output = Output { text: String::new(), budget };
    match template.parse(source).and_then(|template| template.execute_fmt(&mut output, &data)) {
        Ok(()) => Ok(output.text),
        Err(TemplateError::UndefinedFunction(name)) => {
            Err(Unrendered::Unsupported(format!("uses the function {}, which capvmss does not have", shortened(&name))))
        }
        Err(TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. }) => {
            Err(Unrendered::Malformed(format!("is not a Go template at its line {line}: {}", shortened(&message))))
        }
        Err(error) => {
            let cause = budget.spend(0).err().unwrap_or_else(|| format!("cannot be rendered: {error}"));
            Err(Unrendered::Unsupported(cause))
        }
    }
}

/// The engine bounds neither the work of templates that call each other, nor its stack in a chain of `else if`.
fn check_bounded(source: &str) -> Result<(), Unrendered> {
    let mut actions = source.split("{{").skip(1).map(|action| action.trim_start_matches('-').trim_start());
    if actions.any(|action| action.starts_with("template") || action.starts_with("block")) {
        return Err(Unrendered::Unsupported("calls another template, which capvmss does not follow".to_owned()));
    }
    if source.matches("else").count() > MAX_BRANCHES {
        return Err(Unrendered::Unsupported(format!("has over {MAX_BRANCHES} else branches")));
    }
    Ok(())
}

/// Calls one of Go's own functions, if the budget has room for the most that it can return.
fn call_builtin(name: &str, arguments: &[Value], budget: &Budget) -> gotmpl::Result<Value> {
    let format = arguments.first().and_then(Value::as_str).filter(|_| name == "printf").unwrap_or_default();
    let verbs = || format.split('%').skip(1);
    let has_width = |verb: &&str| verb.chars().take_while(|c| !c.is_alphabetic()).any(|c| c.is_numeric() || c == '*');
    let most = size(arguments).saturating_mul(1 + verbs().count());
    budget
        .spend(most.saturating_add(verbs().filter(has_width).count() * MAX_VERB_BYTES))
        .map_err(TemplateError::Exec)?;
    let operands: String = (0..arguments.len()).map(|index| format!(" (index . {index})")).collect();
    let text = gotmpl::execute(&format!("{{{{{name}{operands}}}}}"), &Value::List(arguments.into()))?;
    Ok(Value::String(text.into()))
}

fn size(values: &[Value]) -> usize {
    let inner = |value: &Value| match value {
        Value::String(text) => text.len(),
        Value::List(items) => size(items),
        Value::Map(members) => members.iter().map(|(name, it)| name.len() + size(std::slice::from_ref(it))).sum(),
        _ => 0,
    };
    values.iter().map(|value| BYTES_PER_VALUE + inner(value)).sum()
}

/// Cluster API decodes the variables as untyped JSON, in which Go makes every number a float.
fn convert(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Nil,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => Value::Float(number.as_f64().unwrap_or_default()),
        Json::String(text) => Value::String(text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(convert).collect()),
        Json::Object(members) => Value::Map(std::sync::Arc::new(
            members.iter().map(|(name, it)| (name.as_str().into(), convert(it))).collect(),
        )),
    }
}

struct Output<'a> {
    text: String,
    budget: &'a Budget,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.budget.spend(text.len()).map_err(|_| fmt::Error)?;
        self.text.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendered(source: &str) -> Result<String, String> {
        let data = json!({"size": "D2s", "count": 3, "zones": ["1", "2"], "tags": {"a": "b"}, "version": "v1.34.3"});
        render(source, &data, &Budget::default())
            .map_err(|(Unrendered::Malformed(cause) | Unrendered::Unsupported(cause))| cause)
    }

    #[test]
    fn functions_give_what_sprigs_give() {
        for (action, expected) in [
            (r#".absent.inner"#, "<no value>"),
            (r#".count"#, "3"),
            (r#"printf "%s_%v" .size .count"#, "D2s_3"),
            (r#".absent | default "x""#, "x"),
            (r#".size | default "x" | lower | quote"#, "\"d2s\""),
            (r#"coalesce .absent "" .size | upper | squote"#, "'D2S'"),
            (r#"empty .absent | ternary "a" "b""#, "a"),
            (r#"" a " | trim | trimPrefix "b" | trimSuffix "a""#, ""),
            (r#".version | replace "." "-" | trunc 5"#, "v1-34"),
            (r#"trunc -2 .size"#, "2s"),
            (r#"list (contains "2" .size) (hasPrefix "s" .size) (hasSuffix "s" .size)"#, "[true false true]"),
            (r#""a\nb" | nindent 2"#, "\n  a\n  b"),
            (r#"splitList "." .version | join "+""#, "v1+34+3"),
            (r#"dict "n" .count "z" .zones | toJson"#, r#"{"n":3,"z":["1","2"]}"#),
            (r#"list (hasKey .tags "a") (has "3" .zones)"#, "[true false]"),
            (r#".size | b64enc | b64dec"#, "D2s"),
            (r#"sub (mul (add .count 1) (int "2")) 1 | toString"#, "7"),
            (r#"semverCompare ">= v1.31.0-0" .version"#, "true"),
            (r#"semverCompare "<1.34 || >=1.35, <2" .version"#, "false"),
        ] {
            assert_eq!(rendered(&format!("{{{{ {action} }}}}")).as_deref(), Ok(expected), "{action}");
        }
    }

    #[test]
    fn a_template_that_doubles_a_value_runs_out_of_budget() {
        for step in ["print $x $x", r#"printf "%[1]s%[1]s" $x"#, "list $x $x", r#"replace "" $x $x"#, "indent 1e15 $x"]
        {
            let cause = rendered(&format!("{{{{$x := .size}}}}{{{{range 99}}}}{{{{$x = {step}}}}}{{{{end}}}}"));
            assert!(cause.unwrap_err().contains("more than 32 MiB"), "{step}");
        }
    }

    /// Cluster API's Helm provider renders these as Go templates too.
    #[test]
    fn the_values_of_the_shipped_add_ons_render_for_linux_and_for_windows() {
        use serde_json::{Value, json};
        let addons: Vec<Value> =
            serde_saphyr::from_multiple(include_str!("../../../../config/templates/addons.yaml")).unwrap();
        let values = |labels: Value| {
            let spec = json!({"clusterNetwork": {"pods": {"cidrBlocks": ["192.168.0.0/16"]}},
                "controlPlaneEndpoint": {"host": "shop.example.com", "port": 6443}});
            let data = json!({"Cluster": {"metadata": {"name": "shop", "labels": labels}, "spec": spec}});
            [0, 1, 2].map(|index| {
                let source = addons[index]["spec"]["valuesTemplate"].as_str().unwrap();
                serde_saphyr::from_str::<Value>(&render(source, &data, &Budget::default()).ok().unwrap()).unwrap()
            })
        };
        let [cloud, calico, disks] = values(json!({"team": "shop"}));
        assert_eq!(cloud["infra"]["clusterName"], "shop");
        assert_eq!(disks["controller"]["runOnControlPlane"], true);
        // A toleration without a key would let the operator return to a cordoned Node, and block its drain.
        assert!(calico["tolerations"].as_array().unwrap().iter().all(|it| it["key"].is_string()));
        assert_eq!(calico["installation"]["calicoNetwork"]["windowsDataplane"], Value::Null);
        let [_, calico, _] = values(json!({"capvmss.infrastructure.cluster.x-k8s.io/windows": "shop"}));
        assert_eq!(calico["installation"]["calicoNetwork"]["windowsDataplane"], "HNS");
        assert_eq!(calico["kubernetesServiceEndpoint"]["host"], "shop.example.com");
    }
}
