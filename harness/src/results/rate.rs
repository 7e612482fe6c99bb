//! A failure rate with its interval, as results give it.

use crate::stats::{Interval, Stopping, Tally};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub trials: u64,
    pub failures: u64,
    pub ci95: [f64; 2],
    pub method: String,
}

impl Rate {
    pub fn new(tally: Tally, stopping: Stopping) -> Self {
        let Interval { low, high, method } = Interval::new(tally, stopping);
        Self { trials: tally.trials, failures: tally.failures, ci95: [low, high], method: method.into() }
    }

    /// The rate of some of its failures, among the same trials and by the same method.
    pub fn part(&self, failures: u64) -> Self {
        let is_fixed = self.method == Self::new(self.tally(), Stopping::Fixed).method;
        let tally = Tally { trials: self.trials, failures: failures.min(self.failures) };
        Self::new(tally, if is_fixed { Stopping::Fixed } else { Stopping::Adaptive })
    }

    pub fn tally(&self) -> Tally {
        Tally { trials: self.trials, failures: self.failures }
    }
}
