//! The control block: the memory that a supervisor shares with the shim in its targets. Both compile this
//! file.
//!
//! The supervisor writes the [`Settings`] before a trial and reads the [`Log`] after it. Any bit pattern is
//! a valid control block, since a broken target can overwrite it.

#![allow(dead_code, reason = "each side uses its own part")]

use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

/// The environment variable with the path of the file that holds the control block.
pub const CONTROL_VARIABLE: &core::ffi::CStr = c"STRESSRUN_CONTROL";

// The shim's memory lies at fixed addresses, far from where the kernel maps by itself. So it does
// not move the target's layout, and the supervisor knows where to read.
// Some ARM kernels have only 39 bits of addresses.
const REGIONS: [u64; 3] = if cfg!(target_arch = "aarch64") {
    [0x10 << 32, 0x11 << 32, 0x30 << 32]
} else {
    [0x30 << 40, 0x31 << 40, 0x32 << 40]
};
pub const CONTROL_AT: u64 = REGIONS[0];
pub const GUARD_RECORDS_AT: u64 = REGIONS[0] + 0x1000_0000;
pub const GUARD_STACKS_AT: u64 = REGIONS[0] + 0x2000_0000;
/// Cut to 32 bits, the first of these addresses are far from null and from any valid one.
pub const GUARD_PAGES_AT: u64 = REGIONS[1] + 0x9000_0000;
pub const GUARD_PAGES_LEN: u64 = 1 << 36;
pub const TABLES_AT: u64 = REGIONS[2];

/// The most delays that one plan can list. The shim searches them at each wrapped call, so the list is
/// short.
pub const MAX_DELAYS: usize = 64;
/// The most address ranges that a snapshot moves to huge pages. Any others only stay slower to fork.
pub const MAX_RANGES: usize = 64;
/// The most delays that one trial logs. This and the next two tables have fixed sizes because the shim
/// cannot allocate, and are small because they are cleared between trials.
pub const MAX_FIRED: usize = 128;
/// The most call sites that one trial logs. A site that finds no room is never delayed.
pub const MAX_SITES: usize = 1024;
/// The most modules that those sites can be in.
pub const MAX_MODULES: usize = 64;
/// The most blocks with guard pages, live or freed, that are remembered. Each has 4 KB of saved stacks, so
/// all take 64 MB. An index must fit in 16 bits.
pub const MAX_GUARDED: usize = 16_384;
/// A site stops being a scheduling point after so many visits, so that a hot one does not crowd out the rest.
pub const MAX_TRAPS: u32 = 400;
/// The value in a register by which the supervisor tells the shim's traps from the target's own.
pub const TRAP_MARK: u64 = u64::from_le_bytes(*b"stressrn");
/// The same for the traps with which the shim shows an intervention.
pub const FOCUS_MARK: u64 = u64::from_le_bytes(*b"stressfc");
/// The most interventions that one trial shows. Each costs the capture of a stack.
pub const MAX_SHOWN: u32 = 32;
/// No transfer of up to this many bytes is ever cut short.
pub const PIPE_BUF: u32 = 4096;
/// The smallest page that any kernel has. Plans count in these.
pub const SMALL_PAGE: u64 = 4096;
/// The longest path of a fork server's pipe, with its final zero.
pub const MAX_PATH: usize = 256;
pub const HUGE_PAGE: u64 = 2 << 20;

#[repr(C)]
pub struct ControlBlock {
    /// How many steps have begun. It comes first because the agent writes it by offset.
    pub step: AtomicU32,
    /// Changes with each trial. It tells a snapshot's fork, which takes new settings, from a fork that the
    /// target makes during a trial.
    pub generation: AtomicU32,
    /// The supervisor, if its child is to pause before `main` and serve forks.
    pub server_parent: AtomicI32,
    /// The paths of the fork server's two pipes, as C strings.
    pub server_orders: [u8; MAX_PATH],
    pub server_replies: [u8; MAX_PATH],
    /// The ID of a snapshot that is to move its memory to huge pages before it next forks, or zero.
    pub collapser: AtomicI32,
    /// The memory to move: for each range, its start and end in units of [`HUGE_PAGE`].
    pub collapsible: [[AtomicU64; 2]; MAX_RANGES],
    /// The process whose threads stop for the scheduler at each wrapped call, or zero.
    pub scheduled: AtomicI32,
    pub settings: Settings,
    pub log: Log,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Settings {
    /// The heap and the delays wait until this many steps have begun.
    pub onset: u32,
    /// The bytes by which the start of the heap is moved.
    pub heap_offset: u32,
    /// The bytes by which later mappings are moved.
    pub map_offset: u64,
    /// Seeds a pattern of allocations before `main`. Zero for none.
    pub jitter: u64,
    pub heap: HeapSettings,
    pub timing: TimingSettings,
    /// Seeds the random bytes that the target gets. Zero for none.
    pub random: u32,
    pub io: IoSettings,
    pub focus: FocusSettings,
    /// One of the `SCOUT_` values, or zero. With one, the shim takes the time to raise every `FLAG_USES_` bit.
    pub scout: u32,
}

pub const SCOUT_ALL: u32 = 1;
/// The agent tells what Python's own listings are for, and most are for imports.
pub const SCOUT_BESIDE_AGENT: u32 = 2;

/// Zero leaves each alone.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IoSettings {
    /// Seeds the order of directory listings.
    pub listing: u32,
    /// The most bytes that one call transfers through a pipe or a stream socket.
    pub read_limit: u32,
    pub write_limit: u32,
}

