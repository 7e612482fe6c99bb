//! Shared, immutable bytes, which let parsers own their input without copying a file.

use std::fmt;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::rc::Rc;

use memmap2::Mmap;

#[derive(Clone)]
pub struct Bytes {
    backing: Rc<Backing>,
    /// Always within `backing`.
    range: Range<usize>,
}

enum Backing {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn map(path: &Path) -> Option<Self> {
        // Opening a pipe would block, and opening a device can have effects.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        // SAFETY: sound while nobody rewrites the file, which the dynamic loader assumes too. The
        // cache compares size and modification time before each request, and drops a changed file.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        Some(Self { range: 0..map.len(), backing: Rc::new(Backing::Mapped(map)) })
    }

    /// A handle to `part`, which must have been borrowed from `self`.
    pub fn share(&self, part: &[u8]) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        let end = start + part.len();
        (end <= self.len()).then(|| Self {
            backing: self.backing.clone(),
            range: self.range.start + start..self.range.start + end,
        })
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), backing: Rc::new(Backing::Owned(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::Mapped(map) => &map[self.range.clone()],
            Backing::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Bytes({:?})", self.range)
    }
}

// SAFETY: the bytes live behind an `Rc` that is never mutated, so moving a handle does not move them.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the same `Rc` and range, so it dereferences to the same address.
unsafe impl gimli::CloneStableDeref for Bytes {}
