//! The tracing back end.
//!
//! It traces every process that it starts, and as their subreaper it inherits their orphans.

mod watch;

use super::inspector::Inspector;
use super::memory::{self, Memory};
use super::namespaces::{self, View};
use super::observer::Observer;
use super::opens::Opens;
use super::schedule::Scheduler;
use super::spawn::{self, Child};
use super::survey::Survey;
use super::{cleanup, host, proc, ptrace, startup};
use crate::exec::channel::{Channel, JobSetup};
use crate::exec::request::Tracing;
use crate::exec::supervisor::output::{Capture, Pipes};
use crate::exec::supervisor::snapshot::{Server, Snapshot};
use crate::exec::supervisor::{BackEnd, Ended, Job, Report};
use crate::exec::{Abilities, Crash, End, Mode, Outcome, Probe, Request, Void};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;
use watch::{Observed, Watch};

/// A snapshot moves to huge pages at this fork. The move costs about as much as this many forks, so only a
/// snapshot that is used often wins it back.
const FORKS_BEFORE_HUGE_PAGES: u64 = 16;

pub struct Traced {
    job: Job,
    /// Where a trial is pinned if its plan asks for one CPU. Jobs get different ones while there are enough.
    cpu: CpuSet,
    inspector: Inspector,
    /// Readable when a child or a tracee has changed state.
    child_events: SignalFd,
    snapshots: BTreeMap<usize, Parent>,
    /// The longest that a trial has taken to end by itself.
    slowest: Option<Duration>,
    /// Whether targets get a stand-in parent, because one of them killed an earlier supervisor.
    shielded: bool,
    memory: Memory,
    /// Nothing unless trials are isolated.
    view: Option<View>,
}

struct Parent {
    snapshot: Snapshot,
    is_traced: bool,
    /// How many forks it has served.
    forks: u64,
}

impl BackEnd for Traced {
    fn job(&mut self) -> &mut Job {
        &mut self.job
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            trace: true,
            preload: true,
            tells_deadlocks: true,
            fix_layout: startup::can_fix_layout(),
            ..host::abilities()
        }
    }

    fn run(&mut self, request: &Request, channel: &mut Channel) -> io::Result<Outcome> {
        let Some(view) = &self.view else { return self.serve(request, channel) };
        let linking_log = request.linking_log.as_ref().map(|folder| view.outside(folder));
        // A snapshot's working folder lies in the view, so it ends with it.
        if view.is_used() || self.job.has_new_files {
            self.snapshots.clear();
            cleanup::end_all_but(&[]);
            view.renew(std::mem::take(&mut self.job.has_new_files))?;
        }
        let outcome = self.serve(&Request { linking_log, ..request.clone() }, channel)?;
        let has_left_files = self.view.as_ref().is_some_and(View::is_used);
        let is_unforkable = has_left_files
            && matches!(request.mode, Mode::Snapshot { .. })
            && matches!(outcome.end, End::Paused { .. });
        Ok(if is_unforkable { Outcome { end: End::Void(Void::Unforkable), ..outcome } } else { outcome })
    }

    fn retire(&mut self) {
        self.snapshots.clear();
        cleanup::end_all_but(&[]);
    }
}

impl Traced {
    pub fn new(setup: JobSetup) -> io::Result<Self> {
        let child_events = startup::detach()?;
        let (view, cpu, shielded) =
            (namespaces::enter(&setup)?, startup::cpu_for(setup.job)?, setup.shielded);
        let mut job = Job::new(setup, host::LIBRARIES, startup::own_executable(), startup::memory_file)?;
        // Each live block with guard pages takes one mapping, and most of them are left to the target.
        job.control.max_live_guarded = procfs::sys::vm::max_map_count()
            .map_or(job.control.max_live_guarded, |most| u32::try_from(most / 6).unwrap_or(u32::MAX));
        let memory = Memory::new(job.target.rules.memory);
        let (inspector, snapshots, slowest) = Default::default();
        Ok(Self { job, cpu, inspector, child_events, snapshots, slowest, shielded, memory, view })
    }

