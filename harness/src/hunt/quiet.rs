//! Ends a hunt that was given no limit, soon after its last new signature.

use std::time::Duration;

/// The hunt goes on for at least this long, in which a quick program runs a few hundred trials.
const LEAST_TIME: Duration = Duration::from_millis(300);
/// And for at least this many varied starts, so that a slow program meets every factor a few times.
const LEAST_VARIED: u64 = 6;
/// No failure in this many trials as written bounds their rate below 31%.
const LEAST_AS_WRITTEN: u64 = 10;

/// How far a hunt has come.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub time: Duration,
    pub varied_starts: u64,
    pub as_written: u64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    GoOn,
    /// Only the as-written rate still needs trials.
    Measure,
    Stop,
}

/// `news` is where the hunt stood at its last new signature. A bug that took long to show may have a
/// sibling that is as rare, so the hunt goes on for half as long again.
pub fn judge(news: Mark, now: Mark, is_varied: bool) -> Verdict {
    let is_quiet = now.time - news.time >= LEAST_TIME.max(news.time / 2)
        && (!is_varied || now.varied_starts >= news.varied_starts + LEAST_VARIED);
    match (is_quiet, now.as_written >= LEAST_AS_WRITTEN) {
        (false, _) => Verdict::GoOn,
        (true, false) => Verdict::Measure,
        (true, true) => Verdict::Stop,
    }
}
