//! The messages between the host, which plans trials, and a supervisor, which runs them. Each is one line
//! of JSON on a Unix socket.

use super::{Change, Request, Stop, Swap};
use crate::target::Target;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// The host's first message, which tells a new supervisor what to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSetup {
    /// The ID of the variant that `target` belongs to.
    pub variant: u64,
    pub target: Target,
    pub swaps: Vec<Swap>,
    /// Nothing unless trials are isolated. It then lists the changes to the real folders that they must not see.
    pub undo: Option<Vec<Change>>,
    pub job: usize,
    /// Whether the target gets a stand-in parent, because it killed an earlier supervisor of this job.
    pub shielded: bool,
}

impl JobSetup {
    /// Completes "…, which this machine refuses". Nothing if the job needs no namespace.
    pub fn need_of_namespaces(&self) -> Option<&'static str> {
        match (&self.undo, &self.swaps[..]) {
            (Some(_), _) => Some("isolating trials needs a mount namespace and an overlay"),
            (None, []) => self.target.rules.no_network.then_some("--no-network needs a network namespace"),
            (None, _) => Some("standing one file in for another needs a mount namespace"),
        }
    }
}

/// Every later message from the host. The supervisor replies to each `Run`, and ignores a `Stop` that
/// arrives after its trial has ended.
#[derive(Serialize, Deserialize)]
pub enum Order<R = Request> {
    Run(R),
    Stop(Stop),
    /// Makes later requests run another variant, which must have the same folder, rules and swaps. The
    /// supervisor keeps its snapshots.
    Switch {
        variant: u64,
        target: Box<Target>,
    },
}

/// A message from the supervisor. An error holds text for the user.
pub type Reply<T> = Result<T, String>;

pub struct Channel {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream: BufReader::new(stream), line: Vec::new() }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, message)?;
        self.line.push(b'\n');
        // The standard library writes to a socket without `SIGPIPE`, which could kill the host.
        self.stream.get_ref().write_all(&self.line)
    }

    /// Waits for the next message. Returns `None` once the other side has closed the channel.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.line.clear();
        match self.stream.read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&self.line)?)),
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
            _ => Ok(None),
        }
    }

    /// Whether a message has been read ahead, which polling would not show.
    pub fn has_buffered(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    pub fn close(&self) {
        _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}
