//! Parses a Function's `spec.state.sticky`.

use super::field::{Field, Parsed};
use crate::contract::Sticky;

const MAX_NAME_BYTES: usize = 1024;

/// `None` also for a setting that Fission accepts but that can have no effect, which [`why_ignored`] explains.
pub(super) fn parse(spec: &Field) -> Parsed<Option<Sticky>> {
    Ok(read(spec)?.and_then(Result::ok))
}

pub(super) fn why_ignored(spec: &Field) -> Option<&'static str> {
    read(spec).ok()??.err()
}

fn read(spec: &Field) -> Parsed<Option<Result<Sticky, &'static str>>> {
    let sticky = spec.get("state.sticky")?;
    if !sticky.is_set() {
        return Ok(None);
    }
    let source = sticky.get("source")?;
    let name = sticky.get("name")?;
    name.required_text()?;
    let name = name.text_up_to(MAX_NAME_BYTES)?;
    let sticky = match source.text()?.to_ascii_lowercase().as_str() {
        "header" => name.parse().map(Sticky::Header).map_err(|_| "no header can have that name"),
        "queryparam" => Ok(Sticky::QueryParameter(name)),
        _ => return Err(source.error("must be header or queryparam")),
    };
    let executor = spec.get("InvokeStrategy.ExecutionStrategy.ExecutorType")?.text()?;
    let is_pooled = executor.is_empty() || executor.eq_ignore_ascii_case("poolmgr");
    if is_pooled && spec.get("onceOnly")?.flag()? {
        return Ok(Some(Err("each request of a onceOnly function has a pod of its own")));
    }
    Ok(Some(sticky))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::catalog::objects::{Kind, unsupported::unsupported};

    fn spec(source: &str, name: &str) -> Value {
        json!({"state": {"sticky": {"source": source, "name": name}}})
    }

    fn parsed(spec: &Value) -> Result<Option<Sticky>, String> {
        parse(&Field::root(spec)).map_err(|error| error.to_string())
    }

    fn warnings(spec: &Value) -> Vec<String> {
        unsupported(Kind::Function, &json!({"spec": spec}))
    }

    #[test]
    fn a_header_or_a_parameter_is_named_and_anything_else_is_refused() {
        assert_eq!(parsed(&spec("header", "X-Id")), Ok(Some(Sticky::Header("x-id".parse().unwrap()))));
        assert_eq!(parsed(&spec("queryparam", "Id")), Ok(Some(Sticky::QueryParameter("Id".into()))));
        assert_eq!(parsed(&json!({"state": {"sticky": null}})), Ok(None));
        assert_eq!(parsed(&spec("cookie", "id")), Err("state.sticky.source must be header or queryparam".into()));
        assert_eq!(parsed(&spec("header", "")), Err("state.sticky.name is required".into()));
        assert_eq!(parsed(&json!({"state": {"sticky": true}})), Err("state.sticky must be a mapping".into()));
    }

    #[test]
    fn what_has_no_effect_is_reported() {
        assert_eq!(warnings(&spec("header", "X-Id")), [""; 0]);
        let mut once_only = spec("header", "X-Id");
        once_only["onceOnly"] = true.into();
        for (spec, why) in [(once_only, "each request of a onceOnly"), (spec("header", "X Id"), "no header can")] {
            assert_eq!(parsed(&spec), Ok(None));
            assert!(warnings(&spec)[0].starts_with(&format!("spec.state.sticky is ignored: {why}")));
        }
        let mut with_keyspace = spec("header", "X-Id");
        with_keyspace["state"]["keyspace"] = "carts".into();
        assert!(warnings(&with_keyspace).concat().starts_with("spec.state is ignored apart from sticky"));
    }
}
