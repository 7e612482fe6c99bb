//! Reads the runs to be merged, and decides which of them count.

use super::part::{MergeError, Part};
use crate::results::shard::Slot;
use crate::store::RunFolder;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Parts {
    /// Never empty.
    pub(super) counted: Vec<Part>,
    pub(super) repeated: Vec<PathBuf>,
    pub(super) missing: Vec<Slot>,
    pub(super) notes: Vec<String>,
}

impl Parts {
    /// Each path is a run, or a folder that holds runs.
    pub fn read(paths: &[PathBuf]) -> Result<Self, MergeError> {
        let mut parts = Self::read_without_gaps(paths)?;
        parts.missing = parts.gaps();
        let notes = parts.missing.chunk_by(|a, b| a.count == b.count).filter_map(missing_note);
        parts.notes.splice(0..0, notes);
        let short = parts.counted.iter().filter(|part| part.summary.interrupted);
        parts.notes.extend(short.map(|part| format!("{} was interrupted", part.name())));
        Ok(parts)
    }

    /// For shards that were stopped, or never begun, on purpose.
    pub fn read_without_gaps(paths: &[PathBuf]) -> Result<Self, MergeError> {
        let (mut parts, mut read) = (Self::default(), Vec::new());
        for path in paths {
            let runs = runs_in(path, 3);
            if runs.is_empty() {
                return Err(MergeError::NoRun(path.clone()));
            }
            for folder in runs {
                match folder.is_finished() {
                    true => read.push(Part::read(folder)?),
                    false => parts.notes.push(format!("{} never finished; left out", folder.path.display())),
                }
            }
        }
        // Which of two repeats counts must not depend on what they found.
        read.sort_by_key(|part| (part.slot(), part.summary.interrupted));
        for part in read {
            parts.add(part)?;
        }
        super::findings::share_dismissals(&mut parts.counted);
        // A shard may be missing because another failed, as in a matrix that fails fast.
        if !parts.gaps().is_empty() {
            parts.counted.iter_mut().for_each(|part| part.has_fixed_length = false);
        }
        if parts.counted.is_empty() { Err(MergeError::NoneFinished) } else { Ok(parts) }
    }

    fn gaps(&self) -> Vec<Slot> {
        let slots: BTreeSet<_> = self.counted.iter().filter_map(Part::slot).collect();
        let counts: BTreeSet<_> = slots.iter().map(|slot| slot.count.min(Slot::MOST)).collect();
        let all = counts.into_iter().flat_map(|count| (1..=count).map(move |index| Slot { index, count }));
        all.filter(|slot| !slots.contains(slot)).collect()
    }

    pub fn seed(&self) -> u64 {
        self.counted[0].summary.seed
    }

    fn add(&mut self, part: Part) -> Result<(), MergeError> {
        let unlike = self.counted.first().and_then(|first| Some((first, first.unlike(&part)?)));
        if let Some((first, what)) = unlike {
            return Err(MergeError::Unlike { a: first.folder.path.clone(), b: part.folder.path, what });
        }
        let Some(counted) = self.counted.iter().find(|counted| is_repeat(counted, &part)) else {
            self.counted.push(part);
            return Ok(());
        };
        let is_new = |id: &&str| counted.saved.findings.iter().all(|known| known.id() != *id);
        let new: Vec<_> = part.summary.findings.iter().map(|it| it.id.as_str()).filter(is_new).collect();
        let but =
            if new.is_empty() { String::new() } else { format!(", though it found {}", new.join(", ")) };
        self.notes.push(format!(
            "{} is repeated and counts once: {} is left out{but}",
            counted.name(),
            part.folder.path.display()
        ));
        self.repeated.push(part.folder.path);
        Ok(())
    }
}

/// CI systems put each artifact in a folder of its own, so runs may lie a few levels down.
fn runs_in(path: &Path, depth: u32) -> Vec<RunFolder> {
    let folder = RunFolder { path: path.into() };
    if folder.log().exists() || folder.is_finished() {
        return vec![folder];
    }
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    let paths: BTreeSet<_> = entries.map(|entry| entry.path()).collect();
    paths.iter().flat_map(|path| runs_in(path, depth - 1)).collect()
}

/// Such as "missing shards 2/9, 5/9 to 8/9".
fn missing_note(missing: &[Slot]) -> Option<String> {
    let range = |slots: &[Slot]| match slots {
        [first, _, .., last] => format!("{first} to {last}"),
        few => few.iter().map(Slot::to_string).collect::<Vec<_>>().join(", "),
    };
    let ranges: Vec<_> = missing.chunk_by(|a, b| a.index + 1 == b.index).map(range).collect();
    let noun = if missing.len() == 1 { "shard" } else { "shards" };
    (!missing.is_empty()).then(|| format!("missing {noun} {}", ranges.join(", ")))
}

fn is_repeat(part: &Part, other: &Part) -> bool {
    let (ours, theirs) = (&part.summary, &other.summary);
    match (&ours.shard, &theirs.shard) {
        (Some(a), Some(b)) => a.slot == b.slot && (ours.seed == theirs.seed || !(a.seeded && b.seeded)),
        // One seed on two machines is a comparison, and on one it is the same plans again.
        (None, None) => ours.seed == theirs.seed && super::machines::has_no_change(part, other),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_of_missing_shards_become_ranges() {
        let note = |indices: &[u32]| {
            missing_note(&indices.iter().map(|&index| Slot { index, count: 9 }).collect::<Vec<_>>())
        };
        assert_eq!(note(&[]), None);
        assert_eq!(note(&[3]).unwrap(), "missing shard 3/9");
        assert_eq!(note(&[1, 2, 5, 6, 7, 9]).unwrap(), "missing shards 1/9, 2/9, 5/9 to 7/9, 9/9");
    }
}
