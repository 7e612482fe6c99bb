//! The log of trials: one line of JSON for each, appended as it ends.

use super::{FORMAT, StoreError, failed_to};
use crate::exec::Mode;
use crate::plan::Plan;
use crate::search::{Purpose, Trial};
use crate::triage::Signature;
use serde::Serialize;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

#[derive(Serialize)]
struct Line<'a> {
    format: u32,
    purpose: Purpose,
    micros: u64,
    plan: &'a Plan,
    /// Only a fork can skip it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skipped_shutdown: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<&'a Signature>,
}

pub struct TrialLog {
    file: File,
}

impl TrialLog {
    /// Fails if the file exists, which keeps two runs out of one folder.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        Ok(Self {
            file: OpenOptions::new()
                .append(true)
                .create_new(true)
                .open(path)
                .map_err(failed_to("create", path))?,
        })
    }

    pub fn reopen(path: &Path) -> Result<Self, StoreError> {
        Ok(Self {
            file: OpenOptions::new().append(true).create(true).open(path).map_err(failed_to("open", path))?,
        })
    }

    /// One write for each line, so that a killed run leaves whole lines.
    pub fn append(&self, trial: &Trial) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Line {
            format: FORMAT,
            purpose: trial.purpose,
            micros: trial.outcome.elapsed.as_micros() as u64,
            plan: &trial.request.plan,
            skipped_shutdown: matches!(trial.request.mode, Mode::Fork { shutdown: false, .. }),
            failure: trial.failure().map(|failure| &failure.signature),
        })?;
        line.push(b'\n');
        (&self.file).write_all(&line)
    }
}
