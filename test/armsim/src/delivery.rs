//! Puts a reply on the wire, whole or as a fault damages it.

use axum::{
    body::{Body, Bytes},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};

use crate::{faults::Effect, message::Reply, tls::HangUp};

pub fn respond(reply: Reply, damage: Option<&Effect>) -> Response {
    let mut response = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    if reply.body.is_some() {
        response = response.header("content-type", "application/json; charset=utf-8");
    }
    let whole = Bytes::from(reply.body.map(|body| body.to_string()).unwrap_or_default());
    // No JSON object is complete before its last byte.
    let part = if whole.is_empty() { Bytes::from_static(b"{") } else { whole.slice(..whole.len() / 2) };
    match damage {
        Some(Effect::LostReply) => response.extension(HangUp).body(Body::empty()),
        Some(Effect::MalformedBody) => response.body(part.into()),
        Some(Effect::CutBody) => {
            let cut = stream::once(async {
                // Lets the server send what it has.
                tokio::task::yield_now().await;
                Err(std::io::Error::other("cut by a fault"))
            });
            let response = response.header("content-length", whole.len().max(part.len() + 1));
            response.body(Body::from_stream(stream::iter([Ok(part)]).chain(cut)))
        }
        _ => response.body(whole.into()),
    }
    .unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response())
}
