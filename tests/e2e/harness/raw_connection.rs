//! A connection on which a test writes HTTP by hand, to send and see what an HTTP client would hide.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::with_timeout;

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

pub struct RawConnection(BufReader<Box<dyn Socket>>);

impl RawConnection {
    pub fn over(socket: impl Socket + 'static) -> Self {
        Self(BufReader::new(Box::new(socket)))
    }

    pub async fn open(server: SocketAddr, text: &str) -> Self {
        let mut connection = Self::over(TcpStream::connect(server).await.unwrap());
        connection.send(text).await;
        connection
    }

    pub async fn tunnel(server: SocketAddr, target: &str) -> Self {
        Self::open(server, "").await.upgrade(target).await
    }

    /// Upgrades as Firefox does, and waits for the probe's greeting. The target must ask for `tunnel`.
    pub async fn upgrade(mut self, target: &str) -> Self {
        let head = format!(
            "GET {target} HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n"
        );
        self.send(head).await;
        let head = self.head().await;
        assert!(head.starts_with("http/1.1 101 ") && head.contains("upgrade: websocket"), "{head}");
        assert_eq!(self.read_through("\n").await, "hello\n");
        self
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        with_timeout("room to write", self.0.write_all(bytes.as_ref())).await.unwrap();
        with_timeout("room to write", self.0.flush()).await.unwrap();
    }

    pub async fn read_through(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(end.as_bytes()) {
            let byte = with_timeout(&format!("{end:?}"), self.0.read_u8()).await;
            text.push(byte.unwrap_or_else(|error| panic!("{error} after {:?}", String::from_utf8_lossy(&text))));
        }
        String::from_utf8(text).unwrap()
    }

    /// Reads a response's head, and returns it in lower case.
    pub async fn head(&mut self) -> String {
        self.read_through("\r\n\r\n").await.to_lowercase()
    }

    /// The head, in lower case, and the body of a response that has a length.
    pub async fn response(&mut self) -> (String, String) {
        let head = self.head().await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect(&head);
        let mut body = vec![0; length.parse().unwrap()];
        with_timeout("the body", self.0.read_exact(&mut body)).await.unwrap();
        (head, String::from_utf8(body).unwrap())
    }

    pub async fn assert_echoes(&mut self) {
        self.send("ping\n").await;
        assert_eq!(self.read_through("\n").await, "ping\n");
    }

    pub async fn half_close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Reads until the other end closes the connection.
    pub async fn rest(&mut self) -> String {
        let mut text = String::new();
        with_timeout("the connection to close", self.0.read_to_string(&mut text)).await.unwrap();
        text
    }
}
