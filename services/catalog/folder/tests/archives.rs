use super::*;
use crate::catalog::Archive;

fn project(upload: &str) -> Project {
    let project = Project::new();
    for name in ["src/a.py", "src/.env", "src/lib/b.py", "src/__pycache__/a.pyc", "src/.a.py.swp", "other/a.py"] {
        project.write(name, name);
    }
    project.write("specs/f.yaml", uploaded_function("f", upload));
    project
}

fn archive(project: &Project) -> Archive {
    project.check().functions[0].code.clone().unwrap().archive
}

#[test]
fn one_file_is_used_as_it_is() {
    for upload in ["include: [src/a.py]", "include: ['./src/*.py']", "rootdir: other/../src, include: [a.py]"] {
        let project = project(upload);
        assert_eq!(archive(&project), Archive::File(project.path("src/a.py")), "{upload}");
    }
}

#[test]
fn matches_are_packed_under_their_base_names() {
    for (upload, expected) in [
        ("include: ['src/*']", &[".env", "a.py", "lib/b.py"][..]),
        ("include: [src/]", &["src/.env", "src/a.py", "src/lib/b.py"]),
        ("include: [src/a.py, 'src/**/[^a].py']", &["a.py", "b.py"]),
        ("include: ['src/*'], exclude: [lib]", &[".env", "a.py"]),
    ] {
        let Archive::Tree(files) = archive(&project(upload)) else { panic!("{upload} is no tree") };
        assert_eq!(Vec::from_iter(files.keys().map(|name| name.to_str().unwrap())), expected, "{upload}");
    }
}

#[test]
fn a_partial_match_and_a_clash_are_warnings() {
    for (upload, warning) in [
        ("include: [src/a.py, 'gone/*']", "gone/* matches no file"),
        ("include: [src/a.py, other/a.py]", "other/a.py replaces src/a.py"),
    ] {
        project(upload).assert_one_problem(&format!("Warning specs/f.yaml:11: ArchiveUploadSpec f-Xy: {warning}"));
    }
}

#[test]
fn a_zip_that_is_not_built_yet_stops_only_its_function() {
    let project = project("include: [dist/app.zip]");
    project.write("specs/g.yaml", uploaded_function("g", "include: [src]"));
    assert_eq!(
        project.problems(),
        ["Error specs/f.yaml:1: Function default/f: ArchiveUploadSpec f-Xy: dist/app.zip does not exist"]
    );
    assert_eq!(Vec::from_iter(project.check().functions.iter().map(|function| function.code.is_ok())), [false, true]);
}

#[test]
fn the_revision_follows_the_content_and_not_the_place() {
    let revision = |project: &Project| project.check().functions[0].config.revision.clone();
    let one = project("include: [src]");
    let other = project("include: [src]");
    other.write("src/__pycache__/b.pyc", "compiled");
    assert_eq!(revision(&one), revision(&other));
    other.write("src/lib/b.py", "edited");
    assert_ne!(revision(&one), revision(&other));
}
