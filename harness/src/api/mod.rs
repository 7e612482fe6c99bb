//! The library's interface. Its types wrap the inner ones, which so stay free to change.

mod report;
mod runner;
mod target;

pub use report::{Finding, Rate, Report, Suite, check};
pub use runner::{Plan, Runner, Trial};
pub use target::{Factor, Target};

use std::fmt;

/// The target cannot run, or the harness has failed. A failure of the target is no error.
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&crate::report::printable(&self.0.to_string()))
    }
}

/// The message, since that is what a test that returns this error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
