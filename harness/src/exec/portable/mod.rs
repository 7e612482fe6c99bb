//! The portable back end, which needs only what POSIX offers: no ptrace, `/proc`, personality or namespaces.
//!
//! Each trial is a process group, and its Python stacks come from `faulthandler`. It cannot see native stacks or cap
//! memory. Unless the system [oversees](Oversee) trials, it cannot tell a deadlock from a slow trial, and loses sight of a
//! process that leaves the group.

mod faulthandler;
mod folder;
mod group;
mod oversee;
mod watch;

pub use folder::allows_execution;
pub use oversee::{Oversee, Scene};

use super::channel::{Channel, JobSetup};
use super::inspect::Library;
use super::supervisor::output::{Capture, Pipes};
use super::supervisor::snapshot::{Server, Snapshot};
use super::supervisor::{BackEnd, Ended, Job, Libraries, Report, guardian};
use super::{Abilities, Crash, End, Mode, Outcome, Request, Void};
use faulthandler::Dump;
use folder::Folder;
use group::Group;
use nix::sys::signal::{SigSet, Signal};
use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use watch::{Observed, Watch};

/// What the system adds to POSIX.
pub struct Offer {
    /// They are empty where nothing can be preloaded.
    pub libraries: Libraries,
    pub own_executable: PathBuf,
    pub abilities: Abilities,
    pub overseer: Option<&'static dyn Oversee>,
}

pub struct Portable {
    job: Job,
    folder: Folder,
    abilities: Abilities,
    overseer: Option<&'static dyn Oversee>,
    /// Readable when a child has ended.
    child_events: UnixStream,
    snapshots: BTreeMap<usize, (Snapshot, Group)>,
    /// The longest that a trial has taken to end by itself.
    slowest: Option<Duration>,
}

impl Portable {
    pub fn new(
        setup: JobSetup,
        Offer { libraries, own_executable, abilities, overseer }: Offer,
    ) -> io::Result<Self> {
        if setup.undo.is_some() {
            return Err(io::Error::other(
                "isolating trials needs the tracing back end, which this machine refuses: no ptrace",
            ));
        }
        let folder = Folder::new()?;
        let overseer = overseer.filter(|it| it.begin());
        guardian::fork_supervisor(|| {
            overseer.inspect(|overseer| overseer.end_all_but(&[]));
            folder.remove();
        })?;
        let overseer = overseer.filter(|it| it.begin());
        let (child_events, notifier) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        let preload = !libraries.shim.is_empty() && folder.can_hold_libraries();
        let mut job = Job::new(setup, libraries, own_executable, |name| folder.file(name))?;
        job.environment.insert(faulthandler::VARIABLE.into(), "1".into());
        Ok(Self {
            job,
            folder,
            abilities: Abilities { preload, tells_deadlocks: overseer.is_some(), ..abilities },
            overseer,
            child_events,
            snapshots: BTreeMap::new(),
            slowest: None,
        })
    }

    fn snapshot_pids(&self) -> Vec<i32> {
        self.snapshots.values().map(|(snapshot, _)| snapshot.pid).collect()
    }

    /// Where the system can, it ends whatever a trial has left, in any group.
    fn end_strays(&self) {
        self.overseer.inspect(|overseer| overseer.end_all_but(&self.snapshot_pids()));
    }

    /// With a `slot`, the target is to pause and become the snapshot there.
    fn start(
        &mut self,
        request: &Request,
        slot: Option<usize>,
        channel: &mut Channel,
    ) -> io::Result<Outcome> {
        let server =
            slot.map(|slot| Server::new(|name| self.folder.pipe(&format!("{name}-{slot}")))).transpose()?;
        let recipe = self.job.prepare_start(request, server.as_ref())?;
        let ((outputs, writers), input) = (Pipes::new()?, self.job.files.open_input()?);
        let mut group = Group::spawn(recipe, input.as_ref(), writers)?;
        group.ends_followers = self.overseer.is_none();
        let watch = Watch::new(self, request, &outputs, server.as_ref());
        let observed = watch.start(&mut group, channel)?;
        if let (End::Paused { pid }, Some((slot, server))) = (observed.end, slot.zip(server)) {
            self.snapshots.insert(slot, (Snapshot::new(pid, server, outputs, input)?, group));
        } else {
            drop(group);
        }
        self.end_strays();
        self.report(request, observed)
    }

    fn fork(&mut self, request: &Request, slot: usize, channel: &mut Channel) -> io::Result<Outcome> {
        let Some((snapshot, mut parent)) = self.snapshots.remove(&slot) else {
            return Ok(Outcome::bare(End::Void(Void::SnapshotLost)));
        };
        self.job.prepare(request, None)?;
        snapshot.order_fork(false)?;
        let watch = Watch::new(self, request, &snapshot.outputs, Some(&snapshot.server));
        let observed = watch.fork(&mut parent, channel)?;
        if self.overseer.is_none() {
            group::end_followers(observed.root);
        }
        if observed.root_has_ended {
            self.snapshots.insert(slot, (snapshot, parent));
        } else {
            drop(parent);
        }
        self.end_strays();
        // What the fork's leftover processes printed as they ended must not pass for the next fork's output.
        if let Some((snapshot, _)) = self.snapshots.get(&slot) {
            Capture::default().finish(&snapshot.outputs, &self.job.patterns);
        }
        self.report(request, observed)
    }

    fn report(&mut self, request: &Request, observed: Observed) -> io::Result<Outcome> {
        let Observed { end, capture, elapsed, root, has_answered, .. } = observed;
        if matches!(end, End::Exit(_) | End::Signal(_)) {
            self.slowest = self.slowest.max(Some(elapsed));
        }
        let place_of = |path: &str, offset| Library::frame_of_call(path, offset).place();
        let Report { mut outcome, .. } =
            self.job.report(request, Ended { end, capture, doubt: None }, place_of)?;
        outcome.elapsed = elapsed;
        // Any other dump is that of a child, which the trial has outlived.
        let is_its = |dump: &Dump| has_answered || outcome.end == End::Signal(dump.signal);
        let dump = faulthandler::last_dump(&outcome.output.stderr, self.job.files.paths().boot, root);
        if let Some(Dump { signal, threads, start }) = dump.filter(is_its) {
            start.inspect(|&start| outcome.output.stderr.truncate(start));
            match has_answered {
                true => outcome.threads = threads,
                false => outcome.crashes.push(Crash { signal, threads, ..Crash::default() }),
            }
        }
        Ok(outcome)
    }
}

impl BackEnd for Portable {
    fn job(&mut self) -> &mut Job {
        &mut self.job
    }

    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    fn run(&mut self, request: &Request, channel: &mut Channel) -> io::Result<Outcome> {
        match request.mode {
            Mode::Snapshot { slot, .. } => {
                self.snapshots.remove(&slot);
                self.start(request, Some(slot), channel)
            }
            Mode::Fork { slot, .. } => self.fork(request, slot, channel),
            Mode::Debug => Ok(Outcome::bare(End::Void(Void::Cancelled))),
            _ => self.start(request, None, channel),
        }
    }

    fn retire(&mut self) {
        self.snapshots.clear();
        self.end_strays();
    }
}

#[cfg(any(fuzzing, test))]
pub fn fuzz_text(text: &str) {
    faulthandler::last_dump(text, "", 1);
}
