//! Saves a shrunk finding as a case, and measures the saved files.

use super::Error;
use crate::diagnose::Subject;
use crate::engine::{Engine, Halt};
use crate::exec::{Probe, Request, Variant};
use crate::fingerprint::{Fingerprint, anchors};
use crate::minimize::{self, Best, Candidate, Carried, Condition, Measurement, Minimized, Origins};
use crate::plan::Factor;
use crate::results::describe;
use crate::results::summary::{Minimal, Rate};
use crate::store::StoreError;
use crate::store::case::{Case, CaseFile, Home, Measured, Replacement, Repro, typed_command};
use crate::target::{Program, TargetError};
use crate::triage::Signature;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A script that fails less often in its new place gets this long to find a better plan there.
const RETUNING: Duration = Duration::from_secs(30);
/// So does a plan that was chosen for a rate above the first, and is then measured below the second.
const GOOD_RATE: f64 = 0.9;
const POOR_RATE: f64 = 0.7;
/// A factor stays if the rate falls without it, by so much that chance would do that this seldom.
const CLEAR_LOSS: f64 = 0.05;
/// A suite that could not be narrowed is a repro as it stands only if it has no more tests than this.
const MAX_TESTS: usize = 8;

pub struct Saved {
    pub minimal: Minimal,
    pub subject: Subject,
    /// The case's other failures.
    pub beside: Vec<Signature>,
}

/// Past the deadline it still writes the case, with as much of a rate as there is.
pub fn save(engine: &mut Engine, minimized: &Minimized, folder: &Path) -> Result<Saved, Error> {
    let _replacement = Replacement::begin(folder)?;
    let (mut case, source, mut best) = place(engine, minimized, folder)?;
    let measurement = measure(engine, &mut best)?;
    let (signature, plan) = (best.example.signature.clone(), &best.candidate.plan);
    let measured = measurement.outcomes.of(&signature);

    let condition = |factor: Factor| Condition {
        factor,
        phrases: factor.definition().describe(plan, &engine.domain_of(&best.candidate.variant)),
        evidence: measurement.needs.iter().copied().find(|need| need.factor == factor && need.is_shown()),
    };
    let others = plan.factors().into_iter().filter(|&factor| factor != Factor::Order).map(condition);
    let order = minimized
        .order
        .clone()
        .map(|order| Condition { evidence: order.evidence.or(condition(Factor::Order).evidence), ..order });
    let conditions: Vec<_> = order.into_iter().chain(others).collect();
    let needs: Vec<_> = conditions.iter().filter_map(|condition| Some(condition.evidence?.factor)).collect();
    (case.file.plan, case.file.failure) = (plan.clone(), Some(signature.clone()));
    case.file.measured = Some(Measured {
        trials: measured.trials,
        failures: measured.failures,
        needs: needs.clone(),
        conditions: conditions.iter().flat_map(|condition| condition.phrases.clone()).collect(),
    });
    let libraries = engine.libraries(&best.candidate.variant);
    case.fingerprint = Some(Fingerprint::of(&case.target, &libraries));
    case.file.anchors = anchors(plan, &libraries);
    case.save()?;

    let is_command = matches!(case.target.program, Program::Command { .. } | Program::Suite(_));
    let shrunk = &source.candidate;
    let tests = case.target.as_suite().and_then(|suite| {
        let selected = Some(suite.selected(&plan.selection()))
            .filter(|tests| tests.len() <= MAX_TESTS || !suite.part.tests.is_empty())?;
        // Where the runner shuffles, only a run tells the order.
        let ran = measurement.outcomes.example(|it| it.signature == signature).map(|it| &*it.ran);
        Some(suite.names(ran.filter(|ran| ran.len() == selected.len()).unwrap_or(&selected)))
    });
    let minimal = Minimal {
        case: folder.into(),
        needs,
        rate: Rate::new(measured, measurement.stopping),
        repro: match is_command {
            true => typed_command(&case).filter(|_| tests.is_some()).map(|command| command + "\n"),
            false => Some(minimize::Listing::new(shrunk.target(), &shrunk.plan).text()),
        },
        tests: tests.unwrap_or_default(),
        modules: source
            .candidate
            .target()
            .as_script()
            .and_then(|it| it.rewritten.clone())
            .unwrap_or_default(),
        conditions,
        path: source.path.clone(),
        complete: minimized.is_complete,
    };
    let others = measurement.outcomes.failures().map(|it| &it.signature).filter(|it| !it.matches(&signature));
    let beside = others.chain(&minimized.unrewritten.beside).cloned().collect();
    let rate = if measured.trials > 0 { measured.rate() } else { best.rate.rate() };
    // A case lacks the files that the loader did not choose, and a cause may lie in those. For a race, the
    // saved files are the better subject, since their contrast with and without pauses has just been run.
    let has_other_factors = plan.factors() != source.candidate.plan.without(Factor::Order).factors();
    let subject = if plan.has(Factor::Timing) || plan.has(Factor::Gc) || is_command || has_other_factors {
        &best
    } else {
        source
    };
    let (candidate, signature) = (subject.candidate.clone(), subject.example.signature.clone());
    let subject = Subject {
        candidate,
        signature,
        rate,
        failure: minimized.unrewritten.example.clone(),
        is_tuned: minimized.is_complete,
    };
    Ok(Saved { minimal, subject, beside })
}

