//! Copies of libraries that an experiment puts in place of the installed ones.

use super::linking::Links;
use super::linking::sharing::Shared;
use super::linking::unshare::Copies;
use crate::exec::Swap;
use std::io;
use std::path::Path;

/// Changed libraries with which the failure went away, and unchanged copies with which it stayed.
pub struct Cure {
    pub(super) treated: Vec<Swap>,
    pub(super) sham: Vec<Swap>,
    /// They hold the files.
    _copies: [Copies; 2],
}

impl Cure {
    /// These symbols are no longer shared.
    pub(super) fn unsharing(links: &Links, symbols: &[Shared]) -> io::Result<Self> {
        let [mut changed, mut unchanged] = <[Copies; 2]>::default();
        let (treated, sham) = (changed.unsharing(links, symbols)?, unchanged.swaps(links, symbols)?);
        Ok(Self { treated, sham, _copies: [changed, unchanged] })
    }

    /// One library takes the place of another.
    pub(super) fn replacing(served: &Path, wanted: &Path) -> io::Result<Self> {
        let mut copies = <[Copies; 2]>::default();
        let swaps = |stand_in| vec![Swap { original: served.into(), stand_in }];
        Ok(Self {
            treated: swaps(copies[0].of(wanted)?),
            sham: swaps(copies[1].of(served)?),
            _copies: copies,
        })
    }
}
