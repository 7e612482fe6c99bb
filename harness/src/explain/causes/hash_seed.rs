//! The outcome depends on the order of a set, or on something else that Python's hash seed fixes.

use super::Found;
use crate::explain::experiment::{Arm, Claim};
use crate::explain::{Cause, CauseKind, Inquiry};

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let subject = inquiry.subject;
    let Some(seed) = subject.plan.hash.filter(|_| !inquiry.has_confirmed_any()) else { return Ok(None) };
    let cause = Cause::suspected(
        CauseKind::HashSeed,
        format!("Python's hash seed decides the failure, which comes with PYTHONHASHSEED={seed}"),
        "look for code that relies on the order of a set or on hash() of a string, and sort there",
    );
    let any_seed = Arm::changing(|request| request.plan.hash = None);
    // The seed also moves the heap's contents, and so can decide whether a memory bug shows.
    let results = inquiry.experiment(Claim::DecidesAlone, &any_seed, &Arm::default())?;
    Ok(results.judge(cause, "with random seeds", "with that one"))
}
