//! Builds a Package's source on this machine, as Fission's builders do in a cluster.
//!
//! The command runs on a copy of the source, and its result is cached under a hash of what went into it.

mod artifact;
mod command;
mod dependencies;
mod files;
mod prepare;
mod recipe;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Instant,
};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{process::Command, sync::Semaphore, task::spawn_blocking};
use tracing::{info, warn};

pub(crate) use self::artifact::Artifact;
use self::{
    command::Invocation,
    files::Files,
    recipe::Recipe,
    store::{Entry, Store},
};
use crate::{
    cache::{self, CacheError},
    catalog::{Archive, Code, Language},
    contract::Key,
    fetcher::Fetcher,
    toolchain::{self, MissingProgram},
};

const MAX_PARALLEL_BUILDS: usize = 2;
/// The name of the copy of a source, in the folder that holds it.
const SOURCE: &str = "source";

#[derive(Clone)]
pub(crate) struct Request {
    pub package: Key,
    pub language: Option<Language>,
    pub source: Archive,
    /// Empty for the language's default.
    pub command: String,
    /// They are given to the command, and are part of what the result is cached under.
    pub variables: BTreeMap<String, String>,
}

impl Request {
    /// Returns `None` for code that is never built.
    pub fn of(code: &Code) -> Option<Self> {
        let build = code.build.as_ref()?;
        Some(Self {
            package: build.package.clone(),
            language: Language::of(&code.environment),
            source: code.archive.clone(),
            command: build.command.clone(),
            variables: code.environment.builder.variables.0.clone(),
        })
    }

