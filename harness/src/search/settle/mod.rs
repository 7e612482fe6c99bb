//! Settles whether a failure is the target's own.
//!
//! A finding must show on a fresh start with nothing else alive. If it does, it may still come from
//! reordering, an instrument or another allocator; if it does not, from forking or from overlap.

mod allocator;
mod forks;
mod instruments;
mod order;
mod overlap;

use super::{Artefact, Batch, Finding, Halt, Lab, Purpose, Status, Witness};
use crate::exec::{Request, Use};
use crate::plan::Plan;
use crate::target::Target;
use crate::triage::{Failure, Kind};
use std::time::Duration;

/// The time for one step of settling: during the hunt, and after it for all that are left.
pub const FIRST_LOOK: Duration = Duration::from_millis(700);
pub const LAST_LOOK: Duration = Duration::from_secs(8);

/// Evidence at this level or below dismisses a failure.
const SIGNIFICANT: f64 = 1e-3;

pub struct Context<'a> {
    /// The snapshots that were alive.
    pub company: &'a [Request],
    /// Whether the target has ever passed as written.
    pub has_passed: bool,
    pub time: Duration,
}

impl Context<'_> {
    fn batch(&self, lab: &Lab, jobs: usize, least: u64, most: u64) -> Batch {
        Batch { purpose: Purpose::Settle, jobs, least, most, deadline: lab.now() + self.time }
    }
}

/// No trial or snapshot may be alive.
pub fn settle(lab: &mut Lab, finding: &mut Finding, context: &Context) -> Result<(), Halt> {
    finding.status = match alone(lab, finding, context)? {
        Alone::Shown(plan) => judge_shown(lab, finding, &plan, context)?,
        Alone::Slow => Status::Dismissed(Artefact::Slow),
        Alone::Absent if finding.seen_alone => {
            let plan = finding.witnesses[0].plan.clone();
            judge_shown(lab, finding, &plan, context)?
        }
        Alone::Absent => match forks::judge(lab, finding, context)? {
            forks::Judgement::Fresh(plan) => judge_shown(lab, finding, &plan, context)?,
            forks::Judgement::Artefact => Status::Dismissed(Artefact::Fork),
            forks::Judgement::Unknown if overlap::is_to_blame(lab, finding, context)? => {
                Status::Dismissed(Artefact::Overlap)
            }
            forks::Judgement::Unknown if order::may_be_to_blame(finding) => {
                Status::Dismissed(Artefact::Dependency)
            }
            forks::Judgement::Unknown
                if allocator::is_suspect(finding) && allocator::is_to_blame(lab, finding, context)? =>
            {
                Status::Dismissed(Artefact::Allocator)
            }
            forks::Judgement::Unknown => Status::Unconfirmed,
        },
    };
    lab.timeouts.hang_is_known |= finding.status == Status::Confirmed && finding.example.is_timeout();
    Ok(())
}

enum Alone {
    Shown(Box<Plan>),
    Slow,
    Absent,
}

/// Repeats the witnesses' plans, in turn.
fn rerun(finding: &Finding) -> impl Fn(u64) -> Request + use<> {
    let plans: Vec<_> = finding.witnesses.iter().flat_map(Witness::plans).collect();
    let wants_stack = finding.signature().lacks_stack() || finding.only_forks_show_it();
    move |number| {
        let (round, at) = (number as usize / plans.len(), number as usize % plans.len());
        let mut request = Request::start(plans[at].clone());
        // Full tracing shifts timing, which can hide a failure as well as show it.
        if wants_stack && (round + at) % 2 == 0 {
            request.instruments.tracer = Use::Always;
        }
        request
    }
}

fn alone(lab: &mut Lab, finding: &mut Finding, context: &Context) -> Result<Alone, Halt> {
    let (request, limit) = (rerun(finding), lab.timeouts.limit().unwrap_or(Duration::MAX));
    let may_be_slow =
        finding.example.is_timeout() && (finding.as_written == 0 || lab.timeouts.fixed.is_none());
    let result = lab.find(
        context.batch(lab, 1, 3, 5000),
        |number, _, _| request(number),
        |trial| {
            if let Some(failure) = trial.failure().filter(|_| trial.shows(finding.signature())) {
                finding.improve(failure);
                finding.add_witness(Witness::fresh(trial.request.plan.clone(), failure));
                return Some(Alone::Shown(trial.request.plan.into()));
            }
            (may_be_slow && trial.outcome.elapsed > limit / 2).then_some(Alone::Slow)
        },
    )?;
    Ok(result.unwrap_or(Alone::Absent))
}

fn judge_shown(lab: &mut Lab, finding: &mut Finding, plan: &Plan, context: &Context) -> Result<Status, Halt> {
    if let Some(halt) =
        cannot_run(&finding.example, &lab.target).filter(|_| finding.as_written > 0 && !context.has_passed)
    {
        return Err(halt);
    }
    Ok(if allocator::is_to_blame(lab, finding, context)? {
        Status::Dismissed(Artefact::Allocator)
    } else if instruments::are_to_blame(lab, finding, plan, context)? {
        Status::Dismissed(Artefact::Instrument)
    } else if order::is_to_blame(lab, finding, plan, context)? {
        Status::Dismissed(Artefact::Dependency)
    } else {
        Status::Confirmed
    })
}

/// The error to end with, if the failure says that a package, a library or a command is missing.
pub fn cannot_run(failure: &Failure, target: &Target) -> Option<Halt> {
    let words =
        failure.last_words.as_deref().filter(|_| matches!(failure.kind(), Kind::Exception | Kind::Exit))?;
    let is_missing = failure.title == "ModuleNotFoundError"
        || words.contains(": No module named ")
        || words.contains("cannot open shared object file")
        || failure.title == "exit status 127"
            && words.contains("not found")
            && !crate::triage::is_clash(words);
    let advice = "Install what is missing there, or choose another interpreter with --python.";
    is_missing.then(|| {
        Halt::CannotRun(match target.as_script() {
            Some(script) => {
                format!("{} cannot run in {}: {words}\n{advice}", script.path, script.python.display())
            }
            None => format!("the target cannot run: {words}"),
        })
    })
}
