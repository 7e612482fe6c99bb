//! Finds the revision at which a failure rate rose.
//!
//! It is Horstein's probabilistic bisection (1963): no revision is ever called good or bad, so a run
//! of luck can be undone. Unlike there, the two rates are unknown, and moving costs a build. So it
//! stays at a revision until that has said something.

use super::Tally;
use super::change::first_bad;
use std::ops::ControlFlow;

/// The ends are run until a rise between them is this sure.
const RISE: f64 = 0.999;
/// A visit has said something once it has moved the odds by this factor.
const SHIFT: f64 = 40.0;

/// A row of revisions, from a good one to a bad one.
pub trait Revisions {
    type Error;

    /// Tells `take` whether each trial failed, until it has had enough. False if the revision cannot be tested.
    fn sample(
        &mut self,
        at: usize,
        take: &mut dyn FnMut(bool) -> ControlFlow<()>,
    ) -> Result<bool, Self::Error>;
}

/// What is known so far. It is whole at every moment, so that it can be reported after Ctrl-C.
pub struct Bisection {
    pub tallies: Vec<Tally>,
    pub skipped: Vec<bool>,
    confidence: f64,
    /// The most trials at one revision.
    most: u64,
}

impl Bisection {
    /// There must be at least two revisions.
    pub fn new(len: usize, confidence: f64, most: u64) -> Self {
        Self { tallies: vec![Tally::default(); len], skipped: vec![false; len], confidence, most }
    }

    pub fn run<R: Revisions>(&mut self, revisions: &mut R) -> Result<(), R::Error> {
        let (bad, most) = (self.tallies.len() - 1, self.most);
        let mut failures = 12;
        while !self.has_rise() {
            if self.tallies[bad].trials >= most || self.skipped[0] || self.skipped[bad] {
                return Ok(());
            }
            self.visit_ends(revisions, failures)?;
            failures *= 2;
        }
        while let Some(at) = self.next() {
            let (before, limit) =
                (self.log_odds(at), self.tallies[at].trials + self.tallies[bad].trials.max(25) * 2);
            let mut has_told = false;
            self.visit(revisions, at, |this, failed| {
                let trials = this.tallies[at].trials;
                // A pass moves little, and weighing costs more than a quick trial.
                if failed && this.tallies[at].failures <= 16 || trials < 16 || trials.is_multiple_of(8) {
                    has_told = (this.log_odds(at) - before).abs() >= SHIFT.ln() || this.is_settled();
                }
                has_told || trials >= limit
            })?;
            // A rate that fits neither side calls for knowing the sides better.
            if !has_told && !self.skipped[at] {
                self.visit_ends(revisions, self.tallies[bad].failures * 3 / 2 + 1)?;
            }
        }
        Ok(())
    }

    fn visit_ends<R: Revisions>(&mut self, revisions: &mut R, failures: u64) -> Result<(), R::Error> {
        let bad = self.tallies.len() - 1;
        self.visit(revisions, bad, |this, _| this.tallies[bad].failures >= failures)?;
        let Tally { trials, failures } = self.tallies[bad];
        if failures > 0 && self.tallies[0].trials < trials {
            self.visit(revisions, 0, |this, _| this.tallies[0].trials >= trials)?;
        }
        Ok(())
    }

