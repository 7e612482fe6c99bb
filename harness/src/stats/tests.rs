//! Coverage is summed exactly over all outcomes, so nothing here is left to chance.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use statrs::distribution::{Binomial, Discrete};

fn tally(failures: u64, trials: u64) -> Tally {
    Tally { trials, failures }
}

fn covers(tally: Tally, stopping: Stopping, rate: f64) -> bool {
    let Interval { low, high, .. } = Interval::new(tally, stopping);
    (low..=high).contains(&rate)
}

/// The chance that a run of up to `most` trials at `rate` ever meets `is_hit`.
fn chance_of_ever(rate: f64, most: u64, is_hit: impl Fn(Tally) -> Option<bool>) -> f64 {
    let (mut alive, mut hit) = (vec![1.0], 0.0);
    for trials in 1..=most {
        let mut next = vec![0.0; alive.len() + 1];
        for (failures, chance) in alive.iter().enumerate() {
            next[failures] += chance * (1.0 - rate);
            next[failures + 1] += chance * rate;
        }
        for (failures, chance) in next.iter_mut().enumerate().filter(|(_, chance)| **chance > 1e-12) {
            if let Some(counts) = is_hit(tally(failures as u64, trials)) {
                hit += std::mem::take(chance) * f64::from(u8::from(counts));
            }
        }
        alive = next;
    }
    hit
}

#[test]
fn clopper_pearson_matches_known_values() {
    let known = [(0, 96, 0.0, 0.0377), (30, 30, 0.8843, 1.0), (5, 100, 0.0164, 0.1128), (0, 0, 0.0, 1.0)];
    for (failures, trials, low, high) in known {
        let interval = Interval::new(tally(failures, trials), Stopping::Fixed);
        assert!((interval.low - low).abs() < 1e-4 && (interval.high - high).abs() < 1e-4, "{interval:?}");
    }
}

#[test]
fn fisher_matches_the_tea_tasting() {
    assert!((tally(4, 4).chance_of_lead_over(tally(0, 4)) - 1.0 / 70.0).abs() < 1e-12);
    assert_eq!(tally(0, 4).chance_of_lead_over(tally(0, 0)), 1.0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_fixed_count_covers_the_rate(rate in 0.001..0.999f64, trials in 1..200u64) {
        let binomial = Binomial::new(rate, trials).unwrap();
        let covered = (0..=trials).filter(|&failures| covers(tally(failures, trials), Stopping::Fixed, rate));
        prop_assert!(covered.map(|failures| binomial.pmf(failures)).sum::<f64>() >= 0.95);
    }

    /// The worst stopping rule stops as soon as the interval is wrong.
    #[test]
    fn no_stopping_rule_breaks_coverage(rate in 0.001..0.999f64) {
        let is_wrong = |tally| (!covers(tally, Stopping::Adaptive, rate)).then_some(true);
        prop_assert!(chance_of_ever(rate, 120, is_wrong) <= 0.05);
    }

    #[test]
    fn a_sequential_test_keeps_its_odds(high in 0.1..0.99f64, share in 0.05..0.5f64) {
        let test = SequentialTest { high, low: high * share, odds_for_high: 200.0, odds_for_low: 12.0 };
        let chance = |rate, wrong| chance_of_ever(rate, 300, |tally| test.decide(tally).map(|found| found == wrong));
        prop_assert!(chance(test.low, Decision::High) <= 1.0 / 200.0);
        prop_assert!(chance(test.high, Decision::Low) <= 1.0 / 12.0);
    }

    #[test]
    fn trials_count_up_to_the_first_unfinished_trial(
        results: [Option<bool>; 20],
        order in Just((0..20).collect::<Vec<usize>>()).prop_shuffle(),
    ) {
        let mut counted = LaunchOrder::default();
        for (done, &at) in order.iter().enumerate() {
            let first_unfinished = order[done + 1..].iter().copied().min().unwrap_or(results.len());
            counted.end(Turn { number: at as u64, ended_below: first_unfinished as u64 }, results[at]);
            let mut expected = Tally::default();
            results[..first_unfinished].iter().flatten().for_each(|&failed| expected.add(failed));
            prop_assert_eq!(counted.tally(), expected);
        }
    }
}
