//! Notes each object whose destructor is registered by two modules. A note holds the object's symbol and
//! the paths of both modules.

use crate::{Notes, sys};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The table cannot grow, so it is sized generously. It takes 2 MB of addresses, and only the pages that
/// are touched take memory.
const SLOTS: usize = 1 << 17;
/// An object that finds no slot within this many is not tracked, so that a full table does not slow the
/// program.
const MAX_PROBES: usize = 64;
const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

static PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// Objects, each with the `__dso_handle` of the module that registered it first.
static SEEN: [[AtomicPtr<c_void>; 2]; SLOTS] = [const { [const { AtomicPtr::new(null_mut()) }; 2] }; SLOTS];

/// glibc's `Dl_info`.
#[repr(C)]
struct Place {
    file: *const c_char,
    base: *mut c_void,
    symbol: *const c_char,
    start: *mut c_void,
}

unsafe extern "C" {
    fn dladdr(address: *mut c_void, place: *mut Place) -> c_int;
}

pub fn watch(path: *const c_char) {
    PATH.store(path.cast_mut(), Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cxa_atexit(
    destructor: *mut c_void,
    object: *mut c_void,
    module: *mut c_void,
) -> c_int {
    if let Some(first) = earlier_module(object, module).filter(|&first| first != module) {
        note(object, [first, module]);
    }
    // SAFETY: libc defines the function, with this signature.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(sys::dlsym(RTLD_NEXT, c"__cxa_atexit".as_ptr()), Relaxed);
        }
        let next: unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int =
            core::mem::transmute(NEXT.load(Relaxed));
        next(destructor, object, module)
    }
}

fn earlier_module(object: *mut c_void, module: *mut c_void) -> Option<*mut c_void> {
    if object.is_null() || module.is_null() || PATH.load(Relaxed).is_null() {
        return None;
    }
    let home = (object as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    for [known, first] in (0..MAX_PROBES).map(|probe| &SEEN[(home + probe) % SLOTS]) {
        match known.compare_exchange(null_mut(), object, Relaxed, Relaxed) {
            Ok(_) => {
                first.store(module, Relaxed);
                break;
            }
            Err(known) if known == object => return Some(first.load(Relaxed)),
            Err(_) => {}
        }
    }
    None
}

fn note(object: *mut c_void, modules: [*mut c_void; 2]) -> Option<()> {
    let place = |address| {
        let mut place = Place { file: null_mut(), base: null_mut(), symbol: null_mut(), start: null_mut() };
        // SAFETY: it takes any address, and fills in the structure.
        (unsafe { dladdr(address, &mut place) } != 0).then_some(place)
    };
    // SAFETY: the loader's names are C strings.
    let text = |name: *const c_char| (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    let fields =
        [text(place(object)?.symbol)?, text(place(modules[0])?.file)?, text(place(modules[1])?.file)?];
    let notes = Notes::open(PATH.load(Relaxed))?;
    for (field, end) in fields.into_iter().zip([b"\t", b"\t", b"\n"]) {
        notes.write(field);
        notes.write(end);
    }
    Some(())
}
