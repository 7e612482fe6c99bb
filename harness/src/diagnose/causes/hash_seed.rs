//! The outcome depends on the order of a set, or on something else that Python's hash seed fixes.

use super::Found;
use crate::diagnose::experiment::Claim;
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::plan::Factor;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let Some(seed) = inquiry.failing_with(Factor::Hash)?.and_then(|plan| plan.hash) else { return Ok(None) };
    let cause = Cause::suspected(
        CauseKind::HashSeed,
        format!("Python's hash seed decides the failure, which comes with PYTHONHASHSEED={seed}"),
        "look for code that relies on the order of a set or on hash() of a string, and sort there",
    );
    let [random, fixed] = [None, Some(seed)].map(|seed| inquiry.changing(|plan| plan.hash = seed));
    // The seed also moves the heap's contents, and so can decide whether a memory bug shows.
    let results = inquiry.experiment(Claim::DecidesAlone, random, fixed)?;
    let is_worth_a_word = results.is_upheld() || inquiry.subject.plan().has(Factor::Hash);
    Ok(results.judge(cause, "with random seeds", "with that one").filter(|_| is_worth_a_word))
}
