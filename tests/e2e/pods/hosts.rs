//! The built-in language hosts. Those of their tests that need no Tapline around them are in `tests/hosts/`.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::harness::{Function, Service, SpecFolder, python, repository, run_ok, tapline};

const PATH: &str = "/fission-function/f";

async fn assert_suite_passes(file: &str) {
    let report = run_ok(Command::new(python()).arg("-B").arg(repository().join("tests/hosts").join(file))).await;
    // Before Python 3.12, a file without tests passes too.
    assert!(report.stderr.contains("\nRan ") && !report.stderr.contains("\nRan 0 "), "{report}");
}

#[tokio::test]
async fn python_on_the_standard_library() {
    assert_suite_passes("test_python.py").await;
}

#[tokio::test]
#[ignore = "needs Flask"]
async fn python_with_flask() {
    assert_suite_passes("test_flask.py").await;
}

#[tokio::test]
#[ignore = "needs pip and its index"]
async fn python_installs_its_libraries() {
    assert_suite_passes("test_libraries.py").await;
}

#[tokio::test]
#[ignore = "needs pip and its index, and Python's websockets"]
async fn python_with_gevent() {
    assert_suite_passes("test_gevent.py").await;
}

#[tokio::test]
#[ignore = "needs pip and its index"]
async fn fastapi() {
    assert_suite_passes("test_fastapi.py").await;
}

#[tokio::test]
#[ignore = "needs node, and npm and its registry"]
async fn node() {
    assert_suite_passes("test_node.py").await;
}

#[tokio::test]
#[ignore = "needs php"]
async fn php() {
    assert_suite_passes("test_php.py").await;
}

/// A project whose function `f` is deployed from these files.
fn project(environment: &str, entry_point: &str, files: &[(&str, &str)]) -> SpecFolder {
    let folder = SpecFolder::new();
    let function = Function::new("f").environment(environment).with("package.functionName", entry_point);
    let names: Vec<_> = files.iter().map(|(name, _)| name).collect();
    let upload = json!({"kind": "ArchiveUploadSpec", "name": "f", "include": names});
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "url", "url": "archive://f"});
    folder.write_objects("environment", &[function.environment_object()]);
    folder.write_objects("f", &[upload, package, function.function_object()]);
    for (name, text) in files {
        folder.write(name, text);
    }
    folder
}

fn run_command(folder: &SpecFolder) -> Command {
    let mut command = tapline();
    command.arg("run").arg(folder.project());
    command
}

