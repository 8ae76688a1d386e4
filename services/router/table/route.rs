//! One trigger, ready to be matched.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak},
};

use http::HeaderName;
use regex::Regex;

use crate::{
    contract::{Key, Segment, Tail, Template, Trigger, TriggerPath},
    router::metrics::{PathMeter, Traffic},
};

pub(in crate::router) struct Route {
    pub trigger: Arc<Trigger>,
    pub meter: Arc<PathMeter>,
    pub(super) segments: Box<[Segment]>,
    rest: Rest,
    /// For a prefix with an expression, that expression with nothing after it.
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

/// Compiled expressions are large, and many triggers share one such as `{id:[0-9]+}`.
#[derive(Default)]
pub(in crate::router) struct Expressions(HashMap<(Tail, bool), Weak<Regex>>);

impl Expressions {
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
    pub fn compile(
        trigger: Arc<Trigger>,
        expressions: &mut Expressions,
        traffic: &Traffic,
    ) -> anyhow::Result<Arc<Self>> {
        let Template { mut segments, tail, variables } = Template::parse(trigger.path.template())?;
        let is_prefix = matches!(trigger.path, TriggerPath::Prefix { .. });
        let whole_rest = tail.clone().filter(|_| is_prefix).map(|tail| expressions.get(tail, false)).transpose()?;
        let rest = match tail {
            Some(tail) => Rest::Matching(expressions.get(tail, is_prefix)?),
            None if !is_prefix => Rest::Nothing,
            None if segments.pop_if(|last| *last == Segment::Text("".into())).is_some() => Rest::AfterSlash,
            None => Rest::Anything,
        };
        let parameters = variables.iter().map(|name| HeaderName::try_from(format!("x-fission-params-{name}")));
        let in_namespace = |name: &_| Key { namespace: trigger.key.namespace.clone(), name: Clone::clone(name) };
        Ok(Arc::new(Self {
            meter: traffic.meter(&trigger.path.template().into()),
            segments: segments.into(),
            rest,
            whole_rest,
            parameters: parameters.collect::<Result<_, _>>()?,
            functions: trigger.functions.iter().map(|(name, weight)| (in_namespace(name), *weight)).collect(),
            trigger,
        }))
    }

    /// `rest` is what follows the slash after the plain segments, or `None` if the path ends with them.
    pub(super) fn admits(&self, rest: Option<&str>) -> bool {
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
            TriggerPath::Prefix { prefix, .. } if !self.covers(path) => Some(prefix.len() + 1),
            _ => None,
        };
        (prefix_length.map(Reverse), self.trigger.created, &self.trigger.key)
    }

    /// Whether nothing of a matched path follows the prefix.
    fn covers(&self, path: &str) -> bool {
        let rest = path.splitn(self.segments.len() + 2, '/').nth(self.segments.len() + 1);
        rest.is_none_or(|rest| self.whole_rest.as_ref().is_some_and(|expression| expression.is_match(rest)))
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &Key> {
        self.functions.iter().map(|(key, _)| key)
    }

    /// `None` if every weight is 0.
    pub(super) fn draw(&self) -> Option<&Key> {
        let total: u64 = self.functions.iter().map(|(_, weight)| u64::from(*weight)).sum();
        let mut left = (total > 0).then(|| fastrand::u64(..total))?;
        let drawn = self.functions.iter().find(|(_, weight)| {
            let is_drawn = left < u64::from(*weight);
            left = left.saturating_sub(u64::from(*weight));
            is_drawn
        });
        drawn.map(|(key, _)| key)
    }

    /// As in Fission, a prefix is stripped as plain text, so one with variables stays.
    pub(super) fn stripped(&self, path: &str) -> usize {
        match &self.trigger.path {
            TriggerPath::Whole(_) => path.len(),
            TriggerPath::Prefix { prefix, keep: false } if path.starts_with(prefix) => prefix.len(),
            TriggerPath::Prefix { .. } => 0,
        }
    }

    /// Each variable's header and value, for a path that this route matched. Of namesakes, the last counts.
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
