//! How long a trial may take.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// The user's, which replaces what is learned.
    pub fixed: Option<Duration>,
    /// Of the fresh starts that ended by themselves.
    pub slowest: Option<Duration>,
    /// Once a hang has outlasted the long limit twice, waiting that long again would prove little.
    pub hang_is_known: bool,
}

impl Timeouts {
    /// There is none until some trial has shown how long the target takes.
    pub fn limit(&self) -> Option<Duration> {
        let (floor, factor) = if self.hang_is_known { (2, 10) } else { (15, 20) };
        self.fixed.or(self.slowest.map(|slowest| (slowest * factor).max(Duration::from_secs(floor))))
    }
}
