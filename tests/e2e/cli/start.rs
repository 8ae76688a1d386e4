//! Starting from nothing: `tapline run FILE`, `tapline init` and `tapline new`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::harness::{CommandOutput, Service, run_to_end, tapline, until};

async fn run_in(folder: &Path, words: &str) -> CommandOutput {
    run_to_end(tapline().args(words.split(' ')).current_dir(folder)).await
}

async fn succeed_in(folder: &Path, words: &str) -> CommandOutput {
    let output = run_in(folder, words).await;
    assert_eq!(output.code, Some(0), "{words}: {output}");
    output
}

/// Every file and folder below `folder`, with the text of each file.
fn contents(folder: &Path) -> BTreeMap<PathBuf, String> {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().skip(1).map(Result::unwrap);
    let read = |path: &Path| (path.strip_prefix(folder).unwrap().into(), fs::read_to_string(path).unwrap_or_default());
    entries.map(|entry| read(entry.path())).collect()
}

async fn until_answer(service: &Service, expected: &str) {
    until(&format!("the answer {expected:?}"), async || service.get("/").await.text().trim() == expected).await;
}

/// Serves a file whose answer is WORD, and saves it with another.
async fn serve_and_save(name: &str, code: &str) {
    let folder = tempfile::tempdir().unwrap();
    let save = |word| fs::write(folder.path().join(name), code.replace("WORD", word)).unwrap();
    save("first");
    let service = Service::start(tapline().args(["run", name]).current_dir(&folder)).await;
    if name.ends_with(".go") {
        service.until_built().await;
    }
    for method in ["GET", "POST", "DELETE"] {
        assert_eq!(service.request(method, "/").await.ok().trim(), "first", "{method} {name}");
    }
    save("second");
    until_answer(&service, "second").await;
    assert_eq!(Vec::from_iter(contents(folder.path()).into_keys()), [Path::new(name)]);
}

#[tokio::test]
async fn one_python_or_shell_file_is_served_and_reloaded() {
    // The name is that of a standard module.
    serve_and_save("json.py", "def main():\n    return 'WORD'\n").await;
    serve_and_save("My script.v2.sh", "#!/bin/sh\necho WORD\n").await;
}

#[tokio::test]
#[ignore = "needs node and php"]
async fn one_node_or_php_file_is_served_and_reloaded() {
    tokio::join!(
        serve_and_save("one.v2.js", "module.exports = async () => ({ status: 200, body: 'WORD' });"),
        serve_and_save("one.mjs", "export default async () => ({ status: 200, body: 'WORD' });"),
        serve_and_save("one.php", "<?php echo 'WORD';"),
        serve_and_save("two.php", "<?php\nfunction handler($c) { $c['response']->getBody()->write('WORD'); }"),
    );
}

#[tokio::test]
#[ignore = "needs Go"]
async fn one_go_file_and_a_new_go_function_are_served() {
    let code = "package main\nimport \"net/http\"\n\
                func Handler(w http.ResponseWriter, r *http.Request) { w.Write([]byte(\"WORD\")) }\n";
    // The comment keeps an earlier run's build from being found in the cache.
    serve_and_save("one.go", &format!("{code}// {}\n", fastrand::u64(..))).await;
    serve_new(&["go"]).await;
}

#[tokio::test]
async fn a_file_brings_the_modules_that_it_imports_even_if_they_come_later() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name, text| fs::write(folder.path().join(name), text).unwrap();
    save("hello.py", "def main():\n    return 'alone'\n");
    let service = Service::start(tapline().arg("run").arg(folder.path().join("hello.py"))).await;
    until_answer(&service, "alone").await;

    save("hello.py", "from lib.words import WORD\ndef main():\n    return WORD\n");
    service.until_status("/", 500).await;
    fs::create_dir(folder.path().join("lib")).unwrap();
    save("lib/words.py", "WORD = 'first'");
    until_answer(&service, "first").await;
    save("lib/words.py", "WORD = 'second'");
    until_answer(&service, "second").await;
    assert_eq!(contents(folder.path()).len(), 3);
    let report = succeed_in(folder.path(), "check hello.py").await;
    assert_eq!(report.stdout, "1 function, 1 trigger, 0 errors, 0 warnings\n");
}

