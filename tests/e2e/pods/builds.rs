//! Sources that `tapline run` builds, and the variables that it gives a function.

use std::fs;

use serde_json::json;

use crate::harness::{Fixture, Function, Service, run_to_end, tapline, until};

pub const PATH: &str = "/fission-function/f";

/// A project with the function `f`, whose source is the folder `f`.
pub fn project(environment: &str, entry_point: &str, command: &str, files: &[(&str, &str)]) -> Fixture {
    let fixture = Fixture::new();
    fs::create_dir(fixture.specs.project().join("f")).unwrap();
    files.iter().for_each(|(name, text)| fixture.specs.write(&format!("f/{name}"), text));
    let function = Function::new("f").environment(environment).with("package.functionName", entry_point);
    let mut package = function.package_object();
    package["spec"] = json!({"source": {"url": "archive://f"}, "buildcmd": command});
    let upload = json!({"kind": "ArchiveUploadSpec", "name": "f", "include": ["f/*"]});
    fixture.specs.write_objects("f", &[function.environment_object(), upload, package, function.function_object()]);
    fixture
}

async fn until_answered(tapline: &Service, text: &str) {
    until(&format!("the answer {text:?}"), async || tapline.get(PATH).await.ok() == text).await;
}

fn builds(tapline: &Service) -> usize {
    tapline.process.log().matches("building Package").count()
}

/// Makes the source differ from that of earlier runs, whose builds are in the cache.
fn unique(comment: &str) -> String {
    format!("{comment} {}\n", fastrand::u64(..))
}

#[tokio::test]
async fn a_failed_build_shows_its_log_and_the_last_good_version_keeps_serving() {
    let script =
        "#!/bin/sh\nset -e\ngrep -q echo f.sh || { echo 'f.sh says nothing'; exit 1; }\ncp -r . \"$DEPLOY_PKG\"\n";
    let fixture = project("binary", "f.sh", "./make.sh", &[("make.sh", script), ("f.sh", "true")]);
    let mut tapline = fixture.run(&[]).await;
    let reply = tapline.get(PATH).await;
    assert!(reply.status == 500 && reply.text().contains("f.sh says nothing"), "{reply:?}");

    fixture.specs.write("f/f.sh", "echo one");
    until("the first good build", async || tapline.get(PATH).await.text() == "one\n").await;
    fixture.specs.write("f/f.sh", "false");
    tapline.process.until_logged("Function default/f: its last good version keeps serving").await;
    // A new pod gets the last good files too, and not those that are now on disk.
    let client = tapline.client().await;
    let pod = client.pods(&Default::default()).await.unwrap().remove(0);
    client.drain(&pod.pod.unwrap()).await.unwrap();
    tapline.until_function("f", "no pod", |function| function.pods == 0).await;
    assert_eq!(tapline.get(PATH).await.ok(), "one\n");

    fixture.specs.write("f/f.sh", "echo two");
    until_answered(&tapline, "two\n").await;
    assert_eq!(fs::read_dir(fixture.specs.project().join("f")).unwrap().count(), 2);
}

#[tokio::test]
async fn a_save_of_the_code_does_not_restart_an_installation() {
    let script = "#!/bin/sh\nuntil [ -e \"$GATE\" ]; do sleep 0.02; done\nmkdir x.dist-info\n\
                  echo x.dist-info/RECORD > x.dist-info/RECORD\ncp -r . \"$DEPLOY_PKG\"\n";
    let code = |text| format!("def main():\n    return '{text}'\n");
    let script = format!("{script}{}", unique("#"));
    let fixture = project("python", "main.main", "./make.sh", &[("main.py", &code("one")), ("make.sh", &script)]);
    let gate = fixture.specs.project().join("gate");
    let mut tapline = fixture.start(fixture.run_command().env("GATE", &gate)).await;
    tapline.process.until_logged("building Package").await;
    fixture.specs.write("f/main.py", &code("two"));
    // This is read after the save, so the save has arrived when it is served.
    tapline.until_status(&fixture.specs.apply(&Function::new("later")), 200).await;
    fs::write(gate, "").unwrap();
    until_answered(&tapline, "two").await;
    assert_eq!(builds(&tapline), 1);
}

#[tokio::test]
#[ignore = "needs pip and a package index"]
async fn python_requirements_are_installed_once() {
    let code = |text| format!("import inflection\ndef main():\n    return inflection.pluralize('{text}')\n");
    let requirements = format!("\u{feff}inflection==0.5.1\r\n{}", unique("#"));
    let fixture = project("python", "main.main", "", &[("main.py", &code("cat")), ("requirements.txt", &requirements)]);
    let mut tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get(PATH).await.ok(), "cats");
    fixture.specs.write("f/main.py", &code("mouse"));
    until_answered(&tapline, "mice").await;
    assert_eq!(builds(&tapline), 1);

    fixture.specs.write("f/requirements.txt", "inflection===no-such-version\n");
    tapline.process.until_logged("No matching distribution found").await;
    assert_eq!(tapline.get(PATH).await.ok(), "mice");
}