    fn visit<R: Revisions>(
        &mut self,
        revisions: &mut R,
        at: usize,
        mut is_enough: impl FnMut(&Self, bool) -> bool,
    ) -> Result<(), R::Error> {
        if self.is_open(at) {
            let is_testable = revisions.sample(at, &mut |failed| {
                self.tallies[at].add(failed);
                if is_enough(self, failed) || !self.is_open(at) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            self.skipped[at] = !is_testable;
        }
        Ok(())
    }

    fn is_open(&self, at: usize) -> bool {
        !self.skipped[at] && self.tallies[at].trials < self.most
    }

    /// That the revision is a bad one.
    fn log_odds(&self, at: usize) -> f64 {
        let chances = first_bad(&self.tallies);
        let (bad, good): (f64, f64) = (chances[1..=at].iter().sum(), chances[at + 1..].iter().sum());
        (bad.max(1e-300) / good.max(1e-300)).ln()
    }

    fn is_settled(&self) -> bool {
        first_bad(&self.tallies)[1..].iter().any(|&chance| chance >= self.confidence)
    }

    /// The revision that is most in doubt, unless there is nothing left to learn.
    fn next(&self) -> Option<usize> {
        let chances = first_bad(&self.tallies);
        let rise = 1.0 - chances[0];
        let doubts = (1..chances.len() - 1).scan(0.0, |bad, at| {
            *bad += chances[at] / rise;
            Some((at, bad.min(1.0 - *bad)))
        });
        let doubts = doubts.filter(|&(at, doubt)| self.is_open(at) && doubt > (1.0 - self.confidence) / 4.0);
        doubts.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at).filter(|_| !self.is_settled())
    }

    fn has_rise(&self) -> bool {
        1.0 - first_bad(&self.tallies)[0] >= RISE.max(1.0 - (1.0 - self.confidence) / 4.0)
    }

    /// The fewest revisions that hold the first bad one with the confidence asked for, each with its
    /// probability, in the order of the row. None unless the rate has been shown to rise.
    pub fn candidates(&self) -> Vec<(usize, f64)> {
        let chances = first_bad(&self.tallies);
        let mut ranked: Vec<_> = chances.iter().copied().enumerate().skip(1).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (mut held, mut least) = (0.0, f64::INFINITY);
        // Revisions that the evidence cannot tell apart stay or go together.
        ranked.retain(|&(_, chance)| {
            let is_needed = held < self.confidence || chance == least;
            (held, least) = if is_needed { (held + chance, chance) } else { (held, least) };
            is_needed && 1.0 - chances[0] >= self.confidence
        });
        ranked.sort_by_key(|&(at, _)| at);
        ranked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Rng;
    use rand::{RngExt, SeedableRng};

    /// A revision without a rate does not build.
    struct Simulated {
        rates: Vec<Option<f64>>,
        rng: Rng,
        builds: u64,
    }

    impl Revisions for Simulated {
        type Error = ();

        fn sample(&mut self, at: usize, take: &mut dyn FnMut(bool) -> ControlFlow<()>) -> Result<bool, ()> {
            self.builds += 1;
            let Some(rate) = self.rates[at] else { return Ok(false) };
            while take(self.rng.random_bool(rate)).is_continue() {}
            Ok(true)
        }
    }

    /// The candidates, the trials and the builds.
    fn bisect(len: usize, seed: u64, rate: impl Fn(usize) -> Option<f64>) -> (Vec<usize>, u64, u64) {
        let mut row =
            Simulated { rates: (0..len).map(rate).collect(), rng: Rng::seed_from_u64(seed), builds: 0 };
        let mut bisection = Bisection::new(len, 0.99, 2000);
        bisection.run(&mut row).unwrap();
        let trials = bisection.tallies.iter().map(|tally| tally.trials).sum();
        (bisection.candidates().into_iter().map(|(at, _)| at).collect(), trials, row.builds)
    }

    #[test]
    fn a_rise_from_one_to_ten_percent_is_found_among_64_commits() {
        const RUNS: u64 = 256;
        let (mut right, mut trials, mut builds) = (0, 0, 0);
        for seed in 0..RUNS {
            let culprit = 1 + seed as usize % 64;
            let result = bisect(65, seed, |at| Some(if at < culprit { 0.01 } else { 0.1 }));
            (right, trials, builds) =
                (right + u64::from(result.0 == [culprit]), trials + result.1, builds + result.2);
        }
        println!("{right} of {RUNS} right, with {} trials and {} builds each", trials / RUNS, builds / RUNS);
        assert!(right * 100 >= RUNS * 95);
    }

    #[test]
    fn a_sure_failure_takes_few_trials() {
        let (candidates, trials, builds) = bisect(1025, 1, |at| Some(f64::from(at >= 700)));
        assert_eq!(candidates, [700]);
        assert!(trials < 80 && builds <= 16, "{trials} trials, {builds} builds");
    }

    #[test]
    fn revisions_that_do_not_build_stay_candidates_only_beside_the_change() {
        let rate = |at| (![8, 16, 19, 20].contains(&at)).then_some(if at < 20 { 0.0 } else { 0.3 });
        assert_eq!(bisect(33, 1, rate).0, [19, 20, 21]);
    }

    #[test]
    fn no_commit_is_blamed_where_the_rate_did_not_rise() {
        for (good, bad) in [(0.0, 0.0), (0.1, 0.1), (1.0, 1.0), (0.5, 0.05)] {
            let blamed =
                |&seed: &u64| !bisect(65, seed, |at| Some(if at < 30 { good } else { bad })).0.is_empty();
            assert!((0..100).filter(blamed).count() <= 1, "from {good} to {bad}");
        }
    }
}
