//! Shrinks a failure that is a matter of chance: raise its rate first, then cut.
//!
//! Each cut is a sequential test against the rate that the climb reached. That yardstick is never
//! lowered, so a run of cuts that each cost a little cannot wear the rate away.

mod avoid;
mod climb;
mod heap;
mod imports;
mod needs;
mod statements;

pub use avoid::Avoidance;
pub use needs::Need;

use super::{Batch, Finding, Halt, Lab, Purpose, Sample, Witness};
use crate::exec::Request;
use crate::plan::{Factor, Plan};
use crate::stats::{Decision, SequentialTest, Tally};
use crate::triage::{Failure, Kind, Signature};
use std::collections::HashSet;
use std::time::Duration;

/// With fewer runs than this to spare, tests settle for weaker evidence.
const PLENTY: f64 = 250.0;

pub struct Shrinker<'l, 'a> {
    lab: &'l mut Lab<'a>,
    signature: Signature,
    pub plan: Plan,
    /// Of `plan`, or of a larger plan that it has kept up with.
    tally: Tally,
    pub example: Failure,
    /// Other failures of the plan as it now is.
    pub beside: Vec<Signature>,
    /// Each plan that was adopted, with the runs that decided it.
    pub path: Vec<(Plan, Tally)>,
    /// The rate with no factor on, where a cut that makes it certain would be another bug.
    unvaried: Option<Tally>,
    rejected: HashSet<Plan>,
    deadline: Duration,
}

impl<'l, 'a> Shrinker<'l, 'a> {
    pub fn new(lab: &'l mut Lab<'a>, example: &Failure, plan: Plan, deadline: Duration) -> Self {
        Self {
            lab,
            signature: example.signature.clone(),
            plan,
            tally: Tally::default(),
            example: example.clone(),
            beside: Vec::new(),
            path: Vec::new(),
            unvaried: None,
            rejected: HashSet::new(),
            deadline,
        }
    }

    /// Returns whether the failure could be brought back at all.
    pub fn shrink(&mut self, finding: &Finding) -> Result<bool, Halt> {
        let plans = finding.witnesses.iter().flat_map(Witness::plans).collect();
        self.within(0.4, |this| this.climb(plans))?;
        if self.tally.failures == 0 {
            return Ok(false);
        }
        // Factors go first where they are slow, as a watched heap is; the rest is cheaper after the cuts.
        self.within(0.3, Self::drop_factors)?;
        self.within(0.6, Self::drop_steps)?;
        self.within(0.5, Self::simplify)?;
        self.within(0.2, |this| this.trade_factors(finding))?;
        self.within(0.5, Self::drop_nested)?;
        self.within(0.6, Self::open_imports)?;
        // One cut can make way for another, and a good one may have been rejected by bad luck.
        self.rejected.clear();
        self.within(0.6, Self::drop_steps)?;
        self.polish()?;
        Ok(true)
    }

    /// For a saved script: checks that it fails about as often as the original did at `rate`, and
    /// if not, looks for a plan under which it does. Returns whether it fails at all. With
    /// `gives_up_early`, a failure of another kind on every run ends the attempt.
    pub fn carry_over(&mut self, rate: Tally, gives_up_early: bool) -> Result<bool, Halt> {
        self.tally = rate;
        let test = self.keeping_test();
        let sample = self.sample(&self.plan.clone(), u64::MAX, |tally| test.decide(tally).is_some())?;
        if sample.tally.failures > 0 && test.decide(sample.tally) != Some(Decision::Low) {
            return Ok(true);
        }
        let lacks_something = sample.other_failures == sample.tally.trials
            && sample.others.iter().all(|other| other.kind() != Kind::Crash);
        if gives_up_early && lacks_something {
            return Ok(false);
        }
        // The order is now the script's own.
        self.lab.space.vary.retain(|&factor| factor != Factor::Order);
        self.polish()?;
        Ok(self.tally.failures > 0)
    }

