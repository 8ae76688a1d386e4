use super::*;
use crate::{
    catalog::fixtures::*,
    contract::{Generation, ResourceVersion, Uid},
    testing::key,
};

fn put(store: &mut Store, yaml: &str) {
    let (id, object) = parse(yaml).unwrap();
    let version = Version {
        uid: Uid::new(id.key.to_string()).unwrap(),
        resource_version: ResourceVersion::new("1").unwrap(),
        generation: Generation::new(1).unwrap(),
    };
    store.upsert(id, version, object);
}

fn apply(store: &mut Store, documents: &[String]) -> Vec<String> {
    documents.iter().for_each(|yaml| put(store, yaml));
    let describe = |change| match change {
        Change::Environment(environment) => format!("+environment {}", environment.key.name),
        Change::Function(function) => format!("+function {}", function.config.meta.name()),
        Change::Alias(alias) => format!("+alias {}", alias.key.name),
        Change::AliasRemoved(key) => format!("-alias {}", key.name),
        Change::Trigger(trigger) => format!("+trigger {}", trigger.key.name),
        Change::EnvironmentRemoved(key) => format!("-environment {}", key.name),
        Change::FunctionRemoved(key) => format!("-function {}", key.name),
        Change::TriggerRemoved(key) => format!("-trigger {}", key.name),
        Change::TimeTrigger(trigger) => format!("+timer {}", trigger.key.name),
        Change::Edit(edit) => format!("edit of {}", edit.object.name),
        Change::TimeTriggerRemoved(key) => format!("-timer {}", key.name),
        Change::UnlistedNamespaces(namespaces) => format!("unread {namespaces:?}"),
    };
    store.take_changes().into_iter().map(describe).collect()
}

/// The functions `a` and `b`, of which `a` reads the Secret `db`.
fn two_functions() -> Store {
    let mut store = Store::default();
    let documents = [
        trigger("a", "/a"),
        function("a", "secrets: [{name: db}]"),
        function("b", ""),
        literal_package("a", "YQ=="),
        literal_package("b", "Yg=="),
        secret("db", "password: one"),
        environment("python", "poolsize: 1"),
    ];
    assert_eq!(apply(&mut store, &documents), ["+environment python", "+function a", "+function b", "+trigger a"]);
    store
}

fn fault(store: &Store, function: &str) -> Option<String> {
    store.functions[&key(function)].fault().map(String::from)
}

