//! Joins the board, and keeps this process's copy of the trial's settings.

use crate::board::{self, Board, Settings};
use crate::{heap, next, sys};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, Ordering::Relaxed};

const BOARD_AT: u64 = 0x3000_0000_0000;

static STARTED: AtomicBool = AtomicBool::new(false);
static BOARD: AtomicPtr<Board> = AtomicPtr::new(core::ptr::null_mut());
static GENERATION: AtomicU32 = AtomicU32::new(0);
static PROCESS: AtomicI32 = AtomicI32::new(0);
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// A copy, because a snapshot outlives the settings that it began with. All zeroes ask for nothing.
static mut SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// Every wrapper calls this first, since other libraries' constructors run before the shim's.
#[inline]
pub fn start() {
    if !STARTED.load(Relaxed) {
        start_once();
    }
}

#[cold]
fn start_once() {
    // No second thread exists yet: creating one comes through here.
    STARTED.store(true, Relaxed);
    next::resolve();
    // SAFETY: libc sets the variable once, before any other library's constructor runs.
    if unsafe { sys::environ.is_null() } {
        return STARTED.store(false, Relaxed);
    }
    let Some(board) = join() else { return };
    BOARD.store(board, Relaxed);
    PROCESS.store(sys::pid(), Relaxed);
    MAIN_THREAD.store(sys::thread(), Relaxed);
    take_settings();
    shift_layout(settings());
    heap::survey();
}

fn join() -> Option<*mut Board> {
    // SAFETY: the name is a C string.
    let path = unsafe { sys::getenv(board::BOARD_VARIABLE.as_ptr()) };
    let fd = sys::open(path)?;
    let flags = sys::MAP_SHARED | sys::MAP_FIXED_NOREPLACE;
    // SAFETY: nothing is replaced.
    let at = unsafe { sys::map(BOARD_AT, size_of::<Board>() as u64, sys::PROT_READ_WRITE, flags, fd) };
    sys::close(fd);
    Some(at? as *mut Board)
}

fn shift_layout(settings: &Settings) {
    if settings.map_offset != 0 {
        // SAFETY: the kernel picks the place.
        unsafe { sys::map(0, settings.map_offset, sys::PROT_NONE, sys::MAP_SCRATCH, usize::MAX) };
    }
    if settings.heap_offset != 0 {
        // SAFETY: glibc's allocator allows others to move the break.
        unsafe { sys::__sbrk(settings.heap_offset as isize) };
    }
}

fn take_settings() {
    let Some(board) = board() else { return };
    let generation = board.generation.load(Relaxed);
    if GENERATION.swap(generation, Relaxed) != generation {
        // SAFETY: this runs only at the start and in a new fork, where there is one thread.
        unsafe { SETTINGS = MaybeUninit::new(board.settings) };
    }
}

/// Runs in the child of every fork.
pub extern "C" fn after_fork() {
    PROCESS.store(sys::pid(), Relaxed);
    MAIN_THREAD.store(sys::thread(), Relaxed);
    heap::after_fork();
    take_settings();
}

/// Whether this is a fork in which [`after_fork`] has yet to run.
pub fn is_new_fork() -> bool {
    PROCESS.load(Relaxed) != sys::pid()
}

pub fn board() -> Option<&'static Board> {
    // SAFETY: the pointer is null or a mapping that is never removed.
    unsafe { BOARD.load(Relaxed).as_ref() }
}

pub fn settings() -> &'static Settings {
    // SAFETY: zeroes are valid settings, and they change only while there is one thread.
    unsafe { &*(&raw const SETTINGS).cast() }
}

/// The board, once the trial has reached the step at which the heap and the delays begin.
pub fn board_after_onset() -> Option<&'static Board> {
    board().filter(|board| board.step.load(Relaxed) >= settings().onset)
}

pub fn on_main_thread() -> bool {
    MAIN_THREAD.load(Relaxed) == sys::thread()
}

pub fn raise_flag(flag: u32) {
    if let Some(board) = board() {
        board.log.flags.fetch_or(flag, Relaxed);
    }
}
