//! Looks for a schedule under which a race fails, and leaves it the fewest switches.
//!
//! A schedule fails every time or never, so one run is enough to judge each while it is being shrunk.

use super::candidate::Candidate;
use super::minimizer::Minimizer;
use super::select::{Test, select};
use crate::engine::{Batch, Engine, Halt, Purpose};
use crate::findings::{Windows, may_be_scheduled};
use crate::plan::timing::{Schedule, Timing};
use crate::plan::{Factor, Plan};
use crate::triage::Failure;
use itertools::Itertools;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

/// A search gets this many runs, and more while they have taken less than this time. Tuned on the specimens.
const PATIENCE: (u64, Duration) = (20, Duration::from_millis(1500));
/// Once it has a schedule, it looks this much longer for a shorter one, which is quicker than shrinking.
const SECOND_WIND: (u64, Duration) = (0, Duration::from_millis(150));
/// One in so many of a search's runs is aimed at the place of a crash.
const AIMED_EVERY: u64 = 3;
/// A few pauses give only so many different gates.
const AIMED_RUNS: usize = 24;
/// Most races need one switch or two.
const FEW_SWITCHES: usize = 2;
/// A failure that so many schedules have shown only by luck does not depend on the schedule.
const ATTEMPTS: usize = 3;

fn switches(candidate: &Candidate) -> usize {
    candidate.plan.timing.switches().len()
}

/// The same candidate, with exactly the switches that led to this failure.
fn pinned(candidate: &Candidate, failure: &Failure) -> Option<Candidate> {
    let timing = candidate.plan.timing.pinned(&[], failure.switches.as_deref())?;
    Some(candidate.changed(|plan| plan.timing = timing))
}

impl Minimizer {
    /// `known` are plans that have failed.
    pub(super) fn try_schedules(&mut self, engine: &mut Engine, known: &[Plan]) -> Result<(), Halt> {
        let has_timing = known.iter().any(|plan| plan.has(Factor::Timing));
        let may_be_race = self.is_racy(engine) || has_timing && engine.domain().concurrent;
        let is_wanted =
            may_be_race && !self.best.is_certain() && may_be_scheduled(&self.best.example, engine);
        if !is_wanted || std::mem::replace(&mut self.has_sought_schedule, true) {
            return Ok(());
        }
        // Tests that have been dropped stay so.
        let best = Some(self.plan().clone()).filter(|_| self.best.rate.failures > 0);
        let has_same_tests = |plan: &&Plan| best.as_ref().is_none_or(|best| best.cut == plan.cut);
        let known = &best.iter().chain(known.iter().filter(has_same_tests)).cloned().collect_vec();
        // Even a schedule that needs no access has its story told by them.
        self.survey(engine)?;
        let is_listed = |plan: &&Plan| plan.timing.schedule.is_some() && !plan.timing.is_scattered();
        let mut found = known.iter().filter(is_listed).map(|plan| self.best.candidate.with(plan.clone()));
        let mut found = found.by_ref().min_by_key(switches);
        for _ in 0..ATTEMPTS {
            let Some(candidate) = self.search_schedules(engine, known, found.take())? else { break };
            let candidate = self.cut_switches(engine, candidate)?;
            self.weigh(engine, candidate, &mut VecDeque::new())?;
            if self.best.is_certain() {
                break;
            }
        }
        Ok(())
    }

    /// The pauses that are left tell where the window is, which a blind search may never find among a library's
    /// accesses. A schedule with a switch there replays better, and has a story.
    pub(super) fn replace_pauses(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let best = self.best.candidate.clone();
        let draws = std::iter::from_fn(|| Schedule::in_place_of(&best.plan.timing.delays, &mut self.rng));
        let schedules = draws.take(AIMED_RUNS).collect_vec();
        if schedules.is_empty() || !may_be_scheduled(&self.best.example, engine) {
            return Ok(());
        }
        let batch = Batch::new(Purpose::Minimize, "look for a schedule in place of the pauses");
        let found = engine.find(
            batch.at_most(AIMED_RUNS as u64).patience(AIMED_RUNS as u64 / 3, PATIENCE.1),
            |number, _| {
                let timing = Timing::of(schedules[number as usize % AIMED_RUNS].clone());
                best.changed(|plan| plan.timing = timing).request()
            },
            |trial| {
                let tried = best.with(trial.request.plan.clone());
                pinned(&tried, trial.failures().find(|it| self.bug.is_shown_by(&tried, it))?)
            },
        )?;
        let Some(found) = found else { return Ok(()) };
        let candidate = self.cut_switches(engine, found)?;
        self.take_if_certain(engine, "see whether that schedule fails every time", vec![candidate])?;
        self.survey(engine)
    }