#[tokio::test]
#[ignore = "needs npm and a package registry"]
async fn node_dependencies_are_installed_once() {
    let code = |text| {
        format!("import ms from 'ms';\nexport default async () => ({{status: 200, body: `${{ms('{text}')}}`}});")
    };
    let manifest =
        json!({"type": "module", "main": "index.js", "description": unique(""), "dependencies": {"ms": "2.1.3"}});
    let fixture = project("node", "index", "", &[("index.js", &code("1s")), ("package.json", &manifest.to_string())]);
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get(PATH).await.ok(), "1000");
    fixture.specs.write("f/index.js", &code("1m"));
    until_answered(&tapline, "60000").await;
    assert_eq!(builds(&tapline), 1);
    assert!(!fixture.specs.project().join("f/node_modules").exists());
}

#[tokio::test]
#[ignore = "needs Go and a module proxy"]
async fn go_is_compiled_and_its_errors_name_the_authors_file() {
    let code = |statement: &str| {
        format!(
            "package main\nimport (\"net/http\"; \"github.com/google/uuid\")\nvar zero = uuid.Nil.String()\n\
             func Handler(w http.ResponseWriter, r *http.Request) {{\nif r.Method == \"POST\" {{ panic(zero) }}\n{statement}\n}}\n"
        )
    };
    let module = "module example.test/f\ngo 1.19\nrequire github.com/google/uuid v1.6.0\n";
    let module = format!("{module}{}", unique("//"));
    let fixture = project("go", "Handler", "", &[("f.go", &code("w.Write([]byte(zero[:8]))")), ("go.mod", &module)]);
    let file = fixture.specs.project().canonicalize().unwrap().join("f/f.go").display().to_string();
    let mut tapline = fixture.run(&[]).await;
    tapline.until_built().await;
    assert_eq!(tapline.get(PATH).await.ok(), "00000000");
    let reply = tapline.post(PATH).await;
    assert!(reply.status == 500 && reply.text().contains(&format!("{file}:5")), "{reply:?}");

    fixture.specs.write("f/f.go", &code("undeclared()"));
    tapline.process.until_logged(&format!("{}:6:1: undefined: undeclared", regex::escape(&file))).await;
    assert_eq!(tapline.get(PATH).await.ok(), "00000000");
}

#[tokio::test]
async fn check_builds_nothing_and_names_a_source_that_is_missing() {
    let fixture = project("binary", "f.sh", "./make.sh", &[("f.sh", "")]);
    let marker = fixture.specs.project().join("ran");
    fixture.specs.write("f/make.sh", &format!("#!/bin/sh\ntouch '{}'\n", marker.display()));
    let mut package = Function::new("built").package_object();
    package["spec"]["source"] = json!({"url": "archive://gone"});
    let upload = json!({"kind": "ArchiveUploadSpec", "name": "gone", "include": ["gone.zip"]});
    fixture.specs.write_objects("built", &[package, upload]);
    let output = run_to_end(tapline().arg("check").arg(fixture.specs.project())).await;
    assert!(output.mentions("Package default/built: spec.source names ArchiveUploadSpec gone"), "{output}");
    assert!(output.mentions("gone.zip does not exist") && !marker.exists(), "{output}");
}

#[tokio::test]
async fn a_function_reads_dotenv_and_calls_another_through_the_router() {
    let code = "import os, urllib.request\ndef main():\n    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))\n    \
                return opener.open(os.environ['FISSION_ROUTER_URL'] + '/fission-function/other').read()\n";
    let fixture = project("python", "main.main", "", &[("main.py", code)]);
    let other = "import os\ndef main():\n    return os.environ['GREETING'] + os.environ['SHELL_WINS']\n";
    fixture.specs.apply(&Function::new("other").namespace("default").environment("py").source(other));
    fixture.specs.write(".env", "\u{feff}export GREETING='good day'\r\nTOKEN hunter2\r\nSHELL_WINS=no\r\n");
    let mut tapline = fixture.start(fixture.run_command().env("SHELL_WINS", "!")).await;
    assert_eq!(tapline.get(PATH).await.ok(), "good day!");
    tapline.process.until_logged(r"\.env:2: skipped: expected NAME=value").await;
    assert!(!tapline.process.log().contains("hunter2"));

    fixture.specs.write(".env", "GREETING=hello\n");
    until_answered(&tapline, "hello!").await;
}
