//! Wald's sequential probability ratio test (1945), between a high rate and a low one.

use super::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    High,
    Low,
}

#[derive(Clone, Copy, Debug)]
pub struct SequentialTest {
    pub high: f64,
    pub low: f64,
    /// A rate of `low` is called high with a chance of at most one in this many.
    pub odds_for_high: f64,
    pub odds_for_low: f64,
}

impl SequentialTest {
    pub fn decide(&self, tally: Tally) -> Option<Decision> {
        let evidence = tally.failures as f64 * (self.high / self.low).ln()
            + tally.passes() as f64 * ((1.0 - self.high) / (1.0 - self.low)).ln();
        if evidence >= self.odds_for_high.ln() {
            Some(Decision::High)
        } else {
            // A rate between the two could keep the test going for long.
            let is_dragging = tally.trials as f64 > 60.0 / self.high;
            (evidence <= -self.odds_for_low.ln() || is_dragging).then_some(Decision::Low)
        }
    }
}
