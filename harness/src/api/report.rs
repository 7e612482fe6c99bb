//! Results, to assert on.

use super::Error;
use crate::commands::Options;
use crate::commands::check::{self as checking, Effort, Status};
use crate::report::{self, plain};
use crate::results::summary::{FindingSummary, Summary};
use crate::store::case::find_cases;
use std::fmt;
use std::path::Path;

/// What a hunt found. It displays as the command line's summary.
#[derive(Clone, Debug)]
#[must_use = "a hunt that finds a crash does not fail by itself; call `assert_passes`"]
pub struct Report {
    summary: Summary,
    findings: Vec<Finding>,
}

/// How often something failed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rate {
    /// The trials that were counted.
    pub trials: u64,
    /// Those of them that failed.
    pub failures: u64,
    /// The bounds of a 95% interval for the rate.
    pub ci95: [f64; 2],
}

impl Report {
    pub(super) fn new(summary: Summary) -> Self {
        Self { findings: summary.findings.iter().cloned().map(Finding).collect(), summary }
    }

    /// All of the hunt's trials.
    pub fn trials(&self) -> u64 {
        self.summary.trials
    }

    /// Of the fresh starts that had nothing varied.
    pub fn as_written(&self) -> Rate {
        let rate = &self.summary.as_written;
        Rate { trials: rate.trials, failures: rate.failures, ci95: rate.ci95 }
    }

    /// Each distinct failure.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// # Panics
    ///
    /// With the summary, if there is a finding.
    #[track_caller]
    pub fn assert_passes(&self) {
        assert!(self.findings.is_empty(), "stressrun: {self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&plain(&report::text::summary(&self.summary)))
    }
}

/// The failures that share a signature. It displays with its stacks.
#[derive(Clone, Debug)]
pub struct Finding(pub(super) FindingSummary);

impl Finding {
    /// Such as `abort-libvocab-3f2a`. The same bug has the same ID in every run.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Such as "SIGABRT", "KeyError", "deadlock" or "exit status 3".
    pub fn title(&self) -> &str {
        &self.0.title
    }

    /// The trials that showed it.
    pub fn count(&self) -> u64 {
        self.0.count
    }

    /// The names of the functions on its native stack, from the fault outward.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.0.frames.iter().filter_map(|frame| frame.function.as_deref())
    }

    /// The folder of its case, if the hunt [saved](crate::Target::out) one.
    pub fn case(&self) -> Option<&Path> {
        self.0.minimal.as_ref().map(|minimal| minimal.case.as_path())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(plain(&report::text::finding(&self.0)).trim())
    }
}

/// Runs the cases at or below `path`, as `stressrun check` does. A path with no case is an error.
///
/// ```no_run
/// stressrun::check("tests/cases")?.assert_passes();
/// # Ok::<(), stressrun::Error>(())
/// ```
pub fn check(path: impl AsRef<Path>) -> Result<Suite, Error> {
    let cases = find_cases(&[path.as_ref().into()]).map_err(Error::new)?;
    Ok(Suite(checking::suite(&cases, &Effort::default(), &Options::default(), &(), |_| {})))
}

/// What [`check`] found. It displays as that command's output.
#[derive(Debug)]
#[must_use = "a case that fails does not fail the test by itself; call `assert_passes`"]
pub struct Suite(checking::Suite);

impl Suite {
    /// Whether every case did as it expects, or was skipped.
    pub fn passes(&self) -> bool {
        self.0.count(Status::Failed) + self.0.count(Status::Error) == 0
    }

    /// # Panics
    ///
    /// With the results, if a case failed or could not run.
    #[track_caller]
    pub fn assert_passes(&self) {
        assert!(self.passes(), "stressrun check:\n{self}");
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines: String = self.0.cases.iter().map(report::check::line).collect();
        f.write_str(&plain(&(lines + &report::check::conclusion(&self.0))))
    }
}
