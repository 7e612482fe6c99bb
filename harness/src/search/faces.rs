//! Recognizes one bug behind several signatures.
//!
//! Joining two bugs would hide one of them, so it takes evidence that ties the failures together,
//! and a small repro that is the same for both is not enough.

use crate::plan::site::{Call, Point, Site};
use crate::plan::{Factor, Plan};
use crate::triage::{Failure, Signature, telling_frames};

/// What shrinking found out about one finding.
pub struct Profile<'a> {
    pub example: &'a Failure,
    pub plan: &'a Plan,
    pub needs: Vec<Factor>,
    /// The failure that caught the misuse of a heap block.
    pub evidence: Option<&'a Failure>,
    /// Other failures of the same plan.
    pub beside: &'a [Signature],
}

impl Profile<'_> {
    /// Whether a finding that has not been shrunk is a face of this one. It must never have failed
    /// as written, since then any plan could show it.
    pub fn explains(&self, other: &Signature, fails_as_written: bool) -> bool {
        self.evidence.is_some_and(|evidence| evidence.signature == *other)
            || !self.needs.is_empty() && !fails_as_written && self.beside.contains(other)
    }

    pub fn is_same_bug(&self, other: &Self) -> bool {
        if let (Some(ours), Some(theirs)) = (self.block(), other.block()) {
            return ours == theirs;
        }
        let (ours, theirs) = (self.plan, other.plan);
        if ours.cut != theirs.cut || self.needs.is_empty() || other.needs.is_empty() {
            return false;
        }
        let is_beside =
            self.beside.contains(&other.example.signature) || other.beside.contains(&self.example.signature);
        let is_telling = |site: &Site| site.point != Point::After(Call::ThreadCreate);
        let shares_pause = ours
            .timing
            .delays
            .iter()
            .any(|a| is_telling(&a.site) && theirs.timing.delays.iter().any(|b| a.site == b.site));
        let shares_order = self.needs.contains(&Factor::Order) && ours.order == theirs.order;
        // Steps that were dropped are evidence; a command has none to drop.
        let shares_cut = !ours.cut.dropped.is_empty() && self.needs == other.needs;
        is_beside
            || shares_pause
            || shares_order
            || shares_cut
            || self.function().is_some() && self.function() == other.function()
    }

    /// The callers that allocated the misused block.
    fn block(&self) -> Option<Vec<(&str, u64)>> {
        let allocated = &self.evidence?.heap.as_ref()?.block.allocated;
        let callers: Vec<_> =
            telling_frames(allocated).take(4).map(|frame| (frame.module.as_str(), frame.offset)).collect();
        (!callers.is_empty()).then_some(callers)
    }

    fn function(&self) -> Option<String> {
        telling_frames(self.example.frames())
            .next()
            .filter(|frame| !frame.is_interpreter())
            .map(|frame| frame.name())
    }
}
