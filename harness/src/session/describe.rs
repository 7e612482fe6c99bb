//! Puts what a search found into a summary.

use super::reduce::Reduced;
use crate::exec::inspect::Frame;
use crate::explain::fingerprint::Fingerprint;
use crate::plan::Plan;
use crate::search::hunt::Hunt;
use crate::search::{Artefact, Finding, Lab, Status};
use crate::stats::Tally;
use crate::store::FORMAT;
use crate::store::case::Repro;
use crate::store::summary::{
    ArtefactSummary, EffectSummary, Face, FindingSummary, HeapSummary, Rate, Stage, StepRuns, Summary,
};
use crate::target::{Program, Target};
use crate::triage::{Failure, telling_frames};

/// The end of a stream says most.
const MAX_OUTPUT: usize = 4000;

pub fn blank(lab: &Lab, seed: u64) -> Summary {
    let words = match &lab.target.program {
        Program::Script(script) => [std::slice::from_ref(&script.path), &script.args].concat(),
        Program::Command { words, .. } | Program::Libraries(words) => words.clone(),
    };
    Summary {
        format: FORMAT,
        seed,
        target: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        varied: lab.space.factors().collect(),
        as_written: Rate::new(Default::default(), crate::stats::Stopping::Fixed),
        notes: lab.notes.clone(),
        fingerprint: Some(Fingerprint::of(&lab.target, &lab.libraries)),
        ..Summary::default()
    }
}

pub fn hunt(hunt: &Hunt, lab: &Lab, seed: u64) -> Summary {
    let with_effects = |one: &Finding| {
        let effects = hunt.effects(one).into_iter();
        let effects = effects.map(|effect| EffectSummary {
            raises: effect.raises(),
            factor: effect.factor,
            on: effect.on,
            off: effect.off,
        });
        FindingSummary { effects: effects.collect(), ..finding(one, &lab.target) }
    };
    let steps = lab.target.steps.iter().zip(&hunt.step_runs);
    let mut summary = Summary {
        trials: hunt.trials,
        starts: hunt.starts,
        seconds: hunt.elapsed.as_secs_f64(),
        as_written: Rate::new(hunt.as_written(), hunt.stopping()),
        steps: steps
            .map(|(step, &runs)| StepRuns { source: step.source.clone(), line: step.line, runs })
            .collect(),
        shutdown_runs: hunt.step_runs.last().copied().unwrap_or(0),
        findings: hunt.findings.iter().filter(|one| one.is_live()).map(with_effects).collect(),
        artefacts: hunt.findings.iter().filter_map(artefact).collect(),
        ..blank(lab, seed)
    };
    sort(&mut summary);
    summary
}

pub fn sort(summary: &mut Summary) {
    summary.findings.sort_by_key(|finding| {
        std::cmp::Reverse((finding.confirmed, finding.minimal.is_some(), finding.count))
    });
}

fn artefact(finding: &Finding) -> Option<ArtefactSummary> {
    let of: Artefact = if let Status::Dismissed(of) = finding.status { of } else { return None };
    let Failure { title, last_words, .. } = finding.example.clone();
    Some(ArtefactSummary { id: finding.id(), title, count: finding.count, of, last_words })
}

fn telling(frames: &[Frame]) -> Vec<Frame> {
    let telling: Vec<_> = telling_frames(frames).cloned().collect();
    if telling.is_empty() { frames.into() } else { telling }
}

fn place(failure: &Failure) -> Option<String> {
    telling_frames(failure.frames())
        .next()
        .map(Frame::name)
        .or_else(|| Some(failure.python().first()?.function.clone()))
}

/// Such as "SIGABRT in vocab::Model::load".
pub fn headline(failure: &Failure) -> String {
    place(failure).map_or_else(|| failure.title.clone(), |place| format!("{} in {place}", failure.title))
}

