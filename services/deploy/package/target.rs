//! What a runtime's image can load, and the variables that tell pip, npm and Go to build for it.

use std::{collections::BTreeMap, env, fmt, ops::RangeInclusive, str::FromStr};

use anyhow::{Context, bail, ensure};

use crate::{catalog::Language, oci::ImageConfig};

pub(super) const ANNOTATION: &str = "tapline.io/target";
pub(super) const DEFAULT_ARCHITECTURE: &str = "amd64";
/// The minor versions of glibc 2 whose wheels are taken. Debian has had 2.28 since its release 10.
const GLIBC_MINORS: RangeInclusive<u8> = 17..=28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Libc {
    Musl,
    Glibc,
}

impl Libc {
    fn name(self) -> &'static str {
        if self == Self::Musl { "musl" } else { "glibc" }
    }
}

/// It is written like `arch=arm64,libc=musl,python=3.13`. What is `None` is not known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Target {
    /// As Go and Kubernetes name it.
    pub(super) architecture: Option<String>,
    pub(super) libc: Option<Libc>,
    /// The major and minor version.
    pub(super) python: Option<String>,
    node: Option<String>,
    go: Option<String>,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut target = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let version = |parts| {
                let example = "python=3.13, node=22.11.0 or go=1.26.1";
                version(value, parts).with_context(|| format!("{item:?} is no version such as {example}")).map(Some)
            };
            match (name, value) {
                ("arch", "amd64" | "arm64" | "ppc64le" | "s390x") => target.architecture = Some(value.to_owned()),
                ("libc", "musl") => target.libc = Some(Libc::Musl),
                ("libc", "glibc") => target.libc = Some(Libc::Glibc),
                ("python", _) => target.python = version(2)?,
                ("node", _) => target.node = version(3)?,
                ("go", _) => target.go = version(3)?,
                _ => bail!("{item:?} is none of arch=amd64|arm64, libc=musl|glibc, python=, node= and go=VERSION"),
            }
        }
        Ok(target)
    }
}

/// The first parts of a version, if it has that many.
fn version(text: &str, parts: usize) -> Option<String> {
    let numbers: Vec<_> = text.split('.').take(parts).collect();
    let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    (numbers.len() == parts && numbers.iter().all(is_number)).then(|| numbers.join("."))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = [
            ("arch", self.architecture.as_deref()),
            ("libc", self.libc.map(Libc::name)),
            ("python", self.python.as_deref()),
            ("node", self.node.as_deref()),
            ("go", self.go.as_deref()),
        ];
        let known: Vec<_> = items.iter().filter_map(|(name, value)| Some(format!("{name}={}", (*value)?))).collect();
        f.write_str(&known.join(","))
    }
}

