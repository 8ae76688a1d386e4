//! The built-in language hosts, whose tests are in `tests/hosts/`.

use std::process::Command;

use crate::harness::{python, repository, run_ok};

async fn assert_suite_passes(file: &str) {
    let report = run_ok(Command::new(python()).arg("-B").arg(repository().join("tests/hosts").join(file))).await;
    // Before Python 3.12, a file without tests passes too.
    assert!(report.stderr.contains("\nRan ") && !report.stderr.contains("\nRan 0 "), "{report}");
}

#[tokio::test]
async fn python_on_the_standard_library() {
    assert_suite_passes("test_python.py").await;
}

#[tokio::test]
#[ignore = "needs Flask"]
async fn python_with_flask() {
    assert_suite_passes("test_flask.py").await;
}

#[tokio::test]
#[ignore = "needs node"]
async fn node() {
    assert_suite_passes("test_node.py").await;
}

#[tokio::test]
#[ignore = "needs php"]
async fn php() {
    assert_suite_passes("test_php.py").await;
}
