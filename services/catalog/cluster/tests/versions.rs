//! How versions and aliases are read and resolved.

use super::*;
use crate::catalog::{Alias, Archive, Unresolved};

fn digest(digit: &str) -> String {
    format!("sha256:{}", digit.repeat(64))
}

/// A version of `a/f` that runs this Package.
fn version(sequence: u32, package: &str, digest: &str) -> String {
    let references = format!("environment: {{name: python}}, package: {{packageref: {{name: {package}}}}}");
    let snapshot = format!("{{{references}, secrets: [{{name: db}}], functionTimeout: {sequence}}}");
    let spec = format!("functionName: f, functionGeneration: 7, packageDigest: '{digest}', snapshot: {snapshot}");
    with_spec("FunctionVersion", &format!("a/f-v{sequence}"), &format!("{spec}, envObservedGeneration: 1"))
}

fn alias(spec: &str) -> String {
    with_spec("FunctionAlias", "a/prod", &format!("functionName: f, {spec}"))
}

#[track_caller]
fn alias_in(batch: &[Change]) -> &Alias {
    batch.iter().find_map(|change| if let Change::Alias(alias) = change { Some(alias) } else { None }).unwrap()
}

#[test]
fn a_version_is_a_function_of_its_own_that_lives_as_long_as_the_live_one() {
    let own = vec![literal_package("a/f-v1-pkg", "Yg=="), version(1, "f-v1-pkg", &digest("1"))];
    let mut fixture = Fixture::started(&[tenant("a"), own].concat());
    assert_eq!(fixture.view.working(), ["a/f", "a/f:f-v1"]);
    let config = fixture.view.functions["a/f:f-v1"].config.clone();
    let meta = &config.meta;
    assert_eq!((meta.name().as_str(), meta.version(), meta.generation().get()), ("f", Some("f-v1"), 7));
    assert_eq!(config.limits.function_timeout.as_secs(), 1);

    fixture.put(&literal_package("a/f", "Yw=="));
    fixture.set("Function a/f", "metadata.generation", json!(8));
    assert_eq!(fixture.view.revision("a/f:f-v1"), config.revision);
    fixture.set("Secret a/db", "stringData.password", json!("two"));
    assert_ne!(fixture.view.revision("a/f:f-v1"), config.revision);

    fixture.set("Function a/f", "metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z"));
    assert!(fixture.view.functions.is_empty());
}

#[test]
fn a_version_keeps_its_image_when_the_package_that_it_shares_moves_on() {
    let package = |digit| {
        with_spec("Package", "a/f", &format!("deployment: {{oci: {{image: r.test/f, digest: '{}'}}}}", digest(digit)))
    };
    let mut fixture = Fixture::started(&[tenant("a"), vec![package("1"), version(1, "f", &digest("1"))]].concat());
    let revision = fixture.view.revision("a/f:f-v1");
    fixture.put(&package("2"));
    let Archive::Oci(pulled) = &fixture.view.functions["a/f:f-v1"].code.as_ref().unwrap().archive else { panic!() };
    assert_eq!(pulled.image.digest(), Some(&*digest("1")));
    assert_eq!(fixture.view.revision("a/f:f-v1"), revision);
    fixture.put(&literal_package("a/f", "Yw=="));
    assert_eq!(fixture.view.working(), ["a/f"]);
}

#[test]
fn a_version_of_an_earlier_function_of_the_same_name_is_not_served() {
    let mut fixture = Fixture::started(&[tenant("a"), vec![version(1, "f", "")]].concat());
    fixture.set("FunctionVersion a/f-v1", "spec.functionUID", json!("earlier"));
    assert_eq!(fixture.view.working(), ["a/f"]);
    assert!(alias_in(&fixture.put(&alias("version: f-v1"))).wanted.is_err());
}

#[test]
fn an_alias_follows_the_newest_version_of_its_digest_and_notices_a_changed_environment() {
    let mut fixture = Fixture::started(&tenant("a"));
    let batch = fixture.put(&alias(&format!("packageDigest: '{}'", digest("1"))));
    assert_eq!(alias_in(&batch).wanted, Err(Unresolved::DigestUnmatched));
    fixture.put(&version(9, "f", &digest("1")));
    assert_eq!(alias_in(&fixture.put(&version(10, "f", &digest("1")))).wanted.as_ref().unwrap().to_string(), "f-v10");
    assert!(matches!(fixture.put(&version(11, "f", &digest("2")))[..], [Change::Function(_)]));

    let batch = fixture.set("Environment a/python", "metadata.generation", json!(2));
    assert_eq!(alias_in(&batch).has_environment_changed, Some(true));
    let batch = fixture.set("FunctionAlias a/prod", "spec.functionName", json!("g"));
    assert!(matches!(&batch[..], [Change::Alias(_), Change::AliasRemoved(old)] if old.to_string() == "a/f:prod"));
}

#[test]
fn roles_that_forbid_the_newer_kinds_do_not_keep_functions_from_being_served() {
    let mut fixture = Fixture::new(Scope::default(), &[tenant("a"), vec![version(1, "f", "")]].concat());
    fixture.list(|source| !source.is_dispensable());
    for kind in [Kind::FunctionVersion, Kind::Alias, Kind::TimeTrigger] {
        fixture.update(Update::Forbidden(Source::Objects(kind, None)));
    }
    assert_eq!(fixture.view.working(), ["a/f"]);
    fixture.list(Source::is_dispensable);
    fixture.update(Update::Forbidden(Source::Objects(Kind::FunctionVersion, None)));
    assert_eq!(fixture.view.working(), ["a/f", "a/f:f-v1"]);
}

#[test]
fn what_fission_would_refuse_is_refused_by_its_field() {
    let trigger = |reference| with_spec("HTTPTrigger", "t", &format!("relativeurl: /, functionref: {{{reference}}}"));
    for (yaml, expected) in [
        (alias(""), "spec needs exactly one of"),
        (alias("version: g-v1"), "spec.version must be the full name of a version, such as f-v1"),
        (alias("version: f-v01"), "spec.version must be the full name"),
        (alias("packageDigest: sha256:1"), "spec.packageDigest must be"),
        (alias("version: f-v1, weight: 101, secondaryVersion: f-v2"), "spec.weight must be from 0 to 100"),
        (alias("version: f-v1, weight: 0"), "spec.weight needs a secondaryVersion"),
        (alias("version: f-v1, weight: 1, secondaryVersion: f-v1"), "spec.secondaryVersion must differ"),
        (alias("version: f-v1").replace("prod", "f-v2"), "metadata.name is the name of a version"),
        (version(1, "f", "").replace("f-v1", "first"), "metadata.name must be f-v and a number"),
        (version(1, "f", "").replace("functionTimeout: 1", "idletimeout: -1"), "spec.snapshot.idletimeout must not"),
        (function("f", "versioning: {retain: 0}"), "spec.versioning.retain must be at least 1"),
        (function("f", "versioning: {mode: always}"), "spec.versioning.mode must be auto or manual"),
        (trigger("name: f, alias: a, version: f-v1"), "spec.functionref.version cannot be set together"),
        (trigger("name: f, version: prod"), "spec.functionref.version must be the full name"),
        (trigger("functionweights: {f: 1}, alias: a"), "spec.functionref.type must be name if"),
    ] {
        let error = parse(&yaml).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
