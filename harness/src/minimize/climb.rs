//! Raises the rate: looks for a plan that fails every time.
//!
//! A challenger first has to fail a few times in a row, which rejects most at their first run. It is
//! then measured anew, since the runs that picked it flatter it.

use super::candidate::Candidate;
use super::minimizer::Minimizer;
use super::select::{Test, select};
use crate::engine::{Batch, Engine, Halt, Outcomes, Purpose};
use crate::plan::{Domain, Factor, Plan, Rng};
use crate::stats::Tally;
use rand::RngExt;
use std::collections::VecDeque;
use std::time::Duration;

/// The climb ends when this many runs in a row have brought nothing, and they have taken this long. For
/// a race there are far more plans worth trying. Tuned on the specimens.
const PATIENCE: (u64, Duration) = (16, Duration::from_millis(200));
const PATIENCE_FOR_A_RACE: (u64, Duration) = (60, Duration::from_millis(2000));
/// However quick they are.
const MOST_RUNS: u64 = 1000;
/// A failure that no known plan brings back is waited for this long.
const FOOTHOLD_TIME: Duration = Duration::from_secs(10);

impl Minimizer {
    /// Starts from plans that have failed, the simplest first. It may stop at the rate `goal`. Returns
    /// whether the failure came back at all.
    pub(super) fn climb(&mut self, engine: &mut Engine, known: &[Plan], goal: f64) -> Result<bool, Halt> {
        // Pauses cost the most to shrink, so where nothing points at threads the plan is first tried without.
        let is_paused =
            |plan: &&Plan| plan.has(Factor::Timing) && plan.factors().len() > 1 && !self.is_racy(engine);
        let unpaused = known.first().filter(is_paused).map(|plan| plan.without(Factor::Timing));
        let mut queue: VecDeque<_> = unpaused.into_iter().chain(known.iter().cloned()).collect();
        while !self.has_reached(goal) && self.challenge(engine, &mut queue, |_, _| None)?.is_some() {}
        if self.best.rate.failures == 0 && !self.find_foothold(engine, known, &mut queue)? {
            return Ok(false);
        }
        if !self.best.is_certain() && !self.has_explored {
            self.pin_chance(engine, &mut queue)?;
        }
        if !self.has_reached(goal) && engine.domain().factors().next().is_some() {
            // A survey of a slow script costs as much as ten runs, and mostly steps through the interpreter.
            let is_dear = engine.domain().has_agent() && engine.starts_in(Duration::from_secs(1)) < 20;
            if is_dear { engine.ensure_scouted() } else { engine.ensure_surveyed() }?;
            let before = self.best.candidate.clone();
            self.explore(engine, known, queue, goal)?;
            self.has_explored = !self.has_reached(goal);
            let is_quick = engine.starts_in(Duration::from_secs(1)) > 50;
            if self.has_explored && (self.best.candidate != before || self.best.rate.failures < 3 || is_quick)
            {
                self.measure_rate(engine)?;
            }
        }
        Ok(true)
    }

    /// Listed pauses can be shrunk and named, so scattered ones are never the goal.
    fn has_reached(&self, goal: f64) -> bool {
        self.best.rate.failures > 0 && self.best.rate.rate() >= goal && !self.plan().timing.is_scattered()
    }

    /// The likely answer for a failure that comes and goes without threads is that addresses or the hash seed
    /// decide it. Then the first setting of those that fails once fails every time.
    fn pin_chance(&mut self, engine: &mut Engine, queue: &mut VecDeque<Plan>) -> Result<(), Halt> {
        let best = self.best.candidate.clone();
        let factors: Vec<_> =
            engine.domain().factors().filter(|it| it.definition().is_chance_when_off()).collect();
        if factors.iter().all(|&factor| best.plan.has(factor))
            || self.is_racy(engine)
                && (best.plan.has(Factor::Timing)
                    || self.best.example.involves_threads()
                    || self.best.rate.rate() > 0.8)
        {
            return Ok(());
        }
        let batch = Batch::new(Purpose::Minimize, "fix what is left to chance")
            .at_most((4.0 / self.best.rate.rate().max(0.01)) as u64);
        let found = engine.find(
            batch,
            |_, engine| {
                best.changed(|plan| {
                    factors
                        .iter()
                        .for_each(|it| it.definition().sample(plan, &engine.domain(), &mut self.rng))
                })
                .request()
            },
            |trial| {
                trial
                    .failure()
                    .filter(|it| self.bug.is_shown_by(&best, it))
                    .map(|_| best.with(trial.request.plan.clone()))
            },
        )?;
        let Some(pinned) = found else { return Ok(()) };
        let batch = Batch::new(Purpose::Minimize, "see whether that fails every time").at_most(3);
        let seen = engine.sample(batch, &pinned.request(), |seen| self.tally(&pinned, seen).passes() > 0)?;
        if self.tally(&pinned, &seen).passes() == 0 {
            self.weigh(engine, pinned, queue)?;
        }
        Ok(())
    }

