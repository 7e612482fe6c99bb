//! Sorts failures into findings by their signatures.

mod finding;
mod windows;

pub use finding::{Artefact, Finding, Status, Witness};
pub use windows::{WINDOW_FRAMES, Windows, may_be_scheduled};

use crate::engine::Trial;
use crate::triage::{Failure, Signature};
use std::ops::{Deref, DerefMut};

/// A run keeps this many. A program that fails in more ways has damaged its memory, and the rest
/// would be more faces of that.
pub const MAX_FINDINGS: usize = 200;

/// No two have the same ID.
#[derive(Clone, Default)]
pub struct Findings {
    all: Vec<Finding>,
    /// The failures that found no room.
    overflow: u64,
}

impl Findings {
    pub fn overflow(&self) -> u64 {
        self.overflow
    }

    pub fn live(&self) -> impl Iterator<Item = &Finding> {
        self.iter().filter(|finding| finding.is_live())
    }

    /// The finding that a failure belongs to. One without a stack goes to the most frequent that it
    /// could be. A finding that was confirmed without a stack takes no failure that has one, since it
    /// would take those of every bug.
    pub fn place_of(&self, signature: &Signature) -> Option<usize> {
        let fits = |finding: &Finding| {
            let is_vague = finding.signature().lacks_stack() && !signature.lacks_stack();
            finding.signature().matches(signature) && !(is_vague && finding.status == Status::Confirmed)
        };
        let candidates = self.iter().enumerate().filter(|(_, finding)| fits(finding));
        let best = candidates.max_by_key(|(_, it)| (it.signature() == signature, it.is_live(), it.count));
        best.map(|(at, _)| at)
    }

    /// The same, with a new finding where there is none. Nothing if there is no room.
    pub fn place_for(&mut self, failure: &Failure) -> Option<usize> {
        self.place_of(&failure.signature).or_else(|| self.push(Finding::new(failure.clone())))
    }

    pub fn push(&mut self, finding: Finding) -> Option<usize> {
        if self.len() >= MAX_FINDINGS {
            self.overflow += 1;
            return None;
        }
        self.all.push(finding);
        Some(self.tidy(self.len() - 1))
    }

    /// Counts a failure that needs no confirming.
    pub fn record_confirmed(&mut self, trial: &Trial, failure: &Failure) {
        let known = self.place_of(&failure.signature);
        if let Some(at) = known.or_else(|| self.push(Finding::confirmed(failure.clone()))) {
            self[at].record(trial, failure);
        }
    }

    /// To be called when a finding's signature may have changed, as when it has been given a stack.
    /// If that shows it to be a known one, the two become one. Returns where it now is.
    pub fn tidy(&mut self, at: usize) -> usize {
        let others = || (0..self.len()).filter(|&other| other != at);
        let Some(twin) = others().find(|&other| self[other].signature() == self[at].signature()) else {
            let id = self[at].id();
            if others().any(|other| self[other].id() == id) {
                self[at].lengthen_id();
            }
            return at;
        };
        let (twin, finding) = (twin - usize::from(twin > at), self.all.remove(at));
        self[twin].absorb(&finding);
        twin
    }
}

impl Deref for Findings {
    type Target = [Finding];

    fn deref(&self) -> &[Finding] {
        &self.all
    }
}

impl DerefMut for Findings {
    fn deref_mut(&mut self) -> &mut [Finding] {
        &mut self.all
    }
}

impl FromIterator<Finding> for Findings {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        let mut all = Self::default();
        findings.into_iter().for_each(|finding| _ = all.push(finding));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    fn failure(place: Option<&str>) -> Failure {
        let signature =
            Signature { ending: "SIGSEGV".into(), place: place.map(Into::into), ..Signature::default() };
        Failure { signature, ..Failure::default() }
    }

    #[test]
    fn signatures_whose_short_digests_collide_get_different_ids() {
        let mut by_id = HashMap::new();
        let pair = (0..).map(|number| failure(Some(&format!("f{number}")))).find_map(|new| {
            by_id.insert(Finding::new(new.clone()).id(), new.clone()).map(|earlier| [earlier, new])
        });
        let findings: Findings = pair.unwrap().into_iter().map(Finding::new).collect();
        assert_eq!(findings.len(), 2);
        assert_ne!(findings[0].id(), findings[1].id());
    }

    #[test]
    fn a_failure_that_finds_no_room_joins_no_other_finding() {
        let mut findings = Findings::default();
        let places: Vec<_> =
            (0..=MAX_FINDINGS).map(|it| findings.place_for(&failure(Some(&it.to_string())))).collect();
        assert_eq!((places[MAX_FINDINGS - 1], places[MAX_FINDINGS]), (Some(MAX_FINDINGS - 1), None));
        assert_eq!(findings.overflow(), 1);
    }

    #[test]
    fn a_finding_that_gains_a_stack_joins_its_twin() {
        let counted = |place| Finding { count: 2, ..Finding::new(failure(place)) };
        let mut findings: Findings = [counted(None), counted(Some("f"))].into_iter().collect();
        findings[0].improve(&failure(Some("f")));
        assert_eq!((findings.tidy(0), findings.len(), findings[0].count), (0, 1, 4));
    }

    #[test]
    fn a_confirmed_finding_without_a_stack_does_not_swallow_other_bugs() {
        let mut findings: Findings = [Finding::confirmed(failure(None))].into_iter().collect();
        assert_eq!(
            [Some("f"), Some("g")].map(|place| findings.place_for(&failure(place))),
            [Some(1), Some(2)]
        );
    }
}
