//! Makes the objects of each part of a Cluster from the templates of its class.

use capvmss_api::keys;
use json_patch::merge;
use serde_json::{Value, json};

use super::budget::Budget;
use super::class::{class_of, worker_template};
use super::patches::Target;
use super::variables::Variables;
use super::{
    DEPLOYMENT_LABEL, Failure, Made, Names, OWNED_LABEL, Origin, POOL_LABEL, Part, Role, TemplateRef, first_set,
    go_template, without_nulls,
};
use crate::commands::check::nearest;
use crate::commands::manifests::{items, shortened, text};

/// Stands in for the five random characters that end the name of a new object.
const RANDOM: &str = "xxxxx";
const MAX_NAME_CHARS: usize = 63;

/// The objects that Cluster API would make for `cluster`, which must state its namespace. `template` looks up one of
/// the class's templates, in whichever API version it is at hand.
pub fn resolve<'a>(
    cluster: &'a Value,
    class: &'a Value,
    template: &'a dyn Fn(&TemplateRef) -> Option<&'a Value>,
    names: &'a Names,
) -> Result<Vec<Made>, Vec<Failure>> {
    if let Some(index) = items(&class["spec"]["patches"]).iter().position(|patch| patch["external"].is_object()) {
        let origin = Origin::Class(format!("spec.patches[{index}].external"));
        return Err(vec![Failure::unknown(origin, "is an external patch, which only Cluster API can call")]);
    }
    let budget = Budget::default();
    let mut variables = Variables::of(cluster, class, &budget)?;
    variables.add_builtin("cluster", &cluster_builtins(cluster));
    let mut maker = Maker { cluster, class, template, names, budget, variables, made: Vec::new() };
    maker.infrastructure()?;
    maker.control_plane()?;
    for list in ["machineDeployments", "machinePools"] {
        for (index, workers) in items(&cluster["spec"]["topology"]["workers"][list]).iter().enumerate() {
            maker.workers(workers, &format!("spec.topology.workers.{list}[{index}]"), list)?;
        }
    }
    Ok(maker.made)
}

struct Maker<'a> {
    cluster: &'a Value,
    class: &'a Value,
    template: &'a dyn Fn(&TemplateRef) -> Option<&'a Value>,
    names: &'a Names,
    budget: Budget,
    variables: Variables,
    made: Vec<Made>,
}

/// What the objects of one part share.
struct Scope<'a> {
    part: Part,
    worker_class: &'a str,
    variables: Variables,
}

impl<'a> Maker<'a> {
    fn infrastructure(&mut self) -> Result<(), Vec<Failure>> {
        let (spec, part) = (&self.class["spec"], Part::Infrastructure);
        let naming = first_set([&spec["infrastructure"]["naming"], &spec["infrastructureNamingStrategy"]]);
        let name = self.name(&part, Role::Infrastructure, naming);
        let scope = Scope { part, worker_class: "", variables: self.variables.clone() };
        self.make(&scope, Role::Infrastructure, &spec["infrastructure"], &name).map(drop)
    }

    fn control_plane(&mut self) -> Result<(), Vec<Failure>> {
        let (topology, class) = (&self.cluster["spec"]["topology"], &self.class["spec"]["controlPlane"]);
        let (own, machines, part) = (&topology["controlPlane"], &class["machineInfrastructure"], Part::ControlPlane);
        let name = self.name(&part, Role::Holder, first_set([&class["naming"], &class["namingStrategy"]]));
        let machine_name = self.name(&part, Role::Infrastructure, &Value::Null);
        let metadata = self.metadata(&part, [&class["metadata"], &own["metadata"]]);
        let mut scope = self.scope(part, "", own, "spec.topology.controlPlane")?;
        let machine_template = machines.is_object().then(|| json!({"infrastructureRef": {"name": machine_name}}));
        let builtins = json!({"name": name, "version": topology["version"], "replicas": own["replicas"],
            "metadata": metadata, "machineTemplate": machine_template});
        scope.variables.add_builtin("controlPlane", &builtins);

        let mut spec = json!({"version": topology["version"], "replicas": own["replicas"]});
        let is_v1beta1 = TemplateRef::within(class).is_some_and(|it| it.api_version.ends_with("/v1beta1"));
        if let Some(after) = own["rollout"].get("after") {
            merge(
                &mut spec,
                &if is_v1beta1 { json!({"rolloutAfter": after}) } else { json!({"rollout": {"after": after}}) },
            );
        }
        if machines.is_object() {
            let made = self.make(&scope, Role::Infrastructure, machines, &machine_name)?;
            let machine_template = match is_v1beta1 {
                true => json!({"infrastructureRef":
                    {"apiVersion": made["apiVersion"], "kind": made["kind"], "name": machine_name}}),
                false => json!({"spec": {"infrastructureRef": reference_to(made)}}),
            };
            merge(&mut spec, &json!({"machineTemplate": machine_template}));
        }
        merge(
            self.make(&scope, Role::Holder, class, &name)?,
            &without_nulls(&json!({"metadata": metadata, "spec": spec})),
        );
        Ok(())
    }

