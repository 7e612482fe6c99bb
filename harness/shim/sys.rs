//! What the shim needs from libc and the kernel. System calls are made directly, so that they
//! leave `errno` alone and are no cancellation points.

use crate::arch;
pub use crate::arch::calls::*;
pub use crate::arch::thread_pointer as thread;
use core::ffi::{c_char, c_int, c_void};

pub type Handler = extern "C" fn(*mut c_void);

#[link(name = "c")]
unsafe extern "C" {
    pub static environ: *const *const c_char;
    pub safe fn abort() -> !;
    pub safe fn gnu_get_libc_version() -> *const c_char;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn dirfd(stream: usize) -> c_int;
    pub fn fileno(stream: usize) -> c_int;
    pub fn getauxval(kind: u64) -> u64;
    /// This is `sbrk`, under the name that tcmalloc does not replace.
    pub fn __sbrk(increment: isize) -> *mut c_void;
    #[allow(dead_code, reason = "the shim has its own, and the witness calls this")]
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
    pub fn dlerror() -> *const c_char;
    pub fn __cxa_atexit(handler: Handler, argument: *mut c_void, owner: *mut c_void) -> c_int;
    pub fn __cxa_thread_atexit_impl(run: Handler, argument: *mut c_void, owner: *mut c_void);
    pub fn __register_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
        owner: *mut c_void,
    ) -> c_int;
}

#[link(name = "pthread")]
unsafe extern "C" {
    /// Before glibc 2.34 only libpthread defines this. It is never called.
    pub fn sem_getvalue();
}

pub const EINTR: isize = -4;
pub const O_RDWR: usize = 2;
pub const FIONREAD: usize = 0x541b;
pub const PROT_NONE: usize = 0;
pub const PROT_READ_WRITE: usize = 3;
pub const MAP_SHARED: usize = 1;
/// Private, anonymous, and with no swap reserved.
pub const MAP_SCRATCH: usize = 0x4022;
pub const MAP_FIXED_NOREPLACE: usize = 0x10_0000;

/// Returns the result, or a negated error number.
///
/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    // SAFETY: the caller vouches for it.
    unsafe { arch::system_call(number, core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0))) }
}

/// # Safety
/// The flags must not replace a mapping.
pub unsafe fn map(at: u64, len: u64, protection: usize, flags: usize, fd: usize) -> Option<u64> {
    // SAFETY: the caller vouches for the flags.
    let result = unsafe { call(MMAP, [at as usize, len as usize, protection, flags, fd, 0]) };
    u64::try_from(result).ok().filter(|&address| at == 0 || address == at)
}

/// Maps zeroed memory at exactly `at`, unless something is there already.
pub fn claim(at: u64, len: u64) -> Option<u64> {
    // SAFETY: nothing is replaced.
    unsafe { map(at, len, PROT_READ_WRITE, MAP_SCRATCH | MAP_FIXED_NOREPLACE, usize::MAX) }
}

/// # Safety
/// Nothing may use the range again.
pub unsafe fn unmap(at: u64, len: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { call(MUNMAP, [at as usize, len as usize]) };
}

/// A file that it creates is for its owner alone.
pub fn open(path: *const c_char, flags: usize) -> Option<usize> {
    const AT_FDCWD: isize = -100;
    const O_CLOEXEC: usize = 0x8_0000;
    // SAFETY: the kernel checks the pointer.
    usize::try_from(unsafe { call(OPENAT, [AT_FDCWD as usize, path as usize, flags | O_CLOEXEC, 0o600]) })
        .ok()
}

pub fn close(fd: usize) {
    // SAFETY: no memory is involved.
    unsafe { call(CLOSE, [fd]) };
}

/// What a descriptor is open on.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Pipe {
        inode: u64,
    },
    Socket,
    /// `/dev/random` or `/dev/urandom`.
    Random,
    Other,
}

pub fn file_kind(fd: usize) -> FileKind {
    let mut status = [0_u64; 18];
    // SAFETY: `status` is no smaller than `struct stat`.
    unsafe { call(FSTAT, [fd, status.as_mut_ptr() as usize]) };
    let [inode, mode, device] = [1, arch::STAT_MODE, arch::STAT_DEVICE].map(|at| status[at]);
    match (mode & 0o170_000, device) {
        (0o010_000, _) => FileKind::Pipe { inode },
        (0o140_000, _) => FileKind::Socket,
        (0o020_000, 0x108 | 0x109) => FileKind::Random,
        _ => FileKind::Other,
    }
}