/// Limits the shim's interventions of one kind to a span of them, counted from zero in the order in which they come.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FocusSettings {
    /// One of the `TOPIC_` values, or any other for none.
    pub topic: u32,
    pub first: u32,
    pub end: u32,
    /// Whether the thread traps at each, so that the supervisor can read its stack.
    pub shows: u32,
}

/// A block is watched.
pub const TOPIC_BLOCK: u32 = 1;
/// Random bytes are replaced.
pub const TOPIC_DRAW: u32 = 2;
pub const TOPIC_LISTING: u32 = 3;
pub const TOPIC_READ: u32 = 4;
pub const TOPIC_WRITE: u32 = 5;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct HeapSettings {
    pub enabled: u32,
    /// The byte that fills new blocks. Zero for none.
    pub junk: u8,
    /// The byte that fills freed blocks. Zero for none.
    pub scrub: u8,
    /// One of the `GUARD_` values, or zero.
    pub guard: u8,
    pub quarantine: u32,
    /// Canary bytes on each side of a block.
    pub padding: u32,
    pub max_live_guarded: u32,
    /// A block is watched if the hash of its call site and the hash of its size each equal their value
    /// under their mask.
    pub site_mask: u32,
    pub site_value: u32,
    pub size_mask: u32,
    pub size_value: u32,
}

/// The block ends as near to an inaccessible page as `malloc`'s alignment allows.
pub const GUARD_AFTER: u8 = 1;
/// The block begins right after an inaccessible page.
pub const GUARD_BEFORE: u8 = 2;
/// The block ends right at an inaccessible page, even if that misaligns it.
pub const GUARD_FLUSH: u8 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TimingSettings {
    pub enabled: u32,
    /// No more delays begin once this much time went into them.
    pub budget_micros: u32,
    pub scatter_seed: u64,
    /// The share of call sites that get random delays, out of 65,536.
    pub scatter_share: u32,
    pub scatter_micros: u32,
    /// Whether scattered delays may fall on any visit to a site, and not only on the first.
    pub scatter_later: u32,
    /// One of the `TRAPS_` values, or zero. With one, no thread is delayed.
    pub traps: u32,
    pub delay_count: u32,
    pub delays: [DelaySetting; MAX_DELAYS],
}

/// Threads stop for the scheduler at the sites of the listed delays.
pub const TRAPS_LISTED: u32 = 1;
pub const TRAPS_EVERYWHERE: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DelaySetting {
    pub site: u64,
    /// Which visit to the site is delayed, counting from one. Zero means every visit.
    pub visit: u32,
    pub micros: u32,
}

/// A wrapped call.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum Call {
    ThreadCreate,
    ThreadStart,
    ThreadJoin,
    MutexLock,
    MutexTryLock,
    MutexUnlock,
    ReadLock,
    WriteLock,
    ReadWriteUnlock,
    CondWait,
    CondTimedWait,
    CondSignal,
    CondBroadcast,
    SemWait,
    SemTryWait,
    SemPost,
    Once,
    Futex,
    Dlopen,
    Dlclose,
    Fork,
    Exit,
    Close,
}

/// A point is a [`Call`] combined with these flags. This one means after the call, and not before it.
pub const POINT_AFTER: u32 = 1 << 8;
/// The call is made by a thread other than the main one.
pub const POINT_SPAWNED: u32 = 1 << 9;

#[repr(C)]
pub struct Log {
    /// `FLAG_` bits.
    pub flags: AtomicU32,
    pub delayed_micros: AtomicU32,
    pub fired_count: AtomicU32,
    /// The size and call site of the last block that the heap watched.
    pub watched_size: AtomicU64,
    pub watched_site: AtomicU64,
    pub misuse: Misuse,
    /// The interventions of the kind that is in focus, and those of them that were shown.
    pub interventions: AtomicU32,
    pub shown: AtomicU32,
    /// The draws of random bytes, by a hash of their size.
    pub draws: [AtomicU32; 32],
    /// By a hash of their inodes, the pipes that have had a write of more than [`PIPE_BUF`] bytes.
    pub flooded_pipes: [AtomicU64; 16],
    pub fired: [Fired; MAX_FIRED],
    pub sites: [SiteRecord; MAX_SITES],
    pub modules: [ModuleRecord; MAX_MODULES],
}

