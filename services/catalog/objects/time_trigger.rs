//! Parses a TimeTrigger.

use http::{Method, uri::PathAndQuery};

use super::{Field, MAX_PATH_BYTES, Parsed, trigger};
use crate::{
    catalog::{Schedule, TimeTrigger, schedule::MAX_SCHEDULE_BYTES},
    contract::Key,
};

/// An invalid schedule is no error here: as in Fission, the trigger stops firing, and its status says why.
pub(super) fn parse(key: &Key, spec: &Field) -> Parsed<TimeTrigger> {
    let functions = trigger::functions(&spec.get("functionref")?, key.namespace.as_str())?;
    let method = spec.get("method")?;
    let field = spec.get("cron")?;
    let mut cron = field.text()?;
    let schedule = Schedule::of_time_trigger(&cron).map_err(|invalid| field.error(invalid.to_string()).to_string());
    cron.truncate(cron.floor_char_boundary(MAX_SCHEDULE_BYTES));
    Ok(TimeTrigger {
        key: key.clone(),
        cron,
        schedule,
        functions: functions.into_iter().map(|(name, weight)| (Key { name, ..key.clone() }, weight)).collect(),
        method: if method.is_set() { method.method()? } else { Method::POST },
        subpath: subpath(&spec.get("subpath")?)?,
    })
}

fn subpath(field: &Field) -> Parsed<PathAndQuery> {
    let typed = field.text_up_to(MAX_PATH_BYTES)?;
    let path = format!("/{}", typed.strip_prefix('/').unwrap_or(&typed));
    // The parser would drop a fragment without a word.
    let parsed = path.parse().ok().filter(|_| !path.contains('#'));
    parsed.ok_or_else(|| field.error("must be a path with an optional query, percent-encoded as in a URL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new("a", name).unwrap()
    }

    fn parsed(spec: &str) -> Parsed<TimeTrigger> {
        let document = serde_saphyr::from_str(&format!("spec: {{{spec}}}")).unwrap();
        parse(&key("t"), &Field::root(&document).get("spec")?)
    }

    #[test]
    fn a_trigger_posts_to_the_root_unless_it_says_otherwise() {
        let plain = parsed("cron: '@every 1m', functionref: {name: f, alias: live}").unwrap();
        assert_eq!(plain.schedule, Ok(Schedule::Every(60)));
        assert_eq!((plain.method.as_str(), plain.subpath.as_str()), ("POST", "/"));
        assert_eq!(*plain.functions, [(key("f").qualified("live").unwrap(), 1)]);

        let full = parsed("method: get, subpath: 'x/y?z=1', functionref: {functionweights: {f: 1, g: 3}}").unwrap();
        assert_eq!((full.method.as_str(), full.subpath.as_str()), ("GET", "/x/y?z=1"));
        assert_eq!(*full.functions, [(key("f"), 1), (key("g"), 3)]);
        assert!(full.schedule.unwrap_err().starts_with("spec.cron is not"));
    }

    #[test]
    fn any_other_bad_field_is_an_error() {
        for (spec, field) in [
            ("", "spec.functionref.name"),
            ("functionref: {name: f}, method: FETCH", "spec.method"),
            ("functionref: {name: f}, subpath: 'a b'", "spec.subpath"),
            ("functionref: {name: f}, subpath: 'a#b'", "spec.subpath"),
        ] {
            assert_eq!(parsed(spec).unwrap_err().field, field);
        }
    }
}