/// The magic number of the file system that a descriptor is open on.
pub fn file_system(fd: usize) -> u64 {
    let mut status = [0_u64; 15];
    // SAFETY: `status` has the size of `struct statfs`.
    unsafe { call(FSTATFS, [fd, status.as_mut_ptr() as usize]) };
    status[0]
}

fn open_flags(fd: usize) -> isize {
    const F_GETFL: usize = 3;
    // SAFETY: no memory is involved.
    unsafe { call(FCNTL, [fd, F_GETFL]) }.max(0)
}

pub fn is_blocking(fd: usize) -> bool {
    const O_NONBLOCK: isize = 0o4000;
    open_flags(fd) & O_NONBLOCK == 0
}

pub fn is_writable(fd: usize) -> bool {
    const O_ACCMODE: isize = 3;
    open_flags(fd) & O_ACCMODE != 0
}

/// One of the options at the level `SOL_SOCKET`.
pub fn socket_option(fd: usize, option: usize) -> i32 {
    let (mut value, mut len) = (0_i32, 4_u32);
    // SAFETY: the kernel writes the two integers.
    unsafe { call(GETSOCKOPT, [fd, 1, option, &raw mut value as usize, &raw mut len as usize]) };
    value
}

/// Whether a read from a pipe or a socket would return at once with some bytes.
pub fn has_input(fd: usize) -> bool {
    let mut bytes = 0_i32;
    // SAFETY: the kernel writes the integer.
    unsafe { call(IOCTL, [fd, FIONREAD, &raw mut bytes as usize]) };
    bytes > 0
}

pub fn has_handler(signal: usize) -> bool {
    const SIG_IGN: usize = 1;
    let mut action = [0_usize; 4];
    // SAFETY: `action` has the size of the kernel's `struct sigaction`, which begins with the handler.
    unsafe { call(RT_SIGACTION, [signal, 0, action.as_mut_ptr() as usize, 8]) };
    action[0] > SIG_IGN
}

pub fn pid() -> i32 {
    // SAFETY: no memory is involved.
    unsafe { call(GETPID, []) as i32 }
}

pub fn parent() -> i32 {
    // SAFETY: no memory is involved.
    unsafe { call(GETPPID, []) as i32 }
}

/// Blocks `SIGCHLD` in this thread, and returns the mask that was in force.
pub fn block_child_signal() -> u64 {
    const SIG_BLOCK: usize = 0;
    let (child, mut before) = (1_u64 << 16, 0_u64);
    // SAFETY: the kernel reads one mask and writes the other.
    unsafe { call(RT_SIGPROCMASK, [SIG_BLOCK, &raw const child as usize, &raw mut before as usize, 8]) };
    before
}

pub fn set_signal_mask(mask: u64) {
    const SIG_SETMASK: usize = 2;
    // SAFETY: the kernel reads the mask.
    unsafe { call(RT_SIGPROCMASK, [SIG_SETMASK, &raw const mask as usize, 0, 8]) };
}

pub fn yield_now() {
    // SAFETY: no memory is involved.
    unsafe { call(SCHED_YIELD, []) };
}

pub fn sleep(micros: u32) {
    let mut left = [i64::from(micros / 1_000_000), i64::from(micros % 1_000_000) * 1000];
    let left = left.as_mut_ptr() as usize;
    // SAFETY: `left` is a timespec that outlives the call.
    while unsafe { call(NANOSLEEP, [left, left]) } == EINTR {}
}

/// Copies from memory that may end early, and returns the number of bytes copied.
pub fn copy_readable(from: u64, into: &mut [u8]) -> usize {
    let (from, to) = (from as usize, into.as_mut_ptr() as usize);
    let in_page = into.len().min(4096 - from % 4096);
    // SAFETY: the caller's stack pointer is in a mapped page, and the ranges cannot overlap.
    unsafe { core::ptr::copy_nonoverlapping(from as *const u8, into.as_mut_ptr(), in_page) };
    let rest = into.len() - in_page;
    if rest == 0 {
        return in_page;
    }
    let (local, remote) = ([to + in_page, rest], [from + in_page, rest]);
    let arguments = [pid() as usize, local.as_ptr() as usize, 1, remote.as_ptr() as usize, 1, 0];
    // SAFETY: the kernel writes only within `into`, and checks the source.
    in_page + unsafe { call(PROCESS_VM_READV, arguments) }.max(0) as usize
}

pub fn page_size() -> u64 {
    const AT_PAGESZ: u64 = 6;
    // SAFETY: every process has this entry, so `errno` is left alone.
    unsafe { getauxval(AT_PAGESZ) }
}

pub fn seconds_since_epoch() -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: `time` has the size of `struct timeval`.
    unsafe { call(GETTIMEOFDAY, [time.as_mut_ptr() as usize]) };
    time[0]
}
