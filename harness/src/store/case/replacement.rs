//! Keeps a finished case until the one that replaces it is finished too.
//!
//! The new one has to be measured in its final place, since even a script's path shifts its heap.

use super::{CaseFile, FILE, OWN_FILES, SHELL_SCRIPT};
use crate::store::{StoreError, failed_to, read};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Puts the earlier case back when it is dropped, unless the new one has been saved.
pub struct Replacement {
    folder: PathBuf,
    /// Beside `folder`, so that its relative paths hold if a kill leaves it there.
    previous: PathBuf,
}

impl Replacement {
    pub fn begin(folder: &Path) -> Result<Self, StoreError> {
        let this =
            Self { folder: folder.into(), previous: folder.with_added_extension("stressrun-previous") };
        this.settle()
            .and_then(|()| if folder.is_dir() { fs::rename(folder, &this.previous) } else { Ok(()) })
            .map_err(failed_to("replace", folder))?;
        Ok(this)
    }

    /// Leaves one case: the new one if its last file was written, and else the earlier one.
    fn settle(&self) -> io::Result<()> {
        if !self.previous.exists() {
            Ok(())
        } else if self.folder.join(SHELL_SCRIPT).exists() {
            self.carry_over(Path::new(""), &self.written())?;
            fs::remove_dir_all(&self.previous)
        } else {
            _ = fs::remove_dir_all(&self.folder);
            fs::rename(&self.previous, &self.folder)
        }
    }

    /// What was put into the earlier case when it was saved. All else there is the user's.
    fn written(&self) -> Vec<PathBuf> {
        let bundle = read::<CaseFile>(&self.previous.join(FILE)).ok().and_then(|file| file.bundle);
        let bundled = bundle.into_iter().flat_map(|bundle| bundle.copied.into_iter().chain(bundle.linked));
        bundled.chain(OWN_FILES.map(PathBuf::from)).collect()
    }

    /// Moves the user's files beneath `inside` to the new case, where their names are free.
    fn carry_over(&self, inside: &Path, written: &[PathBuf]) -> io::Result<()> {
        for entry in fs::read_dir(self.previous.join(inside))? {
            let entry = entry?;
            let name = inside.join(entry.file_name());
            let to = self.folder.join(&name);
            if written.contains(&name) || name.ends_with("__pycache__") || to.is_symlink() || to.is_file() {
                continue;
            } else if entry.file_type()?.is_dir() {
                self.carry_over(&name, written)?;
            } else {
                fs::create_dir_all(self.folder.join(inside))?;
                fs::rename(entry.path(), to)?;
            }
        }
        Ok(())
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        _ = self.settle();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(folder: &Path, names: &[&str], text: &str) {
        fs::create_dir(folder).unwrap();
        names.iter().for_each(|name| fs::write(folder.join(name), text).unwrap());
    }

    #[test]
    fn only_a_finished_case_replaces_another() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("case");
        let only_case = || {
            assert_eq!(home.path().read_dir().unwrap().count(), 1);
            fs::read_to_string(folder.join(FILE)).unwrap()
        };
        write(&folder, &[FILE, SHELL_SCRIPT], "first");

        let killed = std::mem::ManuallyDrop::new(Replacement::begin(&folder).unwrap());
        write(&folder, &[FILE], "killed");
        assert_eq!(fs::read_to_string(killed.previous.join(FILE)).unwrap(), "first");

        let interrupted = Replacement::begin(&folder).unwrap();
        write(&folder, &[FILE], "interrupted");
        drop(interrupted);
        assert_eq!(only_case(), "first");

        let finished = Replacement::begin(&folder).unwrap();
        write(&folder, &[FILE, SHELL_SCRIPT], "second");
        drop(finished);
        assert_eq!(only_case(), "second");
    }

    #[test]
    fn the_files_that_a_user_added_outlive_the_case() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("case");
        let bundled = "format = 1\n[bundle]\ncopied = ['data/copied']";
        write(&folder, &[FILE, SHELL_SCRIPT, "report.md", "notes"], bundled);
        write(&folder.join("data"), &["copied", "added"], "first");

        let finished = Replacement::begin(&folder).unwrap();
        write(&folder, &[FILE, SHELL_SCRIPT], "second");
        drop(finished);

        let names = ["notes", "data/added", "data/copied", "report.md"];
        assert_eq!(names.map(|name| folder.join(name).exists()), [true, true, false, false]);
        assert_eq!(fs::read_to_string(folder.join(FILE)).unwrap(), "second");
        assert_eq!(home.path().read_dir().unwrap().count(), 1);
    }
}
