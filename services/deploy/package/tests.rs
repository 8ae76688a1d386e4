//! Packing, targets, and the upload to storagesvc.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::SystemTime,
};

use http::{Request, Response};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::json;
use tower::{BoxError, service_fn};

use super::{PackageSettings, Target, content::Content, native, portable, storage::Storage};
use crate::{
    catalog::{Archive, Language},
    oci::ImageConfig,
    signature::{CanonicalRequest, RequestSignature, Signer},
};

fn content(files: &[(&str, &[u8])]) -> Content {
    let folder = tempfile::tempdir().unwrap();
    let mut tree = BTreeMap::new();
    for (index, (name, bytes)) in files.iter().enumerate() {
        let path = folder.path().join(index.to_string());
        fs::write(&path, bytes).unwrap();
        tree.insert(name.into(), path);
    }
    let mut content = Content::new(Archive::Tree(tree.into())).unwrap();
    content.keep_alive(folder);
    content
}

#[test]
fn a_zip_depends_only_on_names_contents_and_what_is_executable() {
    let first = content(&[("a.py", b"a"), ("lib/b.py", b"b")]);
    let second = content(&[("lib/b.py", b"b"), ("a.py", b"a")]);
    let path = second.files.values().next().unwrap();
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    let zip = first.to_bytes().unwrap();
    assert_eq!(zip, second.to_bytes().unwrap());
    assert!(second.is_zipped_in(&zip));

    fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    let others = [
        second,
        content(&[("a.py", b"a")]),
        content(&[("a.py", b"A"), ("lib/b.py", b"b")]),
        content(&[("a.py", b"a"), ("lib/b.py", b"b"), ("c", b"")]),
    ];
    for other in others {
        assert!(other.to_bytes().unwrap() != zip && !other.is_zipped_in(&zip));
    }
}

#[test]
fn a_lone_zip_is_sent_as_it_is_but_unzipped_for_an_image() {
    let zip = content(&[("a.py", b"a"), (".hidden/b", b"b")]).to_bytes().unwrap();
    let holder = content(&[("code.zip", &zip)]);
    let mut lone = Content::new(Archive::File(holder.files.values().next().unwrap().clone())).unwrap();
    assert_eq!(lone.to_bytes().unwrap(), zip);
    lone.make_folder().unwrap();
    assert!(lone.is_zipped_in(&zip));
}

#[test]
fn builds_on_two_machines_give_one_archive() {
    let built_in = |home: &str| {
        let script = format!("#!{home}/bin/python3\n");
        let record = format!(
            "x/a.py,h,1\r\n../../bin/x,{home},1\r\nx/__pycache__/a.pyc,,\r\nx-1.dist-info/direct_url.json,{home},1\r\n"
        );
        let mut built = content(&[
            ("bin/own", b"#!/usr/bin/python3\n"),
            ("bin/x", script.as_bytes()),
            ("x/a.py", b"a"),
            ("x/__pycache__/a.pyc", home.as_bytes()),
            ("x-1.dist-info/RECORD", record.as_bytes()),
            ("x-1.dist-info/direct_url.json", home.as_bytes()),
        ]);
        portable::remove_local_details(&mut built, |name| name.ends_with("own")).unwrap();
        built.to_bytes().unwrap()
    };
    let expected =
        [("bin/own", &b"#!/usr/bin/python3\n"[..]), ("x/a.py", b"a"), ("x-1.dist-info/RECORD", b"x/a.py,h,1\r\n")];
    assert_eq!(built_in("/home/ada"), content(&expected).to_bytes().unwrap());
    assert_eq!(built_in("/home/ada"), built_in("/Users/bob"));
}

#[test]
fn native_code_must_fit_the_image() {
    let elf =
        |machine: u8, library: &str| [&b"\x7fELF"[..], &[0; 14], &[machine, 0, 0], library.as_bytes(), &[0]].concat();
    let alpine = "arch=amd64,libc=musl,python=3.13";
    let extension = "a/b.cpython-313-x86_64-linux-musl.so";
    let addon = "node_modules/a/build/Release/a.node";
    for (target, name, bytes, expected) in [
        (alpine, extension, elf(62, "libc.musl-x86_64.so.1"), ""),
        (alpine, extension, elf(183, ""), "built for arm64"),
        (alpine, "a/b.abi3.so", elf(62, "libc.so.6"), "built for glibc"),
        (alpine, "a/b.cpython-312-x86_64-linux-musl.so", elf(62, ""), "built for cpython-312"),
        (alpine, "a/b.cpython-313-darwin.so", b"\xcf\xfa\xed\xfe".to_vec(), "another system"),
        (alpine, addon, elf(62, "libc.so.6"), "built for glibc"),
        (alpine, "node_modules/a/prebuilds/darwin-x64/a.node", Vec::new(), ""),
        ("arch=amd64,libc=glibc", addon, elf(62, "libc.so.6"), ""),
        ("arch=amd64", addon, elf(62, "libc.so.6"), "tapline.io/target"),
        ("arch=amd64", "a/b.py", Vec::new(), ""),
    ] {
        let error = native::check(&content(&[(name, &bytes)]), &target.parse().unwrap()).err();
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(expected) && error.is_empty() == expected.is_empty(), "{name}: {error:?}");
    }
}

