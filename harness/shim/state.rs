//! Maps the control block, and keeps this process's copy of the trial's settings.

use crate::control::{self, CONTROL_AT, ControlBlock, Settings};
use crate::{heap, next, sys};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, Ordering::Relaxed};

static STARTED: AtomicBool = AtomicBool::new(false);
static CONTROL: AtomicPtr<ControlBlock> = AtomicPtr::new(core::ptr::null_mut());
static GENERATION: AtomicU32 = AtomicU32::new(0);
static PROCESS: AtomicI32 = AtomicI32::new(0);
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// The settings are copied, because a snapshot lives on while the supervisor writes those of other trials.
/// Settings that are all zeroes ask for nothing.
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
    // There is no second thread yet, because the wrapper of `pthread_create` calls this first.
    STARTED.store(true, Relaxed);
    next::resolve();
    // SAFETY: libc sets the variable once, before any other library's constructor runs.
    if unsafe { sys::environ.is_null() } {
        return STARTED.store(false, Relaxed);
    }
    let Some(control) = join() else { return };
    CONTROL.store(control, Relaxed);
    PROCESS.store(sys::pid(), Relaxed);
    MAIN_THREAD.store(sys::thread(), Relaxed);
    take_settings();
    shift_layout(settings());
    heap::check_allocator();
}

fn join() -> Option<*mut ControlBlock> {
    // SAFETY: the name is a C string.
    let path = unsafe { sys::getenv(control::CONTROL_VARIABLE.as_ptr()) };
    let fd = sys::open(path, sys::O_RDWR)?;
    let flags = sys::MAP_SHARED | sys::MAP_FIXED_NOREPLACE;
    // SAFETY: nothing is replaced.
    let at =
        unsafe { sys::map(CONTROL_AT, size_of::<ControlBlock>() as u64, sys::PROT_READ_WRITE, flags, fd) };
    sys::close(fd);
    Some(at? as *mut ControlBlock)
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
    let Some(control) = control() else { return };
    let generation = control.generation.load(Relaxed);
    if GENERATION.swap(generation, Relaxed) != generation {
        // SAFETY: this runs only at the start and in a new fork, where there is one thread.
        unsafe { SETTINGS = MaybeUninit::new(control.settings) };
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

pub fn control() -> Option<&'static ControlBlock> {
    // SAFETY: the pointer is null or a mapping that is never removed.
    unsafe { CONTROL.load(Relaxed).as_ref() }
}

pub fn settings() -> &'static Settings {
    // SAFETY: zeroes are valid settings, and they change only while there is one thread.
    unsafe { &*(&raw const SETTINGS).cast() }
}

/// The control block, once the trial has reached the step at which the heap and the delays begin.
pub fn control_after_onset() -> Option<&'static ControlBlock> {
    control().filter(|control| control.step.load(Relaxed) >= settings().onset)
}

pub fn process() -> i32 {
    PROCESS.load(Relaxed)
}

pub fn on_main_thread() -> bool {
    MAIN_THREAD.load(Relaxed) == sys::thread()
}

pub fn raise_flag(flag: u32) {
    if let Some(control) = control() {
        control.log.flags.fetch_or(flag, Relaxed);
    }
}
