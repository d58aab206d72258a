use armsim::{App, Options};

use crate::support::*;

async fn start() -> Azure {
    let azure = Azure::empty(Options::default()).await;
    azure.sim.register_app(App {
        tenant_id: "tenant".into(),
        client_id: "app".into(),
        secret: Some("right".into()),
        federated_token: Some("signed".into()),
        managed_identity: true,
    });
    azure
}

async fn sign_in(azure: &Azure, proof: &[(&str, &str)]) -> Answer {
    let scope = "https://management.core.windows.net//.default";
    let form = [&[("grant_type", "client_credentials"), ("client_id", "app"), ("scope", scope)], proof].concat();
    send(azure.http.post(format!("{}/tenant/oauth2/v2.0/token", azure.sim.url())).form(&form)).await
}

#[tokio::test]
async fn only_registered_proofs_earn_tokens() {
    let azure = start().await;
    let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    assert_eq!(sign_in(&azure, &[("client_secret", "right")]).await.status, 200);
    assert_eq!(sign_in(&azure, &[kind, ("client_assertion", "signed")]).await.status, 200);
    assert_eq!(sign_in(&azure, &[kind, ("client_assertion", "other")]).await.status, 401);
    let refused = sign_in(&azure, &[("client_secret", "wrong")]).await.body;
    let description = refused["error_description"].as_str().unwrap();
    assert!(description.starts_with("AADSTS7000215") && description.contains("\r\n"), "{refused}");
    assert_eq!(azure.sim.tokens_issued()["app"], 2);
}

#[tokio::test]
async fn the_managed_identity_route_needs_its_header() {
    let azure = start().await;
    let path = "/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://management.azure.com/";
    assert_eq!(azure.get(path).await.status, 400);
    assert!(send(azure.request("GET", path).header("Metadata", "true")).await.body["expires_on"].is_string());
}

#[tokio::test]
async fn arm_refuses_missing_unknown_and_expired_tokens() {
    let mut azure = start().await;
    let anonymous = send(azure.http.get(format!("{}{GROUP}", azure.sim.url()))).await;
    assert_eq!(anonymous.refusal(), (401, "AuthenticationFailed"));
    azure.token = "made-up".into();
    assert_eq!(azure.get(GROUP).await.refusal(), (401, "InvalidAuthenticationToken"));
    azure.token = sign_in(&azure, &[("client_secret", "right")]).await.body["access_token"].as_str().unwrap().into();
    assert_eq!(azure.get(GROUP).await.refusal(), (404, "ResourceGroupNotFound"));
    azure.sim.expire_tokens();
    assert_eq!(azure.get(GROUP).await.refusal(), (401, "ExpiredAuthenticationToken"));
}
