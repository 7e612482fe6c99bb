//! Puts what the hunt found into a summary.

use super::FORMAT;
use super::summary::{
    ArtefactSummary, EffectSummary, Face, FindingSummary, HeapSummary, Rate, StepRuns, Summary,
};
use crate::arch::{Native, Processor};
use crate::engine::Engine;
use crate::exec::inspect::Frame;
use crate::findings::{Artefact, Finding, MAX_FINDINGS, Status};
use crate::fingerprint::Fingerprint;
use crate::hunt::Hunt;
use crate::plan::{Facility, Family};
use crate::target::suite::Test;
use crate::target::{Program, Target};
use crate::triage::{Failure, telling_frames};
use itertools::Itertools;
use std::path::PathBuf;

/// The end of a stream says most.
const MAX_OUTPUT: usize = 4000;

pub fn blank(engine: &Engine, seed: u64) -> Summary {
    let words = match &engine.target().program {
        Program::Script(script) => [std::slice::from_ref(&script.path), &script.args].concat(),
        Program::Command { words, .. } | Program::Libraries(words) => words.clone(),
        Program::Suite(suite) => suite.words.clone(),
    };
    Summary {
        format: FORMAT,
        seed,
        target: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        is_suite: engine.target().as_suite().is_some(),
        varied: engine.domain().factors().collect(),
        as_written: Rate::new(Default::default(), crate::stats::Stopping::Fixed),
        notes: engine.notes().into(),
        fingerprint: Some(Fingerprint::of(engine.target(), &engine.libraries(engine.original()))),
        ..Summary::default()
    }
}

pub fn hunt(hunt: &Hunt, engine: &Engine, seed: u64) -> Summary {
    let with_effects = |one: &Finding| {
        let effects = hunt.counts().effects(one).into_iter();
        let effects = effects.map(|effect| EffectSummary {
            raises: effect.raises(),
            factor: effect.factor,
            on: effect.on,
            off: effect.off,
        });
        FindingSummary { effects: effects.collect(), ..finding(one, engine.target()) }
    };
    let counts = hunt.counts();
    let steps = engine.target().steps.iter().zip(&counts.step_runs);
    let mut summary = Summary {
        trials: counts.trials,
        starts: counts.starts,
        seconds: hunt.elapsed().as_secs_f64(),
        as_written: Rate::with_bursts(counts.as_written(), hunt.stopping(), counts.burstiness()),
        steps: steps
            .map(|(step, &runs)| StepRuns { source: step.source.clone(), line: step.line, runs })
            .collect(),
        shutdown_runs: counts.step_runs.last().copied().unwrap_or(0),
        findings: hunt.findings().iter().filter(|one| one.is_live()).map(with_effects).collect(),
        artefacts: hunt.findings().iter().filter_map(artefact).collect(),
        ..blank(engine, seed)
    };
    if let Some(suite) = engine.target().as_suite() {
        let runs = |(test, &runs): (&Test, _)| StepRuns { source: test.name.clone(), line: 0, runs };
        summary.steps = suite.tests.iter().zip(&counts.test_runs).map(runs).collect();
    }
    if let left_out @ 1.. = hunt.findings().overflow() {
        summary.notes.push(format!(
            "{left_out} more failures had signatures beyond the first {MAX_FINDINGS}, and are not listed"
        ));
    }
    summary.hint = (summary.findings.is_empty() && !engine.is_spoiled()).then(|| hint(engine));
    summary.notes.extend(beyond_reach(engine).filter(|_| summary.hint.is_some()));
    sort(&mut summary);
    summary
}

/// For a hunt that found nothing: what the target was seen to use, and no factor varies.
fn beyond_reach(engine: &Engine) -> Option<String> {
    let (domain, libraries) = (engine.domain(), engine.libraries(engine.original()));
    let loads = |names: &[&str]| {
        libraries
            .iter()
            .filter_map(|it| it.file_name()?.to_str())
            .any(|it| names.iter().any(|name| it.starts_with(name)))
    };
    let all = [
        ("connects to another machine", domain.uses(Facility::Network)),
        ("seeds `rand` with the time", domain.uses(Facility::ClockSeed)),
        ("loads a GPU's driver", loads(&["libcuda.so", "libamdhip64"])),
        ("loads uvloop", loads(&["loop.cpython"])),
    ];
    let used = all.into_iter().filter(|(_, is_used)| *is_used).map(|(what, _)| what).join(", and ");
    (!used.is_empty()).then(|| format!("the target {used}; stressrun cannot vary that"))
}

/// A note for each crash that only a stage after the hunt has met.
pub fn stray_crashes(engine: &Engine, findings: &[Finding]) -> Vec<String> {
    let known: Vec<_> = findings.iter().map(|finding| headline(&finding.example)).collect();
    let with_stack = engine.untested_crashes().filter(|it| !it.signature.lacks_stack());
    let new = with_stack.map(headline).filter(|it| !known.contains(it)).unique();
    new.map(|crash| {
        format!(
            "a variation of the program that was tried on the way to the answer also crashed with {crash}"
        )
    })
    .collect()
}

/// What to try after a hunt that found nothing, by what the target was seen to use.
fn hint(engine: &Engine) -> String {
    let (domain, libraries) = (engine.domain(), engine.libraries(engine.original()));
    let is_extension = |path: &PathBuf| path.to_string_lossy().contains("-packages/");
    let elsewhere = match domain.family {
        Family::Script | Family::PythonSuite if !libraries.iter().any(is_extension) => {
            "try that machine's --python, or --env NAME=a,b".into()
        }
        _ if domain.choices.cpus.is_empty() => {
            format!("try an older processor with --cpu {}, or --env NAME=a,b", Native::EXAMPLES[0])
        }
        _ => "try its variables with --env NAME=a,b".into(),
    };
    let longer = if domain.concurrent {
        "it has threads or children, and a rare race may need --time 10m; "
    } else {
        ""
    };
    format!("{longer}if it fails only on another machine, {elsewhere}")
}

pub fn sort(summary: &mut Summary) {
    summary.findings.sort_by_key(|finding| {
        std::cmp::Reverse((finding.confirmed, !finding.broken, finding.minimal.is_some(), finding.count))
    });
}

pub fn artefact(finding: &Finding) -> Option<ArtefactSummary> {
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
    failure
        .signature
        .test
        .clone()
        .or_else(|| place(failure))
        .map_or_else(|| failure.title.clone(), |place| format!("{} in {place}", failure.title))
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
        test: failure.signature.test.clone(),
        broken: finding.is_broken,
        count: finding.count,
        as_written: finding.as_written,
        confirmed: finding.status == Status::Confirmed,
        in_your_order: finding.in_written_order > 0,
        in_child: failure.in_child,
        in_thread: failure.in_thread,
        line: failure.line,
        at_shutdown: failure.test.is_none() && failure.step == Some(target.steps.len()),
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

pub fn heap(evidence: &Failure) -> Option<HeapSummary> {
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

/// A finding as another signature of some bug.
pub fn face(finding: &Finding) -> Face {
    Face {
        id: finding.id(),
        title: finding.example.title.clone(),
        count: finding.count,
        place: place(&finding.example),
        last_words: finding.example.last_words.clone(),
        case: None,
    }
}
