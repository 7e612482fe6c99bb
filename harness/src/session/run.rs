//! The main job: hunts, shrinks, explains and saves. After an interruption it gives what is known.

use super::logging::Logging;
use super::{Error, Options, describe, explain, reduce, was_interrupted};
use crate::exec::{ExecError, Probe, Request};
use crate::plan::site::Role;
use crate::search::hunt::{Hunt, Limits};
use crate::search::{Finding, Halt, Lab, Observer, Purpose, Status, Witness};
use crate::store::summary::Summary;
use crate::store::{FORMAT, RunFolder, SavedRun, StoreError, TargetSpec, Terms, TrialLog, history};
use crate::target::Target;
use std::collections::HashMap;
use std::time::Duration;

pub fn run(
    target: &Target,
    limits: Limits,
    options: &Options,
    folder: RunFolder,
    observer: &dyn Observer,
) -> Result<Summary, Error> {
    let observer = Logging::new(TrialLog::create(&folder.log())?, observer);
    let terms = terms(target, limits, options);
    folder.save_terms(&terms)?;
    let hunted = options.lab(target, &observer).and_then(|mut lab| {
        let mut hunt = Hunt::new(&lab, limits);
        let interrupted = was_interrupted(hunt.run(&mut lab).map_err(Error::from))?;
        Ok((lab, hunt, interrupted))
    });
    match hunted {
        Ok((mut lab, hunt, interrupted)) => conclude(&mut lab, hunt, interrupted, options, terms, &folder),
        Err(error @ Error::Search(Halt::CannotRun(_) | Halt::Exec(ExecError::Refused(_)))) => {
            folder.discard();
            Err(error)
        }
        Err(error) => Err(error),
    }
}

/// Goes on with a run that began under the terms `before`. Its logged trials count toward `limits`.
pub fn resume(
    target: &Target,
    limits: Limits,
    options: &Options,
    (folder, before): (RunFolder, Terms),
    observer: &dyn Observer,
) -> Result<Summary, Error> {
    let terms = terms(target, limits, options);
    before.admit(&terms, &folder)?;
    let observer = Logging::new(TrialLog::reopen(&folder.log())?, observer);
    history::read(&folder, |line| match line.changed_library() {
        Some(path) => Err(Terms::refusal(&folder, &format!("{path} has changed since"))),
        None => Ok(()),
    })?;
    if before.done && (before.limits, before.shrink_time) == (limits, options.shrink_time) {
        return Ok(folder.summary()?);
    }
    folder.sweep()?;
    folder.save_terms(&terms)?;
    let mut lab = options.lab(target, &observer)?;
    let mut hunt = Hunt::new(&lab, limits);
    let sittings = recall(&mut hunt, &mut lab, &folder)?;
    observer.begin_sitting(sittings);
    lab.rng.set_stream(sittings.into());
    observer.note(&format!("going on after {} trials", hunt.trials));
    let scouted =
        if hunt.findings.is_empty() || lab.timeouts.limit().is_none() { Ok(()) } else { scout(&mut lab) };
    let interrupted = was_interrupted(scouted.and_then(|()| hunt.run(&mut lab)).map_err(Error::from))?;
    conclude(&mut lab, hunt, interrupted, options, terms, &folder)
}

fn terms(target: &Target, limits: Limits, options: &Options) -> Terms {
    let Options { seed, shard, choices, timeout, shrink_time, .. } = options.clone();
    let (target, program_sha256) = (TargetSpec::of(target), Terms::digest(target));
    Terms {
        format: FORMAT,
        target,
        program_sha256,
        seed,
        shard,
        choices,
        timeout,
        limits,
        shrink_time,
        done: false,
    }
}

