//! Every logged trial as a row, safe to open in a spreadsheet.

use super::Scrubber;
use crate::store::history::{self, PastTrial, Signatures};
use crate::store::{RunFolder, StoreError};
use serde::Serialize;
use std::io;

const COLUMNS: [&str; 11] = [
    "trial", "run", "purpose", "in_hunt", "seconds", "failed", "finding", "ending", "place", "factors",
    "plan",
];

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot write the CSV: {0}")]
    Write(#[from] io::Error),
}

pub fn write(
    folder: &RunFolder,
    signatures: &Signatures,
    scrubber: &Scrubber,
    out: impl io::Write,
) -> Result<(), CsvError> {
    let (mut out, mut number) = (csv::Writer::from_writer(out), 0_u64);
    out.write_record(COLUMNS).map_err(cause)?;
    history::read::<CsvError>(folder, |trial| {
        number += 1;
        let PastTrial { purpose, plan, failure, .. } = &trial;
        let foreign = |text: Option<&str>| text.map_or_else(String::new, |text| inert(&scrubber.text(text)));
        let factors: Vec<_> = plan.factors().into_iter().map(|factor| factor.name()).collect();
        let row: [String; COLUMNS.len()] = [
            number.to_string(),
            trial.run.unwrap_or(1).to_string(),
            json(purpose).trim_matches('"').into(),
            u8::from(purpose.is_hunt()).to_string(),
            format!("{:.6}", trial.micros as f64 / 1e6),
            u8::from(failure.is_some()).to_string(),
            foreign(signatures.id_of(&trial)),
            foreign(failure.as_ref().map(|failure| failure.ending.as_str())),
            foreign(failure.as_ref().and_then(|failure| failure.place.as_deref())),
            factors.join(" "),
            foreign(Some(&json(plan))),
        ];
        Ok(out.write_record(row).map_err(cause)?)
    })?;
    Ok(out.flush()?)
}

/// The crate's own conversion hides the kind, by which a closed pipe is known.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Puts an apostrophe before whatever could begin a formula. That includes the text after a
/// semicolon, at which a spreadsheet in much of the world begins a new cell, quoted or not.
fn inert(text: &str) -> String {
    let guard = |piece: &str| {
        let start = piece.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{piece}", if is_formula { "'" } else { "" })
    };
    text.replace(['\n', '\t'], " ").split_inclusive(';').map(guard).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_can_begin_a_formula() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            ("\t@SUM(A1)", "' @SUM(A1)"),
            ("a;\"-2;+3\n=4", "a;'\"-2;'+3 =4"),
            ("a - b = c", "a - b = c"),
        ] {
            assert_eq!(super::inert(text), cell);
        }
    }
}
