//! Measures how much the scheduler has slowed a trial's threads down.

use crate::plan::timing::MAX_LAG_MICROS;
use std::time::{Duration, Instant};

/// What a stop is taken to cost the thread that runs.
const STOP: Duration = Duration::from_micros(20);

/// The real time for which some thread could have run and was held, and the cost of the other stops.
#[derive(Default)]
pub struct Lag {
    total: Duration,
    holding_since: Option<Instant>,
}

impl Lag {
    pub fn now(&self) -> Duration {
        self.total + self.holding_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn is_too_long(&self) -> bool {
        self.now() > Duration::from_micros(MAX_LAG_MICROS.into())
    }

    /// Must be called after each event, with whether some thread is held from now on.
    pub fn update(&mut self, is_holding: bool) {
        self.total = self.now() + if self.holding_since.is_none() { STOP } else { Duration::ZERO };
        self.holding_since = is_holding.then(Instant::now);
    }

    /// Leaves out time that went into recording a trace, which no other trial spends.
    pub fn excuse(&mut self, time: Duration) {
        self.holding_since = self.holding_since.map(|since| since + time);
    }
}
