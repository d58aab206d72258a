//! Client assertions: JWTs with which an app proves that it holds the key of a registered certificate.

use anyhow::{Context, Result};
use aws_lc_rs::{digest, signature};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;
use tokio_rustls::rustls::{
    pki_types::{CertificateDer, pem::PemObject},
    server::ParsedCertificate,
};

use crate::json::Json;

const CLOCK_SKEW_SECONDS: i64 = 300;

/// An AADSTS number and its message.
pub type Rejection = (u32, &'static str);

pub struct Certificate {
    der: Vec<u8>,
    public_key: Vec<u8>,
}

impl Certificate {
    /// Reads the first certificate of a PEM text.
    pub fn from_pem(pem: &str) -> Result<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).context("finding a certificate in the PEM text")?;
        let parsed = ParsedCertificate::try_from(&der).context("parsing the certificate")?;
        Ok(Self { public_key: parsed.subject_public_key_info().to_vec(), der: der.to_vec() })
    }

    fn is_named_by(&self, header: &Value) -> bool {
        [("x5t#S256", &digest::SHA256), ("x5t", &digest::SHA1_FOR_LEGACY_USE_ONLY)].into_iter().any(|(field, hash)| {
            decode(header[field].text()).is_some_and(|given| given == digest::digest(hash, &self.der).as_ref())
        })
    }
}

pub struct Assertion<'a> {
    header: Value,
    claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

impl<'a> Assertion<'a> {
    /// `None` unless the text is a JWT that names a certificate.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let read = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let header = read(header).filter(|header| header["x5t"].is_string() || header["x5t#S256"].is_string())?;
        Some(Self { header, claims: read(claims)?, signed, signature: decode(signature)? })
    }

    pub fn verify(&self, certificates: &[Certificate], client_id: &str, token_url: &str) -> Result<(), Rejection> {
        let certificate = certificates.iter().find(|certificate| certificate.is_named_by(&self.header));
        let certificate = certificate.ok_or((
            700027,
            "The certificate used to sign the client assertion is not registered on the application.",
        ))?;
        let algorithm = match self.header["alg"].text() {
            "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
            "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
            _ => return Err((5002738, "The client assertion must be signed with RS256 or PS256.")),
        };
        signature::UnparsedPublicKey::new(algorithm, &certificate.public_key)
            .verify(self.signed.as_bytes(), &self.signature)
            .map_err(|_| (700027, "Client assertion failed signature validation."))?;
        self.check_claims(client_id, token_url)
    }

    fn check_claims(&self, client_id: &str, token_url: &str) -> Result<(), Rejection> {
        let (claims, now) = (&self.claims, jiff::Timestamp::now().as_second());
        if !["iss", "sub"].iter().all(|claim| claims[claim].text().eq_ignore_ascii_case(client_id)) {
            return Err((700021, "Client assertion application identifier doesn't match 'client_id' parameter."));
        }
        if !claims["aud"].text().eq_ignore_ascii_case(token_url) {
            return Err((700023, "Client assertion audience claim does not match the token endpoint."));
        }
        let has_begun = claims["nbf"].as_i64().is_none_or(|time| time <= now + CLOCK_SKEW_SECONDS);
        if !has_begun || claims["exp"].as_i64().is_none_or(|time| time < now - CLOCK_SKEW_SECONDS) {
            return Err((700024, "Client assertion is not within its valid time range."));
        }
        if claims["jti"].text().is_empty() {
            return Err((50027, "The client assertion has no 'jti' claim."));
        }
        Ok(())
    }
}
