//! Compares two failure rates from pairs of trials, with a test that may be stopped at any time.
//!
//! Each claim is a bet on the pairs' differences (Waudby-Smith and Ramdas, 2024). While the claim
//! is false the bet is at best fair, so by Ville's inequality its wealth ever reaches 1/α with a
//! chance of at most α. A load that comes and goes falls on both trials of a pair, and does no harm.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Better,
    Worse,
    /// Within the margin.
    Same,
    #[default]
    Undecided,
}

/// Pairs of a baseline's trial and a rival's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pairs {
    /// The rival alone failed.
    worse: u64,
    better: u64,
    ties: u64,
}

impl Pairs {
    /// The chance of a wrong verdict, for all of a run's comparisons to share.
    pub const ERROR: f64 = 0.02;

    pub fn add(&mut self, baseline_failed: bool, rival_failed: bool) {
        *match (baseline_failed, rival_failed) {
            (false, true) => &mut self.worse,
            (true, false) => &mut self.better,
            _ => &mut self.ties,
        } += 1;
    }

    /// Calls equal rates different with a chance of at most `error`, however often it is asked.
    /// The same holds for calling rates the same that are `margin` or more apart.
    pub fn compare(self, margin: f64, error: f64) -> Comparison {
        let mirrored = Self { worse: self.better, better: self.worse, ..self };
        if self.wealth(0.0) >= 2.0 / error {
            Comparison::Worse
        } else if mirrored.wealth(0.0) >= 2.0 / error {
            Comparison::Better
        } else if self.wealth(-margin).min(mirrored.wealth(-margin)) >= 1.0 / error {
            Comparison::Same
        } else {
            Comparison::Undecided
        }
    }

    /// From betting that the rival's rate is more than `bound` above the baseline's.
    fn wealth(self, bound: f64) -> f64 {
        const STAKES: u32 = 24;
        let outcomes = [(self.worse, 1.0), (self.better, -1.0), (self.ties, 0.0)];
        let wealth = |step: u32| {
            let stake = (f64::from(step) + 0.5) / f64::from(STAKES) / (1.0 + bound);
            let growth =
                |&(count, difference): &(u64, f64)| count as f64 * (stake * (difference - bound)).ln_1p();
            outcomes.iter().map(growth).sum::<f64>().exp()
        };
        (0..STAKES).map(wealth).sum::<f64>() / f64::from(STAKES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Rng;
    use rand::{RngExt, SeedableRng};

    /// The share of seeded runs that end in one of `verdicts`, looking after each pair that could tell.
    fn share(rates: impl Fn(u64) -> [f64; 2], most: u64, verdicts: &[Comparison]) -> f64 {
        const RUNS: u64 = 400;
        let run = |seed| {
            let (rng, mut pairs) = (&mut Rng::seed_from_u64(seed), Pairs::default());
            let looks = (1..=most).filter_map(|number| {
                let [baseline, rival] = rates(number).map(|rate| rng.random_bool(rate));
                pairs.add(baseline, rival);
                (baseline != rival || number % 20 == 0).then(|| pairs.compare(0.02, Pairs::ERROR))
            });
            { looks }.find(|verdict| *verdict != Comparison::Undecided).unwrap_or_default()
        };
        let share = (0..RUNS).filter(|&seed| verdicts.contains(&run(seed))).count() as f64 / RUNS as f64;
        println!("{:?}: {verdicts:?} in {share}", rates(0));
        share
    }

    const DIFFERENT: [Comparison; 2] = [Comparison::Better, Comparison::Worse];

    #[test]
    fn equal_rates_are_seldom_called_different() {
        for rate in [0.01, 0.1, 0.5] {
            assert!(share(|_| [rate; 2], 1000, &DIFFERENT) <= 0.05);
        }
        assert!(share(|number| [if number % 200 < 100 { 0.02 } else { 0.4 }; 2], 1000, &DIFFERENT) <= 0.05);
    }

    #[test]
    fn one_in_a_hundred_is_told_from_one_in_ten() {
        assert!(share(|_| [0.01, 0.1], 500, &[Comparison::Worse]) >= 0.9);
        assert!(share(|_| [0.1, 0.01], 500, &[Comparison::Better]) >= 0.9);
    }

    #[test]
    fn only_rates_within_the_margin_are_called_the_same() {
        assert_eq!(share(|_| [0.0; 2], 400, &[Comparison::Same]), 1.0);
        assert!(share(|_| [0.0, 0.02], 1000, &[Comparison::Same]) <= 0.05);
    }
}
