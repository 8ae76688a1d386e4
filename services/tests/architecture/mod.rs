//! Tests that imports between the crate's modules point one way, and that there is no cycle among them.

mod imports;
mod tokens;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use self::imports::{Import, SourceTree};

/// The top-level modules. Each may import only those that come after it, so `contract` imports none.
const CRATE_ORDER: &[&str] = &[
    "cli",
    "ui",
    "versions",
    "deploy",
    "router",
    "executor",
    "queue",
    "build",
    "fetcher",
    "toolchain",
    "scaffold",
    "catalog",
    "oci",
    "kubernetes",
    "telemetry",
    "net",
    "signature",
    "crypto",
    "cache",
    "subprocess",
    "fair",
    "supervisor",
    "text",
    "contract",
];
/// The same for the router's main parts, in the order in which a request meets them. `routes` imports none of the
/// others.
const ROUTER_ORDER: &[&str] = &["listen", "deliver", "stack", "layers", "upstream", "leases", "routes"];

/// The imports among the children of one module, by importing and imported child, with one example of each.
type Graph<'a> = BTreeMap<(&'a str, &'a str), &'a Import>;

/// Describes each import that breaks a rule, and each cycle.
fn violations(tree: &SourceTree) -> Vec<String> {
    let imports = tree.imports();
    let mut graphs = BTreeMap::<String, Graph>::new();
    for import in &imports {
        // An import between a module and one of its own ancestors joins no two siblings.
        let depth = import.from.iter().zip(&import.to).take_while(|(from, to)| from == to).count();
        if let Some((from, to)) = import.from.get(depth).zip(import.to.get(depth)) {
            graphs.entry(import.from[..depth].join("::")).or_default().entry((from, to)).or_insert(import);
        }
    }
    let mut found = Vec::new();
    for (parent, graph) in &graphs {
        for (&(from, to), import) in graph {
            if is_forbidden(parent, from, to) {
                found.push(format!("{from} must not import {to}: {import}"));
            } else if reaches(graph, to, from) {
                found.push(format!("{from} -> {to} is part of a cycle: {import}"));
            }
        }
    }
    found
}

fn is_forbidden(parent: &str, from: &str, to: &str) -> bool {
    let order = match parent {
        // The two services share only the contract.
        "" if from == "router" && matches!(to, "executor" | "queue") => return true,
        "" => CRATE_ORDER,
        "router" => ROUTER_ORDER,
        _ => &[],
    };
    let position = |name| order.iter().position(|listed| *listed == name);
    position(from).zip(position(to)).is_some_and(|(from, to)| to < from)
}

fn reaches(graph: &Graph, start: &str, goal: &str) -> bool {
    let mut seen = BTreeSet::from([start]);
    let mut unvisited = vec![start];
    while let Some(module) = unvisited.pop() {
        let imported = graph.keys().filter(|(from, _)| *from == module).map(|(_, to)| *to);
        unvisited.extend(imported.filter(|to| seen.insert(to)));
    }
    seen.contains(goal)
}

/// Cargo runs tests in the package's root.
fn real_tree() -> SourceTree {
    SourceTree::read(&|file| fs::read_to_string(format!("services/{file}")).ok())
}

fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
    let read = |wanted: &str| files.iter().find(|(file, _)| *file == wanted).map(|(_, text)| text.to_string());
    violations(&SourceTree::read(&read))
}

#[test]
fn imports_point_one_way() {
    let found = violations(&real_tree());
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn the_stated_orders_name_the_modules_that_exist() {
    let tree = real_tree();
    assert_eq!(tree.children(&[]), CRATE_ORDER.iter().copied().collect());
    let router = tree.children(&["router"]);
    assert!(ROUTER_ORDER.iter().all(|part| router.contains(part)), "the router has {router:?}");
}

#[test]
fn a_cycle_is_found_through_use_trees_inline_paths_and_reexports() {
    let found = violations_in(&[
        ("lib.rs", "mod top;"),
        ("top/mod.rs", "mod a; mod b; mod c; mod d; mod e; pub use a::First as A; pub(crate) use self::d::*;"),
        ("top/a.rs", "use super::{b::{self, B}, e::E}; pub struct First;"),
        ("top/b/mod.rs", "mod inner;"),
        ("top/b/inner.rs", "fn f<'a>(_: &'a str) { let _ = ('\"', crate::top::c::call()); }"),
        ("top/c.rs", "use crate::top; fn call() -> top::D {}"),
        ("top/d.rs", "use super::A; pub struct D;"),
        ("top/e.rs", "pub struct E;"),
    ]);
    assert_eq!(
        found,
        [
            "a -> b is part of a cycle: top::a uses super::b",
            "b -> c is part of a cycle: top::b::inner uses crate::top::c::call",
            "c -> d is part of a cycle: top::c uses top::D",
            "d -> a is part of a cycle: top::d uses super::A",
        ]
    );
}

#[test]
fn an_import_against_the_order_is_found_even_without_a_cycle() {
    let found = violations_in(&[
        ("lib.rs", "mod contract; mod executor; mod net; mod router;"),
        ("contract.rs", "use crate::net::accept;"),
        ("executor.rs", ""),
        ("net.rs", ""),
        ("router.rs", "use crate::executor::Executor; mod layers {} mod routes { use super::layers::Cors; }"),
    ]);
    assert_eq!(
        found,
        [
            "contract must not import net: contract uses crate::net::accept",
            "router must not import executor: router uses crate::executor::Executor",
            "routes must not import layers: router::routes uses super::layers::Cors",
        ]
    );
}

#[test]
fn tests_comments_and_strings_import_nothing() {
    let contract = r##"
        /// See [`crate::net`].
        /* crate::net */
        const TEXT: [&str; 2] = ["\" crate::net", r#"" crate::net"#];
        #[cfg(test)]
        use crate::net::{a, b};
        #[cfg(test)]
        fn helper<A, B>() { crate::net::a() }
        #[cfg(test)]
        mod tests { use crate::net; }
    "##;
    let violations = |contract| violations_in(&[("lib.rs", "mod contract; mod net {}"), ("contract.rs", contract)]);
    assert_eq!(violations(contract), [""; 0]);
    assert_eq!(violations(&format!("{contract} use crate::net;")).len(), 1);
}
