//! Makes a name that Kubernetes accepts from that of a file or a folder.

const MAX_LABEL_BYTES: usize = 63;

/// A DNS label with the text's ASCII letters and digits, or `None` if it has none.
pub(crate) fn label_from(text: &str) -> Option<String> {
    let words = Vec::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    let mut label = words.join("-").to_ascii_lowercase();
    label.truncate(MAX_LABEL_BYTES);
    (!label.is_empty()).then(|| label.trim_end_matches('-').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_label_or_nothing() {
        assert_eq!(label_from("_My  Café.v2").as_deref(), Some("my-caf-v2"));
        assert_eq!(label_from(&format!("{} b", "a".repeat(62))), Some("a".repeat(62)));
        assert_eq!(label_from("日本"), None);
    }
}
