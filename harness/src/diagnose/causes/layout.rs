//! The outcome depends on the addresses that the kernel happens to choose.

use super::Found;
use crate::diagnose::experiment::Claim;
use crate::diagnose::phrases::place;
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::plan::Factor;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let subject = inquiry.subject;
    let Some(plan) = inquiry.failing_with(Factor::Layout)? else { return Ok(None) };
    let at = place(subject.failure.frames()).map_or(String::new(), |place| format!(" in {place}"));
    let layout = inquiry.describe(&plan, Factor::Layout).concat();
    let cause = Cause::suspected(
        CauseKind::Layout,
        format!("addresses decide the failure{at}, which comes with {layout}"),
        "look for a pointer that is truncated, compared, hashed or assumed to be aligned, or for a value \
         that is never set",
    );
    let [random, fixed] = [None, plan.layout].map(|layout| inquiry.changing(|plan| plan.layout = layout));
    let results = inquiry.experiment(Claim::Decides, random, fixed)?;
    let is_worth_a_word = results.is_upheld() || subject.plan().has(Factor::Layout);
    // Addresses also decide whether a memory bug shows.
    let may_be_heap = plan.has(Factor::Alloc) || subject.failure.is_heap_damage();
    let cause = results.judge(cause, "with random addresses", "with those").filter(|_| is_worth_a_word);
    Ok(cause.map(|cause| cause.confirmed_if(results.is_upheld() && !may_be_heap)))
}
