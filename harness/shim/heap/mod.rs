//! A heap that catches misuse, laid over the program's own allocator.
//!
//! Watched blocks are kept in a side table, not behind a header. So watching can begin in the
//! middle of a run, and any other block passes through untouched. C++'s `new` and `delete` arrive
//! through `malloc` and `free`: wrapping them too would change which library's operators get bound.

mod block;
mod exports;
mod foreign;
mod guard;
mod lock;
mod lookup;
mod quarantine;
mod table;

use crate::control::{self, HeapSettings, mix};
use crate::{focus, next, sites, state, sys};
use block::{Block, Placement};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use lock::Lock;

/// Larger blocks are not watched. The allocator usually gives them mappings of their own, and they are slow
/// to fill.
const MAX_WATCHED: usize = 4 << 20;
/// A plan that fills new blocks does so up to this size, since scratch arrays are often large.
const MAX_FILLED: usize = 64 << 20;
/// A block is no longer watched after `realloc` has moved it this often. Moving a buffer that grows a
/// little at a time would take quadratic time.
const MAX_MOVES: u8 = 32;

/// The state of the code that called the allocator.
#[derive(Clone, Copy)]
struct Caller {
    /// Where the call returns to, and the stack and frame pointers that it will have there.
    address: u64,
    sp: u64,
    bp: u64,
}

struct Heap {
    table: table::Table,
    quarantine: quarantine::Quarantine,
    guards: guard::Guards,
}

static HEAP: Lock<Heap> = Lock::new(Heap {
    table: table::Table::new(),
    quarantine: quarantine::Quarantine::new(),
    guards: guard::Guards::new(),
});
static IN_USE: AtomicBool = AtomicBool::new(false);
static DISABLED: AtomicBool = AtomicBool::new(false);

/// Disables the watched heap unless the program's calls reach the shim first, and after it an allocator that
/// they reach in no other way.
pub fn check_allocator() {
    let libc = sites::module_of(sys::gnu_get_libc_version() as usize);
    let is_fit = libc
        .zip(sites::module_of(next::malloc.address()))
        .is_some_and(|(libc, allocator)| core::ptr::eq(libc, allocator) || foreign::admit(allocator, libc));
    if !is_fit || !exports::receives_calls() {
        disable(control::FLAG_OWN_ALLOCATOR);
    }
}

/// Must be called before a library is loaded.
pub fn before_loading(is_deeply_bound: bool) {
    if is_deeply_bound {
        disable(control::FLAG_DEEPBIND);
    } else if foreign::is_in_use() {
        disable(control::FLAG_OWN_ALLOCATOR);
    }
}

/// Stops watching new blocks, and tells the supervisor why with one of the `FLAG_` bits.
fn disable(reason: u32) {
    DISABLED.store(true, Relaxed);
    state::raise_flag(reason);
}

/// Holding the lock across `fork` could deadlock against stdio's locks, so a fork that lands
/// inside a change voids the trial instead.
pub fn after_fork() {
    if HEAP.reset_after_fork() {
        state::raise_flag(control::FLAG_INCONSISTENT);
    }
}

/// Leaves a seeded pattern of used and free blocks in the program's allocator.
pub fn jitter(seed: u64) {
    if seed == 0 {
        return;
    }
    let draw = |index: usize| mix(seed ^ index as u64) as usize;
    let size = |index| 8 + draw(index) % (32 << ((draw(index) >> 32) % 7));
    // SAFETY: each block is freed at most once.
    unsafe {
        let blocks: [usize; 96] = core::array::from_fn(|i| next::malloc.call(size(i), 0, 0, 0));
        for (_, &block) in blocks.iter().enumerate().filter(|&(i, _)| draw(i) >> 62 != 0) {
            next::free.call(block, 0, 0, 0);
        }
    }
}

/// Checks the canaries of live blocks and the contents of quarantined ones.
pub fn check_everything() {
    if IN_USE.load(Relaxed) && !DISABLED.load(Relaxed) {
        HEAP.with(|heap| heap.table.blocks().for_each(Block::check));
    }
}

