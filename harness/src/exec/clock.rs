//! The clock that all pools of supervisors share, so that a deadline set under one still holds under the
//! next.
//!
//! It does not count the time for which the host is suspended. Otherwise Ctrl-Z would use up budgets, and
//! make running trials look hung.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A wait that overruns by more than this is taken for a suspension. Scheduling on a busy machine delays a
/// wakeup by far less.
const SUSPENSION: Duration = Duration::from_millis(500);

/// The last reading, and when it was taken.
static READING: LazyLock<Mutex<(Duration, Instant)>> =
    LazyLock::new(|| Mutex::new((Duration::ZERO, Instant::now())));

fn advance(skipped: Duration) -> Duration {
    let (mut reading, now) = (READING.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
    *reading = (reading.0 + (now - reading.1).saturating_sub(skipped), now);
    reading.0
}

pub fn now() -> Duration {
    advance(Duration::ZERO)
}

/// Runs `wait`, which should take at most `patience`, and leaves a long overrun out of the clock.
pub fn waiting<T>(patience: Duration, wait: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = wait();
    let excess = began.elapsed().saturating_sub(patience);
    if excess > SUSPENSION {
        advance(excess);
    }
    result
}