#[tokio::test]
async fn init_makes_a_project_once_and_gives_each_its_own_uid() {
    let folder = tempfile::tempdir().unwrap();
    let config = |project: &str| -> serde_json::Value {
        let text = fs::read_to_string(folder.path().join(project).join("specs/fission-deployment-config.yaml"));
        serde_saphyr::from_str(&text.unwrap()).unwrap()
    };
    succeed_in(folder.path(), "init new/My_Shop").await;
    fs::create_dir_all(folder.path().join("2024/specs")).unwrap();
    succeed_in(&folder.path().join("2024"), "init").await;
    assert_eq!(config("new/My_Shop")["name"], "my-shop");
    assert_eq!(config("2024")["name"], "2024");
    assert_ne!(config("new/My_Shop")["uid"], config("2024")["uid"]);

    let specs = folder.path().join("2024/specs");
    fs::rename(specs.join("fission-deployment-config.yaml"), specs.join("renamed.yaml")).unwrap();
    let before = contents(folder.path());
    for words in ["init new/My_Shop", "init new/My_Shop/specs", "init 2024"] {
        let again = run_in(folder.path(), words).await;
        assert!(again.code == Some(1) && again.mentions("a project already"), "{again}");
    }
    assert_eq!(contents(folder.path()), before);
}

#[tokio::test]
async fn new_functions_are_served_and_share_their_environment() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path();
    succeed_in(project, "new orders --language python --route /orders/{id:[0-9]+} --method get,DELETE").await;
    let service = Service::start(tapline().arg("run").arg(project)).await;
    assert_eq!(service.request("DELETE", "/orders/7").await.ok(), "Hello from orders!\n");
    assert_eq!(service.post("/orders/7").await.status, 405);
    // The CLI of Fission v1.22 refuses a Package without this.
    assert!(fs::read_to_string(project.join("specs/orders.yaml")).unwrap().contains("status: {buildstatus: pending}"));

    // YAML would read these names as a boolean and a number.
    let second = succeed_in(project, "new no --language python").await;
    assert!(second.stdout.starts_with("Created no/main.py\nCreated specs/no.yaml\nServe GET /no"), "{second}");
    succeed_in(project, "new 1e3 --language shell").await;
    for name in ["no", "1e3"] {
        service.until_status(&format!("/{name}"), 200).await;
        assert_eq!(service.get(&format!("/{name}")).await.ok(), format!("Hello from {name}!\n"));
    }
    assert_eq!(succeed_in(project, "check").await.stdout, "3 functions, 3 triggers, 0 errors, 0 warnings\n");
}

#[tokio::test]
#[ignore = "needs node and php"]
async fn new_node_and_php_functions_are_served() {
    serve_new(&["node", "php"]).await;
}

async fn serve_new(languages: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    for language in languages {
        succeed_in(folder.path(), &format!("new {language} --language {language}")).await;
    }
    let service = Service::start(tapline().arg("run").arg(folder.path())).await;
    for language in languages {
        assert_eq!(service.get(&format!("/{language}")).await.ok(), format!("Hello from {language}!\n"));
    }
}

#[tokio::test]
async fn a_function_that_cannot_be_added_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path();
    succeed_in(project, "new orders --language python").await;
    fs::rename(project.join("specs/orders.yaml"), project.join("specs/taken.yaml")).unwrap();
    fs::create_dir(project.join("mine")).unwrap();
    fs::write(project.join("mine/package.json"), "{}").unwrap();
    fs::write(project.join("plain"), "").unwrap();
    // Here the code is written, and must be removed again when the specs cannot be.
    fs::create_dir(project.join("blocked")).unwrap();
    fs::write(project.join("blocked/specs"), "").unwrap();
    let before = contents(project);
    for (words, reason) in [
        ("orders --route /other", "Function default/orders at "),
        ("other --route /orders", "HTTPTrigger default/orders at "),
        ("taken", "taken.yaml exists already"),
        ("mine", "package.json exists already"),
        ("plain", "cannot create"),
        ("other --dir blocked", "cannot create"),
        ("other --dir orders", "inside the project"),
        ("specs", "the spec folder"),
        ("../other", "lower-case letters"),
        ("other --route /{id", "--route"),
        ("other --route /", "reserves"),
        ("other --method FETCH", "--method"),
    ] {
        let output = run_in(project, &format!("new --language node {words}")).await;
        assert!(output.code != Some(0) && output.mentions(reason), "{words}: {output}");
        assert_eq!(contents(project), before, "{words}");
    }
}
