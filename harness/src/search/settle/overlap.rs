//! Finds out whether copies of the target collide, on a file name, a port or a device.

use super::{Context, SIGNIFICANT, rerun};
use crate::exec::{Mode, Request};
use crate::search::{Finding, Halt, Lab, Purpose};
use crate::stats::Tally;
use std::ops::ControlFlow;

const ENOUGH_FAILURES: u64 = 12;

/// Of the finding's own failures, and of all: a collision has many faces, and this one may be rare.
type Counts = [Tally; 2];

/// For a finding that did not show alone. If overlap is to blame, the lab becomes serial.
pub fn is_to_blame(lab: &mut Lab, finding: &Finding, context: &Context) -> Result<bool, Halt> {
    if lab.serial {
        // Copies are known to collide, and it was only seen while they could.
        return Ok(true);
    }
    let [mut together, mut loaded] = [Counts::default(); 2];
    for _ in 0..4 {
        if together[1].failures < ENOUGH_FAILURES {
            for (job, snapshot) in context.company.iter().enumerate() {
                lab.run_on(job % lab.jobs(), Purpose::Errand, snapshot.clone())?;
            }
            run(lab, finding, lab.jobs(), context, &mut together)?;
            lab.retire()?;
        }
        if together[1].failures == 0 {
            return Ok(false);
        }
        // A race may need only a busy machine, so the sham is company that shares nothing else.
        for job in 1..lab.jobs() {
            lab.launch(job, Purpose::Errand, Request { mode: Mode::Busy, ..Request::default() })?;
        }
        run(lab, finding, 1, context, &mut loaded)?;
        let mut open = together
            .iter()
            .zip(loaded)
            .filter(|(together, loaded)| together.failures > 0 && loaded.failures == 0)
            .peekable();
        if open.peek().is_none() {
            return Ok(false);
        } else if open.any(|(together, loaded)| together.chance_of_lead_over(loaded) < SIGNIFICANT) {
            lab.serial = true;
            return Ok(true);
        }
    }
    Ok(false)
}

fn run(
    lab: &mut Lab,
    finding: &Finding,
    jobs: usize,
    context: &Context,
    [own, any]: &mut Counts,
) -> Result<(), Halt> {
    let (request, enough) = (rerun(finding), own.failures + ENOUGH_FAILURES);
    lab.series(
        context.batch(lab, jobs, 8, 5000),
        |number, _, _| request(number / jobs as u64),
        |_, trial| {
            own.add(trial.shows(finding.signature()));
            any.add(trial.failure().is_some());
            if own.failures >= enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        },
    )?;
    Ok(())
}
