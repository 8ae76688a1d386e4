use std::sync::Arc;

use http::Method;

use super::{table::Table, *};
use crate::{
    contract::{Name, Trigger, TriggerPath},
    testing::{config, key, limits},
};

pub(crate) fn trigger(name: &str, path: TriggerPath, functions: &[(&str, u32)]) -> Trigger {
    let functions = functions.iter().map(|(name, weight)| (Name::new(name).unwrap(), *weight)).collect();
    Trigger {
        key: key(name),
        created: 0,
        host: String::new(),
        path,
        methods: [Method::GET].into(),
        functions,
        cors: None,
        is_async: false,
    }
}

pub(crate) fn whole(template: &str) -> TriggerPath {
    TriggerPath::Whole(template.into())
}

pub(crate) fn prefix(prefix: &str) -> TriggerPath {
    TriggerPath::Prefix { prefix: prefix.into(), keep: false }
}

pub(crate) fn table(triggers: impl IntoIterator<Item = Trigger>) -> Table {
    let mut table = Table::default();
    for name in ["f", "g", "h"] {
        table.functions.insert(key(name), config(name, 1, limits(1, 1)));
    }
    for trigger in triggers {
        table.set_trigger(Route::compile(Arc::new(trigger), &mut RegexCache::default(), &Default::default()).unwrap());
    }
    table
}

#[test]
fn slashes_and_variables_match_as_in_fission() {
    let paths = ["/", "/a", "/a/", "/a/b", "/a/b/c", "/ab", "/a/7", "/a/7/x", "/a/7x"];
    for (path, expected) in [
        (whole("/"), "/"),
        (whole("/a"), "/a"),
        (whole("/a/"), "/a/"),
        (whole("/a/{x}"), "/a/b /a/7 /a/7x"),
        (whole("/a/{x:.*}"), "/a/ /a/b /a/b/c /a/7 /a/7/x /a/7x"),
        (prefix("/a"), "/a /a/ /a/b /a/b/c /a/7 /a/7/x /a/7x"),
        (prefix("/a/"), "/a/ /a/b /a/b/c /a/7 /a/7/x /a/7x"),
        (prefix("/a/{x:[0-9]+}"), "/a/7 /a/7/x"),
        (prefix("/"), &paths.join(" ")),
    ] {
        let table = table([trigger("t", path.clone(), &[("f", 1)])]);
        let matched = paths.into_iter().filter(|path| table.find_trigger("", &Method::GET, path).is_ok());
        assert_eq!(matched.collect::<Vec<_>>().join(" "), expected, "{path:?}");
    }
}

#[test]
fn variables_are_read_from_plain_segments_and_from_the_expression() {
    let table = table([trigger("t", whole("/u/{id}/{file:(a|b)+}.{ext}/{rest:.*}"), &[("f", 1)])]);
    let path = "/u/7/ab.txt/x/y";
    let route = table.find_trigger("", &Method::GET, path).unwrap();
    let found: Vec<_> =
        route.parameters(path).map(|(name, value)| format!("{}={value}", &name.as_str()[17..])).collect();
    assert_eq!(found, ["id=7", "file=ab", "ext=txt", "rest=x/y"]);
}

#[test]
fn the_last_of_two_variables_of_one_name_counts() {
    let table = table([trigger("t", whole("/{id}/{ID}"), &[("f", 1)])]);
    let route = table.find_trigger("", &Method::GET, "/1/2").unwrap();
    assert_eq!(route.parameters("/1/2").map(|(_, value)| value).collect::<Vec<_>>(), ["2"]);
}

#[test]
fn weights_share_the_requests_and_zero_gets_none() {
    fastrand::seed(1);
    let table = table([trigger("t", whole("/"), &[("f", 3), ("g", 0), ("h", 1)])]);
    let route = table.find_trigger("", &Method::GET, "/").unwrap();
    let drawn: Vec<_> = (0..4000).map(|_| route.choose_function().unwrap()).collect();
    let share = |name| drawn.iter().filter(|function| ***function == key(name)).count();
    assert!((2900..3100).contains(&share("f")) && share("g") == 0, "{} and {}", share("f"), share("g"));
}

#[test]
fn removed_triggers_leave_nothing_behind() {
    let hosted = Trigger { host: "Shop.test".into(), ..trigger("hosted", prefix("/a/{x}/b"), &[("f", 1)]) };
    let mut table = table([hosted, trigger("plain", whole("/a/{x}"), &[("f", 1)])]);
    assert!(table.find_trigger("shop.TEST:80", &Method::GET, "/a/1/b").is_ok());
    table.remove_trigger(&key("hosted"));
    table.remove_trigger(&key("plain"));
    assert!(table.hosts.is_empty() && table.any_host.is_empty());
}
