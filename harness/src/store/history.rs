//! Reads a run's log back, and says which finding each failure in it belongs to.

use super::{FORMAT, RunFolder, StoreError, failed_to, invalid};
use crate::findings::Finding;
use crate::triage::Signature;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

pub type PastTrial = super::log::Line<'static>;

/// The lines of a log, without a last one that a killed run left unfinished.
fn lines(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>, StoreError>>, StoreError> {
    let mut reader = BufReader::new(File::open(path).map_err(failed_to("read", path))?);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        match reader.read_until(b'\n', &mut line) {
            Ok(_) => line.ends_with(b"\n").then_some(Ok(line)),
            Err(error) => Some(Err(failed_to("read", path)(error))),
        }
    }))
}

/// Gives `take` each trial in the order in which they ended. A log can be larger than memory.
pub fn read<E: From<StoreError>>(
    folder: &RunFolder,
    mut take: impl FnMut(PastTrial) -> Result<(), E>,
) -> Result<(), E> {
    let path = folder.log();
    for (line, number) in lines(&path)?.zip(1_u64..) {
        let trial: PastTrial = serde_json::from_slice(&line?)
            .map_err(|error| invalid(&path, format!("trial {number} is damaged: {error}")))?;
        if trial.format > FORMAT {
            return Err(StoreError::TooNew { path: path.clone(), found: trial.format }.into());
        }
        take(trial)?;
    }
    Ok(())
}

/// Writes the logs of `runs` as one, each line with the number of its run.
pub fn join<'a>(runs: impl Iterator<Item = &'a RunFolder>, into: &RunFolder) -> Result<(), StoreError> {
    let path = into.log();
    let mut out = BufWriter::new(File::create_new(&path).map_err(failed_to("create", &path))?);
    for (run, number) in runs.zip(1..) {
        for line in lines(&run.log())? {
            let line = line?;
            let fields = line.trim_ascii_start().strip_prefix(b"{").unwrap_or_default();
            write!(out, "{{\"run\":{number},")
                .and_then(|()| out.write_all(fields))
                .map_err(failed_to("write", &path))?;
        }
    }
    out.flush().map_err(failed_to("write", &path))
}

/// The signature and the ID of each finding and face of a run.
pub struct Signatures(Vec<(Signature, String)>);

impl Signatures {
    pub fn of(findings: &[Finding]) -> Self {
        let mut live: Vec<_> = findings.iter().filter(|finding| finding.is_live()).collect();
        // A failure without a stack goes to the most frequent that it could be, as in the hunt.
        live.sort_by_key(|finding| std::cmp::Reverse(finding.count));
        Self(live.iter().map(|finding| (finding.signature().clone(), finding.id())).collect())
    }

    /// Nothing for a pass, an artefact, or a failure that only a cut of the script had.
    pub fn id_of(&self, trial: &PastTrial) -> Option<&str> {
        let failure = trial.failure.as_ref()?;
        let exact = self.0.iter().find(|(known, _)| known == failure);
        exact.or_else(|| self.0.iter().find(|(known, _)| known.matches(failure))).map(|(_, id)| id.as_str())
    }
}
