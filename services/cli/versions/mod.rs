//! `tapline publish`, `alias` and `rollback`.

mod place;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;

use self::place::{Place, PlaceFlags};
use super::{output::table, pods::dns_label, process::print};
use crate::{
    catalog::{key_of_version, sequence_of},
    contract::{AliasTarget, Key, Split},
    versions::{AliasSummary, Publication, VersionSummary, rollback_target},
};

#[derive(Args)]
pub(super) struct Publish {
    /// The function's name
    #[arg(value_parser = dns_label)]
    function: String,
    /// A note to keep with the version
    #[arg(long, env = "TAPLINE_DESCRIPTION", value_name = "TEXT")]
    description: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
}

#[derive(Args)]
pub(super) struct Alias {
    /// The alias to create or move; without one, the aliases and versions are listed
    #[arg(value_parser = dns_label, requires = "version")]
    alias: Option<String>,
    /// The full name of a version, such as hello-v2
    version: Option<String>,
    /// The percentage of requests that VERSION gets
    #[arg(long, env = "TAPLINE_WEIGHT", value_name = "PERCENT", requires = "secondary", requires = "version")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100))]
    weight: Option<u32>,
    /// The version that gets the rest
    #[arg(long, env = "TAPLINE_SECONDARY", value_name = "VERSION", requires = "weight")]
    secondary: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Args)]
pub(super) struct Rollback {
    /// The alias's name
    #[arg(value_parser = dns_label)]
    alias: String,
    #[command(flatten)]
    place: PlaceFlags,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Args)]
struct Wait {
    /// With --cluster, how long to wait for the alias to move
    #[arg(long, env = "TAPLINE_TIMEOUT", value_name = "DURATION", default_value = "3m")]
    timeout: humantime::Duration,
    /// With --cluster, do not wait for the alias to move
    #[arg(long, env = "TAPLINE_NO_WAIT")]
    no_wait: bool,
}

impl Wait {
    fn limit(&self) -> Option<Duration> {
        (!self.no_wait).then_some(*self.timeout)
    }
}

impl Publish {
    pub async fn execute(self) -> anyhow::Result<()> {
        let place = self.place.open().await?;
        let published = place.publish(&self.function, self.description.as_deref().unwrap_or_default()).await;
        match published.context("no version was published")? {
            Publication { version, is_new: true } => print(format!("Published {version}.\n")),
            Publication { version, is_new: false } => print(format!("Nothing has changed since {version}.\n")),
        }
        .map(drop)
    }
}

impl Alias {
    pub async fn execute(self) -> anyhow::Result<()> {
        let place = self.place.open().await?;
        let Some((alias, version)) = self.alias.as_ref().zip(self.version.as_ref()) else {
            return print(listing(place.aliases().await?, place.versions().await?)).map(drop);
        };
        let secondary = self.secondary.as_ref().map(|name| version_key(&place, name)).transpose()?;
        let split = self.weight.zip(secondary).map(|(weight, secondary)| Split { weight, secondary });
        move_alias(&place, alias, &AliasTarget { primary: version_key(&place, version)?, split }, &self.wait).await
    }
}

impl Rollback {
    pub async fn execute(self) -> anyhow::Result<()> {
        let place = self.place.open().await?;
        let name = &self.alias;
        let alias = place.aliases().await?.into_iter().find(|alias| alias.key.qualifier() == Some(name));
        let alias = alias.with_context(|| format!("there is no alias {}/{name}", place.namespace()))?;
        let version =
            alias.serving.and_then(|serving| rollback_target(&serving, alias.pending.is_some(), &alias.history));
        let version = version.with_context(|| {
            format!("{name} has served no earlier version; `tapline alias {name} VERSION` moves it to any")
        })?;
        move_alias(&place, name, &AliasTarget { primary: version_key(&place, &version)?, split: None }, &self.wait)
            .await
    }
}

fn version_key(place: &Place, name: &str) -> anyhow::Result<Key> {
    let key = Key::new(place.namespace().as_str(), name).ok().and_then(|key| key_of_version(&key));
    key.with_context(|| format!("{name:?} is not the full name of a version, such as hello-v2"))
}

async fn move_alias(place: &Place, name: &str, target: &AliasTarget, wait: &Wait) -> anyhow::Result<()> {
    let function = target.primary.unqualified();
    let key = function.qualified(name)?;
    ensure!(sequence_of(&key).is_none(), "an alias cannot have the name of a version");
    if let Some(Split { secondary, .. }) = &target.split {
        ensure!(secondary.unqualified() == function, "--secondary must be a version of {}", function.name);
        ensure!(*secondary != target.primary, "--secondary must differ from VERSION");
    }
    let versions = place.versions().await?;
    for version in target.versions() {
        let exists = versions.iter().any(|it| it.key == *version);
        ensure!(exists, "there is no version {}; `tapline alias` lists them", version.qualifier().unwrap_or_default());
    }
    // Its triggers name the function too, and would lose their route.
    if let Some(other) = place.aliases().await?.iter().find(|it| it.key.qualifier() == Some(name) && it.key != key) {
        bail!("{name} is an alias of {}, and alias names are unique in a namespace", other.key.unqualified());
    }
    print(place.set_alias(name, target, wait.limit()).await? + "\n").map(drop)
}

fn listing(aliases: Vec<AliasSummary>, mut versions: Vec<VersionSummary>) -> String {
    let name_of = |key: &Key| key.qualifier().unwrap_or_default().to_owned();
    let aliases = aliases.into_iter().map(|alias| {
        let serving = alias.serving.map_or_else(|| "-".to_owned(), |target| target.to_string());
        let pending = alias.pending.unwrap_or_default();
        [name_of(&alias.key), alias.key.unqualified().name.to_string(), serving, pending]
    });
    versions.sort_by_key(|version| (version.key.unqualified(), sequence_of(&version.key)));
    let versions =
        versions.into_iter().map(|it| [name_of(&it.key), it.published_at, it.package_digest, it.description]);
    let tables = [
        table(["ALIAS", "FUNCTION", "SERVES", "PENDING"], aliases),
        table(["VERSION", "PUBLISHED", "PACKAGE DIGEST", "DESCRIPTION"], versions),
    ];
    let tables = Vec::from_iter(tables.into_iter().filter(|table| !table.is_empty()));
    if tables.is_empty() {
        "There is no version yet; `tapline publish` makes one.\n".to_owned()
    } else {
        tables.join("\n")
    }
}