pub fn finding(finding: &Finding, target: &Target) -> FindingSummary {
    let failure = &finding.example;
    let end_of =
        |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(MAX_OUTPUT))..].to_owned();
    FindingSummary {
        id: finding.id(),
        kind: failure.kind(),
        signal: failure.signal.clone(),
        title: failure.title.clone(),
        count: finding.count,
        as_written: finding.as_written,
        confirmed: finding.status == Status::Confirmed,
        in_your_order: finding.in_written_order > 0,
        in_child: failure.in_child,
        line: failure.line,
        at_shutdown: failure.step == Some(target.steps.len()),
        frames: telling(failure.frames()),
        python: failure.python().into(),
        threads: failure.threads.clone(),
        last_words: failure.last_words.clone(),
        stdout: end_of(&failure.stdout),
        stderr: end_of(&failure.stderr),
        heap: failure.heap.as_ref().and_then(|_| heap(failure)),
        ..FindingSummary::default()
    }
}

fn heap(evidence: &Failure) -> Option<HeapSummary> {
    let fault = evidence.heap.as_ref();
    let block = fault.map(|fault| &fault.block).or(evidence.last_watched.as_ref())?;
    Some(HeapSummary {
        misuse: fault.map(|fault| fault.misuse),
        size: block.size,
        offset: fault.map(|fault| fault.offset),
        access: if fault.is_some_and(|fault| fault.exact) { telling(evidence.frames()) } else { Vec::new() },
        allocated: telling(&block.allocated),
        freed: fault.map(|fault| telling(&fault.freed)).unwrap_or_default(),
    })
}

/// Of neighbours that would read the same, the last.
pub fn path(plans: &[(Plan, Tally)], target: &Target) -> Vec<Stage> {
    let stage = |(plan, tally): &(Plan, Tally)| Stage {
        lines: Repro::new(target, plan).text().lines().count(),
        factors: plan.factors(),
        tally: *tally,
    };
    let mut stages: Vec<_> = plans.iter().rev().map(stage).collect();
    stages.dedup_by_key(|stage| (stage.lines, stage.factors.clone()));
    stages.reverse();
    stages
}

/// Gives each finding its case, and folds its faces into it.
pub fn add_reductions(summary: &mut Summary, findings: &[Finding], reduced: &[Reduced], target: &Target) {
    let before = std::mem::take(&mut summary.findings);
    let earlier = |id: &str| before.iter().find(|earlier| earlier.id == id);
    let is_face = |at: usize| reduced.iter().flat_map(|one| &one.faces).any(|(face, _)| *face == at);
    summary.artefacts.extend(findings.iter().filter_map(artefact));
    for (at, one) in findings.iter().enumerate().filter(|(at, one)| one.is_live() && !is_face(*at)) {
        let mut described = finding(one, target);
        if let Some(earlier) = earlier(&described.id) {
            described = FindingSummary {
                count: one.count,
                as_written: one.as_written,
                confirmed: described.confirmed,
                faces: Vec::new(),
                ..earlier.clone()
            };
        }
        if let Some(reduced) = reduced.iter().find(|reduced| reduced.finding == at) {
            add_reduction(&mut described, reduced, findings);
        }
        summary.findings.push(described);
    }
    sort(summary);
}

fn add_reduction(described: &mut FindingSummary, reduced: &Reduced, findings: &[Finding]) {
    described.minimal = Some(reduced.minimal.clone());
    described.avoids = reduced.avoids.clone();
    described.in_your_order |= !reduced.plan.order.is_reordered();
    if let Some(heap) = reduced.evidence.as_ref().and_then(heap) {
        // Where the damage was noticed says less than where it was done.
        if described.heap.as_ref().is_some_and(|noticed| noticed.access.is_empty()) && !heap.access.is_empty()
        {
            described.frames = heap.access.clone();
        }
        described.heap = Some(heap);
    }
    for (face, minimal) in &reduced.faces {
        let face = &findings[*face];
        described.count += face.count;
        described.as_written += face.as_written;
        described.in_your_order |= face.in_written_order > 0;
        described.faces.push(Face {
            id: face.id(),
            title: face.example.title.clone(),
            count: face.count,
            place: place(&face.example),
            last_words: face.example.last_words.clone(),
            case: minimal.as_ref().map(|minimal| minimal.case.clone()),
        });
    }
}