#[test]
fn a_target_is_read_from_an_images_config_and_given_to_the_tools() {
    let config = ImageConfig {
        architecture: "arm64".into(),
        os: "linux".into(),
        variables: [("PYTHON_VERSION".into(), "3.12.4".into())].into(),
        history: vec!["ADD alpine-minirootfs-3.20.0-aarch64.tar.gz /".into()],
    };
    let target = Target::of_config(&config);
    assert_eq!(target.to_string(), "arch=arm64,libc=musl,python=3.12");
    let pip = target.variables(Some(Language::Python)).unwrap();
    assert_eq!(
        (&*pip["PIP_PLATFORM"], &*pip["PIP_PYTHON_VERSION"]),
        ("musllinux_1_2_aarch64 musllinux_1_1_aarch64", "3.12")
    );
    let npm = target.variables(Some(Language::Node)).unwrap();
    assert_eq!((&*npm["npm_config_cpu"], &*npm["npm_config_libc"]), ("arm64", "musl"));
    assert!(target.variables(Some(Language::Go)).unwrap_err().to_string().contains("same Go release"));
    let on_mainframe: Target = "go=1.26.1, arch=s390x".parse().unwrap();
    assert!(on_mainframe.variables(Some(Language::Go)).unwrap_err().to_string().contains("must be built on Linux"));
    for wrong in ["python=3", "python=3.x", "libc=", "arch=x86", "ruby=3.1", "go=1.26"] {
        assert!(wrong.parse::<Target>().unwrap_err().to_string().contains(wrong));
    }
}

#[tokio::test]
async fn an_upload_goes_through_the_api_server_and_is_signed_for_storagesvc() {
    const PROXY: &str = "/api/v1/namespaces/fission/services/storagesvc:80/proxy";
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let server = service_fn(move |request: Request<Body>| {
        let seen = seen.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            let uri = head.uri.to_string();
            let answer = if let Some(target) = uri.strip_prefix(PROXY) {
                let signature = RequestSignature::of(&head.headers).ok().unwrap();
                let canonical = CanonicalRequest::new(head.method.as_str(), target, &body, signature.time);
                assert!(signature.is_signed_by_any(&[Signer::new(b"key", "storagesvc")], &canonical));
                seen.lock().push((format!("{} {target}", head.method), head.headers.get("x-file-size").cloned(), body));
                json!({"id": "/fission/a b"})
            } else if uri.contains("/secrets/fission-internal-auth") {
                json!({"data": {"secret": "a2V5"}})
            } else {
                json!({"metadata": {"name": "storagesvc"}})
            };
            Ok::<_, BoxError>(Response::new(Body::from(answer.to_string().into_bytes())))
        }
    });
    let settings = PackageSettings { fission_namespace: "fission".into(), ..PackageSettings::default() };
    let storage = Storage::find(&Client::new(server, "default"), &settings).await.unwrap();
    let url = storage.upload(b"code").await.unwrap();
    assert_eq!(url, "http://storagesvc.fission/v1/archive?id=%2Ffission%2Fa%20b");
    let calls = calls.lock();
    assert_eq!((&*calls[0].0, calls[0].1.clone()), ("POST /v1/archive", Some(4.into())));
    assert!(String::from_utf8_lossy(&calls[0].2).contains("\r\n\r\ncode\r\n--"));
    assert_eq!(calls[1].0, "HEAD /v1/archive?id=%2Ffission%2Fa%20b");
}

#[test]
fn a_lone_file_gets_the_name_that_its_entry_point_looks_for() {
    let name = |file: &str, entry_point| super::content::name_in_folder(file.as_ref(), entry_point).ok();
    for (file, entry_point, expected) in [
        ("big.py", "", Some("main.py")),
        ("big.py", "a.b.run", Some("a/b.py")),
        ("bundle.mjs", "lib/app.run", Some("lib/app.mjs")),
        ("big.php", "index.php::handler", Some("index.php")),
        ("big.sh", "", None),
        ("big.sh", "../big.sh", None),
    ] {
        assert_eq!(name(file, entry_point), expected.map(Into::into), "{file} {entry_point}");
    }
}
