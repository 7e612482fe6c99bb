//! The stages of shrinking, in their order.

use super::candidate::is_check;
use super::minimizer::{Best, Minimizer};
use super::{climb, controls, rewrite};
use crate::engine::{Batch, Engine, Halt, Outcomes, Purpose};
use crate::exec::Use;
use crate::plan::{Factor, Plan};
use crate::stats::Tally;
use std::time::Duration;

/// Raising the rate and simplifying can each make way for the other, but seldom more often than this.
const POLISHES: usize = 3;

/// One that opens the window, and one that gives the other thread a head start.
const FEW_PAUSES: usize = 2;
/// Cutting begins at this rate. The rest of the way is climbed afterwards, when runs are quicker.
pub(super) const WORKABLE_RATE: f64 = 0.7;

/// Raising a rate above this one takes hundreds of runs, which a slow program is spared.
const GOOD_RATE: f64 = 0.9;

impl Minimizer {
    /// Factors go first, since a watched heap or many pauses make every later trial slower.
    pub(super) fn drop_dear_factors(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        self.cut(engine, self.best.candidate.clone(), |this, engine| {
            this.drop_factors(engine)?;
            this.delay_onset(engine)
        })
    }

    /// All that may run as forks. It sets `unrewritten` before it rewrites.
    pub(super) fn shrink(
        &mut self,
        engine: &mut Engine,
        known: &[Plan],
        unrewritten: &mut Option<Best>,
    ) -> Result<(), Halt> {
        self.try_forks(engine)?;
        // Each cut of a race that only mostly fails takes many runs, and they would be spent on pauses anyway.
        self.search(engine, known, if self.is_race(engine) { 1.0 } else { WORKABLE_RATE })?;
        self.verified(engine, |this, engine| {
            let rewriter = rewrite::prepare(engine);
            let mut opened = this.cut_steps_and_conditions(engine)?;
            *unrewritten = Some(this.best.clone());
            this.rewrite(engine, rewriter)?;
            if this.best.candidate.is_rewritten() {
                this.cut(engine, this.best.candidate.clone(), |this, engine| {
                    this.open_imports(engine, &mut opened)
                })?;
            }
            // A factor that the whole program needed, or that one unlucky run kept, may go now.
            if this.plan().factors().len() > 1 {
                this.drop_factors(engine)?;
            }
            this.harden_pauses(engine)
        })?;
        self.drop_onset(engine)?;
        self.polish(engine)?;
        self.replace_pauses(engine)
    }

    /// Returns the text of the imports that have been opened as far as they go.
    fn cut_steps_and_conditions(&mut self, engine: &mut Engine) -> Result<Vec<String>, Halt> {
        let mut opened = Vec::new();
        if engine.domain().suite.is_some() {
            let cut = |this: &mut Self, engine: &mut Engine| {
                this.drop_tests(engine).and_then(|()| this.simplify(engine))
            };
            return self.cut(engine, self.best.candidate.clone(), cut).map(|()| opened);
        } else if !engine.domain().can.step || engine.target().steps.is_empty() {
            return self.cut(engine, self.best.candidate.clone(), Self::simplify).map(|()| opened);
        }
        if self.is_racy(engine) {
            // The controls hold threads at the places that scouting finds.
            engine.ensure_scouted()?;
        }
        self.find_guard(engine)?;
        // With no control to catch it, dropping a statement that a check depends on would make the check
        // fail by itself. The rewriter can tell which those are.
        self.spares_statements =
            !self.has_passing_side() && engine.domain().has_agent() && is_check(&self.best.example);
        self.cut(engine, self.best.candidate.clone(), |this, engine| {
            opened.clear();
            this.drop_steps(engine)?;
            this.simplify(engine)?;
            // A pause that only just does its work needs others to help it, and makes good cuts look bad.
            if this.lengthen_pauses(engine)? {
                this.simplify(engine)?;
            }
            this.move_pauses_to_failure(engine)?;
            this.open_imports(engine, &mut opened)
        })?;
        Ok(opened)
    }