fn settings() -> &'static HeapSettings {
    &state::settings().heap
}

/// Hashes a call site by its offset within a page, which is the same under any memory layout.
fn site_key(address: u64) -> u32 {
    mix(address % control::SMALL_PAGE) as u32
}

#[inline]
fn watches(size: usize, caller: Caller) -> bool {
    let heap = settings();
    heap.enabled != 0
        && size <= if heap.junk == 0 { MAX_WATCHED } else { MAX_FILLED }
        && site_key(caller.address) & heap.site_mask == heap.site_value
        && control::size_key(size as u64) & heap.size_mask == heap.size_value
        && !DISABLED.load(Relaxed)
}

/// A watched block, or `None` where the program's allocator should serve the call.
#[inline]
fn allocate(size: usize, align: usize, moves: u8, caller: Caller) -> Option<usize> {
    watches(size, caller).then(|| allocate_watched(size, align, moves, caller))?
}

fn allocate_watched(size: usize, align: usize, moves: u8, caller: Caller) -> Option<usize> {
    let log = &state::control_after_onset().filter(|_| focus::admits(control::TOPIC_BLOCK))?.log;
    if !IN_USE.load(Relaxed) {
        IN_USE.store(true, Relaxed);
        // glibc sets its allocator up in the first call, and counts on that coming before any second
        // thread. Guarded blocks never reach it.
        // SAFETY: the block is freed once.
        unsafe { next::free.call(next::malloc.call(1, 0, 0, 0), 0, 0, 0) };
    }
    let guarded = match settings().guard {
        0 => None,
        _ => HEAP.with(|heap| heap.guards.place(size, align, caller, &mut heap.table)).flatten(),
    };
    let (address, placement) = guarded.or_else(|| block::place_padded(size, align))?;
    let block = Block::new(address, size, placement, moves, caller.address);
    block.prepare();
    if HEAP.with(|heap| heap.table.insert(block)) != Some(true) {
        block.give_back();
        return None;
    }
    log.watched_size.store(size as u64, Relaxed);
    log.watched_site.store(caller.address, Relaxed);
    focus::show(control::TOPIC_BLOCK, [size, 0], None);
    Some(address)
}

#[inline]
fn find(address: usize) -> Option<Block> {
    let known = IN_USE.load(Relaxed) && address != 0;
    known.then(|| HEAP.with(|heap| heap.table.get(address).copied()))??
}

/// Frees a block, and says whether it was a watched one.
#[inline]
fn release(address: usize, caller: Caller) -> bool {
    IN_USE.load(Relaxed) && address != 0 && release_watched(address, caller)
}

fn release_watched(address: usize, caller: Caller) -> bool {
    let evicted = HEAP.with(|heap| {
        let block = heap.table.get(address)?;
        block.retire(caller.address);
        let (placement, size) = (block.placement, block.size);
        Some(match placement {
            Placement::Guarded { record } => {
                heap.guards.close(record, caller);
                None
            }
            Placement::Padded { .. } => {
                let evicted = heap.quarantine.admit(address, size);
                evicted.and_then(|address| heap.table.remove(address))
            }
        })
    });
    let Some(evicted) = evicted.flatten() else { return false };
    if let Some(block) = evicted {
        block.check();
        block.give_back();
    }
    true
}

/// Always moves the block, so that a pointer kept across the call goes stale.
fn reallocate(old: Block, size: usize, caller: Caller) -> usize {
    let mut new = 0;
    if size != 0 {
        let moved = (old.moves < MAX_MOVES).then(|| allocate(size, 1, old.moves + 1, caller));
        // SAFETY: `malloc` takes a size.
        new = moved.flatten().unwrap_or_else(|| unsafe { next::malloc.call(size, 0, 0, 0) });
        if new == 0 {
            return 0;
        }
        if old.freed_at == 0 {
            let len = size.min(old.size);
            // SAFETY: both blocks are live, distinct and at least `len` long.
            unsafe { core::ptr::copy_nonoverlapping(old.address as *const u8, new as *mut u8, len) };
        }
    }
    release(old.address, caller);
    new
}
