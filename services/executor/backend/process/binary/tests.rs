//! The binary host, served in this process.

use std::{fs, net::SocketAddr};

use tempfile::TempDir;
use tokio::{sync::oneshot, task::JoinHandle};

use super::*;
use crate::executor::backend::process::tests::{exchange, until};

struct Served {
    address: SocketAddr,
    userfunc: TempDir,
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
}

impl Served {
    async fn generic() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let userfunc = tempfile::tempdir().unwrap();
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel();
        Self { address, stop, server: tokio::spawn(serve(listener, userfunc.path().into(), stopped)), userfunc }
    }

    async fn running(program: &str) -> Self {
        let host = Self::generic().await;
        host.write("user", program).await;
        assert_eq!(host.post("/specialize", "", "").await, (200, String::new()));
        host
    }

    /// Another process writes it: a descriptor of ours could be held for a moment by a fork, and a program that is
    /// open for writing cannot be run.
    async fn write(&self, name: &str, content: &str) {
        self.shell(r#"printf %s "$2" > "$1""#, &[name, content]).await;
    }

    async fn shell(&self, script: &str, arguments: &[&str]) {
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-c", script, "sh"]).args(arguments).current_dir(self.userfunc.path());
        assert!(shell.status().await.unwrap().success());
    }

    async fn load(&self, entry_point: &str) -> (u16, String) {
        let request = serde_json::json!({"filepath": self.userfunc.path(), "functionName": entry_point});
        self.post("/v2/specialize", "", &request.to_string()).await
    }

    fn post(&self, path: &str, headers: &str, body: &str) -> impl Future<Output = (u16, String)> + use<> {
        let request = format!("POST {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let address = self.address;
        async move {
            let (head, body) = exchange(address, request.as_bytes()).await;
            (head[9..12].parse().unwrap(), body)
        }
    }
}

#[tokio::test]
async fn it_loads_once_and_only_a_regular_file() {
    let host = Served::generic().await;
    host.write("run.sh", "helper").await;
    host.shell("mkdir lib; echo 'echo helped' > helper; chmod +x helper", &[]).await;
    assert_eq!(host.post("/healthz", "", "").await.0, 200);
    assert_eq!(host.post("/", "", "").await, (400, "not specialized\n".into()));
    assert_eq!(host.post("/v2/specialize", "", "{").await.0, 400);
    for (entry_point, reason) in [("", "functionName must name one"), ("lib", "not a regular"), ("gone", "cannot read")]
    {
        let (status, body) = host.load(entry_point).await;
        assert!(status == 400 && body.contains(reason), "{status} {body}");
    }
    assert_eq!(host.load("run.sh").await.0, 200);
    assert_eq!(host.load("helper").await, (400, "already specialized\n".into()));
    assert_eq!(host.post("/", "", "").await, (200, "helped\n".into()));
}

#[tokio::test]
async fn a_compiled_program_gets_the_request_in_its_variables_and_nothing_else() {
    let host = Served::generic().await;
    host.shell("cp /usr/bin/env env; chmod 644 env", &[]).await;
    host.load("env").await;
    let headers =
        "X_Fission_Params_Id: forged\r\nX-Fission-Params-Id: 7\r\nProxy: elsewhere\r\nAccept: a\r\nAccept: b\r\n";
    let (_, printed) = host.post("/a%20b?c=d", headers, "body").await;
    let mut variables: Vec<_> = printed.lines().filter(|line| !line.starts_with("PATH=")).collect();
    variables.sort_unstable();
    assert_eq!(variables.pop().unwrap(), format!("USERFUNCVOL={}", host.userfunc.path().display()));
    assert_eq!(
        variables.join(" "),
        "CONTENT_LENGTH=4 HTTP_ACCEPT=a HTTP_CONTENT-LENGTH=4 HTTP_CONTENT_LENGTH=4 HTTP_X-FISSION-PARAMS-ID=7 \
         HTTP_X_FISSION_PARAMS_ID=7 REQUEST_METHOD=POST REQUEST_URI=/a%20b?c=d"
    );
}

#[tokio::test]
async fn a_shebang_is_honoured_unless_it_leads_nowhere() {
    for program in ["#!/usr/bin/env python3\nprint(6 * 7)", "#!/no/such/shell\necho 42"] {
        assert_eq!(Served::running(program).await.post("/", "", "").await, (200, "42\n".into()));
    }
}

#[tokio::test]
async fn a_body_larger_than_a_pipe_is_passed_through_or_ignored() {
    let body = "x".repeat(1 << 20);
    assert!(Served::running("cat").await.post("/", "", &body).await == (200, body.clone()));
    assert_eq!(Served::running("echo unread").await.post("/", "", &body).await, (200, "unread\n".into()));
}

#[tokio::test]
async fn a_failure_or_endless_output_is_a_500() {
    for (program, reason) in [
        ("echo dropped; exit 3", "the program failed (exit status: 3)"),
        ("exec cat /dev/zero", "the program printed more than 67108864 bytes"),
    ] {
        let answer = Served::running(program).await.post("/", "", "").await;
        assert_eq!(answer, (500, format!("Function error: {reason}\n")));
    }
}

#[tokio::test]
async fn stopping_finishes_the_requests_in_flight() {
    let host = Served::running(r#"touch "$0.began"; until [ -e "$0.go" ]; do sleep 0.05; done; echo done"#).await;
    let request = tokio::spawn(host.post("/", "", ""));
    until("the program runs", || host.userfunc.path().join("user.began").exists()).await;
    host.stop.send(()).unwrap();
    until("the host stops listening", || std::net::TcpStream::connect(host.address).is_err()).await;
    assert!(!host.server.is_finished());
    fs::write(host.userfunc.path().join("user.go"), "").unwrap();
    assert_eq!(request.await.unwrap(), (200, "done\n".into()));
    host.server.await.unwrap();
}

#[test]
fn the_content_type_is_guessed_from_the_output() {
    assert_eq!(content_type(b"\n<!DOCTYPE HTML>"), "text/html; charset=utf-8");
    assert_eq!(content_type(b"{\"a\": 1}\n"), "text/plain; charset=utf-8");
    assert_eq!(content_type(b"\0\x01"), "application/octet-stream");
}
