//! Limits one kind of intervention to a few of its occasions, and shows those to the supervisor. That is how a
//! failure is traced to one call.

use crate::{arch, control, state};
use core::sync::atomic::Ordering::Relaxed;

/// Counts an occasion, and says whether to intervene.
#[inline]
pub fn admits(topic: u32) -> bool {
    let focus = &state::settings().focus;
    let Some(control) = state::control().filter(|_| focus.topic == topic) else { return true };
    (focus.first..focus.end).contains(&control.log.interventions.fetch_add(1, Relaxed))
}

/// Tells of an intervention that has had its effect. `fd` is the descriptor that it concerns, if any.
#[inline]
pub fn show(topic: u32, [first, second]: [usize; 2], fd: Option<usize>) {
    let focus = &state::settings().focus;
    let control = state::control().filter(|_| focus.topic == topic && focus.shows != 0);
    if control.is_some_and(|control| control.log.shown.fetch_add(1, Relaxed) < control::MAX_SHOWN) {
        // SAFETY: the supervisor asks for this only where it traces the process.
        unsafe { arch::trap(control::FOCUS_MARK, [first, second, fd.unwrap_or(usize::MAX)]) };
    }
}
