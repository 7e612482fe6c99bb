//! Raises the rate: looks for a plan that fails every time.
//!
//! A challenger first has to fail a few times in a row, which rejects most at their first run. It is
//! then measured anew, since the runs that picked it flatter it.

use super::candidate::Candidate;
use super::guesses;
use super::minimizer::{Best, Minimizer};
use super::select::{Test, select};
use crate::engine::{Batch, Engine, Halt, Outcomes, Purpose};
use crate::exec::Use;
use crate::plan::{Domain, Factor, Plan, Rng};
use crate::stats::Tally;
use crate::triage::Kind;
use rand::RngExt;
use rand::seq::IteratorRandom;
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

/// As many as a hunt makes at least, unless they take longer than this.
const AS_WRITTEN_RUNS: u64 = 10;
const AS_WRITTEN_TIME: Duration = Duration::from_secs(5);

/// Whether a hundred more runs would be a noticeable part of the time to the answer.
pub fn is_slow(engine: &Engine) -> bool {
    engine.starts_in(Duration::from_secs(1)) < 50
}

impl Minimizer {
    /// Starts from plans that have failed, the simplest first. It may stop at the rate `goal`. Returns
    /// whether the failure came back at all.
    pub(super) fn climb(&mut self, engine: &mut Engine, known: &[Plan], goal: f64) -> Result<bool, Halt> {
        let is_back = self.try_likely_plans(engine, known, goal)?;
        if is_back {
            self.search(engine, known, goal)?;
        }
        Ok(is_back)
    }

    /// A failure that comes as written needs no factor, and any plan may show it by luck. These runs cost
    /// nothing, since the as-written rate needs them anyway.
    pub(super) fn try_as_written(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let alone = self.plan().cut.tests.first().filter(|_| self.plan().cut.tests.len() == 1);
        let written =
            self.best.candidate.with(alone.map(|&it| Plan::default().for_test_alone(it)).unwrap_or_default());
        let batch = Batch::new(Purpose::Minimize, "see how often it fails as written");
        let batch = batch.at_most(AS_WRITTEN_RUNS).patience(2, AS_WRITTEN_TIME);
        let outcomes = engine.sample(batch, &written.request(), |_| false)?;
        let rate = self.tally(&written, &outcomes);
        if rate.failures > 0 {
            self.best.rate = rate;
            self.adopt(written, &outcomes);
            self.find_stack(engine)?;
        }
        Ok(())
    }

    /// A run as written can miss a crash in a short-lived thread, and its stack is what tells where to pause.
    fn find_stack(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        const RUNS: u64 = 6;
        let (best, mut outcomes) = (self.best.candidate.clone(), Outcomes::default());
        if self.best.example.kind() == Kind::Crash
            && self.bug.signature().lacks_stack()
            && engine.domain().can.trace
        {
            let mut traced = best.request();
            traced.instruments.tracer = Use::Always;
            let batch = Batch::new(Purpose::Minimize, "trace every thread, for a stack").at_most(RUNS);
            engine.sample_anew(batch, &traced, &mut outcomes, |seen| self.tally(&best, seen).failures > 0)?;
            self.adopt(best, &outcomes);
        }
        Ok(())
    }

    /// The first half of a climb. Returns whether the failure came back at all.
    pub(super) fn try_likely_plans(
        &mut self,
        engine: &mut Engine,
        known: &[Plan],
        goal: f64,
    ) -> Result<bool, Halt> {
        let is_hung = self.best.example.kind() == Kind::Hang && self.is_race(engine);
        if (is_hung || self.best.example.busy_resource().is_some()) && !self.has_reached(goal) {
            // The guesses for these are at calls, which scouting finds.
            engine.ensure_scouted()?;
        }
        let mut queue = VecDeque::from(self.likely_plans(engine, known));
        loop {
            while !self.has_reached(goal) && self.challenge(engine, &mut queue, |_, _| None)?.is_some() {}
            if self.best.rate.failures > 0 {
                break;
            } else if !self.find_foothold(engine, known, &mut queue)? {
                return Ok(false);
            }
        }
        if !self.best.is_certain() && !self.has_explored {
            self.pin_chance(engine, &mut queue)?;
        }
        Ok(true)
    }

    /// The second half: tries plans at random, until it has reached the goal or its patience ends.
    pub(super) fn search(&mut self, engine: &mut Engine, known: &[Plan], goal: f64) -> Result<(), Halt> {
        if self.has_reached(goal) || engine.domain().factors().next().is_none() {
            return Ok(());
        }
        self.try_schedules(engine, known)?;
        self.try_one_pause(engine)?;
        self.survey(engine)?;
        self.explore(engine, known, goal)?;
        self.has_explored = !self.has_reached(goal);
        if self.has_explored && (self.best.rate.failures < 3 || !is_slow(engine)) {
            self.measure_rate(engine)?;
        }
        Ok(())
    }

    /// Finds the sites at which the best candidate's threads can be held.
    pub(super) fn survey(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        // A survey of a slow script costs as much as ten runs, and mostly steps through the interpreter.
        let is_dear = engine.domain().has_agent() && is_slow(engine);
        let cut = self.plan().cut.clone();
        match cut.has_all_tests() {
            _ if is_dear => engine.ensure_scouted(),
            true => engine.ensure_surveyed(),
            false if self.surveyed.replace(cut.clone()) == Some(cut) => Ok(()),
            false => engine.survey(&self.best.candidate.with(self.plan().with_only(Factor::Order)).request()),
        }
    }

