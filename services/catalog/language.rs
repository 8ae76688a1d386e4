//! Guesses an Environment's language, to choose the built-in host that runs it locally.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Language {
    Python,
    #[value(name = "fastapi")]
    FastApi,
    Node,
    Go,
    Php,
    Binary,
}

impl Language {
    /// Looks for a language in the image's name, and then in the Environment's.
    pub(super) fn guess(image: &str, environment: &str) -> Option<Self> {
        let repository = image.split('@').next().unwrap_or_default();
        let image = repository.rsplit('/').next().and_then(|last| last.split(':').next()).unwrap_or_default();
        Self::named(image).or_else(|| Self::named(environment))
    }

    /// The first word that is a language decides, except that `python-fastapi` means FastAPI.
    fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let languages: Vec<_> = name.split(|c: char| !c.is_ascii_alphabetic()).filter_map(Self::from_word).collect();
        // `go` is also an ordinary word, so it yields to any other language.
        let rank = |language: &Self| (*language != Self::FastApi, *language == Self::Go);
        languages.into_iter().min_by_key(rank)
    }

    pub(super) fn from_word(word: &str) -> Option<Self> {
        match word {
            "python" | "py" => Some(Self::Python),
            "fastapi" => Some(Self::FastApi),
            "node" | "nodejs" | "js" | "javascript" => Some(Self::Node),
            "go" | "golang" => Some(Self::Go),
            "php" => Some(Self::Php),
            "binary" | "bin" | "shell" | "sh" | "bash" => Some(Self::Binary),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_language() {
        for (name, expected) in [
            ("python-env", Some(Language::Python)),
            ("python-fastapi-env", Some(Language::FastApi)),
            ("go-env-1.25", Some(Language::Go)),
            ("go-live-node", Some(Language::Node)),
            ("php-on-node", Some(Language::Php)),
            ("mongo", None),
        ] {
            assert_eq!(Language::named(name), expected, "{name}");
        }
    }
}
