//! One watched block. It is filled with a pattern when it is allocated and when it is freed, and has canary
//! bytes on each side. Damage to either is reported.

use super::settings;
use crate::control::{self, GuardRecord};
use crate::{next, state, sys};
use core::sync::atomic::Ordering::Relaxed;

/// The canary is neither zero nor text, since an overrun that writes the same byte would go unseen.
const CANARY: u8 = 0xfb;
/// The alignment that `malloc` guarantees.
pub const MIN_ALIGN: usize = 16;

#[derive(Clone, Copy)]
pub enum Placement {
    /// Inside a larger block from the program's allocator.
    Padded { before: u16, after: u16 },
    /// On pages of its own.
    Guarded { record: u16 },
}

#[derive(Clone, Copy)]
pub struct Block {
    pub address: usize,
    pub size: usize,
    allocated_at: u64,
    /// Zero while the block is live.
    pub freed_at: u64,
    pub placement: Placement,
    /// How often `realloc` has moved it.
    pub moves: u8,
    /// The byte that it was filled with when freed, or zero.
    scrub: u8,
}

pub fn place_padded(size: usize, align: usize) -> Option<(usize, Placement)> {
    let align = align.max(MIN_ALIGN);
    let after = settings().padding.min(1024) as usize;
    let before = after.next_multiple_of(align);
    // SAFETY: `memalign` takes an alignment and a size, and is `malloc` for the least alignment.
    let outer = unsafe { next::memalign.call(align, before + size + after, 0, 0) };
    let placement = Placement::Padded { before: before as u16, after: after as u16 };
    (outer != 0).then_some((outer + before, placement))
}

impl Block {
    pub fn new(address: usize, size: usize, placement: Placement, moves: u8, allocated_at: u64) -> Self {
        Self { address, size, allocated_at, freed_at: 0, placement, moves, scrub: 0 }
    }

    /// The canaries before and after the block, as offsets from its start.
    fn canaries(&self) -> [core::ops::Range<isize>; 2] {
        let (before, after) = match self.placement {
            Placement::Padded { before, after } => (before as isize, after as isize),
            Placement::Guarded { .. } => {
                let (block, size) = (self.address as u64, self.size as u64);
                let pages = GuardRecord { block, size, freed: 0 }.pages(sys::page_size());
                ((block - pages.start).min(64) as isize, (pages.end - block - size).min(64) as isize)
            }
        };
        let size = self.size as isize;
        [-before..0, size..size + after]
    }

    fn fill(&self, range: core::ops::Range<isize>, byte: u8) {
        // SAFETY: the range lies in the block or its canaries, which only the shim may use now.
        unsafe { (self.address as *mut u8).offset(range.start).write_bytes(byte, range.len()) };
    }

    /// The first offset in `range` that does not hold `byte`.
    fn damage(&self, range: core::ops::Range<isize>, byte: u8) -> Option<isize> {
        // SAFETY: the range lies in the block or its canaries, which are mapped.
        let bytes = unsafe {
            core::slice::from_raw_parts((self.address as *const u8).offset(range.start), range.len())
        };
        // Without an early exit the common case is vectorized.
        if bytes.iter().fold(0, |differences, &found| differences | found ^ byte) == 0 {
            return None;
        }
        bytes.iter().position(|&found| found != byte).map(|at| range.start + at as isize)
    }

    pub fn prepare(&self) {
        self.canaries().into_iter().for_each(|canary| self.fill(canary, CANARY));
        if settings().junk != 0 {
            self.fill(0..self.size as isize, settings().junk);
        }
    }

    /// Marks the block as freed from `site`.
    pub fn retire(&mut self, site: u64) {
        if self.freed_at != 0 {
            self.report(control::MISUSE_DOUBLE_FREE, 0);
        }
        self.check();
        self.freed_at = site;
        if settings().scrub != 0 && matches!(self.placement, Placement::Padded { .. }) {
            self.scrub = settings().scrub;
            self.fill(0..self.size as isize, self.scrub);
        }
    }

    pub fn check(&self) {
        if self.freed_at != 0 && matches!(self.placement, Placement::Guarded { .. }) {
            return;
        }
        if let Some(offset) = self.canaries().into_iter().find_map(|at| self.damage(at, CANARY)) {
            self.report(control::MISUSE_OVERFLOW, offset);
        }
        if self.scrub != 0
            && let Some(offset) = self.damage(0..self.size as isize, self.scrub)
        {
            self.report(control::MISUSE_STALE_WRITE, offset);
        }
    }

    /// Returns the memory to the program's allocator.
    pub fn give_back(self) {
        if let Placement::Padded { before, .. } = self.placement {
            // SAFETY: `place_padded` got this address from the allocator.
            unsafe { next::free.call(self.address - usize::from(before), 0, 0, 0) };
        }
    }

    #[cold]
    fn report(&self, kind: u32, offset: isize) -> ! {
        if let Some(control) = state::control() {
            let misuse = &control.log.misuse;
            misuse.process.store(sys::pid(), Relaxed);
            misuse.block.store(self.address as u64, Relaxed);
            misuse.size.store(self.size as u64, Relaxed);
            misuse.offset.store(offset as u64, Relaxed);
            misuse.allocated_at.store(self.allocated_at, Relaxed);
            misuse.freed_at.store(self.freed_at, Relaxed);
            misuse.kind.store(kind, Relaxed);
        }
        sys::abort()
    }
}
