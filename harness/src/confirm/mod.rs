//! Finds out whether a failure is the target's own.
//!
//! A finding must show on a fresh start with nothing else alive. If it does, it may still come from
//! leftover files, reordering, an instrument or a setting. If it does not, it may come from forking or overlap.

mod allocator;
mod broken;
mod forks;
mod instruments;
mod leftovers;
mod order;
mod overlap;
mod screen;
mod settings;

pub use broken::is_broken;
pub use screen::Screen;

use crate::engine::{Allowance, Batch, Company, Engine, Halt, Lesson, Purpose};
use crate::exec::{Request, Use};
use crate::findings::{Artefact, Finding, Status, Windows, Witness};
use crate::plan::Plan;
use crate::plan::timing::{Schedule, Timing};
use crate::target::Target;
use crate::triage::{Failure, Kind};
use std::time::Duration;

/// A contrast must reach this level before it dismisses a failure.
const SIGNIFICANT: f64 = 1e-3;
/// No question gets more trials than this, however quick they are.
const MOST_TRIALS: u64 = 5000;

/// They bring back most failures.
const FIRST_RUNS: u64 = 3;
/// A rarer failure is left to the hunt, which may find a better plan for it.
const MOST_AWAITED: u64 = 12;

/// How long a failure that does not come back is waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// The hunt goes on, and may bring it again under a better plan.
    Quick,
    /// This is the last chance.
    Thorough,
}

/// The circumstances in which a finding was seen.
pub struct Scene<'a> {
    /// What ran, with no factor on.
    pub base: &'a Request,
    /// The requests that made the snapshots which were alive.
    pub snapshots: &'a [Request],
    /// Whether the target has ever passed as written.
    pub has_passed: bool,
    /// The fresh starts among which it was seen.
    pub starts: u64,
    pub effort: Effort,
}

impl Scene<'_> {
    /// At least `least` trials, one at a time, and more while they are cheap.
    fn batch(&self, why: &'static str, least: u64) -> Batch {
        let patience = Duration::from_millis(if self.effort == Effort::Quick { 700 } else { 4000 });
        let batch = Batch::new(Purpose::Confirm, why).at_most(MOST_TRIALS).patience(least, patience);
        batch.with(Company::Nothing).allowing(Allowance::Generous)
    }

    /// The same, in parallel. It is for a failure that has already shown with nothing else alive.
    fn parallel_batch(&self, why: &'static str, least: u64) -> Batch {
        self.batch(why, least).with(Company::Peers)
    }

    fn start(&self, plan: Plan) -> Request {
        Request { plan, ..self.base.clone() }
    }

    /// Repeats some plans of a finding, in turn.
    fn reruns(&self, finding: &Finding, plans: Vec<Plan>) -> impl Fn(u64) -> Request + use<> {
        let requests: Vec<_> = plans.into_iter().map(|plan| self.start(plan)).collect();
        let wants_stack = finding.signature().lacks_stack() || finding.only_forks_show_it();
        move |number| {
            let (round, at) = (number as usize / requests.len(), number as usize % requests.len());
            let mut request = requests[at].clone();
            // Full tracing shifts timing, which can hide a failure as well as show it.
            if wants_stack && (round + at) % 2 == 0 {
                request.instruments.tracer = Use::Always;
            }
            request
        }
    }
}

/// Sets the finding's status. No trial or snapshot may be alive.
pub fn confirm(engine: &mut Engine, finding: &mut Finding, scene: &Scene) -> Result<(), Halt> {
    if finding.example.may_time_out() && !finding.example.is_timeout() {
        engine.learn(Lesson::Hangs);
    }
    let caused = leftovers::failure_caused(engine, scene)?;
    if caused.as_ref().or(engine.spoiled_by()).is_some_and(|signature| signature.matches(finding.signature()))
    {
        finding.status = Status::Dismissed(Artefact::Leftover);
        return Ok(());
    } else if engine.is_spoiled() {
        // Nothing can be tested any more. Another failure stays unconfirmed, since it may be what left the file.
        return Ok(());
    }
    if settings::debug_hooks_are_to_blame(engine, finding) {
        finding.status = Status::Dismissed(Artefact::Instrument);
        return Ok(());
    }
    let shown_by = match alone(engine, finding, scene)? {
        Alone::Collides => Err(Status::Dismissed(Artefact::Overlap)),
        Alone::Shown(plan) => Ok(*plan),
        Alone::Slow => Err(Status::Dismissed(Artefact::Slow)),
        Alone::Absent if finding.seen_alone => Ok(finding.witnesses[0].plan.clone()),
        Alone::Absent => match forks::judge(engine, finding, scene)? {
            forks::Judgement::Fresh(plan) => Ok(*plan),
            forks::Judgement::Artefact => Err(Status::Dismissed(Artefact::Fork)),
            forks::Judgement::Unknown => judge_absent(engine, finding, scene)?,
        },
    };
    finding.status = match shown_by {
        Ok(plan) => judge_shown(engine, finding, &plan, scene)?,
        Err(status) => status,
    };
    if finding.status == Status::Confirmed && finding.example.is_timeout() {
        engine.learn(Lesson::Hangs);
    }
    tracing::info!("{} is {:?}", finding.id(), finding.status);
    Ok(())
}

