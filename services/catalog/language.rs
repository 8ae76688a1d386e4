//! Guesses an Environment's language, to choose the built-in host that runs it locally.

use super::Environment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Language {
    Python,
    Node,
    Php,
    Binary,
}

impl Language {
    /// Looks for a language in the image's name, and then in the Environment's.
    pub fn of(environment: &Environment) -> Option<Self> {
        let repository = environment.image.split('@').next().unwrap_or_default();
        let image = repository.rsplit('/').next().and_then(|last| last.split(':').next()).unwrap_or_default();
        Self::named(image).or_else(|| Self::named(environment.key.name.as_str()))
    }

    fn named(name: &str) -> Option<Self> {
        name.to_ascii_lowercase().split(|c: char| !c.is_ascii_alphabetic()).find_map(|word| match word {
            "python" | "py" => Some(Self::Python),
            "node" | "nodejs" | "js" | "javascript" => Some(Self::Node),
            "php" => Some(Self::Php),
            "binary" | "bin" | "shell" | "sh" | "bash" => Some(Self::Binary),
            _ => None,
        })
    }
}
