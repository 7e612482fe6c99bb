//! Many small reads of a process's memory, or of a copy of its stack.

use std::collections::HashMap;

use super::process::Process;
use crate::control::SMALL_PAGE;

/// The end of user space with five-level paging.
pub const USER_END: u64 = 1 << 56;

/// Whether `value` could be the address of a structure. Adding a field's offset cannot overflow it.
pub fn is_pointer(value: u64) -> bool {
    (SMALL_PAGE..USER_END).contains(&value) && value.is_multiple_of(8)
}

/// Fetches whole pages and keeps them, since a system call costs more than copying one.
pub struct Memory<'p> {
    process: &'p Process,
    pages: HashMap<u64, Option<Vec<u8>>>,
}

impl<'p> Memory<'p> {
    /// Bounds the cache at 16 MB, however far damaged pointers lead.
    const MAX_PAGES: usize = 4096;

    pub fn new(process: &'p Process) -> Self {
        let pages = HashMap::new();
        Self { process, pages }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// The word at `address`, if it could be the address of a structure.
    pub fn pointer(&mut self, address: u64) -> Option<u64> {
        self.word(address).filter(|&value| is_pointer(value))
    }

    pub fn int(&mut self, address: u64) -> Option<i32> {
        self.array(address).map(i32::from_le_bytes)
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let within = address % SMALL_PAGE;
            let available = &self.page(address - within)?[within as usize..];
            let (now, later) = into.split_at_mut(available.len().min(into.len()));
            now.copy_from_slice(&available[..now.len()]);
            address = address.checked_add(now.len() as u64)?;
            into = later;
        }
        Some(())
    }

    fn page(&mut self, start: u64) -> Option<&[u8]> {
        if self.pages.len() > Self::MAX_PAGES {
            self.pages.clear();
        }
        let fetch = || {
            let mut page = vec![0; SMALL_PAGE as usize];
            (self.process.read(start, &mut page) == page.len()).then_some(page)
        };
        self.pages.entry(start).or_insert_with(fetch).as_deref()
    }
}

/// A copy of a stack, from `sp` upward.
pub struct SavedStack<'a> {
    sp: u64,
    bytes: &'a [u8],
}

impl<'a> SavedStack<'a> {
    pub fn new(sp: u64, bytes: &'a [u8]) -> Self {
        Self { sp, bytes }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.sp)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }
}
