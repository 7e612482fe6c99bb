//! Finds out whether copies of the target collide, on a file name, a port or a device.

use super::{Context, SIGNIFICANT, rerun};
use crate::exec::{Mode, Request};
use crate::search::{Finding, Halt, Lab, Purpose};
use crate::stats::Tally;
use std::ops::ControlFlow;

const ENOUGH_FAILURES: u64 = 12;

/// For a finding that did not show alone. If overlap is to blame, the lab becomes serial.
pub fn is_to_blame(lab: &mut Lab, finding: &Finding, context: &Context) -> Result<bool, Halt> {
    if lab.serial {
        // Copies are known to collide, and it was only seen while they could.
        return Ok(true);
    }
    for (job, snapshot) in context.company.iter().enumerate() {
        lab.run_on(job % lab.jobs(), Purpose::Errand, snapshot.clone())?;
    }
    let together = run(lab, finding, lab.jobs(), context)?;
    lab.retire()?;
    if together.failures == 0 {
        return Ok(false);
    }
    // A race may need only a busy machine, so the sham is company that shares nothing else.
    let mut loaded = Tally::default();
    for _ in 0..4 {
        for job in 1..lab.jobs() {
            lab.launch(job, Purpose::Errand, Request { mode: Mode::Busy, ..Request::default() })?;
        }
        loaded += run(lab, finding, 1, context)?;
        if loaded.failures > 0 {
            return Ok(false);
        } else if together.chance_of_lead_over(loaded) < SIGNIFICANT {
            lab.serial = true;
            return Ok(true);
        }
    }
    Ok(false)
}

fn run(lab: &mut Lab, finding: &Finding, jobs: usize, context: &Context) -> Result<Tally, Halt> {
    let (request, mut tally) = (rerun(finding), Tally::default());
    lab.series(
        context.batch(lab, jobs, 8, 5000),
        |number, _, _| request(number / jobs as u64),
        |_, trial| {
            tally.add(trial.shows(finding.signature()));
            if tally.failures >= ENOUGH_FAILURES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        },
    )?;
    Ok(tally)
}
