//! What `start` gives, and how it fails.

use std::{os::unix::fs::PermissionsExt, path::Path};

use super::*;
use crate::{
    catalog::Archive,
    fetcher::testing::{Server, data_set},
};

#[tokio::test]
async fn a_function_finds_its_variables_secrets_and_config_maps() {
    let mut fixture = Fixture::new(RUNTIME, 0);
    fixture.change(|environment| {
        environment.revision = Revision::new("2").unwrap();
        environment.variables.0.extend([("GREETING".into(), "hi".into()), ("RUNTIME_PORT".into(), "8888".into())]);
    });
    let mut code = fixture.code(
        "read = lambda root, path: Path(os.environ[root], path).read_text()
main = lambda: ' '.join([os.environ['GREETING'], os.environ['RUNTIME_PORT'],
    read('FISSION_SECRETS_DIR', 'default/db/password'), read('FISSION_CONFIGS_DIR', 'default/site/title')])",
    );
    code.secrets.push(data_set("db", "password", "hunter2"));
    code.config_maps.push(data_set("site", "title", "Home"));
    let pod = fixture.backend.start(config(TIMEOUT), code, Default::default()).await.unwrap();
    assert_eq!(call(&pod).await, format!("hi {} hunter2 Home", pod.endpoint.address.port()));
    assert!(pod.name.as_str().starts_with("test-"), "{}", pod.name);
}

#[tokio::test]
async fn the_built_in_python_host_serves_both_protocols() {
    let backend = ProcessBackend::new(Default::default()).unwrap();
    for version in [1, 3] {
        let code = literal(Environment { version, ..environment("python") }, "def main(): return 'hello'");
        assert_eq!(call(&backend.start(config(TIMEOUT), code, Default::default()).await.unwrap()).await, "hello");
    }
}

#[tokio::test]
async fn a_workers_folder_is_private() {
    let fixture = Fixture::new(RUNTIME, 0);
    let userfunc = call(&fixture.start("main = lambda: os.environ['USERFUNCVOL']").await.unwrap()).await;
    for folder in Path::new(&userfunc).ancestors().skip(1).take(2) {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[tokio::test]
async fn an_environment_without_a_host_has_no_pool_and_says_what_to_do() {
    let backend = ProcessBackend::new(Default::default()).unwrap();
    let ruby = Environment { pool_size: 3, image: "fission/ruby-env".into(), ..environment("ruby") };
    backend.set_environment(Arc::new(ruby.clone()));
    assert!(backend.0.pools.lock().is_empty());
    let reason = load_error(backend.start(config(TIMEOUT), literal(ruby, ""), Default::default()).await);
    assert!(reason.starts_with("environment default/ruby (fission/ruby-env) cannot run locally"), "{reason}");
    assert!(reason.ends_with("--runtime ruby=COMMAND"), "{reason}");
}

#[tokio::test]
async fn a_package_that_cannot_be_fetched_costs_no_worker() {
    let fixture = Fixture::new(RUNTIME, 1);
    let pooled = fixture.until_alive(1).await;
    let code = Code { archive: Archive::File(fixture.note("absent.zip")), ..fixture.code("") };
    assert!(load_error(fixture.backend.start(config(TIMEOUT), code, Default::default()).await).contains("absent.zip"));
    assert_eq!(fixture.spawned(), pooled);
    assert!(is_alive(pooled[0]));
}

#[tokio::test]
async fn a_function_that_fails_to_load_is_explained_and_its_worker_removed() {
    let fixture = Fixture::new(RUNTIME, 0);
    assert!(load_error(fixture.start("import no_such_module").await).contains("No module named 'no_such_module'"));
    assert_eq!(
        load_error(fixture.start("print('farewell', flush=True); os._exit(4)").await),
        "the runtime ended (exit status: 4) while loading the function; its last output:\nfarewell"
    );
    assert_eq!(fixture.spawned().len(), 2);
    fixture.until_alive(0).await;
}

#[tokio::test]
async fn a_runtime_that_exits_at_start_has_its_last_output_in_the_error() {
    let fixture = Fixture::new("echo one; echo two >&2; exit 3", 1);
    assert_eq!(
        load_error(fixture.start("").await),
        "the runtime ended (exit status: 3) before it listened; its last output:\none\ntwo"
    );
}

#[tokio::test]
async fn a_start_ends_at_its_time_limit() {
    let fixture = Fixture::new("exec sleep 600", 0);
    let started = fixture.backend.start(config(Duration::from_secs(1)), fixture.code(""), Default::default()).await;
    let expected = StartError::NoPod("no runtime of environment default/test listened within 1s".into());
    assert_eq!(started.err(), Some(expected));

    let fixture = Fixture::new(RUNTIME, 1);
    let pooled = fixture.until_alive(1).await;
    let started = fixture
        .backend
        .start(config(Duration::from_secs(3)), fixture.code("import time; time.sleep(600)"), Default::default())
        .await;
    assert_eq!(load_error(started), "the function did not load within 3s");
    until("the spoiled worker is dead", || !is_alive(pooled[0])).await;
}

#[tokio::test]
async fn a_dropped_start_removes_the_worker_that_it_spoiled() {
    let fixture = Fixture::new(RUNTIME, 0);
    let start =
        tokio::spawn(fixture.start("Path(os.environ['NOTES'], 'loading').touch(); import time; time.sleep(600)"));
    until("the function is loading", || fixture.note("loading").exists()).await;
    start.abort();
    fixture.until_alive(0).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_program_on_the_port_is_never_loaded_into() {
    let slow_once = r#"[ -e "$NOTES/port" ] || { echo $PORT > "$NOTES/port"; exec sleep 600; }"#;
    let fixture = Fixture::new(&format!("{slow_once}; {RUNTIME}"), 0);
    let start = tokio::spawn(fixture.start(ANSWERS_PID));
    let port = || fs::read_to_string(fixture.note("port")).ok()?.trim().parse::<u16>().ok();
    until("the first worker has its port", || port().is_some()).await;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port().unwrap())).await.unwrap();
    let other_program = Server::on(listener, 200, "".into());

    let pod = start.await.unwrap().unwrap();
    assert_eq!(call(&pod).await, fixture.spawned()[0].to_string());
    assert_eq!(other_program.requests().len(), 0);
}

#[tokio::test]
async fn a_runtime_that_finds_its_port_taken_gets_another() {
    let fixture = Fixture::new(r#"echo $PORT >> "$NOTES/ports"; echo 'bind: Address already in use'; exit 1"#, 0);
    assert!(load_error(fixture.start("").await).starts_with("5 values of PORT were tried"));
    let ports = fs::read_to_string(fixture.note("ports")).unwrap();
    assert_eq!(ports.lines().collect::<std::collections::HashSet<_>>().len(), 5);
}
