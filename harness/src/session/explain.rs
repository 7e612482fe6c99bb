//! Looks for causes: of a run's findings, and of a case or a target that is run for the purpose.

use super::reduce::Reduced;
use super::{Error, Options, describe, replay};
use crate::exec::Request;
use crate::explain::fingerprint::Fingerprint;
use crate::explain::{Cause, Inquiry, Subject};
use crate::plan::Factor;
use crate::search::{Batch, Finding, Halt, Lab, Observer, Purpose, Status, settle};
use crate::stats::Tally;
use crate::store::FORMAT;
use crate::store::case::Case;
use crate::store::summary::{FindingSummary, Summary};
use crate::triage::Failure;
use serde::Serialize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

/// Each costs at least one run.
const MAX_FINDINGS: usize = 6;

/// What `explain --json` prints.
#[derive(Default, Serialize)]
pub struct Explanation {
    pub format: u32,
    /// The runs that it took to see the failure. They stop early, and so give no rate.
    pub trials: u64,
    pub failures: u64,
    pub interrupted: bool,
    pub finding: Option<FindingSummary>,
    pub causes: Vec<Cause>,
    /// Where nothing failed: what could, the likeliest first.
    pub hazards: Vec<Cause>,
    pub notes: Vec<String>,
}

/// Gives the findings of a summary their causes. One that was not shrunk gets no experiment.
pub fn findings(
    lab: &mut Lab,
    summary: &mut Summary,
    findings: &[Finding],
    reduced: &[Reduced],
    time: Duration,
) -> Result<(), Error> {
    let (deadline, shrunk) = (lab.now().saturating_add(time), reduced.len());
    for (done, described) in summary.findings.iter_mut().take(MAX_FINDINGS).enumerate() {
        let Some(at) =
            findings.iter().position(|it| it.id() == described.id && it.status == Status::Confirmed)
        else {
            continue;
        };
        let share = if done + 1 < shrunk { 0.7 } else { 1.0 };
        let (subject, time) =
            match (reduced.iter().find(|it| it.finding == at), findings[at].witnesses.first()) {
                (Some(Reduced { example, plan, evidence, minimal, .. }), _) => {
                    let (failure, rate) = (example.clone(), minimal.rate.tally().rate());
                    let subject = Subject { failure, plan: plan.clone(), rate, heap: evidence.clone() };
                    (subject, deadline.saturating_sub(lab.now()).mul_f64(share))
                }
                (None, Some(witness)) if described.causes.is_empty() => {
                    let (failure, plan) = (findings[at].example.clone(), witness.plan.clone());
                    (Subject { failure, plan, rate: 0.0, heap: None }, Duration::ZERO)
                }
                _ => continue,
            };
        lab.observer.phase(&format!("explaining {}", described.id));
        let result = Inquiry::new(lab, &subject, &[], time).explain(&mut described.causes);
        let news: Vec<_> = lab.notes.iter().filter(|note| !summary.notes.contains(note)).cloned().collect();
        summary.notes.extend(news);
        result?;
    }
    Ok(())
}

fn lab_for<'a>(case: &Case, options: &Options, observer: &'a dyn Observer) -> Result<Lab<'a>, Error> {
    let mut lab = options.lab_for(case, observer)?;
    // Copies of a target that no hunt has seen may collide.
    lab.serial |= case.file.failure.is_none();
    Ok(lab)
}

/// Runs a case or a target once, to see what it loads.
pub fn fingerprint(case: &Case, options: &Options, observer: &dyn Observer) -> Result<Fingerprint, Error> {
    let mut lab = lab_for(case, &Options { jobs: 1, ..options.clone() }, observer)?;
    let mut request = Request::start(case.file.plan.without(Factor::Cpu));
    request.instruments.tracer = crate::exec::Use::Always;
    if let Some(failure) = lab.run_on(0, Purpose::Errand, request)?.failure() {
        settle::cannot_run(failure, &case.target).map_or(Ok(()), Err)?;
        lab.note(format!("it failed ({}), so what it would have loaded later is not listed", failure.title));
    }
    Ok(Fingerprint::of(&lab.target, &lab.libraries))
}

