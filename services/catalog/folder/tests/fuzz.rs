//! Splitting a file into its documents.

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use crate::{
    catalog::folder::yaml::split,
    testing::{fuzzing, text_of},
};

const SEPARATORS: &[&str] =
    &["---\n", "--- # note\n", "-----\n", "...\n", "---\n\n# note\n---\n", "...\n%YAML 1.2\n---\n", "---\t\n"];
const MARKER_LIKE: &[&str] = &["---", "...", "#", "%", " ", "é", "x"];
const SYNTAX: &[&str] = &[
    "---",
    "...",
    "\n",
    "\n",
    " ",
    "\t",
    "#",
    "%",
    "a: ",
    "- ",
    "é",
    "\u{A0}",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "|",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "!!binary ",
    "1e999",
    "~",
];

proptest! {
    #![proptest_config(fuzzing(512))]

    #[test]
    fn joined_documents_come_apart_with_their_lines(documents in vec((select(SEPARATORS), text_of(MARKER_LIKE, 4)), 0..6)) {
        let mut file = String::new();
        let mut expected = Vec::new();
        for (separator, text) in documents {
            file += separator;
            expected.push((file.lines().count() + 1, json!({"block": format!("x\n{text}x\n"), "---key": "v"})));
            file += &format!("block: |\n  x\n  {text}x\n---key: v\n");
        }
        let found: Vec<_> = split(&file).iter().map(|raw| (raw.line, raw.parse().unwrap())).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn any_text_gives_documents_and_errors_on_lines_that_it_has(file in text_of(SYNTAX, 24)) {
        let lines: Vec<_> = file.split('\n').collect();
        for raw in split(&file) {
            prop_assert!(lines[raw.line - 1].ends_with(raw.text.split('\n').next().unwrap()));
            if let Err(error) = raw.parse() {
                prop_assert!((raw.line..=lines.len() + 1).contains(&error.line.unwrap()), "{:?}", error);
            }
        }
    }
}
