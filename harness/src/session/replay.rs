//! Runs a saved case again.

use super::{Error, Options, describe};
use crate::exec::{End, Mode, Request};
use crate::explain::fingerprint::{Difference, Fingerprint};
use crate::search::{Batch, Finding, Halt, Lab, Observer, Purpose, settle};
use crate::stats::{Stopping, Tally};
use crate::store::FORMAT;
use crate::store::case::Case;
use crate::store::summary::{FindingSummary, Rate};
use serde::Serialize;
use std::ops::ControlFlow;
use std::time::Duration;

/// What `replay --json` prints.
#[derive(Serialize)]
pub struct Replay {
    pub format: u32,
    /// Failures of any kind.
    #[serde(flatten)]
    pub rate: Rate,
    /// The failures that have the case's own signature.
    pub matching: u64,
    /// The case's rate when it was saved.
    pub recorded: Option<Tally>,
    pub interrupted: bool,
    pub findings: Vec<FindingSummary>,
    /// From the environment that the case was saved in (`a`) to this one (`b`).
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

fn recorded(case: &Case) -> Option<Tally> {
    let measured = case.file.measured.as_ref()?;
    Some(Tally { trials: measured.trials, failures: measured.failures.min(measured.trials) })
}

/// Enough to expect several failures.
pub fn default_trials(case: &Case) -> u64 {
    recorded(case).map_or(30, |tally| (10.0 / tally.rate().max(0.002)) as u64)
}

pub fn replay(
    case: &Case,
    trials: Option<u64>,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Replay, Error> {
    let mut lab = options.lab_for(case, observer)?;
    let runs = trials.unwrap_or_else(|| default_trials(case));
    let batch = Batch {
        purpose: Purpose::Measure,
        jobs: lab.jobs(),
        least: runs,
        most: runs,
        deadline: Duration::MAX,
    };
    let (mut tally, mut matching, mut findings) = (Tally::default(), 0, Vec::<Finding>::new());
    let result = lab.series(
        batch,
        |_, _, _| Request::start(case.file.plan.clone()),
        |_, trial| {
            tally.add(trial.failure().is_some());
            if let Some(failure) = trial.failure() {
                matching +=
                    u64::from(case.file.failure.as_ref().is_none_or(|signature| trial.shows(signature)));
                let at = findings.iter().position(|finding| trial.shows(finding.signature())).unwrap_or_else(
                    || {
                        findings.push(Finding::confirmed(failure.clone()));
                        findings.len() - 1
                    },
                );
                findings[at].record(&trial, failure);
            }
            ControlFlow::Continue(())
        },
    );
    let interrupted = super::was_interrupted(result.map_err(Error::from))?;
    let is_own = |finding: &&Finding| case.file.failure.as_ref() == Some(finding.signature());
    let missing = findings
        .iter()
        .filter(|finding| !is_own(finding))
        .find_map(|finding| settle::cannot_run(&finding.example, &case.target));
    if let Some(halt) = missing.filter(|_| tally.passes() == 0) {
        return Err(halt.into());
    }
    Ok(Replay {
        format: FORMAT,
        rate: Rate::new(tally, if interrupted { Stopping::Adaptive } else { Stopping::Fixed }),
        matching,
        recorded: recorded(case),
        interrupted,
        findings: findings.iter().map(|finding| describe::finding(finding, &case.target)).collect(),
        differences: note_changes(&mut lab, case),
        notes: lab.notes,
    })
}

/// Warns if the lab's runs had another environment than the case was saved in.
pub fn note_changes(lab: &mut Lab, case: &Case) -> Vec<Difference> {
    const MOST: usize = 3;
    let now = || Fingerprint::of(&lab.target, &lab.libraries);
    let changes = case.fingerprint.as_ref().map(|saved| saved.changes(&now())).unwrap_or_default();
    let phrase = |it: &Difference| format!("{} (then {}, now {})", it.what, it.a, it.b);
    let mut phrases: Vec<_> = changes.iter().take(MOST).map(phrase).collect();
    phrases.extend((changes.len() > MOST).then(|| format!("{} more", changes.len() - MOST)));
    if !changes.is_empty() {
        lab.note(format!("the environment differs from the case's: {}", phrases.join("; ")));
    }
    changes
}

/// Starts the case under its plan, stopped at its first instruction, and gives `attach` its process ID.
pub fn debug<T>(
    case: &Case,
    options: &Options,
    observer: &dyn Observer,
    attach: impl FnOnce(i32) -> T,
) -> Result<T, Error> {
    let mut lab = Options { jobs: 1, ..options.clone() }.lab(&case.target, observer)?;
    let request = Request { mode: Mode::Debug, ..Request::start(case.file.plan.clone()) };
    match lab.run_on(0, Purpose::Errand, request)?.outcome.end {
        End::Paused { pid } => Ok(attach(pid)),
        _ => {
            Err(Halt::CannotRun("the target cannot be traced here, so gdb cannot attach to it".into()).into())
        }
    }
}
