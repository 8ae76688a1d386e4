//! `tapline ui`, which serves the web page for any executor, and the set-up of the page that an executor serves itself.

use std::{
    env,
    io::{IsTerminal, Write, stdout},
    net::{Ipv4Addr, SocketAddr},
    process::Stdio,
};

use anyhow::{Context, ensure};
use clap::Args;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, process::Command, signal::ctrl_c};
use tracing::debug;

use super::{
    connect::Connect,
    flags::{address, boolean},
    process::print,
    tls::Certificates,
};
use crate::{
    contract::Client,
    net::{self, reachable},
    supervisor,
    ui::{self, Form, Settings},
};

const USUAL_PORT: u16 = 8880;

#[derive(Args)]
pub(super) struct Ui {
    /// Where on loopback to serve the page [default: 127.0.0.1:8880, or a free port if that is taken]
    #[arg(long, env = "TAPLINE_UI", value_name = "ADDRESS", value_parser = address)]
    ui: Option<SocketAddr>,
    /// Print the page's URL without opening it in a browser
    #[arg(long, env = "TAPLINE_NO_BROWSER", value_parser = boolean)]
    no_browser: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Ui {
    pub async fn execute(self) -> anyhow::Result<()> {
        let is_local = self.ui.is_none_or(|address| address.ip().to_canonical().is_loopback());
        ensure!(is_local, "--ui must be on loopback, since the page is served without TLS");
        let target = self.connect.find().await?;
        Client::dial(&target.url).await?;
        let listener = self.ui.map_or_else(listen_on_usual_port, |address| net::listen("ui", "--ui", address))?;
        let token = target.is_protected.then(ui::new_token).transpose()?;
        let fragment = token.as_ref().map(|token| format!("#token={token}")).unwrap_or_default();
        let url = format!("http://{}/{fragment}", listener.local_addr()?);
        print(format!("Until Ctrl-C, the page of {} is at\n\n  {url}\n\n", target.name))?;
        let has_desktop =
            stdout().is_terminal() && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| env::var_os(it).is_some());
        let opened = (has_desktop && !self.no_browser).then(|| open_in_browser(&url));
        let _redirect = opened.and_then(|opened| opened.inspect_err(|error| debug!("no browser: {error:#}")).ok());
        tokio::select! {
            never = ui::serve(listener, Settings { executor: target.url, token, form: None }) => match never {},
            interrupted = ctrl_c() => Ok(interrupted?),
        }
    }
}

/// Every user can read a command's arguments, so the browser is given a private file that leads to the URL.
fn open_in_browser(url: &str) -> anyhow::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_suffix(".html")?;
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    Command::new("xdg-open")
        .arg(file.path())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("xdg-open")?;
    Ok(file)
}

pub(super) fn listen_on_usual_port() -> anyhow::Result<TcpListener> {
    let listen = |port| net::listen("ui", "--ui", (Ipv4Addr::LOCALHOST, port).into());
    listen(USUAL_PORT).or_else(|_| listen(0))
}

/// Refuses a page that more people could reach than can reach the Admin API.
pub(super) fn check_address(page: SocketAddr, grpc: SocketAddr, certificates: &Certificates) -> anyhow::Result<()> {
    ensure!(
        certificates.tls.is_none(),
        "--ui would show without a certificate what --tls protects: leave it out, and run `tapline ui` to see the page"
    );
    ensure!(
        page.ip().to_canonical().is_loopback() || page.ip() == grpc.ip() || grpc.ip().is_unspecified(),
        "--ui {page} would be more open than --grpc {grpc}: use a loopback address"
    );
    Ok(())
}

/// Serves the page of the executor whose gRPC server is at this address, in the background.
pub(super) fn spawn_for_executor(listener: TcpListener, grpc: SocketAddr, form: Option<Form>) -> anyhow::Result<()> {
    let executor = reachable(grpc).to_string().parse()?;
    supervisor::spawn("web page", ui::serve(listener, Settings { executor, token: None, form }));
    Ok(())
}
