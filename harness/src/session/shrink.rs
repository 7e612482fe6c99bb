//! Goes on shrinking what an earlier run saved.

use super::logging::Logging;
use super::run::{finish, scout};
use super::{Error, Options, describe, replay};
use crate::exec::Request;
use crate::search::{Batch, Finding, Observer, Purpose};
use crate::store::case::Case;
use crate::store::summary::Summary;
use crate::store::{RunFolder, TrialLog};

/// Shrinks the findings of a saved run further, in its own folder.
pub fn shrink_run(folder: &RunFolder, options: &Options, observer: &dyn Observer) -> Result<Summary, Error> {
    let (run, target) = folder.load()?;
    let observer = Logging::new(TrialLog::reopen(&folder.log())?, observer);
    let options =
        Options { choices: run.choices, timeout: options.timeout.or(run.timeout), ..options.clone() };
    let mut lab = options.lab(&target, &observer)?;
    lab.serial = run.serial;
    lab.timeouts.hang_is_known = run.findings.iter().any(|finding| finding.example.is_timeout());
    scout(&mut lab)?;
    finish(&mut lab, Summary { interrupted: false, ..folder.summary()? }, run.findings, &options, folder)
}

/// Shrinks a case further, into a new run.
pub fn shrink_case(
    case: &Case,
    options: &Options,
    folder: &RunFolder,
    observer: &dyn Observer,
) -> Result<Summary, Error> {
    let observer = Logging::new(TrialLog::create(&folder.log())?, observer);
    let options = Options { timeout: options.timeout.or(case.timeout()), ..options.clone() };
    let mut lab = options.lab_for(case, &observer)?;
    scout(&mut lab)?;
    let (mut trials, began) = (0, lab.now());
    let deadline = began + options.shrink_time.unwrap_or_default() / 4;
    let batch = Batch {
        purpose: Purpose::Settle,
        jobs: 1,
        least: 10,
        most: 100 * replay::default_trials(case),
        deadline,
    };
    let found = lab.find(
        batch,
        |_, _, _| Request::start(case.file.plan.clone()),
        |trial| {
            trials += 1;
            let is_it = case.file.failure.as_ref().is_none_or(|signature| trial.shows(signature));
            let failure = trial.failure().filter(|_| is_it)?;
            let mut finding = Finding::confirmed(failure.clone());
            finding.record(&trial, failure);
            Some(finding)
        },
    )?;
    let findings = Vec::from_iter(found);
    let summary = Summary {
        trials,
        starts: trials,
        seconds: (lab.now() - began).as_secs_f64(),
        findings: findings.iter().map(|finding| describe::finding(finding, &lab.target)).collect(),
        ..describe::blank(&lab, options.seed)
    };
    finish(&mut lab, summary, findings, &options, folder)
}
