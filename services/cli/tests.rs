//! Generates the flag reference, `docs/flags.md`, from clap's definitions, and checks it and the examples in `--help`.

use std::{collections::HashMap, env, fs};

use clap::{Arg, Command, CommandFactory, Parser, error::ErrorKind};

use super::Cli;

/// Cargo runs tests in the package's root.
const REFERENCE_FILE: &str = "docs/flags.md";
const INTRODUCTION: &str = "\
# Commands and flags

<!-- Generated from the command's help. To regenerate: UPDATE_FLAGS=1 cargo test --lib flag_reference -->

A flag wins over its variable, and both win over a variable of Fission's that the default names.

An `ADDRESS` is `host:port`, a bare port on loopback, or `:port` on every interface, by IPv4 and IPv6. Port 0 picks a
free one, which the log names. A `DURATION` is written like `500ms` or `1m30s`.

SIGTERM or Ctrl-C lets requests in flight finish, and a second one stops at once.

## Every command
";

fn reference() -> String {
    let tapline = Cli::command();
    let mut listed = HashMap::new();
    let mut page = INTRODUCTION.to_owned() + &flag_table(&tapline, "tapline", &mut listed);
    for command in tapline.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_name();
        page += &format!("\n## tapline {name}\n\n{}.\n", command.get_about().unwrap());
        page += &flag_table(command, name, &mut listed);
        for inner in command.get_subcommands() {
            page += &format!("\n### tapline {name} {}\n\n{}.\n", inner.get_name(), inner.get_about().unwrap());
            page += &flag_table(inner, name, &mut listed);
        }
    }
    page.replace(env!("CARGO_PKG_VERSION"), "VERSION")
}

/// `listed` maps each row that the page already has to its command. A flag that is the same here is only named.
fn flag_table<'a>(command: &Command, section: &'a str, listed: &mut HashMap<String, &'a str>) -> String {
    let mut rows = String::new();
    let mut shared: Vec<(&str, Vec<String>)> = Vec::new();
    for flag in command.get_arguments() {
        let row = row(flag);
        if let Some((&owner, name)) = listed.get(&row).filter(|it| **it != section).zip(flag.get_long()) {
            match shared.iter_mut().find(|(other, _)| *other == owner) {
                Some((_, names)) => names.push(format!("`--{name}`")),
                None => shared.push((owner, vec![format!("`--{name}`")])),
            }
        } else {
            rows += &row;
            listed.insert(row, section);
        }
    }
    let heading = if rows.is_empty() { "" } else { "\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n" };
    let mut text = format!("{heading}{rows}");
    for (owner, names) in shared {
        text += &format!("\nIt also takes {}, as [`tapline {owner}`](#tapline-{owner}) does.\n", names.join(", "));
    }
    text
}

fn row(flag: &Arg) -> String {
    let value = flag.get_value_names().unwrap()[0].as_str();
    let mut usage = match flag.get_long() {
        None => value.to_owned(),
        Some(name) if !flag.get_action().takes_values() => format!("--{name}"),
        Some(name) if flag.is_require_equals_set() => format!("--{name}[={value}]"),
        Some(name) => format!("--{name} {value}"),
    };
    if let Some(short) = flag.get_short() {
        usage = format!("-{short}, {usage}");
    }
    let variable = flag.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();

    // A default that clap cannot compute is described at the end of the help.
    let help = flag.get_help().unwrap().to_string();
    let (meaning, described) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = match flag.get_default_values() {
        [value, ..] => format!("`{}`", value.display()),
        [] if flag.is_required_set() => "required".to_owned(),
        [] => described.trim_end_matches(']').to_owned(),
    };
    let choices: Vec<_> = flag.get_possible_values().iter().map(|choice| format!("`{}`", choice.get_name())).collect();
    let has_choices = flag.get_action().takes_values() && !choices.is_empty();
    let choices = if has_choices { format!(". One of {}", choices.join(", ")) } else { String::new() };
    format!("| `{usage}` | {variable} | {default} | {meaning}{choices} |\n")
}

#[test]
fn the_flag_reference_is_current() {
    let expected = reference();
    if env::var_os("UPDATE_FLAGS").is_some() {
        fs::write(REFERENCE_FILE, &expected).unwrap();
    }
    let is_current = fs::read_to_string(REFERENCE_FILE).is_ok_and(|page| page == expected);
    assert!(is_current, "{REFERENCE_FILE} is stale: run `UPDATE_FLAGS=1 cargo test --lib flag_reference`");
}

#[test]
fn every_flag_has_a_variable_of_the_same_name() {
    let tapline = Cli::command();
    let flags = tapline.get_subcommands().chain([&tapline]).flat_map(Command::get_arguments);
    for (flag, name) in flags.filter_map(|flag| Some((flag, flag.get_long()?))) {
        let variable = format!("TAPLINE_{}", name.to_uppercase().replace('-', "_"));
        assert_eq!(flag.get_env(), Some(variable.as_ref()), "--{name}");
    }
}

#[test]
fn every_command_has_examples_that_parse() {
    let tapline = Cli::command();
    for command in tapline.get_subcommands().chain([&tapline]).filter(|command| !command.is_hide_set()) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains(&format!(" {} ", command.get_name())), "{command} has no example");
        for example in help.replace("HEX", &"ab".repeat(32)).lines().skip(1) {
            let words = example.split_whitespace().take_while(|word| *word != ">");
            let error = Cli::try_parse_from(words).err().filter(|error| error.kind() != ErrorKind::DisplayHelp);
            assert_eq!(error.map(|error| error.to_string()), None, "{example}");
        }
    }
}
