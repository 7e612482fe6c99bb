//! Rates, intervals and tests. Everything here is a pure function of counts.

mod bisection;
mod change;
mod guard;
mod interval;
mod launch_order;
mod pairs;
mod sequential;
#[cfg(test)]
mod tests;

pub use bisection::{Bisection, Revisions};
pub use guard::{Tolerance, chance_to_miss, trials_to_see};
pub use interval::{Interval, Stopping};
pub use launch_order::{LaunchOrder, Turn};
pub use pairs::{Comparison, Pairs};
pub use sequential::{Decision, SequentialTest};

use serde::{Deserialize, Serialize};
use statrs::distribution::{DiscreteCDF, Hypergeometric};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub trials: u64,
    pub failures: u64,
}

impl Tally {
    pub fn add(&mut self, failed: bool) {
        self.trials += 1;
        self.failures += u64::from(failed);
    }

    pub fn passes(self) -> u64 {
        self.trials - self.failures
    }

    pub fn rate(self) -> f64 {
        self.failures as f64 / self.trials.max(1) as f64
    }

    /// Fisher's exact test, one-sided: the chance of a lead this large over `other` at equal rates.
    pub fn chance_of_lead_over(self, other: Self) -> f64 {
        let split =
            Hypergeometric::new(self.trials + other.trials, self.failures + other.failures, self.trials);
        match (split, self.failures) {
            (Ok(split), 1..) => split.sf(self.failures - 1),
            _ => 1.0,
        }
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.trials += other.trials;
        self.failures += other.failures;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.failures, self.trials)
    }
}
