//! One module for each cause, and the order in which they are tried.

mod abi_mismatch;
mod deadlock;
mod duplicate_registration;
mod exit_race;
mod hash_seed;
mod heap;
mod illegal_instruction;
mod layout;
mod library_clash;
mod linked_twice;
mod openmp;
mod race;
mod static_tls;
mod symbol_clash;

use super::linking::Links;
use super::owner::Owners;
use super::{Cause, CauseKind, Inquiry};
use crate::search::Halt;
use crate::target::Target;

type Found = Result<Option<Cause>, Halt>;

pub struct Detector {
    pub explain: fn(&mut Inquiry) -> Found,
    /// It runs no trial, and so is asked even when the search is over.
    pub is_free: bool,
}

const fn by_trials(explain: fn(&mut Inquiry) -> Found) -> Detector {
    Detector { explain, is_free: false }
}

/// Those that recognize their failure at a glance come first, and those that only an otherwise
/// unexplained failure can have come last.
pub const ALL: [Detector; 14] = [
    by_trials(illegal_instruction::explain),
    by_trials(static_tls::explain),
    by_trials(duplicate_registration::explain),
    by_trials(openmp::explain),
    by_trials(exit_race::explain),
    by_trials(library_clash::explain),
    by_trials(linked_twice::explain),
    by_trials(abi_mismatch::explain),
    by_trials(symbol_clash::explain),
    Detector { explain: deadlock::explain, is_free: true },
    by_trials(race::explain),
    Detector { explain: heap::explain, is_free: true },
    by_trials(hash_seed::explain),
    by_trials(layout::explain),
];

/// A run that did not fail.
pub struct Scene<'s> {
    pub links: &'s Links,
    pub owners: &'s Owners,
    pub target: &'s Target,
}

/// The surest to do harm come first.
pub const HAZARDS: [fn(&Scene) -> Vec<Cause>; 6] = [
    linked_twice::hazards,
    abi_mismatch::hazards,
    library_clash::hazards,
    symbol_clash::hazards,
    openmp::hazards,
    static_tls::hazards,
];

/// Whether it is a whole answer. The other kinds may be the effects of one.
pub fn is_root(kind: CauseKind) -> bool {
    use CauseKind::*;
    !matches!(
        kind,
        UseAfterFree | HeapOverflow | DoubleFree | Uninitialized | Race | Deadlock | Layout | HashSeed
    )
}
