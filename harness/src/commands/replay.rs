//! Runs a saved case again.

use super::{Ending, Error, Options};
use crate::confirm::require_runnable;
use crate::engine::{Batch, Engine, Halt, Observer, Purpose};
use crate::exec::{End, Mode, Request};
use crate::findings::{Finding, Findings};
use crate::fingerprint::{Difference, Fingerprint};
use crate::results::summary::{FindingSummary, Rate};
use crate::results::{FORMAT, describe};
use crate::stats::{Stopping, Tally};
use crate::store::case::Case;
use serde::Serialize;
use std::ops::ControlFlow;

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

pub(super) fn recorded(case: &Case) -> Option<Tally> {
    let measured = case.file.measured.as_ref().filter(|measured| measured.trials > 0)?;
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
    let mut engine = options.engine(&case.target, options.settings_for(case), observer)?;
    let runs = trials.unwrap_or_else(|| default_trials(case));
    let (mut tally, mut matching, mut findings) = (Tally::default(), 0, Findings::default());
    let ending = Ending::of(engine.series(
        Batch::new(Purpose::Measure, "replay the case").at_most(runs),
        |_, _| Request::start(case.file.plan.clone()),
        |_, trial| {
            tally.add(trial.failure().is_some());
            if let Some(failure) = trial.failure() {
                matching += u64::from(case.file.failure.as_ref().is_none_or(|saved| trial.shows(saved)));
                findings.record_confirmed(&trial, failure);
            }
            ControlFlow::Continue(())
        },
    ))?;
    match ending {
        Ending::OutOfTime if tally.trials == 0 => return Err(Halt::OutOfTime.into()),
        Ending::OutOfTime => engine.note(format!("the budget ran out after {} of {runs} runs", tally.trials)),
        _ => {}
    }
    let is_new = |finding: &&Finding| {
        case.file.failure.as_ref().is_none_or(|saved| !saved.matches(finding.signature()))
    };
    if tally.passes() == 0 {
        findings
            .iter()
            .filter(is_new)
            .try_for_each(|finding| require_runnable(&finding.example, &case.target))?;
    }
    Ok(Replay {
        format: FORMAT,
        rate: Rate::new(tally, if ending == Ending::Done { Stopping::Fixed } else { Stopping::Adaptive }),
        matching,
        recorded: recorded(case),
        interrupted: ending == Ending::Interrupted,
        findings: findings.iter().map(|finding| describe::finding(finding, &case.target)).collect(),
        differences: note_changes(&mut engine, case),
        notes: engine.notes().into(),
    })
}

/// Warns if the engine's runs had another environment than the case was saved in.
pub fn note_changes(engine: &mut Engine, case: &Case) -> Vec<Difference> {
    const MOST: usize = 3;
    let now = || Fingerprint::of(engine.target(), &engine.libraries(engine.original()));
    let changes = case.fingerprint.as_ref().map(|saved| saved.changes(&now())).unwrap_or_default();
    let phrase = |it: &Difference| format!("{} (then {}, now {})", it.what, it.a, it.b);
    let mut phrases: Vec<_> = changes.iter().take(MOST).map(phrase).collect();
    phrases.extend((changes.len() > MOST).then(|| format!("{} more", changes.len() - MOST)));
    if !changes.is_empty() {
        engine.note(format!("the environment differs from the case's: {}", phrases.join("; ")));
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
    let mut engine =
        Options { jobs: 1, ..options.clone() }.engine(&case.target, options.settings(), observer)?;
    let request = Request { mode: Mode::Debug, ..Request::start(case.file.plan.clone()) };
    match engine.inspect("start it for the debugger", request)?.outcome.end {
        End::Paused { pid } => Ok(attach(pid)),
        _ => {
            Err(Halt::CannotRun("the target cannot be traced here, so gdb cannot attach to it".into()).into())
        }
    }
}
