//! Identifies loaded files: their packages, build IDs and digests.

use super::{LoadedFile, Owners};
use crate::exec::inspect::Library;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A file, with the size and the time of its last change.
type Version = (PathBuf, [i64; 4]);

/// A run takes a fingerprint for each of its cases, and its libraries can fill gigabytes.
fn known() -> MutexGuard<'static, BTreeMap<Version, LoadedFile>> {
    static KNOWN: Mutex<BTreeMap<Version, LoadedFile>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn describe(paths: &BTreeSet<PathBuf>) -> BTreeMap<String, LoadedFile> {
    let owners = Owners::default();
    let mut files = BTreeMap::new();
    for path in paths {
        let package = owners.of(path);
        let (package, version) = package.map(|package| (package.name, package.version)).unzip();
        let name = owners.name(path, 1);
        let mut names = std::iter::once(name.clone()).chain((2..).map(|copy| format!("{name} #{copy}")));
        let free = names.find(|name| !files.contains_key(name)).unwrap_or_default();
        files.insert(free, LoadedFile { package, version, ..identify(path).unwrap_or_default() });
    }
    files
}

/// Its build ID and its digest.
pub fn identify(path: &Path) -> Option<LoadedFile> {
    let about = path.metadata().ok().filter(|about| about.is_file())?;
    let version = (path.into(), [about.ino() as i64, about.size() as i64, about.ctime(), about.ctime_nsec()]);
    let read = || LoadedFile {
        build_id: Library::open(path).and_then(|library| library.build_id().map(hex::encode)),
        sha256: sha256(path),
        ..LoadedFile::default()
    };
    Some(known().entry(version).or_insert_with(read).clone())
}

fn sha256(path: &Path) -> Option<String> {
    let (mut file, mut digest, mut buffer) = (File::open(path).ok()?, Sha256::new(), vec![0; 1 << 17]);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Some(hex::encode(digest.finalize())),
            Ok(len) => digest.update(&buffer[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => return None,
        }
    }
}
