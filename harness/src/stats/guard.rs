//! How many trials it takes to trust that a failure is gone, or rare enough.

use super::{Decision, Tally};

/// The trials after which a failure of this rate has stayed hidden with a chance of at most `miss`.
pub fn trials_to_see(rate: f64, miss: f64) -> u64 {
    ((miss.ln() / (-rate).ln_1p()).ceil() as u64).max(1)
}

/// The chance that a failure of this rate stays hidden for so many trials.
pub fn chance_to_miss(rate: f64, trials: u64) -> f64 {
    (1.0 - rate).powf(trials as f64)
}

/// Wald's test (1945) of a rate against the highest that is tolerated.
///
/// It calls a tolerated rate high, or one of [`Self::intolerable`] low, with a chance of at most `error`.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub rate: f64,
    pub error: f64,
}

impl Tolerance {
    /// No finite test tells apart rates that are arbitrarily close.
    pub fn intolerable(self) -> f64 {
        (1.5 * self.rate).min((1.0 + self.rate) / 2.0)
    }

    pub fn decide(self, tally: Tally) -> Option<Decision> {
        let (low, high) = (self.rate, self.intolerable());
        let evidence = tally.failures as f64 * (high / low).ln()
            + tally.passes() as f64 * ((-high).ln_1p() - (-low).ln_1p());
        (evidence.abs() >= -self.error.ln()).then_some(if evidence > 0.0 {
            Decision::High
        } else {
            Decision::Low
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Rng;
    use proptest::prelude::*;
    use rand::{RngExt, SeedableRng};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_count_is_the_least_that_keeps_the_promise(rate in 1e-5..0.999, miss in 1e-9..0.5) {
            let trials = trials_to_see(rate, miss);
            prop_assert!(chance_to_miss(rate, trials) <= miss * 1.000_001);
            prop_assert!(chance_to_miss(rate, trials - 1) > miss * 0.999_999);
        }
    }

    #[test]
    fn a_tolerance_errs_no_more_often_than_it_states() {
        let (tolerance, rng) = (Tolerance { rate: 0.1, error: 0.05 }, &mut Rng::seed_from_u64(1));
        for (rate, wrong) in [(0.1, Decision::High), (tolerance.intolerable(), Decision::Low)] {
            let run = || {
                let mut tally = Tally::default();
                std::iter::repeat_with(|| {
                    tally.add(rng.random_bool(rate));
                    tolerance.decide(tally)
                })
                .find_map(|decision| decision)
            };
            let errors = std::iter::repeat_with(run).take(1000).filter(|made| *made == Some(wrong)).count();
            // At 5%, more than 86 errors have a chance of under one in a million.
            assert!(errors <= 86, "{errors} errors at a rate of {rate}");
        }
    }
}
