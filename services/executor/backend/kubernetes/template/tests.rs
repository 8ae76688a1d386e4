use super::*;
use crate::{
    contract::{Namespace, Uid},
    fetcher::testing,
};

/// `input` has the Environment's `name`, `container`, `podspec`, `secret` and `grace`, and the cluster's `patch`.
fn build(input: &str) -> Result<Value, String> {
    let input = yaml(&format!("{{{input}}}"));
    let pod = |field: &str| serde_json::from_value(input[field].clone()).unwrap();
    let settings = Settings {
        fetcher_image: "tapline:1".into(),
        pull_policy: "Never".into(),
        fetcher_resources: serde_json::from_value(yaml("{requests: {cpu: 10m, memory: 16Mi}}")).unwrap(),
        patch: pod("patch"),
        loader_key: "ab".into(),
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
        patch: {securityContext: {fsGroup: 1}}, podspec: {securityContext: {runAsUser: 2}} | /securityContext | {runAsUser: 2}
        patch: {schedulerName: a}, podspec: {schedulerName: ''} | /schedulerName | a
        podspec: {dnsConfig: {searches: [a]}} | /dnsConfig | {searches: [a]}
        podspec: {serviceAccountName: ''} | /automountServiceAccountToken | false
        podspec: {serviceAccountName: own} | /automountServiceAccountToken | null
        patch: {serviceAccount: own} | /automountServiceAccountToken | null
        podspec: {automountServiceAccountToken: true} | /automountServiceAccountToken | true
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
        let error = build(input).unwrap_err();
        assert!(error.contains(field), "{error}");
    }
}
