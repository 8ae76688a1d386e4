//! What lands on disk, for each kind of archive.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::fs::PermissionsExt,
};

use tempfile::TempDir;
use zip::{CompressionMethod, System, ZipWriter, write::SimpleFileOptions};

use super::{testing::*, *};

struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    async fn fetch(&self, code: &Code) -> Result<Folders, String> {
        let fetched = Fetcher::new(self.path("")).fetch(code, Folders::below(self.0.path())).await;
        fetched.map_err(|error| format!("{error:#}"))
    }

    fn text(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    fn mode(&self, relative: &str) -> u32 {
        fs::metadata(self.path(relative)).unwrap().permissions().mode() & 0o7777
    }
}

fn zip(entries: &[(&str, u32, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, mode, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default().unix_permissions(*mode)).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn code(archive: Archive) -> Code {
    Code { archive, ..literal(environment("python"), "") }
}

#[tokio::test]
async fn a_single_file_is_named_for_the_environments_version() {
    for (version, target) in [(1, "userfunc/user"), (2, "userfunc/deployarchive"), (3, "userfunc/deployarchive")] {
        let disk = Disk::new();
        disk.fetch(&literal(Environment { version, ..environment("python") }, "PK")).await.unwrap();
        assert_eq!((disk.text(target).as_str(), disk.mode(target)), ("PK", 0o755));
    }
}

#[tokio::test]
async fn a_zip_is_unpacked_wherever_it_comes_from() {
    let zip = zip(&[("./bin/run", 0o700, "program"), ("data", 0o600, "text")]);
    let server = Server::answering(200, zip.clone()).await;
    let source = Disk::new();
    fs::write(source.path("code"), &zip).unwrap();
    let url = Archive::Url { url: server.url("/code"), sha256: None };
    for archive in [Archive::Literal(zip.into()), Archive::File(source.path("code")), url] {
        let disk = Disk::new();
        disk.fetch(&code(archive)).await.unwrap();
        assert_eq!(disk.text("userfunc/deployarchive/bin/run"), "program");
        let modes = ["bin", "bin/run", "data"].map(|name| disk.mode(&format!("userfunc/deployarchive/{name}")));
        assert_eq!(modes, [0o755, 0o755, 0o644]);
    }
}

#[tokio::test]
async fn a_kept_archive_stays_a_zip_and_replaces_an_earlier_package() {
    let disk = Disk::new();
    let zip = zip(&[("a", 0o644, "a")]);
    disk.fetch(&literal(environment("jvm"), zip.clone())).await.unwrap();
    disk.fetch(&literal(Environment { keep_archive: true, ..environment("jvm") }, zip.clone())).await.unwrap();
    assert_eq!(fs::read(disk.path("userfunc/deployarchive")).unwrap(), zip);
}

#[tokio::test]
async fn a_tree_is_copied_and_a_missing_file_is_named() {
    let disk = Disk::new();
    let source = Disk::new();
    let tree = code(Archive::Tree(Arc::new([("lib/run".into(), source.path("run"))].into())));
    let error = disk.fetch(&tree).await.unwrap_err();
    assert!(error.contains(&format!("cannot read {}", source.path("run").display())), "{error}");

    fs::write(source.path("run"), "program").unwrap();
    fs::set_permissions(source.path("run"), fs::Permissions::from_mode(0o700)).unwrap();
    disk.fetch(&tree).await.unwrap();
    assert_eq!(disk.text("userfunc/deployarchive/lib/run"), "program");
    assert_eq!(disk.mode("userfunc/deployarchive/lib/run"), 0o755);
}

#[tokio::test]
async fn entries_cannot_leave_the_target() {
    let disk = Disk::new();
    for name in ["../../escaped", "a/../../../escaped", disk.path("escaped").to_str().unwrap()] {
        let error = disk.fetch(&code(Archive::Literal(zip(&[(name, 0o644, "x")]).into()))).await.unwrap_err();
        assert!(error.contains("leads outside the package"), "{error}");
    }
}

/// The links come first, and then the file `lib/real`.
fn zip_with_links(links: &[(&str, &str)]) -> Code {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, target) in links {
        zip.add_symlink(name, target, SimpleFileOptions::default()).unwrap();
    }
    zip.start_file("lib/real", SimpleFileOptions::default()).unwrap();
    zip.write_all(b"ok").unwrap();
    code(Archive::Literal(zip.finish().unwrap().into_inner().into()))
}

#[tokio::test]
async fn links_inside_the_package_are_kept() {
    let disk = Disk::new();
    let links = [("file", "./lib/real"), ("folder", "lib"), ("a/.bin/chained", "../../folder/real")];
    disk.fetch(&zip_with_links(&links)).await.unwrap();
    for name in ["file", "folder/real", "a/.bin/chained"] {
        assert_eq!(disk.text(&format!("userfunc/deployarchive/{name}")), "ok", "{name}");
    }
}

#[tokio::test]
async fn a_link_that_could_leave_the_package_is_refused_by_name() {
    let disk = Disk::new();
    let absolute = disk.path("secrets");
    for links in
        [&[("a/out", "../..")][..], &[("a/out", absolute.to_str().unwrap())], &[("a/top", ".."), ("a/out", "top/..")]]
    {
        let error = disk.fetch(&zip_with_links(links)).await.unwrap_err();
        assert!(error.contains(r#"the link "a/out""#) && error.contains("outside the package"), "{error}");
        assert!(!disk.path("userfunc/deployarchive/a/out").is_symlink());
    }
    // Written through the first link, the second would be one folder higher than its name says.
    let error = disk.fetch(&zip_with_links(&[("here", "."), ("here/out", "..")])).await.unwrap_err();
    assert!(error.contains(r#"cannot create the folder "deployarchive/here""#), "{error}");
}

fn zip_of_one(name: &str, options: SimpleFileOptions) -> Code {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, options).unwrap();
    zip.write_all(b"ok").unwrap();
    code(Archive::Literal(zip.finish().unwrap().into_inner().into()))
}

#[tokio::test]
async fn backslashes_separate_folders_only_in_a_zip_from_windows() {
    let disk = Disk::new();
    let made_on = |system| SimpleFileOptions::default().system(system);
    for (system, unpacked) in [(System::Dos, "parts/word.py"), (System::Unix, r"parts\word.py")] {
        disk.fetch(&zip_of_one(r"parts\word.py", made_on(system))).await.unwrap();
        assert_eq!(disk.text(&format!("userfunc/deployarchive/{unpacked}")), "ok");
    }
    let error = disk.fetch(&zip_of_one(r"..\escaped", made_on(System::Dos))).await.unwrap_err();
    assert!(error.contains("leads outside the package"), "{error}");
}

#[tokio::test]
async fn every_method_that_fission_unpacks_is_unpacked() {
    use CompressionMethod::{Bzip2, Deflated, Stored, Xz, Zstd};
    for method in [Stored, Deflated, Bzip2, Xz, Zstd] {
        let disk = Disk::new();
        disk.fetch(&zip_of_one("a", SimpleFileOptions::default().compression_method(method))).await.unwrap();
        assert_eq!(disk.text("userfunc/deployarchive/a"), "ok", "{method}");
    }
}

#[test]
fn an_oversized_zip_is_refused_before_anything_is_written() {
    let archive = Archive::Literal(zip(&[("a", 0o644, "12345"), ("b", 0o644, "67890")]).into());
    for quota in [Quota { entries: 1, bytes: 10 }, Quota { entries: 3, bytes: 9 }] {
        let disk = Disk::new();
        let mut writer = Writer::new(disk.0.path(), quota).unwrap();
        let error = package::write(&archive, &mut writer, Path::new("target"), false).unwrap_err();
        assert!(error.root_cause().to_string().contains("more than"), "{error:#}");
        assert_eq!(disk.0.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn what_is_written_counts_whatever_was_declared() {
    let disk = Disk::new();
    let mut writer = Writer::new(disk.0.path(), Quota { entries: 1, bytes: 9 }).unwrap();
    let error = writer.file(Path::new("endless"), std::io::repeat(0), Mode::Plain).unwrap_err();
    assert_eq!(error.to_string(), "the files take more than 9 bytes");
}

#[tokio::test]
async fn folders_keep_the_inherited_group() {
    let disk = Disk::new();
    fs::create_dir(disk.path("secrets")).unwrap();
    fs::set_permissions(disk.path("secrets"), fs::Permissions::from_mode(0o2777)).unwrap();
    let secrets = vec![data_set("db", "password", "hunter2")];
    disk.fetch(&Code { secrets, ..literal(environment("python"), "") }).await.unwrap();
    assert_eq!(disk.mode("secrets/default/db"), 0o2750);
}

#[test]
fn unpacking_stops_at_the_quota() {
    let archive = Archive::Literal(zip(&[("a/b", 0o644, &"0".repeat(600)), ("c", 0o644, &"0".repeat(400))]).into());
    let unpack = |entries, bytes| {
        let disk = Disk::new();
        let mut writer = Writer::new(disk.0.path(), Quota { entries, bytes }).unwrap();
        package::write(&archive, &mut writer, Path::new("target"), false)
            .map_err(|error| error.root_cause().to_string())
    };
    assert_eq!(unpack(4, 1000), Ok(()));
    assert_eq!(unpack(3, 1000).unwrap_err(), "there are more than 3 files and folders");
    assert_eq!(unpack(4, 999).unwrap_err(), "the files take more than 999 bytes");
}

#[tokio::test]
async fn a_truncated_zip_is_an_error() {
    let error = Disk::new().fetch(&literal(environment("python"), "PK\x03\x04 and no more")).await.unwrap_err();
    assert!(error.starts_with("cannot unpack the zip"), "{error}");
}

#[tokio::test]
async fn secrets_and_config_maps_get_one_file_for_each_key() {
    let disk = Disk::new();
    let mut code = literal(environment("python"), "");
    code.secrets = vec![data_set("db", "password", "hunter2")];
    code.config_maps = vec![data_set("site", "title", "Hello")];
    disk.fetch(&code).await.unwrap();
    assert_eq!(disk.text("secrets/default/db/password"), "hunter2");
    assert_eq!(disk.text("configs/default/site/title"), "Hello");
    for path in ["secrets/default", "secrets/default/db", "secrets/default/db/password", "configs/default/site/title"] {
        assert_eq!(disk.mode(path), 0o750, "{path}");
    }

    code.secrets[0].path = Some("app/db".into());
    disk.fetch(&code).await.unwrap();
    assert_eq!(disk.text("secrets/app/db/password"), "hunter2");
    assert_eq!(disk.mode("secrets/app"), 0o750);
    code.secrets[0].path = Some("../userfunc".into());
    assert!(disk.fetch(&code).await.unwrap_err().contains("leads outside"));

    code.secrets = vec![data_set("db", "../other/password", "hunter2")];
    let error = disk.fetch(&code).await.unwrap_err();
    assert_eq!(error, r#"Secret default/db: "../other/password" cannot be a file's name"#);
}
