//! Finds out whether a target fails just because it is preloaded into, traced or run in steps.
//!
//! A program behind a wrapper script may be built with a sanitizer, or may check for a debugger.

use super::Context;
use crate::exec::{Instruments, Request, Use};
use crate::plan::{Plan, Space};
use crate::search::{Finding, Halt, Lab};
use crate::stats::Tally;
use crate::triage::Kind;

/// An idle instrument must fail this many runs in a row while the bare target passes as many.
const RUNS: u64 = 6;
const BARE: Instruments = Instruments { shim: Use::Never, tracer: Use::Never, agent: Use::Never };

struct Suspect {
    alone: Instruments,
    allowed: fn(&mut Space) -> &mut bool,
    note: &'static str,
}

const SUSPECTS: [Suspect; 3] = [
    Suspect {
        alone: Instruments { shim: Use::Always, ..BARE },
        allowed: |space| &mut space.can_preload,
        note: "the target fails when a library is preloaded: no forks, no watched heap, no delays at calls",
    },
    Suspect {
        alone: Instruments { tracer: Use::Always, ..BARE },
        allowed: |space| &mut space.can_trace,
        note: "the target fails under ptrace: no native stacks, and no pauses between instructions",
    },
    Suspect {
        alone: Instruments { agent: Use::Always, ..BARE },
        allowed: |space| &mut space.can_step,
        note: "the script fails when it is run step by step: no forks, and no reordering",
    },
];

/// If an instrument is to blame, the lab stops using it.
pub fn are_to_blame(
    lab: &mut Lab,
    finding: &Finding,
    shown_by: &Plan,
    context: &Context,
) -> Result<bool, Halt> {
    // An instrument shifts the heap, and so may well bring out a real crash every time.
    if finding.example.kind() == Kind::Crash && finding.example.signal.is_some() && !objects(finding) {
        return Ok(false);
    }
    let idle = |instruments| Request {
        instruments,
        ..Request::start(Plan { env: shown_by.env.clone(), ..Plan::default() })
    };
    let all = Instruments { shim: Use::Always, tracer: Use::Always, agent: Use::Always };
    if !always_tells(lab, finding, [&idle(all), &idle(BARE)], 1, context)? {
        return Ok(false);
    }
    for suspect in &SUSPECTS {
        if *(suspect.allowed)(&mut lab.space)
            && always_tells(lab, finding, [&idle(suspect.alone), &idle(BARE)], RUNS, context)?
        {
            *(suspect.allowed)(&mut lab.space) = false;
            // Tracing delays each new thread, which is all that some races need.
            if suspect.alone.tracer == Use::Always
                && lab.space.concurrent
                && !objects(finding)
                && shows_without(lab, finding, context)?
            {
                lab.space.can_trace = true;
                return Ok(false);
            }
            lab.note(suspect.note.into());
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a sanitizer says as much.
fn objects(finding: &Finding) -> bool {
    ["does not come first", "does not work under ptrace"]
        .iter()
        .any(|words| finding.example.stderr.contains(words))
}

/// Whether the first request fails and the second does not, `runs` times each.
fn always_tells(
    lab: &mut Lab,
    finding: &Finding,
    requests: [&Request; 2],
    runs: u64,
    context: &Context,
) -> Result<bool, Halt> {
    let is_refuted = |[with, bare]: [Tally; 2]| with.passes() > 0 || bare.failures > 0;
    let [with, bare] =
        lab.contrast(context.batch(lab, 1, 2 * runs, 2 * runs), requests, finding.signature(), is_refuted)?;
    Ok(!is_refuted([with.tally, bare.tally]))
}

/// A short hunt, with what the lab now allows.
fn shows_without(lab: &mut Lab, finding: &Finding, context: &Context) -> Result<bool, Halt> {
    let shown = lab.find(
        context.batch(lab, 1, 60, 1000),
        |_, space, rng| Request::start(Plan::sample(space, rng)),
        |trial| trial.shows(finding.signature()).then_some(()),
    )?;
    Ok(shown.is_some())
}
