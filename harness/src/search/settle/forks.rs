//! Tells an artefact of forking from a bug that a parent's state brings out.
//!
//! An artefact shows under independent parents, and never on fresh starts of their plans.

use super::{Context, SIGNIFICANT};
use crate::exec::{Mode, Request, Use};
use crate::plan::Plan;
use crate::plan::alloc::Alloc;
use crate::search::{Finding, Halt, Lab, Purpose, Witness};
use crate::stats::Tally;
use crate::triage::Verdict;

const PARENTS_NEEDED: usize = 3;
const MAX_PARENTS: usize = 8;
/// The first fork often passes, and spoils something for the later ones.
const FORKS: usize = 5;

pub enum Judgement {
    /// A fresh start of this plan showed it.
    Fresh(Box<Plan>),
    Artefact,
    Unknown,
}

pub fn judge(lab: &mut Lab, finding: &mut Finding, context: &Context) -> Result<Judgement, Halt> {
    let Some(witness) = finding.witnesses.first().filter(|_| finding.only_forks_show_it()).cloned() else {
        return Ok(Judgement::Unknown);
    };
    let (mut showing, mut forked, mut fresh) = (0, Tally::default(), Tally::default());
    for tried in 0..MAX_PARENTS {
        if tried > PARENTS_NEEDED && showing == 0 {
            break;
        }
        let (plan, tally) = fork_new_parent(lab, finding, &witness, tried % 2 == 1)?;
        if tally.failures == 0 {
            continue;
        }
        showing += 1;
        forked += tally;
        let mut request = Request::start(plan.clone());
        request.instruments.tracer = Use::Always;
        let sample = lab.sample(context.batch(lab, 1, 3, 30), &request, finding.signature(), |tally| {
            tally.failures > 0
        })?;
        if let Some(failure) = sample.example {
            finding.add_witness(Witness::fresh(plan.clone(), &failure));
            return Ok(Judgement::Fresh(plan.into()));
        }
        fresh += sample.tally;
        if showing >= PARENTS_NEEDED && forked.chance_of_lead_over(fresh) < SIGNIFICANT {
            return Ok(Judgement::Artefact);
        }
    }
    Ok(Judgement::Unknown)
}

/// Repeats the witness's fork from a parent that has only its order in common, and with
/// `same_allocator` its allocator's settings: under an old CPython's debug hooks, any fork fails at exit.
fn fork_new_parent(
    lab: &mut Lab,
    finding: &Finding,
    witness: &Witness,
    same_allocator: bool,
) -> Result<(Plan, Tally), Halt> {
    let mut parent = Plan {
        order: witness.plan.order.clone(),
        env: witness.plan.env.clone(),
        ..Plan::sample_parent(&lab.space, &mut lab.rng)
    };
    if same_allocator {
        parent.alloc = Alloc { heap: None, jitter: parent.alloc.jitter, ..witness.plan.alloc.clone() };
    }
    let plan = parent.changed(|plan| {
        (plan.onset, plan.timing) = (witness.plan.onset, witness.plan.timing.clone());
        plan.alloc.heap = witness.plan.alloc.heap.filter(|_| plan.alloc.allocator.is_none());
    });
    let depth = witness.depth.unwrap_or(0);
    let mode = Mode::Snapshot { slot: 0, depth };
    let mut tally = Tally::default();
    if matches!(
        lab.run_on(0, Purpose::Settle, Request { mode, ..Request::start(parent) })?.verdict,
        Verdict::Paused
    ) {
        for _ in 0..FORKS {
            let request = Request {
                mode: Mode::Fork { slot: 0, depth, shutdown: true },
                ..Request::start(plan.clone())
            };
            let fork = lab.run_on(0, Purpose::Settle, request)?;
            if fork.shows(finding.signature()) && finding.example.is_timeout() {
                // One is dear enough.
                tally.add(true);
                break;
            }
            tally.add(fork.shows(finding.signature()));
        }
    }
    lab.retire()?;
    Ok((plan, tally))
}
