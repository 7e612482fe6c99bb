//! Looks into the pipe or the socket that is standard input, and takes bytes out only to make room.

use crate::exec::system::InputStream;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, tee};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{MsgFlags, recv};
use procfs::process::{FDTarget, Process};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

/// The largest pipe that Linux allows by default.
const PIPE_BYTES: i32 = 1 << 20;

pub struct Stream {
    file: File,
    inode: u64,
    /// Only a pipe has one.
    capacity: Option<i32>,
    consumed: usize,
}

impl Stream {
    /// What could be read now, without reading it.
    fn peek(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.capacity.unwrap_or(PIPE_BYTES) as usize];
        let count = match self.capacity {
            None => recv(self.file.as_raw_fd(), &mut bytes, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT),
            Some(capacity) => {
                let (reader, writer) = io::pipe()?;
                fcntl(&writer, FcntlArg::F_SETPIPE_SZ(capacity))?;
                let copied = tee(&self.file, writer, bytes.len(), SpliceFFlags::SPLICE_F_NONBLOCK);
                copied.and_then(|_| nix::unistd::read(reader, &mut bytes))
            }
        };
        bytes.truncate(if count == Err(Errno::EAGAIN) { 0 } else { count? });
        Ok(bytes)
    }
}

impl InputStream for Stream {
    fn new(file: File) -> io::Result<Self> {
        _ = fcntl(&file, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        let (inode, capacity) = (file.metadata()?.ino(), fcntl(&file, FcntlArg::F_GETPIPE_SZ).ok());
        Ok(Self { file, inode, capacity, consumed: 0 })
    }

    fn gather(&mut self, bytes: &mut Vec<u8>, patience: Duration) -> io::Result<bool> {
        let closing = PollFd::new(self.file.as_fd(), PollFlags::from_bits_retain(libc::POLLRDHUP));
        let is_closed = ppoll(&mut [closing], Some(patience.into()), None)? > 0;
        let waiting = self.peek()?;
        bytes.truncate(self.consumed);
        bytes.extend(&waiting);
        // The writer needs room to go on. A socket has no known size, so 64 KB stands in for it.
        let is_filling = waiting.len() > self.capacity.unwrap_or(1 << 16) as usize / 2;
        if is_filling && !(is_closed && self.capacity.is_some()) {
            self.file.read_exact(&mut bytes[self.consumed..])?;
            self.consumed = bytes.len();
            return Ok(false);
        }
        Ok(is_closed)
    }

    fn is_in_pipeline(&self) -> bool {
        let Ok(own) = Process::myself().and_then(|own| own.stat()) else { return false };
        let writes_to_it = |process: &Process| {
            let is_peer = process.stat().is_ok_and(|it| it.pgrp == own.pgrp);
            is_peer && process.fd_from_fd(1).is_ok_and(|output| output.target == FDTarget::Pipe(self.inode))
        };
        procfs::process::all_processes().into_iter().flatten().flatten().any(|process| writes_to_it(&process))
    }
}
