//! The end of each command's `--help`.

pub(super) const TAPLINE: &str = "Examples:
  tapline run my-project
  tapline status --watch
  tapline help run";

pub(super) const RUN: &str = "Examples:
  tapline run my-project
  tapline run my-project --listen 9000 --runtime go=./server";

pub(super) const CHECK: &str = "Examples:
  tapline check my-project
  tapline check my-project --runtime go=./server
  tapline check --cluster --namespaces team-a";

pub(super) const CLEANUP: &str = "Examples:
  tapline cleanup --own-namespace fission --dry-run
  tapline cleanup --own-namespace fission --namespace team-a";

pub(super) const STATUS: &str = "Examples:
  tapline status --watch
  tapline status team-a/hello
  tapline status --json --executor 127.0.0.1:50051 --tls admin";

pub(super) const EXECUTOR: &str = "Examples:
  tapline executor --specs my-project
  tapline executor --namespaces default,team-a --grpc :50051 --tls /etc/tapline/tls";

pub(super) const ROUTER: &str = "Examples:
  tapline router --listen 8889 --metrics 8081
  tapline router --executor tapline-executor:50051 --tls /etc/tapline/tls --listen :8888";

pub(super) const FETCHER: &str = "Examples (the executor writes this command into each pod):
  tapline fetcher --listen :8000 --loader-key HEX --pod-uid UID";

pub(super) const COMPLETIONS: &str = "Examples:
  tapline completions bash > ~/.local/share/bash-completion/completions/tapline
  tapline completions zsh > ~/.zfunc/_tapline
  tapline completions fish > ~/.config/fish/completions/tapline.fish";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser, error::ErrorKind};

    use crate::cli::Cli;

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
}
