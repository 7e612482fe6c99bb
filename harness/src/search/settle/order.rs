//! Learns the dependencies between statements that reading the script could not show.
//!
//! An exception or exit that only reordering brings is the script's own logic, unless it shows two
//! libraries clashing.

use super::Context;
use crate::exec::Request;
use crate::plan::Plan;
use crate::plan::order::{inversions, label, toward_written};
use crate::search::{Finding, Halt, Lab, Witness};
use crate::triage::{Failure, Kind, is_clash};

fn shows_clash(failure: &Failure) -> bool {
    failure.last_words.as_deref().is_some_and(is_clash)
}

fn needs_reordering(finding: &Finding) -> bool {
    finding.in_written_order == 0 && matches!(finding.example.kind(), Kind::Exception | Kind::Exit)
}

/// For a finding that could not be brought back.
pub fn may_be_to_blame(finding: &Finding) -> bool {
    needs_reordering(finding) && !shows_clash(&finding.example)
}

pub fn is_to_blame(
    lab: &mut Lab,
    finding: &mut Finding,
    shown_by: &Plan,
    context: &Context,
) -> Result<bool, Halt> {
    if !needs_reordering(finding) || !shown_by.order.is_reordered() {
        return Ok(false);
    }
    let written = shown_by.in_written_order();
    if let Some(failure) = shows(lab, finding, &written, 4, context)? {
        finding.in_written_order += 1;
        finding.add_witness(Witness::fresh(written, &failure));
        return Ok(false);
    }
    let top_level = shown_by.changed(|plan| plan.order.nested = None);
    if let Some(moved) = shown_by.order.nested
        && (!top_level.order.is_reordered() || shows(lab, finding, &top_level, 1, context)?.is_none())
    {
        let is_dependency = !shows_clash(&finding.example);
        if is_dependency {
            moved.forbid(&mut lab.space.steps);
        }
        return Ok(is_dependency);
    }
    let Some((early, late, failure)) = guilty_swap(lab, finding, &top_level, context)? else {
        return Ok(may_be_to_blame(finding));
    };
    // A step that fails for coming early lacks something. One that fails later has been harmed.
    if shows_clash(&failure) && failure.step != Some(early) {
        return Ok(false);
    }
    lab.space.steps[early].after.push(late);
    let [early, late] = [early, late].map(|step| label(step, &shown_by.cut, &lab.space.steps));
    lab.note(format!("{early} must come after {late}"));
    Ok(true)
}

fn shows(
    lab: &mut Lab,
    finding: &Finding,
    plan: &Plan,
    runs: u64,
    context: &Context,
) -> Result<Option<Failure>, Halt> {
    let batch = context.batch(lab, 1, runs.min(2), runs);
    Ok(lab
        .sample(batch, &Request::start(plan.clone()), finding.signature(), |tally| tally.failures > 0)?
        .example)
}

/// Bisects the way back to the written order for the swap of neighbours that ends the failure.
/// Returns the step that came too early, the one that it passed, and the failure.
fn guilty_swap(
    lab: &mut Lab,
    finding: &Finding,
    plan: &Plan,
    context: &Context,
) -> Result<Option<(usize, usize, Failure)>, Halt> {
    let order = &plan.order.steps;
    let after = |swaps| plan.changed(|plan| plan.order.steps = toward_written(order, swaps));
    let (mut failing, mut passing) = (0, inversions(order).len());
    while failing + 1 < passing {
        let middle = (failing + passing) / 2;
        *(if shows(lab, finding, &after(middle), 1, context)?.is_some() {
            &mut failing
        } else {
            &mut passing
        }) = middle;
    }
    // A failure that comes and goes would have led the bisection astray.
    let requests = [failing, passing].map(|swaps| Request::start(after(swaps)));
    let [before, past] =
        lab.contrast(context.batch(lab, 1, 2, 8), requests.each_ref(), finding.signature(), |_| false)?;
    let is_sure = before.tally.passes() == 0 && past.tally.failures == 0;
    let (wrong, right) = (toward_written(order, failing), toward_written(order, passing));
    let pair = wrong.into_iter().zip(right).find(|(early, late)| early != late);
    Ok(pair.zip(before.example).filter(|_| is_sure).map(|((early, late), failure)| (early, late, failure)))
}