fn variables(container: &str) -> Result<Vec<String>, ResolveError> {
    let mut store = Store::default();
    let python = environment("python", &format!("runtime: {{container: {{{container}}}}}"));
    apply(&mut store, &[python, secret("db", "user: ann, password: hunter2")]);
    match store.environments.get(&key("python")) {
        Some(python) => Ok(python.variables.0.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        None => Err(store.faults[&Kind::Environment.id(&key("python"))].clone()),
    }
}

#[test]
fn writing_the_same_again_changes_nothing() {
    let changes = apply(&mut two_functions(), &[function("b", ""), trigger("a", "/a"), secret("db", "password: one")]);
    assert_eq!(changes, [""; 0]);
}

#[test]
fn an_edit_revises_only_the_functions_that_load_it() {
    for edit in [literal_package("a", "Yw=="), secret("db", "password: two")] {
        let mut store = two_functions();
        let before = store.functions[&key("a")].config.clone();
        assert_eq!(apply(&mut store, &[edit]), ["+function a"]);
        let after = &store.functions[&key("a")].config;
        assert_ne!(after.revision, before.revision);
        assert_eq!(after.meta, before.meta);
    }
}

#[test]
fn an_environments_variables_revise_its_functions_and_its_pool_size_does_not() {
    let revisions = |store: &Store| {
        (store.environments[&key("python")].revision.clone(), store.functions[&key("b")].config.clone())
    };
    let mut store = two_functions();
    let before = revisions(&store);
    apply(&mut store, &[environment("python", "poolsize: 5")]);
    assert_eq!(store.environments[&key("python")].pool_size, 5);
    assert_eq!(revisions(&store), before);

    apply(&mut store, &[environment("python", "runtime: {container: {env: [{name: A, value: b}]}}")]);
    let after = revisions(&store);
    assert_ne!(after.0, before.0);
    assert_ne!(after.1.revision, before.1.revision);
}

#[test]
fn a_function_says_what_it_lacks_and_heals_when_that_arrives() {
    let mut store = Store::default();
    apply(&mut store, &[function("f", "secrets: [{name: db}]")]);
    for (missing, arrival) in [
        ("Environment default/python", environment("python", "")),
        ("Package default/f", literal_package("f", "YQ==")),
        ("Secret default/db", secret("db", "")),
    ] {
        assert_eq!(fault(&store, "f"), Some(format!("{missing} does not exist")));
        apply(&mut store, &[arrival]);
    }
    assert_eq!(fault(&store, "f"), None);
    assert!(store.faults.is_empty());
}

#[test]
fn a_function_cannot_read_another_namespaces_secret() {
    let mut store = two_functions();
    apply(&mut store, &[secret("bank/db", "a: b"), function("b", "secrets: [{name: db, namespace: bank}]")]);
    assert_eq!(fault(&store, "b").unwrap(), "Secret bank/db is outside the function's namespace, default");
}

#[test]
fn users_are_removed_before_what_they_used_and_nothing_is_left() {
    let mut store = two_functions();
    Vec::from_iter(store.objects.keys().cloned()).iter().for_each(|id| store.remove(id));
    assert_eq!(apply(&mut store, &[]), ["-trigger a", "-function a", "-function b", "-environment python"]);
    assert!(store.index == ReverseIndex::default() && store.faults.is_empty());
}

#[test]
fn a_language_without_a_host_gets_no_pool_unless_it_has_a_runtime() {
    let ruby = [environment("ruby", "runtime: {image: fission/ruby-env}")];
    let mut store = Store::default();
    assert_eq!(apply(&mut store, &ruby), [""; 0]);
    assert_eq!(store.faults[&Kind::Environment.id(&key("ruby"))].severity, Some(Severity::Warning));
    for runtime in ["ruby", "default/ruby"] {
        assert_eq!(apply(&mut Store::new([runtime.to_owned()].into()), &ruby), ["+environment ruby"]);
    }
}

#[test]
fn variables_are_imported_overridden_and_expanded_as_a_kubelet_does() {
    let container = "envFrom: [{prefix: DB_, secretRef: {name: db}}, {configMapRef: {name: no-such, optional: true}}], \
        env: [{name: DB_user, value: bob}, {name: KEY, valueFrom: {secretKeyRef: {name: db, key: user}}}, \
        {name: TEXT, value: '$(KEY) $$(KEY) $(LATER) $'}, {name: IP, valueFrom: {fieldRef: {fieldPath: x}}}]";
    assert_eq!(
        variables(container).unwrap(),
        ["DB_password=hunter2", "DB_user=bob", "KEY=ann", "TEXT=ann $(KEY) $(LATER) $"]
    );
}

#[test]
fn a_variable_that_cannot_be_set_is_named() {
    let missing = variables("env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: port}}}]");
    assert_eq!(missing.unwrap_err().message, "variable A needs the key port, which Secret default/db lacks");
    let doubling = "{name: A, value: '$(A)$(A)'}, ".repeat(64);
    let too_long = variables(&format!("env: [{{name: A, value: x}}, {doubling}]"));
    assert_eq!(too_long.unwrap_err().message, "variable A reaches the limit of 128 KiB");
}

fn worker_variables(store: &Store) -> Vec<String> {
    let inherited = Variables([("FISSION_ROUTER_URL".to_owned(), "http://router".to_owned())].into());
    let own = store.functions[&key("a")].code.as_ref().unwrap().variables.as_ref().unwrap();
    own.for_worker(&inherited).unwrap().0.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn a_functions_variables_go_between_its_environments_and_the_projects() {
    let mut store = two_functions();
    let container = "envFrom: [{secretRef: {name: base}}], env: [{name: C, value: environment}, \
        {name: D, value: environment}, {name: USES, value: '$(B) $(D)'}]";
    let spec = "envFrom: [{secretRef: {name: own}}, {secretRef: {name: absent, optional: true}}], env: [\
        {name: D, value: function}, {name: URL, value: '$(FISSION_ROUTER_URL)/$(E) $$(E) $(NONE)'}, \
        {name: E, valueFrom: {secretKeyRef: {name: only-in-the-cluster, key: e}}}, \
        {name: A, valueFrom: {secretKeyRef: {name: own, key: absent, optional: true}}}]";
    store.set_project_variables(Variables([("E".to_owned(), "project".to_owned())].into()));
    let documents = [
        environment("python", &format!("runtime: {{container: {{{container}}}}}")),
        secret("base", "A: base, B: base, C: base, D: base, E: base"),
        secret("own", "B: own, C: own, D: own, E: own, F: '$(B)', FISSION_ROUTER_URL: own, LD_PRELOAD: own"),
        function("a", spec),
    ];
    apply(&mut store, &documents);
    let expected = [
        "A=base",
        "B=own",
        "C=environment",
        "D=function",
        "E=project",
        "F=$(B)",
        "FISSION_ROUTER_URL=http://router",
        "URL=http://router/project $(E) $(NONE)",
        "USES=own function",
    ];
    assert_eq!(worker_variables(&store), expected);
    let [(_, warning)] = &Vec::from_iter(store.function_warnings())[..] else { panic!("one function has a warning") };
    assert!(warning.ends_with(": FISSION_ROUTER_URL, LD_PRELOAD"), "{warning}");
    assert_eq!(store.functions[&key("b")].code.as_ref().unwrap().variables, None);

    assert_eq!(apply(&mut store, &[secret("absent", "B: arrived")]), ["+function a"]);
    assert_eq!(worker_variables(&store)[1], "B=arrived");
    assert!(!format!("{:?}", store.functions).contains("arrived"));
}

#[test]
fn a_function_whose_variables_or_folders_cannot_be_made_says_why() {
    let from = |source: &str| format!("env: [{{name: A, valueFrom: {{{source}}}}}]");
    let many = Vec::from_iter((0..=1_000).map(|number| format!("K{number}: x"))).join(", ");
    let mut store = two_functions();
    let documents = [
        document("Secret", "binary", "data: {nul: AA==}"),
        document("ConfigMap", "site", "binaryData: {logo: YQ==}"),
        secret("many", &many),
    ];
    apply(&mut store, &documents);
    for (spec, expected) in [
        (from("secretKeyRef: {name: x, key: k}"), "variable A needs Secret default/x, which does not exist"),
        (from("secretKeyRef: {name: db, key: k}"), "variable A needs the key k, which Secret default/db lacks"),
        (from("configMapKeyRef: {name: site, key: logo}"), "variable A needs the key logo"),
        (from("secretKeyRef: {name: binary, key: nul}"), "variable A is not text"),
        ("envFrom: [{configMapRef: {name: db}}]".into(), "envFrom names ConfigMap default/db, which does not exist"),
        ("envFrom: [{secretRef: {name: many}}]".into(), "env and envFrom set more than 1000 variables"),
        ("secrets: [{name: db}, {name: many, mountPath: default/db/password/x}]".into(), "the key password of Secret"),
    ] {
        apply(&mut store, &[function("a", &spec)]);
        assert!(fault(&store, "a").unwrap().contains(expected), "{:?}", fault(&store, "a"));
    }
    let infinite = environment("python", "allowedFunctionsPerContainer: infinite");
    apply(&mut store, &[infinite, function("a", "secrets: [{name: db, mountPath: app}]")]);
    assert!(fault(&store, "a").unwrap().contains("allowedFunctionsPerContainer: infinite"));
}

#[test]
fn references_to_a_replaced_variable_still_resolve() {
    let mut store = two_functions();
    let container = "env: [{name: KEY, valueFrom: {secretKeyRef: {name: db, key: password}}}, {name: HOST, value: db}, \
        {name: URL, value: '//$(HOST)'}, {name: DSN, value: 'pg:$(URL)'}]";
    let spec = "env: [{name: TENANT, value: t}, {name: HOST, value: '$(TENANT).db'}, \
        {name: KEY, value: '$(KEY) $$(KEY) $(DSN)'}]";
    let python = environment("python", &format!("runtime: {{container: {{{container}}}}}"));
    apply(&mut store, &[python, function("a", spec)]);
    let variables = worker_variables(&store);
    for expected in ["HOST=t.db", "URL=//t.db", "DSN=pg://t.db", "KEY=one $(KEY) pg://t.db"] {
        assert!(variables.iter().any(|variable| variable == expected), "{expected}: {variables:?}");
    }
}
