use std::time::Duration;

use http::Method;
use serde_json::json;

use super::*;
use crate::{
    catalog::{Archive, fixtures::*},
    contract::{Limits, Name, TriggerPath},
    testing::{self, key},
};

macro_rules! parsed {
    ($variant:ident, $yaml:expr) => {
        match parse(&$yaml).unwrap().1 {
            Object::$variant(object) => object,
            other => panic!("parsed as {other:?}"),
        }
    };
}

fn error(yaml: &str) -> String {
    parse(yaml).unwrap_err().to_string()
}

fn limits(spec: &str) -> Limits {
    parsed!(Function, function("f", spec)).limits
}

fn route(spec: &str) -> String {
    with_spec("HTTPTrigger", "t", spec)
}

#[test]
fn absent_null_and_zero_limits_take_fissions_defaults() {
    for spec in ["", "concurrency: null, secrets: null", "concurrency: 0, requestsPerPod: 0, functionTimeout: 0"] {
        assert_eq!(limits(spec), testing::limits(500, 1), "{spec}");
    }
}

#[test]
fn limits_keep_their_special_cases() {
    assert_eq!(limits("idletimeout: 0").idle_timeout, Duration::ZERO);
    assert_eq!(limits("concurrency: -1").kind.pool_limits().concurrency.get(), u32::MAX);
    assert_eq!(limits("onceOnly: 'yes', requestsPerPod: 9").kind.pool_limits().requests_per_pod.get(), 1);
    assert_eq!(limits("functionTimeout: 1e30").function_timeout, Duration::from_secs(365 * 24 * 60 * 60));
}

#[test]
fn capitalisation_quotes_and_unknown_fields_do_not_matter() {
    assert_eq!(limits("Concurrency: '7', REQUESTSPERPOD: '2.0', colour: [blue]"), testing::limits(7, 2));
}

#[test]
fn variables_and_mount_paths_that_fission_refuses_are_named() {
    let key = "secretKeyRef: {name: a, key: k}";
    let table = format!(
        "env: [{{value: x}}] | spec.env[0].name is required
        env: [{{name: 'A=hunter2'}}] | spec.env[0].name must be printable ASCII without '='
        env: [{{name: A}}, {{name: A}}] | spec.env[1].name repeats A
        env: [{{name: FISSION_ROUTER_URL}}] | spec.env[0].name is FISSION_ROUTER_URL, which is reserved
        env: [{{name: no_proxy}}] | spec.env[0].name is no_proxy, which is reserved
        env: [{{name: A, value: hunter2, valueFrom: {{{key}}}}}] | spec.env[0] must have only one of
        env: [{{name: A, valueFrom: {{}}}}] | spec.env[0].valueFrom must have exactly one of
        env: [{{name: A, valueFrom: {{fieldRef: {{}}}}}}] | spec.env[0].valueFrom must have exactly one of
        env: [{{name: A, valueFrom: {{{key}, configMapKeyRef: {{}}}}}}] | spec.env[0].valueFrom must have exactly one of
        env: [{{name: A, valueFrom: {{secretKeyRef: {{key: k}}}}}}] | spec.env[0].valueFrom.secretKeyRef.name is required
        envFrom: [{{prefix: A}}] | spec.envFrom[0] needs a secretRef or a configMapRef
        envFrom: [{{secretRef: {{name: a}}, configMapRef: {{name: a}}}}] | spec.envFrom[0] must have only one of
        envFrom: [{{configMapRef: {{}}}}] | spec.envFrom[0].configMapRef.name is required
        InvokeStrategy: {{ExecutionStrategy: {{ExecutorType: container}}}}, secrets: [{{name: a}}], \
            envFrom: [{{secretRef: {{name: b}}}}] | spec.envFrom cannot be used with secrets
        secrets: [{{name: a, mountPath: /etc}}] | spec.secrets[0].mountPath must be relative
        secrets: [{{name: a, mountPath: 'a\\b'}}] | spec.secrets[0].mountPath must have no backslash
        secrets: [{{name: a, mountPath: a/..}}] | spec.secrets[0].mountPath must name a folder below
        configmaps: [{{name: a, mountPath: a/../../b}}] | spec.configmaps[0].mountPath must name a folder below
        secrets: [{{mountPath: a}}] | spec.secrets[0].name is required
        secrets: [{{name: a, mountPath: x}}, {{name: b, mountPath: ./x/}}] | spec.secrets[1] has the same folder
        secrets: [{{name: a, mountPath: default/b}}, {{name: b}}] | spec.secrets[1] has the same folder"
    );
    for (spec, expected) in table.lines().map(|row| row.split_once(" | ").unwrap()) {
        let error = error(&function("f", spec));
        assert!(error.starts_with(expected) && !error.contains("hunter2"), "{spec}: {error}");
    }
    let both = "secrets: [{name: a, mountPath: 'x//./z/../y/'}], configmaps: [{name: a, mountPath: x/y}]";
    assert_eq!(parsed!(Function, function("f", both)).secrets.first().unwrap().folder(), "x/y");
}

