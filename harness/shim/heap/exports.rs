//! The malloc family, as the target calls it.

use super::{Caller, MAX_WATCHED, allocate, find, reallocate, release};
use crate::{next, state};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

macro_rules! export {
    ($name:ident($a:pat, $b:pat, $c:pat, $caller:pat) $body:block) => {
        const _: () = {
    crate::export_with_frame!($name => wrapper);

            extern "C" fn wrapper(a: usize, b: usize, c: usize, address: u64, sp: u64, bp: u64) -> usize {
                state::start();
                // Before glibc 2.34, `dlsym` allocates while the shim is looking up the allocator,
                // and copes with getting nothing.
                if next::$name.address() == 0 {
                    return 0;
                }
                let ($a, $b, $c, $caller) = (a, b, c, Caller { address, sp, bp });
                let served: Option<usize> = $body;
                // SAFETY: these are the caller's own arguments.
                served.unwrap_or_else(|| unsafe { next::$name.call(a, b, c, 0) })
            }
        };
    };
}

export!(malloc(size, _, _, caller) { allocate(size, 1, 0, caller) });

export!(free(address, _, _, caller) {
    if address == 0 {
        FREED_NULL.store(true, Relaxed);
    }
    release(address, caller).then_some(0)
});

export!(calloc(count, each, _, caller) {
    count.checked_mul(each).filter(|&size| size <= MAX_WATCHED).and_then(|size| {
        let block = allocate(size, 1, 0, caller)?;
        // SAFETY: the block has `size` bytes.
        unsafe { core::ptr::write_bytes(block as *mut u8, 0, size) };
        Some(block)
    })
});

export!(realloc(address, size, _, caller) {
    match address {
        0 => allocate(size, 1, 0, caller),
        _ => find(address).map(|old| reallocate(old, size, caller)),
    }
});

export!(memalign(align, size, _, caller) { aligned(align, size, caller) });

export!(aligned_alloc(align, size, _, caller) { aligned(align, size, caller) });

export!(posix_memalign(out, align, size, caller) {
    (align >= size_of::<usize>()).then(|| aligned(align, size, caller)).flatten().map(|block| {
        // SAFETY: the caller passed a place for the result.
        unsafe { *(out as *mut usize) = block };
        0
    })
});

// Only the size that was asked for is usable: the rest holds canaries.
export!(malloc_usable_size(address, _, _, _) { find(address).map(|block| block.size) });

/// Odd alignments are left to the allocator, with their errors.
fn aligned(align: usize, size: usize, caller: Caller) -> Option<usize> {
    (align.is_power_of_two() && align <= 4096).then(|| allocate(size, align, 0, caller))?
}

static FREED_NULL: AtomicBool = AtomicBool::new(false);

/// Whether the program's calls of `free` arrive here. Comparing addresses would not tell, since a
/// program that is not position-independent has its own stub for the function.
pub fn receives_calls() -> bool {
    // SAFETY: `free` exists, and freeing null does nothing.
    unsafe {
        core::mem::transmute::<usize, extern "C" fn(usize)>(next::look_up(0, c"free"))(0);
    }
    FREED_NULL.load(Relaxed)
}