    /// Takes the plan's rate as known.
    pub fn assume(&mut self, rate: Tally) {
        self.tally = rate;
    }

    pub fn until(&mut self, deadline: Duration) -> &mut Self {
        self.deadline = deadline;
        self
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Brings the rate up if it has sunk, and leaves the fewest conditions.
    fn polish(&mut self) -> Result<(), Halt> {
        for _ in 0..3 {
            let before = self.plan.clone();
            self.within(0.5, |this| this.climb(vec![before.clone()]))?;
            if self.tally.failures == 0 {
                return Ok(());
            }
            self.within(0.6, Self::simplify)?;
            // With less in the way, a climb that had stalled may go on.
            if self.rate() >= climb::TOP || self.plan == before || !self.plan.has(Factor::Timing) {
                break;
            }
        }
        self.harden_pauses()
    }

    fn rate(&self) -> f64 {
        self.tally.rate()
    }

    /// Gives one stage a share of the time that is left.
    fn within(&mut self, share: f64, stage: impl FnOnce(&mut Self) -> Result<(), Halt>) -> Result<(), Halt> {
        let (whole, now) = (self.deadline, self.lab.now());
        self.deadline = now + whole.saturating_sub(now).mul_f64(share);
        let result = stage(self);
        self.deadline = whole;
        result
    }

    fn has_time(&self) -> bool {
        self.lab.now() < self.deadline
    }

    /// A test that has begun may overrun the deadline by a few runs, so that it is not wasted.
    fn batch(&self, most: u64) -> Batch {
        Batch {
            purpose: Purpose::Shrink,
            jobs: self.lab.jobs(),
            least: most.min(4),
            most,
            deadline: self.deadline,
        }
    }

    fn sample(
        &mut self,
        plan: &Plan,
        most: u64,
        is_enough: impl FnMut(Tally) -> bool,
    ) -> Result<Sample, Halt> {
        self.lab.sample(self.batch(most), &Request::start(plan.clone()), &self.signature, is_enough)
    }

    fn test(&mut self, plan: &Plan, test: SequentialTest) -> Result<Option<Sample>, Halt> {
        let sample = self.sample(plan, u64::MAX, |tally| test.decide(tally).is_some())?;
        Ok((test.decide(sample.tally) == Some(Decision::High)).then_some(sample))
    }

    /// Rejects cheaply, and accepts with care.
    fn keeping_test(&self) -> SequentialTest {
        let rate = self.rate().clamp(1e-4, 1.0);
        let is_rich = self.lab.affordable(self.deadline) * rate > PLENTY;
        // Cuts mostly keep a failure or end it. Only pauses wear its rate down by degrees.
        let (closeness, odds_for_high) = match (is_rich, self.plan.has(Factor::Timing)) {
            (true, true) => (0.8, 200.0),
            (true, false) => (0.6, 200.0),
            (false, _) => (0.3, 25.0),
        };
        SequentialTest {
            high: (rate * 0.8).max(rate * rate * 0.97),
            low: (rate / 8.0).max(closeness * rate * rate),
            odds_for_high,
            odds_for_low: 12.0,
        }
    }

    /// Takes `candidate` if it still fails in the same way, and about as often.
    fn attempt(&mut self, candidate: Plan) -> Result<bool, Halt> {
        if candidate == self.plan || !self.has_time() || self.rejected.contains(&candidate) {
            return Ok(false);
        }
        match self.test(&candidate, self.keeping_test())? {
            Some(sample) if candidate.cut == self.plan.cut || !self.swaps_the_bug(&candidate)? => {
                self.adopt(candidate, sample);
                Ok(true)
            }
            _ => {
                self.rejected.insert(candidate);
                Ok(false)
            }
        }
    }

    fn adopt(&mut self, plan: Plan, sample: Sample) {
        self.path.push((plan.clone(), sample.tally));
        self.plan = plan;
        self.beside = sample.others.into_iter().map(|other| other.signature).collect();
        if let Some(example) = sample
            .example
            .filter(|example| self.example.signature.lacks_stack() || !example.signature.lacks_stack())
        {
            self.example = example;
        }
    }

    /// Without its setup, an assertion fails or a wait hangs every time, whatever the bug was.
    fn swaps_the_bug(&mut self, candidate: &Plan) -> Result<bool, Halt> {
        if self.signature.kind == Kind::Crash || candidate.order.is_reordered() {
            return Ok(false);
        }
        let before = match self.unvaried {
            Some(tally) => tally,
            None => self.sample(&self.plan.unvaried(), 12, |tally| tally.passes() >= 3)?.tally,
        };
        self.unvaried = Some(before);
        let runs = (0.02_f64.ln() / before.rate().max(0.3).ln()).ceil() as u64;
        Ok(before.passes() > 0
            && self.sample(&candidate.unvaried(), runs, |tally| tally.passes() > 0)?.tally.passes() == 0)
    }

    /// Takes the first of `candidates` that will do, again and again, until none will.
    fn reduce(&mut self, candidates: impl Fn(&Self) -> Vec<Plan>) -> Result<(), Halt> {
        'again: loop {
            for candidate in candidates(self) {
                if self.attempt(candidate)? {
                    continue 'again;
                }
            }
            return Ok(());
        }
    }

