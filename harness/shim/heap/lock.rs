//! The lock of the watched heap. It spins, since a pthread mutex would come back through the shim's own
//! wrappers.

use crate::{state, sys};
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU64, Ordering};

pub struct Lock<T> {
    /// The thread that holds it, or zero.
    owner: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: only the owner reaches the value.
unsafe impl<T> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { owner: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }

    /// Runs `work` under the lock. Gives `None` to a signal handler that interrupted the owner.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let me = sys::thread();
        let mut tries = 0_u32;
        while let Err(owner) = self.owner.compare_exchange(0, me, Ordering::Acquire, Ordering::Relaxed) {
            if owner == me {
                return None;
            }
            tries = tries.saturating_add(1);
            match tries {
                ..64 => core::hint::spin_loop(),
                64..128 => sys::yield_now(),
                // The target's own fork hooks can run before the shim's, and the owner is then gone.
                _ if state::is_new_fork() => state::after_fork(),
                _ => sys::sleep(50),
            }
        }
        // SAFETY: this thread is the owner, and has no other reference.
        let result = work(unsafe { &mut *self.value.get() });
        self.owner.store(0, Ordering::Release);
        Some(result)
    }

    /// Frees the lock in a new fork, and says whether a thread that is now gone held it.
    pub fn reset_after_fork(&self) -> bool {
        self.owner.load(Ordering::Relaxed) != 0 && self.owner.swap(0, Ordering::Relaxed) != 0
    }
}