    /// `own` is an item of the Cluster's list of workers, at `field`.
    fn workers(&mut self, own: &'a Value, field: &str, list: &str) -> Result<(), Vec<Failure>> {
        let (classes, is_pool) = (items(&self.class["spec"]["workers"][list]), list == "machinePools");
        let (topology_name, class_name) = (text(&own["name"]), text(&own["class"]));
        let Some(class) = classes.iter().find(|class| class["class"] == class_name) else {
            let meant = nearest(class_name, classes.iter().map(|class| text(&class["class"])));
            let remedy = meant.map_or("name one that it has".to_owned(), |meant| format!("did you mean {meant}?"));
            let message = format!("the ClusterClass has no such class of workers; {remedy}");
            return Err(vec![Failure::mistake(Origin::Cluster(format!("{field}.class")), message)]);
        };
        let part_name = shortened(topology_name).into_owned();
        let (kind, builtin, part) = match is_pool {
            true => ("MachinePool", "machinePool", Part::MachinePool(part_name)),
            false => ("MachineDeployment", "machineDeployment", Part::MachineDeployment(part_name)),
        };
        let (template, version) = (worker_template(class), &self.cluster["spec"]["topology"]["version"]);
        let name = self.name(&part, Role::Holder, first_set([&class["naming"], &class["namingStrategy"]]));
        let [bootstrap, infrastructure] =
            [Role::Bootstrap, Role::Infrastructure].map(|it| self.name(&part, it, &Value::Null));
        let mut metadata = self.metadata(&part, [&template["metadata"], &own["metadata"]]);
        let mut scope = self.scope(part.clone(), class_name, own, field)?;
        let builtins = json!({"name": name, "topologyName": topology_name, "class": class_name, "version": version,
            "replicas": own["replicas"], "metadata": metadata,
            "bootstrap": {"configRef": {"name": bootstrap}}, "infrastructureRef": {"name": infrastructure}});
        scope.variables.add_builtin(builtin, &builtins);

        let bootstrap = reference_to(self.make(&scope, Role::Bootstrap, &template["bootstrap"], &bootstrap)?);
        let infrastructure =
            reference_to(self.make(&scope, Role::Infrastructure, &template["infrastructure"], &infrastructure)?);
        let stated = |field: &str| first_set([&own[field], &class[field]]);
        let mut deletion = Value::Null;
        for field in ["nodeDrainTimeoutSeconds", "nodeVolumeDetachTimeoutSeconds", "nodeDeletionTimeoutSeconds"] {
            if let Some(seconds) = own["deletion"].get(field).or(class["deletion"].get(field)) {
                merge(&mut deletion, &json!({field: seconds}));
            }
        }
        let cluster_name = &self.cluster["metadata"]["name"];
        let machine = json!({"clusterName": cluster_name, "version": version, "bootstrap": {"configRef": bootstrap},
            "infrastructureRef": infrastructure, "failureDomain": stated("failureDomain"), "deletion": deletion,
            "minReadySeconds": stated("minReadySeconds"), "taints": stated("taints")});
        let spec = json!({"clusterName": cluster_name, "replicas": own["replicas"],
            "failureDomains": stated("failureDomains"), "template": {"metadata": metadata, "spec": machine},
            "rollout": own["rollout"].get("after").map(|after| json!({"after": after})),
            "selector": (!is_pool).then(|| json!({"matchLabels": self.metadata(&part, [])["labels"]}))});
        merge(&mut metadata, &json!({"name": name, "namespace": self.cluster["metadata"]["namespace"]}));
        let api_version = format!("{}/v1beta2", keys::CLUSTER_API_GROUP);
        let object =
            without_nulls(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}));
        let base = Origin::Cluster(field.to_owned());
        self.budget.spend_on(&object).map_err(|message| vec![Failure::unknown(base.clone(), message)])?;
        self.made.push(Made { part, role: Role::Holder, object, base, patched: Vec::new() });
        Ok(())
    }

    fn scope(&self, part: Part, worker_class: &'a str, own: &Value, field: &str) -> Result<Scope<'a>, Vec<Failure>> {
        let (mut variables, field) = (self.variables.clone(), format!("{field}.variables.overrides"));
        let failures = variables.set(&own["variables"]["overrides"], &field, self.class, &self.budget);
        if failures.is_empty() { Ok(Scope { part, worker_class, variables }) } else { Err(failures) }
    }

    /// Patches the template that `holder` refers to, and makes an object of it.
    fn make(&mut self, scope: &Scope, role: Role, holder: &Value, name: &str) -> Result<&mut Value, Vec<Failure>> {
        let (part, in_class) = (&scope.part, || Origin::Class("spec".to_owned()));
        let Some(reference) = TemplateRef::within(holder) else {
            return Err(vec![Failure::mistake(in_class(), format!("lacks a template for the {part}; refer to one"))]);
        };
        let unknown = |message: String| vec![Failure::unknown(in_class(), message)];
        let template = (self.template)(&reference)
            .ok_or_else(|| unknown(format!("refers to {reference}, which was not found")))?;
        if template["apiVersion"] != reference.api_version {
            let version = &reference.api_version;
            return Err(unknown(format!("refers to {reference} as {version}, but it is written in another version")));
        }
        self.budget.spend_on(template).map_err(unknown)?;
        let mut template = template.clone();
        let Scope { worker_class, variables, .. } = scope;
        let target = Target { reference: &reference, part, worker_class, variables, budget: &self.budget };
        let mut patched = target.patch(self.class, &mut template).map_err(|failure| vec![failure])?;

        // Machines are made one by one from a copy of the template. Everything else is made from it at once.
        let is_copy =
            matches!((part, role), (Part::MachineDeployment(_), _) | (Part::ControlPlane, Role::Infrastructure));
        let (start, body, kind) = match is_copy {
            true => ("", &template, reference.kind.as_str()),
            false => ("spec.template.", &template["spec"]["template"], reference.kind.trim_end_matches("Template")),
        };
        patched.iter_mut().for_each(|(field, _)| *field = field.strip_prefix(start).unwrap_or(field).to_owned());
        let mut metadata = self.metadata(part, (!is_copy).then(|| &body["metadata"]));
        merge(&mut metadata, &json!({"name": name, "namespace": self.cluster["metadata"]["namespace"]}));
        let spec = first_set([&body["spec"], &json!({})]).clone();
        let object = json!({"apiVersion": reference.api_version, "kind": kind, "metadata": metadata, "spec": spec});
        let base = Origin::Template(Box::new(reference.clone()), start.to_owned());
        Ok(&mut self.made.push_mut(Made { part: part.clone(), role, object, base, patched }).object)
    }

    /// The labels and annotations of `layers`, of which later ones win, and the labels that Cluster API adds.
    fn metadata<'b>(&self, part: &Part, layers: impl IntoIterator<Item = &'b Value>) -> Value {
        let mut metadata = Value::Null;
        for layer in layers {
            let layer = json!({"labels": layer["labels"], "annotations": layer["annotations"]});
            merge(&mut metadata, &without_nulls(&layer));
        }
        let mut labels = json!({keys::CLUSTER_NAME_LABEL: self.cluster["metadata"]["name"], OWNED_LABEL: ""});
        match part {
            Part::MachineDeployment(name) => merge(&mut labels, &json!({DEPLOYMENT_LABEL: name})),
            Part::MachinePool(name) => merge(&mut labels, &json!({POOL_LABEL: name})),
            Part::Infrastructure | Part::ControlPlane => {}
        }
        merge(&mut metadata, &json!({"labels": labels}));
        metadata
    }

    fn name(&self, part: &Part, role: Role, naming: &Value) -> String {
        if let Some(name) = self.names.get(&(part.clone(), role)) {
            return name.clone();
        }
        let (cluster, workers) = match (text(&self.cluster["metadata"]["name"]), part) {
            (cluster, Part::MachineDeployment(name) | Part::MachinePool(name)) => (cluster, name.as_str()),
            (cluster, _) => (cluster, ""),
        };
        let of_workers = json!({"topologyName": workers});
        let data = json!({"cluster": {"name": cluster}, "random": RANDOM,
            "machineDeployment": of_workers, "machinePool": of_workers});
        let custom = naming["template"].as_str().and_then(|it| go_template::render(it, &data, &self.budget).ok());
        let usual = || [cluster, workers, RANDOM].into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("-");
        let name = custom.unwrap_or_else(usual);
        if name.len() <= MAX_NAME_CHARS {
            return name;
        }
        // Cluster API cuts a long name and gives it a new random end. Ours must differ from part to part too.
        let start: String = name.chars().take(MAX_NAME_CHARS - RANDOM.len()).collect();
        format!("{start}{:x>5}", self.made.len())
    }
}

