//! Tests any operator from a sample resource, with no assertion from its author.
//!
//! `input` makes sequences of steps from the sample and its schema. A `trial` runs one sequence on
//! the installed `operator`. What it has to end in is a *reference*: the state of a resource that
//! was created with the same spec and then left alone, which `plan` looks up. `judge` compares the
//! two. `search` runs the trials, and shrinks and confirms a failure.

mod input;
mod judge;
mod nodes;
mod operator;
mod plan;
mod property;
mod search;
mod seeds;
mod snapshot;
mod trial;

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use seaworthy_manifest::Object;

use self::{
    operator::{Operator, Sample},
    search::Search,
};
pub use self::{property::Property, seeds::Seeds};
use crate::{
    Cluster,
    admin::apply::{invalid, read},
    error::{Error, IoContext, Result},
};

/// Checks each [`Property`] of an operator, on sequences of changes to a sample resource.
///
/// ```no_run
/// # async fn test(binary: &str, sample: &str) -> seaworthy_testkit::Result {
/// println!("{}", seaworthy_testkit::Check::new(binary, sample).run().await?);
/// # Ok(()) }
/// ```
///
/// A failure is an [`Error::Check`], with the shortest sequence that shows it.
/// `SEAWORTHY_SEEDS=0..50` runs other [`Seeds`].
#[derive(Debug)]
#[must_use]
pub struct Check {
    program: PathBuf,
    sample: Source,
    manifests: Option<Source>,
    args: Option<Vec<String>>,
    seeds: Option<Seeds>,
    patience: Duration,
    skipped: Vec<Property>,
    ignored: Vec<String>,
    retained: Vec<String>,
}

/// What a [`Check`] that passed has tried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// The seeds that ran.
    pub seeds: usize,
    /// The sequences that ran to their end.
    pub sequences: usize,
    /// The changes of the spec in those.
    pub changes: usize,
    /// The times that the operator was killed after a write.
    pub crashes: usize,
    /// What was refused, retained, or could not be tried.
    pub notes: BTreeSet<String>,
}

#[derive(Debug)]
enum Source {
    Text(String),
    Files(Vec<PathBuf>),
}

impl Check {
    /// A check of an operator's binary, which is installed from what `BINARY manifests` prints.
    ///
    /// `sample` is YAML or JSON. Its first resource of a kind that the manifests define is the one
    /// that changes. Its other objects, such as a Secret, are created before it.
    pub fn new(program: impl AsRef<Path>, sample: &str) -> Self {
        Self {
            program: program.as_ref().into(),
            sample: Source::Text(sample.into()),
            manifests: None,
            args: None,
            seeds: None,
            patience: Duration::from_secs(70),
            skipped: Vec::new(),
            ignored: Vec::new(),
            retained: Vec::new(),
        }
    }

    /// As [`new`](Self::new), for the command. Errors name the files.
    #[doc(hidden)]
    pub fn of_files(program: &Path, sample: &Path, manifests: &[PathBuf]) -> Self {
        Self {
            sample: Source::Files(vec![sample.into()]),
            manifests: (!manifests.is_empty()).then(|| Source::Files(manifests.into())),
            ..Self::new(program, "")
        }
    }

    /// Installs the operator from these definitions, RBAC and Deployment. The binary runs in place
    /// of the Deployment's image, or under the only ServiceAccount if there is no Deployment.
    pub fn manifests(mut self, manifests: &str) -> Self {
        self.manifests = Some(Source::Text(manifests.into()));
        self
    }

    /// Replaces the arguments that the manifests give the binary.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = Some(args.into_iter().map(Into::into).collect());
        self
    }

    /// The seeds to run unless `SEAWORTHY_SEEDS` is set. The default is enough to try each value
    /// that the check has for each field, up to `0..9`.
    pub fn seeds(mut self, seeds: impl Into<Seeds>) -> Self {
        self.seeds = Some(seeds.into());
        self
    }

    /// How long the operator may do nothing while something is left to do. The default is 70 s,
    /// which outlasts a requeue after a minute. A check that passes seldom waits for this long.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600));
        self
    }

    /// Leaves out a property that the operator does not promise.
    pub fn skip(mut self, property: Property) -> Self {
        self.skipped.push(property);
        self
    }

    /// Leaves a field of every object out of the comparisons, by its JSON pointer, such as
    /// `/data/history`.
    pub fn ignore(mut self, pointer: impl Into<String>) -> Self {
        self.ignored.push(pointer.into());
        self
    }

    /// Names children that the operator keeps on purpose, as `configmaps` or `configmaps/NAME`.
    pub fn retains(mut self, children: impl Into<String>) -> Self {
        self.retained.push(children.into());
        self
    }

    /// Runs the check on a cluster of its own.
    pub async fn run(self) -> Result<Checked> {
        let input = self.read()?;
        let cluster = Cluster::builder().nodes(0).start().await?;
        self.run_with(&cluster, input).await
    }

    /// Runs the check on a cluster that has what the operator needs, such as another's definitions.
    /// It adds nodes. Checks of different operators can share a cluster.
    pub async fn run_on(self, cluster: &Cluster) -> Result<Checked> {
        self.run_with(cluster, self.read()?).await
    }

    fn read(&self) -> Result<Input> {
        if let Some(pointer) = self.ignored.iter().find(|text| !text.starts_with('/')) {
            let problem = format!("cannot ignore {pointer:?}: use a JSON pointer, as in /data/key");
            return Err(Error::Invalid(problem));
        }
        self.program.metadata().cannot("open", &self.program)?;
        let sample = self.sample.read("sample")?;
        let manifests = self
            .manifests
            .as_ref()
            .map(|source| source.read("manifests"))
            .transpose()?;
        if let Some(manifests) = &manifests {
            Sample::new(&sample, manifests)?;
        }
        Ok(Input {
            sample,
            manifests,
            seeds: Seeds::from_environment()?.or_else(|| self.seeds.clone()),
        })
    }

    async fn run_with(&self, cluster: &Cluster, input: Input) -> Result<Checked> {
        let operator = Operator::install(cluster, self, &input.sample, input.manifests).await?;
        Box::pin(Search::new(self, &operator).run(input.seeds)).await
    }
}

/// All that can be refused before a cluster starts.
struct Input {
    sample: Vec<Object>,
    manifests: Option<Vec<Object>>,
    seeds: Option<Seeds>,
}

impl Source {
    fn read(&self, name: &str) -> Result<Vec<Object>> {
        match self {
            Self::Text(text) => read(name, text),
            Self::Files(paths) => seaworthy_manifest::read_inputs(paths).map_err(invalid),
        }
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Passed. Seeds: {}, sequences: {}, changes: {}, crashes: {}.",
            self.seeds, self.sequences, self.changes, self.crashes
        )?;
        for note in &self.notes {
            write!(f, "\n  {}", seaworthy_printable::escape(note))?;
        }
        Ok(())
    }
}