/// For a finding whose test was cut short. It stays only if an ordinary start has shown it: a failure
/// of the kinds that stressrun itself can cause is more often than not an artefact.
pub fn give_up(finding: &mut Finding) {
    let is_ordinary = |witness: &Witness| {
        witness.depth.is_none()
            && witness.plan.alloc.allocator.is_none()
            && (!finding.example.is_timeout() || witness.plan == Plan::default())
    };
    let is_likely = finding.witnesses.iter().any(is_ordinary)
        && !order::is_suspect(finding)
        && !may_be_collision(finding);
    if finding.status == Status::Unconfirmed && !is_likely {
        finding.status = Status::Dismissed(Artefact::Untested);
    }
}

/// Copies that collide end in an exception or an exit status far more often than in a fault. A signal that was only sent,
/// as by a timer that nothing has cancelled, may follow from either.
pub fn may_be_collision(finding: &Finding) -> bool {
    let failure = &finding.example;
    let is_sent = failure.address.is_none()
        && failure
            .signal
            .as_deref()
            .is_some_and(|it| !["SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE"].contains(&it));
    !finding.seen_alone && (is_sent || matches!(failure.kind(), Kind::Exception | Kind::Exit))
}

enum Alone {
    Shown(Box<Plan>),
    Slow,
    /// It never showed alone, and copies of the target collide in this very way.
    Collides,
    Absent,
}

/// A few runs, then the quick test for a collision, and only then the wait for a rare failure.
fn alone(engine: &mut Engine, finding: &mut Finding, scene: &Scene) -> Result<Alone, Halt> {
    const WHY: &str = "repeat the failure with nothing else alive";
    let (plans, batch) = (finding.plans(), scene.batch(WHY, FIRST_RUNS).at_most(FIRST_RUNS));
    if let Some(found) = repeat(engine, finding, scene, plans.clone(), batch)? {
        return Ok(found);
    } else if let Some(found) = without_other_tests(engine, finding, scene)? {
        return Ok(found);
    } else if let Some(found) = through_windows(engine, finding, scene)? {
        return Ok(found);
    } else if !finding.seen_alone && overlap::shows_among_forks(engine, finding, scene)? {
        return Ok(Alone::Collides);
    }
    // At the rate that it has had so far, twice its usual wait brings it back six times in seven.
    let is_awaited = !finding.only_forks_show_it() && !finding.example.is_timeout();
    let wait = if is_awaited { 2 * scene.starts / finding.count.max(1) } else { 0 };
    let batch = scene.batch(WHY, wait.min(MOST_AWAITED).saturating_sub(FIRST_RUNS));
    Ok(repeat(engine, finding, scene, plans, batch)?.unwrap_or(Alone::Absent))
}

/// One test runs far quicker than its suite, so a rare failure of its own comes back sooner that way.
fn without_other_tests(
    engine: &mut Engine,
    finding: &mut Finding,
    scene: &Scene,
) -> Result<Option<Alone>, Halt> {
    let Some(test) = finding.example.test else { return Ok(None) };
    let plans = finding.plans().iter().map(|plan| plan.for_test_alone(test)).collect();
    repeat(engine, finding, scene, plans, scene.batch("repeat the failure with no other test", 1))
}

