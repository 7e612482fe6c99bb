//! The event loop of one trial. It waits for output, the fork server's replies, the host's orders and the end of
//! a child.

use super::group::{self, Group};
use super::{Portable, Scene, faulthandler};
use crate::exec::channel::{Channel, Order};
use crate::exec::supervisor::output::{Capture, Pipes};
use crate::exec::supervisor::snapshot::Server;
use crate::exec::{End, Mode, Request, Stop, Void};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long a trial that has hung gets to print its stacks.
const DUMP_TIME: Duration = Duration::from_millis(300);
/// After this long, a trial that was told to end is given up, and so is its snapshot.
const GRACE: Duration = Duration::from_secs(2);
/// A trial that has been silent for this long is tested for a deadlock.
const POLL_MILLIS: u8 = 20;

pub struct Observed {
    pub end: End,
    pub root: i32,
    pub root_has_ended: bool,
    pub capture: Capture,
    /// Whether Python has printed its stacks since the trial was found to hang.
    pub has_answered: bool,
    pub elapsed: Duration,
}

pub struct Watch<'a> {
    back_end: &'a Portable,
    snapshots: Vec<i32>,
    request: &'a Request,
    outputs: &'a Pipes,
    server: Option<&'a Server>,
    /// The trial's first process. For a fork, it is zero until the snapshot has reported the fork's ID.
    root: i32,
    root_has_ended: bool,
    began: Instant,
    capture: Capture,
    /// How often Python had printed its stacks when the trial was found to hang.
    earlier_dumps: Option<usize>,
    /// How and when the trial ended. Only the first ending is kept.
    end: Option<(End, Instant)>,
}

impl<'a> Watch<'a> {
    pub fn new(
        back_end: &'a Portable,
        request: &'a Request,
        outputs: &'a Pipes,
        server: Option<&'a Server>,
    ) -> Self {
        let (snapshots, capture) = (back_end.snapshot_pids(), Capture::of(request, &back_end.job.target));
        let (began, (root, root_has_ended, earlier_dumps, end)) = (Instant::now(), Default::default());
        Self {
            back_end,
            snapshots,
            request,
            outputs,
            server,
            root,
            root_has_ended,
            began,
            capture,
            earlier_dumps,
            end,
        }
    }

    /// Watches a fresh start.
    pub fn start(mut self, group: &mut Group, channel: &mut Channel) -> io::Result<Observed> {
        self.root = group.id();
        while !self.is_over() {
            match self.wait(channel)? {
                Some(0) => self.finish(End::Paused { pid: self.root }),
                Some(_) => self.finish(End::Void(Void::Unforkable)),
                None => group.status()?.into_iter().for_each(|status| self.on_root_ended(status)),
            }
        }
        Ok(self.observed())
    }

    /// Watches a fork of the `snapshot`.
    pub fn fork(mut self, snapshot: &mut Group, channel: &mut Channel) -> io::Result<Observed> {
        self.snapshots.push(snapshot.id());
        while !self.is_over() {
            match self.wait(channel)? {
                Some(status) if self.root != 0 => self.on_root_ended(ExitStatus::from_raw(status)),
                Some(pid) => self.root = pid.max(0),
                None if !matches!(snapshot.status(), Ok(None)) => {
                    group::signal_leader(self.root, Signal::SIGKILL);
                    self.end = Some((End::Void(Void::SnapshotLost), Instant::now()));
                    break;
                }
                None => {}
            }
        }
        Ok(self.observed())
    }

    /// It also kills a trial that has been told to end.
    fn is_over(&self) -> bool {
        let Some((end, at)) = self.end else { return false };
        if self.root_has_ended || matches!(end, End::Paused { .. }) {
            return true;
        } else if !matches!(end, End::Timeout | End::Deadlock) || at.elapsed() > DUMP_TIME {
            group::signal_leader(self.root, Signal::SIGKILL);
        }
        at.elapsed() > GRACE
    }

