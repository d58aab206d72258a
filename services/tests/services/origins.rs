//! Whatever a stored token or a reply says, a bearer token goes only to the Resource Manager endpoint.

use std::sync::Arc;

use armsim::tls::LoopbackCertificate;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE, Engine};
use capvmss_services::arm::{Method, Poll, Precondition, ResumeToken, Write};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use url::Url;

use crate::support::*;

struct Server {
    url: Url,
    authority: String,
    /// For each request, whether it had a bearer token.
    requests: Arc<Mutex<Vec<bool>>>,
    _task: JoinSet<()>,
}

/// Answers with the `link` of the query: as a `nextLink`, as a polling URL, or at `/moved` as a redirect.
fn repeat_link(request: &Request) -> Response {
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let link = query.find(|(name, _)| name == "link").map(|(_, link)| link.into_owned()).unwrap_or_default();
    let status = if request.uri().path() == "/moved" { StatusCode::TEMPORARY_REDIRECT } else { StatusCode::OK };
    (status, [("location", link.clone())], json!({"value": [1], "nextLink": link}).to_string()).into_response()
}

async fn serve() -> Server {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
    let (certificate, requests) = (LoopbackCertificate::generate("test").unwrap(), Arc::new(Mutex::new(vec![])));
    let seen = Arc::clone(&requests);
    let router = axum::Router::new().fallback(async move |request: Request| {
        seen.lock().push(request.headers().contains_key("authorization"));
        repeat_link(&request)
    });
    let mut task = JoinSet::new();
    task.spawn(certificate.serve(listener, router).unwrap());
    Server { url, authority: certificate.ca, requests, _task: task }
}

#[tokio::test]
async fn no_forged_token_link_or_redirect_reaches_another_origin() {
    let (own, other) = (serve().await, serve().await);
    // Both are trusted, so that TLS is not what protects the token.
    let rig = Rig::with(|options| {
        options.cloud.resource_manager = Some(own.url.clone());
        options.extra_roots.as_mut().unwrap().extend(format!("{}{}", own.authority, other.authority).bytes());
    })
    .await;
    let naming = |path: &str, link: &str| rig.arm.url(&[path], "1", &[("link", link)]).unwrap();
    assert_eq!(rig.arm.list::<u8>(naming("list", own.url.as_str())).await.unwrap(), [1, 1]);
    assert_eq!(*own.requests.lock(), [true, true]);

    let (own_port, other_port) = (own.url.port().unwrap(), other.url.port().unwrap());
    let now = jiff::Timestamp::now();
    for link in [
        format!("https://127.0.0.1:{other_port}/"),
        format!("https://127.0.0.1:{own_port}@127.0.0.1:{other_port}/"),
        format!("https://127.0.0.1:{other_port}\\@127.0.0.1:{own_port}/"),
        format!("https://127.0.0.1:{other_port}#@127.0.0.1:{own_port}/"),
        format!("//127.0.0.1:{other_port}/"),
        format!("blob:https://127.0.0.1:{other_port}/"),
    ] {
        for path in ["list", "moved"] {
            assert!(rig.arm.list::<u8>(naming(path, &link)).await.is_err(), "{path} {link}");
        }
        let write =
            Write { method: Method::DELETE, url: naming("it", &link), body: None, precondition: Precondition::None };
        let (given, _) = ResumeToken::begin(&write, &rig.arm.write(&write).await.unwrap(), now).unwrap().unwrap();
        let forged = ["asyncURL", "oplocURL", "pollURL"].map(|field| {
            ResumeToken::decode(&BASE64_URL_SAFE.encode(json!({"token": {field: link}}).to_string())).unwrap()
        });
        for mut token in forged.into_iter().chain([given]) {
            assert_eq!(token.poll(&rig.arm, now).await, Ok(Poll::Lost), "{link}");
        }
    }
    assert!(other.requests.lock().is_empty());
}