/// A race that pauses have shown once may be rare under those, and certain under a schedule that is aimed at its crash.
fn through_windows(engine: &mut Engine, finding: &mut Finding, scene: &Scene) -> Result<Option<Alone>, Halt> {
    const RUNS: u64 = 32;
    let windows = Windows::of(&finding.example, engine);
    if windows.is_empty() {
        return Ok(None);
    }
    let mut rng = engine.new_rng();
    // The window may as well be in the other thread, and then a search among the thread calls may open it.
    let aimed = |(number, plan): (usize, Plan)| {
        let held = windows.draw(number / 2, &mut rng)?;
        let schedule = if number % 2 == 0 { held } else { Schedule::among_calls(&mut rng) };
        Some(Plan { timing: Timing::of(schedule), ..plan })
    };
    let plans: Vec<_> =
        finding.plans().into_iter().cycle().take(RUNS as usize).enumerate().filter_map(aimed).collect();
    let batch = scene.batch("aim schedules at the crash, with nothing else alive", RUNS / 2);
    repeat(engine, finding, scene, plans, batch.at_most(RUNS))
}

fn repeat(
    engine: &mut Engine,
    finding: &mut Finding,
    scene: &Scene,
    plans: Vec<Plan>,
    batch: Batch,
) -> Result<Option<Alone>, Halt> {
    // More time makes up for a plan that slows the target down, and one that only sleeps has not been slowed.
    let batch = if finding.example.is_idle_timeout() { batch.allowing(Allowance::Usual) } else { batch };
    let (rerun, timeouts) = (scene.reruns(finding, plans), *engine.timeouts());
    let may_be_slow = finding.example.is_timeout() && (finding.as_written == 0 || timeouts.fixed.is_none());
    let is_slow = |took: Duration| may_be_slow && timeouts.limit().is_some_and(|limit| took > limit / 2);
    engine.find(
        batch,
        |number, _| rerun(number),
        |trial| {
            if let Some(failure) = trial.failure_like(finding.signature()) {
                finding.improve(failure);
                finding.add_witness(Witness::fresh(trial.request.plan.clone(), failure));
                return Some(Alone::Shown(trial.request.plan.into()));
            }
            is_slow(trial.outcome.elapsed).then_some(Alone::Slow)
        },
    )
}

/// A plan under which it has shown after all, or else its status.
fn judge_absent(
    engine: &mut Engine,
    finding: &mut Finding,
    scene: &Scene,
) -> Result<Result<Plan, Status>, Halt> {
    Ok(match overlap::judge(engine, finding, scene)? {
        overlap::Judgement::Artefact => Err(Status::Dismissed(Artefact::Overlap)),
        overlap::Judgement::ShownUnderLoad => Ok(finding.witnesses[0].plan.clone()),
        _ if allocator::is_suspect(finding) && allocator::is_to_blame(engine, finding, scene)? => {
            Err(Status::Dismissed(Artefact::Allocator))
        }
        overlap::Judgement::Unknown => Err(Status::Unconfirmed),
    })
}

fn judge_shown(
    engine: &mut Engine,
    finding: &mut Finding,
    plan: &Plan,
    scene: &Scene,
) -> Result<Status, Halt> {
    // Where one test lacks a package, the others can still run.
    if finding.as_written > 0 && !scene.has_passed && finding.example.test.is_none() {
        require_runnable(&finding.example, &engine.variant_of(scene.base).target)?;
    }
    Ok(if allocator::is_to_blame(engine, finding, scene)? {
        Status::Dismissed(Artefact::Allocator)
    } else if settings::are_to_blame(engine, finding, plan, scene)?
        || instruments::are_to_blame(engine, finding, plan, scene)?
    {
        Status::Dismissed(Artefact::Instrument)
    } else if order::is_to_blame(engine, finding, plan, scene)? {
        Status::Dismissed(Artefact::Dependency)
    } else {
        Status::Confirmed
    })
}

/// An error if the failure says that a package, a library or a command is missing.
pub fn require_runnable(failure: &Failure, target: &Target) -> Result<(), Halt> {
    let words =
        failure.last_words.as_deref().filter(|_| matches!(failure.kind(), Kind::Exception | Kind::Exit));
    let is_missing = |words: &&str| {
        failure.title == "ModuleNotFoundError"
            || words.contains(": No module named ")
            || words.contains("cannot open shared object file")
            || failure.title == "exit status 127"
                && words.contains("not found")
                && !crate::triage::is_clash(words)
    };
    let Some(words) = words.filter(is_missing) else { return Ok(()) };
    let advice = "Install what is missing there, or choose another interpreter with --python.";
    Err(Halt::CannotRun(match target.as_script() {
        Some(script) => {
            format!("{} cannot run in {}: {words}\n{advice}", script.path, script.python.display())
        }
        None => format!("the target cannot run: {words}"),
    }))
}
