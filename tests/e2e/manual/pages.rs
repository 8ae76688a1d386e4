//! Every test that the manual names exists.

use std::fs;

use regex::Regex;

use crate::harness::repository;

/// The paths of tests, as `cargo test` prints them, in a comment or as code. A test's name has several words.
fn named_tests(text: &str) -> Vec<(&str, &str)> {
    let path = Regex::new(r"(?:<!-- |`)([a-z][a-z\d_:]*)::([a-z\d]+(?:_[a-z\d]+){2,})(?: -->|`)").unwrap();
    path.captures_iter(text).map(|found| found.extract().1.into()).collect()
}

fn exists(module: &str, name: &str) -> bool {
    let test = Regex::new(&format!(r"#\[(tokio::)?test.*\n(\s*#.*\n)*\s*(async )?fn {name}\(")).unwrap();
    let path = module.replace("::", "/");
    let with_inline_tests = path.strip_suffix("/tests").unwrap_or(&path);
    ["tests/e2e", "services"].iter().any(|root| {
        let files = [&path, with_inline_tests].map(|path| [format!("{path}.rs"), format!("{path}/mod.rs")]);
        let mut sources =
            files.iter().flatten().flat_map(|file| fs::read_to_string(repository().join(root).join(file)));
        sources.any(|source| test.is_match(&source))
    })
}

#[test]
fn every_test_that_a_page_names_exists() {
    let pages = glob::glob(repository().join("docs/**/*.md").to_str().unwrap()).unwrap().map(Result::unwrap);
    let mut found = 0;
    let mut missing = Vec::new();
    for page in pages.chain([repository().join("README.md")]) {
        for (module, name) in named_tests(&fs::read_to_string(&page).unwrap()) {
            if exists(module, name) {
                found += 1;
            } else {
                missing.push(format!("{}: {module}::{name}", page.display()));
            }
        }
    }
    assert!(missing.is_empty() && found > 0, "there is no such test: {missing:#?}");
}

#[test]
fn every_difference_from_fission_names_a_test() {
    let manual = fs::read_to_string(repository().join("docs/differences.md")).unwrap();
    let is_row = |line: &&str| line.starts_with("| ") && !line.ends_with("| Fission | Tapline |");
    let rows: Vec<_> = manual.lines().filter(is_row).collect();
    assert!(!rows.is_empty());
    for row in rows {
        assert!(!named_tests(row).is_empty(), "no test is named: {row}");
    }
}
