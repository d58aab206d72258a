//! Entra ID and the managed-identity endpoint: who gets a token, and whether ARM accepts it.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    assertions::{Assertion, Certificate},
    error::{ArmError, ArmResult},
    json::{guid, now},
    message::{Reply, Request},
};

const AUDIENCES: [&str; 6] = [
    "https://management.core.windows.net",
    "https://management.azure.com",
    "https://management.core.usgovcloudapi.net",
    "https://management.usgovcloudapi.net",
    "https://management.core.chinacloudapi.cn",
    "https://management.chinacloudapi.cn",
];
/// MSAL for Go adds these to every request.
const OPENID_SCOPES: [&str; 3] = ["openid", "offline_access", "profile"];
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A principal and the ways in which it may sign in.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct App {
    pub tenant_id: String,
    pub client_id: String,
    pub secret: Option<String>,
    pub federated_token: Option<String>,
    /// Whether the managed-identity endpoint hands out its tokens.
    #[serde(default)]
    pub managed_identity: bool,
}

struct Token {
    client_id: String,
    expires_on: i64,
}

#[derive(Default)]
pub struct Entra {
    apps: Vec<App>,
    /// Keyed by lower-case client ID.
    certificates: HashMap<String, Vec<Certificate>>,
    tokens: HashMap<String, Token>,
    pub issued: BTreeMap<String, u64>,
}

impl Entra {
    pub fn register(&mut self, app: App) {
        self.certificates.remove(&app.client_id.to_ascii_lowercase());
        match self.apps.iter_mut().find(|known| known.client_id.eq_ignore_ascii_case(&app.client_id)) {
            Some(known) => *known = app,
            None => self.apps.push(app),
        }
    }

    pub fn register_certificate(&mut self, client_id: &str, pem: &str) -> anyhow::Result<()> {
        let is_known = self.apps.iter().any(|app| app.client_id.eq_ignore_ascii_case(client_id));
        anyhow::ensure!(is_known, "no app has the client ID {client_id}");
        self.certificates.entry(client_id.to_ascii_lowercase()).or_default().push(Certificate::from_pem(pem)?);
        Ok(())
    }

    pub fn expire_tokens(&mut self) {
        self.tokens.values_mut().for_each(|token| token.expires_on = 0);
    }

    pub fn issue(&mut self, client_id: &str, lifetime: u32) -> String {
        let token = format!("armsim.{}", guid());
        let expires_on = Timestamp::now().as_second() + i64::from(lifetime);
        self.tokens.insert(token.clone(), Token { client_id: client_id.into(), expires_on });
        *self.issued.entry(client_id.into()).or_default() += 1;
        token
    }

    /// Returns the caller's client ID.
    pub fn authenticate(&self, request: &Request) -> ArmResult<String> {
        let refusal = |code, message| ArmError::new(401, code, message);
        let header = request.header("authorization").ok_or_else(|| {
            refusal("AuthenticationFailed", "Authentication failed. The 'Authorization' header is missing.")
        })?;
        match header.strip_prefix("Bearer ").and_then(|token| self.tokens.get(token)) {
            None => Err(refusal("InvalidAuthenticationToken", "The access token is invalid.")),
            Some(token) if token.expires_on <= Timestamp::now().as_second() => {
                Err(refusal("ExpiredAuthenticationToken", "The access token has expired."))
            }
            Some(token) => Ok(token.client_id.clone()),
        }
    }

    pub fn client_credentials(&mut self, tenant: &str, request: &Request, origin: &str, lifetime: u32) -> Reply {
        match self.sign_in(tenant, request, origin) {
            Ok(client_id) => Reply::ok(json!({
                "token_type": "Bearer",
                "expires_in": lifetime,
                "ext_expires_in": lifetime,
                "access_token": self.issue(&client_id, lifetime),
            })),
            Err(refusal) => refusal,
        }
    }

