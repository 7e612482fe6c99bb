//! The event loop of one trial. It waits for ptrace stops, output, the fork server's replies and the host's
//! orders, and from time to time polls `/proc` for new threads, a hang and too much memory.

mod hangs;

use super::{Parent, Traced};
use crate::exec::channel::{Channel, Order};
use crate::exec::supervisor::Job;
use crate::exec::supervisor::output::{Capture, Pipes};
use crate::exec::supervisor::snapshot::Server;
use crate::exec::system::linux::cleanup;
use crate::exec::system::linux::descendants::{self, Task};
use crate::exec::system::linux::memory::Usage;
use crate::exec::system::linux::ptrace::{self, Resume, Status};
use crate::exec::system::linux::spawn::{self, Child};
use crate::exec::system::linux::tracer::{StopContext, Tracer};
use crate::exec::{End, Mode, Request, Stop, Thread, Void};
use nix::poll::{PollFd, PollFlags, ppoll};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// The time until the first poll of `/proc`, and the least time between two. A trial that is shorter pays
/// for no poll at all.
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// The most time between two polls, which bounds how late a deadlock is noticed.
const LONGEST_GAP: Duration = Duration::from_millis(200);
/// How long a snapshot gets to reap a fork that was killed, before it is given up as lost. It needs only to
/// be scheduled, so this is ample even on a busy machine.
const GRACE: Duration = Duration::from_secs(2);
/// The most ptrace stops that are handled in a row. Single-stepped threads stop again as fast as they are
/// resumed, and would otherwise starve the other events.
const MAX_STATUSES: usize = 256;

/// What the event loop saw of a trial.
pub struct Observed {
    pub end: End,
    pub root: i32,
    pub root_has_ended: bool,
    pub tracer: Tracer,
    pub capture: Capture,
    pub threads: Vec<Thread>,
    pub elapsed: Duration,
}

pub struct Watch<'a> {
    supervisor: &'a mut Traced,
    request: &'a Request,
    outputs: &'a Pipes,
    server: Option<&'a Server>,
    /// The snapshot that this trial is a fork of.
    parent: Option<i32>,
    snapshots: Vec<i32>,
    /// The trial's first process. For a fork, it is zero until the snapshot has reported the fork's ID.
    root: i32,
    /// Statuses that arrived before a traced snapshot reported its fork. They are handled once `root` is
    /// known.
    pending: Option<Vec<(i32, Status)>>,
    root_has_ended: bool,
    awaits_exec: bool,
    began: Instant,
    next_look: Instant,
    /// The age at which it is next tested for endless loops.
    overdue_at: Duration,
    /// Until then, it is known to be waiting for an alarm.
    alarm_at: Instant,
    tracer: Tracer,
    capture: Capture,
    threads: Vec<Thread>,
    /// How and when the trial ended. Only the first ending is kept, because a trial that is found to hang
    /// then also dies of the supervisor's `SIGKILL`.
    end: Option<(End, Instant)>,
}

impl<'a> Watch<'a> {
    fn new(
        supervisor: &'a mut Traced,
        request: &'a Request,
        outputs: &'a Pipes,
        server: Option<&'a Server>,
    ) -> Self {
        let (began, capture) = (Instant::now(), Capture::of(request, &supervisor.job.target));
        Self {
            snapshots: supervisor.snapshot_pids(),
            overdue_at: hangs::first_test_for_loops(supervisor.slowest),
            tracer: Tracer::new(request, supervisor.job.starts(), &supervisor.job.files.faults.path),
            supervisor,
            request,
            outputs,
            server,
            parent: None,
            root: 0,
            pending: None,
            root_has_ended: false,
            awaits_exec: false,
            began,
            next_look: began + FIRST_LOOK,
            alarm_at: began,
            capture,
            threads: Vec::new(),
            end: None,
        }
    }

    pub fn start(
        supervisor: &'a mut Traced,
        request: &'a Request,
        child: &Child,
        outputs: &'a Pipes,
        server: Option<&'a Server>,
    ) -> Self {
        let awaits_exec = child.has_raised_stack_limit() || request.mode == Mode::Debug;
        let mut watch =
            Self { root: child.pid, awaits_exec, ..Self::new(supervisor, request, outputs, server) };
        // The trial cannot run untraced if it must stop at `exec`, or if it has a stand-in parent: then
        // only a tracer learns how it ends.
        if watch.tracer.seize_root(child.pid, awaits_exec) || !awaits_exec && !child.has_stand_in() {
            child.release();
        } else {
            watch.finish(End::Void(Void::Disturbed));
        }
        watch
    }

