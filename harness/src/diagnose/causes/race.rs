//! The outcome depends on which of two threads gets somewhere first.

use super::Found;
use crate::diagnose::experiment::Claim;
use crate::diagnose::phrases::{listed, place, thread_name, whereabouts};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::engine::Halt;
use crate::exec::Thread;
use crate::plan::timing::Timing;
use crate::plan::{Facility, Factor};
use crate::triage::Kind;

const ADVICE: &str =
    "make the steps on both sides of the window one, under a lock, or make the other thread wait for them";
const ADVICE_FOR_TASKS: &str = "await the other task or an event that it sets, or hold an asyncio.Lock across the await; no sleep is long enough";
const LATENT: &str = "this Python would not switch threads there by itself, since no call and no loop lies in that \
    window, unless an operator releases the GIL or a finalizer runs. CPython 3.9 and earlier can, and so can a \
    free-threaded build and any build under a debugger";
const MAX_OTHERS: usize = 3;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let (subject, failure) = (inquiry.subject, &inquiry.subject.failure);
    if failure.title.starts_with("ThreadSanitizer: data race") {
        let summary = format!(
            "ThreadSanitizer reported a data race in {}",
            place(failure.frames()).unwrap_or_default()
        );
        return Ok(Some(Cause::suspected(CauseKind::Race, summary, ADVICE).confirmed_if(true)));
    }
    let domain = inquiry.engine.domain();
    let (has_threads, has_tasks) = (domain.concurrent, domain.uses(Facility::Tasks));
    if !has_threads && !has_tasks {
        return Ok(None);
    }
    // A schedule numbers threads in its own way, and the kernel's ID beside those numbers would mislead.
    let thread_name = |thread: &Thread| match subject.plan().timing.schedule {
        Some(_) if thread.id != thread.process => "a spawned thread".into(),
        _ => thread_name(thread),
    };
    let victim = match failure.threads.first() {
        _ if failure.kind() == Kind::Hang => "the program hangs".into(),
        // A traceback does not say which thread it is of.
        Some(thread) if thread.id == 0 => format!("{} fails", whereabouts(thread)),
        Some(thread) => format!("{} fails in {}", thread_name(thread), whereabouts(thread)),
        None => "the program fails".into(),
    };
    let others = failure.threads.iter().skip(1).take(MAX_OTHERS).filter(|_| failure.kind() == Kind::Crash);
    let others = others.map(|thread| format!("{} was then in {}", thread_name(thread), whereabouts(thread)));
    let summary =
        format!("{victim} when another {} gets ahead", if has_tasks { "task or thread" } else { "thread" });
    let vague = Cause::suspected(CauseKind::Race, summary, ADVICE).with(others);
    if !subject.plan().has(Factor::Timing) {
        return as_written(inquiry, vague);
    }
    let results = inquiry.test_factor(Factor::Timing)?;
    // Timing that only raises a high rate shows little.
    if !results.is_upheld()
        && let Some(cause) = as_written(inquiry, vague.clone())?.filter(|cause| cause.confirmed)
    {
        return Ok(Some(cause));
    }
    let given = listed(inquiry.describe(subject.plan(), Factor::Timing));
    let cause = Cause { summary: format!("{}, given {given}", vague.summary), ..vague };
    let cause = if results.speak_for_it() { with_story(inquiry, cause)? } else { cause };
    Ok(results.judge(cause, "with the timing left alone", "with that timing"))
}

/// A story takes the place of the vaguer words.
fn with_story(inquiry: &mut Inquiry, cause: Cause) -> Result<Cause, Halt> {
    let Some(race) = inquiry.story()? else { return Ok(cause) };
    let advice = if race.tasks.is_empty() { ADVICE } else { ADVICE_FOR_TASKS };
    let told = Cause::suspected(CauseKind::Race, race.headline().unwrap_or(cause.summary), advice);
    let told = told.with(race.sentences()).with(race.latent.then(|| LATENT.into()));
    inquiry.found.race = Some(race);
    Ok(told)
}

/// A race that needs no help is shown the other way round: it goes when the threads stop taking turns.
fn as_written(inquiry: &mut Inquiry, cause: Cause) -> Found {
    let domain = inquiry.engine.domain();
    let calmed = inquiry.changing(|plan| plan.timing = Timing::calm());
    if !domain.has_agent() || !domain.varies(Factor::Timing) || inquiry.passes(&calmed)? != Ok(true) {
        return Ok(None);
    }
    let sham = calmed.without(Factor::Timing, inquiry.target());
    let results = inquiry.experiment(Claim::Ends, calmed, sham)?;
    let cause = if results.speak_for_it() { with_story(inquiry, cause)? } else { cause };
    Ok(results.judge(
        cause,
        "when Python let each thread run until it blocked",
        "when it switched between them as usual",
    ))
}
