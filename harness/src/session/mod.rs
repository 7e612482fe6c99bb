//! The jobs that a user asks for, each from a target to a saved result.

pub mod bisect;
pub mod check;
pub mod cluster;
pub mod compare;
mod describe;
mod doctor;
mod explain;
mod gauge;
mod logging;
pub mod merge;
mod probe;
mod reduce;
mod replay;
mod run;
mod shrink;
pub mod subject;

pub use doctor::{Check, Checkup, checkup};
pub use explain::{Explanation, explain, fingerprint};
pub use probe::Prober;
pub use replay::{Replay, debug, replay};
pub use run::{resume, run};
pub use shrink::{shrink_case, shrink_run};

use crate::exec::{ExecError, Pool};
use crate::plan::{Choices, Space};
use crate::search::{Halt, Lab, Observer};
use crate::store::StoreError;
use crate::store::case::Case;
use crate::store::shard::Shard;
use crate::target::uv::UvError;
use crate::target::{Target, TargetError};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Search(#[from] Halt),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    /// Whether the machine or the build lacks something, as opposed to the request being wrong.
    fn is_lack(&self) -> bool {
        match self {
            Self::Search(halt) => matches!(halt, Halt::CannotRun(_) | Halt::Exec(ExecError::Refused(_))),
            Self::Store(StoreError::Target(error)) => !matches!(
                error,
                TargetError::NotOneProgram
                    | TargetError::BadPattern { .. }
                    | TargetError::Uv(UvError::Header { .. })
            ),
            _ => false,
        }
    }

    /// Says which of several targets it is about.
    fn within(self, name: &str) -> Self {
        if self.is_lack() { Halt::CannotRun(format!("{name}: {self}")).into() } else { self }
    }
}

impl From<ExecError> for Error {
    fn from(error: ExecError) -> Self {
        Self::Search(error.into())
    }
}

/// For all findings of a run.
pub const DEFAULT_SHRINK_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Options {
    pub jobs: usize,
    pub seed: u64,
    pub shard: Option<Shard>,
    pub choices: Choices,
    pub timeout: Option<Duration>,
    /// Nothing to leave findings as they were found.
    pub shrink_time: Option<Duration>,
}

/// A job for each CPU, a new seed, and every factor.
impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            seed: rand::random_range(1..100_000),
            shard: None,
            choices: Choices::default(),
            timeout: None,
            shrink_time: None,
        }
    }
}

impl Options {
    fn lab<'a>(&self, target: &Target, observer: &'a dyn Observer) -> Result<Lab<'a>, Error> {
        let seed = self.shard.as_ref().map_or(self.seed, |shard| shard.slot.stream(self.seed));
        let space = Space::new(target, self.choices.clone());
        let mut lab = Lab::new(
            target.clone(),
            space,
            Box::new(Pool::new(&crate::exec::Variant::new(target.clone()), self.jobs)?),
            seed,
            observer,
        );
        lab.timeouts.fixed = self.timeout;
        Ok(lab)
    }

    fn lab_for<'a>(&self, case: &Case, observer: &'a dyn Observer) -> Result<Lab<'a>, Error> {
        let mut lab = self.lab(&case.target, observer)?;
        lab.timeouts.fixed = self.timeout.or(case.timeout());
        lab.serial = case.file.serial;
        Ok(lab)
    }
}

fn was_interrupted(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(Error::Search(Halt::Interrupted)) => Ok(true),
        other => other.map(|()| false),
    }
}
