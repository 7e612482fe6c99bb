//! The outcome depends on which of two threads gets somewhere first.

use super::Found;
use crate::diagnose::experiment::Claim;
use crate::diagnose::phrases::{listed, place, thread_name, whereabouts};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::plan::Factor;
use crate::triage::Kind;

const ADVICE: &str =
    "make the steps on both sides of the window one, under a lock, or make the other thread wait for them";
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
    if !inquiry.engine.domain().concurrent || !subject.plan().has(Factor::Timing) {
        return Ok(None);
    }
    let victim = match failure.threads.first() {
        _ if failure.kind() == Kind::Hang => "the program hangs".into(),
        // A traceback does not say which thread it is of.
        Some(thread) if thread.id == 0 => format!("{} fails", whereabouts(thread)),
        Some(thread) => format!("{} fails in {}", thread_name(thread), whereabouts(thread)),
        None => "the program fails".into(),
    };
    let others = failure.threads.iter().skip(1).take(MAX_OTHERS).filter(|_| failure.kind() == Kind::Crash);
    let others = others.map(|thread| format!("{} was then in {}", thread_name(thread), whereabouts(thread)));
    let pauses = inquiry.describe(subject.plan(), Factor::Timing);
    let summary = format!("{victim} when another thread gets ahead, given {}", listed(pauses));
    let cause = Cause::suspected(CauseKind::Race, summary, ADVICE).with(others);

    let paused = subject.candidate.request();
    let results =
        inquiry.experiment(Claim::Lowers, paused.without(Factor::Timing, inquiry.target()), paused)?;
    Ok(results.judge(cause, "with the threads left alone", "with that timing"))
}
