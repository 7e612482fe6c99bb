//! The outcome depends on when Python's garbage collector runs.

use super::Found;
use crate::diagnose::experiment::Claim;
use crate::diagnose::phrases::listed;
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::exec::{Focus, Observation, Request, Thread, Topic};
use crate::plan::Factor;
use crate::triage::Kind;
use itertools::Itertools;

const ADVICE: &str = "a collection can come at any allocation, so keep a strong reference to what is still needed, and \
    let no finalizer take a lock or change what other code is using";
const DELAY_ADVICE: &str =
    "look for code that counts on something being done in time, and make it wait for that";
const WITH: &str = "with that collection";

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let plan = inquiry.subject.plan();
    if !plan.has(Factor::Gc) {
        return Ok(None);
    }
    let (mut results, mut without) = (inquiry.test_factor(Factor::Gc)?, "with the collector left alone");
    // A collection also takes time, which is all that a race needs. A crash can come from its mere walk over the objects.
    if results.speak_for_it() && plan.gc.thresholds.is_none() && inquiry.subject.failure.kind() != Kind::Crash
    {
        let own = inquiry.changing(|_| ());
        let idle = Request { frees_nothing: true, ..own.clone() };
        (results, without) =
            (inquiry.experiment(Claim::Lowers, idle, own)?, "with a collection that frees nothing");
        if !results.speak_for_it() {
            let summary = format!(
                "the failure may need only the time taken by {}",
                listed(inquiry.describe(plan, Factor::Gc))
            );
            let cause = |counts| Cause::suspected(CauseKind::Race, summary, DELAY_ADVICE).with([counts]);
            return Ok(results.describe(without, WITH).map(cause));
        }
    }
    let observed =
        if results.speak_for_it() { inquiry.observe(plan, Focus::on(Topic::Collection))? } else { None };
    let observations = observed.map(|trial| trial.outcome.observations).unwrap_or_default();
    let summary = format!("the failure comes with {}", listed(inquiry.describe(plan, Factor::Gc)));
    // Of many collections, it is not known which does the harm.
    let is_known = plan.gc.collections.len() == 1 && plan.gc.thresholds.is_none();
    let cause = match telling(inquiry, &observations) {
        Some(told) if is_known => {
            Cause::suspected(CauseKind::GcTiming, format!("a garbage collection {told}"), ADVICE)
        }
        told => Cause::suspected(CauseKind::GcTiming, summary, ADVICE)
            .with(told.map(|told| format!("before the failure, a collection {told}"))),
    };
    Ok(results.judge(cause, without, WITH))
}

/// Where the last collection ran that had any effect, and what that was.
fn telling(inquiry: &Inquiry, observations: &[Observation]) -> Option<String> {
    // The collections of the interpreter's shutdown have no stack.
    let collections = observations.chunk_by(|_, next| next.sort != "collection");
    let collections = collections.filter(|it| it[0].sort == "collection" && !it[0].thread.python.is_empty());
    let [start, effects @ ..] = collections.max_by_key(|it| it.len() > 1)? else { return None };
    let finalizers =
        effects.iter().filter(|it| it.sort == "finalizer").filter_map(|it| it.thread.python.first());
    let finalizers = finalizers
        .map(|frame| inquiry.call_and_caller(&Thread { python: vec![frame.clone()], ..Thread::default() }));
    let freed = effects.iter().filter(|it| it.sort == "freed").flat_map(|it| it.name.split_whitespace());
    let acts = [
        ("frees objects of the type", listed(freed.map(|name| format!("`{name}`")))),
        ("calls the finalizer", listed(finalizers.unique())),
    ];
    let acts = acts
        .into_iter()
        .filter(|(_, what)| !what.is_empty())
        .map(|(verb, what)| format!(", and {verb} {what}"));
    Some(format!("runs in {}{}", inquiry.call_and_caller(&start.thread), String::from_iter(acts)))
}