impl Target {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            architecture: self.architecture.or(other.architecture),
            libc: self.libc.or(other.libc),
            python: self.python.or(other.python),
            node: self.node.or(other.node),
            go: self.go.or(other.go),
        }
    }

    /// Docker's official images name their interpreter in a variable, and only their history shows the distribution.
    pub(super) fn of_config(config: &ImageConfig) -> Self {
        let variable = |name: &str, parts| version(config.variables.get(name)?, parts);
        let mentions = |words: &[&str]| config.history.iter().any(|step| words.iter().any(|it| step.contains(it)));
        let libc = if mentions(&["alpine-minirootfs", "apk add"]) {
            Some(Libc::Musl)
        } else {
            mentions(&["apt-get ", "debian.sh", "ubuntu", "dnf ", "yum "]).then_some(Libc::Glibc)
        };
        Self {
            architecture: Some(config.architecture.clone()).filter(|name| !name.is_empty()),
            libc,
            python: variable("PYTHON_VERSION", 2),
            node: variable("NODE_VERSION", 3),
            go: variable("GOLANG_VERSION", 3),
        }
    }

    pub(super) fn is_enough_for(&self, language: Option<Language>) -> bool {
        match language {
            Some(Language::Python | Language::FastApi) => self.libc.is_some() && self.python.is_some(),
            Some(Language::Node) => self.libc.is_some(),
            Some(Language::Go) => self.go.is_some(),
            _ => true,
        }
    }

    /// The variables for the build. Without enough knowledge it runs for this machine, and `native` checks the result.
    pub(super) fn variables(&self, language: Option<Language>) -> anyhow::Result<BTreeMap<String, String>> {
        let architecture = self.architecture.as_deref().unwrap_or(DEFAULT_ARCHITECTURE);
        let mut variables = Vec::new();
        match language {
            Some(Language::Python | Language::FastApi) => {
                variables.push(("PIP_COMPILE", "0".to_owned()));
                if let Some((libc, python)) = self.libc.zip(self.python.clone()) {
                    variables.extend([
                        ("PIP_PLATFORM", wheel_platforms(libc, architecture)),
                        ("PIP_PYTHON_VERSION", python),
                        ("PIP_IMPLEMENTATION", "cp".to_owned()),
                        ("PIP_ONLY_BINARY", ":all:".to_owned()),
                    ]);
                }
            }
            Some(Language::Node) => {
                let cpu = architecture.replace("amd64", "x64").replace("ppc64le", "ppc64");
                // npm reads the first pair, and installers of prebuilt addons the second.
                variables.extend([("npm_config_os", "linux".to_owned()), ("npm_config_cpu", cpu.clone())]);
                variables.extend([("npm_config_platform", "linux".to_owned()), ("npm_config_arch", cpu)]);
                variables.extend(self.libc.map(|libc| ("npm_config_libc", libc.name().to_owned())));
                variables.extend(self.node.clone().map(|version| ("npm_config_target", version)));
            }
            Some(Language::Go) => variables.push(("GOTOOLCHAIN", self.go_toolchain(architecture)?)),
            _ => {}
        }
        Ok(variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// A plugin is linked against the C library, so it is not cross-compiled.
    fn go_toolchain(&self, architecture: &str) -> anyhow::Result<String> {
        let release = self.go.as_ref().with_context(|| {
            format!(
                "a Go plugin loads only if the image's server was built with the same Go release, which is not \
                 known; state it in the Environment's annotation {ANNOTATION} or with --target, as in go=1.26.1"
            )
        })?;
        let own_libc = if cfg!(target_env = "musl") { Libc::Musl } else { Libc::Glibc };
        ensure!(
            env::consts::OS == "linux"
                && env::consts::ARCH == machine_name(architecture)
                && self.libc.is_none_or(|libc| libc == own_libc),
            "a Go plugin must be built on Linux with the image's architecture and C library ({self})"
        );
        Ok(format!("go{release}"))
    }

    /// What to add to the log of a failed build.
    pub(super) fn advice(&self, variables: &BTreeMap<String, String>) -> String {
        if !variables.contains_key("PIP_PLATFORM") {
            return String::new();
        }
        format!(
            "\nOnly wheels can be installed for the runtime's image ({self}). If a dependency has none, make one with \
             `pip wheel` and name it in requirements.txt, which works for pure Python; or {}",
            super::CLUSTER_BUILD_ADVICE
        )
    }
}

fn machine_name(architecture: &str) -> &str {
    match architecture {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    }
}

/// pip takes only the tags that it is given, and prefers the first.
fn wheel_platforms(libc: Libc, architecture: &str) -> String {
    let systems = match libc {
        Libc::Musl => vec!["musllinux_1_2".to_owned(), "musllinux_1_1".to_owned()],
        Libc::Glibc => {
            let numbered = GLIBC_MINORS.rev().map(|minor| format!("manylinux_2_{minor}"));
            numbered.chain(["manylinux2014".to_owned()]).collect()
        }
    };
    let tags: Vec<_> = systems.iter().map(|system| format!("{system}_{}", machine_name(architecture))).collect();
    tags.join(" ")
}
