use serde_json::{Value, json};

use super::{Settings, environment_pod::pod_spec};
use crate::{
    catalog::{Environment, Workload},
    contract::{Namespace, Uid},
    fetcher::testing,
};

/// `input` has the Environment's `name`, `container`, `podspec`, `secret` and `grace`, and the cluster's `patch` and
/// `unsafe`.
fn build(input: &str) -> Result<Value, super::PodSpecError> {
    let input = yaml(&format!("{{{input}}}"));
    let pod = |field: &str| serde_json::from_value(input[field].clone()).unwrap();
    let settings = Settings {
        fetcher_image: "tapline:1".into(),
        pull_policy: "Never".into(),
        fetcher_resources: serde_json::from_value(yaml("{requests: {cpu: 10m, memory: 16Mi}}")).unwrap(),
        patch: pod("patch"),
        loader_key: "ab".into(),
        unsafe_specs: input["unsafe"].as_str().map(|name| clap::ValueEnum::from_str(name, false).unwrap()),
        exec_sleep: false,
        router_url: None,
    };
    let workload = Workload {
        uid: Uid::new("u").unwrap(),
        namespace: Namespace::new("default").unwrap(),
        labels: [].into(),
        annotations: [].into(),
        container: serde_json::from_value(input["container"].clone()).unwrap(),
        pod_spec: pod("podspec"),
        resources: serde_json::from_value(yaml("{limits: {cpu: 500m, memory: 1Gi}}")).unwrap(),
        image_pull_secret: input["secret"].as_str().map(Into::into),
        grace_seconds: serde_json::from_value(input["grace"].clone()).unwrap_or(0),
        allows_external_network: false,
    };
    let environment =
        Environment { image: "python-env".into(), ..testing::environment(input["name"].as_str().unwrap_or("py")) };
    pod_spec(&settings, &environment, &workload).map(|pod| json!(pod))
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Each row is `input | JSON pointer | expected`.
fn check(table: &str) {
    for row in table.trim().lines() {
        let [input, pointer, expected] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(build(input).unwrap().pointer(pointer).unwrap_or(&Value::Null), &yaml(expected), "{row}");
    }
}

#[test]
fn containers_merge_by_name_and_keep_their_order() {
    check(
        "
        container: {name: '', image: '', resources: {}} | /containers/0/image | python-env
        container: {name: main}, podspec: {containers: []} | /containers/0/name | main
        name: py.3 | /containers/0/name | py-3
        name: fetcher | /containers/0/name | runtime
        container: {resources: {limits: {cpu: 2m}}} | /containers/0/resources/limits | {cpu: 2m, memory: 1Gi}
        container: {args: [a]}, podspec: {containers: [{name: py, args: [a, b]}]} | /containers/0/args | [a, a, b]
        container: {image: a}, patch: {containers: [{name: py, image: b}]} | /containers/0/image | b
        patch: {containers: [{name: z, image: i}]}, podspec: {containers: [{name: a, image: i}]} | /containers/3/name | a
        patch: {initContainers: [{name: a, image: i}]}, podspec: {initContainers: [{name: a, image: j}]} | /initContainers | [{name: a, image: j}]
        container: {ports: [{containerPort: 8888}, {containerPort: 1}]} | /containers/0/ports | [{containerPort: 8888}, {containerPort: 1}]
        container: {volumeMounts: [{name: userfunc, mountPath: /app}]} | /containers/0/volumeMounts/4/mountPath | /app
        container: {lifecycle: {preStop: {exec: {command: [a]}}}} | /containers/0/lifecycle | {preStop: {exec: {command: [a]}}}
        container: {lifecycle: {postStart: {exec: {command: [a]}}}} | /containers/0/lifecycle/preStop/httpGet/path | /v1/hold
        ",
    );
}

#[test]
fn the_environments_pod_spec_goes_over_the_clusters() {
    check(
        "
        grace: 0 | /terminationGracePeriodSeconds | 60
        grace: 360 | /terminationGracePeriodSeconds | 360
        grace: 360, podspec: {terminationGracePeriodSeconds: 0} | /terminationGracePeriodSeconds | 0
        patch: {nodeSelector: {a: b}}, podspec: {nodeSelector: {a: c, d: e}} | /nodeSelector | {a: b, d: e}
        patch: {tolerations: [{key: a}]}, podspec: {tolerations: [{key: b}, {key: a}]} | /tolerations | [{key: a}, {key: b}]
        patch: {imagePullSecrets: [{name: a}]}, secret: b, podspec: {imagePullSecrets: [{name: c}]} | /imagePullSecrets | [{name: b}, {name: c}]
        patch: {securityContext: {fsGroup: 1}}, podspec: {securityContext: {runAsUser: 2}} | /securityContext | {runAsUser: 2, supplementalGroups: [10001]}
        patch: {schedulerName: a}, podspec: {schedulerName: ''} | /schedulerName | a
        podspec: {dnsConfig: {searches: [a]}} | /dnsConfig | {searches: [a]}
        podspec: {serviceAccountName: ''} | /automountServiceAccountToken | false
        unsafe: allow, podspec: {serviceAccountName: own} | /automountServiceAccountToken | null
        patch: {serviceAccount: own} | /automountServiceAccountToken | null
        unsafe: allow, podspec: {automountServiceAccountToken: true} | /automountServiceAccountToken | true
        ",
    );
}

#[test]
fn the_fetcher_can_be_tuned_but_not_replaced() {
    check(
        "
        patch: {containers: [{name: fetcher, resources: {requests: {cpu: 1m}}}]} | /containers/1/resources/requests | {cpu: 1m, memory: 16Mi}
        podspec: {securityContext: {runAsUser: 0}} | /containers/1/securityContext/runAsUser | 10001
        podspec: {securityContext: {runAsUser: 1000}} | /containers/1/securityContext/runAsUser | null
        podspec: {containers: [{name: fetcher, securityContext: {runAsUser: 0}}]} | /containers/1/securityContext/runAsNonRoot | false
        ",
    );
    let fissions = "{name: fetcher, image: a, command: [/fetcher], args: [--loader-key=cd], livenessProbe: {}}";
    assert_eq!(build(&format!("podspec: {{containers: [{fissions}]}}")).unwrap(), build("").unwrap());
}

#[test]
fn the_fetcher_has_no_fixed_user_and_shares_a_group_with_the_runtime() {
    check(
        "
        name: py | /containers/1/securityContext/runAsUser | null
        name: py | /containers/1/securityContext/runAsGroup | 10001
        name: py | /securityContext | {supplementalGroups: [10001]}
        podspec: {securityContext: {supplementalGroups: [5]}} | /securityContext/supplementalGroups | [5, 10001]
        podspec: {securityContext: {runAsGroup: 5}} | /containers/1/securityContext/runAsGroup | 5
        podspec: {securityContext: {runAsGroup: 5}} | /securityContext | {runAsGroup: 5}
        podspec: {securityContext: {fsGroup: 5}} | /securityContext | {fsGroup: 5}
        ",
    );
}

#[test]
fn a_field_that_reaches_beyond_the_pod_needs_the_operators_consent() {
    let mut cases = Vec::new();
    for (setting, field) in [
        ("hostNetwork: true", "hostNetwork"),
        ("hostPID: true", "hostPID"),
        ("hostIPC: true", "hostIPC"),
        ("serviceAccountName: a", "serviceAccountName"),
        ("serviceAccount: a", "serviceAccount"),
        ("automountServiceAccountToken: true", "automountServiceAccountToken"),
        ("volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {path: /data}}]", "volumes[1].hostPath"),
    ] {
        cases.push((format!("podspec: {{{setting}}}"), format!("podspec.{field}")));
    }
    for (setting, field) in [
        ("privileged: true", "privileged"),
        ("allowPrivilegeEscalation: true", "allowPrivilegeEscalation"),
        ("capabilities: {add: [NET_BIND_SERVICE, SYS_TIME]}", "capabilities.add"),
    ] {
        let context = format!("securityContext: {{{setting}}}");
        cases.push((format!("container: {{{context}}}"), format!("container.securityContext.{field}")));
        for (list, name) in
            [("containers", "py"), ("containers", "fetcher"), ("containers", "a"), ("initContainers", "a")]
        {
            let input = format!("podspec: {{{list}: [{{name: {name}, image: i, {context}}}]}}");
            cases.push((input, format!("podspec.{list}[0].securityContext.{field}")));
        }
    }
    for (input, field) in cases {
        let error = build(&format!("unsafe: refuse, {input}")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("spec.runtime.{field}: ")) && error.contains("pods.unsafeSpecs"), "{error}");
        let allowed = build(&format!("unsafe: allow, {input}")).unwrap();
        assert_ne!(allowed, build("").unwrap(), "{input}");
        assert_eq!(build(&format!("unsafe: warn, {input}")).unwrap(), allowed);
    }
    check(
        "
        unsafe: refuse, patch: {hostNetwork: true} | /hostNetwork | true
        unsafe: refuse, podspec: {hostPID: false, serviceAccountName: ''} | /hostPID | false
        unsafe: refuse, container: {securityContext: {privileged: false, capabilities: {add: [NET_BIND_SERVICE]}}} | /containers/0/securityContext/capabilities/add | [NET_BIND_SERVICE]
        ",
    );
}

#[test]
fn an_error_names_its_field() {
    for (input, field) in [
        ("container: {name: fetcher}", "spec.runtime.container.name:"),
        ("container: {env: [{name: A}, {name: A}]}", "spec.runtime.container.env[1].name:"),
        ("container: {ports: [{name: http-env, containerPort: 1}]}", "spec.runtime.container.ports[0].name:"),
        ("container: {volumeMounts: [{name: a, mountPath: /secrets}]}", "container.volumeMounts[0].mountPath:"),
        ("patch: {volumes: [{name: userfunc}]}", "--pod-spec.volumes[0].name:"),
        ("podspec: {containers: [{name: typo}]}", "spec.runtime.podspec.containers[0].image:"),
        ("podspec: {containers: [{name: '', image: a}]}", "spec.runtime.podspec.containers[0].name:"),
        ("podspec: {containers: [{name: fetcher, env: [{name: TAPLINE_POD_UID}]}]}", "containers[0].env[0].name:"),
    ] {
        let error = build(input).unwrap_err().to_string();
        assert!(error.contains(field), "{error}");
    }
}