    pub fn fork(
        supervisor: &'a mut Traced,
        request: &'a Request,
        Parent { snapshot, is_traced, .. }: &'a Parent,
    ) -> Self {
        let server = (!is_traced).then_some(&snapshot.server);
        let mut watch = Self::new(supervisor, request, &snapshot.outputs, server);
        watch.pending = is_traced.then(Vec::new);
        watch.parent = Some(snapshot.pid);
        watch.snapshots.push(snapshot.pid);
        watch
    }

    pub fn run(mut self, channel: &mut Channel) -> io::Result<Observed> {
        loop {
            if let Some((end, at)) = self.end.filter(|(_, at)| !self.awaits_status() || at.elapsed() > GRACE)
            {
                self.capture.finish(self.outputs, &self.supervisor.job.patterns);
                let Self { root, root_has_ended, tracer, capture, threads, .. } = self;
                return Ok(Observed {
                    end,
                    root,
                    root_has_ended,
                    tracer,
                    capture,
                    threads,
                    elapsed: at - self.began,
                });
            }
            let [children, replies, stdout, stderr, host] = self.wait(channel)?;
            if children {
                self.supervisor.child_events.read_signal()?;
                // If statuses may be left, raising `SIGCHLD` brings the loop back here after the other
                // events.
                let statuses = std::iter::from_fn(ptrace::poll_status).take(MAX_STATUSES);
                if statuses.map(|(tid, status)| self.on_status(tid, status)).count() == MAX_STATUSES {
                    nix::sys::signal::raise(nix::sys::signal::SIGCHLD)?;
                }
            }
            for (stream, _) in [stdout, stderr].into_iter().enumerate().filter(|&(_, ready)| ready) {
                self.capture.read(stream, self.outputs, &self.supervisor.job.patterns);
            }
            if let Some(server) = self.server.filter(|_| replies) {
                self.on_reply(server.read_reply()?);
            }
            if host {
                match channel.receive::<Order>()? {
                    Some(Order::Stop(Stop::Expire)) => self.hung(End::Timeout, &self.tasks()),
                    Some(_) => self.finish(End::Void(Void::Cancelled)),
                    None => return Err(io::ErrorKind::BrokenPipe.into()),
                }
            }
            self.tick();
        }
    }

    /// Whether the trial is a fork that has not ended yet. Its snapshot cannot serve another until it has.
    fn awaits_status(&self) -> bool {
        self.parent.is_some() && !self.root_has_ended
    }

    /// Waits for an event or a timer. Returns which are ready: children, the fork server, standard output,
    /// standard error and the host.
    fn wait(&self, channel: &Channel) -> io::Result<[bool; 5]> {
        let stream = |stream: usize| self.capture.is_open(stream).then(|| self.outputs.0[stream].as_fd());
        let events = self.supervisor.child_events.as_fd();
        let sources =
            [Some(events), self.server.map(Server::replies), stream(0), stream(1), Some(channel.as_fd())];
        let mut fds: Vec<_> =
            sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
        let due = self.tracer.next_due().map_or(self.next_look, |due| due.min(self.next_look));
        let patience = if channel.has_buffered() {
            Duration::ZERO
        } else {
            due.saturating_duration_since(Instant::now())
        };
        match ppoll(&mut fds, Some(patience.into()), None) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut results = fds.iter().map(|fd| fd.any() == Some(true));
        let mut ready = sources.map(|source| source.is_some() && results.next() == Some(true));
        ready[4] |= channel.has_buffered();
        Ok(ready)
    }

