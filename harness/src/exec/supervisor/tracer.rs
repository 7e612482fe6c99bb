//! Answers each ptrace stop of a trial, so that the target notices nothing but time.

use super::board::SharedBoard;
use super::capture::{self, HeapReader};
use super::family::Task;
use super::guest;
use super::isolate;
use super::opens::Opens;
use super::pauses::Pauses;
use super::procfs;
use super::ptrace::{self, Resume, Status};
use super::redirect::Redirects;
use super::survey::Survey;
use super::wakeups;
use crate::exec::inspect::{Inspector, Process};
use crate::exec::request::Tracing;
use crate::exec::{Crash, Mode, Probe, Request};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A child that dies of another signal was most likely told to.
const FAULTS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];
const MAX_CRASHES: usize = 8;
/// How many of a job's starts list their libraries. One alone might crash before it had loaded all.
const LISTING_STARTS: u64 = 4;

const FOLLOW: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;
/// For listing libraries, and for checking why a thread that may have children fails.
const EXIT: i32 = libc::PTRACE_O_TRACEEXIT;

/// What the tracer borrows from the supervisor for one stop.
pub struct Tools<'a> {
    pub inspector: &'a mut Inspector,
    pub board: &'a SharedBoard,
}

pub struct Tracer {
    tracing: Tracing,
    threads: BTreeSet<i32>,
    /// By `SIGSTOP` or its like.
    pub suspended: BTreeSet<i32>,
    /// Each with its process.
    pub crashes: Vec<(i32, Crash)>,
    pub concurrent: bool,
    /// Tracing cut a call short, which the target would not have seen on its own.
    pub disturbed: bool,
    /// The time that went into capturing stacks.
    pub inspecting: Duration,
    pub pauses: Pauses,
    pub survey: Option<Survey>,
    pub opens: Option<Opens>,
    redirects: Option<Redirects>,
    /// Nothing in a trial that does not list them.
    pub libraries: Option<BTreeSet<String>>,
    /// The path of the witness's notes, when the target is emulated.
    guest_faults: Option<String>,
}

impl Tracer {
    /// `starts` counts the job's fresh starts, and `faults` is the path of the witness's notes.
    pub fn new(request: &Request, starts: u64, faults: &str) -> Self {
        let is_emulated = request.plan.cpu.is_some();
        let lists = request.mode == Mode::Start && starts <= LISTING_STARTS && !is_emulated;
        Self {
            tracing: request.tracing(),
            threads: BTreeSet::new(),
            suspended: BTreeSet::new(),
            crashes: Vec::new(),
            concurrent: false,
            disturbed: false,
            inspecting: Duration::ZERO,
            pauses: Pauses::new(&request.plan.timing),
            survey: if let Probe::Survey { after_micros, lead } = request.probe {
                Some(Survey::new(after_micros, lead))
            } else {
                None
            },
            opens: (request.probe == Probe::Files).then(Opens::default),
            redirects: Redirects::new(&request.redirects),
            libraries: lists.then(BTreeSet::new),
            guest_faults: is_emulated.then(|| faults.into()),
        }
    }

    pub fn seize_root(&mut self, pid: i32, stop_at_exec: bool) -> bool {
        let options = match self.tracing {
            Tracing::Off => return false,
            Tracing::Lazy if stop_at_exec => EXIT | libc::PTRACE_O_TRACEEXEC,
            Tracing::Lazy => EXIT,
            Tracing::Eager if self.libraries.is_some() => FOLLOW | EXIT,
            Tracing::Eager => FOLLOW,
        };
        ptrace::seize(pid, options) && self.threads.insert(pid)
    }

    /// Whether it will hear of every thread and child that `tid` creates.
    pub fn follows(&self, tid: i32) -> bool {
        self.tracing == Tracing::Eager && self.threads.contains(&tid)
    }

    /// Notes the tasks that were found by looking, and attaches to them where tracing is lazy.
    pub fn notice(&mut self, tasks: &[Task]) {
        self.concurrent |= tasks.len() > 1;
        for task in tasks.iter().filter(|_| self.tracing == Tracing::Lazy) {
            if self.threads.insert(task.tid) {
                ptrace::seize(task.tid, if task.tid == task.process { EXIT } else { 0 });
            }
        }
    }

    pub fn on_status(&mut self, tid: i32, status: Status, tools: &mut Tools) {
        self.suspended.remove(&tid);
        match status {
            Status::Exited(_) | Status::Killed(_) => _ = self.threads.remove(&tid),
            Status::Suspended => {
                self.suspended.insert(tid);
                ptrace::resume(tid, Resume::Listen, 0);
            }
            Status::Signal(signal) => self.on_signal(tid, signal, tools),
            Status::Created => {
                if ptrace::creation(tid).is_some_and(|new| ptrace::is_thread_of(new, new)) {
                    ptrace::set_options(tid, FOLLOW | EXIT);
                }
                self.on_creation(tid, tools);
            }
            // A fork's first thread has no company yet.
            Status::Stopped if self.threads.insert(tid) && self.threads.len() > 1 => {
                self.on_creation(tid, tools)
            }
            Status::Stopped => {
                self.disturbed |= !wakeups::undo(tid, || true);
                if !self.pauses.on_interrupted(tid, tools.inspector) {
                    self.resume(tid, 0, tools);
                }
            }
            Status::Exec => {
                self.pauses.forget_addresses();
                self.resume(tid, 0, tools);
            }
            Status::Exiting => {
                // Another thread's end would wait for the reading, and so change the timing.
                if let Some(libraries) = self.libraries.as_mut().filter(|_| ptrace::is_thread_of(tid, tid)) {
                    libraries.extend(Process::open(tid).iter().flat_map(Process::libraries));
                }
                if let Some(status) = ptrace::exits_with_error(tid).then(|| procfs::Status::of(tid)).flatten()
                {
                    self.disturbed |=
                        wakeups::was_missed(Task { process: status.process, tid }, tools.inspector);
                }
                ptrace::resume(tid, Resume::Run, 0);
            }
            Status::Syscall => {
                self.opens.as_mut().and_then(|opens| opens.note(tid));
                self.redirects.as_mut().and_then(|redirects| redirects.apply(tid));
                self.resume(tid, 0, tools);
            }
        }
    }

