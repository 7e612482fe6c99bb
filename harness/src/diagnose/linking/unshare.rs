//! Private copies of libraries, in which chosen symbols are no longer shared.

use super::Links;
use super::sharing::Shared;
use crate::exec::Swap;
use crate::exec::allows_execution;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The words for an experiment's two arms.
pub const TREATED: &str = "with a copy of the library that keeps its own";
pub const SHAM: &str = "with an unchanged copy";

/// A library can be large, so each is copied once and then patched in place.
#[derive(Default)]
pub struct Copies {
    folder: Option<TempDir>,
    by_original: BTreeMap<PathBuf, PathBuf>,
    /// The copy, the place and the bytes to put back.
    patches: Vec<(PathBuf, u64, [u8; 2])>,
}

/// A copy in a `noexec` folder would fail to load, which would look like a failure that stays.
fn folder_for_code() -> io::Result<TempDir> {
    let runs_code = |place: &PathBuf| allows_execution(place);
    let places = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()]
        .into_iter()
        .chain(std::env::current_dir());
    let made = places
        .filter(runs_code)
        .find_map(|place| tempfile::Builder::new().prefix("stressrun-").tempdir_in(place).ok());
    made.ok_or_else(|| io::Error::other("no temporary folder may hold code; set TMPDIR to one that may"))
}

impl Copies {
    pub fn of(&mut self, original: &Path) -> io::Result<PathBuf> {
        if let Some(copy) = self.by_original.get(original) {
            return Ok(copy.clone());
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(folder_for_code()?),
        };
        // Under its own name, since a stack may show the copy's.
        let place = folder.path().join(self.by_original.len().to_string());
        let copy = place.join(original.file_name().unwrap_or_default());
        fs::create_dir_all(place)?;
        fs::copy(original, &copy)?;
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o700))?;
        self.by_original.insert(original.into(), copy.clone());
        Ok(copy)
    }

    /// Unchanged copies of the modules that use these symbols.
    pub fn swaps(&mut self, links: &Links, symbols: &[Shared]) -> io::Result<Vec<Swap>> {
        for (copy, at, bytes) in self.patches.drain(..).rev() {
            File::options().write(true).open(copy)?.write_all_at(&bytes, at)?;
        }
        let users: std::collections::BTreeSet<_> =
            symbols.iter().map(|it| &links.modules[it.user].path).collect();
        users.into_iter().map(|path| Ok(Swap { original: path.clone(), stand_in: self.of(path)? })).collect()
    }

    /// The same, with each symbol bound to its own module's definition.
    pub fn unsharing(&mut self, links: &Links, symbols: &[Shared]) -> io::Result<Vec<Swap>> {
        /// Of `st_info` in a symbol's entry. `st_other` follows it.
        const INFO: u64 = 4;
        const HIDDEN: u8 = 2;
        let swaps = self.swaps(links, symbols)?;
        for shared in symbols {
            let copy = self.of(&links.modules[shared.user].path)?;
            let file = File::options().read(true).write(true).open(&copy)?;
            for at in
                [shared.unused].into_iter().chain(shared.guard).map(|definition| definition.entry + INFO)
            {
                let mut bytes = [0; 2];
                file.read_exact_at(&mut bytes, at)?;
                // `STB_LOCAL` is zero. Lazy binding heeds only the visibility.
                file.write_all_at(&[bytes[0] & 0xf, HIDDEN], at)?;
                self.patches.push((copy.clone(), at, bytes));
            }
        }
        Ok(swaps)
    }
}
