//! Says why a failure happens, shows the evidence, and says what to do.
//!
//! A cause is confirmed only when it was observed directly, or when an [`experiment`] that removes
//! it also removes the failure while a sham still fails. A suspect has evidence that falls short of
//! that. A guess that an experiment refuted, or that there was no time to test, is not shown at all.

mod avoid;
mod block;
mod causes;
mod experiment;
mod inquiry;
mod linking;
mod phrases;

pub use avoid::{Avoidance, avoidances};
pub use inquiry::{Diagnosis, Effort, Inquiry, Subject, hazards};
#[cfg(any(fuzzing, test))]
pub use linking::fuzz_loader_log;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CauseKind {
    SymbolClash,
    LinkedTwice,
    LibraryClash,
    DuplicateRegistration,
    AbiMismatch,
    StaticTls,
    IllegalInstruction,
    UseAfterFree,
    HeapOverflow,
    DoubleFree,
    Uninitialized,
    Race,
    ExitRace,
    Deadlock,
    Layout,
    HashSeed,
}

impl std::fmt::Display for CauseKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Also a hazard, which is a cause without a failure and so is never confirmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub confirmed: bool,
    pub summary: String,
    #[serde(default)]
    pub evidence: Vec<String>,
    #[serde(default)]
    pub advice: String,
}

impl Cause {
    /// Whether it is confirmed and a whole answer, as opposed to something that a deeper cause may lie behind.
    pub fn is_root(&self) -> bool {
        use CauseKind::*;
        let may_be_effect = matches!(
            self.kind,
            UseAfterFree | HeapOverflow | DoubleFree | Uninitialized | Race | Deadlock | Layout | HashSeed
        );
        self.confirmed && !may_be_effect
    }

    fn suspected(kind: CauseKind, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { kind, confirmed: false, summary: summary.into(), evidence: Vec::new(), advice: advice.into() }
    }

    fn confirmed_if(self, confirmed: bool) -> Self {
        Self { confirmed, ..self }
    }

    fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}
