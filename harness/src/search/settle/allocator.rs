//! Finds out whether a failure comes from another allocator keeping fewer promises than glibc's.
//!
//! jemalloc and tcmalloc align small blocks to 8 bytes, and glibc's checking allocator can deadlock
//! after a fork. So a failure under one of them must also show under the program's own.

use super::Context;
use crate::exec::Request;
use crate::plan::alloc::Allocator;
use crate::plan::{Factor, Plan};
use crate::search::{Finding, Halt, Lab, Witness};
use crate::triage::Kind;

/// For a finding that could not be brought back. One rare failure may have met an allocator by chance.
pub fn is_suspect(finding: &Finding) -> bool {
    finding.count > 1 || finding.example.kind() == Kind::Hang
}

/// If an allocator is to blame, the lab stops using it.
pub fn is_to_blame(lab: &mut Lab, finding: &mut Finding, context: &Context) -> Result<bool, Halt> {
    let suspects: Option<Vec<_>> =
        finding.witnesses.iter().map(|witness| witness.plan.alloc.allocator).collect();
    let Some(suspects) = suspects.filter(|suspects| !suspects.is_empty()) else { return Ok(false) };
    // That is what the checking allocator is there to say.
    if finding.example.is_heap_damage() && suspects.contains(&Allocator::Checking) {
        return Ok(false);
    }
    let plans: Vec<_> = finding.witnesses.iter().flat_map(Witness::plans).collect();
    let shown = lab.find(
        context.batch(lab, lab.jobs(), 4, 300),
        |number, space, rng| {
            let plan = plans[number as usize / 2 % plans.len()].changed(|plan: &mut Plan| {
                if number % 2 == 1 {
                    Factor::Alloc.knob().sample(plan, space, rng);
                }
                plan.alloc.allocator = None;
            });
            Request::start(plan)
        },
        |trial| {
            let failure = trial.failure().filter(|_| trial.shows(finding.signature()))?;
            Some(Witness::fresh(trial.request.plan.clone(), failure))
        },
    )?;
    let is_to_blame = shown.is_none();
    match shown {
        Some(witness) => finding.add_witness(witness),
        None => lab.space.allocators.retain(|allocator| !suspects.contains(allocator)),
    }
    Ok(is_to_blame)
}
