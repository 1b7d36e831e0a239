//! A distance between the operator and an API server on loopback. It delays bytes, so that a TLS handshake
//! costs its round trips too.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use testbed::RUNTIME;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

pub struct Relay {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    open: AtomicUsize,
    is_hanging: AtomicBool,
    is_resetting: AtomicBool,
}

impl Relay {
    pub fn start(server_url: &str, round_trip: Duration) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let relay =
            Self { url: format!("https://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let (state, server) = (relay.state.clone(), server_url.replace("https://", ""));
        RUNTIME.spawn(async move {
            loop {
                let (client, _) = listener.accept().await.expect("a connection; is `ulimit -n` too low?");
                let (state, server) = (state.clone(), server.clone());
                tokio::spawn(async move {
                    if !state.is_resetting.load(Relaxed) {
                        state.open.fetch_add(1, Relaxed);
                        _ = state.relay(client, &server, round_trip).await;
                        state.open.fetch_sub(1, Relaxed);
                    }
                });
            }
        });
        relay
    }

    /// Connections stay open, and carry nothing more.
    pub fn hang(&self) {
        self.state.is_hanging.store(true, Relaxed);
    }

    /// Each new connection is closed at once.
    pub fn reset_connections(&self) {
        self.state.is_resetting.store(true, Relaxed);
    }

    pub fn open_connections(&self) -> usize {
        self.state.open.load(Relaxed)
    }
}

impl State {
    async fn relay(&self, mut client: TcpStream, server: &str, round_trip: Duration) -> io::Result<()> {
        // For TCP's own handshake.
        sleep(round_trip).await;
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            ended = self.carry(from_client, to_server, round_trip / 2) => ended,
            ended = self.carry(from_server, to_client, round_trip / 2) => ended,
        }
    }

    async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        delay: Duration,
    ) -> io::Result<()> {
        let (sender, mut under_way) = mpsc::channel::<(Instant, Vec<u8>)>(64);
        let read = async move {
            let mut buffer = vec![0; 8192];
            while let length @ 1.. = from.read(&mut buffer).await? {
                _ = sender.send((Instant::now() + delay, buffer[..length].to_vec())).await;
            }
            Ok(())
        };
        let write = async {
            while let Some((due_at, bytes)) = under_way.recv().await {
                sleep_until(due_at).await;
                if !self.is_hanging.load(Relaxed) {
                    to.write_all(&bytes).await?;
                }
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}
