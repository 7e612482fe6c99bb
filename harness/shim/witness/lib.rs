//! The witness: a second preloaded library, for two things that can be seen only from inside a process. One
//! is an object whose destructor two modules register. The other is the registers of a thread that crashes
//! under an emulator.
//!
//! It is apart from the shim so that the hunt's trials never load it. It appends lines, with tabs
//! between their fields, to the files that its two variables name.

#![no_std]

#[allow(dead_code, reason = "shared with the shim")]
#[path = "../arch/mod.rs"]
mod arch;
mod destructors;
mod faults;
#[allow(dead_code, reason = "shared with the shim")]
#[path = "../sys.rs"]
mod sys;

use core::ffi::{CStr, c_char, c_int};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = before_everything;

type Strings = *const *const c_char;

/// This constructor runs before all others, libc's included. `getenv` does not work yet, so it reads the
/// environment from its arguments.
unsafe extern "C" fn before_everything(_: c_int, _: Strings, mut variables: Strings) {
    // SAFETY: the loader passes the environment, which ends with a null and is never freed.
    unsafe {
        while !variables.is_null() && !(*variables).is_null() {
            let variable = CStr::from_ptr(*variables).to_bytes_with_nul();
            if let Some(path) = variable.strip_prefix(b"STRESSRUN_DESTRUCTORS=") {
                destructors::watch(path.as_ptr().cast());
            } else if let Some(path) = variable.strip_prefix(b"STRESSRUN_FAULTS=") {
                faults::watch(path.as_ptr().cast());
            }
            variables = variables.add(1);
        }
    }
}

/// A file that is open for appending.
struct Notes(usize);

impl Notes {
    fn open(path: *const c_char) -> Option<Self> {
        const APPEND_OR_CREATE: usize = 0x441;
        sys::open(path, APPEND_OR_CREATE).map(Self)
    }

    fn write(&self, bytes: &[u8]) {
        // SAFETY: the kernel only reads the slice.
        unsafe { sys::call(sys::WRITE, [self.0, bytes.as_ptr() as usize, bytes.len()]) };
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        sys::close(self.0);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}
