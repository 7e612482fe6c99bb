//! The outcome depends on the addresses that the kernel happens to choose.

use super::Found;
use crate::explain::experiment::{Arm, Claim};
use crate::explain::words::place;
use crate::explain::{Cause, CauseKind, Inquiry};
use crate::plan::Factor;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let subject = inquiry.subject;
    if subject.plan.layout.is_none() || inquiry.has_confirmed_any() {
        return Ok(None);
    }
    let at = place(subject.failure.frames()).map_or(String::new(), |place| format!(" in {place}"));
    let layout = Factor::Layout.knob().describe(&subject.plan, &inquiry.lab.space).concat();
    let cause = Cause::suspected(
        CauseKind::Layout,
        format!("addresses decide the failure{at}, which comes with {layout}"),
        "look for a pointer that is truncated, compared, hashed or assumed to be aligned, or for a value that is never set",
    );
    let any_layout = Arm::changing(|request| request.plan.layout = None);
    let results = inquiry.experiment(Claim::Decides, &any_layout, &Arm::default())?;
    // Addresses also decide whether a memory bug shows.
    let may_be_heap = subject.plan.has(Factor::Alloc) || subject.failure.is_heap_damage();
    let cause = results.judge(cause, "with random addresses", "with those");
    Ok(cause.map(|cause| cause.confirmed_if(results.is_upheld() && !may_be_heap)))
}