    fn sign_in(&self, tenant: &str, request: &Request, origin: &str) -> Result<String, Reply> {
        let form: HashMap<String, String> = url::form_urlencoded::parse(&request.body).into_owned().collect();
        let field = |name: &str| {
            form.get(name).ok_or_else(|| {
                refusal(400, "invalid_request", 900144, &format!("The request body must contain '{name}'."))
            })
        };
        if field("grant_type")? != "client_credentials" {
            return Err(refusal(400, "unsupported_grant_type", 70003, "The grant type is not supported."));
        }
        let (client_id, scope) = (field("client_id")?, field("scope")?);
        let mut apps = self.apps.iter().filter(|app| app.tenant_id.eq_ignore_ascii_case(tenant)).peekable();
        if apps.peek().is_none() {
            return Err(refusal(400, "invalid_request", 90002, &format!("Tenant '{tenant}' not found.")));
        }
        let app = apps.find(|app| app.client_id.eq_ignore_ascii_case(client_id)).ok_or_else(|| {
            let message = format!("Application with identifier '{client_id}' was not found in directory '{tenant}'.");
            refusal(400, "unauthorized_client", 700016, &message)
        })?;
        let resources: Vec<&str> = scope.split(' ').filter(|it| !OPENID_SCOPES.contains(it)).collect();
        let is_for_arm =
            |it: &str| it.strip_suffix("/.default").is_some_and(|audience| is_arm_audience(audience, origin));
        if !matches!(resources[..], [resource] if is_for_arm(resource)) {
            return Err(refusal(400, "invalid_scope", 70011, &format!("The scope {scope} is not valid.")));
        }
        match (form.get("client_secret"), form.get("client_assertion")) {
            (Some(secret), _) if app.secret.as_ref() == Some(secret) => Ok(app.client_id.clone()),
            (Some(_), _) => {
                let message = format!("Invalid client secret provided for app '{client_id}'.");
                Err(refusal(401, "invalid_client", 7000215, &message))
            }
            (None, Some(assertion))
                if field("client_assertion_type")? == ASSERTION_TYPE
                    && app.federated_token.as_deref() == Some(assertion.trim()) =>
            {
                Ok(app.client_id.clone())
            }
            (None, Some(assertion)) => {
                let is_jwt = field("client_assertion_type")? == ASSERTION_TYPE;
                let assertion = Assertion::parse(assertion).filter(|_| is_jwt).ok_or_else(|| {
                    let message = "No matching federated identity record found for the presented assertion.";
                    refusal(401, "invalid_client", 700213, message)
                })?;
                let certificates = self.certificates.get(&client_id.to_ascii_lowercase());
                assertion
                    .verify(certificates.map_or(&[], Vec::as_slice), client_id, &format!("{origin}{}", request.path))
                    .map(|()| app.client_id.clone())
                    .map_err(|(number, message)| refusal(401, "invalid_client", number, message))
            }
            (None, None) => {
                let message = "The request body must contain 'client_assertion' or 'client_secret'.";
                Err(refusal(401, "invalid_client", 7000218, message))
            }
        }
    }

    pub fn managed_identity(&mut self, request: &Request, origin: &str, lifetime: u32) -> Reply {
        let refuse = |text: &str| Reply::json(400, json!({"error": "invalid_request", "error_description": text}));
        if request.header("metadata") != Some("true") {
            return refuse("Required metadata header not specified");
        }
        if request.parameter("api-version").is_none() {
            return refuse("Required query variable 'api-version' is missing");
        }
        let Some(resource) = request.parameter("resource").filter(|resource| is_arm_audience(resource, origin)) else {
            return refuse("Query variable 'resource' is missing or names no known resource");
        };
        let wanted = request.parameter("client_id");
        let is_wanted = |app: &&App| wanted.is_none_or(|id| id.eq_ignore_ascii_case(&app.client_id));
        let Some(app) = self.apps.iter().filter(|app| app.managed_identity).find(is_wanted) else {
            return refuse("Identity not found");
        };
        let (client_id, issued_at) = (app.client_id.clone(), Timestamp::now().as_second());
        Reply::ok(json!({
            "access_token": self.issue(&client_id, lifetime),
            "client_id": client_id,
            "expires_in": lifetime.to_string(),
            "expires_on": (issued_at + i64::from(lifetime)).to_string(),
            "not_before": issued_at.to_string(),
            "resource": resource,
            "token_type": "Bearer",
        }))
    }
}

/// Where a tenant's endpoints are. MSAL asks this before it signs in.
pub fn discovery(origin: &str, tenant: &str) -> Reply {
    Reply::ok(json!({
        "issuer": format!("{origin}/{tenant}/v2.0"),
        "authorization_endpoint": format!("{origin}/{tenant}/oauth2/v2.0/authorize"),
        "token_endpoint": format!("{origin}/{tenant}/oauth2/v2.0/token"),
    }))
}

/// MSAL finds a cached token only under one of the `aliases`, and without any it signs in for most calls.
pub fn instance_discovery(origin: &str, request: &Request) -> Reply {
    let authority = request.parameter("authorization_endpoint").and_then(|url| url.split_once("/oauth2/"));
    let Some(tenant) = authority.and_then(|(authority, _)| authority.strip_prefix(origin)?.strip_prefix('/')) else {
        return refusal(400, "invalid_instance", 50049, "Unknown or invalid instance.");
    };
    let host = origin.trim_start_matches("https://");
    Reply::ok(json!({
        "tenant_discovery_endpoint": format!("{origin}/{tenant}/v2.0/.well-known/openid-configuration"),
        "api-version": "1.1",
        "metadata": [{"preferred_network": host, "preferred_cache": host, "aliases": [host]}],
    }))
}

fn is_arm_audience(audience: &str, origin: &str) -> bool {
    let audience = audience.strip_suffix('/').unwrap_or(audience);
    audience == origin || AUDIENCES.contains(&audience)
}

fn refusal(status: u16, error: &str, number: u32, message: &str) -> Reply {
    let (trace, correlation, time) = (guid(), guid(), now());
    let description =
        format!("AADSTS{number}: {message}\r\nTrace ID: {trace}\r\nCorrelation ID: {correlation}\r\nTimestamp: {time}");
    let body = json!({
        "error": error,
        "error_description": description,
        "error_codes": [number],
        "timestamp": time,
        "trace_id": trace,
        "correlation_id": correlation,
    });
    Reply::json(status, body)
}
