//! The clock of every pool, so that a deadline can pass from one to the next.
//!
//! It stands still while the host is suspended, or Ctrl-Z would use up budgets and make hangs.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// No wait ends this late on a machine that is merely busy.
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

/// Runs a `wait` that should take at most `patience`.
pub fn waiting<T>(patience: Duration, wait: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = wait();
    let excess = began.elapsed().saturating_sub(patience);
    if excess > SUSPENSION {
        advance(excess);
    }
    result
}