#[test]
fn references_default_to_the_functions_namespace() {
    let spec = parsed!(Function, function("shop/f", "secrets: [{name: a, namespace: ''}, {name: a}, null]"));
    assert_eq!(spec.environment, Key::new("shop", "python").ok());
    assert_eq!(spec.package, Key::new("shop", "f").ok());
    assert_eq!(Vec::from_iter(spec.secrets.iter().map(|it| &it.key)), [&Key::new("shop", "a").unwrap()]);
}

#[test]
fn an_error_names_the_field() {
    let many = |item: fn(usize) -> String, count| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let secrets = many(|n| format!("{{name: s{n}}}"), 257);
    let weights = |weights: &str| route(&format!("prefix: /, functionref: {{functionweights: {{{weights}}}}}"));
    let archive = |archive| with_spec("Package", "p", &format!("deployment: {{{archive}}}"));
    for (yaml, expected) in [
        (function("f", "concurrency: many"), "spec.concurrency must be a whole number"),
        (function("f", "retainPods: -1"), "spec.retainPods must not be negative"),
        (function("f", "onceOnly: perhaps"), "spec.onceOnly must be true or false"),
        (function("f", "secrets: db"), "spec.secrets must be a list"),
        (function("f", "secrets: [db]"), "spec.secrets[0] must be a mapping"),
        (function("f", &format!("secrets: [{secrets}]")), "spec.secrets has more than 256 entries"),
        (environment("", ""), "metadata.name is required"),
        (environment("../e", ""), "metadata.namespace must be 1 to 253 ASCII letters"),
        (environment(&"e".repeat(254), ""), "metadata.name must be 1 to 253 ASCII letters"),
        (environment("e", "version: 4"), "spec.version must be 1, 2 or 3"),
        (archive("url: 'file:///code.zip'"), "spec.deployment.url must begin with archive://"),
        (archive("url: 'http://a/b', checksum: {sum: abc}"), "spec.deployment.checksum.sum must be 64"),
        (archive("url: 'http://a/b', checksum: {type: md5, sum: a}"), "spec.deployment.checksum.type must be sha256"),
        (route("functionref: {name: f}"), "spec needs a relativeurl or a prefix"),
        (route("prefix: /, methods: [GET, FETCH]"), "spec.methods[1] must be one HTTP method"),
        (route("prefix: /"), "spec.functionref.name is required"),
        (route("prefix: '/{a:[}'"), "spec.prefix is no valid path: its regular expression is invalid"),
        (trigger("t", "/{id"), "spec.relativeurl is no valid path: its braces are unbalanced"),
        (trigger("t", &"/".repeat(2_049)), "spec.relativeurl is longer than 2048 bytes"),
        (weights("a: 0"), "spec.functionref.functionweights needs a function with a weight above 0"),
        (weights("a: 1000001"), "spec.functionref.functionweights.a must not exceed 1000000"),
        (weights(&many(|n| format!("f{n}: 1"), 101)), "spec.functionref.functionweights has more than 100"),
        (secret("s", &format!("big: {}", "x".repeat((1 << 20) + 1))), "the document holds more than 1 MiB"),
    ] {
        let error = error(&yaml);
        assert!(error.starts_with(expected), "{error:?} should begin with {expected:?}");
    }
}

#[test]
fn the_pool_size_counts_only_from_version_3() {
    for (spec, size) in [("version: 2, poolsize: 9", 3), ("poolsize: 9", 9), ("", 0), ("poolsize: 99999", 1_000)] {
        assert_eq!(parsed!(Environment, environment("e", spec)).pool_size, size, "{spec}");
    }
}

#[test]
fn a_sidecars_variables_are_not_the_runtimes() {
    let containers = "[{name: e, env: [{name: OWN}]}, {name: sidecar, env: [{name: OTHER}]}]";
    let spec = parsed!(Environment, environment("e", &format!("runtime: {{podspec: {{containers: {containers}}}}}")));
    assert_eq!(Vec::from_iter(spec.variables.env.iter().map(|(name, _)| name)), ["OWN"]);
}

#[test]
fn a_package_runs_from_its_literal_then_its_url_then_its_source() {
    let archive = |spec: &str| match parsed!(Package, with_spec("Package", "p", spec)) {
        Package::Ready(content) => Some(content.archive),
        _ => None,
    };
    let literal = Some(Archive::Literal("hi".into()));
    assert_eq!(archive("deployment: {literal: aGk, url: 'http://a/b'}"), literal);
    let source = parsed!(Package, with_spec("Package", "p", "deployment: {checksum: {}}, source: {literal: aGk=}"));
    assert!(matches!(source, Package::Source(source, _) if matches!(*source, Package::Ready(_))));
    assert_eq!(
        archive(&format!("deployment: {{url: 'http://a/b', checksum: {{sum: {}}}}}", "AB".repeat(32))),
        Some(Archive::Url { url: "http://a/b".into(), sha256: Some("ab".repeat(32)) })
    );
    assert_eq!(archive("deployment: {}, source: null"), None);
}