    fn snapshot_pids(&self) -> Vec<i32> {
        self.snapshots.values().map(|parent| parent.snapshot.pid).collect()
    }

    fn serve(&mut self, request: &Request, channel: &mut Channel) -> io::Result<Outcome> {
        match request.mode {
            Mode::Snapshot { slot, .. } => {
                self.snapshots.remove(&slot);
                cleanup::end_all_but(&self.snapshot_pids());
                self.start(request, Some(slot), channel)
            }
            Mode::Fork { slot, .. } => self.fork(request, slot, channel),
            _ => self.start(request, None, channel),
        }
    }

    /// Runs a fresh start. With a `slot`, the target is to pause and become the snapshot there.
    fn start(
        &mut self,
        request: &Request,
        slot: Option<usize>,
        channel: &mut Channel,
    ) -> io::Result<Outcome> {
        let server = slot.map(|_| Server::new(|_| startup::pipe())).transpose()?;
        let recipe = self.job.prepare_start(request, server.as_ref())?;
        let (outputs, writers) = Pipes::new()?;
        let input = self.job.files.open_input()?;
        let debugged = request.mode == Mode::Debug;
        let options = spawn::Options {
            outputs: if debugged {
                [libc::STDERR_FILENO; 2]
            } else {
                writers.each_ref().map(AsRawFd::as_raw_fd)
            },
            input: input.as_ref().map(AsRawFd::as_raw_fd),
            layout: request.plan.layout,
            cpus: request.plan.timing.one_cpu.then_some(self.cpu),
            traced: request.tracing() != Tracing::Off,
            debugged,
            emulated: request.plan.cpu.is_some(),
            stand_in: self.shielded && request.mode == Mode::Start && request.tracing() != Tracing::Off,
        };
        let elsewhere = recipe.folder.as_ref().map(std::env::set_current_dir).transpose()?;
        let child = Child::spawn(recipe, options);
        elsewhere.map(|()| std::env::set_current_dir(&self.job.target.folder)).transpose()?;
        let child = child?;
        drop(writers);
        let watched = Watch::start(self, request, &child, &outputs, server.as_ref()).run(channel);
        let mut spared = self.snapshot_pids();
        if let Ok(Observed { end: End::Paused { pid }, .. }) = watched {
            spared.push(pid);
        } else {
            cleanup::remove_openmp_registration(child.pid);
        }
        // The child uses memory that `child` owns until it calls `exec`. So even after an error it must be
        // ended before this function returns.
        cleanup::end_all_but(&spared);
        let is_traced = watched.as_ref().is_ok_and(|observed| observed.tracer.follows(child.pid));
        let outcome = self.report(request, child.exec_error().map_or(watched, Err)?)?;
        if let (End::Paused { pid }, Some((slot, server))) = (outcome.end, slot.zip(server)) {
            let snapshot = Snapshot::new(pid, server, outputs, input)?;
            self.snapshots.insert(slot, Parent { snapshot, is_traced, forks: 0 });
        }
        Ok(outcome)
    }

