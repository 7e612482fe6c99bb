//! The outcome depends on which of two threads gets somewhere first.

use super::Found;
use crate::exec::Use;
use crate::explain::experiment::{Arm, Claim};
use crate::explain::words::{listed, place, thread_name, whereabouts};
use crate::explain::{Cause, CauseKind, Inquiry};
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
    if !inquiry.lab.space.concurrent || !subject.plan.has(Factor::Timing) {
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
    let pauses = Factor::Timing.knob().describe(&subject.plan, &inquiry.lab.space);
    let summary = format!("{victim} when another thread gets ahead, given {}", listed(pauses));
    let cause = Cause::suspected(CauseKind::Race, summary, ADVICE).with(others);

    // The instruments that make pauses also shift the heap, so both arms keep them.
    let paused = crate::exec::Request::start(subject.plan.clone());
    let keep = |is_used: bool| if is_used { Use::Always } else { Use::AsNeeded };
    let (shim, agent) = (keep(paused.uses_shim()), keep(paused.uses_agent(&inquiry.lab.target)));
    let unpaused = Arm::changing(|request| {
        request.plan = request.plan.without(Factor::Timing);
        (request.instruments.shim, request.instruments.agent) = (shim, agent);
    });
    let results = inquiry.experiment(Claim::Lowers, &unpaused, &Arm::default())?;
    Ok(results.judge(cause, "with the threads left alone", "with that timing"))
}
