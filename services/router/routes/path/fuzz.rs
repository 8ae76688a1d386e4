//! No path is forwarded that a runtime would take for a load endpoint.

use proptest::{prelude::*, sample::select};

use super::*;
use crate::testing::{fuzzing, text_of};

const NOISE: &[&str] =
    &["/", "/", "\\", ".", "..", "a", "v2", ";", "%2F", "%2e", "%252F", "%5C", "%3F", "%23", "%00", "%20", "%FF", "%"];
const NAMES: &[&str] = &["specialize", "v2/specialize", "SPECIALIZE", "speciali%7Ae", "v2%2Fspecializ%2565"];

/// A framework's reading of a path. Each bit of `leniencies` is one leniency.
fn is_loaded_by(path: &str, decodings: usize, leniencies: u8) -> bool {
    let has = |bit: u8| leniencies >> bit & 1 == 1;
    let mut path = path.to_lowercase();
    for _ in 0..decodings {
        path = percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
    }
    if has(0) {
        path = path.replace('\\', "/");
    }
    if has(1) {
        path.truncate(path.find(['?', '#', '\0']).unwrap_or(path.len()));
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        let segment = if has(2) { segment.split(';').next().unwrap() } else { segment };
        match if has(3) { segment.trim() } else { segment } {
            "" => {}
            "." if has(4) => {}
            ".." if has(4) => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    matches!(segments[..], ["specialize", ..] | ["v2", "specialize", ..])
}

proptest! {
    #![proptest_config(fuzzing(2048))]

    #[test]
    fn no_reading_of_a_forwarded_path_is_a_load_endpoint(
        (before, name, after) in (text_of(NOISE, 5), select(NAMES), text_of(NOISE, 3)),
        prefix in select(&["", "/api"][..]),
        keep_encoded: bool,
    ) {
        let uri: Uri = format!("{prefix}/{before}{name}{after}").parse().unwrap();
        let path = Path::of(&uri, keep_encoded);
        if let Some(location) = path.redirect() {
            prop_assert!(location.starts_with('/') && !location[1..].starts_with(['/', '\\']), "{}", location);
        } else if let Some(target) = path.forwarded(prefix.len()) {
            for (decodings, leniencies) in (0..3).flat_map(|decodings| (0..32).map(move |leniencies| (decodings, leniencies))) {
                prop_assert!(!is_loaded_by(target.path(), decodings, leniencies), "{} {} {:05b}", target, decodings, leniencies);
            }
        }
    }
}
