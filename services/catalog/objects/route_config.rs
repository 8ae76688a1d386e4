//! Parses an HTTPTrigger's `routeConfig`, which asks for an Ingress or an HTTPRoute. A fault in it does not keep the
//! trigger from being served.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Field, FieldError, Id, Kind, MAX_PATH_BYTES, Parsed, exposed_path::ExposedPath, trigger};
use crate::contract::Trigger;

/// These two are the limits of an HTTPRoute.
const MAX_HOSTNAMES: usize = 16;
const MAX_PARENTS: usize = 32;
const MAX_NAME_BYTES: usize = 253;
const OLDER_PATH: &str = "spec.ingressconfig.path";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RouteProvider {
    Ingress,
    Gateway,
}

impl RouteProvider {
    /// The API group and the kind of the object that is made.
    pub fn group_and_kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Ingress => ("networking.k8s.io", "Ingress"),
            Self::Gateway => ("gateway.networking.k8s.io", "HTTPRoute"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct RouteConfig {
    pub provider: RouteProvider,
    pub annotations: BTreeMap<String, String>,
    pub tls_secret: Option<String>,
    pub parents: Vec<ParentRef>,
    /// Empty for any host.
    hostnames: Vec<String>,
    path: Option<String>,
    /// The field that `path` came from.
    path_field: &'static str,
}

/// A Gateway, or one of its listeners.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ParentRef {
    pub name: String,
    /// `None` for the HTTPRoute's own.
    pub namespace: Option<String>,
    pub section_name: Option<String>,
    pub port: Option<u16>,
}

/// The requests that both the `routeConfig` and its trigger match.
pub(crate) struct Exposure {
    /// Empty for any host.
    pub hostnames: Vec<String>,
    pub path: ExposedPath,
}

impl RouteConfig {
    /// Returns `None` if the trigger has no `routeConfig`.
    pub(crate) fn read(document: &Value) -> Option<Parsed<Self>> {
        let root = Field::root(document);
        let config = root.get("spec.routeConfig").ok().filter(Field::is_set)?;
        Some(Self::parse(&root, &config))
    }

    fn parse(root: &Field, config: &Field) -> Parsed<Self> {
        let provider_field = config.get("provider")?;
        let provider = match provider_field.text()?.as_str() {
            "ingress" => RouteProvider::Ingress,
            "gateway" => RouteProvider::Gateway,
            _ => return Err(provider_field.error("must be ingress or gateway")),
        };
        let tls = config.get("tls")?;
        if tls.is_set() && provider == RouteProvider::Gateway {
            return Err(tls.error("is only for the provider ingress: a Gateway's listener has the certificate"));
        }
        let mut hosts = config.get("hostnames")?.items_up_to(MAX_HOSTNAMES)?;
        let mut path_field = "spec.routeConfig.path";
        // As in Fission, an Ingress has the host and the path of the older field by default, if that has both.
        let older_host = root.get("spec.ingressconfig.host")?;
        if provider == RouteProvider::Ingress && older_host.is_set() && root.get(OLDER_PATH)?.is_set() {
            if hosts.is_empty() {
                hosts.push(older_host);
            }
            if !root.get(path_field)?.is_set() {
                path_field = OLDER_PATH;
            }
        }
        let annotations = config.get("annotations")?.entries()?;
        let annotations = annotations.into_iter().map(|(name, value)| Ok((name.to_owned(), value.text()?)));
        let parents = config.get("gateway.parentRefs")?.items_up_to(MAX_PARENTS)?;
        Ok(Self {
            provider,
            annotations: annotations.collect::<Parsed<_>>()?,
            tls_secret: optional_name(&tls)?,
            parents: parents.iter().map(parent).collect::<Parsed<_>>()?,
            hostnames: hostnames(&hosts)?,
            path: path(&root.get(path_field)?)?,
            path_field,
        })
    }

    pub fn exposure(&self, trigger: &Trigger) -> Result<Exposure, FieldError> {
        let path = ExposedPath::of(&trigger.path, self.path_prefix(trigger))
            .map_err(|error| FieldError::new(self.path_field, error))?;
        let hostnames = match own_host(trigger) {
            None => self.hostnames.clone(),
            Some(own) if self.hostnames.is_empty() || self.hostnames.iter().any(|it| covers(it, &own)) => vec![own],
            Some(_) => {
                let problem = "must include spec.host, since the trigger takes no other host's requests";
                return Err(FieldError::new("spec.routeConfig.hostnames", problem));
            }
        };
        Ok(Exposure { hostnames, path })
    }

