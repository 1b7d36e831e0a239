//! A proxy that speaks HTTP CONNECT and SOCKS5, and leads to one server whatever it is asked for.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use testbed::RUNTIME;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

pub struct Tunnel {
    pub address: String,
    connections: Arc<AtomicUsize>,
}

impl Tunnel {
    pub fn to(url: &str) -> Self {
        let server = url.trim_start_matches("https://").to_owned();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let tunnel =
            Self { address: listener.local_addr().unwrap().to_string(), connections: Arc::default() };
        let connections = tunnel.connections.clone();
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(relay(client, server.clone()));
            }
        });
        tunnel
    }

    /// Since this was last asked.
    pub fn was_used(&self) -> bool {
        self.connections.swap(0, Ordering::SeqCst) > 0
    }
}

async fn relay(mut client: TcpStream, server: String) -> io::Result<()> {
    if client.read_u8().await? == 5 {
        let methods = client.read_u8().await?;
        client.read_exact(&mut vec![0; methods.into()]).await?;
        client.write_all(&[5, 0]).await?;
        // A request for an IPv4 address.
        client.read_exact(&mut [0; 10]).await?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(client.read_u8().await?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}
