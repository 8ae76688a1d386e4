//! A save of a known file takes a short cut, which must end where reading the whole folder does.

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::testing::fuzzing;

const FILES: [&str; 3] = ["specs/a.yaml", "specs/b.yaml", "specs/env.yaml"];

/// Few shapes, each in a few versions, so that many saves change only a detail.
fn content(shape: usize, version: usize) -> String {
    let limit = format!("concurrency: {}", version + 1);
    let name = ["python", "node", "other"][version];
    let padding = "\n".repeat(version);
    let documents = match shape {
        0 => vec![inline_function("f", &limit), trigger("f", &format!("/{version}"))],
        1 => vec![inline_function("g", "").replace("python", name)],
        2 => vec![inline_function("f", &limit), ["", "[", "{kind: Function}"][version].to_owned()],
        3 => vec![uploaded_function("u", &format!("include: [{name}.py]"))],
        4 => vec![environment(name, ""), trigger("g", ["/g", "/{", "/h"][version])],
        _ => vec![],
    };
    padding + &joined(&documents)
}

fn reload(folder: &mut SpecFolder, changed_paths: &ChangedPaths) -> (Vec<Change>, Vec<Problem>) {
    folder.reload(changed_paths);
    (folder.store.take_changes(), folder.problems())
}

fn saving(project: &Project, name: &str, content: &str) -> ChangedPaths {
    project.write(name, content);
    ChangedPaths::Paths([project.path(name)].into())
}

proptest! {
    #![proptest_config(fuzzing(64))]

    #[test]
    fn saves_end_where_a_listing_does(saves in vec((0..FILES.len(), 0..6_usize, vec(0..3_usize, 1..4)), 1..6)) {
        let project = Project::new();
        project.write("python.py", "");
        let mut quick = project.open();
        let mut thorough = project.open();
        prop_assert_eq!(reload(&mut quick, &ChangedPaths::Everything), reload(&mut thorough, &ChangedPaths::Everything));
        for (file, shape, versions) in saves {
            for version in versions {
                let changed_paths = saving(&project, FILES[file], &content(shape, version));
                // Naming the folder too has it listed, and unlike `Everything` does not depend on the file's times.
                let listed = ChangedPaths::Paths([project.path(FILES[file]), project.path("specs")].into());
                prop_assert_eq!(reload(&mut quick, &changed_paths), reload(&mut thorough, &listed));
            }
        }
    }
}

#[test]
fn a_save_looks_at_no_other_file() {
    let project = Project::new();
    project.write("specs/f.yaml", inline_function("f", ""));
    let mut folder = project.open();
    reload(&mut folder, &ChangedPaths::Everything);
    project.write("specs/unannounced.yaml", inline_function("g", ""));
    let (changes, _) = reload(&mut folder, &saving(&project, "specs/f.yaml", &inline_function("f", "concurrency: 7")));
    assert!(
        matches!(&changes[..], [Change::Function(only)] if only.config.limits.kind.pool_limits().concurrency.get() == 7),
        "{changes:?}"
    );
}

#[test]
fn a_save_shows_through_a_link_beside_it() {
    for link in [std::os::unix::fs::symlink::<PathBuf, PathBuf>, fs::hard_link] {
        let project = Project::new();
        project.write("specs/b.yaml", inline_function("f", ""));
        link(project.path("specs/b.yaml"), project.path("specs/a.yaml")).unwrap();
        let mut folder = project.open();
        reload(&mut folder, &ChangedPaths::Everything);
        let (changes, _) =
            reload(&mut folder, &saving(&project, "specs/b.yaml", &inline_function("f", "concurrency: 7")));
        assert!(
            matches!(&changes[..], [Change::Function(only)] if only.config.limits.kind.pool_limits().concurrency.get() == 7),
            "{changes:?}"
        );
    }
}
