//! Echo servers, and a load balancer that can fail on cue.

use std::{net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, copy_bidirectional, split},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::in_time;

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Runs `attend` on a task for each connection.
pub async fn server<F>(attend: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output: Send> + Send + 'static,
{
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            tokio::spawn(attend(socket));
        }
    });
    address
}

/// Says who it is in one byte, and then echoes.
pub async fn echo(socket: impl AsyncRead + AsyncWrite, greeting: u8) -> std::io::Result<()> {
    let (mut reader, mut writer) = split(socket);
    writer.write_u8(greeting).await?;
    copy(&mut reader, &mut writer).await?;
    writer.shutdown().await
}

pub async fn echo_server(greeting: u8) -> SocketAddr {
    server(move |socket| echo(socket, greeting)).await
}

pub async fn echoes(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> bool {
    stream.write_u8(7).await.is_ok() && in_time(stream.read_u8()).await.is_ok_and(|byte| byte == 7)
}

/// Waits for the stream to be closed, while sending nothing.
pub async fn ends(stream: &mut (impl AsyncRead + Unpin)) {
    assert!(in_time(stream.read_u8()).await.is_err());
}

/// Sends `length` bytes, closes its own half, and expects the same bytes and then the end.
pub async fn round_trip(stream: impl AsyncRead + AsyncWrite, length: usize) {
    let sent: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(length / 251);
    let (mut reader, mut writer) = split(stream);
    let mut received = vec![0; sent.len()];
    in_time(async { tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)) }).await.unwrap();
    assert!(sent == received, "the bytes changed on the way");
    writer.shutdown().await.unwrap();
    assert_eq!(in_time(reader.read(&mut [0])).await.unwrap(), 0);
}

/// The head of an HTTP/1.1 message, and no byte more.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    Ok(head)
}

pub struct Balancer {
    pub address: SocketAddr,
    /// Where new connections go.
    pub backend: watch::Sender<SocketAddr>,
    forget: Arc<watch::Sender<()>>,
}

impl Balancer {
    /// It sends `preface` first on each connection to the backend.
    pub async fn start(backend: SocketAddr, preface: &'static [u8]) -> Self {
        let (backend, current) = watch::channel(backend);
        let forget = Arc::new(watch::Sender::new(()));
        let signal = forget.clone();
        let address = server(move |mut client| {
            let (backend, mut forgotten) = (*current.borrow(), signal.subscribe());
            async move {
                let mut upstream = TcpStream::connect(backend).await?;
                upstream.set_nodelay(true)?;
                upstream.write_all(preface).await?;
                tokio::select! {
                    copied = copy_bidirectional(&mut client, &mut upstream) => return copied,
                    _ = forgotten.changed() => {}
                }
                std::future::pending().await
            }
        })
        .await;
        Self { address, backend, forget }
    }

    /// Open connections carry nothing more, and are not closed: a NAT that has lost its table.
    pub fn forget(&self) {
        self.forget.send_replace(());
    }
}
