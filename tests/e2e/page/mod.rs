//! The web page: its server, and the page itself in Chromium.

mod browser;
mod server;
