//! Logs each trial before anyone hears of it.

use super::TrialLog;
use crate::engine::{Observer, Phase, Trial};
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

pub struct Logging<'a> {
    log: RefCell<TrialLog>,
    /// The time in hunting and confirming before the present phase, and when that began if it is one of those.
    clock: Cell<(Duration, Option<Instant>)>,
    observer: &'a dyn Observer,
}

impl<'a> Logging<'a> {
    pub fn new(log: TrialLog, observer: &'a dyn Observer) -> Self {
        Self { log: log.into(), clock: Cell::default(), observer }
    }

    fn hunting_time(&self) -> Duration {
        let (before, since) = self.clock.get();
        before + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Says how often the run has been resumed by now.
    pub fn set_resumes(&self, resumes: u32) {
        self.log.borrow_mut().resumes = resumes;
    }
}

impl Observer for Logging<'_> {
    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }

    fn trial(&self, trial: &Trial) -> std::io::Result<()> {
        self.log.borrow_mut().append(trial, self.hunting_time())?;
        self.observer.trial(trial)
    }

    fn standing(&self, trials: u64, confirmed: u64) {
        self.observer.standing(trials, confirmed);
    }

    fn phase(&self, phase: Phase, text: &str) {
        self.clock
            .set((self.hunting_time(), matches!(phase, Phase::Hunt | Phase::Confirm).then(Instant::now)));
        self.observer.phase(phase, text);
    }

    fn note(&self, text: &str) {
        self.observer.note(text);
    }
}
