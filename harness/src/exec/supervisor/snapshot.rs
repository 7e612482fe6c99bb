//! The supervisor's end of a fork server. `shim/server.rs` describes the protocol.

use super::output::Pipes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A target that is paused between two steps, and forks once for each trial.
pub struct Snapshot {
    pub pid: i32,
    pub server: Server,
    pub outputs: Pipes,
    /// Its standard input, and how far it has read. Its forks share the offset with it.
    input: Option<(File, u64)>,
}

impl Snapshot {
    pub fn new(pid: i32, server: Server, outputs: Pipes, input: Option<File>) -> io::Result<Self> {
        let input = input.map(|mut file| file.stream_position().map(|offset| (file, offset))).transpose()?;
        Ok(Self { pid, server, outputs, input })
    }

    /// A tracer sees a fork begin and end, so a snapshot that `is_traced` does not report that on its pipe.
    pub fn order_fork(&self, is_traced: bool) -> io::Result<()> {
        if let Some((input, offset)) = &self.input {
            (&*input).seek(SeekFrom::Start(*offset))?;
        }
        (&self.server.orders[1]).write_all(&[is_traced.into()])
    }
}

/// The two pipes to a fork server. The supervisor holds both ends of each, because the server inherits no
/// descriptor and opens its ends by their paths.
pub struct Server {
    orders: [File; 2],
    replies: [File; 2],
    pub(super) paths: [String; 2],
}

impl Server {
    /// `create` makes a pipe of some name, and returns its reading end, its writing end and its path.
    pub fn new(create: impl Fn(&str) -> io::Result<([OwnedFd; 2], String)>) -> io::Result<Self> {
        let ((orders, orders_path), (replies, replies_path)) = (create("requests")?, create("replies")?);
        Ok(Self {
            orders: orders.map(File::from),
            replies: replies.map(File::from),
            paths: [orders_path, replies_path],
        })
    }

    pub fn replies(&self) -> BorrowedFd<'_> {
        self.replies[0].as_fd()
    }

    pub fn has_reply(&self) -> bool {
        poll(&mut [PollFd::new(self.replies(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }

    pub fn read_reply(&self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        (&self.replies[0]).read_exact(&mut bytes)?;
        Ok(i32::from_le_bytes(bytes))
    }
}
