//! A client that knows only Azure's own host names, and makes the Go provider's calls.

use armsim::App;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const ARM: &str = "https://management.azure.com";
const LOGIN: &str = "https://login.microsoftonline.com";

async fn behind_proxy() -> Azure {
    let azure = Azure::start().await;
    let authority = reqwest::Certificate::from_pem(azure.sim.ca_pem().as_bytes()).unwrap();
    let proxy = reqwest::Proxy::all(azure.sim.proxy_url()).unwrap();
    Azure { http: reqwest::Client::builder().tls_certs_only([authority]).proxy(proxy).build().unwrap(), ..azure }
}

#[tokio::test]
async fn signs_a_client_in_as_msal_for_go_asks() {
    let azure = behind_proxy().await;
    let secret = Some("password".to_owned());
    azure.sim.register_app(App { tenant_id: "tenant".into(), client_id: "app".into(), secret, ..App::default() });
    let discover = |host: &str| {
        let endpoint = format!("{host}/tenant/oauth2/v2.0/authorize");
        let query = [("api-version", "1.1"), ("authorization_endpoint", &endpoint)];
        send(azure.http.get(format!("{LOGIN}/common/discovery/instance")).query(&query))
    };
    assert_eq!(discover("https://elsewhere.test").await.body["error"], "invalid_instance");
    let instance = discover(LOGIN).await.body;
    assert_eq!(instance["metadata"][0]["aliases"], json!(["login.microsoftonline.com"]));

    let tenant = send(azure.http.get(instance["tenant_discovery_endpoint"].as_str().unwrap())).await.body;
    assert_eq!(tenant["token_endpoint"], format!("{LOGIN}/tenant/oauth2/v2.0/token"));
    let arm = "https://management.core.windows.net//.default";
    for (scope, status) in
        [(format!("{arm} openid offline_access profile"), 200), ("openid".into(), 400), (format!("{arm} mail"), 400)]
    {
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", "app"),
            ("client_secret", "password"),
            ("scope", &scope),
        ];
        assert_eq!(send(azure.http.post(tenant["token_endpoint"].as_str().unwrap()).form(&form)).await.status, status);
    }
}

#[tokio::test]
async fn runs_a_pool_by_the_go_providers_calls_with_every_link_on_azures_host() {
    let azure = behind_proxy().await;
    azure.sim.configure(|settings| settings.page_size = 2);
    let at = |path: &str, version: &str| format!("{ARM}{path}?api-version={version}");
    let (set, tags) = (at(&pool(), "2024-03-01"), format!("{}/providers/Microsoft.Resources/tags/default", pool()));
    let sizes = azure.list(&at(&format!("{SUBSCRIPTION}/providers/Microsoft.Compute/skus"), "2021-07-01")).await;
    for size in sizes.iter().filter(|sku| sku["resourceType"] == "virtualMachines") {
        assert!(size["capabilities"].as_array().unwrap().iter().any(|it| it["name"] == "CpuArchitectureType"));
    }
    assert_eq!(azure.get(&at(&subnet(), "2023-05-01")).await.status, 200);
    assert_eq!(azure.get(&at(&tags, "2021-04-01")).await.status, 404);

    let created = azure.call("PUT", &set, scale_set(1)).await;
    assert!(created.header("azure-asyncoperation").unwrap().starts_with(ARM));
    assert_eq!(azure.outcome(&created).await, Value::Null);
    let merge = json!({"operation": "Merge", "properties": {"tags": {"team": "a"}}});
    assert_eq!(azure.call("PATCH", &at(&tags, "2021-04-01"), merge).await.body["properties"]["tags"]["team"], "a");
    azure.complete("PUT", &set, json!({"location": "eastus", "sku": scale_set(3)["sku"]})).await;

    let listing = at(&format!("{}/virtualMachines", pool()), "2024-03-01");
    let page = azure.get(&listing).await.body;
    assert!(page["nextLink"].as_str().unwrap().starts_with(ARM));
    let instance = at(id_of(&page["value"][0]), "2024-03-01");
    assert_eq!(azure.get(&instance).await.status, 200);
    azure.complete("DELETE", &instance, Value::Null).await;
    assert_eq!(azure.list(&listing).await.len(), 2);
}

#[tokio::test]
async fn forwards_nothing() {
    let azure = Azure::start().await;
    let bystander = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = bystander.local_addr().unwrap();
    for line in [format!("CONNECT {address}"), format!("GET http://{address}/")] {
        let proxy = azure.sim.proxy_url().trim_start_matches("http://");
        let (mut stream, mut reply) = (tokio::net::TcpStream::connect(proxy).await.unwrap(), String::new());
        stream.write_all(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 403"), "{reply}");
    }
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
