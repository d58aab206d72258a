//! The precedents in `precedents.yaml` must be real, and the audit's check of them must be able to fail.

use std::path::Path;

use armsim::WriteRecord;
use armsim::recordings::Recording;
use e2e::precedents::{Parts, Precedent, Precedents, parts, request};

use crate::support::*;

const EXAMPLES: &str =
    "openapi/specification/compute/resource-manager/Microsoft.Compute/ComputeRP/stable/2024-03-01/examples";

fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// The requests that a precedent stands for, each with its parts. An example does not state its method and type.
fn requests_of(precedent: &Precedent, data: &Path, recordings: &[Recording]) -> Option<Vec<(Option<String>, Parts)>> {
    Some(match precedent {
        Precedent::Recorded(place) => {
            let (name, number) = place.split_once('#').unwrap();
            let exchanges = &recordings.iter().find(|recording| recording.name == name).unwrap().exchanges;
            let exchange = exchanges.iter().find(|exchange| exchange.number.to_string() == number).unwrap();
            assert!(exchange.status < 300, "Azure refused {place}");
            let body = serde_json::from_str(&exchange.request_body).unwrap_or_default();
            let sent = parts(&body, exchange.url.query().unwrap());
            vec![(Some(request(&exchange.method, exchange.url.path()).unwrap()), sent)]
        }
        Precedent::Capz(cluster) => {
            let observed = read_json(&data.join(format!("capz/observed/{cluster}.json")));
            let resources = observed["arm"].as_object().unwrap().iter();
            resources.filter_map(|(id, sent)| Some((Some(request("PUT", id)?), parts(&sent["body"], "")))).collect()
        }
        Precedent::Example(name) => {
            let folders = data.join(EXAMPLES).read_dir().unwrap();
            let file = folders.map(|folder| folder.unwrap().path().join(format!("{name}.json"))).find(|it| it.exists());
            let given = &read_json(&file.unwrap_or_else(|| panic!("no example is named {name}")))["parameters"];
            let query = format!("forceDeletion={}", given["forceDeletion"]).replace('"', "");
            vec![(None, parts(&given["parameters"], &query))]
        }
        Precedent::Cited(_) | Precedent::Assumed(_) => return None,
    })
}

#[test]
#[ignore = "needs CONFORMANCE_DATA"]
fn each_recorded_precedent_has_all_parts_of_its_group() {
    let data = conformance_data();
    let recordings = ["recordings", "recordings-dotnet"].map(|folder| Recording::read_all(&data.join(folder)).unwrap());
    let (recordings, precedents) = (recordings.into_iter().flatten().collect::<Vec<_>>(), Precedents::get().unwrap());
    for shape in &precedents.shapes {
        for name in shape.always.iter().chain(&shape.sometimes) {
            let group = &precedents.groups[name];
            let shows_it = |(request, sent): &(Option<String>, Parts)| {
                request.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&shape.request)) && group.parts.is_subset(sent)
            };
            let requests = requests_of(&group.precedent, &data, &recordings);
            assert!(requests.is_none_or(|all| all.iter().any(shows_it)), "{name}, to {}", shape.name);
        }
    }
}

#[test]
fn every_group_is_used_and_each_assumption_is_in_the_manual() {
    let (precedents, manual) = (Precedents::get().unwrap(), include_str!("../../../../docs/selftest.md"));
    let settings = json!(armsim::Settings::default());
    for (name, group) in &precedents.groups {
        let mut used = precedents.shapes.iter().flat_map(|shape| shape.always.iter().chain(&shape.sometimes));
        assert!(used.any(|used| used == name), "no shape has {name}");
        match &group.precedent {
            Precedent::Assumed(setting) => {
                assert!(settings[setting].is_boolean() && manual.contains(&format!("`{setting}`")), "{setting}");
            }
            Precedent::Cited(source) => {
                let is_fixed = !["/main/", "/master/"].iter().any(|branch| source.contains(branch));
                assert!(source.starts_with("https://") && source.contains("#L") && is_fixed, "{name} cites no line");
            }
            _ => {}
        }
    }
}

#[test]
fn a_partial_sku_a_new_part_and_a_new_kind_of_request_have_no_precedent() {
    let check = |method: &str, action: &str, body: Value| {
        let write = WriteRecord {
            time: jiff::Timestamp::now(),
            method: method.into(),
            path: format!("/subscriptions/s/providers/Microsoft.Compute/virtualMachineScaleSets/s{action}"),
            query: String::new(),
            if_match: Some("1".into()),
            if_none_match: None,
            client_id: None,
            body,
            status: 200,
            error_code: None,
        };
        Precedents::get().unwrap().check(&write).map_err(|error| error.to_string())
    };
    assert_eq!(check("PATCH", "", json!({"sku": {"name": "n", "tier": "t", "capacity": 1}})), Ok(()));
    let join_data = json!({"properties": {"virtualMachineProfile": {"osProfile": {"customData": "a"}}}});
    for (refusal, named) in [
        (check("PATCH", "", json!({"sku": {"capacity": 1}})), r#"for ["sku.capacity"]"#),
        (check("PATCH", "", join_data), r#"for [".osProfile.customData"]"#),
        (check("POST", "/reimage", Value::Null), "no POST virtualMachineScaleSets/reimage"),
    ] {
        assert!(refusal.as_ref().unwrap_err().contains(named), "{refusal:?}");
    }
}
