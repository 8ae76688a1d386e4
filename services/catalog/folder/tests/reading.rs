use std::path::Path;

use super::*;
use crate::catalog::{Archive, Language};

const HELLO: &str = "\
apiVersion: fission.io/v1
kind: Package
metadata:
  creationTimestamp: null
  name: hello
spec:
  deployment:
    checksum: {}
    literal: aGk=
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  concurrency: 7
  environment:
    name: python
    namespace: \"\"
  package:
    packageref:
      name: hello
  secrets: null
";

#[test]
fn the_hello_example_has_no_problems() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/hello");
    for dir in [example.join("specs"), example] {
        let report = SpecFolder::open(&dir, BTreeSet::new()).unwrap().check();
        assert_eq!(report.problems, []);
        assert!(report.triggers > 0 && !report.functions.is_empty());
        assert!(report.functions.iter().all(|function| function.code.is_ok()));
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved_or_typed() {
    let utf16 = format!("\u{FEFF}{HELLO}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        HELLO.to_owned(),
        format!("\u{FEFF}{HELLO}"),
        HELLO.replace('\n', "\r\n"),
        HELLO.replace("---\n", "---\n\u{FEFF}"),
        HELLO.trim_end().to_owned(),
        HELLO.replace("concurrency: 7", "concurrency: !!int 7"),
        format!("%YAML 1.1\n---\n# nothing\n---\n\n--- # first\n{HELLO}...\n---\nnull\n---"),
        HELLO.replace("---", "------"),
        HELLO.replace("spec:", "status: {new: [1]}\nspec:\n  colour: null"),
        HELLO.replace("kind: Function", "Kind: function").replace("name:", "Name:").replace("conc", "Conc"),
        HELLO.replace("  concurrency: 7", "  <<: {concurrency: 7}"),
        HELLO.replace("\n  name: hello\n", "\n  name: &name hello\n").replace("    name: hello", "    name: *name"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let project = Project::new();
        project.write("specs/hello.YML", &bytes);
        let report = project.check();
        assert_eq!(report.problems, [], "{}", String::from_utf8_lossy(&bytes));
        let [hello] = &report.functions[..] else { panic!("{report:?}") };
        assert_eq!(hello.config.limits.kind.pool_limits().concurrency.get(), 7);
        assert_eq!(hello.code.as_ref().unwrap().archive, Archive::Literal("hi".into()));
    }
}

#[test]
fn unquoted_data_stays_as_it_was_typed() {
    for typed in ["no", "007", "1_000", "1e999", "42", "true", "2026-01-02", "12:30", "0x1F", "+49", "True", "1.10"] {
        let project = Project::new();
        project.write("specs/f.yaml", inline_function("f", "secrets: [{name: s}]"));
        project.write("specs/s.yaml", secret("s", &format!("value: {typed}")));
        let report = project.check();
        assert_eq!(report.problems, [], "{typed}");
        assert_eq!(report.functions[0].code.as_ref().unwrap().secrets[0].set.entries["value"], typed);
    }
}

#[test]
fn an_error_has_the_file_and_the_line() {
    for (from, to, problem) in [
        ("concurrency: 7", "concurrency: lots", "16: Function default/hello: spec.concurrency must be a whole number"),
        ("      name: hello", "      name: a/b", "22: Function default/hello: spec.package.packageref.name must be"),
        ("secrets: null", "secrets:\n  - db", "23: Function default/hello: spec.secrets[0] must be a mapping"),
        ("metadata:\n  name", "metadata:\n  nome", "13: Function: metadata.name is required"),
        ("concurrency: 7", "concurrency: 7: 8", "16: invalid YAML"),
        ("  concurrency", "\tconcurrency", "16: invalid YAML"),
        ("secrets: null", "concurrency: 8", "23: invalid YAML"),
        ("kind: Function", "kind: Funtcion", "11: Funtcion default/hello: Fission has no such kind"),
        ("kind: Function\n", "", "11: the document has no kind"),
    ] {
        let project = Project::new();
        project.write("specs/hello.yaml", HELLO.replace(from, to).replace('\n', "\r\n"));
        project.assert_one_problem(&format!("Error specs/hello.yaml:{problem}"));
    }
}

#[test]
fn a_file_in_another_encoding_is_named_with_its_line() {
    let project = Project::new();
    project.write("specs/old.yaml", b"# menu\n# caf\xE9\n");
    project.assert_one_problem("Error specs/old.yaml:2: is not valid UTF-8");
    project.write("specs/old.yaml", b"\xFF\xFE#\0\n");
    project.assert_one_problem("Error specs/old.yaml: is not valid UTF-16");
}

#[test]
fn a_pasted_no_break_space_is_pointed_out() {
    let project = Project::new();
    project.write("specs/hello.yaml", HELLO.replace("kind: Function", "kind:\u{A0}Function"));
    project.assert_one_problem("Error specs/hello.yaml:");
    assert!(project.problems()[0].ends_with("(line 12 holds a no-break space)"));
}

#[test]
fn a_broken_secret_is_not_quoted() {
    let project = Project::new();
    project.write("specs/s.yaml", secret("s", "a: *hunter2"));
    project.assert_one_problem("Error specs/s.yaml:4: invalid YAML");
    assert!(!project.problems()[0].contains("hunter2"));
}

#[test]
fn an_invalid_schedule_is_an_error_and_nothing_to_call_is_a_warning() {
    let project = Project::new();
    let timer =
        |name, cron, reference| with_spec("TimeTrigger", name, &format!("cron: '{cron}', functionref: {reference}"));
    let documents = [
        inline_function("hello", ""),
        timer("fine", "@daily", "{name: hello}"),
        timer("never", "0 0 30 2 *", "{name: hello}"),
        timer("orphan", "@daily", "{name: gone}"),
        timer("unaliased", "@daily", "{name: hello, alias: live}"),
    ];
    project.write("specs/all.yaml", joined(&documents));
    let problems = project.problems();
    let expected = [
        ("Error", "never: spec.cron never fires, since none of its months has such a day"),
        ("Warning", "orphan: spec.functionref names Function default/gone, which does not exist"),
        ("Warning", "unaliased: spec.functionref names Function default/hello:live, which does not exist"),
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:?}");
    for (problem, (severity, end)) in problems.iter().zip(expected) {
        assert!(problem.starts_with(severity) && problem.ends_with(end), "{problem}");
    }
}

#[test]
fn what_cannot_run_locally_gets_one_warning_and_stops_nothing_else() {
    let project = Project::new();
    let in_ruby = |name| function(name, "").replace("python", "ruby");
    let documents = [
        with_spec("CanaryConfig", "slowly", "trigger: t"),
        environment("ruby", "runtime: {image: fission/ruby-env}"),
        with_spec("Function", "image", "InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}"),
        in_ruby("a"),
        in_ruby("b"),
        inline_function("hello", ""),
    ];
    project.write("specs/all.yaml", joined(&documents));
    assert_eq!(
        project.problems(),
        [
            "Warning specs/all.yaml:1: CanaryConfig default/slowly: skipped: this kind needs a cluster",
            "Warning specs/all.yaml:6: Environment default/ruby: cannot run locally: the image fission/ruby-env matches no \
             built-in host (Python, FastAPI, Node.js, Go, PHP, binary); name one in the annotation tapline.io/host, \
             or pass --runtime ruby=COMMAND to use a server of your own",
            "Warning specs/all.yaml:11: Function default/image: cannot run locally: \
             a container function needs a cluster",
        ]
    );
    let runs = Vec::from_iter(project.check().functions.iter().map(|function| function.code.is_ok()));
    assert_eq!(runs, [false, false, true, false]);
}

#[test]
fn an_undeclared_environment_is_inferred_with_one_warning() {
    let project = Project::new();
    let functions = joined(&[inline_function("a", ""), inline_function("b", "")]);
    project.write("specs/f.yaml", functions.replace("python", "nodejs"));
    project.assert_one_problem("Warning specs/f.yaml:6: Environment default/nodejs: is not declared, and is inferred");
    assert_eq!(Language::of(&project.check().functions[1].code.as_ref().unwrap().environment), Some(Language::Node));
}

#[test]
fn a_trigger_in_the_wrong_namespace_is_told_where_its_function_is() {
    let project = Project::new();
    project.write("specs/f.yaml", joined(&[trigger("shop/f", "/f"), inline_function("f", "")]));
    project.assert_one_problem(
        "Error specs/f.yaml:1: HTTPTrigger shop/f: is not served, since Function shop/f does not exist \
         (there is one of that name in namespace default)",
    );
}

#[test]
fn of_two_declarations_the_first_is_used() {
    let project = Project::new();
    project.write("specs/a.yaml", inline_function("f", "concurrency: 1"));
    project.write("specs/b.yaml", function("f", "concurrency: 2"));
    project
        .assert_one_problem("Error specs/b.yaml:1: Function default/f: is declared twice; the one at specs/a.yaml:6");
    assert_eq!(project.check().functions[0].config.limits.kind.pool_limits().concurrency.get(), 1);
}

#[test]
fn subfolders_are_read_but_not_ignored_or_hidden_files() {
    let project = Project::new();
    project.write("specs/deep/er/f.yaml", inline_function("f", ""));
    project.write("specs/.specignore", "drafts/\r\n*.old.yaml\r\n");
    for name in ["drafts/a.yaml", "a.old.yaml", ".#a.yaml", "a.yaml~", "README", "node_modules/a.yaml"] {
        project.write(&format!("specs/{name}"), "{ broken");
    }
    std::os::unix::fs::symlink(project.path("specs"), project.path("specs/loop")).unwrap();
    assert_eq!(project.problems(), NONE);
    assert_eq!(project.check().functions.len(), 1);
}

#[test]
fn a_path_that_is_no_spec_folder_is_refused() {
    let project = Project::new();
    project.write("src/a.txt", "");
    for (path, reason) in [("src", "holds neither"), ("src/a.txt", "is a file"), ("nowhere", "cannot open")] {
        let error = SpecFolder::open(&project.path(path), BTreeSet::new()).err().unwrap().to_string();
        assert!(error.contains(reason) && error.contains(path), "{error}");
    }
}