pub fn explain(
    case: &Case,
    pythons: &[PathBuf],
    time: Duration,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Explanation, Error> {
    let mut lab = lab_for(case, options, observer)?;
    let mut explanation = Explanation { format: FORMAT, ..Explanation::default() };
    let result = investigate(&mut lab, case, pythons, time, &mut explanation);
    let interrupted = super::was_interrupted(result.map_err(Error::from))?;
    Ok(Explanation { interrupted, notes: lab.notes, ..explanation })
}

fn investigate(
    lab: &mut Lab,
    case: &Case,
    pythons: &[PathBuf],
    time: Duration,
    explanation: &mut Explanation,
) -> Result<(), Halt> {
    let (plan, deadline) = (&case.file.plan, lab.now().saturating_add(time));
    lab.observer.phase("running it");
    let (tally, failure) = reproduce(lab, case, lab.now().saturating_add(time / 4))?;
    (explanation.trials, explanation.failures) = (tally.trials, tally.failures);
    let Some(failure) = failure else {
        replay::note_changes(lab, case);
        explanation.hazards = Inquiry::hazards(lab, plan)?;
        return Ok(());
    };
    if case.file.failure.as_ref().is_none_or(|saved| !failure.signature.matches(saved)) {
        settle::cannot_run(&failure, &case.target).map_or(Ok(()), Err)?;
        if case.file.failure.is_some() {
            lab.note("it failed in another way than the saved one, and that is what is explained".into());
        }
    }
    replay::note_changes(lab, case);
    let finding = Finding { count: tally.failures, ..Finding::confirmed(failure.clone()) };
    explanation.finding =
        Some(FindingSummary { in_your_order: true, ..describe::finding(&finding, &lab.target) });

    lab.observer.phase("explaining");
    lab.timeouts.hang_is_known |= failure.is_timeout();
    if plan.has(Factor::Timing) {
        super::run::scout(lab)?;
    }
    let subject = Subject { failure, plan: plan.clone(), rate: tally.rate(), heap: None };
    let time = deadline.saturating_sub(lab.now());
    Inquiry::new(lab, &subject, pythons, time).explain(&mut explanation.causes)
}

/// Runs until a few failures give an idea of the rate, and gives the best of them. A failure with the
/// saved signature goes before any other.
fn reproduce(lab: &mut Lab, case: &Case, deadline: Duration) -> Result<(Tally, Option<Failure>), Halt> {
    const ENOUGH: u64 = 4;
    /// For a target that is not known to fail.
    const GLANCE: Duration = Duration::from_secs(1);
    let deadline = if case.file.failure.is_some() { deadline } else { deadline.min(lab.now() + GLANCE) };
    let most = replay::default_trials(case);
    let (mut trials, mut failures) = (0, Vec::<Failure>::new());
    let is_saved =
        |failure: &Failure| case.file.failure.as_ref().is_none_or(|it| failure.signature.matches(it));
    lab.series(
        Batch { purpose: Purpose::Explain, jobs: lab.jobs(), least: 1, most, deadline },
        |_, _, _| Request::start(case.file.plan.clone()),
        |_, trial| {
            trials += 1;
            failures.extend(trial.failure().cloned());
            let seen = failures.iter().filter(|it| is_saved(it)).count() as u64;
            if seen < ENOUGH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        },
    )?;
    let best = failures.iter().max_by_key(|it| (is_saved(it), !it.signature.lacks_stack())).cloned();
    let alike =
        failures.iter().filter(|it| best.as_ref().is_some_and(|best| it.signature.matches(&best.signature)));
    Ok((Tally { trials, failures: alike.count() as u64 }, best))
}