    fn drop_factors(&mut self) -> Result<(), Halt> {
        self.reduce(|Self { plan, .. }| {
            let without = plan.factors().into_iter().rev().map(|factor| plan.without(factor));
            [plan.unvaried()].into_iter().chain(without).collect()
        })
    }

    fn simplify(&mut self) -> Result<(), Halt> {
        self.drop_factors()?;
        self.reduce(|Self { plan, lab, .. }| {
            let simpler = plan.factors().into_iter().flat_map(|factor| factor.knob().simpler(plan));
            let simpler = simpler.chain([plan.changed(|plan| plan.onset = None)]);
            simpler.filter(|simpler| lab.space.allows(simpler)).collect()
        })?;
        self.drop_factors()
    }

    /// What takes several factors here may take only one in another plan that failed.
    fn trade_factors(&mut self, finding: &Finding) -> Result<(), Halt> {
        for witness in &finding.witnesses {
            for kept in self.plan.factors().into_iter().filter(|&factor| factor != Factor::Timing) {
                let others = witness.plan.factors().into_iter().filter(|&factor| factor != kept);
                let alone = others.fold(witness.plan.clone(), |plan, factor| plan.without(factor));
                let alone = alone.changed(|plan| plan.cut = self.plan.cut.clone());
                if self.plan.factors().len() > 1 && self.lab.space.allows(&alone) && self.attempt(alone)? {
                    return self.simplify();
                }
            }
        }
        Ok(())
    }

    /// Pauses that only just do their work here would fall short on a busy machine. One CPU stands
    /// in for that: there a new thread waits until its creator sleeps.
    fn harden_pauses(&mut self) -> Result<(), Halt> {
        const SAFE_MICROS: u32 = 12_000;
        const HEAD_START_MICROS: u32 = 5000;
        if self.plan.timing.delays.is_empty() {
            return Ok(());
        }
        self.attempt(self.plan.changed(|plan| plan.timing.lengthen(SAFE_MICROS, HEAD_START_MICROS)))?;
        let crowded = self.plan.changed(|plan| plan.timing.one_cpu = true);
        if self.has_time() && (self.rate() < 1.0 || self.test(&crowded, self.keeping_test())?.is_none()) {
            for _ in 0..3 {
                let (space, rng) = (&self.lab.space, &mut self.lab.rng);
                let hardened =
                    self.plan.changed(|plan| plan.timing.give_head_start(HEAD_START_MICROS, space, rng));
                if self.attempt(hardened)? {
                    break;
                }
            }
        }
        Ok(())
    }
}
