//! Stands behind a supervisor, in case the target kills or stops it.
//!
//! The supervisor is the target's parent, so it is within easy reach. The guardian is one step
//! further away, and inherits whatever a dead supervisor leaves.

use super::family;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use std::io;

/// Returns only in the supervisor. With every signal blocked, neither Ctrl-C nor a target that
/// signals its parent ends either of the two early.
pub fn stand_behind() -> io::Result<()> {
    unistd::setsid()?;
    SigSet::all().thread_block()?;
    // SAFETY: the default is no handler. Ignored, the signal would take children's statuses away.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child } = unsafe { unistd::fork() }? else {
        return Ok(unistd::setsid().map(drop)?);
    };
    _ = nix::sys::prctl::set_name(c"stressrun-guard");
    while let Ok(WaitStatus::Stopped(..)) = waitpid(child, Some(WaitPidFlag::WUNTRACED)) {
        _ = kill(child, Signal::SIGCONT);
    }
    // The host hears of the loss when the channel closes, which is after this.
    family::end_all_but(&[]);
    std::process::exit(0)
}
