//! Counts trials in the order of their launch, up to the first that is unfinished.
//!
//! Crashes end early and hangs end late, so the trials that have finished are a biased sample.

use super::Tally;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Where a trial stood among its kind when it ended.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    /// Grows with each launch.
    pub number: u64,
    /// All below this number have ended.
    pub ended_below: u64,
}

#[derive(Default)]
pub struct LaunchOrder {
    tally: Tally,
    /// Whether each trial failed, of those that ended ahead of their turn.
    early: BTreeMap<u64, bool>,
}

impl LaunchOrder {
    /// `failed` is nothing for a void trial.
    pub fn end(&mut self, turn: Turn, failed: Option<bool>) {
        self.early.extend(failed.map(|failed| (turn.number, failed)));
        while let Some(first) = self.early.first_entry().filter(|first| *first.key() < turn.ended_below) {
            self.tally.add(first.remove());
        }
    }

    /// The unfinished trials will never end, so those behind them never count.
    pub fn cut_off(&mut self) {
        self.early.clear();
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }
}
