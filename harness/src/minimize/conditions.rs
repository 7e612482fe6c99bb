//! Leaves the fewest conditions: factors, and then the parts of each.

use super::guesses;
use super::minimizer::{Change, Minimizer};
use crate::engine::{Engine, Halt};
use crate::plan::site::{Call, Point};
use crate::plan::timing::Delay;
use crate::plan::{Family, Plan};

/// A creator that waits this long has seen its new thread get going, even on a busy machine.
const HEAD_START_MICROS: u32 = 5000;

impl Minimizer {
    /// The likely answer is that one factor is enough, so each is tried alone before any is dropped.
    pub(super) fn drop_factors(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let plan = self.plan().clone();
        let mut factors = plan.factors();
        // Addresses and seeds come last, since they tell a reader the least about the bug.
        factors.sort_by_key(|factor| factor.definition().is_chance_when_off());
        let alone = factors.iter().map(|&factor| plan.with_only(factor));
        let plans: Vec<_> =
            [plan.unvaried()].into_iter().chain(alone).filter(|it| self.is_fit(engine, it)).collect();
        let candidates = plans.into_iter().map(|plan| self.best.candidate.with(plan)).collect();
        if !self.try_first(engine, ("try each factor alone", Change::Conditions), candidates)?
            && factors.len() > 2
        {
            self.try_each(
                engine,
                ("drop a factor", Change::Conditions),
                factors.into_iter().rev(),
                |best, &factor| {
                    Some(best.candidate.with(best.candidate.plan.without(factor)))
                        .filter(|it| !it.plan.factors().is_empty())
                },
            )?;
        }
        Ok(())
    }

    /// A program that has passed as written cannot fail every time with no factor on. If a cut of it does,
    /// the cut has a bug of its own.
    fn is_fit(&self, engine: &Engine, plan: &Plan) -> bool {
        let has_passed = engine.ledger().outcomes(&Default::default()).any().passes() > 0;
        let is_too_good =
            plan.factors().is_empty() && has_passed && self.best.is_certain() && plan.cut.has_all_tests();
        engine.domain_of(&self.best.candidate.variant).allows(plan) && !is_too_good
    }

    /// Lets pauses and the watched heap begin after the imports, which makes each later trial quicker.
    pub(super) fn delay_onset(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let (best, domain) = (&self.best.candidate, engine.domain());
        let sequence = best.sequence();
        let (after, before) =
            (domain.after_imports(&sequence), best.plan.steps_before_onset(domain.steps.len()));
        if domain.has_agent() && before.unwrap_or(0) < after {
            let later = best.changed(|plan| plan.onset = sequence.get(after).copied());
            self.try_first(engine, ("begin after the imports", Change::Conditions), vec![later])?;
        }
        Ok(())
    }

