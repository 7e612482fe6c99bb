//! Counts trials in the order of their launch, up to the first that is unfinished.
//!
//! Crashes end early and hangs end late, so the trials that have finished are a biased sample.

use super::Tally;
use std::collections::VecDeque;

#[derive(Clone, Copy)]
enum Entry {
    Running,
    Ended { failed: bool },
    Void,
}

#[derive(Default)]
pub struct Ledger {
    tally: Tally,
    /// The number of the first entry.
    first: u64,
    waiting: VecDeque<Entry>,
}

impl Ledger {
    /// Returns the trial's number.
    pub fn launch(&mut self) -> u64 {
        self.waiting.push_back(Entry::Running);
        self.first + self.waiting.len() as u64 - 1
    }

    /// `failed` is nothing for a void trial.
    pub fn end(&mut self, number: u64, failed: Option<bool>) {
        if let Some(entry) = number.checked_sub(self.first).and_then(|at| self.waiting.get_mut(at as usize)) {
            *entry = failed.map_or(Entry::Void, |failed| Entry::Ended { failed });
        }
        while let Some(&entry @ (Entry::Ended { .. } | Entry::Void)) = self.waiting.front() {
            self.waiting.pop_front();
            self.first += 1;
            if let Entry::Ended { failed } = entry {
                self.tally.add(failed);
            }
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }
}
