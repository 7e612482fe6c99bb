//! The guardian: the supervisor's parent, which steps in if a target kills or stops the supervisor.
//!
//! A target can easily signal its own parent, which is the supervisor. The guardian continues a stopped
//! supervisor, and inherits and ends the processes that a dead one leaves.

use super::cleanup;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use std::io;

/// Forks. The parent becomes the guardian and never returns, and the child returns as the supervisor.
///
/// Both block every signal, so that neither Ctrl-C nor a target that signals its parent ends them early.
pub fn fork_supervisor() -> io::Result<()> {
    unistd::setsid()?;
    SigSet::all().thread_block()?;
    // SAFETY: this installs no handler. It undoes an inherited `SIG_IGN`, under which the kernel would
    // discard the exit statuses of children.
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
    // The host learns that the supervisor is gone when this process closes the channel by exiting, so the
    // processes must be ended first.
    cleanup::end_all_but(&[]);
    std::process::exit(0)
}
