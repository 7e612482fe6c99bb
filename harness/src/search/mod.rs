//! Decides what to run: the hunt for failures, the checks that rule out false alarms, and shrinking.
//!
//! It sees only [`crate::exec::Executor`], so it is tested against simulated targets.

pub mod bisect;
pub mod faces;
mod finding;
pub mod hunt;
mod lab;
mod series;
pub mod settle;
pub mod shrink;
#[cfg(any(feature = "internal-benchmarks", test))]
pub mod simulation;
#[cfg(test)]
mod tests;
mod timeouts;
mod trial;

pub use finding::{Artefact, Finding, Status, Witness};
pub use lab::Lab;
pub use series::{Batch, Sample};
pub use trial::Trial;

use crate::exec::ExecError;
use serde::{Deserialize, Serialize};

/// Why a search ended early.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    CannotRun(String),
    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error("cannot save the run: {0}")]
    Store(#[from] std::io::Error),
}

/// Why a trial was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A fresh start with nothing varied and nothing preloaded.
    AsWritten,
    /// A fresh start whose factors were drawn independently.
    Random,
    /// A fresh start near a plan that failed.
    Nearby,
    /// A fresh start that learns the target's call sites.
    Scout,
    /// A fresh start that was to become a snapshot. It is a trial only if it fails first.
    Parent,
    Fork,
    /// No trial: its outcome is discarded.
    Errand,
    /// Rules out a false alarm.
    Settle,
    Shrink,
    /// Gives a saved case its rate.
    Measure,
    /// Tests a cause.
    Explain,
}

impl Purpose {
    pub fn is_hunt(self) -> bool {
        !matches!(self, Self::Errand | Self::Settle | Self::Shrink | Self::Measure | Self::Explain)
    }
}

/// Hears of a search's progress.
pub trait Observer {
    fn is_interrupted(&self) -> bool {
        false
    }

    /// A trial has passed or failed.
    fn trial(&self, _trial: &Trial) -> std::io::Result<()> {
        Ok(())
    }

    /// The hunt's trials so far, and its failures that count toward its limit.
    fn standing(&self, _trials: u64, _confirmed: u64) {}

    /// What the search turns to, such as "shrinking abort-libvocab-3f2a".
    fn phase(&self, _text: &str) {}

    /// Something that the user should hear at once.
    fn note(&self, _text: &str) {}
}

/// Hears nothing.
impl Observer for () {}