    fn explore(
        &mut self,
        engine: &mut Engine,
        known: &[Plan],
        mut queue: VecDeque<Plan>,
        goal: f64,
    ) -> Result<(), Halt> {
        let (least, time) = if self.is_racy(engine) { PATIENCE_FOR_A_RACE } else { PATIENCE };
        let (mut since, mut rng) = ((engine.launches(), engine.now()), engine.new_rng());
        while !self.has_reached(goal) {
            let best = self.best.candidate.clone();
            let leads = self.challenge(engine, &mut queue, |engine, domain| {
                let runs = engine.launches() - since.0;
                let has_patience = runs < least || runs < MOST_RUNS && engine.now() < since.1 + time;
                has_patience.then(|| challenger(&best, known, domain, &mut rng))
            })?;
            match leads {
                Some(true) => since = (engine.launches(), engine.now()),
                Some(false) => {}
                None => break,
            }
        }
        Ok(())
    }

    /// Tries the queue and then what `draw` gives, until one gets as far as being measured. Returns
    /// whether that was a clear gain, or nothing if none got so far.
    fn challenge(
        &mut self,
        engine: &mut Engine,
        queue: &mut VecDeque<Plan>,
        mut draw: impl FnMut(&Engine, &Domain) -> Option<Plan>,
    ) -> Result<Option<bool>, Halt> {
        let (best, rate) = (self.best.candidate.clone(), self.best.rate);
        // A plan that is no better than the best gets through one time in ten.
        let length = (0.1_f64.ln() / rate.rate().clamp(0.01, 0.9).ln()).ceil() as u64;
        let length = if best.plan.timing.is_scattered() { 1 } else { length.min(self.streak(engine)) };
        let is_heap_damage = self.best.example.is_heap_damage();
        let is_fit = |plan: &Plan, engine: &Engine| {
            // A replacement allocator could bring a failure of its own, and few machines have one.
            (plan.alloc.allocator.is_none() || is_heap_damage)
                && (rate.failures == 0 || *plan != best.plan)
                // Any other variant has its order written into it.
                && (best.variant == *engine.original() || !plan.order.is_reordered())
                && engine.domain_of(&best.variant).allows(plan)
        };
        let mut drawn = Vec::new();
        let selection = select(
            engine,
            "look for a plan that fails more often",
            (&self.bug, Test::Streak(length)),
            None,
            |engine| {
                let mut plans = std::iter::from_fn(|| {
                    queue.pop_front().or_else(|| draw(engine, &engine.domain_of(&best.variant)))
                });
                drawn.push(plans.find(|plan| is_fit(plan, engine))?);
                drawn.last().map(|plan| best.with(plan.clone()))
            },
        )?;
        let Some((place, candidate, _)) = selection.accepted else { return Ok(None) };
        let unjudged =
            drawn.into_iter().enumerate().filter(|(at, _)| *at != place && !selection.rejected.contains(at));
        unjudged.rev().for_each(|(_, plan)| queue.push_front(plan));
        self.weigh(engine, candidate, queue).map(Some)
    }

