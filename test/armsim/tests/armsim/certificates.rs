use armsim::{App, Options};
use aws_lc_rs::{digest, rand::SystemRandom, signature};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::support::*;

struct Signer {
    certificate: rcgen::Certificate,
    key: signature::RsaKeyPair,
}

impl Signer {
    fn generate() -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        Self { certificate, key: signature::RsaKeyPair::from_pkcs8(&key.serialize_der()).unwrap() }
    }

    fn header(&self, algorithm: &str) -> Value {
        let (field, hash) = if algorithm == "PS256" {
            ("x5t#S256", &digest::SHA256)
        } else {
            ("x5t", &digest::SHA1_FOR_LEGACY_USE_ONLY)
        };
        json!({"alg": algorithm, field: BASE64_URL_SAFE_NO_PAD.encode(digest::digest(hash, self.certificate.der()))})
    }

    fn sign(&self, header: &Value, claims: &Value) -> String {
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let padding = if header["alg"] == "PS256" { &signature::RSA_PSS_SHA256 } else { &signature::RSA_PKCS1_SHA256 };
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(padding, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}

#[tokio::test]
async fn an_assertion_needs_a_registered_certificate_its_key_and_the_right_claims() {
    let azure = Azure::empty(Options::default()).await;
    azure.sim.register_app(App { tenant_id: "tenant".into(), client_id: "app".into(), ..App::default() });
    let (own, other) = (Signer::generate(), Signer::generate());
    assert!(azure.sim.register_certificate("app", "not a certificate").is_err());
    azure.complete("POST", "/_sim/certificates", json!({"clientId": "app", "pem": own.certificate.pem()})).await;

    let (url, now) = (format!("{}/tenant/oauth2/v2.0/token", azure.sim.url()), jiff::Timestamp::now().as_second());
    let claims = json!({"aud": url, "iss": "app", "sub": "app", "jti": "1", "nbf": now, "exp": now + 600});
    let changed = |pointer, value| own.sign(&own.header("PS256"), &with(claims.clone(), pointer, value));
    for (assertion, expected) in [
        (own.sign(&own.header("PS256"), &claims), Value::Null),
        (own.sign(&own.header("RS256"), &claims), Value::Null),
        (other.sign(&other.header("PS256"), &claims), json!(700027)),
        (other.sign(&own.header("PS256"), &claims), json!(700027)),
        (changed("/sub", json!("other")), json!(700021)),
        (changed("/aud", json!("other")), json!(700023)),
        (changed("/exp", json!(now - 3600)), json!(700024)),
    ] {
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", "app"),
            ("scope", "https://management.azure.com/.default"),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &assertion),
        ];
        assert_eq!(send(azure.http.post(&url).form(&form)).await.body["error_codes"][0], expected);
    }
    assert_eq!(azure.sim.tokens_issued()["app"], 2);
}
