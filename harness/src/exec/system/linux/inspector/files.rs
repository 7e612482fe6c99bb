//! Finds the file behind an address, and keeps parsed files for as long as they stay unchanged.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::process::{Mapping, Process};
use crate::exec::inspect::binary::{Binary, Bytes};
use crate::exec::inspect::frame::DELETED;
use crate::exec::inspect::place::{Pc, Place};

const VDSO: &str = "[vdso]";
/// A target that builds a library in every trial must not grow the cache for ever. Only files that appear
/// in stacks are cached, so no other target comes near this.
const MAX_FILES: usize = 512;

/// The cache of parsed files.
#[derive(Default)]
pub struct Files {
    entries: HashMap<PathBuf, (Stamp, Option<Rc<Binary>>)>,
}

/// Tells apart the files that have had one path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    Named {
        inode: u64,
        size: u64,
        modified: (i64, i64),
    },
    /// A deleted file or a memfd. The cache keeps it mapped, so its inode's number cannot be reused.
    Unnamed {
        inode: u64,
    },
}

impl Files {
    /// The modules of a process. The view checks once whether each file has changed, so it is short-lived.
    pub fn of<'p>(&mut self, process: &'p Process) -> Modules<'_, 'p> {
        Modules { files: self, process, checked: HashMap::new() }
    }

    pub fn by_path(&mut self, path: &Path) -> Option<Rc<Binary>> {
        if !is_unnamed(path) {
            let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
            let stamp = Stamp::Named {
                inode: metadata.ino(),
                size: metadata.size(),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
            };
            return self.cached(path, stamp, || Bytes::map(path));
        }
        if let Some((_, Some(binary))) = self.entries.get(path) {
            return Some(binary.clone());
        }
        let link = descriptors("/proc/self/fd".into()).find(|link| leads_to(link, path))?;
        let inode = fs::metadata(&link).ok()?.ino();
        self.cached(path, Stamp::Unnamed { inode }, || Bytes::map(&link))
    }

    fn by_mapping(&mut self, process: &Process, mapping: &Mapping) -> Option<Rc<Binary>> {
        let (path, inode) = (&mapping.path, mapping.inode);
        if is_unnamed(path) {
            self.cached(path, Stamp::Unnamed { inode }, || recover(process, mapping))
        } else {
            self.by_path(path)
        }
    }

    fn cached(
        &mut self,
        path: &Path,
        stamp: Stamp,
        open: impl FnOnce() -> Option<Bytes>,
    ) -> Option<Rc<Binary>> {
        if let Some((known, binary)) = self.entries.get(path)
            && *known == stamp
        {
            return binary.clone();
        }
        // A failure to open is not remembered: the next process may still hold the file.
        let binary = Binary::parse(open()?).map(Rc::new);
        if self.entries.len() >= MAX_FILES {
            self.entries.clear();
        }
        self.entries.insert(path.into(), (stamp, binary.clone()));
        binary
    }
}

/// The modules of one process.
pub struct Modules<'f, 'p> {
    files: &'f mut Files,
    pub process: &'p Process,
    /// By the mapping's start address.
    checked: HashMap<u64, Option<Loaded>>,
}

/// A file as one process has loaded it.
#[derive(Clone)]
pub struct Loaded {
    pub binary: Rc<Binary>,
    /// A run-time address less its ELF virtual address.
    pub bias: u64,
}

impl<'p> Modules<'_, 'p> {
    pub fn load(&mut self, mapping: &Mapping) -> Option<Loaded> {
        let start = mapping.addresses.start;
        let load = || {
            let binary = self.files.by_mapping(self.process, mapping)?;
            let bias = start.wrapping_sub(binary.elf.code_address(mapping.file_offset)?);
            Some(Loaded { binary, bias })
        };
        self.checked.entry(start).or_insert_with(load).clone()
    }

    /// Where `address` is, unless it is outside all code.
    pub fn place(&mut self, address: u64, pc: Pc) -> Option<Place<'p>> {
        let mapping = self.process.code_at(pc.instruction(address))?;
        let loaded = self.load(mapping);
        let offset = match &loaded {
            Some(loaded) => address.wrapping_sub(loaded.bias),
            None if mapping.path.as_os_str().is_empty() => 0,
            None => (address - mapping.addresses.start).wrapping_add(mapping.file_offset),
        };
        Some(Place { path: &mapping.path, binary: loaded.map(|loaded| loaded.binary), offset, pc })
    }
}

/// Whether `path`, from a memory map, is only a label that cannot be opened.
fn is_unnamed(path: &Path) -> bool {
    let path = path.as_os_str();
    path == VDSO || path.as_bytes().ends_with(DELETED.as_bytes())
}

/// The contents of the vDSO, a memfd or a deleted file.
fn recover(process: &Process, mapping: &Mapping) -> Option<Bytes> {
    let (start, end) = (mapping.addresses.start, mapping.addresses.end);
    if mapping.path.as_os_str() == VDSO {
        let mut image = vec![0; (end - start) as usize];
        return (process.read(start, &mut image) == image.len()).then(|| image.into());
    }
    let is_the_file = |link: &PathBuf| {
        leads_to(link, &mapping.path) && fs::metadata(link).is_ok_and(|m| m.ino() == mapping.inode)
    };
    // `map_files` comes last because it opens only for a privileged user.
    ["/proc/self/fd".into(), process.proc_path("fd")]
        .into_iter()
        .flat_map(descriptors)
        .chain([process.proc_path("exe")])
        .filter(is_the_file)
        .chain([process.proc_path(&format!("map_files/{start:x}-{end:x}"))])
        .find_map(|link| Bytes::map(&link))
}

fn descriptors(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn leads_to(link: &Path, path: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target == path)
}