    /// A hash of what now decides the dependencies, if they can be installed apart from the code. It reads a few files.
    pub fn dependencies_digest(&self) -> Option<String> {
        let (Archive::Tree(files), Some(Language::Python | Language::FastApi | Language::Node)) =
            (&self.source, self.language)
        else {
            return None;
        };
        let source = Files(files.clone());
        let inputs = dependencies::inputs(&source, &self.command).ok()?;
        source.digest(&self.command, |name| inputs.contains(name)).ok()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BuildError {
    #[error("the build command is not run by a shell, so it cannot have any of ;|&$()<>`: put it in a script")]
    NeedsShell,
    #[error(transparent)]
    Missing(#[from] MissingProgram),
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("cannot copy the source: {0:#}")]
    Source(anyhow::Error),
    #[error("cannot run the build command {program}: {error}")]
    Start { program: String, error: io::Error },
    #[error("the build failed ({status}); its log:\n{log}")]
    Failed { status: ExitStatus, log: String },
    #[error("the build did not end within {}; its log:\n{log}", humantime::format_duration(command::TIME_LIMIT))]
    TimedOut { log: String },
    #[error("the build put nothing at $DEPLOY_PKG; its log:\n{log}")]
    NoOutput { log: String },
    #[error("cannot read or write the build's files: {0}")]
    Files(#[from] io::Error),
}

pub(crate) struct Builder {
    project: Option<PathBuf>,
    /// Where the copies of sources go.
    scratch: PathBuf,
    /// `None` for the user's cache.
    store: Option<Store>,
    /// Whether what is built runs on this machine, so that it may name the author's files.
    is_local: bool,
    permits: Semaphore,
    /// What each interpreter or compiler says of its version.
    versions: Mutex<HashMap<PathBuf, String>>,
}

/// The keys under which a build may be cached.
struct Keys {
    /// For a build that only installed dependencies.
    dependencies: String,
    whole: String,
}

impl Builder {
    pub fn new(project: Option<PathBuf>) -> Self {
        Self {
            project,
            scratch: env::temp_dir(),
            store: None,
            is_local: false,
            permits: Semaphore::new(MAX_PARALLEL_BUILDS),
            versions: Mutex::default(),
        }
    }

    /// A builder for code that will run on this machine.
    pub fn local(project: Option<PathBuf>, scratch: PathBuf) -> Self {
        Self { scratch, is_local: true, ..Self::new(project) }
    }

    /// Dropping the future ends the build.
    pub async fn build(&self, request: &Request) -> Result<Artifact, BuildError> {
        let choose = |source: &Files| Recipe::choose(request.language, &request.command, source);
        if let Archive::Tree(files) = &request.source
            && choose(&Files(files.clone()))?.is_none()
        {
            return Ok(Artifact::unbuilt(Files(files.clone()), None));
        }
        // Everything below reads this copy, since the author may save again at any moment.
        let copy = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(&self.scratch)?;
        let path = copy_source(&request.source, copy.path()).await?;
        let source = blocking(move || Files::list(&path)).await?;
        let Some(recipe) = choose(&source)? else { return Ok(Artifact::unbuilt(source, Some(copy))) };

        let keys = self.prepare(request, &recipe, &source).await?;
        let store = self.store.clone().map_or_else(|| cache::folder("builds").map(Store), Ok)?;
        if let Some(entry) = store.get(&keys.dependencies) {
            return Ok(Artifact::with_dependencies(source, copy, entry));
        }
        if let Some(entry) = store.get(&keys.whole) {
            return Ok(blocking(move || Artifact::whole(entry)).await?);
        }
        let _permit = self.permits.acquire().await;
        let entry = store.temporary()?;
        let log = self.run(request, &recipe, &source, &entry).await?;
        let request = request.clone();
        Ok(blocking(move || finish(&request, &log, &store, &keys, source, copy, entry)).await?)
    }

    /// Makes the last changes to the copy of the source, and hashes it.
    async fn prepare(&self, request: &Request, recipe: &Recipe, source: &Files) -> Result<Keys, BuildError> {
        if let Some(name) = recipe.script(request.language)
            && let Some(path) = source.get(name)
            && prepare::mend_script(path)?
        {
            warn!(
                "Package {}: {name} is not executable, or has Windows line ends; Fission's builder would fail on it",
                request.package
            );
        }
        let version = match request.language {
            Some(Language::Binary) | None => String::new(),
            Some(language) => self.version(language).await?,
        };
        let command = recipe.text();
        let context = format!("{:?}", (request.language, version, &command, &request.variables));
        let names_originals = self.is_local && request.language == Some(Language::Go);
        let original = request.source.clone();
        let source = source.clone();
        let keys = blocking(move || {
            if names_originals {
                prepare::name_original_go_files(&source, &original)?;
            }
            let inputs = dependencies::inputs(&source, &command)?;
            Ok(Keys {
                dependencies: format!("dependencies-{}", source.digest(&context, |name| inputs.contains(name))?),
                whole: format!("package-{}", source.digest(&context, |_| true)?),
            })
        });
        Ok(keys.await?)
    }

    async fn version(&self, language: Language) -> Result<String, BuildError> {
        let program = toolchain::find(language, self.project.as_deref())?;
        if let Some(version) = self.versions.lock().get(&program) {
            return Ok(version.clone());
        }
        let flag = if language == Language::Go { "version" } else { "--version" };
        let version = String::from_utf8_lossy(&Command::new(&program).arg(flag).output().await?.stdout).into_owned();
        self.versions.lock().insert(program, version.clone());
        Ok(version)
    }

    /// Runs the command on another copy of the source, which it may change. Returns its log.
    async fn run(
        &self,
        request: &Request,
        recipe: &Recipe,
        source: &Files,
        entry: &Entry,
    ) -> Result<String, BuildError> {
        info!("building Package {}", request.package);
        let start = Instant::now();
        let work = tempfile::tempdir_in(entry.folder())?;
        let source = copy_source(&source.archive(), work.path()).await?;
        let python = self.project.as_deref().and_then(toolchain::project_python);
        let output = entry.output();
        let temporary = &work.path().join("tmp");
        fs::create_dir(temporary)?;
        let variables = &request.variables;
        let invocation =
            Invocation { recipe, source: &source, output: &output, temporary, variables, python: python.as_deref() };
        let log = invocation.run().await?;
        info!("built Package {} in {:.1} s", request.package, start.elapsed().as_secs_f32());
        blocking(move || work.close()).await?;
        Ok(log)
    }
}

/// Caches what the command made.
fn finish(
    request: &Request,
    log: &str,
    store: &Store,
    keys: &Keys,
    source: Files,
    copy: TempDir,
    entry: Entry,
) -> io::Result<Artifact> {
    match dependencies::installed(request.language, &source, &entry.output())? {
        // Many build scripts go on after pip has failed. Caching that would outlast the network fault behind it.
        Some(added) if added.is_empty() && log.to_ascii_lowercase().contains("error") => {
            warn!("Package {}: the build installed nothing; its log:\n{log}", request.package);
            Ok(Artifact::unbuilt(source, Some(copy)))
        }
        Some(added) if !added.is_empty() => {
            dependencies::keep_only(&entry.output(), &added)?;
            Ok(Artifact::with_dependencies(source, copy, store.insert(&keys.dependencies, entry)))
        }
        _ => Artifact::whole(store.insert(&keys.whole, entry)),
    }
}

/// Writes the source into the folder, and returns its path there. A zip is unpacked.
async fn copy_source(source: &Archive, folder: &Path) -> Result<PathBuf, BuildError> {
    let written = Fetcher::new(folder.to_owned()).unpack(source, folder, SOURCE).await;
    written.map(|()| folder.join(SOURCE)).map_err(BuildError::Source)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}