#[test]
fn a_path_gains_its_missing_slash_and_a_prefix_wins() {
    assert_eq!(parsed!(Trigger, trigger("t", "items/{id}")).path, TriggerPath::Whole("/items/{id}".into()));
    let both = route("prefix: api, keepPrefix: true, relativeurl: /x, functionref: {name: f}");
    assert_eq!(parsed!(Trigger, both).path, TriggerPath::Prefix { prefix: "/api".into(), keep: true });
}

#[test]
fn a_trigger_joins_its_methods_and_reads_weights() {
    let reference = "functionref: {type: function-weights, functionweights: {a: 90, b: 10}}";
    let trigger = parsed!(Trigger, route(&format!("prefix: /, method: PUT, methods: [get, GET], {reference}")));
    assert_eq!(trigger.methods[..], [Method::GET, Method::PUT]);
    assert_eq!(trigger.functions[..], [(Name::new("a").unwrap(), 90), (Name::new("b").unwrap(), 10)]);
}

#[test]
fn plain_data_overrides_encoded_data() {
    for (kind, encoded, plain) in [("Secret", "data", "stringData"), ("ConfigMap", "binaryData", "data")] {
        let data = parsed!(Data, document(kind, "d", &format!("{encoded}: {{a: aGk=, B: aGk=}}\n{plain}: {{B: 80}}")));
        assert_eq!(data.set.key, key("d"));
        assert_eq!(data.set.entries, [("a".into(), "hi".into()), ("B".into(), "80".into())].into());
    }
}

#[test]
fn a_secrets_value_shows_in_no_error_and_no_debug_output() {
    for body in ["data: {a: 'hunter2!'}", "stringData: {'a:hunter2': }", "stringData: hunter2", "data: {a: [hunter2]}"]
    {
        assert!(!error(&document("Secret", "s", body)).contains("hunter2"), "{body}");
    }
    assert!(!format!("{:?}", parse(&secret("s", "a: hunter2")).unwrap()).contains("hunter2"));
}

#[test]
fn a_data_key_cannot_leave_its_folder() {
    for name in ["../a", "a/b", "..", "."] {
        assert!(error(&secret("s", &format!("'{name}': x"))).contains("no safe file name"), "{name}");
    }
}

#[test]
fn only_a_function_needs_a_generation() {
    let document = json!({"metadata": {"uid": "u", "resourceVersion": "7"}});
    assert_eq!(Version::read(Kind::Secret, &document).unwrap().generation.get(), 1);
    assert!(Version::read(Kind::Function, &document).is_err());
}

#[test]
fn an_oci_package_is_pulled_by_its_digest_and_only_valid_combinations_are_taken() {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let parse = |spec: &str| {
        let spec: serde_json::Value = serde_saphyr::from_str(&format!("{{{}}}", spec.replace("SUM", &digest))).unwrap();
        Package::parse(&Field::root(&spec)).map_err(|error| error.to_string())
    };
    let valid =
        "deployment: {oci: {image: 'r.example/a:1', digest: 'SUM', subPath: b/c/, imagePullSecrets: [{name: s}]}}";
    let Ok(Package::Ready(Content { archive: Archive::Oci(package), .. })) = parse(valid) else { panic!() };
    assert_eq!(package.image.whole(), format!("r.example/a:1@{digest}"));
    assert_eq!((package.sub_path.to_str(), &package.pull_secrets[..]), (Some("b/c"), &["s".to_owned()][..]));
    assert!(matches!(parse("deployment: {literal: aGk, oci: {image: ''}}"), Ok(Package::Ready(_))));
    for (spec, field) in [
        ("deployment: {oci: {image: a}, url: 'http://a/b'}", "deployment.url "),
        ("deployment: {oci: {image: a}, literal: aGk}", "deployment.literal "),
        ("deployment: {url: 'oci://r.example/a'}", "deployment.url "),
        ("deployment: {type: oci}", "deployment.oci.image "),
        ("deployment: {oci: {subPath: a}}", "deployment.oci.image "),
        ("deployment: {oci: {image: 'https://r.example/a'}}", "deployment.oci.image "),
        ("deployment: {oci: {image: 'a@SUM', digest: 'SUM'}}", "deployment.oci.digest "),
        ("deployment: {oci: {image: a, digest: 'sha256:AB'}}", "deployment.oci.digest "),
        ("deployment: {oci: {image: a, subPath: /b}}", "deployment.oci.subPath "),
        ("deployment: {oci: {image: a, subPath: b/../..}}", "deployment.oci.subPath "),
        ("deployment: {oci: {image: a, imagePullSecrets: [{name: b/c}]}}", "deployment.oci.imagePullSecrets[0].name "),
        ("source: {oci: {image: a}}", "source.oci "),
    ] {
        let error = parse(spec).unwrap_err();
        assert!(error.starts_with(field), "{spec}: {error}");
    }
}
