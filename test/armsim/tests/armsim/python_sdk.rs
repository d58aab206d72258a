//! A client that we did not write: Microsoft's Python SDK.

use std::{path::Path, process::Output};

use armsim::{App, VmEventKind};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

async fn run(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.kill_on_drop(true).output().await.unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[tokio::test]
async fn microsofts_python_sdk_signs_in_and_creates_scales_lists_and_deletes_a_scale_set() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tools = run(Command::new(here.join("../tools/install.sh")).arg("azure-sdk")).await;
    let azure = Azure::start().await;
    azure.sim.configure(|settings| settings.page_size = 2);
    azure.sim.register_app(App {
        tenant_id: "tenant".into(),
        client_id: "python".into(),
        secret: Some("secret".into()),
        federated_token: None,
        managed_identity: false,
    });
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, azure.sim.ca_pem()).unwrap();

    let mut python = Command::new(Path::new(tools.trim()).join("bin/python"));
    python.arg("-I").arg(here.join("tests/armsim/python_sdk.py")).args([azure.sim.url(), &subnet()]);
    let seen: Value =
        serde_json::from_str(&run(python.env_clear().env("REQUESTS_CA_BUNDLE", authority.path())).await).unwrap();

    let expected = json!({
        "wrongSecret": "refused",
        "created": ["Succeeded", 2],
        "staleEtag": 412,
        "grown": 5,
        "powerStates": vec!["PowerState/running"; 5],
        "shrunk": 4,
        "setsLeft": 0,
    });
    assert_eq!(seen, expected);
    assert_eq!((azure.events(VmEventKind::Created), azure.events(VmEventKind::Deleted)), (5, 5));
    assert!(azure.sim.writes().iter().skip(2).all(|write| write.client_id.as_deref() == Some("python")));
}
