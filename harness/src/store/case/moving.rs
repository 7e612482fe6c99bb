//! Copies a case to another folder, perhaps on another machine, and mends the paths that lead out.

use super::{CaseFile, FILE, SCRIPT, relative, repro, shell, write_file};
use crate::store::{StoreError, failed_to, read, write};
use std::fs;
use std::path::Path;

/// `working` is the absolute path, on this machine, of the folder that the target runs in.
pub fn copy(from: &Path, to: &Path, working: &Path) -> Result<(), StoreError> {
    let mut file: CaseFile = read(&from.join(FILE))?;
    // An archive may have turned these links into copies, which would hide a fix.
    let linked = file.bundle.iter().flat_map(|bundle| &bundle.linked);
    let linked: Vec<_> = linked.map(|name| from.join(name)).collect();
    copy_files(from, to, &|path| !linked.iter().any(|link| link == path))?;

    let to = to.canonicalize().map_err(failed_to("read", to))?;
    let new = relative(working, &to);
    let old = file.target.folder.replace(new.clone()).unwrap_or_default();
    write_file(&to, &file)?;
    if let Some(bundle) = &file.bundle {
        bundle.repair(&to, working);
        let original = relative(&working.join(&bundle.original), &to);
        edit(&to.join(SCRIPT), 0o666, |text| repro::with_original(text, &original))?;
    }
    edit(&to.join("repro.sh"), 0o777, |text| shell::with_folder(text, &old, &new))
}

fn edit(path: &Path, mode: u32, change: impl FnOnce(&str) -> String) -> Result<(), StoreError> {
    write(path, change(&fs::read_to_string(path).map_err(failed_to("read", path))?).as_bytes(), mode)
}

/// Leaves out links.
fn copy_files(from: &Path, to: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<(), StoreError> {
    fs::create_dir_all(to).map_err(failed_to("create", to))?;
    for entry in fs::read_dir(from).map_err(failed_to("read", from))? {
        let entry = entry.map_err(failed_to("read", from))?;
        let (path, copy) = (entry.path(), to.join(entry.file_name()));
        match entry.file_type().map_err(failed_to("read", &path))? {
            _ if !is_wanted(&path) => {}
            kind if kind.is_dir() => copy_files(&path, &copy, is_wanted)?,
            kind if kind.is_file() => _ = fs::copy(&path, copy).map_err(failed_to("copy", &path))?,
            _ => {}
        }
    }
    Ok(())
}
