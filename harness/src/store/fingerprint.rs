//! Fingerprints as files: a case's, and those that `stressrun env` prints.

use super::{FORMAT, StoreError, invalid};
use crate::fingerprint::Fingerprint;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// In a case's folder.
pub const FILE: &str = "fingerprint.json";

#[derive(Serialize, Deserialize)]
pub struct FingerprintFile {
    pub format: u32,
    #[serde(flatten)]
    pub fingerprint: Fingerprint,
}

impl From<Fingerprint> for FingerprintFile {
    fn from(fingerprint: Fingerprint) -> Self {
        Self { format: FORMAT, fingerprint }
    }
}

/// Reads what `stressrun env` printed, in either form, or the fingerprint of a run or a case.
pub fn read(path: &Path) -> Result<Fingerprint, StoreError> {
    #[derive(Deserialize)]
    struct Either {
        fingerprint: Option<Fingerprint>,
        #[serde(flatten)]
        whole: Fingerprint,
    }
    let none =
        || invalid(path, "it holds no fingerprint; name a run, a case, or what `stressrun env` printed");
    let inside = [FILE, "summary.json"].map(|name| path.join(name)).into_iter().find(|file| file.exists());
    let file = if path.is_dir() { inside.ok_or_else(none)? } else { path.into() };
    let either: Either = super::read_as(&file, |text| !text.trim_start().starts_with('{'))?;
    Some(either.fingerprint.unwrap_or(either.whole)).filter(|found| !found.glibc.is_empty()).ok_or_else(none)
}
