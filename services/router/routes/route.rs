//! One trigger, ready to be matched.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak},
};

use http::HeaderName;
use regex::Regex;

use crate::{
    contract::{Key, Segment, Tail, Template, Trigger, TriggerPath, choose_by_weight},
    router::stats::{PathStats, RouterStats},
};

pub(crate) struct Route {
    pub trigger: Arc<Trigger>,
    pub stats: Arc<PathStats>,
    pub(super) segments: Box<[Segment]>,
    rest: Rest,
    /// For a prefix that ends in a regular expression, that expression anchored at the end of the path.
    whole_rest: Option<Arc<Regex>>,
    /// The header of each variable, in order.
    parameters: Box<[HeaderName]>,
    functions: Box<[(Key, u32)]>,
}

/// What may follow the plain segments.
enum Rest {
    Nothing,
    Anything,
    /// The prefix ends in a slash, so the path must have it too.
    AfterSlash,
    Matching(Arc<Regex>),
}

/// A cache of compiled regular expressions. They are large, and many triggers share one such as `{id:[0-9]+}`.
#[derive(Default)]
pub(crate) struct RegexCache(HashMap<(Tail, bool), Weak<Regex>>);

impl RegexCache {
    fn get(&mut self, tail: Tail, is_prefix: bool) -> anyhow::Result<Arc<Regex>> {
        let key = (tail, is_prefix);
        if let Some(expression) = self.0.get(&key).and_then(Weak::upgrade) {
            return Ok(expression);
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, expression| expression.strong_count() > 0);
        }
        let expression = Arc::new(key.0.compile(is_prefix)?);
        self.0.insert(key, Arc::downgrade(&expression));
        Ok(expression)
    }
}

impl Route {
    pub fn compile(trigger: Arc<Trigger>, regexes: &mut RegexCache, stats: &RouterStats) -> anyhow::Result<Arc<Self>> {
        let Template { mut segments, tail, variables } = Template::parse(trigger.path.template())?;
        let is_prefix = matches!(trigger.path, TriggerPath::Prefix { .. });
        let whole_rest = tail.clone().filter(|_| is_prefix).map(|tail| regexes.get(tail, false)).transpose()?;
        let rest = match tail {
            Some(tail) => Rest::Matching(regexes.get(tail, is_prefix)?),
            None if !is_prefix => Rest::Nothing,
            None if segments.pop_if(|last| *last == Segment::Text("".into())).is_some() => Rest::AfterSlash,
            None => Rest::Anything,
        };
        let parameters = variables.iter().map(|name| HeaderName::try_from(format!("x-fission-params-{name}")));
        let in_namespace = |name: &_| Key { namespace: trigger.key.namespace.clone(), name: Clone::clone(name) };
        Ok(Arc::new(Self {
            stats: stats.path(trigger.path.template()),
            segments: segments.into(),
            rest,
            whole_rest,
            parameters: parameters.collect::<Result<_, _>>()?,
            functions: trigger.functions.iter().map(|(name, weight)| (in_namespace(name), *weight)).collect(),
            trigger,
        }))
    }

    /// `rest` is what follows the slash after the plain segments, or `None` if the path ends with them.
    pub(super) fn matches_rest(&self, rest: Option<&str>) -> bool {
        match &self.rest {
            Rest::Nothing => rest.is_none(),
            Rest::Anything => true,
            Rest::AfterSlash => rest.is_some(),
            Rest::Matching(expression) => rest.is_some_and(|rest| expression.is_match(rest)),
        }
    }

    /// Fission v1.27's precedence within a host, for a path that this route matched. The lowest wins.
    pub(super) fn rank(&self, path: &str) -> impl Ord + use<'_> {
        // Fission makes two routes of the prefix `/a`: the whole path `/a`, and the prefix `/a/`.
        let prefix_length = match &self.trigger.path {
            TriggerPath::Prefix { prefix, .. } if prefix.ends_with('/') => Some(prefix.len()),
            TriggerPath::Prefix { prefix, .. } if !self.is_whole_path(path) => Some(prefix.len() + 1),
            _ => None,
        };
        (prefix_length.map(Reverse), self.trigger.created, &self.trigger.key)
    }

    /// Whether nothing of a matched path follows the prefix.
    fn is_whole_path(&self, path: &str) -> bool {
        let rest = path.splitn(self.segments.len() + 2, '/').nth(self.segments.len() + 1);
        rest.is_none_or(|rest| self.whole_rest.as_ref().is_some_and(|expression| expression.is_match(rest)))
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &Key> {
        self.functions.iter().map(|(key, _)| key)
    }

    /// `None` if every weight is 0.
    pub fn choose_function(&self) -> Option<&Key> {
        choose_by_weight(&self.functions)
    }

    /// How many leading bytes of the path the function does not see. As in Fission, a prefix is compared as plain text
    /// here, so a prefix with variables is not stripped.
    pub fn stripped_bytes(&self, path: &str) -> usize {
        match &self.trigger.path {
            TriggerPath::Whole(_) => path.len(),
            TriggerPath::Prefix { prefix, keep: false } if path.starts_with(prefix) => prefix.len(),
            TriggerPath::Prefix { .. } => 0,
        }
    }

    /// Each variable's header and value, for a path that this route matched. Of two with one name, the last counts.
    pub fn parameters<'a>(&self, path: &'a str) -> impl Iterator<Item = (&HeaderName, &'a str)> {
        let mut values = Vec::new();
        if !self.parameters.is_empty() {
            let mut pieces = path.splitn(self.segments.len() + 2, '/').skip(1);
            let plain = self.segments.iter().zip(pieces.by_ref());
            values.extend(plain.filter(|(segment, _)| **segment == Segment::Variable).map(|(_, value)| value));
            if let Rest::Matching(expression) = &self.rest
                && let Some(groups) = pieces.next().and_then(|rest| expression.captures(rest))
            {
                let in_tail = 0..self.parameters.len() - values.len();
                values.extend(in_tail.map(|number| groups.name(&format!("v{number}")).map_or("", |it| it.as_str())));
            }
        }
        let all = self.parameters.iter().zip(values).enumerate();
        all.filter(|(at, (name, _))| !self.parameters[at + 1..].contains(name)).map(|(_, parameter)| parameter)
    }
}
