//! Builds with real commands. The tests of pip, npm and Go themselves are end-to-end tests.

use std::sync::Arc;

use super::*;

/// Stands where `pip install --target` would, and leaves what it leaves. It counts its runs in `$RUNS`.
const INSTALL: &str = r#"#!/bin/sh
printf x >> "$RUNS"
mkdir lib lib-1.dist-info
cat pins.txt > lib/__init__.py
echo 'lib/__init__.py,,
lib-1.dist-info/RECORD,,' > lib-1.dist-info/RECORD
"#;
const COPY: &str = "cp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"\n";

struct Project {
    root: TempDir,
}

impl Project {
    fn new(script: &str) -> Self {
        let project = Self { root: tempfile::tempdir().unwrap() };
        ["code", "cache"].iter().for_each(|folder| fs::create_dir(project.root.path().join(folder)).unwrap());
        for (name, text) in [("build.sh", script), ("main.py", "one"), ("pins.txt", "lib 1")] {
            project.write(name, text);
        }
        project
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.root.path().join("code").join(name), text).unwrap();
    }

    /// Uses a new builder each time, as a new process would.
    async fn build(&self, command: &str) -> Result<Artifact, BuildError> {
        let root = self.root.path();
        let request = Request {
            package: Key::new("default", "p").unwrap(),
            language: Some(Language::Python),
            source: Files::list(&root.join("code")).unwrap().archive(),
            command: command.into(),
            variables: [("RUNS".into(), root.join("runs").display().to_string())].into(),
        };
        Builder { store: Some(Store(root.join("cache"))), ..Builder::new(None) }.build(&request).await
    }

    fn runs(&self) -> usize {
        fs::read(self.root.path().join("runs")).unwrap_or_default().len()
    }
}

fn read(artifact: &Artifact, name: &str) -> String {
    let Archive::Tree(files) = artifact.archive().unwrap() else { panic!("the artifact is one file") };
    fs::read_to_string(&files[Path::new(name)]).unwrap()
}

#[tokio::test]
async fn installed_dependencies_are_used_again_until_a_file_that_the_command_reads_changes() {
    let project = Project::new(&format!("{INSTALL}# main.py is not read\n{COPY}"));
    let first = project.build("./build.sh").await.unwrap();
    project.write("main.py", "two");
    project.write("page.html", "new");
    let second = project.build("./build.sh").await.unwrap();
    assert_eq!(project.runs(), 1);
    assert_eq!(["main.py", "page.html", "lib/__init__.py"].map(|name| read(&second, name)), ["two", "new", "lib 1"]);
    assert_eq!(read(&first, "main.py"), "one");

    project.write("pins.txt", "lib 2");
    assert_eq!(read(&project.build("./build.sh").await.unwrap(), "lib/__init__.py"), "lib 2");
    assert_eq!(fs::read_dir(project.root.path().join("code")).unwrap().count(), 4, "the source was written to");
}

#[tokio::test]
async fn a_build_that_does_more_than_install_runs_again_after_any_change() {
    for more in [
        "cat *.py > bundle",
        "for f in *.py; do echo >> $f; done",
        "rm *.py",
        "echo main.p'y,,' >> lib-1.dist-info/RECORD",
    ] {
        let project = Project::new(&format!("{INSTALL}{more}\n{COPY}"));
        project.build("./build.sh").await.unwrap();
        project.build("./build.sh").await.unwrap();
        assert_eq!(project.runs(), 1, "{more}");
        project.write("main.py", "two");
        project.build("./build.sh").await.unwrap();
        assert_eq!(project.runs(), 2, "{more}");
    }
}

#[tokio::test]
async fn a_script_that_hides_a_failed_installation_is_not_cached() {
    let project = Project::new(&format!("#!/bin/sh\nprintf x >> \"$RUNS\"\necho 'ERROR: no network'\n{COPY}"));
    project.build("./build.sh").await.unwrap();
    assert_eq!(read(&project.build("./build.sh").await.unwrap(), "main.py"), "one");
    assert_eq!(project.runs(), 2);
}

#[tokio::test]
async fn a_script_saved_on_windows_runs() {
    let project = Project::new(&format!("\u{feff}{INSTALL}{COPY}").replace('\n', "\r\n"));
    assert_eq!(read(&project.build("./build.sh").await.unwrap(), "lib/__init__.py"), "lib 1");
}

#[tokio::test]
async fn each_failure_says_what_happened_and_leaves_nothing_in_the_cache() {
    let project = Project::new("#!/bin/sh\necho out; echo err >&2; exit $1\n");
    for (command, expected) in [
        ("./build.sh 3", "the build failed (exit status: 3); its log:\nout\nerr"),
        ("./build.sh 0", "the build put nothing at $DEPLOY_PKG; its log:\nout\nerr"),
        ("./absent.sh", "cannot run the build command ./absent.sh: No such file"),
        ("make && make install", "the build command is not run by a shell"),
    ] {
        let error = project.build(command).await.err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!(fs::read_dir(project.root.path().join("cache")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_source_without_requirements_is_used_in_place() {
    let project = Project::new("");
    project.write("requirements.txt", "# none yet\n\n");
    let in_place = Files::list(&project.root.path().join("code")).unwrap().0;
    for command in ["", "build", "/usr/local/bin/build"] {
        assert_eq!(project.build(command).await.unwrap().code(), Archive::Tree(Arc::clone(&in_place)));
    }
}