/// Checks that a call fails, and that both its answer and the log name `place` in the project.
async fn assert_fails_at(folder: &SpecFolder, place: &str) {
    let mut tapline = Service::start(&mut run_command(folder)).await;
    let reply = tapline.get(PATH).await;
    let place = folder.project().canonicalize().unwrap().join(place).display().to_string();
    assert_eq!(reply.status, 500);
    assert!(reply.text().replace("\\\"", "\"").contains(&place), "{}", reply.text());
    assert!(!reply.text().contains("deployarchive"), "{}", reply.text());
    tapline.process.until_logged(&regex::escape(&place).replace('"', r#"\\?""#)).await;
}

#[tokio::test]
async fn python_tracebacks_name_the_authors_files() {
    let files = [("main.py", "from part import main"), ("part.py", "def main():\n    1 / 0")];
    assert_fails_at(&project("python", "", &files), "part.py\", line 2").await;
    assert_fails_at(&project("python", "", &[("alone.py", "\ndef main(:")]), "alone.py\", line 2").await;
}

#[tokio::test]
#[ignore = "needs node, and npm and its registry"]
async fn node_tracebacks_name_the_authors_files() {
    let files = [("f.js", "module.exports = require('./part');"), ("part.js", "\nmodule.exports = () => null.a;")];
    assert_fails_at(&project("node", "f", &files), "part.js:2").await;
    assert_fails_at(&project("node", "", &[("alone.js", "\nexport default (;")]), "alone.js:2").await;
}

#[tokio::test]
#[ignore = "needs php"]
async fn php_tracebacks_name_the_authors_files() {
    assert_fails_at(&project("php", "", &[("f.php", "<?php\nthrow new Exception('boom');")]), "f.php:2").await;
}

#[tokio::test]
async fn a_script_that_names_a_pods_path_finds_its_package() {
    let folder = project("binary", "f.sh", &[("f.sh", ". /userfunc/deployarchive/a.sh"), ("a.sh", "echo ok")]);
    let mut tapline = Service::start(&mut run_command(&folder)).await;
    assert_eq!(tapline.get(PATH).await.ok(), "ok\n");
    folder.write("f.sh", "no-such-program");
    tapline.until_status(PATH, 500).await;
    tapline.process.until_logged(r"/project/f\.sh: ").await;
}

#[tokio::test]
#[ignore = "needs node, and npm and its registry"]
async fn a_deployment_uses_the_projects_node_modules() {
    let source = "module.exports = () => ({ status: 200, body: require('word') });";
    let folder = project("node", "f", &[("f.js", source), ("package.json", "{}")]);
    fs::create_dir(folder.project().join("node_modules")).unwrap();
    folder.write("node_modules/word.js", "module.exports = 'ok';");
    assert_eq!(Service::start(&mut run_command(&folder)).await.get(PATH).await.ok(), "ok");
}

#[tokio::test]
#[ignore = "needs node, and npm and its registry"]
async fn express_is_installed_once_with_progress_and_then_needs_no_network() {
    let folder = project("node", "", &[("f.js", "module.exports = () => ({ status: 200, body: 'ok' });")]);
    let cache = tempfile::tempdir().unwrap();
    for (offline, installations) in [("false", 1), ("true", 0)] {
        let mut command = run_command(&folder);
        command.env("TAPLINE_CACHE_DIR", cache.path()).env("npm_config_offline", offline);
        let tapline = Service::start(&mut command).await;
        assert_eq!(tapline.get(PATH).await.ok(), "ok");
        assert_eq!(tapline.process.log().matches("Installing express into").count(), installations);
    }
}

#[tokio::test]
#[ignore = "needs pip and its index"]
async fn a_fastapi_image_gets_the_fastapi_host() {
    let folder = project("python-fastapi", "", &[("f.py", "async def main(request): return [request.url.path]")]);
    assert_eq!(Service::start(&mut run_command(&folder)).await.get(PATH).await.json(), json!(["/"]));
}

#[tokio::test]
#[ignore = "needs pip and its index"]
async fn an_environment_that_asks_for_gevent_takes_websockets() {
    let folder = project("python", "", &[("f.py", "def main(ws, clients): ws.send('ok')")]);
    let mut environment = Function::new("f").environment("python").environment_object();
    environment["spec"]["runtime"]["container"] = json!({"env": [{"name": "WSGI_FRAMEWORK", "value": "GEVENT"}]});
    folder.write_objects("environment", &[environment]);
    let tapline = Service::start(&mut run_command(&folder)).await;
    let upgrade = tapline.get(PATH).header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(upgrade.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==").await.status, 101);
}

#[tokio::test]
async fn offline_the_caller_is_told_what_to_install_in_the_projects_own_python() {
    let folder = project("python-fastapi", "", &[("f.py", "def main(request): return []")]);
    let cache = tempfile::tempdir().unwrap();
    let is_empty = |folder: &Path| fs::read_dir(folder).unwrap().next().is_none();
    run_ok(Command::new(python()).args(["-m", "venv", "--without-pip"]).arg(folder.project().join(".venv"))).await;
    run_ok(tapline().arg("check").arg(folder.project()).env("TAPLINE_CACHE_DIR", cache.path())).await;
    assert!(is_empty(cache.path()));

    let offline =
        [("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", ""), ("PIP_CONFIG_FILE", "/dev/null"), ("UV_OFFLINE", "1")];
    let mut tapline = Service::start(run_command(&folder).env("TAPLINE_CACHE_DIR", cache.path()).envs(offline)).await;
    let reply = tapline.get(PATH).await;
    assert_eq!(reply.status, 500);
    let advice = regex::Regex::new(r"install it with: .*/\.venv/bin/python .*'fastapi<0.137' 'uvicorn<0.50'").unwrap();
    assert!(advice.is_match(&reply.text()), "{}", reply.text());
    tapline.process.until_logged("Installing fastapi into").await;
}

#[tokio::test]
async fn a_program_is_told_the_routers_url() {
    let folder = project("binary", "", &[("f.sh", "printf %s $FISSION_ROUTER_URL")]);
    let tapline = Service::start(&mut run_command(&folder)).await;
    assert_eq!(tapline.get(PATH).await.ok(), format!("http://{}", tapline.router_address()));
}
