//! How the engine tells the outside of its progress.

use super::phases::Phase;
use super::trial::Trial;

/// Hears of a command's progress.
pub trait Observer {
    fn is_interrupted(&self) -> bool {
        false
    }

    /// A trial has passed or failed.
    fn trial(&self, _trial: &Trial) -> std::io::Result<()> {
        Ok(())
    }

    /// The hunt's trials so far, and its failures that count toward its limit.
    fn standing(&self, _trials: u64, _confirmed: u64) {}

    /// What the command turns to, such as "shrinking abort-libvocab-3f2a".
    fn phase(&self, _phase: Phase, _text: &str) {}

    /// Something that the user should hear at once.
    fn note(&self, _text: &str) {}
}

/// Hears nothing.
impl Observer for () {}