    /// A cut of a script that writes files may lose the statement that cleans up, or that says where to write.
    pub(super) fn isolate_cuts(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let (best, mut outcomes) = (&self.best.candidate, Outcomes::default());
        let is_wanted = engine.target().as_script().is_some()
            && engine.domain().has_agent()
            && !engine.is_isolated()
            && engine.has_written_files();
        if !is_wanted || engine.prepare_isolation(&best.variant).is_err() {
            return Ok(());
        }
        let mut isolated = best.request();
        isolated.instruments.isolation = Use::Always;
        let batch = Batch::new(Purpose::Minimize, "see whether it fails in isolation too")
            .at_most(self.runs_to_see());
        engine.sample_anew(batch, &isolated, &mut outcomes, |seen| self.tally(best, seen).failures > 0)?;
        if self.tally(best, &outcomes).failures > 0 {
            engine.isolate_as_precaution();
            engine.note("the script writes files, so its cuts run in a copy-on-write view of the folder, as with --isolate");
        }
        Ok(())
    }

    /// Enough runs to show the failure 49 times in 50.
    fn runs_to_see(&self) -> u64 {
        (4.0 / self.best.rate.rate().max(0.02)) as u64
    }

    /// Dropping a moved statement can do what moving it did, so only the whole program can tell.
    pub(super) fn fails_in_written_order(
        &self,
        engine: &mut Engine,
        unrewritten: &Best,
    ) -> Result<bool, Halt> {
        let plan = &unrewritten.candidate.plan;
        if self.has_failed_in_written_order || plan.order.is_reordered() {
            return Ok(self.has_failed_in_written_order);
        } else if plan.cut.tests.len() == 1 && (plan.has_settings() || !unrewritten.is_certain()) {
            // A test that is flaky by itself is so in any order.
            return Ok(true);
        }
        let whole = unrewritten.candidate.changed(|plan| plan.cut = Default::default());
        let batch = Batch::new(Purpose::Minimize, "run the whole program in its written order")
            .at_most(self.runs_to_see());
        let seen = engine.sample(batch, &whole.request(), |seen| self.tally(&whole, seen).failures > 0)?;
        Ok(self.tally(&whole, &seen).failures > 0)
    }

    /// A check fails by itself once a statement that it depends on is gone. So each cut of one is tried at
    /// once under a plan that the whole program passes.
    fn find_guard(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        if is_check(&self.best.example) {
            let (is_racy, mut rng) = (self.is_racy(engine), engine.new_rng());
            let plans = controls::guards(&engine.domain(), self.plan(), is_racy, &mut rng);
            self.guards.extend(controls::first_passing(engine, plans, &self.best.candidate)?);
        }
        Ok(())
    }

    /// Makes sure of the rate on more runs, raises it if it has sunk, and leaves the fewest conditions.
    pub(super) fn polish(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        for _ in 0..POLISHES {
            if self.best.is_certain() && self.is_still_certain(engine)? {
                break;
            } else if self.best.is_certain() {
                self.measure_rate(engine)?;
                self.best.rate += Tally { trials: 1, failures: 0 };
                if climb::is_slow(engine) && self.best.rate.rate() > GOOD_RATE {
                    break;
                }
            } else if self.has_explored
                && (!self.is_racy(engine) || climb::is_slow(engine) && self.is_workable())
            {
                break;
            }
            let before = self.best.clone();
            self.climb(engine, std::slice::from_ref(&before.candidate.plan), 1.0)?;
            if !self.best.is_certain() && !climb::is_real_gain(self.best.rate, before.rate) {
                self.best = before;
                break;
            }
            self.drop_factors(engine)?;
            // Taking a pause from a short list would mostly undo the gain.
            if self.plan().timing.delays.len() > FEW_PAUSES
                || self.plan().factors() != [Factor::Timing]
                || self.plan().is_scattered()
            {
                self.simplify(engine)?;
            }
            self.harden_pauses(engine)?;
        }
        Ok(())
    }

    pub(super) fn is_workable(&self) -> bool {
        self.best.rate.rate() >= WORKABLE_RATE
    }

    /// Threads can leave a rate just short of certain, which only more runs show.
    fn is_still_certain(&self, engine: &mut Engine) -> Result<bool, Halt> {
        let (best, runs) =
            (&self.best.candidate, self.streak(engine) * if self.is_racy(engine) { 3 } else { 1 });
        let batch = Batch::new(Purpose::Minimize, "make sure that it fails every time").fresh().at_most(runs);
        let batch = batch.patience(self.streak(engine) / 2, Duration::from_secs(1));
        let seen = engine.sample(batch, &best.request(), |seen| self.tally(best, seen).passes() > 0)?;
        Ok(self.tally(best, &seen).passes() == 0)
    }
}
