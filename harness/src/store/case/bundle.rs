//! The local files that a saved script relies on.
//!
//! Small modules and data files are copied beside it. Packages and native libraries are the program
//! under test, so they are linked: a fix to them must be seen.

use super::{OWN_FILES, relative};
use crate::store::{StoreError, failed_to};
use crate::target::Target;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bundle {
    /// The script that was shrunk. The other paths are relative to its folder, and to the case.
    pub original: PathBuf,
    /// Without it, `check` runs the shrunk script whatever becomes of the original.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub original_sha256: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub copied: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub linked: BTreeSet<PathBuf>,
    /// The local modules that were shrunk along with the script, each with the SHA-256 of its whole text.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shrunk: BTreeMap<PathBuf, String>,
}

impl Bundle {
    pub(super) fn gather(
        case: &Path,
        [target, unshrunk]: [&Target; 2],
        script: &Path,
        opened: &[PathBuf],
    ) -> Result<Self, StoreError> {
        // Code from the command line has no file.
        let script = script.canonicalize().unwrap_or_else(|_| script.into());
        let home = script.parent().unwrap_or(&script);
        let mut bundle = Self {
            original: relative(&script, &target.folder),
            original_sha256: unshrunk.digest(),
            ..Self::default()
        };
        let local = opened
            .iter()
            .filter_map(|path| Some(source_of(&tidied(path)).strip_prefix(home).ok()?.to_owned()));
        let mut bytes = 0;
        for name in local
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter(|name| is_wanted(home, name) && home.join(name) != script)
            .take(MAX_FILES)
        {
            let (from, top) = (home.join(&name), name.iter().take(1).collect::<PathBuf>());
            let size = from.metadata().map_or(u64::MAX, |metadata| metadata.len());
            if home.join(&top).join("__init__.py").exists() && !case.starts_with(home.join(&top)) {
                bundle.linked.insert(top);
            } else if size > MAX_FILE_BYTES || bytes + size > MAX_BYTES || is_native(&from) {
                bundle.linked.insert(name);
            } else {
                bytes += size;
                with_parent(&case.join(&name), |to| fs::copy(&from, to).map(drop))
                    .map_err(failed_to("copy", &from))?;
                bundle.copied.insert(name);
            }
        }
        bundle.put_shrunk_modules(case, home, target)?;
        bundle
            .linked
            .iter()
            .try_for_each(|name| link(case, home, name).map_err(failed_to("link", &home.join(name))))?;
        Ok(bundle)
    }

    /// Writes the modules that shrinking has cut, and notes them. It also notes each module that
    /// the script no longer imports itself, since that may have been moved into it.
    fn put_shrunk_modules(&mut self, case: &Path, home: &Path, target: &Target) -> Result<(), StoreError> {
        let Some(cut) = target.as_script().and_then(|script| script.rewritten.as_ref()) else {
            return Ok(());
        };
        let imported: Vec<_> = target
            .steps
            .iter()
            .flat_map(|step| &step.modules)
            .map(|name| PathBuf::from(format!("{name}.py")))
            .collect();
        let is_gone =
            |name: &&PathBuf| name.extension().is_some_and(|it| it == "py") && !imported.contains(name);
        let names = self.copied.iter().filter(is_gone).cloned().chain(cut.keys().map(PathBuf::from));
        self.shrunk = names.filter_map(|name| Some((name.clone(), digest(&home.join(name))?))).collect();
        self.copied.extend(cut.keys().map(PathBuf::from));
        cut.iter().try_for_each(|(name, text)| {
            fs::write(case.join(name), text).map_err(failed_to("write", &case.join(name)))
        })
    }

    /// Whether a module that was shrunk has changed in the folder where the original script lies.
    pub(super) fn has_outdated_module(&self, original: &Path) -> bool {
        self.shrunk.iter().any(|(name, then)| digest(&original.with_file_name(name)).as_ref() != Some(then))
    }

    /// Points the links at the originals again, after the case has been moved away from them.
    pub(super) fn repair(&self, case: &Path, working: &Path) {
        let Some(home) = working.join(&self.original).parent().and_then(|home| home.canonicalize().ok())
        else {
            return;
        };
        let is_inside = |name: &&PathBuf| name.components().all(|part| matches!(part, Component::Normal(_)));
        for name in self
            .linked
            .iter()
            .filter(is_inside)
            .filter(|name| !case.join(name).exists() && home.join(name).exists())
        {
            // In a read-only case the script will say what it cannot find.
            _ = fs::remove_file(case.join(name));
            _ = link(case, &home, name);
        }
    }
}

fn digest(file: &Path) -> Option<String> {
    Some(hex::encode(Sha256::digest(fs::read(file).ok()?)))
}

fn with_parent(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(path))
}

fn link(case: &Path, home: &Path, name: &Path) -> std::io::Result<()> {
    with_parent(&case.join(name), |at| symlink(relative(&home.join(name), at.parent().unwrap_or(case)), at))
}

/// Without `.` and `..`, and with links left as they are.
fn tidied(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part == Component::ParentDir {
            _ = tidy.pop()
        } else {
            tidy.push(part)
        }
        tidy
    })
}

/// Python opens only the compiled form of a module that is cached.
fn source_of(path: &Path) -> PathBuf {
    let cache = path.parent().filter(|parent| parent.ends_with("__pycache__"));
    let module = path.file_name().and_then(|name| name.to_str()?.split('.').next());
    cache
        .zip(module)
        .map_or_else(|| path.into(), |(cache, module)| cache.with_file_name(format!("{module}.py")))
}

/// Not the case's own names, hidden files, or an environment that happens to lie beside the script.
fn is_wanted(home: &Path, name: &Path) -> bool {
    let top = name.iter().next().unwrap_or_default();
    let is_installed =
        home.join(top).join("pyvenv.cfg").exists() || name.to_string_lossy().contains("lib/python3");
    let is_system = home.parent().is_none() && name.components().count() > 1;
    !is_installed
        && !is_system
        && !top.to_string_lossy().starts_with('.')
        && !OWN_FILES.iter().any(|own| top == *own)
        && home.join(name).is_file()
}

fn is_native(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
}