/// Puts the logged trials on the hunt's books. Returns how many sittings there were.
fn recall(hunt: &mut Hunt, lab: &mut Lab, folder: &RunFolder) -> Result<u32, StoreError> {
    let (mut examples, mut last) = (HashMap::new(), None::<(u32, Duration)>);
    history::read(folder, |line| {
        if !line.purpose.is_hunt() {
            return Ok(());
        }
        line.plan
            .validate(&lab.target.steps)
            .map_err(|problem| StoreError::Invalid { path: folder.log(), problem })?;
        let now = (line.sitting, Duration::from_millis(line.at_millis));
        if let Some((_, took)) = last.replace(now).filter(|(sitting, _)| *sitting != line.sitting) {
            hunt.cut_off(took);
        }
        examples.extend(line.example.clone().map(|example| (example.signature.clone(), *example)));
        let like = line.failure.as_ref().and_then(|signature| examples.get(signature));
        hunt.recall(&line.into_trial(like), lab);
        Ok::<_, StoreError>(())
    })?;
    // A failure that was confirmed once stays so, however rare it is.
    let saved = RunFolder::holds_run(&folder.path).then(|| folder.saved()).transpose()?;
    for known in
        saved.iter().flat_map(|saved| &saved.findings).filter(|known| known.status == Status::Confirmed)
    {
        let same = hunt.findings.iter_mut().filter(|finding| finding.signature() == known.signature());
        same.for_each(|finding| {
            (finding.status, finding.witnesses) = (known.status, known.witnesses.clone())
        });
    }
    last.inspect(|&(_, took)| hunt.cut_off(took));
    Ok(last.map_or(0, |(sitting, _)| sitting + 1))
}

fn conclude(
    lab: &mut Lab,
    hunt: Hunt,
    interrupted: bool,
    options: &Options,
    terms: Terms,
    folder: &RunFolder,
) -> Result<Summary, Error> {
    let summary =
        Summary { interrupted, shard: options.shard.clone(), ..describe::hunt(&hunt, lab, options.seed) };
    let findings = hunt.findings.into_iter().filter(Finding::is_live).collect();
    let summary = finish(lab, summary, findings, options, folder)?;
    folder.save_terms(&Terms { done: !summary.interrupted, ..terms })?;
    Ok(summary)
}

/// Learns what a hunt would have: the target's pace, its threads and its sites.
pub(super) fn scout(lab: &mut Lab) -> Result<(), Halt> {
    lab.run_on(0, Purpose::Settle, Request { probe: Probe::Sites, ..Request::default() })?;
    if lab.space.concurrent && lab.space.can_trace {
        lab.run_on(
            0,
            Purpose::Errand,
            Request { probe: Probe::Survey { after_micros: 0, lead: Role::Spawned }, ..Request::default() },
        )?;
    }
    Ok(())
}

pub(super) fn finish(
    lab: &mut Lab,
    mut summary: Summary,
    mut findings: Vec<Finding>,
    options: &Options,
    folder: &RunFolder,
) -> Result<Summary, Error> {
    let save = |summary: &Summary, findings: &[Finding], lab: &Lab| {
        folder.save_summary(summary)?;
        folder.save(&SavedRun {
            format: FORMAT,
            target: TargetSpec::of(&lab.target),
            steps_sha256: lab.target.digest(),
            choices: options.choices.clone(),
            timeout: options.timeout,
            serial: lab.serial,
            findings: findings.to_vec(),
        })
    };
    save(&summary, &findings, lab)?;
    if summary.interrupted || findings.is_empty() {
        return Ok(summary);
    }
    let (began, mut reduced, mut result) = (lab.now(), Vec::new(), Ok(()));
    if let Some(time) = options.shrink_time {
        result = reduce::all(lab, &mut findings, began.saturating_add(time), folder, &mut reduced);
        summary.shrink_seconds += (lab.now() - began).as_secs_f64();
        describe::add_reductions(&mut summary, &findings, &reduced, &lab.target);
        for one in &reduced {
            let witness = Witness { plan: one.plan.clone(), fired: Vec::new(), depth: None };
            findings[one.finding].witnesses.insert(0, witness);
        }
        save(&summary, &findings, lab)?;
    }
    let time = options.shrink_time.unwrap_or_default();
    let result = result.and_then(|()| explain::findings(lab, &mut summary, &findings, &reduced, time));
    summary.interrupted = matches!(result, Err(Error::Search(Halt::Interrupted)));
    save(&summary, &findings, lab)?;
    was_interrupted(result).map(|_| summary)
}
