//! Code that omits or swaps a part of a function's identity must not compile. The cases are in `tests/compile_fail/`.

use std::{env, fs, path::PathBuf, process::Command};

use serde_json::Value;

use crate::harness::{repository, run_to_end};

#[derive(Debug)]
struct Diagnostic {
    level: String,
    code: String,
    /// What the compiler says itself, without the source that it quotes.
    words: String,
}

/// Cargo leaves older builds of the library beside the current one.
fn newest_library() -> PathBuf {
    let folder = env::current_exe().unwrap().with_file_name("");
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let libraries = files.filter(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with("libtapline-") && name.ends_with(".rlib"))
    });
    libraries.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).expect("no libtapline rlib").path()
}

fn words(diagnostic: &Value) -> String {
    let list = |key: &str| diagnostic[key].as_array().into_iter().flatten();
    let labels = list("spans").map(|span| &span["label"]);
    let own = [&diagnostic["message"]].into_iter().chain(labels).filter_map(Value::as_str).map(str::to_owned);
    own.chain(list("children").map(words)).collect::<Vec<_>>().join("\n")
}

/// Returns whether the case builds, and the diagnostics that point at its source.
async fn compile(case: &str) -> (bool, Vec<Diagnostic>) {
    let library = newest_library();
    let out_dir = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json"])
        .arg(format!("--extern=tapline={}", library.display()))
        .arg(format!("-Ldependency={}", library.with_file_name("").display()))
        .arg(format!("--out-dir={}", out_dir.path().display()))
        .arg(repository().join(format!("tests/compile_fail/{case}.rs")));
    let output = run_to_end(&mut rustc).await;
    let all = output.stderr.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let placed = all.filter(|diagnostic| diagnostic["spans"][0].is_object()).map(|diagnostic| Diagnostic {
        level: diagnostic["level"].as_str().unwrap().to_owned(),
        code: diagnostic["code"]["code"].as_str().unwrap_or_default().to_owned(),
        words: words(&diagnostic),
    });
    (output.code == Some(0), placed.collect())
}

async fn assert_diagnostic(case: &str, level: &str, code: &str, names: &[&str]) {
    let (built, diagnostics) = compile(case).await;
    assert_eq!(built, level == "warning", "{diagnostics:#?}");
    let [only] = &diagnostics[..] else { panic!("expected one diagnostic: {diagnostics:#?}") };
    assert_eq!((only.level.as_str(), only.code.as_str()), (level, code), "{}", only.words);
    for name in names {
        assert!(only.words.contains(name), "{name} is not in: {}", only.words);
    }
}

#[tokio::test]
async fn a_complete_client_builds_without_a_warning() {
    let (built, diagnostics) = compile("complete").await;
    assert!(built && diagnostics.is_empty(), "{diagnostics:#?}");
}

#[tokio::test]
async fn the_generation_cannot_be_omitted() {
    assert_diagnostic("omitted_generation", "error", "E0061", &["Generation` is missing"]).await;
}

#[tokio::test]
async fn the_generation_cannot_be_a_bare_zero() {
    assert_diagnostic("zero_generation", "error", "E0308", &["expected `Generation`"]).await;
}

#[tokio::test]
async fn nothing_can_be_filled_from_a_default() {
    assert_diagnostic("default_generation", "error", "E0277", &["Generation: Default"]).await;
    assert_diagnostic("default_meta", "error", "E0277", &["FunctionMeta: Default"]).await;
}

#[tokio::test]
async fn fields_cannot_be_swapped() {
    assert_diagnostic("swapped_uid_and_version", "error", "E0308", &["Uid`", "ResourceVersion`"]).await;
    assert_diagnostic("swapped_namespace_and_name", "error", "E0308", &["Namespace`", "Name`"]).await;
}

#[tokio::test]
async fn the_wire_type_is_out_of_reach() {
    assert_diagnostic("wire_type", "error", "E0603", &["`wire` is private"]).await;
}

#[tokio::test]
async fn an_unused_lease_warns() {
    assert_diagnostic("unused_lease", "warning", "unused_must_use", &["Lease`", "gives its slot back"]).await;
}
