//! Shrinks a failure that may be a matter of chance: it raises the rate first, and then cuts.
//!
//! Each stage tries the likely answer before the general search, and stops when it has nothing left
//! to try. None is given a share of the time.

mod candidate;
mod climb;
mod conditions;
mod controls;
mod guesses;
mod imports;
mod lines;
mod listing;
mod minimizer;
mod needs;
mod origins;
mod rewrite;
mod rewriter;
mod schedule;
mod select;
mod stages;
mod steps;
mod suite;
mod trust;

pub use candidate::Candidate;
pub use imports::log_imports;
pub use lines::one_pause;
pub use listing::Listing;
pub use minimizer::{Best, Stage};
pub use needs::{Condition, Measurement, Need, measure};
pub use origins::Origins;

use crate::engine::{Batch, Engine, Halt, Purpose};
use crate::findings::Finding;
use crate::plan::{Factor, Plan};
use crate::stats::Tally;
use crate::triage::{Failure, Kind, Signature};
use candidate::Bug;
use itertools::Itertools;
use minimizer::Minimizer;
use stages::WORKABLE_RATE;
use std::time::Duration;

/// The order of so many tests is said by their names, and that of more by its seed.
const MAX_NAMED: usize = 4;

pub struct Minimized {
    pub best: Best,
    /// The last stage that still runs the user's own text, with steps left out and moved.
    pub unrewritten: Best,
    /// The order is written into a saved script, so it is tested here and not with the other factors.
    pub order: Option<Condition>,
    /// Whether the whole program has shown the failure with its statements where they were written.
    pub fails_in_written_order: bool,
    /// False if time ran out first.
    pub is_complete: bool,
}

impl Minimized {
    /// For a failure that did not come back: its first plan, uncut.
    pub fn as_found(engine: &Engine, finding: &Finding) -> Self {
        let candidate =
            Candidate::new(engine.original(), finding.plans().into_iter().next().unwrap_or_default());
        let best = Best::new(candidate, &finding.example, Tally::default());
        Self {
            unrewritten: best.clone(),
            best,
            order: None,
            fails_in_written_order: false,
            is_complete: false,
        }
    }
}

/// Nothing if the failure could not be brought back. When `limit` has passed, the best so far is
/// verified and returned. `rivals` are the program's other known failures.
pub fn minimize(
    engine: &mut Engine,
    finding: &Finding,
    rivals: &[Signature],
    limit: Duration,
) -> Result<Option<Minimized>, Halt> {
    let plans = finding.plans();
    let first = Candidate::new(engine.original(), plans.first().cloned().unwrap_or_default());
    let mut minimizer = Minimizer::new(engine, first.clone(), &finding.example, Tally::default());
    minimizer.bug = Bug::new(&finding.example, &first).among(rivals);
    let mut unrewritten = None;
    let search = |engine: &mut Engine| {
        // A run that was resumed or loaded has not seen the target's threads yet.
        if engine.launches() == 0 {
            engine.ensure_scouted()?;
        }
        let plans = minimizer.narrow(engine, plans)?;
        if minimizer.is_narrowed_fully(engine) {
            return Ok(true);
        }
        if plans.first().is_some_and(|plan| plan.factors() != [Factor::Order]) && !minimizer.best.is_certain()
        {
            minimizer.try_as_written(engine)?;
        }
        minimizer.try_schedules(engine, &plans)?;
        let goal = if minimizer.is_race(engine) { 1.0 } else { WORKABLE_RATE };
        if !minimizer.try_likely_plans(engine, &plans, goal)? {
            return Ok(false);
        }
        minimizer.isolate_cuts(engine)?;
        minimizer.drop_dear_factors(engine)?;
        minimizer.forking(engine, |this, engine| this.shrink(engine, &plans, &mut unrewritten)).map(|()| true)
    };
    let is_complete = match engine.within(limit, search)? {
        Some(false) => return Ok(None),
        Some(true) => true,
        None => {
            let verify =
                |engine: &mut Engine| minimizer.verify_cuts(engine).and(minimizer.verify_forks(engine));
            engine.within(Duration::MAX, verify).map(|_| false)?
        }
    };
    minimizer.drop_idle_python_settings(engine);
    let best = minimizer.best.clone();
    let unrewritten = unrewritten.filter(|_| best.candidate.is_rewritten()).unwrap_or_else(|| best.clone());
    let test_order = |engine: &mut Engine| {
        needs::need(engine, &unrewritten.candidate, minimizer.bug.signature(), Factor::Order)
    };
    // The order of tests is put to the test as their case is measured.
    let is_reordered = unrewritten.candidate.plan.has(Factor::Order) && engine.domain().suite.is_none();
    let order = if is_reordered { engine.within(Duration::MAX, test_order)? } else { None };
    let in_written_order = |engine: &mut Engine| minimizer.fails_in_written_order(engine, &unrewritten);
    let fails_in_written_order =
        finding.in_written_order > 0 || engine.within(Duration::MAX, in_written_order)? == Some(true);
    let order = describe_order(engine, &unrewritten.candidate, &best, order);
    Ok(Some(Minimized { best, unrewritten, order, fails_in_written_order, is_complete }))
}

