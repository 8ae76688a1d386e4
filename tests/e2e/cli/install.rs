//! `cargo install` alone gives a working Tapline.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::harness::{Service, repository, run_ok, run_to_end_within, tapline_at};

const BUILD_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The folder is kept between runs, so that dependencies are built once.
fn build_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("install")
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = build_folder().join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Copies the dependencies that were built for the tests, which saves minutes. Tapline itself is left out.
async fn reuse_dependencies() {
    let target = build_folder().join("target/debug");
    if !target.exists() {
        fs::create_dir_all(&target).unwrap();
        let copy =
            r#"tar -c --format=posix --exclude='*tapline*' --exclude='e2e-*' deps build .fingerprint | tar -xC "$0""#;
        let built = Path::new(env!("CARGO_BIN_EXE_tapline")).with_file_name("");
        run_ok(Command::new("sh").args(["-c", copy]).arg(target).current_dir(built)).await;
    }
}

/// Its target folder is not the tests' own, where it would replace the binary under test. It runs at the lowest
/// priority, so that the compiler starves no test that has a time limit.
async fn cargo(arguments: &[&str]) {
    let mut cargo = Command::new("nice");
    cargo
        .args(["-n", "19", env!("CARGO")])
        .args(arguments)
        .arg("--locked")
        .current_dir(repository())
        .env("CARGO_TARGET_DIR", build_folder().join("target"));
    let output = run_to_end_within(BUILD_LIMIT, &mut cargo).await;
    assert_eq!(output.code, Some(0), "{output}");
}

async fn install(source: &[&str], home: &Path) {
    let without_debug_info = "--config=profile.dev.package.tapline.debug=false";
    cargo(&[&["install", "--debug", without_debug_info, "--root", home.to_str().unwrap()], source].concat()).await;
}

async fn copy_example(sources: &Path, home: &Path) {
    run_ok(Command::new("cp").arg("-R").arg(sources.join("examples/hello")).arg(home)).await;
}

async fn assert_runs_the_example(home: &Path) {
    let hello = Service::start(tapline_at(home.join("bin/tapline")).current_dir(home).args(["run", "hello"])).await;
    assert_eq!(hello.get("/python").await.ok(), "Hello from Python!\n");
    assert_eq!(hello.get("/shell").await.ok(), "Hello from the shell!\n");
}

async fn from_the_package() {
    let home = tempfile::tempdir().unwrap();
    let unpacked = empty_folder("unpacked");
    cargo(&["package", "--no-verify", "--allow-dirty"]).await;
    let package = build_folder().join(concat!("target/package/tapline-", env!("CARGO_PKG_VERSION"), ".crate"));
    // Without -m every file has the same old date, and cargo would take an earlier build for current.
    run_ok(Command::new("tar").arg("-xmzf").arg(package).arg("--strip-components=1").current_dir(&unpacked)).await;
    install(&["--path", unpacked.to_str().unwrap()], home.path()).await;
    copy_example(&unpacked, home.path()).await;
    fs::remove_dir_all(unpacked).unwrap();
    assert_runs_the_example(home.path()).await;
}

/// The repository is made from the working tree, so it has uncommitted work and needs no history.
async fn from_a_git_url() {
    let home = tempfile::tempdir().unwrap();
    let origin = empty_folder("origin.git");
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    for arguments in [&["init"][..], &["add", "--all"], &["commit", "--message=Snapshot"]] {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_DIR", &origin).env("GIT_WORK_TREE", repository());
        run_ok(git.env_remove("GIT_INDEX_FILE").current_dir(repository()).args(identity).args(arguments)).await;
    }
    install(&["--git", &format!("file://{}", origin.display()), "tapline"], home.path()).await;
    copy_example(repository(), home.path()).await;
    assert_runs_the_example(home.path()).await;
}

/// One test, since two installs at once would each copy whichever binary was built last.
#[tokio::test]
#[ignore = "needs cargo install, git and some minutes"]
async fn from_the_package_and_from_a_git_url() {
    reuse_dependencies().await;
    from_the_package().await;
    from_a_git_url().await;
}
