//! No zip writes outside its target, or leaves a link that leads outside, whatever its entries are called.

use std::{
    collections::BTreeSet,
    fs,
    io::{Cursor, Write},
    path::{Path, PathBuf},
};

use proptest::{collection::btree_map, option, prelude::*, sample::select};
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    Archive, package,
    writer::{Quota, Writer},
};
use crate::testing::{fuzzing, text_of};

const NAME_PIECES: &[&str] = &["a", "a", "b", "/a", "/b", "a/", "./", "../", "..", "\\", "é", "\0"];
const LINK_TARGETS: &[&str] = &[".", "..", "../..", "a", "../a", "a/..", "b/../.."];
/// Even a broken guard stays in the test's folder: it is deep enough for every `..`, and absolute names begin with it.
const DEPTH: &str = "1/2/3/4/5/6/7/8";

fn all_below(folder: &Path, found: &mut BTreeSet<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            all_below(&entry.path(), found);
        }
        found.insert(entry.path());
    }
}

proptest! {
    #![proptest_config(fuzzing(256))]

    #[test]
    fn a_zip_writes_only_below_its_target(
        entries in btree_map(text_of(NAME_PIECES, 4), option::of(select(LINK_TARGETS)), 1..4),
    ) {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().join(DEPTH);
        fs::create_dir_all(&home).unwrap();
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, link) in entries {
            let name = if name.starts_with('/') { format!("{}{name}", home.display()) } else { name };
            if let Some(target) = link {
                zip.add_symlink(name, target, SimpleFileOptions::default()).unwrap();
            } else {
                zip.start_file(name, SimpleFileOptions::default()).unwrap();
                zip.write_all(b"content").unwrap();
            }
        }
        let archive = Archive::Literal(zip.finish().unwrap().into_inner().into());
        let _ = package::write(&archive, &mut Writer::new(&home, Quota::DEFAULT).unwrap(), Path::new("target"), false);

        let mut found = BTreeSet::new();
        all_below(root.path(), &mut found);
        let package = home.canonicalize().unwrap().join("target");
        for resolved in found.iter().filter(|path| path.is_symlink()).filter_map(|link| link.canonicalize().ok()) {
            prop_assert!(resolved.starts_with(&package), "{resolved:?}");
        }
        found.retain(|path| !home.starts_with(path) && !path.starts_with(home.join("target")));
        prop_assert_eq!(found, BTreeSet::new());
    }
}