    /// Measures a challenger, and takes it if it leads. Returns whether that was a clear gain.
    fn weigh(
        &mut self,
        engine: &mut Engine,
        candidate: Candidate,
        queue: &mut VecDeque<Plan>,
    ) -> Result<bool, Halt> {
        let (was_scattered, timing) = (self.plan().timing.is_scattered(), &candidate.plan.timing);
        let handicap = match (was_scattered, timing.is_scattered()) {
            (true, false) => 0.7,
            (false, true) => 1.5,
            _ => 1.0,
        };
        let (bar, streak, mut outcomes) =
            (self.best.rate.rate() * handicap, self.streak_of(engine, &candidate), Outcomes::default());
        let is_known = |tally: Tally| {
            let is_hopeless =
                tally.passes() > 0 && (tally.failures + 2) as f64 / ((tally.trials + 2) as f64) < bar;
            // A scattered plan is only a step on the way to one that lists its pauses.
            let wanted = if timing.is_scattered() { 4 } else { streak };
            is_hopeless || tally.trials >= wanted && (tally.passes() == 0 || tally.failures >= 3)
        };
        let batch = Batch::new(Purpose::Minimize, "measure that plan").at_most(4 * streak.max(8));
        engine.sample_anew(batch, &candidate.request(), &mut outcomes, |seen| {
            is_known(self.tally(&candidate, seen))
        })?;
        let known = engine.ledger().outcomes(&candidate.request());
        if let Some(example) =
            known.example(|it| self.bug.is_shown_by(&candidate, it) && !it.fired.is_empty())
        {
            let listed = candidate.plan.changed(|plan| plan.timing = plan.timing.pinned(&example.fired));
            let longer = listed.changed(|plan| plan.timing.lengthen());
            let followers = [listed, longer].into_iter().rev().filter(|plan| *plan != candidate.plan);
            followers.for_each(|plan| queue.push_front(plan));
        }
        let tally = self.tally(&candidate, &outcomes);
        let is_clear = tally.passes() == 0 || handicap < 1.0 || is_real_gain(tally, self.best.rate);
        let leads = tally.rate() > bar;
        if leads {
            self.best.rate = tally;
            self.adopt(candidate, &outcomes);
        }
        Ok(leads && is_clear)
    }

    /// For a rare failure: runs the known plans, and others near them, until one fails.
    fn find_foothold(
        &mut self,
        engine: &mut Engine,
        known: &[Plan],
        queue: &mut VecDeque<Plan>,
    ) -> Result<bool, Halt> {
        let (best, mut trials) = (self.best.candidate.clone(), 0);
        let found = engine.find(
            Batch::new(Purpose::Minimize, "bring the failure back").patience(30, FOOTHOLD_TIME),
            |number, engine| {
                let plan = &known[number as usize / 2 % known.len()];
                let nudged = plan.nudged(&engine.domain_of(&best.variant), &mut self.rng);
                let is_fit = number % 2 == 1
                    && nudged.order == plan.order
                    && nudged.alloc.allocator == plan.alloc.allocator;
                best.with(if is_fit { nudged } else { plan.clone() }).request()
            },
            |trial| {
                trials += 1;
                trial.failure().filter(|failure| self.bug.is_shown_by(&best, failure))?;
                Some(best.with(trial.request.plan))
            },
        )?;
        let Some(candidate) = found else { return Ok(false) };
        self.best.rate = Tally { trials: trials.max(2), failures: 1 };
        self.adopt(candidate.clone(), &engine.ledger().outcomes(&candidate.request()));
        self.weigh(engine, candidate, queue).map(|_| true)
    }
}

/// Of the many plans that are tried, some lead by luck. Chasing those would never end.
pub fn is_real_gain(new: Tally, old: Tally) -> bool {
    new.chance_of_lead_over(old) < 0.1
}

/// Mostly near the best plan, sometimes near another that failed, and sometimes anywhere.
fn challenger(best: &Candidate, known: &[Plan], domain: &Domain, rng: &mut Rng) -> Plan {
    match rng.random_range(0..10) {
        0..2 => Plan::sample(domain, rng)
            .changed(|plan| (plan.order, plan.cut) = (best.plan.order.clone(), best.plan.cut.clone())),
        2 => known[rng.random_range(0..known.len())].nudged(domain, rng),
        _ => best.plan.nudged(domain, rng),
    }
}
