//! Chromium, driven through ChromeDriver's WebDriver API.

use std::{env, fs, net::SocketAddr, os::unix::process::CommandExt, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Call, Process, eventually, until};

/// WebDriver's codes for keys that have no character.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
}

/// Dropping it ends the browser.
pub struct Browser {
    driver: Process,
    address: SocketAddr,
    session: String,
    _scratch: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", scratch.path()).env("HOME", scratch.path()).process_group(0);
        let mut driver = Process::spawn(&mut command);
        let port = driver.until_logged(r"started successfully on port (\d+)").await;
        let address = format!("127.0.0.1:{port}").parse().unwrap();
        let mut browser = Self { driver, address, session: "/session".into(), _scratch: scratch };

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.*",
            "--window-size=1200,900",
        ];
        // Chromium does not start as root with its sandbox.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let reply = Call::new(self.address, "POST", &format!("{}{path}", self.session)).body(body.to_string()).await;
        assert_eq!(reply.status, 200, "{path} {body}: {reply:?}");
        reply.json()["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text of each element that matches, with one space between words.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let found = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&format!(r"{found}.map(it => it.innerText.replace(/\s+/g, ' '))")).await)
            .unwrap()
    }

    /// Waits until an element that matches has this in its text, and returns all of that text.
    pub async fn until_text(&self, selector: &str, part: &str) -> String {
        let find = async || self.texts(selector).await.into_iter().find(|text| text.contains(part));
        eventually(&format!("{part:?} in {selector}"), find).await
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Value::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).await;
    }

    /// Presses Tab until an element that matches has the focus.
    pub async fn tab_to(&self, selector: &str) {
        let has_focus = format!("document.activeElement.matches({})", json!(selector));
        until(&format!("Tab to reach {selector}"), async || {
            self.press(keys::TAB).await;
            self.evaluate(&has_focus).await == true
        })
        .await;
    }

    pub async fn prefer_color_scheme(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
    }

    /// The errors in the console since the last call. A failed request and a breach of the page's policy are errors too.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    /// Saves a picture of the whole page, if `TAPLINE_TEST_SCREENSHOTS` names a folder for it.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("TAPLINE_TEST_SCREENSHOTS") else { return };
        let mut clip = self.devtools("Page.getLayoutMetrics", json!({})).await["cssContentSize"].take();
        clip["scale"] = 1.into();
        let image = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip})).await;
        let bytes = BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser's processes are in the driver's group.
        let _ = kill_process_group(Pid::from_raw(self.driver.pid().0).unwrap(), Signal::KILL);
    }
}
