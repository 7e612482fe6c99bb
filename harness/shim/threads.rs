//! Wraps the calls around which a thread may be delayed.
//!
//! Each export is a stub that passes its return address on as the fifth argument. The functions
//! behind them hold nothing to drop, so cancellation and exceptions may unwind through them.

use crate::control::{self, Call};
use crate::delay::{Side, visit};
use crate::next::{self, Next};
use crate::{divert, export, heap, huge, random, state, sys};
use core::sync::atomic::{AtomicUsize, Ordering};

macro_rules! wrap {
    ($($name:ident: $call:ident),* $(,)?) => {$(
        const _: () = {
            extern "C" fn wrapper(a: usize, b: usize, c: usize, d: usize, from: usize) -> usize {
                around(Call::$call, &next::$name, [a, b, c, d], from)
            }
            export!($name => wrapper);
        };
    )*};
}

wrap! {
    pthread_join: ThreadJoin,
    pthread_once: Once,
    pthread_mutex_lock: MutexLock,
    pthread_mutex_trylock: MutexTryLock,
    pthread_mutex_unlock: MutexUnlock,
    pthread_rwlock_rdlock: ReadLock,
    pthread_rwlock_wrlock: WriteLock,
    pthread_rwlock_unlock: ReadWriteUnlock,
    pthread_cond_wait: CondWait,
    pthread_cond_timedwait: CondTimedWait,
    pthread_cond_clockwait: CondTimedWait,
    pthread_cond_signal: CondSignal,
    pthread_cond_broadcast: CondBroadcast,
    sem_wait: SemWait,
    sem_trywait: SemTryWait,
    sem_post: SemPost,
    dlclose: Dlclose,
}

#[inline(always)]
fn around(call: Call, next: &Next, [a, b, c, d]: [usize; 4], from: usize) -> usize {
    state::start();
    visit(call, Side::Before, from, a);
    // SAFETY: these are the caller's own arguments, and no wrapped function takes more.
    let result = unsafe { next.call(a, b, c, d) };
    visit(call, Side::After, from, a);
    result
}

// A library that names no symbol versions, or old ones, is bound to glibc's condition variables of before
// 2003, which have another layout. The wrappers above always call the current functions, so these two must
// do so as well.
export!(pthread_cond_init => cond_init);
export!(pthread_cond_destroy => cond_destroy);

extern "C" fn cond_init(condition: usize, options: usize) -> usize {
    state::start();
    // SAFETY: these are the caller's own arguments.
    unsafe { next::pthread_cond_init.call(condition, options, 0, 0) }
}

extern "C" fn cond_destroy(condition: usize) -> usize {
    state::start();
    // SAFETY: this is the caller's own argument.
    unsafe { next::pthread_cond_destroy.call(condition, 0, 0, 0) }
}

export!(close => close_wrapper);

extern "C" fn close_wrapper(fd: usize, _: usize, _: usize, _: usize, from: usize) -> usize {
    state::start();
    // A child that holds a copy of any other descriptor is in nobody's way.
    if state::settings().timing.enabled != 0
        && sys::is_writable(fd)
        && !matches!(sys::file_kind(fd), sys::FileKind::Pipe { .. })
    {
        visit(Call::Close, Side::Before, from, 0);
    }
    // SAFETY: this is the caller's own argument.
    unsafe { next::close.call(fd, 0, 0, 0) }
}

export!(fork => fork_wrapper);

extern "C" fn fork_wrapper(_: usize, _: usize, _: usize, _: usize, from: usize) -> usize {
    state::start();
    huge::collapse_if_asked();
    visit(Call::Fork, Side::Before, from, 0);
    // SAFETY: `fork` takes no arguments.
    let child = unsafe { next::fork.call(0, 0, 0, 0) };
    // The child gets a different site than the parent, so that a plan can delay either one alone.
    match child as i32 {
        0 => visit(Call::ThreadStart, Side::Before, from, 0),
        _ => visit(Call::Fork, Side::After, from, 0),
    }
    child
}

/// Carries a start routine and its argument to a new thread. A routine of zero marks a free slot.
struct Handover {
    routine: AtomicUsize,
    argument: AtomicUsize,
}

/// A slot is held only until its thread starts, so few are needed. If none is free, the thread starts
/// without a delay.
static HANDOVERS: [Handover; 64] =
    [const { Handover { routine: AtomicUsize::new(0), argument: AtomicUsize::new(0) } }; 64];

export!(pthread_create => create);

extern "C" fn create(id: usize, options: usize, routine: usize, argument: usize, from: usize) -> usize {
    state::start();
    state::raise_flag(control::FLAG_CONCURRENT);
    let take = |slot: &&Handover| {
        slot.routine.compare_exchange(0, routine, Ordering::Acquire, Ordering::Relaxed).is_ok()
    };
    let delaying = state::settings().timing.enabled != 0;
    let handover = delaying.then(|| HANDOVERS.iter().find(take)).flatten();
    let (routine, argument) = handover.map_or((routine, argument), |slot| {
        slot.argument.store(argument, Ordering::Relaxed);
        (begin as *const () as usize, core::ptr::from_ref(slot) as usize)
    });
    let error = around(Call::ThreadCreate, &next::pthread_create, [id, options, routine, argument], from);
    if let Some(slot) = handover.filter(|_| error as i32 != 0) {
        slot.routine.store(0, Ordering::Release);
    }
    error
}

extern "C" fn begin(slot: &Handover) -> usize {
    let argument = slot.argument.load(Ordering::Relaxed);
    let routine = slot.routine.swap(0, Ordering::Release);
    // Sites are return addresses, which are looked up one byte back.
    visit(Call::ThreadStart, Side::Before, routine + 1, 0);
    // SAFETY: the target passed this start routine to `pthread_create`.
    unsafe { core::mem::transmute::<usize, extern "C" fn(usize) -> usize>(routine)(argument) }
}

// The dynamic loader takes the search path and `$ORIGIN` from the caller's return address.
divert!(dlopen => before_dlopen);

extern "C" fn before_dlopen(_path: usize, flags: i32, from: usize) -> usize {
    const RTLD_DEEPBIND: i32 = 8;
    state::start();
    heap::before_loading(flags & RTLD_DEEPBIND != 0);
    visit(Call::Dlopen, Side::Before, from, 0);
    next::dlopen.address()
}

// Rust's locks and C++'s atomic waits reach the kernel through here. It has too many arguments for a stub to add one.
divert!(syscall => before_syscall);

extern "C" fn before_syscall(number: u32, object: usize, from: usize) -> usize {
    state::start();
    match number as usize {
        sys::GETRANDOM => return random::through_syscall as *const () as usize,
        sys::FUTEX => visit(Call::Futex, Side::Before, from, object),
        _ => {}
    }
    next::syscall.address()
}
