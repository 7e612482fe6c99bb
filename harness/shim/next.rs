//! The real functions that the shim's wrappers call, as found with `RTLD_NEXT`.
//!
//! All are looked up at the start: a later `dlsym` would clear the target's `dlerror` and wait for
//! the loader's lock. Before glibc 2.34 the thread functions are in libpthread, which a target may load
//! late or never. So the shim itself depends on that library, and it is there from the start.

use crate::{arch, sys};
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

#[repr(transparent)]
pub struct Next(AtomicUsize);

impl Next {
    pub fn address(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// # Safety
    /// The function must exist and accept these arguments, of which it may ignore the last ones.
    #[inline]
    pub unsafe fn call(&self, a: usize, b: usize, c: usize, d: usize) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;
        // SAFETY: integers and pointers travel in the same registers.
        unsafe { core::mem::transmute::<usize, Function>(self.address())(a, b, c, d) }
    }

    /// # Safety
    /// As for [`Self::call`].
    #[inline]
    pub unsafe fn call_with(&self, [a, b, c, d, e, f]: [usize; 6]) -> isize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> isize;
        // SAFETY: integers and pointers travel in the same registers.
        unsafe { core::mem::transmute::<usize, Function>(self.address())(a, b, c, d, e, f) }
    }

    fn find(&self, name: &CStr) {
        // SAFETY: the names are C strings.
        let address = unsafe {
            match name.to_bytes() {
                // Functions that this glibc lacks are skipped. A lookup that fails allocates memory, and
                // the shim may have been called by an allocator that is still starting.
                b"pthread_cond_clockwait" if !glibc_is_at_least(b"2.30") => return,
                b"getentropy" if !glibc_is_at_least(b"2.25") => return,
                b"_dl_find_object" if !glibc_is_at_least(b"2.35") => return,
                // Older glibc's `dlsym` gives the condition variables of before 2003.
                b"pthread_cond_init"
                | b"pthread_cond_destroy"
                | b"pthread_cond_wait"
                | b"pthread_cond_timedwait"
                | b"pthread_cond_signal"
                | b"pthread_cond_broadcast" => {
                    sys::dlvsym(RTLD_NEXT, name.as_ptr(), arch::CONDITIONS_GLIBC.as_ptr())
                }
                b"dlsym" => sys::dlvsym(RTLD_NEXT, name.as_ptr(), arch::FIRST_GLIBC.as_ptr()),
                _ => look_up(RTLD_NEXT as usize, name) as *mut c_void,
            }
        };
        self.0.store(address as usize, Relaxed);
    }
}

/// glibc's own `dlsym`, as called from the shim.
///
/// # Safety
/// The handle must be one that `dlsym` takes.
#[inline(never)]
pub unsafe fn look_up(handle: usize, name: &CStr) -> usize {
    // SAFETY: the caller vouches for the handle. `dlsym` goes by its return address, so this must not
    // become a jump.
    core::hint::black_box(unsafe { dlsym.call(handle, name.as_ptr() as usize, 0, 0) })
}

/// Compares versions as text, which works because every glibc that can load the shim has a minor version of
/// two digits.
fn glibc_is_at_least(version: &[u8]) -> bool {
    // SAFETY: it returns a static C string.
    unsafe { CStr::from_ptr(sys::gnu_get_libc_version().cast()) }.to_bytes() >= version
}

macro_rules! next {
    ($($name:ident),* $(,)?) => {
        $(#[allow(non_upper_case_globals)] pub static $name: Next = Next(AtomicUsize::new(0));)*

        pub fn resolve() {
            static RESOLVED: AtomicBool = AtomicBool::new(false);
            if RESOLVED.swap(true, Relaxed) {
                return;
            }
            // Linkers drop a library that nothing refers to, so this keeps the dependency on libpthread.
            core::hint::black_box(sys::sem_getvalue as *const ());
            $(if let Ok(name) = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                $name.find(name);
            })*
            // SAFETY: this only clears the error that a missing function left.
            unsafe { sys::dlerror() };
        }
    };
}

next! {
    dlsym, free, malloc, calloc, realloc, memalign, posix_memalign, aligned_alloc, malloc_usable_size,
    read, write, close, recv, recvfrom, recvmsg, send, sendto, ioctl, epoll_ctl, connect,
    readdir64, closedir, rewinddir, seekdir, telldir,
    getentropy, fopen64, fread, srand, srandom,
    pthread_create, pthread_join, pthread_once,
    pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_unlock,
    pthread_rwlock_rdlock, pthread_rwlock_wrlock, pthread_rwlock_unlock,
    pthread_cond_wait, pthread_cond_timedwait, pthread_cond_clockwait,
    pthread_cond_init, pthread_cond_destroy, pthread_cond_signal, pthread_cond_broadcast,
    sem_wait, sem_trywait, sem_post,
    syscall, dlopen, dlclose, fork, _dl_find_object, _r_debug,
}
