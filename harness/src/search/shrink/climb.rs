//! Climbs to the plan with the highest rate.
//!
//! A challenger first has to show, in a few runs, that it may be much better. It is then measured
//! anew, since the runs that picked it flatter it.

use super::{PLENTY, Shrinker};
use crate::exec::Request;
use crate::plan::{Factor, Plan, Rng, Space};
use crate::search::{Batch, Halt, Sample};
use crate::stats::{SequentialTest, Tally};
use rand::RngExt;
use std::collections::VecDeque;
use std::time::Duration;

/// The climb ends when this many plans in a row, or this much time, have brought nothing.
const PATIENCE: u32 = 400;
const LEAST_WAIT: Duration = Duration::from_secs(3);
/// A rate that is not worth raising.
pub(super) const TOP: f64 = 0.97;

impl Shrinker<'_, '_> {
    /// Starts from plans that have failed, the simplest first.
    pub(super) fn climb(&mut self, known: Vec<Plan>) -> Result<(), Halt> {
        let mut queue: VecDeque<_> = known.iter().cloned().collect();
        self.tally = Tally::default();
        // Most bugs have a plan that nearly always fails, and finding it costs a few runs for each.
        while !self.is_at_top() && self.has_time() {
            let Some(plan) = queue.pop_front() else { break };
            self.challenge(plan, &mut queue)?;
        }
        if self.tally.failures == 0 {
            self.within(0.6, |this| this.find_foothold(&known))?;
        }
        let (mut idle, mut since) = (0, self.lab.now());
        let wait = LEAST_WAIT.max(self.lab.pace * 60) * if self.plan.has(Factor::Timing) { 3 } else { 1 };
        while !self.is_at_top() && self.has_time() && idle < PATIENCE && self.lab.now() < since + wait {
            let (space, rng) = (&self.lab.space, &mut self.lab.rng);
            if space.factors().next().is_none() {
                break;
            }
            let plan = queue.pop_front().unwrap_or_else(|| match rng.random_range(0..10) {
                0..2 => Plan { cut: self.plan.cut.clone(), ..Plan::sample(space, rng) }.changed(|_| {}),
                2 => known[rng.random_range(0..known.len())].nudged(space, rng),
                _ => self.plan.nudged(space, rng),
            });
            idle += 1;
            if self.challenge(plan, &mut queue)? {
                (idle, since) = (0, self.lab.now());
            }
        }
        if self.tally.failures > 0 && self.rate() < TOP { self.measure_yardstick() } else { Ok(()) }
    }

    /// The best of many measurements is too high, and against it every harmless cut would look like a loss.
    fn measure_yardstick(&mut self) -> Result<(), Halt> {
        const FAILURES: u64 = 40;
        let batch = Batch { least: 8, ..self.batch((2.0 * FAILURES as f64 / self.rate()) as u64) };
        let request = Request::start(self.plan.clone());
        let anew =
            self.lab.sample(batch, &request, &self.signature, |tally| tally.failures >= FAILURES)?.tally;
        if anew.failures >= FAILURES / 4 {
            self.tally = anew;
        } else {
            self.tally += anew;
        }
        Ok(())
    }

    fn is_at_top(&self) -> bool {
        self.tally.failures > 0 && self.rate() >= TOP && !self.plan.timing.is_scattered()
    }

    fn measure(&mut self, plan: &Plan) -> Result<Sample, Halt> {
        let runs = (self.lab.affordable(self.deadline) / 12.0)
            .clamp(4.0, if plan.has(Factor::Timing) { 60.0 } else { 24.0 }) as u64;
        self.sample(plan, u64::MAX, |tally| {
            tally.trials >= runs && tally.failures >= runs.min(16) / 2 || tally.trials >= 30 * runs
        })
    }

    /// Returns whether the plan has taken the lead.
    fn challenge(&mut self, plan: Plan, queue: &mut VecDeque<Plan>) -> Result<bool, Halt> {
        let rate = self.rate().min(0.9);
        // Listed pauses can be shrunk and named, so they win a tie with blind ones.
        let is_pinning = self.plan.timing.is_scattered() && !plan.timing.is_scattered();
        let is_rich = self.lab.affordable(self.deadline) > PLENTY;
        let test = match is_pinning {
            true => SequentialTest {
                high: rate.max(0.3),
                low: (rate / 4.0).max(0.02),
                odds_for_high: 8.0,
                odds_for_low: 4.0,
            },
            false => SequentialTest {
                high: (rate * 3.0).clamp(0.4, 0.8 + rate / 5.0),
                low: rate.max(0.02),
                odds_for_high: if rate > 0.7 { 3.0 } else { 8.0 },
                odds_for_low: if is_rich { 4.0 } else { 2.0 },
            },
        };
        // A replacement allocator could bring a failure of its own, and few machines have one.
        let is_foreign = plan.alloc.allocator.is_some() && !self.example.is_heap_damage();
        if plan == self.plan && self.tally.failures > 0
            || !self.lab.space.allows(&plan)
            || is_foreign
            || self.test(&plan, test)?.is_none()
        {
            return Ok(false);
        }
        let sample = self.measure(&plan)?;
        if let Some(example) =
            sample.example.as_ref().filter(|example| plan.timing.is_scattered() && !example.fired.is_empty())
        {
            queue.push_front(plan.changed(|plan| plan.timing = plan.timing.pinned(&example.fired)));
        }
        let is_unpinning =
            plan.timing.is_scattered() && !self.plan.timing.is_scattered() && self.tally.failures > 0;
        let bar = self.rate()
            * if is_pinning {
                0.7
            } else if is_unpinning {
                1.5
            } else {
                1.0
            };
        let leads = sample.tally.rate() > bar;
        if leads {
            self.tally = sample.tally;
            self.adopt(plan, sample);
        }
        Ok(leads)
    }

    /// For a rare failure: runs the known plans, and others near them, until one fails.
    fn find_foothold(&mut self, known: &[Plan]) -> Result<(), Halt> {
        const FAILURES: u64 = 12;
        let request = |number: u64, space: &Space, rng: &mut Rng| {
            let plan = &known[number as usize / 2 % known.len()];
            Request::start(if number.is_multiple_of(2) { plan.clone() } else { plan.nudged(space, rng) })
        };
        let found = self.lab.find(self.batch(200_000), request, |trial| {
            trial.shows(&self.signature).then_some(trial.request.plan)
        })?;
        let Some(plan) = found else { return Ok(()) };
        let sample = self.sample(&plan, 200_000, |tally| tally.failures >= FAILURES)?;
        self.tally = sample.tally;
        if self.tally.failures == 0 {
            // The one that was seen.
            self.tally.add(true);
        }
        self.adopt(plan, sample);
        Ok(())
    }
}
