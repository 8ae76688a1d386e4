//! Stands in for the specs of a single file of code, so that it is served at `/` with no spec folder.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use regex::Regex;
use serde_json::{Value, json};

use crate::catalog::{Archive, Language, label_from, objects::METHODS};

/// How much of a file is searched for its handler and its imports.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

static FASTAPI_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(?:from|import) +fastapi\b").expect("the pattern is valid"));
static PHP_HANDLER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(?:<\?php)? *function +handler *\(").expect("the pattern is valid"));

pub(super) struct SingleFile {
    /// Absolute.
    pub path: PathBuf,
    /// What the file's extension says. A Python file may turn out to be for FastAPI.
    pub language: Language,
}

impl SingleFile {
    pub const EXTENSIONS: &str = ".py, .js, .mjs, .cjs, .go, .php or .sh";

    pub fn new(path: PathBuf) -> Option<Self> {
        let language = match path.extension()?.to_str()? {
            "py" => Language::Python,
            "js" | "mjs" | "cjs" => Language::Node,
            "go" => Language::Go,
            "php" => Language::Php,
            "sh" => Language::Binary,
            _ => return None,
        };
        Some(Self { path, language })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The objects that a spec folder would declare for the file as it is now.
    pub fn documents(&self) -> [Value; 5] {
        let text = read_start(&self.path);
        let stem = self.stem();
        let name = label_from(&stem).unwrap_or_else(|| "function".into());
        let (environment, entry_point) = match self.language {
            Language::Python | Language::FastApi => {
                (if FASTAPI_IMPORT.is_match(&text) { "fastapi" } else { "python" }, format!("{stem}.main"))
            }
            Language::Node => ("node", stem),
            Language::Go => ("go", "Handler".into()),
            Language::Php if PHP_HANDLER.is_match(&text) => ("php", format!("{stem}.php::handler")),
            Language::Php => ("php", format!("{stem}.php")),
            Language::Binary => ("shell", format!("{stem}.sh")),
        };
        let object = |kind, name: &str, spec| json!({"kind": kind, "metadata": {"name": name}, "spec": spec});
        let package = json!({"packageref": {"name": name}, "functionName": entry_point});
        [
            json!({"kind": "ArchiveUploadSpec", "name": name}),
            object("Environment", environment, json!({"poolsize": 1})),
            object("Package", &name, json!({"source": {"url": format!("archive://{name}")}})),
            object("Function", &name, json!({"environment": {"name": environment}, "package": package})),
            object(
                "HTTPTrigger",
                &name,
                json!({"relativeurl": "/", "methods": METHODS, "functionref": {"name": name}}),
            ),
        ]
    }

    /// The file's name in its package.
    pub fn packed_name(&self) -> PathBuf {
        Path::new(&self.stem()).with_extension(self.path.extension().unwrap_or_default())
    }

    /// `files` are this one and those that it needs, by their names in the package.
    pub fn archive(&self, files: BTreeMap<PathBuf, PathBuf>) -> Archive {
        // Loaded by its path, a script needs no execute bit, and a Python file may have a standard module's name.
        if files.len() == 1 && matches!(self.language, Language::Python | Language::Binary) {
            Archive::File(self.path.clone())
        } else {
            Archive::Tree(Arc::new(files))
        }
    }

    /// Has no dots, because an entry point is split at them.
    fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "_")
    }
}

/// Empty for a file that cannot be read. That is reported when the file is packed.
pub(super) fn read_start(path: &Path) -> String {
    let mut bytes = Vec::new();
    // Opening a named pipe would block.
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_SEARCHED_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
}