    /// Waits for an event and handles it, unless it is a reply of the fork server, which is returned.
    fn wait(&mut self, channel: &mut Channel) -> io::Result<Option<i32>> {
        let stream = |stream: usize| self.capture.is_open(stream).then(|| self.outputs.0[stream].as_fd());
        let replies = self.server.map(Server::replies);
        let sources =
            [Some(self.back_end.child_events.as_fd()), replies, stream(0), stream(1), Some(channel.as_fd())];
        let mut fds = Vec::from_iter(sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)));
        let is_buffered = channel.has_buffered();
        match poll(&mut fds, if is_buffered { PollTimeout::ZERO } else { POLL_MILLIS.into() }) {
            Ok(0) if !is_buffered && self.is_deadlocked() => {
                self.hung(End::Deadlock);
                return Ok(None);
            }
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut results = fds.iter().map(|fd| fd.any() == Some(true));
        let [child, reply, stdout, stderr, host] =
            sources.map(|it| it.is_some() && results.next() == Some(true));
        if child {
            _ = (&self.back_end.child_events).read(&mut [0; 64])?;
        }
        for (stream, _) in [stdout, stderr].into_iter().enumerate().filter(|&(_, ready)| ready) {
            self.capture.read(stream, self.outputs, &self.back_end.job.patterns);
        }
        if host || is_buffered {
            match channel.receive::<Order>()? {
                Some(Order::Stop(Stop::Expire)) => self.hung(End::Timeout),
                Some(_) => self.finish(End::Void(Void::Cancelled)),
                None => {
                    group::signal_leader(self.root, Signal::SIGKILL);
                    group::end_followers(self.root);
                    return Err(io::ErrorKind::BrokenPipe.into());
                }
            }
        }
        self.server.filter(|_| reply).map(Server::read_reply).transpose()
    }

    fn is_deadlocked(&self) -> bool {
        let suite = self.back_end.job.target.as_suite().map(AsRef::as_ref);
        let is_overdue = self.back_end.slowest.is_some_and(|slowest| self.began.elapsed() > 2 * slowest);
        let scene = Scene {
            root: self.root,
            snapshots: &self.snapshots,
            outputs: self.outputs.inodes(),
            suite,
            is_overdue,
        };
        let overseer = self.back_end.overseer.filter(|_| self.root != 0 && self.end.is_none());
        // A fork server that has just become ready blocks on its pipe, which looks like a deadlock.
        overseer.is_some_and(|it| it.is_deadlocked(&scene)) && !self.server.is_some_and(Server::has_reply)
    }

    /// `faulthandler` prints every thread's stack as the process aborts.
    fn hung(&mut self, end: End) {
        if self.end.is_none() {
            self.earlier_dumps = Some(self.capture.count_in_stderr(faulthandler::HEADER));
        }
        self.finish(end);
        group::signal_leader(self.root, Signal::SIGABRT);
    }

    fn on_root_ended(&mut self, status: ExitStatus) {
        self.root_has_ended = true;
        self.finish(match (status.code(), status.signal()) {
            (Some(0), _) if matches!(self.request.mode, Mode::Snapshot { .. }) => End::Void(Void::Unforkable),
            (Some(code), _) => End::Exit(code),
            (_, Some(signal)) => End::Signal(signal),
            _ => End::Void(Void::SnapshotLost),
        });
    }

    fn finish(&mut self, end: End) {
        self.end.get_or_insert((end, Instant::now()));
    }

    fn observed(mut self) -> Observed {
        self.capture.finish(self.outputs, &self.back_end.job.patterns);
        let (end, at) = self.end.unwrap_or((End::Void(Void::Cancelled), self.began));
        let Self { root, root_has_ended, capture, earlier_dumps, .. } = self;
        let has_answered =
            earlier_dumps.is_some_and(|earlier| capture.count_in_stderr(faulthandler::HEADER) > earlier);
        Observed { end, root, root_has_ended, capture, has_answered, elapsed: at - self.began }
    }
}
