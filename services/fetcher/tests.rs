//! What lands on disk, for each kind of archive.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::fs::PermissionsExt,
};

use tempfile::TempDir;
use zip::{ZipWriter, write::SimpleFileOptions};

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
    let (server, source) = (Server::answering(200, zip.clone()).await, Disk::new());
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
    let (disk, zip) = (Disk::new(), zip(&[("a", 0o644, "a")]));
    disk.fetch(&literal(environment("jvm"), zip.clone())).await.unwrap();
    disk.fetch(&literal(Environment { keep_archive: true, ..environment("jvm") }, zip.clone())).await.unwrap();
    assert_eq!(fs::read(disk.path("userfunc/deployarchive")).unwrap(), zip);
}

#[tokio::test]
async fn a_tree_is_copied_and_a_missing_file_is_named() {
    let (disk, source) = (Disk::new(), Disk::new());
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

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.add_symlink("link", "../..", SimpleFileOptions::default()).unwrap();
    zip.start_file("link/escaped", SimpleFileOptions::default()).unwrap();
    disk.fetch(&code(Archive::Literal(zip.finish().unwrap().into_inner().into()))).await.unwrap_err();
    assert_eq!(disk.text("userfunc/deployarchive/link"), "../..");
    assert!(!disk.path("escaped").exists());
}

#[test]
fn unpacking_stops_at_the_quota() {
    let package = Package::Bytes(zip(&[("a/b", 0o644, &"0".repeat(600)), ("c", 0o644, &"0".repeat(400))]).into());
    let unpack = |entries, bytes| {
        let disk = Disk::new();
        let mut writer = Writer::new(disk.0.path(), Quota { entries, bytes }).unwrap();
        package.write(&mut writer, Path::new("target"), false).map_err(|error| error.root_cause().to_string())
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
    let (disk, mut code) = (Disk::new(), literal(environment("python"), ""));
    code.secrets = vec![data_set("db", "password", "hunter2")];
    code.config_maps = vec![data_set("site", "title", "Hello")];
    disk.fetch(&code).await.unwrap();
    assert_eq!(disk.text("secrets/default/db/password"), "hunter2");
    assert_eq!(disk.text("configs/default/site/title"), "Hello");
    assert_eq!((disk.mode("secrets/default/db"), disk.mode("secrets/default/db/password")), (0o755, 0o644));

    code.secrets = vec![data_set("db", "../other/password", "hunter2")];
    let error = disk.fetch(&code).await.unwrap_err();
    assert_eq!(error, r#"Secret default/db: "../other/password" cannot be a file's name"#);
}
