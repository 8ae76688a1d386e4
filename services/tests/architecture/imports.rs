//! Finds which module uses which, following each path through re-exports to the module that defines its item.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::tokens;

/// The segments of a path. The path of a module starts below the crate's root.
type Path = Vec<String>;
/// Returns the text of a file, given its path from the source folder.
type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Import {
    pub from: Path,
    pub to: Path,
    written: Path,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} uses {}", self.from.join("::"), self.written.join("::"))
    }
}

#[derive(Default)]
struct Module {
    /// Every path in its `use` declarations and in its code, as written.
    paths: Vec<Path>,
    /// The names that its `use` declarations bring into scope.
    aliases: BTreeMap<String, Path>,
    globs: Vec<Path>,
    items: BTreeSet<String>,
}

#[derive(Default)]
pub struct SourceTree(BTreeMap<Path, Module>);

impl SourceTree {
    /// Reads `lib.rs` and every module below it, except for test code.
    pub fn read(read_file: ReadFile) -> Self {
        let mut tree = Self::default();
        tree.add(&[], &tokens::of(&read_file("lib.rs").unwrap()), read_file);
        tree
    }

    pub fn children(&self, parent: &[&str]) -> BTreeSet<&str> {
        let split = self.0.keys().filter_map(|path| path.split_last());
        split.filter(|(_, above)| *above == parent).map(|(name, _)| name.as_str()).collect()
    }

    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        for (from, module) in &self.0 {
            for written in &module.paths {
                let to = self.resolve(from, written, &mut Vec::new());
                imports.extend(to.map(|to| Import { from: from.clone(), to, written: written.clone() }));
            }
        }
        imports
    }

    fn add(&mut self, path: &[String], mut tokens: &[&str], read_file: ReadFile) {
        let mut module = Module::default();
        while !tokens.is_empty() {
            tokens = match tokens {
                ["mod", name, ";", rest @ ..] => {
                    let child = join(path, name);
                    let stem = child.join("/");
                    let text = read_file(&format!("{stem}.rs")).or_else(|| read_file(&format!("{stem}/mod.rs")));
                    self.add(&child, &tokens::of(&text.expect(&stem)), read_file);
                    rest
                }
                ["mod", name, "{", ..] => {
                    let (item, rest) = tokens.split_at(tokens::item_length(tokens));
                    self.add(&join(path, name), &item[3..], read_file);
                    rest
                }
                ["use", "<", rest @ ..] => rest,
                ["use", rest @ ..] => module.add_use_tree(Path::new(), rest),
                ["struct" | "enum" | "trait" | "type" | "const" | "static" | "fn", name, ..] => {
                    module.items.insert(name.to_string());
                    &tokens[1..]
                }
                [word, "::", ..] if is_word(word) => {
                    let (inline, rest) = take_path(Path::new(), tokens);
                    module.paths.push(inline);
                    rest
                }
                _ => &tokens[1..],
            };
        }
        self.0.insert(path.to_vec(), module);
    }

    /// The module that defines what `path` names when it is written in `from`, or `None` if that is not in this crate.
    fn resolve(&self, from: &[String], path: &[String], pending: &mut Vec<Path>) -> Option<Path> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => module.truncate(module.len() - 1),
                "self" => {}
                name => match self.look_up(&module, name, pending) {
                    // What follows a type is one of its variants or methods.
                    Some(found) if name.starts_with(char::is_uppercase) => return Some(found),
                    Some(found) => module = found,
                    None if index == 0 => return None,
                    // A macro may have defined the item.
                    None => break,
                },
            }
        }
        Some(module)
    }

    /// `pending` holds the look-ups under way, since two imports may lead to each other.
    fn look_up(&self, path: &[String], name: &str, pending: &mut Vec<Path>) -> Option<Path> {
        let module = &self.0[path];
        let full_name = join(path, name);
        if self.0.contains_key(&full_name) {
            return Some(full_name);
        }
        if pending.contains(&full_name) {
            return None;
        }
        pending.push(full_name);
        let found = match module.aliases.get(name) {
            Some(target) => self.resolve(path, target, pending),
            None if module.items.contains(name) => Some(path.to_vec()),
            None => module.globs.iter().find_map(|glob| {
                let source = self.resolve(path, glob, pending)?;
                self.look_up(&source, name, pending)
            }),
        };
        pending.pop();
        found
    }
}

impl Module {
    /// Records the use tree with which `tokens` start, and returns the tokens after it.
    fn add_use_tree<'t, 'a>(&mut self, prefix: Path, tokens: &'t [&'a str]) -> &'t [&'a str] {
        let (mut path, mut rest) = take_path(prefix, tokens);
        path.pop_if(|last| last == "self" && rest.first() != Some(&"::"));
        match rest {
            ["::", "{", inside @ ..] => {
                rest = inside;
                while rest[0] != "}" {
                    rest = self.add_use_tree(path.clone(), rest);
                    rest = rest.strip_prefix(&[","]).unwrap_or(rest);
                }
                return &rest[1..];
            }
            ["::", "*", after @ ..] => {
                self.globs.push(path.clone());
                rest = after;
            }
            ["as", alias, after @ ..] => {
                self.aliases.insert(alias.to_string(), path.clone());
                rest = after;
            }
            _ => self.aliases.extend(path.last().map(|name| (name.clone(), path.clone()))),
        }
        self.paths.push(path);
        rest
    }
}

/// Appends the segments with which `tokens` start to `path`, and also returns the tokens after them.
fn take_path<'t, 'a>(mut path: Path, tokens: &'t [&'a str]) -> (Path, &'t [&'a str]) {
    path.push(tokens[0].to_owned());
    match &tokens[1..] {
        ["::", next, ..] if is_word(next) => take_path(path, &tokens[2..]),
        rest => (path, rest),
    }
}

fn is_word(token: &str) -> bool {
    token.starts_with(tokens::is_in_word)
}

fn join(path: &[String], name: &str) -> Path {
    [path, &[name.to_owned()]].concat()
}
