//! The guardian: the supervisor's parent, which steps in if a target kills or stops the supervisor.
//!
//! A target can easily signal its own parent, which is the supervisor. The guardian continues a stopped
//! supervisor, and cleans up after a dead one.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use std::io;

/// The size limit that turns core dumps off. Where cores are piped to a program, Linux ignores a limit of zero
/// but honours this one.
pub const NO_CORE: u64 = 1;

/// Detaches from the host's terminal, and forks. The parent becomes the guardian and never returns, and the
/// child returns as the supervisor.
///
/// Both block every signal, so that neither Ctrl-C nor a target that signals its parent ends them early.
pub fn fork_supervisor(clean_up: impl FnOnce()) -> io::Result<()> {
    unistd::setsid()?;
    SigSet::all().thread_block()?;
    // SAFETY: this installs no handler. It undoes an inherited `SIG_IGN`, under which the kernel would
    // discard the exit statuses of children.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // The hard limit stays, since a target may count on raising the soft one.
    let (_, hard) = getrlimit(Resource::RLIMIT_CORE)?;
    setrlimit(Resource::RLIMIT_CORE, NO_CORE.min(hard), hard)?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child } = unsafe { unistd::fork() }? else {
        return Ok(unistd::setsid().map(drop)?);
    };
    while let Ok(WaitStatus::Stopped(..)) = waitpid(child, Some(WaitPidFlag::WUNTRACED)) {
        _ = kill(child, Signal::SIGCONT);
    }
    // The host learns that the supervisor is gone when this process closes the channel by exiting, so
    // this comes first.
    clean_up();
    std::process::exit(0)
}