    /// Runs a fork of the snapshot in `slot`.
    fn fork(&mut self, request: &Request, slot: usize, channel: &mut Channel) -> io::Result<Outcome> {
        let is_alive = |parent: &Parent| ptrace::is_thread_of(parent.snapshot.pid, parent.snapshot.pid);
        let Some(mut parent) = self.snapshots.remove(&slot).filter(is_alive) else {
            return Ok(Outcome::bare(End::Void(Void::SnapshotLost)));
        };
        self.job.prepare(request, None)?;
        let pid = parent.snapshot.pid;
        parent.forks += 1;
        if parent.forks == FORKS_BEFORE_HUGE_PAGES {
            let ranges = proc::mappings(pid, "smaps").into_iter().flat_map(memory::dense_ranges);
            self.job.control.ask_to_collapse(pid, ranges);
        }
        let cpus = request.plan.timing.one_cpu.then(|| sched_getaffinity(Pid::from_raw(pid)).ok()).flatten();
        cpus.inspect(|_| _ = sched_setaffinity(Pid::from_raw(pid), &self.cpu));
        parent.snapshot.order_fork(parent.is_traced)?;
        let observed = Watch::fork(self, request, &parent).run(channel)?;
        cpus.inspect(|cpus| _ = sched_setaffinity(Pid::from_raw(pid), cpus));
        cleanup::remove_openmp_registration(observed.root);
        let survives = observed.end != End::Void(Void::SnapshotLost) && observed.root_has_ended;
        let left_nothing = survives && parent.is_traced && !observed.tracer.concurrent;
        if !left_nothing {
            let mut spared = self.snapshot_pids();
            spared.extend(survives.then_some(pid));
            cleanup::end_all_but(&spared);
            // What a resource tracker printed meanwhile must not pass for the next fork's output.
            Capture::default().finish(&parent.snapshot.outputs, &self.job.patterns);
        }
        let outcome = self.report(request, observed);
        if survives {
            self.snapshots.insert(slot, parent);
        }
        outcome
    }

    /// Adds what the tracer saw to the job's own report.
    fn report(&mut self, request: &Request, observed: Observed) -> io::Result<Outcome> {
        let Observed { mut end, root, tracer, capture, threads, elapsed, .. } = observed;
        if matches!(end, End::Exit(_) | End::Signal(_)) && tracer.survey.is_none() {
            self.slowest = self.slowest.max(Some(elapsed));
        }
        let crashes =
            tracer.crashes.into_iter().map(|(process, crash)| Crash { in_child: process != root, ..crash });
        let crashes: Vec<_> = crashes.collect();
        // Another thread may have ended the process while the tracer held the fatal signal.
        if let (End::Exit(_), Some(crash)) = (end, crashes.iter().find(|crash| !crash.in_child)) {
            end = End::Signal(crash.signal);
        }
        let outran_scheduler = tracer.scheduler.as_ref().is_some_and(Scheduler::is_to_blame);
        let doubt =
            outran_scheduler.then_some(Void::HeldBack).or(tracer.disturbed.then_some(Void::Disturbed));
        let place_of = |path: &str, offset| self.inspector.describe(path, offset).place();
        let mut report = self.job.report(request, Ended { end, capture, doubt }, place_of)?;
        if report.has_failed || request.probe == Probe::Coverage {
            report.add_pauses(tracer.pauses.fired(&mut self.inspector));
        }
        let Report { mut outcome, has_failed } = report;
        outcome.sites.splice(0..0, tracer.survey.into_iter().flat_map(Survey::into_sites));
        outcome.uses.extend(tracer.uses);
        outcome.observations.splice(0..0, tracer.observer.into_iter().flat_map(Observer::finish));
        outcome.course = tracer.scheduler.as_ref().and_then(Scheduler::course);
        if let Some(scheduler) = tracer.scheduler.filter(|_| has_failed || request.probe == Probe::Trace) {
            let report = scheduler.report(&mut self.inspector);
            (outcome.switches, outcome.trace) = (report.switches, report.trace);
            outcome.sites.extend(report.sites);
        }
        // Under qemu, the threads that the tracer saw may be the emulator's own.
        let is_native = request.plan.cpu.is_none();
        Ok(Outcome {
            elapsed: elapsed.saturating_sub(tracer.inspecting),
            watched: request.tracing() == Tracing::Eager,
            concurrent: outcome.concurrent || tracer.concurrent && is_native,
            crowded: tracer.crowded && is_native,
            files: tracer.opens.as_ref().map(Opens::files).unwrap_or_default(),
            named: tracer.opens.map(Opens::into_named).unwrap_or_default(),
            libraries: tracer.libraries.into_iter().flatten().collect(),
            outran_scheduler,
            crashes,
            threads,
            ..outcome
        })
    }
}