    /// Listed pauses can be shrunk and named, so scattered ones are never the goal.
    fn has_reached(&self, goal: f64) -> bool {
        self.best.rate.failures > 0 && self.best.rate.rate() >= goal && !self.plan().is_scattered()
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
            .at_most((8.0 / self.best.rate.rate().max(0.01)) as u64);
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
                    .failures()
                    .find(|it| self.bug.is_shown_by(&best, it))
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

    fn explore(&mut self, engine: &mut Engine, known: &[Plan], goal: f64) -> Result<(), Halt> {
        let (least, time) = if self.is_racy(engine) { PATIENCE_FOR_A_RACE } else { PATIENCE };
        // A race that only pauses bring, and seldom, has the most to gain.
        let has_far_to_go = |this: &Self, engine: &Engine| {
            this.is_race(engine) && this.best.rate.rate() < 0.5 && !this.fails_as_written(engine)
        };
        let (mut since, mut rng) = ((engine.launches(), engine.now()), engine.new_rng());
        let mut queue = VecDeque::new();
        while !self.has_reached(goal) {
            let (best, is_race) = (self.best.clone(), self.is_race(engine));
            let time = if has_far_to_go(self, engine) { 3 * time } else { time };
            let leads = self.challenge(engine, &mut queue, |engine, domain| {
                let runs = engine.launches() - since.0;
                let has_patience = runs < least || runs < MOST_RUNS && engine.now() < since.1 + time;
                has_patience.then(|| match is_race {
                    true => retimed(&best, domain, &mut rng),
                    false => challenger(&best, known, domain, &mut rng),
                })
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
        let length = if best.plan.is_scattered() { 1 } else { length.min(self.streak(engine)) };
        let is_heap_damage = self.best.example.is_heap_damage();
        let is_fit = |plan: &Plan, engine: &Engine| {
            // A replacement allocator could bring a failure of its own, and few machines have one.
            (plan.alloc.allocator.is_none() || is_heap_damage)
                && (rate.failures == 0 || *plan != best.plan)
                // Any other variant has its order written into it.
                && (best.variant == *engine.original() || !plan.order.is_reordered())
                && engine.domain_of(&best.variant).allows(plan)
                // Tests that have been dropped stay so.
                && (rate.failures == 0 || best.plan.cut.tests.is_empty() || plan.cut.tests == best.plan.cut.tests)
        };
        let mut drawn = Vec::new();
        let selection = select(
            engine,
            "look for a plan that fails more often",
            (&self.bug, Test::Streak(length)),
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
    pub(super) fn weigh(
        &mut self,
        engine: &mut Engine,
        candidate: Candidate,
        queue: &mut VecDeque<Plan>,
    ) -> Result<bool, Halt> {
        let (was_scattered, is_scattered) = (self.plan().is_scattered(), candidate.plan.is_scattered());
        let handicap = match (was_scattered, is_scattered) {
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
            let wanted = if is_scattered { 4 } else { streak };
            is_hopeless || tally.trials >= wanted && (tally.passes() == 0 || tally.failures >= 3)
        };
        let batch = Batch::new(Purpose::Minimize, "measure that plan").fresh().at_most(4 * streak.max(8));
        engine.sample_anew(batch, &candidate.request(), &mut outcomes, |seen| {
            is_known(self.tally(&candidate, seen))
        })?;
        let known = engine.ledger().outcomes(&candidate.request());
        let mut shown = known.failures().filter(|it| self.bug.is_shown_by(&candidate, it));
        if let Some(listed) =
            shown.find_map(|it| candidate.plan.pinned(&it.fired, it.switches.as_deref(), &it.collections))
        {
            let longer = listed.changed(|plan| plan.timing.lengthen());
            let followers = [listed, longer].into_iter().rev().filter(|plan| *plan != candidate.plan);
            followers.for_each(|plan| queue.push_front(plan));
        }
        let tally = self.tally(&candidate, &outcomes);
        let is_clear = tally.passes() == 0 || handicap < 1.0 || is_real_gain(tally, self.best.rate);
        // Against a failure that needs no factor, a lead that may be luck is not worth having one.
        let needs_none = self.best.rate.failures > 1 && self.plan().factors().is_empty();
        let has_paused = known.example(|it| !it.fired.is_empty()).is_some();
        let is_idle = !candidate.plan.timing.delays.is_empty() && !has_paused;
        let leads = tally.rate() > bar && (is_clear || !needs_none) && !is_idle;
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
                trial.failures().find(|failure| self.bug.is_shown_by(&best, failure))?;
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

/// For a race: other pauses, and now and then another setting of a factor that it already has.
fn retimed(best: &Best, domain: &Domain, rng: &mut Rng) -> Plan {
    let (plan, onset) = (&best.candidate.plan, guesses::onset(best, domain));
    let other = plan.factors().into_iter().filter(|&it| it != Factor::Order).choose(rng);
    plan.changed(|plan| {
        match rng.random_range(0..10) {
            0..2 => Factor::Timing.definition().sample(plan, domain, rng),
            2..4 => other.unwrap_or(Factor::Timing).definition().nudge(plan, domain, rng),
            _ => Factor::Timing.definition().nudge(plan, domain, rng),
        }
        plan.onset = onset;
    })
}

/// Mostly near the best plan, sometimes near another that failed, and sometimes anywhere.
fn challenger(best: &Best, known: &[Plan], domain: &Domain, rng: &mut Rng) -> Plan {
    let plan = &best.candidate.plan;
    match rng.random_range(0..10) {
        0..2 => Plan::sample(domain, rng)
            .changed(|it| (it.order, it.cut) = (plan.order.clone(), plan.cut.clone())),
        2 => known[rng.random_range(0..known.len())].nudged(domain, rng),
        _ => plan.nudged(domain, rng).changed(|it| it.onset = guesses::onset(best, domain)),
    }
}
