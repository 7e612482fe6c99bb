//! The failure that is to be explained.

use crate::engine::Engine;
use crate::minimize::Candidate;
use crate::plan::{Factor, Plan};
use crate::triage::{Failure, Signature};

/// A failure, and a program and a plan that show it.
#[derive(Clone)]
pub struct Subject {
    pub candidate: Candidate,
    /// How the candidate fails, and how often.
    pub signature: Signature,
    pub rate: f64,
    /// The same bug in the user's own text, whose names and lines a cause should give.
    pub failure: Failure,
    /// Whether shrinking has already looked for the plan under which it fails most often.
    pub is_tuned: bool,
}

impl Subject {
    /// For a failure of the target as the user named it.
    pub fn unshrunk(engine: &Engine, plan: Plan, failure: &Failure, rate: f64) -> Self {
        let candidate = Candidate::new(engine.original(), plan);
        Self {
            candidate,
            signature: failure.signature.clone(),
            rate,
            failure: failure.clone(),
            is_tuned: false,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.candidate.plan
    }

    /// How many runs it takes to miss the failure with no more than this chance. A race that fails
    /// every time may no longer do so once something has been changed.
    pub(super) fn runs_to_see(&self, miss: f64) -> u64 {
        match self.rate >= 1.0 && !self.failure.involves_threads() && !self.plan().has(Factor::Timing) {
            true => 1,
            false => (miss.ln() / (1.0 - self.rate.clamp(0.02, 0.9)).ln()).ceil() as u64,
        }
    }
}
