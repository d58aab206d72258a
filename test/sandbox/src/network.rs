//! The cluster network, as the management API server sees it.
//!
//! The server reaches Services through an HTTP CONNECT tunnel, as it would through Konnectivity. So webhooks find
//! their local processes with the installed objects left as they are, and no Service's address is ever dialled.

use std::{collections::HashMap, net::Ipv4Addr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

use crate::workspace::Workspace;

/// The local port behind each Service's `address:port`.
type Routes = Arc<Mutex<HashMap<String, u16>>>;

pub struct Network {
    /// The path of the API server's egress configuration.
    pub egress_config: String,
    /// Holds the `tls.crt` and `tls.key` that every Service serves.
    pub certificate_dir: String,
    routes: Routes,
    _listener: JoinSet<()>,
    /// Apart from the sandbox's folder, whose path may be too long for a socket.
    socket_dir: TempDir,
}

impl Network {
    pub fn start(workspace: &Workspace, service_hosts: Vec<String>) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(service_hosts)?;
        workspace.write("pki/services/tls.crt", &identity.cert.pem())?;
        workspace.write("pki/services/tls.key", &identity.signing_key.serialize_pem())?;

        let socket_dir = TempDir::with_prefix("capvmss-network-")?;
        let socket = socket_dir.path().join("socket");
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        let socket = UnixListener::bind(&socket).with_context(|| format!("listening on {}", socket.display()))?;
        let (routes, mut listener) = (Routes::default(), JoinSet::new());
        listener.spawn(accept(socket, routes.clone()));
        Ok(Self {
            egress_config: workspace.write("egress.json", &config.to_string())?,
            certificate_dir: workspace.path("pki/services"),
            routes,
            _listener: listener,
            socket_dir,
        })
    }

    pub fn socket_dir(&self) -> &Path {
        self.socket_dir.path()
    }

    /// Sends a Service's HTTPS traffic to a local port.
    pub async fn route(&self, client: &kube::Client, namespace: &str, name: &str, port: u16) -> Result<()> {
        let service = Api::<Service>::namespaced(client.clone(), namespace).get(name).await?;
        let address = service.spec.and_then(|spec| spec.cluster_ip).context("the Service has no address")?;
        self.routes.lock().insert(format!("{address}:443"), port);
        Ok(())
    }
}

async fn accept(socket: UnixListener, routes: Routes) {
    let mut tunnels = JoinSet::new();
    loop {
        if let Ok((stream, _)) = socket.accept().await {
            tunnels.spawn(tunnel(stream, routes.clone()));
        }
        while tunnels.try_join_next().is_some() {}
    }
}

async fn tunnel(stream: UnixStream, routes: Routes) -> Result<()> {
    let (mut caller, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") && caller.read_line(&mut head).await? > 0 {}
    let port = head.split(' ').nth(1).and_then(|target| routes.lock().get(target).copied());
    let Some(port) = port else {
        return Ok(caller.write_all(b"HTTP/1.1 503 No process serves this Service\r\n\r\n").await?);
    };
    let mut service = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    service.set_nodelay(true)?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut caller, &mut service).await?;
    Ok(())
}
