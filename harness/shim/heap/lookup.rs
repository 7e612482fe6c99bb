//! Wraps `dlsym`, so that a lookup cannot bypass the shim's heap.
//!
//! A lookup in one library, as in `ctypes.CDLL("libc.so.6").free`, finds glibc's own function, which
//! would be handed blocks that it never made.

use super::foreign;
use crate::{control, next, state};
use core::ffi::{CStr, c_char};

const RTLD_DEFAULT: usize = 0;
const RTLD_NEXT: usize = usize::MAX;

// These are the shim's own functions, because it is linked with `-Bsymbolic`.
unsafe extern "C" {
    fn malloc();
    fn calloc();
    fn realloc();
    fn free();
    fn malloc_usable_size();
}

// The real `dlsym` decides where to search by its return address.
crate::divert!(dlsym => choose);

extern "C" fn choose(handle: usize, name: *const c_char) -> usize {
    if substitute(handle, name) == 0 { next::dlsym.address() } else { substitute as *const () as usize }
}

/// The shim's function in place of the one behind it, or zero to leave the lookup alone.
extern "C" fn substitute(handle: usize, name: *const c_char) -> usize {
    state::start();
    if name.is_null() {
        return 0;
    }
    // SAFETY: the caller passed a C string to `dlsym`.
    let name = unsafe { CStr::from_ptr(name) };
    if foreign::is_in_use() && foreign::bypasses_shim(name.to_bytes()) {
        super::disable(control::FLAG_OWN_ALLOCATOR);
    }
    if matches!(handle, RTLD_DEFAULT | RTLD_NEXT) {
        return 0;
    }
    let (own, behind): (unsafe extern "C" fn(), _) = match name.to_bytes() {
        b"malloc" => (malloc, &next::malloc),
        b"calloc" => (calloc, &next::calloc),
        b"realloc" => (realloc, &next::realloc),
        b"free" => (free, &next::free),
        b"malloc_usable_size" => (malloc_usable_size, &next::malloc_usable_size),
        _ => return 0,
    };
    state::raise_flag(control::FLAG_LOOKED_UP);
    // SAFETY: the caller passed this handle to `dlsym`.
    if unsafe { next::look_up(handle, name) } == behind.address() { own as usize } else { 0 }
}
