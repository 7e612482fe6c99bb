//! Tells whether only the trial itself could make a descriptor ready.

use super::descendants::Task;
use super::inspector::Process;
use super::proc;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::time::TimeValLike;
use procfs::process::FDTarget;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// Those of one of a trial's threads.
#[derive(Clone, Copy)]
pub struct Descriptors<'a> {
    pub task: Task,
    pub tasks: &'a [Task],
    /// The inodes of the pipes that the supervisor reads.
    pub outputs: &'a [u64],
}

impl Descriptors<'_> {
    /// A standard stream or a copy of one is not, since the supervisor is at its other end.
    pub fn is_own(self, fd: i32) -> bool {
        let target = fs::read_link(format!("/proc/{}/fd/{fd}", self.task.tid));
        match target.ok().and_then(|target| target.to_string_lossy().parse().ok()).filter(|_| fd > 2) {
            Some(FDTarget::Pipe(inode)) => !self.outputs.contains(&inode),
            Some(FDTarget::Socket(_)) => self.is_own_socket(fd) == Some(true),
            _ => false,
        }
    }

    /// One end of a connection between Unix sockets of the trial's, with no timeout. Any process may connect to one that
    /// listens, and only a Unix socket tells who its peer is.
    fn is_own_socket(self, fd: i32) -> Option<bool> {
        let socket = copy_of(self.task.process, fd)?;
        let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?.pid();
        let timeouts = [
            getsockopt(&socket, sockopt::ReceiveTimeout).ok()?,
            getsockopt(&socket, sockopt::SendTimeout).ok()?,
        ];
        Some(
            self.tasks.iter().any(|task| task.process == peer)
                && getsockopt(&socket, sockopt::SockType).ok()? == SockType::Stream
                && !getsockopt(&socket, sockopt::AcceptConn).ok()?
                && timeouts.iter().all(|timeout| timeout.num_microseconds() == 0),
        )
    }

    /// For the arguments of `poll`.
    pub fn polls_only_own(self, array: u64, count: u64) -> bool {
        let process = Process::without_code(self.task.tid);
        let is_own = |at| process.word(array + 8 * at).is_some_and(|entry| self.is_own(entry as i32));
        (1..1024).contains(&count) && (0..count).all(is_own)
    }

    pub fn watches_only_own(self, epoll: i32) -> bool {
        let info = proc::read(self.task.tid, &format!("fdinfo/{epoll}")).unwrap_or_default();
        let watched = info.lines().filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next());
        let watched = Vec::from_iter(watched);
        !watched.is_empty() && watched.iter().all(|fd| fd.parse().is_ok_and(|fd| self.is_own(fd)))
    }
}

/// Linux can do this since 5.6.
fn copy_of(process: i32, fd: i32) -> Option<OwnedFd> {
    // SAFETY: both calls take integers, and return a new descriptor or fail.
    unsafe {
        let owned = |result: i64| (result >= 0).then(|| OwnedFd::from_raw_fd(result as i32));
        let handle = owned(libc::syscall(libc::SYS_pidfd_open, process, 0))?;
        owned(libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), fd, 0))
    }
}
