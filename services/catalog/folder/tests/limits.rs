use super::*;

/// The file is refused for `reason`, and its neighbour still loads.
#[track_caller]
fn assert_refused(content: &str, reason: &str) {
    let project = Project::new();
    project.write("specs/bad.yaml", content);
    project.write("specs/good.yaml", inline_function("good", ""));
    let report = project.check();
    let problems = project.lines(&report.problems);
    let is_expected = |line: &str| line.starts_with("Error specs/bad.yaml") && line.contains(reason);
    assert!(matches!(&problems[..], [only] if is_expected(only)), "not {reason:?}: {problems:#?}");
    assert!(report.functions[0].code.is_ok());
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    assert_refused(&format!("a0: &a0 [x]\n{}", String::from_iter(levels)), "aliases");
}

#[test]
fn aliases_of_one_long_text_are_refused() {
    assert_refused(&format!("a: &a {}\nb: [{}]", "x".repeat(1 << 18), "*a, ".repeat(5_000)), "32 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused(&format!("{}{}", "[".repeat(65), "]".repeat(65)), "64 levels");
    assert_refused(&"- ".repeat(100_000), "64 levels");
    assert_refused(&"[".repeat(100_000), "");
}

#[test]
fn too_many_values_are_refused() {
    assert_refused(&"- 1\n".repeat(250_001), "250000 values");
}

#[test]
fn too_many_documents_are_refused() {
    assert_refused(&"a\n---\n".repeat(50_001), "more than 50000 documents");
}

#[test]
fn a_huge_file_is_refused() {
    assert_refused(&"#".repeat((16 << 20) + 1), "larger than 16 MiB");
}

#[test]
fn too_many_patterns_are_refused() {
    let upload = format!("{{kind: ArchiveUploadSpec, name: a, include: [{}]}}", "a, ".repeat(1_001));
    assert_refused(&upload, "include has more than 1000 entries");
}

#[test]
fn a_huge_archive_is_refused() {
    let project = Project::new();
    fs::File::create(project.path("sparse.zip")).unwrap().set_len((1 << 30) + 1).unwrap();
    project.write("specs/f.yaml", uploaded_function("f", "include: [sparse.zip]"));
    project.assert_one_problem(
        "Error specs/f.yaml:1: Function default/f: ArchiveUploadSpec f-Xy: the files are larger than 1 GiB",
    );
}
