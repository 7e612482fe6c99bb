//! The forms of a target that trials run beside the one that the user named.

use crate::target::Target;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// One file in place of another, as a variant's trials see it. Neither file is changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    pub original: PathBuf,
    pub stand_in: PathBuf,
}

/// One form of the program under test: as written, rewritten by shrinking, saved as a case, in
/// another build, or with a library swapped.
#[derive(Debug)]
pub struct Variant {
    /// Unique in this process. Outcomes are recorded under it, so a file that is changed in place
    /// needs a new variant.
    pub id: u64,
    pub target: Target,
    pub swaps: Vec<Swap>,
}

impl Variant {
    pub fn new(target: Target) -> Arc<Self> {
        Self::with_swaps(target, Vec::new())
    }

    pub fn with_swaps(target: Target, swaps: Vec<Swap>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), target, swaps })
    }

    /// Whether one supervisor can run both. It cannot leave its namespaces or its working folder.
    pub(super) fn shares_sandbox_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.target, &other.target);
        (&ours.folder, &ours.rules, &self.swaps) == (&theirs.folder, &theirs.rules, &other.swaps)
    }
}

impl PartialEq for Variant {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}
