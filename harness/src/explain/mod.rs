//! Says why a failure happens, shows the evidence, and says what to do.
//!
//! A cause is confirmed only when it was observed directly, or when an [`experiment`] that removes
//! it also removes the failure while a sham still fails. Anything less is a suspect, and what an
//! experiment refutes is not shown at all.

mod causes;
mod experiment;
pub mod fingerprint;
mod inquiry;
mod linking;
mod owner;
mod words;

pub use inquiry::{Inquiry, Subject};
#[cfg(any(fuzzing, test))]
pub use {linking::fuzz_loader_log, owner::fuzz_manifest};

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
