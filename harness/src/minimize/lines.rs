//! Looks for one pause between two lines that decides a Python race.
//!
//! With a long switch interval, Python changes threads only at that pause and where a thread waits. So the race no
//! longer depends on the machine's load, and comes near to having a schedule.

use super::candidate::Candidate;
use super::minimizer::Minimizer;
use crate::engine::{Batch, Engine, Halt, Purpose, Trial};
use crate::plan::timing::{Delay, MAX_MICROS, Timing};
use crate::plan::{Factor, Plan};
use crate::triage::{Failure, Kind};
use std::time::Duration;

/// The most pauses that are each tried alone.
const MAX_PAUSES: usize = 12;
const PATIENCE: (u64, Duration) = (4, Duration::from_secs(1));
/// The pauses are drawn at random, so another search may find what one has missed.
const ATTEMPTS: usize = 2;

/// A timing with one pause, under which `candidate` has had a failure that `is_it` accepts.
pub fn one_pause(
    engine: &mut Engine,
    purpose: Purpose,
    candidate: &Candidate,
    is_it: impl Fn(&Failure) -> bool,
) -> Result<Option<Timing>, Halt> {
    let (under, mut rng) =
        (|timing| candidate.changed(|plan| plan.timing = timing).request(), engine.new_rng());
    let scattered = |_, engine: &Engine| under(Timing::calm_between_lines(&engine.domain(), &mut rng));
    let pauses = |trial: Trial| Some(trial.failures().find(|it| is_it(it))?.fired.clone());
    let search = Batch::new(purpose, "look for pauses between lines that bring the failure");
    let mut fired =
        engine.find(search.patience(PATIENCE.0, PATIENCE.1), scattered, pauses)?.unwrap_or_default();
    // A cut or a recording may shift a later visit, as of a finalizer, to another moment.
    fired.sort_by_key(|delay| delay.visit);
    fired.truncate(MAX_PAUSES);
    let alone = |number: u64, _: &Engine| {
        let pause = Delay { micros: MAX_MICROS, ..fired[number as usize % fired.len()].clone() };
        under(Timing { delays: vec![pause], ..Timing::calm() })
    };
    let shown = |trial: Trial| trial.failures().any(&is_it).then(|| trial.request.plan.timing.clone());
    engine.find(Batch::new(purpose, "try each of them alone").at_most(fired.len() as u64), alone, shown)
}

impl Minimizer {
    /// For a race that Python's own switches bring about, at a rate that follows the load.
    pub(super) fn try_one_pause(&mut self, engine: &mut Engine) -> Result<(), Halt> {
        let (domain, best) = (engine.domain(), self.best.candidate.clone());
        let is_wanted = domain.has_agent()
            && domain.can.pause_lines
            && domain.concurrent
            && self.best.example.kind() == Kind::Exception
            && domain.varies(Factor::Timing)
            && self.is_racy(engine)
            && self.fails_as_written(engine)
            && 4 * engine.pace() < PATIENCE.1;
        let onset = super::guesses::onset(&self.best, &domain);
        let base = best.with(Plan { onset, ..best.plan.clone() });
        for _ in (0..ATTEMPTS).filter(|_| is_wanted) {
            let is_it = |failure: &Failure| self.bug.is_shown_by(&base, failure);
            let found = one_pause(engine, Purpose::Minimize, &base, is_it)?;
            let found = found.map(|timing| base.changed(|plan| plan.timing = timing));
            if self.take_if_certain(
                engine,
                "see whether that pause fails every time",
                Vec::from_iter(found),
            )? {
                break;
            }
        }
        Ok(())
    }
}
