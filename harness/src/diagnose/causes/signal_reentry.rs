//! A signal's handler runs in the middle of code that is not ready for it.

use super::Found;
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::exec::{Focus, Observation, Thread, Topic};
use crate::plan::{Facility, Factor};
use crate::triage::{Kind, signal_name};

const ADVICE: &str =
    "let the handler only set a flag or write to a pipe, or block the signal around that code";
/// A signal that comes a moment before the thread is held brings the same failure, but is not observed.
const LOOKS: u32 = 5;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let (plan, failure) = (inquiry.subject.plan(), &inquiry.subject.failure);
    let waits_for_itself =
        |thread: &&Thread| failure.kind() == Kind::Hang && thread.waits_for == Some(thread.id);
    if let Some([handler, interrupted]) =
        failure.threads.iter().filter(waits_for_itself).find_map(native_sides)
    {
        let evidence = "the handler waits for a mutex that its own thread holds".into();
        return Ok(Some(
            cause(inquiry, "a signal", [handler, interrupted]).confirmed_if(true).with([evidence]),
        ));
    }
    let may_be_native = plan.timing.delays_calls()
        && plan.timing.schedule.is_none()
        && inquiry.engine.domain().uses(Facility::Signals);
    if !plan.timing.awaits_signals() && !may_be_native {
        return Ok(None);
    }
    let landed = |it: &Observation| {
        Some((if plan.timing.awaits_signals() { python_sides(it) } else { in_pause(it) }?, it.amounts))
    };
    let mut looks = if plan.timing.awaits_signals() { LOOKS } else { 1 };
    let (trial, (sides, [signal, threads])) = loop {
        let Some(trial) = inquiry.observe(plan, Focus::on(Topic::Handler))? else { return Ok(None) };
        looks -= 1;
        match trial.outcome.observations.iter().rev().find_map(landed) {
            Some(landing) => break (trial, landing),
            None if looks == 0 => return Ok(None),
            None => {}
        }
    };
    // The pause also lets other threads get ahead, unless there are none.
    let is_inside = sides[0].python.first().is_some_and(|handler| {
        trial.failure().is_some_and(|it| {
            it.python()
                .iter()
                .any(|frame| handler.function.ends_with(&frame.function) && frame.file == handler.file)
        })
    });
    let signal = if signal == 0 { "a signal".into() } else { signal_name(signal as i32) };
    let (cause, results) = (cause(inquiry, &signal, sides), inquiry.test_factor(Factor::Timing)?);
    let cause = results.judge(cause, "with the signal left to chance", "with it landing there");
    Ok(cause.map(|cause| cause.confirmed_if(results.is_upheld() && (threads == 1 || is_inside))))
}

fn cause(inquiry: &Inquiry, signal: &str, sides: [Thread; 2]) -> Cause {
    let [handler, interrupted] = sides.map(|side| inquiry.call_and_caller(&side));
    Cause::suspected(
        CauseKind::SignalReentry,
        format!("the handler of {signal}, {handler}, runs inside {interrupted}"),
        ADVICE,
    )
}

/// The stack of a handler alone, and that of what it has interrupted.
fn native_sides(thread: &Thread) -> Option<[Thread; 2]> {
    let (inside, outside) = thread.frames.split_at(thread.frames.iter().position(|frame| frame.interrupted)?);
    let handler = inside.iter().rfind(|frame| !frame.is_system())?;
    Some(
        [std::slice::from_ref(handler), outside]
            .map(|frames| Thread { frames: frames.into(), ..Thread::default() }),
    )
}

/// The same, if the signal came during one of the shim's pauses.
fn in_pause(observation: &Observation) -> Option<[Thread; 2]> {
    native_sides(&observation.thread)
        .filter(|[_, interrupted]| interrupted.frames[0].module.starts_with("stressrun-shim"))
}

fn python_sides(observation: &Observation) -> Option<[Thread; 2]> {
    let (handler, interrupted) =
        observation.thread.python.split_at_checked(1).filter(|_| observation.sort == "handler")?;
    Some([handler, interrupted].map(|frames| Thread { python: frames.into(), ..Thread::default() }))
}