    /// Takes the first of `candidates` that fails every time, even if the best seems to do so too. Returns whether any did.
    pub(super) fn take_if_certain(
        &mut self,
        engine: &mut Engine,
        why: &'static str,
        candidates: Vec<Candidate>,
    ) -> Result<bool, Halt> {
        let (test, mut candidates) = (Test::Streak(self.streak(engine)), candidates.into_iter());
        let selection = select(engine, why, (&self.bug, test), |_| candidates.next())?;
        let Some((_, candidate, outcomes)) = selection.accepted else { return Ok(false) };
        self.best.rate = self.tally(&candidate, &outcomes);
        self.adopt(candidate, &outcomes);
        Ok(true)
    }

    /// The shortest of `best` and the schedules that the search finds.
    fn search_schedules(
        &mut self,
        engine: &mut Engine,
        known: &[Plan],
        mut best: Option<Candidate>,
    ) -> Result<Option<Candidate>, Halt> {
        let Some(first) = known.first().map(|plan| plan.without(Factor::Timing)) else { return Ok(best) };
        // A race may do visible harm only with another factor, such as a heap that spoils freed blocks.
        let bases = [first.with_only(Factor::Order), first].into_iter().dedup().collect_vec();
        let base = self.best.candidate.clone();
        let (windows, can_search) =
            (Windows::of(&self.best.example, engine), Schedule::is_possible(&engine.domain()));
        for (least, time) in [PATIENCE, SECOND_WIND].into_iter().skip(best.is_some().into()) {
            let is_first = best.is_none();
            let is_short = best.as_ref().is_some_and(|best| switches(best) <= FEW_SWITCHES);
            if is_short || is_first && least == 0 || !can_search && windows.is_empty() {
                break;
            }
            engine.series(
                Batch::new(Purpose::Minimize, "look for a schedule that fails").patience(least, time),
                |number, engine| {
                    let plan = &bases[number as usize % bases.len()];
                    let (rng, every) = (&mut self.rng, if can_search { AIMED_EVERY } else { 1 });
                    let aimed =
                        (number % every == 0).then(|| windows.draw((number / every) as usize, rng)).flatten();
                    let schedule =
                        aimed.unwrap_or_else(|| Schedule::sample(&plan.cut.tests, &engine.domain(), rng));
                    base.with(plan.changed(|plan| plan.timing = Timing::of(schedule))).request()
                },
                |_, trial| {
                    let tried = base.with(trial.request.plan.clone());
                    let failure = trial.failures().find(|it| self.bug.is_shown_by(&tried, it));
                    best = best
                        .take()
                        .into_iter()
                        .chain(failure.and_then(|it| pinned(&tried, it)))
                        .min_by_key(switches);
                    let is_done =
                        best.as_ref().is_some_and(|best| is_first || switches(best) <= FEW_SWITCHES);
                    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            )?;
        }
        Ok(best)
    }

    fn cut_switches(&mut self, engine: &mut Engine, mut best: Candidate) -> Result<Candidate, Halt> {
        loop {
            let mut simpler = Factor::Timing.definition().simpler(&best.plan).into_iter().unique();
            let draw = |_: &Engine| simpler.next().map(|plan| best.with(plan));
            let selection = select(engine, "drop switches", (&self.bug, Test::Streak(1)), draw)?;
            let Some((_, cut, outcomes)) = selection.accepted else { return Ok(best) };
            // Some of the switches that are left may no longer be reached.
            let failure = outcomes.example(|it| self.bug.is_shown_by(&cut, it));
            best = failure.and_then(|it| pinned(&cut, it)).unwrap_or(cut);
        }
    }
}
