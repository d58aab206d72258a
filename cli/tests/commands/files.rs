//! Manifests as people save them.

use crate::support::*;

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_finding() {
    let yaml = edited("diskSizeGB", "diskSizeGb");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(&yaml)});
    let anchored = yaml.replacen("location: eastus", "location: &where eastus", 1).replacen(
        "  name: shop-workers\nspec:\n  location: eastus\n",
        "  name: shop-workers\n  labels: &labels {team: a}\n  annotations: {<<: *labels}\nspec:\n  location: eastus\n",
        1,
    );
    for (form, content) in [
        ("plain", yaml.clone().into_bytes()),
        ("BOM", format!("\u{feff}{yaml}").into_bytes()),
        ("CRLF", yaml.replace('\n', "\r\n").into_bytes()),
        ("UTF-16LE", utf16(&yaml.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&yaml, u16::to_be_bytes)),
        ("comments", format!("# ${{NOT_SET}}\n{}", yaml.replace("spec:\n", "spec: # é\n")).into_bytes()),
        ("empty documents", format!("---\n{}---\n", yaml.replace("---\n", "---\n# none\n---\n---\n")).into_bytes()),
        ("anchors", anchored.into_bytes()),
        ("JSON list", serde_json::to_string_pretty(&list).unwrap().replace("  ", "\t").into_bytes()),
        ("YAML list", serde_saphyr::to_string(&list).unwrap().into_bytes()),
        ("JSON stream", objects(&yaml).iter().map(|object| format!("{object}\n")).collect::<String>().into_bytes()),
    ] {
        let report = Desk::new().run("check -f - -o json", content).json();
        let fields: Vec<&Value> = report["findings"].as_array().unwrap().iter().map(|it| &it["field"]).collect();
        assert_eq!(
            json!([report["objects"], fields]),
            json!([5, ["spec.template.osDisk.diskSizeGb"]]),
            "{form}: {report}"
        );
    }
}

#[test]
fn other_kinds_and_what_kubectl_get_adds_are_passed_over() {
    let others = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {1: x, run: 'echo ${HOME}'}\n---\n";
    let exported = edited("  name: builder\n", "  name: builder\n  uid: a\n  creationTimestamp: null\n");
    assert_says(&check(format!("{others}{exported}status: {{old: true}}\n")), 0, &["0 warnings in 6 objects"]);
}

#[test]
fn references_hold_across_files_and_folders() {
    let desk = Desk::new();
    for (index, document) in CLUSTER.split("---\n").enumerate() {
        desk.save(&if index == 0 { "identity.yaml".to_owned() } else { format!("shop/{index}.yml") }, document);
    }
    desk.save("shop/notes.txt", "not a manifest");
    for args in ["check --strict -f identity.yaml shop", "check --strict -f shop -f identity.yaml"] {
        assert_says(&desk.run(args, ""), 0, &["in 5 objects"]);
    }
    assert_says(&desk.run("check -f shop absent.yaml", ""), 1, &["absent.yaml: error: cannot be opened"]);
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    let indented: String = (0..100).map(|level| format!("{}a:\n", " ".repeat(level))).collect();
    for (content, words) in [
        (Vec::new(), "holds no object"),
        (b"just words".to_vec(), "is not an object"),
        (b"metadata: {name: a}".to_vec(), "apiVersion: is missing"),
        (b"name: caf\xe9".to_vec(), "save it as UTF-8"),
        (b"a: 1\n\tb: 2".to_vec(), "stdin:1: error: is not valid YAML: while scanning a plain scalar, found a tab"),
        (edited("  tenantID", "  type: Again\n  tenantID").into_bytes(), "stdin:7: error"),
        (b"limits: 1\nlimits: 2".to_vec(), "stdin:2: error: is not valid YAML"),
        (b"{\"kind\": \"List\",\n\"items\": [".to_vec(), "is not valid JSON"),
        (vec![b'#'; (16 << 20) + 1], "over the limit of 16 MiB"),
        ("[".repeat(100_000).into_bytes(), "64 levels of nesting"),
        ("{\"a\":".repeat(100_000).into_bytes(), "64 levels of nesting"),
        (indented.into_bytes(), "64 levels of nesting"),
        (laughs.into_bytes(), "aliases included"),
    ] {
        assert_says(&check(content), 1, &[words]);
    }
}
