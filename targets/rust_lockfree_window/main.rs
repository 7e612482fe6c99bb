//! Bug: the writer reserves slots by raising the length that readers trust, and fills them
//! afterwards. There is no call in the window.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

const BATCH: usize = 512;
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static SLOTS: [AtomicUsize; BATCH] = [const { AtomicUsize::new(0) }; BATCH];

#[inline(never)]
fn append_batch() {
    #[cfg(not(fixed))]
    LENGTH.fetch_add(BATCH, SeqCst);
    for (index, slot) in SLOTS.iter().enumerate() {
        slot.store(index + 1, SeqCst);
    }
    #[cfg(fixed)]
    LENGTH.fetch_add(BATCH, SeqCst);
}

#[inline(never)]
fn check_newest() {
    let length = LENGTH.load(SeqCst);
    if length > 0 {
        assert_eq!(SLOTS[length - 1].load(SeqCst), length, "unwritten slot");
    }
}

/// Stands in for about a millisecond of real work.
fn compute() {
    let mut state = 1u64;
    for _ in 0..500_000 {
        state = black_box(state.wrapping_mul(6_364_136_223_846_793_005));
    }
}

fn main() {
    let writer = thread::spawn(append_batch);
    compute();
    check_newest();
    writer.join().unwrap();
}