    fn on_status(&mut self, tid: i32, status: Status) {
        match status {
            Status::Exited(_) | Status::Killed(_) if Some(tid) == self.parent => {
                self.root_has_ended = true;
                self.end = Some((End::Void(Void::SnapshotLost), Instant::now()));
            }
            Status::Exited(_) | Status::Killed(_) if tid == self.root => self.on_root_ended(status),
            Status::Created if Some(tid) == self.parent => {
                let fork = ptrace::creation(tid).filter(|&new| !ptrace::is_thread_of(tid, new));
                ptrace::resume(tid, Resume::Run, 0);
                fork.into_iter().for_each(|fork| self.on_forked(fork));
            }
            Status::Exec if tid == self.root && std::mem::take(&mut self.awaits_exec) => {
                spawn::restore_stack_limit(tid);
                if self.request.mode == Mode::Debug {
                    ptrace::kill(tid, libc::SIGSTOP);
                    ptrace::resume(tid, Resume::Detach, 0);
                    return self.finish(End::Paused { pid: tid });
                }
                self.trace(tid, status);
            }
            _ if self.snapshots.iter().any(|&pid| pid == tid || ptrace::is_thread_of(pid, tid)) => {
                ptrace::resume(
                    tid,
                    Resume::Run,
                    if let Status::Signal(signal) = status { signal } else { 0 },
                );
            }
            _ => match &mut self.pending {
                Some(pending) => pending.push((tid, status)),
                None => self.trace(tid, status),
            },
        }
    }

    fn on_forked(&mut self, pid: i32) {
        if self.root == 0 {
            self.root = pid;
            if self.end.is_some() {
                descendants::kill_group(pid);
            }
            self.pending.take().into_iter().flatten().for_each(|(tid, status)| self.on_status(tid, status));
        }
    }

    fn trace(&mut self, tid: i32, status: Status) {
        let Traced { inspector, job: Job { control, .. }, .. } = self.supervisor;
        self.tracer.on_status(tid, status, &mut StopContext { inspector, control });
    }

    fn on_reply(&mut self, reply: i32) {
        if self.parent.is_none() {
            // A process with children cannot be a snapshot. Its forks would not be their parent, and could
            // not wait for them.
            let is_alone = self.tasks().iter().all(|task| task.process == self.root);
            self.finish(if reply == 0 && is_alone {
                End::Paused { pid: self.root }
            } else {
                End::Void(Void::Unforkable)
            });
        } else if self.root != 0 {
            self.on_root_ended(Status::decode(reply));
        } else if reply > 0 {
            self.on_forked(reply);
        }
    }

    fn on_root_ended(&mut self, status: Status) {
        self.root_has_ended = true;
        let ran_out = status == Status::Killed(libc::SIGKILL)
            && self.end.is_none()
            && self.supervisor.memory.kernel_has_killed();
        self.finish(match status {
            _ if ran_out => End::OutOfMemory,
            Status::Exited(0) if matches!(self.request.mode, Mode::Snapshot { .. }) => {
                End::Void(Void::Unforkable)
            }
            Status::Exited(code) => End::Exit(code),
            Status::Killed(signal) => End::Signal(signal),
            _ => End::Void(Void::SnapshotLost),
        });
    }

    fn finish(&mut self, end: End) {
        self.end.get_or_insert((end, Instant::now()));
        if self.root != 0 && !self.root_has_ended && !matches!(end, End::Paused { .. }) {
            cleanup::cut_short(self.root, &self.snapshots);
        }
    }

    fn tasks(&self) -> Vec<Task> {
        if self.root == 0 { Vec::new() } else { descendants::tasks(self.root, &self.snapshots) }
    }

    fn tick(&mut self) {
        let now = Instant::now();
        let Traced { inspector, job: Job { control, .. }, .. } = self.supervisor;
        self.tracer.tick(now, &mut StopContext { inspector, control });
        if now < self.next_look {
            return;
        }
        let tasks = self.tasks();
        self.tracer.notice(&tasks);
        self.look_for_hang(&tasks);
        let Usage::Within(safe) = self.supervisor.memory.usage(&tasks) else {
            self.next_look = now + LONGEST_GAP;
            return self.hung(End::OutOfMemory, &tasks);
        };
        // Polls get rarer as the trial gets older, so that a deadlock lasts for a tenth of its time at most.
        // However many threads there are, they take at most a tenth of the supervisor's time.
        let gap = ((now - self.began) / 10).min(safe).clamp(FIRST_LOOK, LONGEST_GAP);
        self.next_look = Instant::now() + gap.max(now.elapsed() * 10);
    }
}
