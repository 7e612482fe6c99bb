//! Tests the other side of a repro: it must pass wherever the program that it was cut from does.
//!
//! Otherwise the cut has made a bug of its own, as when a `join` is lost, and the case would go on
//! failing after the user's bug is fixed.

use super::candidate::Candidate;
use crate::engine::{Arm, Batch, Engine, Halt, Outcomes, Purpose};
use crate::plan::alloc::Alloc;
use crate::plan::site::{Call, Point, Site};
use crate::plan::timing::{Delay, Timing};
use crate::plan::{Domain, Factor, Plan};
use std::ops::ControlFlow;

/// Far longer than a small repro's main thread needs to reach its end.
const HOLD_MICROS: u32 = 30_000;
/// A cut is blamed once it has never passed and its parent has this often.
const PASSES: u64 = 3;
/// By then the parent has either passed that often, or failed as often as not.
const MOST_ROUNDS: u64 = 2 * PASSES;

/// The plans that a correct cut should pass: no conditions, and a few harsh ones.
pub fn all(domain: &Domain, failing: &Plan, holds_threads: bool) -> Vec<Plan> {
    let holding = |sites: Vec<Site>| {
        let delays = sites.into_iter().map(|site| Delay { site, visit: None, micros: HOLD_MICROS });
        Plan::default().changed(|plan| plan.timing.delays = delays.take(crate::control::MAX_DELAYS).collect())
    };
    let at = |point| domain.known.sites.keys().filter(|site| site.point == point).cloned().collect();
    let mut plans = vec![Plan::default()];
    if holds_threads && domain.concurrent && domain.varies(Factor::Timing) {
        // Python's `Thread.start` waits for the new thread, so that is held once it has come to the user's code.
        let starts = if domain.has_agent() {
            vec![Site::first_line_of_thread()]
        } else {
            at(Point::Before(Call::ThreadStart))
        };
        plans.extend([holding(starts), holding(at(Point::After(Call::ThreadCreate)))]);
    }
    if domain.varies(Factor::Alloc) && !failing.has(Factor::Alloc) {
        plans.push(Plan { alloc: Alloc::harsh(0, domain), ..Plan::default() });
    }
    plans.dedup();
    plans
}

/// A plan under which Python's threads hardly ever take turns, and so a race between them passes.
pub fn calm(domain: &Domain) -> Option<Plan> {
    (domain.has_agent() && domain.concurrent && domain.varies(Factor::Timing))
        .then(|| Plan { timing: Timing::calm(), ..Plan::default() })
}

/// The controls under which `cut` always fails and `parent` does not.
pub fn broken(
    engine: &mut Engine,
    controls: &[Plan],
    cut: &Candidate,
    parent: &Candidate,
) -> Result<Vec<Plan>, Halt> {
    let under = |control: &Plan, of: &Candidate| {
        of.with(Plan { cut: of.plan.cut.clone(), ..control.clone() }).request()
    };
    let mut failed = Vec::new();
    engine.series(
        Batch::new(Purpose::Minimize, "check that the cut still passes without the conditions")
            .at_most(controls.len() as u64),
        |number, _| under(&controls[number as usize % controls.len()], cut),
        |number, trial| {
            failed.extend(trial.failure().map(|_| &controls[number as usize % controls.len()]));
            ControlFlow::Continue(())
        },
    )?;
    let is_broken = |arms: &[Outcomes]| arms[0].any().passes() == 0 && arms[1].any().passes() >= PASSES;
    let is_settled = |arms: &[Outcomes]| {
        // Where the parent fails as often as not, a cut that always fails has only raised the rate.
        let parent = arms[1].any();
        arms[0].any().passes() > 0 || parent.failures >= parent.passes().max(1) || is_broken(arms)
    };
    let mut broken = Vec::new();
    for control in failed {
        let batch = Batch::new(Purpose::Minimize, "run the cut beside its parent, where it failed")
            .at_most(MOST_ROUNDS);
        let arms = [cut, parent].map(|candidate| Arm::fixed(under(control, candidate)));
        if is_broken(&engine.contrast(batch, &arms, is_settled)?) {
            broken.push(control.clone());
        }
    }
    Ok(broken)
}
