//! Puts a snapshot's memory on huge pages, since most of a large process's fork goes into page tables.

use crate::control::{HUGE_PAGE, SMALL_PAGE};
use crate::{state, sys};
use core::sync::atomic::Ordering::Relaxed;

pub fn collapse_if_asked() {
    let Some(control) = state::control().filter(|control| control.collapser.load(Relaxed) != 0) else {
        return;
    };
    // Larger pages need few tables as it is.
    if control.collapser.compare_exchange(sys::pid(), 0, Relaxed, Relaxed).is_ok()
        && sys::page_size() == SMALL_PAGE
    {
        for [first, end] in
            control.collapsible.iter().map(|range| range.each_ref().map(|it| it.load(Relaxed)))
        {
            (first..end).map(|number| number.wrapping_mul(HUGE_PAGE) as usize).for_each(collapse_if_full);
        }
    }
}

/// Turns the 2 MB at `address` into one huge page if at least three quarters are resident. Collapsing an
/// emptier range would make the process grow.
fn collapse_if_full(address: usize) {
    const MADV_COLLAPSE: usize = 25;
    let (mut resident, len) = ([0_u8; (HUGE_PAGE / SMALL_PAGE) as usize], HUGE_PAGE as usize);
    // SAFETY: the kernel writes a byte for each page, and then changes no contents and no permission.
    // Before Linux 6.1 the advice only fails.
    unsafe {
        sys::call(sys::MINCORE, [address, len, resident.as_mut_ptr() as usize]);
        if resident.iter().filter(|&page| page & 1 != 0).count() >= resident.len() / 4 * 3 {
            sys::call(sys::MADVISE, [address, len, MADV_COLLAPSE]);
        }
    }
}