    /// A `path` that repeats the trigger's template says nothing more.
    fn path_prefix(&self, trigger: &Trigger) -> Option<&str> {
        self.path.as_deref().filter(|path| *path != trigger.path.template())
    }
}

/// Fails if no Ingress or HTTPRoute can be made as the trigger's `routeConfig` asks, whatever the executor's settings.
pub(in crate::catalog) fn check_route_config(document: &Value, trigger: &Trigger) -> Parsed<()> {
    RouteConfig::read(document).map_or(Ok(()), |config| config?.exposure(trigger).map(drop))
}

/// One sentence for each part of a valid `routeConfig` that is not honoured as written.
pub(super) fn ignored(document: &Value) -> Option<Vec<String>> {
    let config = RouteConfig::read(document)?.ok()?;
    let trigger = trigger::parse(&Id::read(Kind::Trigger, document).ok()?.key, &Field::root(document)).ok()?;
    let exposure = config.exposure(&trigger).ok()?;
    let findings = [
        (
            config.path_prefix(&trigger).is_some_and(|prefix| exposure.path.is_narrower_than(prefix)),
            config.path_field,
            "covers more than the trigger's own path, and only that is exposed",
        ),
        (
            !config.hostnames.is_empty() && config.hostnames != exposure.hostnames,
            "spec.routeConfig.hostnames",
            "covers more than spec.host, and only that is exposed",
        ),
        (
            config.provider == RouteProvider::Ingress && !config.parents.is_empty(),
            "spec.routeConfig.gateway",
            "is ignored: the provider is ingress",
        ),
    ];
    let found = findings.iter().filter(|(applies, ..)| *applies);
    Some(found.map(|(_, field, outcome)| format!("{field} {outcome}")).collect())
}

/// A trigger's host may have a port, and a route's may not.
fn own_host(trigger: &Trigger) -> Option<String> {
    trigger.host.split(':').next().filter(|name| !matches!(*name, "" | "*")).map(str::to_ascii_lowercase)
}

fn covers(hostname: &str, host: &str) -> bool {
    hostname.strip_prefix('*').map_or(hostname == host, |suffix| host.ends_with(suffix))
}

fn hostnames(fields: &[Field]) -> Parsed<Vec<String>> {
    let mut hostnames = Vec::new();
    for field in fields {
        let name = field.text()?.to_ascii_lowercase();
        if matches!(name.as_str(), "" | "*") || hostnames.contains(&name) {
            continue;
        }
        if !is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) {
            return Err(field.error("must be a host name such as shop.example or *.shop.example, with no port"));
        }
        hostnames.push(name);
    }
    Ok(hostnames)
}

fn path(field: &Field) -> Parsed<Option<String>> {
    let path = field.text_up_to(MAX_PATH_BYTES)?;
    if field.is_set() && !path.starts_with('/') {
        return Err(field.error("must begin with /"));
    }
    Ok(field.is_set().then_some(path))
}

fn parent(field: &Field) -> Parsed<ParentRef> {
    let name = field.get("name")?;
    let port = field.get("port")?;
    let number = port.integer()?.filter(|number| *number != 0).map(u16::try_from);
    Ok(ParentRef {
        name: optional_name(&name)?.ok_or_else(|| name.error("is required"))?,
        namespace: optional_name(&field.get("namespace")?)?,
        section_name: optional_name(&field.get("sectionName")?)?,
        port: number.transpose().map_err(|_| port.error("must be from 1 to 65535"))?,
    })
}

fn optional_name(field: &Field) -> Parsed<Option<String>> {
    let name = field.text()?;
    if field.is_set() && !is_dns_name(&name) {
        return Err(field.error("must be a Kubernetes name: lower-case letters, digits, '-' and '.'"));
    }
    Ok(field.is_set().then_some(name))
}

/// A DNS subdomain, by RFC 1123.
pub(crate) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    text.len() <= MAX_NAME_BYTES && text.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::key;

    /// The trigger is for `/a/b`.
    fn document(host: &str, config: &str) -> Value {
        let config: Value = serde_saphyr::from_str(&format!("{{{config}}}")).unwrap();
        let spec = json!({"relativeurl": "/a/b", "host": host, "functionref": {"name": "f"}, "routeConfig": config});
        json!({"metadata": {"name": "t"}, "spec": spec})
    }

    fn exposure(document: &Value) -> Parsed<Exposure> {
        let trigger = trigger::parse(&key("t"), &Field::root(document)).unwrap();
        RouteConfig::read(document).unwrap()?.exposure(&trigger)
    }

    #[test]
    fn a_fault_names_its_field() {
        for (config, complaint) in [
            ("", "provider must be ingress or gateway"),
            ("provider: Gateway", "provider must be"),
            ("provider: gateway, tls: cert", "tls is only for"),
            ("provider: ingress, tls: My_Cert", "tls must be a Kubernetes name"),
            ("provider: ingress, path: a", "path must begin with /"),
            ("provider: gateway, path: /b", "path matches no request"),
            ("provider: gateway, hostnames: [shop.test, 'a.test:80']", "hostnames[1] must be a host name"),
            ("provider: gateway, hostnames: ['a.*.test']", "hostnames[0] must be a host name"),
            ("provider: gateway, hostnames: [other.test, '*.shop.test']", "hostnames must include spec.host"),
            ("provider: gateway, gateway: {parentRefs: [{port: 80}]}", "gateway.parentRefs[0].name is required"),
            ("provider: gateway, gateway: {parentRefs: [{name: a/b}]}", "gateway.parentRefs[0].name must be"),
            ("provider: gateway, gateway: {parentRefs: [{name: a, port: 65536}]}", "gateway.parentRefs[0].port must"),
        ] {
            let error = exposure(&document("shop.test", config)).err().unwrap().to_string();
            assert!(error.starts_with(&format!("spec.routeConfig.{complaint}")), "{config}: {error}");
        }
    }

    #[test]
    fn only_hosts_that_the_trigger_takes_are_exposed() {
        for (host, hostnames, exposed, is_reported) in [
            ("", "[]", "", false),
            ("", "['*', '', A.test, a.test, '*.b.test']", "a.test *.b.test", false),
            ("A.test:8080", "[]", "a.test", false),
            ("a.test", "[a.test]", "a.test", false),
            ("a.test", "[b.test, '*.test']", "a.test", true),
        ] {
            let document = document(host, &format!("provider: gateway, hostnames: {hostnames}"));
            assert_eq!(exposure(&document).unwrap().hostnames.join(" "), exposed);
            assert_eq!(ignored(&document).unwrap().len(), usize::from(is_reported), "{host} {hostnames}");
        }
    }

    #[test]
    fn a_path_that_is_too_wide_is_reported() {
        let count = |path| ignored(&document("", &format!("provider: ingress, path: {path}"))).unwrap().len();
        assert_eq!(["/", "/a", "/a/b", "/a/b/"].map(count), [1, 1, 0, 0]);
    }
}
