//! What the folders that a target writes to held when a run began, and what has changed in them since.
//!
//! It is taken in every run and needed in few, so it is bounded. What lies beyond the bounds is never compared.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Below its top level, the working folder is read for this long, the shallowest folders first.
const TIME: Duration = Duration::from_millis(10);
/// A folder with more entries is left out.
const MAX_ENTRIES: usize = 5000;
/// The contents of files are kept up to these sizes, for one and for all.
const MAX_FILE: u64 = 256 << 10;
const MAX_KEPT: u64 = 4 << 20;
pub(super) const BYTECODE_CACHE: &str = "__pycache__";

/// A file or folder that is no longer as it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: PathBuf,
    pub before: Before,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Before {
    Absent,
    Folder,
    File {
        contents: Vec<u8>,
        mode: u32,
    },
    /// Such as a large file, or a link.
    Unknown,
}

struct Entry {
    stamp: Stamp,
    before: Before,
}

/// The size of a file and the time of its last change. All folders have the same.
type Stamp = Option<(u64, i64, i64)>;

fn stamp(about: &Metadata) -> Stamp {
    (!about.is_dir()).then(|| (about.len(), about.mtime(), about.mtime_nsec()))
}

#[derive(Default)]
pub struct Baseline {
    /// The working folder and those in it, each with its entries.
    folders: BTreeMap<PathBuf, BTreeMap<PathBuf, Entry>>,
    /// When an entry was last added to each of them or removed, and whether it had a bytecode cache.
    marks: BTreeMap<PathBuf, (Option<std::time::SystemTime>, bool)>,
    /// The names in the folders that other programs use too.
    shared: BTreeMap<PathBuf, Vec<PathBuf>>,
}

/// Where programs keep temporary files and shared memory.
pub(super) fn shared_folders() -> Vec<PathBuf> {
    let named = ["/tmp".into(), "/dev/shm".into(), std::env::temp_dir()];
    let mut folders: Vec<_> = named.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    folders.sort();
    folders.dedup();
    folders
}

/// In the order of their names. JSON cannot hold one that is not UTF-8.
fn entries(folder: &Path) -> Option<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.to_str().is_some() && !path.ends_with(BYTECODE_CACHE));
    let mut paths: Vec<_> = paths.take(MAX_ENTRIES + 1).collect();
    paths.sort();
    (paths.len() <= MAX_ENTRIES).then_some(paths)
}

/// Whether it is the kernel's, a repository's history, an environment, build output, or a run of stressrun.
fn is_foreign(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == ".git"
        || ["/proc", "/sys", "/dev"].map(Path::new).contains(&path)
        || name.starts_with("stressrun-")
        || ["pyvenv.cfg", "CACHEDIR.TAG", "trials.jsonl"].iter().any(|mark| path.join(mark).exists())
}

fn mark(folder: &Path) -> (Option<std::time::SystemTime>, bool) {
    (folder.metadata().and_then(|about| about.modified()).ok(), folder.join(BYTECODE_CACHE).exists())
}

impl Baseline {
    pub fn take(working: &Path) -> Self {
        let (mut baseline, until, mut room) = (Self::default(), Instant::now() + TIME, MAX_KEPT);
        let mut waiting = VecDeque::from([working.to_owned()]);
        while let Some(folder) = waiting.pop_front().filter(|it| it == working || Instant::now() < until) {
            let Some(paths) = entries(&folder) else { continue };
            let entry = |path: PathBuf| {
                let about = path.symlink_metadata().ok()?;
                let is_kept = about.is_file() && about.len() <= MAX_FILE.min(room);
                // A file may be growing. The kernel's own claim to be empty, and reading one may block.
                let read = || {
                    let mut contents = Vec::new();
                    File::open(&path)?.take(about.len()).read_to_end(&mut contents).map(|_| contents)
                };
                let before = match is_kept.then(read) {
                    Some(Ok(contents)) => {
                        room -= about.len();
                        Before::File { contents, mode: about.mode() }
                    }
                    _ if about.is_dir() => Before::Folder,
                    _ => Before::Unknown,
                };
                waiting.extend((about.is_dir() && !is_foreign(&path)).then(|| path.clone()));
                Some((path, Entry { stamp: stamp(&about), before }))
            };
            let entries = paths.into_iter().filter_map(entry).collect();
            baseline.marks.insert(folder.clone(), mark(&folder));
            baseline.folders.insert(folder, entries);
        }
        let shared = shared_folders().into_iter().filter(|folder| !baseline.folders.contains_key(folder));
        baseline.shared = shared.filter_map(|folder| Some((folder.clone(), entries(&folder)?))).collect();
        baseline
    }

    /// A folder comes before what is in it.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        let new = |path: PathBuf| (!is_foreign(&path)).then_some(Change { path, before: Before::Absent });
        for (folder, known) in &self.folders {
            let changed = known.iter().filter(|(path, entry)| {
                path.symlink_metadata().ok().is_none_or(|about| stamp(&about) != entry.stamp)
            });
            changes
                .extend(changed.map(|(path, it)| Change { path: path.clone(), before: it.before.clone() }));
            changes.extend(
                entries(folder).into_iter().flatten().filter(|it| !known.contains_key(it)).filter_map(new),
            );
        }
        let user = nix::unistd::geteuid().as_raw();
        for (folder, known) in &self.shared {
            let is_own = |path: &PathBuf| path.symlink_metadata().is_ok_and(|about| about.uid() == user);
            let added = entries(folder).into_iter().flatten().filter(|it| known.binary_search(it).is_err());
            changes.extend(added.filter(is_own).filter_map(new));
        }
        changes
    }

    /// Whether anything has been created or removed in the working folder, if only for a moment.
    pub fn was_written_to(&self) -> bool {
        self.marks.iter().any(|(folder, before)| {
            let now = mark(folder);
            now.0 != before.0 && now.1 == before.1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_reads_the_kernel_s_files() {
        let folder = Path::new("/proc/sys/kernel");
        let before = &Baseline::take(folder).folders[folder][&folder.join("ostype")].before;
        assert!(matches!(before, Before::File { contents, .. } if contents.is_empty()), "{before:?}");
    }

    #[test]
    fn it_tells_what_is_new_changed_and_gone_but_not_a_bytecode_cache() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        ["same", "changed", "gone"].into_iter().for_each(|name| fs::write(at(name), name).unwrap());
        let baseline = Baseline::take(folder.path());
        fs::write(at("changed"), "").unwrap();
        fs::remove_file(at("gone")).unwrap();
        ["new", BYTECODE_CACHE].into_iter().for_each(|name| fs::create_dir(at(name)).unwrap());

        let changes = baseline.changes().into_iter().filter(|it| it.path.starts_with(folder.path()));
        let before = |change: Change| match change.before {
            Before::File { contents, .. } => (change.path, String::from_utf8(contents).ok()),
            _ => (change.path, None),
        };
        let expected = [("changed", Some("changed")), ("gone", Some("gone")), ("new", None)];
        assert_eq!(
            changes.map(before).collect::<Vec<_>>(),
            expected.map(|(name, text)| (at(name), text.map(String::from)))
        );
    }
}
