//! The table, against one regular expression for each trigger.

use std::collections::HashSet;

use http::Method;
use proptest::{collection::vec, prelude::*, sample::select};
use regex::Regex;

use super::{
    table::Table,
    tests::{prefix, table, trigger, whole},
};
use crate::{
    contract::Template,
    testing::{fuzzing, text_of},
};

/// A part of a template, and the expression that it stands for. No pattern has a group that captures.
const PARTS: &[(&str, &str)] = &[
    ("/", "/"),
    ("/", "/"),
    ("/", "/"),
    ("a", "a"),
    ("é", "é"),
    (".", r"\."),
    ("{v}", "([^/]+)"),
    ("{v}", "([^/]+)"),
    ("{v:[0-9]+}", "([0-9]+)"),
    ("{v:.*}", "(.*)"),
    ("{v:a|7/a}", "(a|7/a)"),
    ("{v:[a7]{2}}", "([a7]{2})"),
];
const PATH_PIECES: &[&str] = &["/", "/", "a", "a", "7", "é", ".", "\n"];
const SYNTAX: &[&str] =
    &["/", "{", "}", "{a:", "{a}", ":", "a", "é", "(", ")", "(?<v0>a)", "(?x)", "#", "\\", "[", "]", "|", "*", "$"];

#[derive(Debug)]
struct Model {
    template: String,
    is_prefix: bool,
    expression: Regex,
    whole: Regex,
}

fn any_trigger() -> impl Strategy<Value = Model> {
    (vec(select(PARTS), 0..5), any::<bool>()).prop_map(|(parts, is_prefix)| {
        let numbered = |(at, (part, expression)): (usize, (&str, &'static str))| {
            (part.replace('v', &format!("v{at}")), expression)
        };
        let (template, expression): (String, String) =
            [("/", "/")].into_iter().chain(parts).enumerate().map(numbered).unzip();
        let end = match (is_prefix, template.ends_with('/')) {
            (false, _) => "$",
            (true, false) => "(?:/|$)",
            (true, true) => "",
        };
        let whole = Regex::new(&format!("^{expression}$")).unwrap();
        Model { template, is_prefix, whole, expression: Regex::new(&format!("^{expression}{end}")).unwrap() }
    })
}

fn table_of<'a>(templates: impl Iterator<Item = (&'a str, bool)>) -> Table {
    table(templates.enumerate().map(|(index, (template, is_prefix))| {
        trigger(&format!("t{index}"), if is_prefix { prefix(template) } else { whole(template) }, &[("f", 1)])
    }))
}

proptest! {
    #![proptest_config(fuzzing(128))]

    #[test]
    fn the_table_agrees_with_trying_every_trigger(
        models in vec(any_trigger(), 1..6),
        paths in vec(text_of(PATH_PIECES, 6), 40),
    ) {
        let table = table_of(models.iter().map(|model| (&*model.template, model.is_prefix)));
        for path in paths.iter().map(|path| format!("/{path}")) {
            let matching = models.iter().enumerate().filter_map(|(index, it)| Some((index, it, it.expression.captures(&path)?)));
            let best = matching.min_by_key(|(_, it, _)| {
                let is_whole = !it.is_prefix || (!it.template.ends_with('/') && it.whole.is_match(&path));
                (!is_whole).then(|| usize::MAX - it.template.strip_suffix('/').unwrap_or(&it.template).len())
            });
            let expected = best.map(|(index, _, groups)| {
                (format!("t{index}"), groups.iter().skip(1).map(|group| group.unwrap().as_str()).collect::<Vec<_>>())
            });
            let found = table.find_trigger("", &Method::GET, &path).ok().map(|route| {
                (route.trigger.key.name.to_string(), route.parameters(&path).map(|(_, value)| value).collect())
            });
            prop_assert_eq!(found, expected, "{:?}", path);
        }
    }
}

proptest! {
    #![proptest_config(fuzzing(2048))]

    #[test]
    fn a_template_that_parses_can_be_served(text in text_of(SYNTAX, 8), is_prefix: bool, path in text_of(PATH_PIECES, 4)) {
        let text = format!("/{text}");
        let path = format!("/{path}");
        if let Ok(template) = Template::parse(&text)
            && let Ok(route) = table_of([(&*text, is_prefix)].into_iter()).find_trigger("", &Method::GET, &path).cloned()
        {
            prop_assert!(path.is_char_boundary(route.stripped_bytes(&path)));
            let names: HashSet<_> = template.variables.iter().map(|name| name.to_lowercase()).collect();
            prop_assert_eq!(route.parameters(&path).count(), names.len());
        }
    }
}