/// It leaves out the imports that rewriting has dropped since.
fn describe_order(
    engine: &Engine,
    ordered: &Candidate,
    Best { candidate: last, example, .. }: &Best,
    need: Option<Need>,
) -> Option<Condition> {
    let (steps, text) = (&ordered.target().steps, Listing::new(last.target(), &last.plan).text());
    let is_gone = |&step: &usize| !text.contains(&ordered.plan.source(step, steps));
    let left =
        ordered.plan.changed(|plan| plan.cut.dropped.extend(ordered.sequence().into_iter().filter(is_gone)));
    let plan = [&left, &ordered.plan].into_iter().find(|plan| plan.has(Factor::Order))?;
    let mut phrases = Factor::Order.definition().describe(plan, &engine.domain());
    if let Some(suite) = engine
        .domain()
        .suite
        .filter(|_| plan.order.is_reordered() && (2..=MAX_NAMED).contains(&example.ran.len()))
    {
        phrases[0] = suite.names(&example.ran).iter().map(|name| format!("`{name}`")).join(" before ");
    }
    Some(Condition { factor: Factor::Order, phrases, evidence: need.filter(Need::is_shown) })
}

/// What became of a failure when its script was saved in another place.
pub enum Carried {
    /// It fails under this plan, which may have had to change.
    Fails(Box<Best>),
    /// The script fails in another way every time, as when it lacks a file.
    LacksSomething,
    Passes,
}

/// Checks that a saved script fails about as often as `best` did, since moving a script changes its heap
/// and more. If it does not, this looks for a plan under which it does. `has_copies` says that it runs beside
/// copies of some of the original's files.
pub fn carry_over(
    engine: &mut Engine,
    saved: Candidate,
    best: &Best,
    has_copies: bool,
) -> Result<Carried, Halt> {
    // A script that lists a folder finds only the files that the failing run came to open. It may then fail with no
    // conditions, where the one that it was written from passes.
    if has_copies
        && best.candidate.plan.has_settings()
        && controls::broken(engine, &[Plan::default()], &saved, &best.candidate)?.is_some()
    {
        return Ok(Carried::LacksSomething);
    }
    let mut minimizer = Minimizer::new(engine, saved.clone(), &best.example, best.rate);
    minimizer.bug = Bug::new(&best.example, &best.candidate);
    let glance = Batch::new(Purpose::Minimize, "try the saved files").at_most(2);
    let glance = minimizer.tally(&saved, &engine.sample(glance, &saved.request(), |_| false)?);
    let keeps_rate = glance.passes() == 0 && glance.failures > 0 || minimizer.keeps_rate(engine, &saved)?;
    let seen = engine.ledger().outcomes(&saved.request());
    if keeps_rate {
        minimizer.adopt(saved, &seen);
        return Ok(Carried::Fails(minimizer.best.into()));
    }
    let is_other =
        |failure: &Failure| failure.kind() != Kind::Crash && !minimizer.bug.is_shown_by(&saved, failure);
    if seen.tally(is_other).passes() == 0 {
        return Ok(Carried::LacksSomething);
    }
    minimizer.best.rate = Tally::default();
    if !minimizer.climb(engine, &[saved.plan], 1.0)? {
        return Ok(Carried::Passes);
    }
    minimizer.drop_factors(engine)?;
    minimizer.simplify(engine)?;
    minimizer.harden_pauses(engine)?;
    minimizer.polish(engine).map(|()| Carried::Fails(minimizer.best.into()))
}

/// For a finding that was too rare to confirm: a plan that shows it more often, if there is one.
pub fn sharpen(engine: &mut Engine, finding: &Finding) -> Result<Option<Plan>, Halt> {
    let mut minimizer = Minimizer::new(
        engine,
        Candidate::new(engine.original(), Plan::default()),
        &finding.example,
        Tally::default(),
    );
    Ok(minimizer.climb(engine, &finding.plans(), WORKABLE_RATE)?.then(|| minimizer.plan().clone()))
}