/// How the file names begin of the allocators, other than glibc's, over which the heap can be watched.
pub const FOREIGN_ALLOCATORS: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];

/// The target started a thread or forked.
pub const FLAG_CONCURRENT: u32 = 1;
/// The target can reach its allocator without going through the shim.
pub const FLAG_OWN_ALLOCATOR: u32 = 1 << 1;
/// A library was loaded with `RTLD_DEEPBIND`, so it calls glibc's `free` and not a preloaded one.
pub const FLAG_DEEPBIND: u32 = 1 << 3;
/// The target looked an allocator function up in one library with `dlsym`, which bypasses a preloaded
/// allocator.
pub const FLAG_LOOKED_UP: u32 = 1 << 4;
/// The shim's own state is broken, as when a fork interrupts a change to its heap. A failure then proves
/// nothing.
pub const FLAG_INCONSISTENT: u32 = 1 << 2;

pub const FLAG_USES_RANDOM: u32 = 1 << 5;
pub const FLAG_USES_LISTINGS: u32 = 1 << 6;
pub const FLAG_USES_TRANSFERS: u32 = 1 << 7;
pub const FLAG_USES_NETWORK: u32 = 1 << 8;
pub const FLAG_USES_CLOCK_SEED: u32 = 1 << 9;

/// A delay that was made.
#[repr(C)]
pub struct Fired {
    /// An index into [`Log::sites`].
    pub site: AtomicU32,
    pub visit: AtomicU32,
    pub micros: AtomicU32,
}

#[repr(C)]
pub struct SiteRecord {
    /// From [`site_id`]. Zero marks a free slot.
    pub id: AtomicU64,
    pub offset: AtomicU64,
    /// An index into [`Log::modules`].
    pub module: AtomicU32,
    pub point: AtomicU32,
    pub visits: AtomicU32,
    /// Whether a visit used a lock that another thread had used last.
    pub shared: AtomicU32,
    /// The visits since the scheduler began.
    pub traps: AtomicU32,
}

#[repr(C)]
pub struct ModuleRecord {
    /// From [`name_hash`]. Zero marks a free slot.
    pub hash: AtomicU64,
    pub path: [core::sync::atomic::AtomicU8; 376],
}

/// What the heap caught, written just before it aborts.
#[repr(C)]
pub struct Misuse {
    /// One of the `MISUSE_` values, or zero.
    pub kind: AtomicU32,
    pub process: AtomicI32,
    pub block: AtomicU64,
    pub size: AtomicU64,
    /// The offset of the damaged byte from the block's start, in two's complement.
    pub offset: AtomicU64,
    pub allocated_at: AtomicU64,
    pub freed_at: AtomicU64,
}

pub const MISUSE_OVERFLOW: u32 = 1;
pub const MISUSE_STALE_WRITE: u32 = 2;
pub const MISUSE_DOUBLE_FREE: u32 = 3;

/// One guarded block, in an array at [`GUARD_RECORDS_AT`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GuardRecord {
    /// Zero marks an unused record.
    pub block: u64,
    pub size: u64,
    pub freed: u64,
}

impl GuardRecord {
    /// The pages that hold the block. Each side has an inaccessible page of its own.
    pub fn pages(&self, page: u64) -> core::ops::Range<u64> {
        let end = self.block.wrapping_add(self.size.max(1));
        self.block & !(page - 1)..end.wrapping_add(page - 1) & !(page - 1)
    }
}

/// The top of a stack, copied so that the supervisor can unwind it later. Each guard record has
/// two in an array at [`GUARD_STACKS_AT`]: from the allocation, then from the release.
#[repr(C)]
pub struct SavedStack {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    pub len: u64,
    pub bytes: [u8; 2016],
}

/// SplitMix64's finalizer.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// FNV-1a of a path's file name. Never zero.
pub fn name_hash(path: &[u8]) -> u64 {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.iter().fold(0xcbf2_9ce4_8422_2325, step) | 1
}

/// An ID for a site that is the same under any memory layout. It is never zero.
pub fn site_id(module_hash: u64, offset: u64, point: u32) -> u64 {
    mix(module_hash ^ mix(offset << 16 | u64::from(point))) | 1 << 63
}

/// The key by which blocks of one size are sampled.
pub fn size_key(size: u64) -> u32 {
    mix(size) as u32
}
