//! `tapline status`, and the completion scripts.

use std::{io, process::Command};

use serde_json::{Value, json};

use crate::harness::{Fixture, Function, Process, Service, run_ok, run_to_end, tapline, until};

fn status(executor: &Service, arguments: &[&str]) -> Command {
    executor.command(&[&["status"], arguments].concat())
}

/// With one space between columns.
async fn page(executor: &Service, arguments: &[&str]) -> String {
    let printed = run_ok(&mut status(executor, arguments)).await.stdout;
    printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

async fn document(executor: &Service, arguments: &[&str]) -> Value {
    serde_json::from_str(&run_ok(status(executor, arguments).arg("--json")).await.stdout).unwrap()
}

#[tokio::test]
async fn it_shows_every_function_and_explains_one() {
    let fixture = Fixture::new();
    let full = fixture.specs.apply(&Function::one_slot("f"));
    let calm = fixture.specs.apply(&Function::new("f").namespace("team").with("requestsPerPod", 3));
    fixture.specs.apply(&Function::new("unused"));
    let tapline = fixture.run(&[]).await;
    for _ in 0..4 {
        tapline.call(&calm).await;
    }
    let _held = [(); 3].map(|()| tapline.get(&format!("{full}?hold=gate")).start());
    fixture.probe.until_request("f", 5).await;
    tapline.until_function("f", "two waiters", |it| it.waiters == 2).await;

    let overview = "FUNCTION PODS BUSY IDLE WAITING REQUESTS STARTS REUSE LAST ERROR\n\
                    default/f 1 1 0 2 1 1 0.0% -\n\
                    default/unused 0 0 0 0 0 0 - -\n\
                    team/f 1 0 3 0 4 1 75.0% -\n";
    assert_eq!(page(&tapline, &[]).await.split("\n\n").next(), Some(overview.trim_end()));
    let calm = &document(&tapline, &[]).await["functions"][2];
    assert_eq!([&calm["namespace"], &calm["idleSlots"], &calm["reuse"]], [&json!("team"), &json!(3), &json!(0.75)]);

    let lease = tapline.client().await.leases().await.unwrap().remove(0);
    let pod = &lease.pod;
    let holder = &lease.holder;
    let details = page(&tapline, &["default/f"]).await;
    for part in [
        &format!("{pod} serving "),
        "1/1 first call\n",
        &format!("{holder} {pod} busy "),
        &format!("{holder} 2 "),
        "every slot is taken, at concurrency 1",
        &format!("started {pod} first call (took "),
    ] {
        assert!(details.contains(part), "{part:?} in\n{details}");
    }
    assert!(!details.contains("team/f"), "{details}");

    let both = document(&tapline, &["f"]).await;
    for (pointer, expected) in [
        ("/0/pods/0/reason/code", "first_call"),
        ("/0/leases/0/state", "busy"),
        ("/0/waiters/0/reason/code", "at_limit"),
        ("/0/events/0/kind", "started"),
        ("/1/leases/0/state", "idle"),
    ] {
        assert_eq!(both["functions"].pointer(pointer), Some(&json!(expected)), "{pointer} in {both:#}");
    }
    for (name, complaint) in [("team/nobody", "there is no function team/nobody"), ("a/b/c", "NAMESPACE/NAME")] {
        let refused = run_to_end(&mut status(&tapline, &[name])).await;
        assert!(refused.code != Some(0) && refused.stderr.contains(complaint), "{refused}");
    }
}

#[tokio::test]
async fn control_characters_in_a_functions_error_are_escaped() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").code("load_error", "bad \x1b[2J\u{9b}\u{202e}\x07 luck"));
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get(&path).await.status, 500);
    for arguments in [&[][..], &["f"], &["--json"], &["f", "--json"]] {
        let printed = run_ok(&mut status(&tapline, arguments)).await.stdout;
        assert!(printed.contains("luck"), "{printed}");
        assert!(printed.chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{printed:?}");
    }
    let listed = tapline.function("f").await.last_error.unwrap();
    assert_eq!(document(&tapline, &[]).await["functions"][0]["lastError"], listed);
}

#[tokio::test]
async fn a_watch_outlives_its_executor() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("before"));
    // An address of its own, so that no other test takes the port meanwhile.
    let host = if cfg!(target_os = "linux") { "127.0.83.1:0" } else { "127.0.0.1:0" };
    let mut first = fixture.executor(&["--grpc", host]).await;
    let mut watchers =
        [&["--watch"][..], &["--watch", "--json"]].map(|flags| Process::spawn(&mut status(&first, flags)));
    for watcher in &mut watchers {
        watcher.until_logged("before").await;
    }
    first.process.kill().await;
    let once = run_to_end(&mut status(&first, &[])).await;
    assert!(once.code == Some(1) && once.stderr.contains(&first.grpc_url()), "{once}");
    for watcher in &mut watchers {
        watcher.until_logged("cannot reach the executor").await;
    }

    fixture.specs.apply(&Function::new("after"));
    let _second = fixture.executor(&["--grpc", &first.grpc_address().to_string()]).await;
    for watcher in &mut watchers {
        watcher.until_logged("after").await;
        assert!(!watcher.log().contains('\x1b'));
    }
    for line in watchers[1].log().lines() {
        let look: Value = serde_json::from_str(line).expect(line);
        assert_ne!(look["functions"].is_array(), look["error"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly() {
    let fixture = Fixture::new();
    let executor = fixture.executor(&[]).await;
    let mut completions = tapline();
    completions.args(["completions", "bash"]);
    for mut command in [status(&executor, &[]), status(&executor, &["--watch"]), completions] {
        let (_, unread) = io::pipe().unwrap();
        command.stdout(unread);
        let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
        until("it to end", async || child.try_wait().unwrap().is_some()).await;
        assert!(child.wait().await.unwrap().success());
    }
}

#[tokio::test]
#[ignore = "needs bash"]
async fn bash_completes_a_flag() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(tapline status --wa) COMP_CWORD=2; _tapline tapline --wa status; echo "${COMPREPLY[@]}""#;
    let completed = run_ok(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_tapline")])).await;
    assert_eq!(completed.stdout, "--watch\n");
}