/// Writes the smallest program that still fails once it is a case. Returns the case, the program that
/// it was written from, and how the saved files fail.
fn place<'m>(
    engine: &mut Engine,
    minimized: &'m Minimized,
    folder: &Path,
) -> Result<(Case, &'m Best, Best), Error> {
    let Minimized { best, unrewritten, .. } = minimized;
    let mut ways = vec![(best, Home::Case), (best, Home::Original)];
    ways.extend(best.candidate.is_rewritten().then_some((unrewritten, Home::Original)));
    let mut last = None;
    let opened = opened_files(engine, unrewritten)?;
    // A case that is not known to be whole runs from where the original lies.
    for (source, home) in ways.into_iter().filter(|(_, home)| opened.is_some() || *home == Home::Original) {
        let (case, candidate) =
            match write(engine, source, opened.as_deref().unwrap_or_default(), folder, home) {
                // The runner may not find its tests by their names, or not keep their order.
                Err(Error::Store(StoreError::Target(TargetError::NoTests { .. }))) if home == Home::Case => {
                    continue;
                }
                written => written?,
            };
        let has_copies = case.file.bundle.as_ref().is_some_and(|bundle| !bundle.copied.is_empty());
        let carry_over =
            |engine: &mut Engine| minimize::carry_over(engine, candidate.clone(), source, has_copies);
        let must_check = case.target.is_python() && source.rate.failures > 0;
        let carried = if must_check { engine.within(RETUNING, carry_over)? } else { None };
        let unchecked = Best { candidate, ..source.clone() };
        match carried {
            Some(Carried::Fails(moved)) => return Ok((case, source, *moved)),
            Some(Carried::LacksSomething | Carried::Passes) => last = Some((case, source, unchecked)),
            None => return Ok((case, source, unchecked)),
        }
    }
    Ok(last.expect("there are ways to try"))
}

/// The files that a script opens. Nothing if there is no time to find out.
fn opened_files(engine: &mut Engine, best: &Best) -> Result<Option<Vec<PathBuf>>, Halt> {
    if engine.target().as_script().is_none() || !engine.domain().can.trace {
        return Ok(Some(Vec::new()));
    }
    // Each system call stops for the tracer, and pauses and guard pages bring thousands more.
    let plan = best.candidate.plan.without(Factor::Timing).without(Factor::Alloc).without(Factor::Gc);
    let request = Request { probe: Probe::Files, ..best.candidate.with(plan).request() };
    let listed =
        engine.within(Duration::MAX, |engine| engine.inspect("list the files that it opens", request))?;
    Ok(listed.map(|trial| trial.outcome.files))
}

fn write(
    engine: &Engine,
    best: &Best,
    opened: &[PathBuf],
    folder: &Path,
    home: Home,
) -> Result<(Case, Candidate), Error> {
    let (source, timeouts) = (&best.candidate, *engine.timeouts());
    let timeout = timeouts.fixed.or(timeouts.limit().filter(|_| best.example.may_time_out()));
    let file = CaseFile {
        title: describe::headline(&best.example),
        timeout: timeout.map(|limit| (limit.as_secs_f64() * 1e3).ceil() / 1e3),
        serial: engine.is_serial(),
        isolated: engine.needs_isolation(),
        vary: Some(engine.domain().choices.vary.clone()).filter(|vary| *vary != Factor::ALL),
        failure: Some(best.example.signature.clone()),
        plan: source.plan.clone(),
        ..CaseFile::default()
    };
    let case = Case::create(folder, [source.target(), engine.target()], file, opened, home)?;
    let numbers = source
        .target()
        .as_script()
        .map(|script| Repro::new(source.target(), &source.plan).numbers(script, home));
    let origins = numbers.map_or_else(Origins::default, Origins::of_script).through(&source.origins);
    let candidate = Candidate {
        variant: Variant::new(case.target.clone()),
        plan: case.file.plan.clone(),
        origins: origins.into(),
    };
    Ok((case, candidate))
}

/// A plan that falls short of the rate for which it was chosen is tuned once more. A factor that turns out not to
/// matter is dropped, unless that lowers the rate. Each change is measured anew.
fn measure(engine: &mut Engine, best: &mut Best) -> Result<Measurement, Halt> {
    let signature = best.example.signature.clone();
    let tally = |measurement: &Measurement| measurement.outcomes.of(&signature);
    let mut measurement = measure_once(engine, best)?;
    if best.rate.rate() > GOOD_RATE
        && tally(&measurement).trials > 0
        && tally(&measurement).rate() < POOR_RATE
    {
        let retuned = engine
            .within(RETUNING, |engine| minimize::carry_over(engine, best.candidate.clone(), best, false))?;
        if let Some(Carried::Fails(retuned)) = retuned
            && retuned.candidate != best.candidate
        {
            *best = *retuned;
            measurement = measure_once(engine, best)?;
        }
    }
    while let Some(idle) =
        measurement.needs.iter().find(|it| it.is_refuted() && best.candidate.plan.has(it.factor))
    {
        let (whole, before) = (best.candidate.plan.clone(), tally(&measurement));
        best.candidate.plan = whole.without(idle.factor);
        measurement = measure_once(engine, best)?;
        let after = tally(&measurement);
        if before.passes() == 0 && after.passes() > 1 || before.chance_of_lead_over(after) < CLEAR_LOSS {
            best.candidate.plan = whole;
            return measure_once(engine, best);
        }
    }
    Ok(measurement)
}

fn measure_once(engine: &mut Engine, best: &Best) -> Result<Measurement, Halt> {
    let (mut measurement, expected) = (Measurement::default(), (&best.example.signature, best.rate.rate()));
    if best.rate.failures > 0 {
        engine.within(Duration::MAX, |engine| {
            minimize::measure(engine, &best.candidate, expected, &mut measurement)
        })?;
    }
    Ok(measurement)
}