    fn on_creation(&mut self, tid: i32, tools: &mut Tools) {
        self.concurrent = true;
        if tools.board.is_past_onset() {
            self.pauses.arm(tid, tools.inspector);
            self.survey.iter_mut().for_each(|survey| survey.on_creation(tid));
        }
        self.resume(tid, 0, tools);
    }

    fn resume(&mut self, tid: i32, signal: i32, tools: &mut Tools) {
        if signal == 0 && self.survey.as_mut().is_some_and(|survey| survey.holds(tid)) {
            return;
        }
        let how = match &mut self.survey {
            Some(survey) => survey.advance(tid, tools.inspector),
            None if self.opens.is_some() || self.redirects.is_some() => Resume::ToSyscall,
            None => Resume::Run,
        };
        ptrace::resume(tid, how, signal);
    }

    fn on_signal(&mut self, tid: i32, signal: i32, tools: &mut Tools) {
        let Some(info) = ptrace::signal_info(tid) else { return };
        if signal == libc::SIGTRAP && self.survey.is_some() && (1..libc::SI_KERNEL).contains(&info.code) {
            return self.resume(tid, 0, tools);
        }
        if signal == libc::SIGTRAP && info.code == libc::TRAP_HWBKPT && self.pauses.has_breakpoints() {
            if !self.pauses.on_breakpoint(tid, info.address) {
                self.resume(tid, 0, tools);
            }
            return;
        }
        if signal == libc::SIGCHLD {
            self.concurrent = true;
            let crashed =
                matches!(info.code, libc::CLD_KILLED | libc::CLD_DUMPED) && FAULTS.contains(&info.status);
            // Of a child that was never attached, this is all that can be known.
            if crashed && self.crashes.is_empty() {
                self.crashes.push((0, Crash { signal: info.status, in_child: true, ..Crash::default() }));
            }
        } else if let Some(status) = procfs::Status::of(tid).filter(|status| status.dies_of(signal)) {
            isolate::forbid_core(status.process);
            let address = (info.code > 0).then_some(info.address);
            let task = Task { process: status.process, tid };
            self.disturbed |= wakeups::was_missed(task, tools.inspector);
            self.on_fatal(task, signal, address, tools);
        }
        self.disturbed |=
            !wakeups::undo(tid, || procfs::Status::of(tid).is_some_and(|status| status.ignores(signal)));
        self.resume(tid, signal, tools);
    }

    fn on_fatal(&mut self, task: Task, signal: i32, address: Option<u64>, tools: &mut Tools) {
        let known = self.crashes.iter().any(|(process, _)| *process == task.process);
        if known || !FAULTS.contains(&signal) || self.survey.is_some() {
            return;
        }
        let began = Instant::now();
        let crash = match &self.guest_faults {
            Some(path) => std::fs::read(path)
                .ok()
                .and_then(|notes| {
                    guest::crash(&String::from_utf8_lossy(&notes), task.process, signal, tools.inspector)
                })
                .unwrap_or(Crash { signal, ..Crash::default() }),
            None => Self::capture(task, signal, address, tools),
        };
        // The last one is the likeliest to be the root's.
        self.crashes.truncate(MAX_CRASHES - 1);
        self.crashes.push((task.process, crash));
        self.inspecting += began.elapsed();
    }

    fn capture(task: Task, signal: i32, address: Option<u64>, tools: &mut Tools) -> Crash {
        let others = procfs::threads(task.process).into_iter().filter(|&tid| tid != task.tid);
        let tasks: Vec<_> = [task].into_iter().chain(others.map(|tid| Task { tid, ..task })).collect();
        let mut crash =
            Crash { signal, address, threads: capture::threads(&tasks, tools.inspector), ..Crash::default() };
        if crash.threads.first().is_some_and(|first| first.id != task.tid) {
            crash.threads.clear();
        }
        if tools.board.get().settings.heap.enabled != 0
            && let Ok(process) = Process::open(task.tid)
        {
            let (mut heap, log) =
                (HeapReader { process, inspector: tools.inspector }, &tools.board.get().log);
            crash.heap = heap.reported(log, task.process).or_else(|| heap.fault_at(address?));
            crash.last_watched = heap.last_watched(log);
        }
        crash
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.pauses.next_due().into_iter().chain(self.survey.as_ref().and_then(Survey::next_due)).min()
    }

    pub fn tick(&mut self, now: Instant, tools: &mut Tools) {
        let mut released = self.pauses.tick(now, self.threads.iter().copied());
        released
            .extend(self.survey.iter_mut().flat_map(|survey| survey.tick(now, self.threads.iter().copied())));
        for tid in released {
            self.resume(tid, 0, tools);
        }
    }
}