fn reference_to(object: &Value) -> Value {
    let group = text(&object["apiVersion"]).split('/').next();
    json!({"apiGroup": group, "kind": object["kind"], "name": object["metadata"]["name"]})
}

fn cluster_builtins(cluster: &Value) -> Value {
    let (metadata, network) = (&cluster["metadata"], &cluster["spec"]["clusterNetwork"]);
    let (namespace, name) = class_of(cluster, text(&metadata["namespace"])).unwrap_or_default();
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    annotations.remove("cluster.x-k8s.io/conversion-data");
    let network = without_nulls(&json!({"serviceDomain": network["serviceDomain"],
        "services": network["services"]["cidrBlocks"], "pods": network["pods"]["cidrBlocks"]}));
    // Cluster API labels a Cluster as it labels the Cluster's objects.
    let mut labels = metadata["labels"].clone();
    merge(&mut labels, &json!({keys::CLUSTER_NAME_LABEL: metadata["name"], OWNED_LABEL: ""}));
    json!({
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "uid": metadata["uid"].as_str().unwrap_or("00000000-0000-0000-0000-000000000000"),
        "metadata": {"labels": labels, "annotations": Some(annotations).filter(|it| !it.is_empty())},
        "topology": {"version": cluster["spec"]["topology"]["version"], "class": name, "classNamespace": namespace,
            "classRef": {"name": name, "namespace": namespace}},
        "network": Some(network).filter(|it| *it != json!({})),
    })
}
