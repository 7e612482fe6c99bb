//! The shim: the library that is preloaded into a target. It shifts the memory layout, watches the heap,
//! delays threads, varies input and output, pins random bytes and serves forks, as the settings in the control block say.
//!
//! It runs inside `malloc` and lock calls, so it never allocates, takes no lock of the target's or
//! the loader's after it has started, and leaves `errno` alone. With nothing asked of it, every
//! wrapper passes straight through.

#![no_std]

mod arch;
mod control;
mod delay;
mod focus;
mod heap;
mod huge;
mod listing;
mod next;
mod random;
mod scout;
mod server;
mod sites;
mod state;
mod sys;
mod threads;
mod transfer;

use control::Call;
use core::ffi::c_void;
use core::ptr::null_mut;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

/// Runs after the constructors of the target's libraries and before the program's own.
extern "C" fn before_main() {
    state::start();
    if state::control().is_none() {
        return;
    }
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe {
        sys::__register_atfork(None, None, Some(state::after_fork), null_mut());
        // `exit` runs the calling thread's destructors first, and this early handler last.
        sys::__cxa_thread_atexit_impl(exit_begins, null_mut(), exit_begins as *mut c_void);
        sys::__cxa_atexit(exit_ends, null_mut(), null_mut());
    }
    server::serve_if_asked();
    heap::jitter(state::settings().jitter);
}

extern "C" fn exit_begins(_: *mut c_void) {
    delay::visit(Call::Exit, delay::Side::Before, 0, 0);
}

extern "C" fn exit_ends(_: *mut c_void) {
    delay::visit(Call::Exit, delay::Side::After, 0, 0);
    heap::check_everything();
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The flag voids the trial, so that a bug in the shim is not reported as one of the target's.
    state::raise_flag(control::FLAG_INCONSISTENT);
    sys::abort()
}
