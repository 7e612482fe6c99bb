//! Puts blocks next to inaccessible pages, so that a fault lands on the guilty instruction.
//!
//! As in GWP-ASan only a sample is guarded. Addresses are never used twice, and the guards and the freed
//! blocks are simply not mapped, so only live blocks count against `vm.max_map_count` and `RLIMIT_AS`.

use super::block::{MIN_ALIGN, Placement};
use super::table::Table;
use super::{Caller, settings, site_key};
use crate::control::*;
use crate::sys;

/// The first blocks, up to this many, all get guard pages, so a short program is covered in full. Each
/// costs system calls, so after them blocks are sampled, and the common call sites and sizes least.
const UNSAMPLED: u64 = 20_000;
/// Bounds the memory that guarded blocks add to a trial, since each takes at least a whole page.
const MAX_LIVE_BYTES: u64 = 256 << 20;

pub struct Guards {
    /// Whether the memory is mapped, once that has been tried.
    mapped: Option<bool>,
    next_page: u64,
    next_record: usize,
    placed: u64,
    live: u32,
    live_bytes: u64,
    /// How many blocks of each kind were asked for.
    seen: [u32; 1024],
}

impl Guards {
    pub const fn new() -> Self {
        Self {
            mapped: None,
            next_page: 0,
            next_record: 0,
            placed: 0,
            live: 0,
            live_bytes: 0,
            seen: [0; 1024],
        }
    }

    pub fn place(
        &mut self,
        size: usize,
        align: usize,
        caller: Caller,
        table: &mut Table,
    ) -> Option<(usize, Placement)> {
        let size = size as u64;
        if !self.has_room() || !self.samples(size, caller) || !*self.mapped.get_or_insert_with(map_areas) {
            return None;
        }
        // A block of size zero is placed like one of a single byte, so that it has a page of its own.
        let page = sys::page_size();
        let len = size.max(1).next_multiple_of(page);
        let start = GUARD_PAGES_AT + self.next_page + page;
        self.next_page += len + 2 * page;
        sys::claim(start, len)?;
        let block = match settings().guard {
            GUARD_BEFORE => start,
            GUARD_FLUSH => (start + len - size.max(1)) & !(align as u64 - 1),
            _ => (start + len - size.max(1)) & !(align.max(MIN_ALIGN) as u64 - 1),
        };
        let index = self.take_record(table);
        *self.record(index) = GuardRecord { block, size, freed: 0 };
        self.save_stack(2 * index, caller);
        self.placed += 1;
        self.live += 1;
        self.live_bytes += len;
        Some((block as usize, Placement::Guarded { record: index as u16 }))
    }

    /// Makes a freed block inaccessible, and gives its memory back.
    pub fn close(&mut self, index: u16, caller: Caller) {
        let record = self.record(index.into());
        record.freed = 1;
        let pages = record.pages(sys::page_size());
        self.live -= 1;
        self.live_bytes -= pages.end - pages.start;
        self.save_stack(2 * usize::from(index) + 1, caller);
        // SAFETY: the pages hold only this block.
        unsafe { sys::unmap(pages.start, pages.end - pages.start) };
    }

    fn has_room(&self) -> bool {
        self.live < settings().max_live_guarded.min(MAX_GUARDED as u32 * 3 / 4)
            && self.live_bytes < MAX_LIVE_BYTES
            && self.next_page < GUARD_PAGES_LEN / 2
    }

    fn samples(&mut self, size: u64, caller: Caller) -> bool {
        let kind = (site_key(caller.address) ^ size_key(size)) as usize % self.seen.len();
        self.seen[kind] = self.seen[kind].saturating_add(1);
        let seen = u64::from(self.seen[kind]);
        let is_roomy = self.placed < UNSAMPLED && self.live < settings().max_live_guarded / 3;
        is_roomy || mix(seen ^ u64::from(settings().junk) << 32) % seen < 8
    }

    /// The next record that no live block has. The freed block that had it is forgotten.
    fn take_record(&mut self, table: &mut Table) -> usize {
        loop {
            let index = self.next_record;
            self.next_record = (index + 1) % MAX_GUARDED;
            let record = *self.record(index);
            if record.freed != 0 {
                table.remove(record.block as usize);
            }
            if record.block == 0 || record.freed != 0 {
                return index;
            }
        }
    }

    fn record(&mut self, index: usize) -> &mut GuardRecord {
        // SAFETY: the array is mapped before any record is used, and the heap's lock guards it.
        unsafe { &mut *(GUARD_RECORDS_AT as *mut GuardRecord).add(index) }
    }

    fn save_stack(&mut self, index: usize, caller: Caller) {
        // SAFETY: as for `record`.
        let saved = unsafe { &mut *(GUARD_STACKS_AT as *mut SavedStack).add(index) };
        saved.ip = caller.address;
        saved.sp = caller.sp;
        saved.bp = caller.bp;
        saved.len = sys::copy_readable(saved.sp, &mut saved.bytes) as u64;
    }
}

fn map_areas() -> bool {
    let records = (MAX_GUARDED * size_of::<GuardRecord>()) as u64;
    let stacks = (2 * MAX_GUARDED * size_of::<SavedStack>()) as u64;
    sys::claim(GUARD_RECORDS_AT, records).is_some() && sys::claim(GUARD_STACKS_AT, stacks).is_some()
}
