//! `tapline run --debug`, with the real debuggers stopping at a breakpoint in the author's file.

use std::{net::SocketAddr, process::Command, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::builds::{PATH, project};
use crate::harness::{
    Fixture, Process, Service, eventually, reserved_port, run_to_end, until, until_within, with_timeout,
};

/// A client of the Debug Adapter Protocol, which debugpy and Delve speak.
struct Adapter {
    stream: BufReader<TcpStream>,
    sent: u32,
}

impl Adapter {
    async fn send(&mut self, command: &str, arguments: Value) {
        self.sent += 1;
        let body = json!({"seq": self.sent, "type": "request", "command": command, "arguments": arguments}).to_string();
        self.stream.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    }

    async fn receive(&mut self, name: &str) -> Value {
        self.receive_unless_running(name).await.expect("the debuggee is running")
    }

    /// Skips messages until the event or the response of this name.
    async fn receive_unless_running(&mut self, name: &str) -> Option<Value> {
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(with_timeout(name, self.stream.read_line(&mut head)).await.unwrap(), 0, "no {name}");
            }
            let mut body = vec![0; head.trim().rsplit(' ').next().unwrap().parse().unwrap()];
            self.stream.read_exact(&mut body).await.unwrap();
            let message: Value = serde_json::from_slice(&body).unwrap();
            if message["body"]["error"]["format"].as_str().is_some_and(|it| it.ends_with("debuggee is running")) {
                return None;
            }
            assert_ne!(message["success"], false, "{message}");
            if message["event"] == name || message["command"] == name {
                return Some(message["body"].clone());
            }
        }
    }

    async fn ask(&mut self, command: &str, arguments: Value) -> Value {
        self.send(command, arguments).await;
        self.receive(command).await
    }
}

async fn start(fixture: &Fixture) -> (Service, SocketAddr) {
    let (_, address) = reserved_port();
    let tapline = fixture.run(&["--debug", "f", "--debug-port", &address.port().to_string()]).await;
    until_attachable(&tapline, address, 1).await;
    (tapline, address)
}

async fn until_attachable(tapline: &Service, address: SocketAddr, times: usize) {
    let is_printed = async || tapline.process.log().matches(&format!("listens on {address}")).count() >= times;
    until_within(Duration::from_secs(300), "the instructions", is_printed).await;
}

fn real_path(fixture: &Fixture, file: &str) -> String {
    fixture.specs.project().canonicalize().unwrap().join("f").join(file).display().to_string()
}

/// Stops a call at the line, and returns the value of the variable `word` there and then the call's answer.
async fn stop_at(tapline: &Service, address: SocketAddr, attach: Value, file: &str, line: u32) -> (String, String) {
    let mut adapter = Adapter { stream: BufReader::new(TcpStream::connect(address).await.unwrap()), sent: 0 };
    let client = json!({"adapterID": "test", "pathFormat": "path", "linesStartAt1": true, "columnsStartAt1": true});
    adapter.ask("initialize", client).await;
    adapter.send("attach", attach).await;
    adapter.receive("initialized").await;
    let set = adapter.ask("setBreakpoints", json!({"source": {"path": file}, "breakpoints": [{"line": line}]})).await;
    assert_eq!(set["breakpoints"][0]["verified"], true, "{set}");
    adapter.ask("configurationDone", json!({})).await;

    let call = tapline.get(PATH).start();
    let thread = loop {
        let stopped = adapter.receive("stopped").await;
        if stopped["reason"] == "breakpoint" {
            break json!({"threadId": stopped["threadId"]});
        }
    };
    // Delve may still count the process as running just after it has reported the stop.
    let stack = eventually("the stack", async || {
        adapter.send("stackTrace", thread.clone()).await;
        adapter.receive_unless_running("stackTrace").await
    })
    .await;
    let frame = &stack["stackFrames"][0];
    assert_eq!((&frame["source"]["path"], &frame["line"]), (&json!(file), &json!(line)));
    let word = adapter.ask("evaluate", json!({"expression": "word", "frameId": frame["id"], "context": "watch"})).await;
    adapter.ask("continue", thread).await;
    (word["result"].as_str().unwrap().to_owned(), call.reply().await.ok())
}

