//! Notes where a thread was when a fatal signal came, since a tracer sees only the emulator's own.
//!
//! A note is a line of hexadecimal numbers (process, thread, signal, whether the processor raised
//! it, address, instruction pointer, stack pointer, frame pointer, link register, thread pointer), and then the
//! emulated memory map.

use crate::arch::SignalContext;
use crate::{Notes, sys};
use core::ffi::{c_char, c_int};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE` and `SIGSEGV`.
const SIGNALS: [c_int; 6] = [4, 5, 6, 7, 8, 11];
const SIGINFO_NODEFER_RESETHAND_ONSTACK: u32 = 0xc800_0004;

static PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

/// glibc's `struct sigaction`.
#[repr(C)]
struct Action {
    handler: extern "C" fn(c_int, &Info, &SignalContext),
    mask: [u64; 16],
    flags: u32,
    restorer: usize,
}

/// The start of `siginfo_t`.
#[repr(C)]
struct Info {
    signal_and_error: [c_int; 2],
    code: c_int,
    address: u64,
}

unsafe extern "C" {
    fn sigaction(signal: c_int, action: &Action, old: *mut Action) -> c_int;
}

pub fn watch(path: *const c_char) {
    PATH.store(path.cast_mut(), Relaxed);
    let action =
        Action { handler: on_fault, mask: [0; 16], flags: SIGINFO_NODEFER_RESETHAND_ONSTACK, restorer: 0 };
    for signal in SIGNALS {
        // SAFETY: the structure has glibc's layout, and the handler makes only system calls.
        unsafe { sigaction(signal, &action, null_mut()) };
    }
}

extern "C" fn on_fault(signal: c_int, info: &Info, context: &SignalContext) {
    // SAFETY: no memory is involved.
    let (process, thread) = (sys::pid() as u64, unsafe { sys::call(sys::GETTID, []) } as u64);
    if let Some(notes) = Notes::open(PATH.load(Relaxed)) {
        let (is_fault, [ip, sp, bp, link]) = (u64::from(info.code > 0), context.frame());
        let numbers =
            [process, thread, signal as u64, is_fault, info.address, ip, sp, bp, link, sys::thread()];
        notes.write(b"fault");
        for number in numbers {
            let digit = |at: usize| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15];
            notes.write(b"\t");
            notes.write(&core::array::from_fn::<u8, 16, _>(digit));
        }
        notes.write(b"\n");
        copy_memory_map(&notes);
    }
    // SAFETY: no memory is involved. The default action is back, so this ends the process.
    unsafe { sys::call(sys::TGKILL, [process as usize, thread as usize, signal as usize]) };
}

fn copy_memory_map(notes: &Notes) {
    let mut buffer = [0_u8; 512];
    const O_RDONLY: usize = 0;
    let Some(maps) = sys::open(c"/proc/self/maps".as_ptr(), O_RDONLY) else { return };
    // SAFETY: the kernel writes only within the buffer.
    unsafe {
        while let read @ 1.. = sys::call(sys::READ, [maps, buffer.as_mut_ptr() as usize, buffer.len()]) {
            notes.write(buffer.get(..read as usize).unwrap_or_default());
        }
        sys::close(maps);
    }
}
