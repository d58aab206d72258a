//! HTTPS on loopback under a throwaway certificate authority.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// Marks a response that is never sent: its connection closes instead.
#[derive(Clone)]
pub(crate) struct HangUp;

/// A serving certificate for `127.0.0.1` and the authority that signed it, all as PEM.
#[derive(Clone)]
pub struct LoopbackCertificate {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl LoopbackCertificate {
    pub fn generate(name: &str) -> Result<Self> {
        Self::generate_also_for(name, &[])
    }

    pub(crate) fn generate_also_for(name: &str, hosts: &[&str]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, format!("{name} CA"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let hosts = ["127.0.0.1", "localhost"].iter().chain(hosts);
        let mut server = CertificateParams::new(hosts.map(ToString::to_string).collect::<Vec<_>>())?;
        server.distinguished_name.push(DnType::CommonName, name);
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?;
        Ok(Self { ca: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// Returns a future that serves `router`. Dropping it closes every connection.
    pub fn serve(&self, listener: TcpListener, router: axum::Router) -> Result<impl Future<Output = ()> + use<>> {
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
            )?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        Ok(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    // Out of file descriptors, most likely: let some connections end.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(router.clone()));
                let service = service_fn(move |request| {
                    service.call(request).map(|Ok(response)| match response.extensions().get::<HangUp>() {
                        Some(_) => Err("hung up"),
                        None => Ok(response),
                    })
                });
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let stream = TokioIo::new(acceptor.accept(socket).await?);
                    Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
                });
            }
        })
    }
}

/// A client that trusts only `ca_pem` and ignores proxy settings.
pub fn client(ca_pem: &str) -> Result<reqwest::Client> {
    let authority = reqwest::Certificate::from_pem(ca_pem.as_bytes())?;
    Ok(reqwest::Client::builder()
        .tls_certs_only([authority])
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()?)
}
