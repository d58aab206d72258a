//! An `HTTPS_PROXY` for clients whose endpoints cannot be set. It leads to armsim itself, and nowhere else.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::message::Request;

/// The public cloud's Resource Manager, Entra ID and Retail Prices API.
pub const AZURE_HOSTS: [&str; 3] = ["management.azure.com", "login.microsoftonline.com", "prices.azure.com"];
const LONGEST_HEAD: u64 = 16 << 10;

impl Request {
    /// Links in the reply must stay on the host that the client has asked for.
    pub fn origin(&self, own: &str) -> String {
        let host = self.header("host").map(|host| host.trim_end_matches(":443"));
        host.filter(|host| AZURE_HOSTS.contains(host)).map_or_else(|| own.to_owned(), |host| format!("https://{host}"))
    }
}

pub async fn serve(listener: TcpListener, armsim: SocketAddr) {
    let mut tunnels = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while tunnels.try_join_next().is_some() {}
        tunnels.spawn(tunnel(client, armsim));
    }
}

async fn tunnel(client: TcpStream, armsim: SocketAddr) -> Result<()> {
    client.set_nodelay(true)?;
    let (mut client, mut head) = (BufReader::new(client), String::new());
    let mut limited = (&mut client).take(LONGEST_HEAD);
    while !head.ends_with("\r\n\r\n") && limited.read_line(&mut head).await? > 0 {}
    if !AZURE_HOSTS.iter().any(|host| head.starts_with(&format!("CONNECT {host}:443 "))) {
        return Ok(client.write_all(b"HTTP/1.1 403 armsim forwards nothing\r\nContent-Length: 0\r\n\r\n").await?);
    }
    let mut server = TcpStream::connect(armsim).await?;
    server.set_nodelay(true)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
