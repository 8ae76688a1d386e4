//! The manual's links lead somewhere, and its list of differences from Fission matches the differential test.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use crate::harness::repository;

fn files(patterns: &[&str]) -> Vec<PathBuf> {
    let matches = |pattern| glob::glob(repository().join(pattern).to_str().unwrap()).unwrap();
    patterns.iter().flat_map(matches).map(Result::unwrap).filter(|path| path.is_file()).collect()
}

/// The first group of each match of the pattern in a file.
fn find_all(pattern: &str, file: &Path) -> BTreeSet<String> {
    let bytes = fs::read(file).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    Regex::new(pattern).unwrap().captures_iter(&text).map(|found| found[1].to_owned()).collect()
}

/// The anchor that GitHub gives to a heading.
fn anchor_of(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-' && it != '_', "")
}

fn link_works(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { page.to_owned() } else { page.with_file_name(path) };
    let has_anchor = || find_all(r"(?m)^#+ (.*)", &target).iter().any(|heading| anchor_of(heading) == anchor);
    target.exists() && (anchor.is_empty() || has_anchor())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in files(&["README.md", "docs/*.md", "tests/*/README.md"]) {
        for link in find_all(r"\]\(([^):]+)\)", &page) {
            assert!(link_works(&page, &link), "{} links to {link}", page.display());
        }
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = find_all(r"\]\(docs/([\w-]+\.md)\)", &repository().join("README.md"));
    let pages = files(&["docs/*.md"]).into_iter().map(|page| page.file_name().unwrap().display().to_string());
    assert_eq!(linked, pages.collect());
}

#[test]
fn every_page_that_the_chart_or_a_test_mentions_exists() {
    for file in files(&["helm/**/*", "services/**/*.rs", "tests/**/*.rs", "tests/**/*.py"]) {
        for page in find_all(r"(docs/[\w-]+\.md)", &file) {
            assert!(repository().join(&page).exists(), "{} mentions {page}", file.display());
        }
    }
}

/// The differential test needs builds of Fission, so this catches a lost row in every run.
#[test]
fn every_rule_of_the_differential_test_has_a_row() {
    let rows = find_all(r"(?m)^\|.*<!-- differential: (\w+)", &repository().join("docs/routing.md"));
    let rules = find_all(r"@rule\ndef (\w+)", &repository().join("tests/interop/differential_rules.py"));
    assert!(!rules.is_empty());
    assert_eq!(rows, rules);
}