    pub(super) fn simplify(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        for factor in self.plan().factors() {
            loop {
                let simpler = factor.definition().simpler(self.plan()).into_iter();
                let simpler = simpler
                    .filter(|plan| self.is_fit(engine, plan))
                    .map(|plan| self.best.candidate.with(plan));
                if !self.try_first(engine, ("ask less of a factor", Change::Conditions), simpler.collect())? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// A pause keeps its line from being cut. So it moves on to a line that has to stay anyway, if the
    /// failure's stack has one just ahead.
    pub(super) fn move_pauses_to_failure(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        /// About the length of a short function.
        const REACH: u64 = 8;
        let pauses = 0..self.plan().timing.delays.len();
        self.try_each(
            engine,
            ("move a pause to the failing line", Change::Conditions),
            pauses,
            |best, &at| {
                let site = &best.candidate.plan.timing.delays[at].site;
                let ahead = best
                    .candidate
                    .local_lines(&best.example)
                    .filter(|(file, _)| site.point == Point::Line && *file == site.module);
                let line = ahead
                    .map(|(_, line)| u64::from(line))
                    .filter(|line| (site.offset..=site.offset + REACH).contains(line))
                    .min()?;
                Some(best.candidate.changed(|plan| plan.timing.delays[at].site.offset = line))
            },
        )
        .map(drop)
    }

    /// A command gets Python's settings in case it runs Python. Where the failure is a matter of chance, bad
    /// luck can keep them in the plan of one that does not.
    pub(super) fn drop_idle_python_settings(&mut self, engine: &Engine) {
        let libraries = engine.libraries(engine.original());
        let has_python = libraries.iter().any(|path| path.to_string_lossy().contains("python"));
        if engine.domain().family == Family::Command && !libraries.is_empty() && !has_python {
            let plain = self.best.candidate.changed(|plan| (plan.hash, plan.alloc.python) = (None, None));
            // A child that was never traced may be Python, and then the plain plan has been seen to pass.
            let seen = self.tally(&plain, &engine.ledger().starts(&plain.request()));
            if seen.failures > 0 || seen.trials == 0 || !self.best.is_certain() {
                self.best.candidate = plain;
            }
        }
    }

    /// A plan without an onset may need no agent, and so runs where stressrun is not installed.
    pub(super) fn drop_onset(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let earlier = self.best.candidate.changed(|plan| plan.onset = None);
        let needs = Plan { cut: Default::default(), ..earlier.plan.clone() }.needs();
        let is_gain = !needs.shim && !needs.agent && !needs.tracer;
        self.try_first(
            engine,
            ("begin at once", Change::Conditions),
            is_gain.then_some(earlier).into_iter().collect(),
        )
        .map(drop)
    }

    /// Returns whether they are longer now.
    pub(super) fn lengthen_pauses(&mut self, engine: &mut Engine) -> Result<bool, Halt> {
        let longer = self.best.candidate.changed(|plan| plan.timing.lengthen());
        self.try_first(engine, ("lengthen the pauses", Change::Conditions), vec![longer])
    }

    /// For a child that inherits a descriptor. Returns whether the plan now fixes the order of the threads, and always fails.
    fn stagger_spawns(&mut self, engine: &mut Engine) -> Result<bool, Halt> {
        let (best, timing) = (&self.best.candidate, &self.plan().timing);
        let close = timing.delays_at(Point::Before(Call::Close)).next();
        let Some(close) = close.filter(|_| timing.delays_at(Point::Child).next().is_some()) else {
            return Ok(false);
        };
        if timing.staggers_spawns() && self.best.is_certain() {
            return Ok(true);
        }
        let ways = guesses::staggered_spawns(&close.site, &engine.domain_of(&best.variant));
        let ways = ways.into_iter().map(|timing| best.changed(|plan| plan.timing = timing)).collect();
        self.take_if_certain(engine, "start the threads one after another", ways)
    }

    /// Pauses that only just do their work here would fall short on a busy machine. One CPU stands in
    /// for that: there a new thread waits until its creator sleeps.
    pub(super) fn harden_pauses(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        const WAYS: usize = 3;
        if self.stagger_spawns(engine)? || self.plan().timing.delays.is_empty() || !self.is_workable() {
            return Ok(());
        }
        self.lengthen_pauses(engine)?;
        let best = self.best.candidate.clone();
        let is_brief = |delay: &Delay| {
            delay.site.point == Point::After(Call::ThreadCreate) && delay.micros < HEAD_START_MICROS
        };
        if self.best.is_certain()
            && !best.plan.timing.delays.iter().any(is_brief)
            && self.keeps_rate(engine, &best.changed(|plan| plan.timing.one_cpu = true))?
        {
            return Ok(());
        }
        let domain = engine.domain_of(&best.variant);
        let ways = (0..WAYS).map(|_| {
            best.changed(|plan| plan.timing.give_head_start(HEAD_START_MICROS, &domain, &mut self.rng))
        });
        let ways = ways.collect();
        self.try_first(engine, ("give new threads a head start", Change::Conditions), ways).map(drop)
    }
}