#[tokio::test]
#[ignore = "needs pip and a package index"]
async fn python_stops_at_a_breakpoint_before_and_after_a_save() {
    let code =
        |word| format!("import inflection\ndef main():\n    word = inflection.pluralize('{word}')\n    return word\n");
    let fixture = project("python", "main.main", "", &[("main.py", &code("cat")), ("requirements.txt", "inflection")]);
    let (tapline, address) = start(&fixture).await;
    let file = real_path(&fixture, "main.py");
    let attach = json!({"connect": {"port": address.port()}});
    assert_eq!(stop_at(&tapline, address, attach.clone(), &file, 4).await, ("'cats'".into(), "cats".into()));

    fixture.specs.write("f/main.py", &code("dog"));
    until_attachable(&tapline, address, 2).await;
    assert_eq!(stop_at(&tapline, address, attach, &file, 4).await, ("'dogs'".into(), "dogs".into()));
}

/// Asks through Delve's own JSON-RPC API, which unlike an attach does not stop the process.
async fn is_running_under_delve(address: SocketAddr) -> bool {
    let Ok(mut stream) = TcpStream::connect(address).await.map(BufReader::new) else { return false };
    let request = json!({"method": "RPCServer.State", "params": [{"NonBlocking": true}], "id": 1});
    stream.write_all(format!("{request}\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_line(&mut answer).await.unwrap();
    serde_json::from_str::<Value>(&answer).expect(&answer)["result"]["State"]["Running"] == true
}

#[tokio::test]
#[ignore = "needs Go and Delve"]
async fn go_stops_at_a_breakpoint() {
    let code = "package main\nimport \"net/http\"\nfunc Handler(w http.ResponseWriter, r *http.Request) {\n\
                word := r.Method\nw.Write([]byte(word))\n}\n";
    let fixture = project("go", "Handler", "", &[("f.go", code)]);
    let (tapline, address) = start(&fixture).await;
    // Delve listens before it has stopped and resumed the worker, and a client that comes sooner races with that.
    until("Delve to resume the worker", async || is_running_under_delve(address).await).await;
    tapline.get(PATH).await.ok();
    let stopped = stop_at(&tapline, address, json!({"mode": "remote"}), &real_path(&fixture, "f.go"), 5).await;
    assert_eq!(stopped, ("\"GET\"".into(), "GET".into()));
}

#[tokio::test]
#[ignore = "needs npm and a package registry"]
async fn node_stops_at_a_breakpoint() {
    let code = "import ms from 'ms';\nexport default async () => {\n  const word = ms(60000);\n  \
                return {status: 200, body: word};\n};\n";
    let manifest = r#"{"type": "module", "dependencies": {"ms": "2.1.3"}}"#;
    let fixture = project("node", "index", "", &[("index.js", code), ("package.json", manifest)]);
    let (tapline, address) = start(&fixture).await;
    let mut inspect = Process::spawn(Command::new("node").args(["inspect", &address.to_string()]));
    // It drops what is typed before its prompt appears.
    until("the prompt", async || {
        inspect.write_line("6 * 7");
        inspect.log().contains("42\n")
    })
    .await;
    inspect.write_line(&format!("setBreakpoint('{}', 4)", real_path(&fixture, "index.js")));
    inspect.until_logged("> *4 +return").await;
    let call = tapline.get(PATH).start();
    inspect.until_logged("break in .*f/index.js:4").await;
    inspect.write_line("exec word");
    inspect.until_logged("'1m'").await;
    inspect.write_line("cont");
    assert_eq!(call.reply().await.ok(), "1m");
}

#[tokio::test]
async fn the_function_has_one_worker_no_timeout_and_its_real_path() {
    // The call outlasts the function's own timeout.
    let fixture = project("binary", "f.sh", "", &[("f.sh", "sleep 1.5; echo $0"), ("other", "")]);
    let specs = std::fs::read_to_string(fixture.specs.specs().join("f.yaml")).unwrap();
    fixture
        .specs
        .write("specs/f.yaml", &specs.replace("\"InvokeStrategy\"", "\"functionTimeout\": 1, \"InvokeStrategy\""));
    let tapline = fixture.run(&["--debug", "default/f"]).await;
    for call in [tapline.get(PATH).start(), tapline.get(PATH).start()] {
        assert_eq!(call.reply().await.ok().trim(), real_path(&fixture, "f.sh"));
    }
    assert_eq!(tapline.function("f").await.pods, 1);

    let output = run_to_end(fixture.run_command().args(["--debug", "g"])).await;
    assert!(
        output.code == Some(1) && output.mentions("--debug g: there is no such function; there is default/f"),
        "{output}"
    );
}
