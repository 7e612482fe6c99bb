//! One run of a plan, and its verdict.

use super::Purpose;
use crate::exec::{Outcome, Request};
use crate::stats::Turn;
use crate::triage::{Failure, Signature, Verdict};

pub struct Trial {
    pub job: usize,
    pub purpose: Purpose,
    /// Among the trials of the same purpose.
    pub turn: Turn,
    pub request: Request,
    pub verdict: Verdict,
    /// What triage did not move into the verdict.
    pub outcome: Outcome,
}

impl Trial {
    pub fn failure(&self) -> Option<&Failure> {
        if let Verdict::Fail(failure) = &self.verdict { Some(failure) } else { None }
    }

    /// Nothing unless it passed or failed.
    pub fn failed(&self) -> Option<bool> {
        matches!(self.verdict, Verdict::Pass | Verdict::Fail(_)).then(|| self.failure().is_some())
    }

    pub fn shows(&self, signature: &Signature) -> bool {
        self.failure().is_some_and(|failure| failure.signature.matches(signature))
    }
}
