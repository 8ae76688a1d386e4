//! Parses an HTTPTrigger's `corsConfig`.

use http::{HeaderName, Method, Uri};

use super::field::{Field, Parsed};
use crate::contract::Cors;

const MAX_ENTRIES: usize = 100;
const MAX_ENTRY_BYTES: usize = 300;

pub(super) fn parse(config: &Field, trigger_methods: &[Method]) -> Parsed<Option<Cors>> {
    if !config.is_set() {
        return Ok(None);
    }
    let origins = config.get("allowOrigins")?;
    let methods = list(&config.get("allowMethods")?, |item| item.method())?;
    let cors = Cors {
        origins: list(&origins, origin)?,
        methods: if methods.is_empty() { trigger_methods.to_vec() } else { methods },
        request_headers: list(&config.get("allowHeaders")?, header)?,
        exposed_headers: list(&config.get("exposeHeaders")?, header)?,
        allows_credentials: config.get("allowCredentials")?.flag()?,
        max_age_seconds: seconds(&config.get("maxAge")?)?,
    };
    if cors.allows_credentials && cors.allows_any_origin() {
        return Err(origins.error("must not have * together with allowCredentials"));
    }
    Ok(Some(cors))
}

fn list<T>(field: &Field, parse: impl Fn(&Field) -> Parsed<T>) -> Parsed<Vec<T>> {
    let items = field.items_up_to(MAX_ENTRIES)?;
    items.iter().map(|item| item.text_up_to(MAX_ENTRY_BYTES).and_then(|_| parse(item))).collect()
}

/// Accepts only `*` or a scheme and host, because nothing else could equal a browser's `Origin` header.
fn origin(field: &Field) -> Parsed<String> {
    let text = field.text()?.to_ascii_lowercase();
    let bare = text.parse::<Uri>().ok().and_then(|uri| Some(format!("{}://{}", uri.scheme()?, uri.authority()?)));
    if text == "*" || (bare.as_ref() == Some(&text) && !text.contains(['*', '@'])) {
        Ok(text)
    } else {
        Err(field.error("must be * or an origin without a path, such as https://example.com"))
    }
}

fn header(field: &Field) -> Parsed<String> {
    let name = field.text()?;
    HeaderName::try_from(&name).map_err(|_| field.error("must be one header's name"))?;
    Ok(name)
}

fn seconds(field: &Field) -> Parsed<Option<u64>> {
    if !field.is_set() {
        return Ok(None);
    }
    let duration = humantime::parse_duration(&field.text()?);
    Ok(Some(duration.map_err(|_| field.error("must be a duration such as 10m"))?.as_secs()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_config_names_its_field() {
        for (config, field) in [
            (json!({"allowOrigins": ["*"], "allowCredentials": true}), "allowOrigins"),
            (json!({"allowOrigins": ["https://a.test", "a.test"]}), "allowOrigins[1]"),
            (json!({"allowOrigins": ["https://a.test/"]}), "allowOrigins[0]"),
            (json!({"allowOrigins": ["https://*.a.test"]}), "allowOrigins[0]"),
            (json!({"allowOrigins": vec!["*"; 101]}), "allowOrigins"),
            (json!({"allowMethods": ["GET, PUT"]}), "allowMethods[0]"),
            (json!({"allowHeaders": ["A\r\nSet-Cookie: b"]}), "allowHeaders[0]"),
            (json!({"exposeHeaders": ["a".repeat(301)]}), "exposeHeaders[0]"),
            (json!({"maxAge": "-1s"}), "maxAge"),
        ] {
            assert_eq!(parse(&Field::root(&config), &[]).unwrap_err().field, field);
        }
    }

    #[test]
    fn max_age_is_read_as_go_reads_it() {
        for (text, expected) in [("0", 0), ("1h30m", 5400), ("1.5h", 5400), ("1500ms", 1)] {
            assert_eq!(seconds(&Field::root(&json!(text))), Ok(Some(expected)), "{text}");
        }
    }
}
