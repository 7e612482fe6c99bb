//! Reads the runs to be merged, and decides which of them count.

use crate::engine::Purpose;
use crate::plan::Factor;
use crate::results::shard::{Shard, Slot};
use crate::results::summary::{Rate, Summary};
use crate::stats::Stopping;
use crate::store::history::{self, Signatures};
use crate::store::{RunFolder, SavedRun, StoreError};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("{} is not a run, and holds none; a run is a folder with a summary.json", .0.display())]
    NoRun(PathBuf),
    #[error("none of the runs has finished, so there is nothing to merge")]
    NoneFinished,
    #[error("{} is itself a merge; name the runs that it was made from", .0.display())]
    Nested(PathBuf),
    #[error("{} and {} cannot be merged: they ran {what}", a.display(), b.display())]
    Unlike { a: PathBuf, b: PathBuf, what: &'static str },
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Part {
    pub folder: RunFolder,
    pub summary: Summary,
    pub saved: SavedRun,
    /// Whether its number of trials was set beforehand, and with it that of its whole hunt.
    pub has_fixed_length: bool,
    /// The fresh starts whose factors were drawn independently, each with the finding that it showed.
    pub varied: Vec<(Vec<Factor>, Option<String>)>,
}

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
        let Some(counted) = self.counted.iter().find(|counted| counted.is_repeated_by(&part)) else {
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

/// As far as a summary shows it.
fn has_fixed_length(Summary { shard, trials, as_written, .. }: &Summary) -> bool {
    let fixed = Rate::new(as_written.tally(), Stopping::Fixed);
    shard.as_ref().and_then(Shard::share) == Some(*trials)
        || as_written.failures > 0 && as_written.method == fixed.method
}

impl Part {
    fn read(folder: RunFolder) -> Result<Self, MergeError> {
        let (summary, saved) = (folder.summary()?, folder.saved()?);
        if summary.merged.is_some() {
            return Err(MergeError::Nested(folder.path));
        }
        let (signatures, mut varied) = (Signatures::of(&saved.findings), Vec::new());
        history::read::<StoreError>(&folder, |trial| {
            if trial.purpose == Purpose::Random {
                varied.push((trial.plan.factors(), signatures.id_of(&trial).map(String::from)));
            }
            Ok(())
        })?;
        Ok(Self { has_fixed_length: has_fixed_length(&summary), folder, summary, saved, varied })
    }

    pub fn slot(&self) -> Option<Slot> {
        self.summary.shard.as_ref().map(|shard| shard.slot)
    }

    fn name(&self) -> String {
        self.slot().map_or_else(|| self.folder.path.display().to_string(), |slot| format!("shard {slot}"))
    }

    /// Only shards record theirs, since the others' summaries may be meant for the public.
    pub fn host(&self) -> Option<&str> {
        self.summary.shard.as_ref().map(|shard| shard.host.as_str()).filter(|host| !host.is_empty())
    }

    fn is_repeated_by(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.summary, &other.summary);
        match (&ours.shard, &theirs.shard) {
            (Some(a), Some(b)) => a.slot == b.slot && (ours.seed == theirs.seed || !(a.seeded && b.seeded)),
            // One seed on two machines is a comparison, and on one it is the same plans again.
            (None, None) => ours.seed == theirs.seed && super::machines::has_no_change(self, other),
            _ => false,
        }
    }

    /// Each machine may keep the target in another folder.
    fn unlike(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.saved, &other.saved);
        let names = |words: &[String]| -> Vec<String> {
            let name =
                |word: &String| word.rsplit('/').next().filter(|_| word.starts_with('/')).map(Into::into);
            words.iter().map(|word| name(word).unwrap_or_else(|| word.clone())).collect()
        };
        let [a, b] = [&ours.target, &theirs.target];
        if a.script.is_some() && b.script.is_some() && ours.steps_sha256 != theirs.steps_sha256 {
            Some("different scripts, or different versions of one")
        } else if names(&a.command) != names(&b.command) || names(&a.load) != names(&b.load) {
            Some("different targets")
        } else if names(&a.args) != names(&b.args) {
            Some("the target with different arguments")
        } else if (&a.rules.fail_on, &a.rules.ignore) != (&b.rules.fail_on, &b.rules.ignore) {
            Some("with different --fail-on or --ignore")
        } else {
            None
        }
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
