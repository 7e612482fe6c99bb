//! Handles each ptrace stop of a trial, in such a way that tracing changes only the target's timing.

use super::capture::{self, HeapReader};
use super::descendants::Task;
use super::guest;
use super::inspector::{Inspector, Process};
use super::observer::Observer;
use super::opens::Opens;
use super::pauses::Pauses;
use super::proc;
use super::ptrace::{self, Resume, Status};
use super::redirect::Redirects;
use super::schedule::Scheduler;
use super::startup;
use super::survey::Survey;
use super::wakeups;
use crate::arch::linux::Trap;
use crate::exec::request::Tracing;
use crate::exec::supervisor::control::SharedControl;
use crate::exec::{Crash, Mode, Probe, Request};
use crate::plan::Facility;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// The signals that count as crashes. A child that dies of any other was most likely killed on purpose.
const FAULTS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];
/// Bounds the size of an outcome when many workers of one pool crash in the same way.
const MAX_CRASHES: usize = 8;
/// How many of a job's first starts list their libraries. Listing slows a trial, but a single start might
/// crash before it has loaded them all.
const LISTING_STARTS: u64 = 4;

/// The ptrace options that attach to each new thread and child, and stop at `exec`.
const FOLLOW: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;
/// The ptrace option that stops a thread as it exits. It is used to list a process's libraries, and to
/// check whether tracing caused a parent's failure.
const EXIT: i32 = libc::PTRACE_O_TRACEEXIT;

/// What the tracer borrows from the supervisor for one stop.
pub struct StopContext<'a> {
    pub inspector: &'a mut Inspector,
    pub control: &'a SharedControl,
}

pub struct Tracer {
    tracing: Tracing,
    threads: BTreeSet<i32>,
    /// The threads that `SIGSTOP` or another job-control signal has suspended.
    pub suspended: BTreeSet<i32>,
    /// Each crash, with the ID of the process that had it.
    pub crashes: Vec<(i32, Crash)>,
    /// Whether the trial had a second thread or process.
    pub concurrent: bool,
    /// Whether it was seen to have more than two at once.
    pub crowded: bool,
    /// Whether tracing cut a system call short, so that a failure may not be the target's fault.
    pub disturbed: bool,
    /// Whether threads have been stepped in a test for endless loops, so that the trap of a step may yet arrive.
    pub was_examined: bool,
    /// The time that went into capturing stacks.
    pub inspecting: Duration,
    pub pauses: Pauses,
    pub scheduler: Option<Scheduler>,
    pub survey: Option<Survey>,
    pub opens: Option<Opens>,
    pub observer: Option<Observer>,
    pub uses: BTreeSet<Facility>,
    /// Whether it looks for all that the target uses.
    scouts: bool,
    redirects: Option<Redirects>,
    /// The libraries that the trial had loaded, or `None` if this trial does not list them.
    pub libraries: Option<BTreeSet<String>>,
    /// The path of the witness's notes, when the target is emulated.
    guest_faults: Option<String>,
}

impl Tracer {
    /// `starts` counts the job's fresh starts, and `faults` is the path of the witness's notes.
    pub fn new(request: &Request, starts: u64, faults: &str) -> Self {
        let is_emulated = request.plan.cpu.is_some();
        let is_wanted = starts <= LISTING_STARTS || request.probe == Probe::Sites;
        let lists = request.mode == Mode::Start && is_wanted && !is_emulated;
        let is_survey = matches!(request.probe, Probe::Survey { .. });
        let schedule = request.plan.timing.schedule.as_ref().filter(|_| !is_survey);
        Self {
            tracing: request.tracing(),
            threads: BTreeSet::new(),
            suspended: BTreeSet::new(),
            crashes: Vec::new(),
            concurrent: false,
            crowded: false,
            disturbed: false,
            was_examined: false,
            inspecting: Duration::ZERO,
            pauses: Pauses::new(&request.plan.timing),
            scheduler: schedule.map(|schedule| Scheduler::new(schedule, request.probe == Probe::Trace)),
            survey: if let Probe::Survey { after_micros, lead } = request.probe {
                Some(Survey::new(after_micros, lead))
            } else {
                None
            },
            opens: (request.probe == Probe::Files).then(Opens::default),
            observer: Observer::new(request),
            uses: BTreeSet::new(),
            scouts: request.probe == Probe::Sites,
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

    /// Whether the tracer is attached automatically to every thread and child that `tid` creates.
    pub fn follows(&self, tid: i32) -> bool {
        self.tracing == Tracing::Eager && self.threads.contains(&tid)
    }

    /// Takes note of the threads that a poll of `/proc` found, and attaches to the new ones if tracing is
    /// lazy.
    pub fn notice(&mut self, tasks: &[Task]) {
        self.concurrent |= tasks.len() > 1;
        self.crowded |= tasks.len() > 2;
        for task in tasks.iter().filter(|_| self.tracing == Tracing::Lazy) {
            if self.threads.insert(task.tid) {
                ptrace::seize(task.tid, if task.tid == task.process { EXIT } else { 0 });
            }
        }
    }

    pub fn on_status(&mut self, tid: i32, status: Status, context: &mut StopContext) {
        self.handle(tid, status, context);
        self.advance_schedule(context);
    }

    fn advance_schedule(&mut self, context: &mut StopContext) {
        for tid in self
            .scheduler
            .as_mut()
            .map(|it| it.advance(context.control, context.inspector))
            .unwrap_or_default()
        {
            self.resume(tid, 0, context);
        }
    }

    fn handle(&mut self, tid: i32, status: Status, context: &mut StopContext) {
        self.suspended.remove(&tid);
        match status {
            Status::Exited(_) | Status::Killed(_) => {
                self.threads.remove(&tid);
                self.scheduler.iter_mut().for_each(|scheduler| scheduler.on_ended(tid));
            }
            Status::Suspended => {
                self.scheduler.iter_mut().for_each(|scheduler| scheduler.on_suspended(tid));
                self.suspended.insert(tid);
                ptrace::resume(tid, Resume::Listen, 0);
            }
            Status::Signal(signal) => self.on_signal(tid, signal, context),
            Status::Created => {
                match (ptrace::creation(tid), &mut self.scheduler) {
                    (Some(new), _) if ptrace::is_thread_of(new, new) => {
                        ptrace::set_options(tid, FOLLOW | EXIT);
                        self.on_child_created(tid, new, context);
                    }
                    (Some(new), Some(scheduler)) => scheduler.adopt(new, context.inspector),
                    _ => {}
                }
                self.on_creation(tid, context);
                self.resume(tid, 0, context);
            }
            // This is a new thread's first stop. The first thread of a fork is alone, so it does not count
            // as concurrency.
            Status::Stopped if self.threads.insert(tid) && self.threads.len() > 1 => {
                self.on_creation(tid, context);
                if ptrace::is_thread_of(tid, tid)
                    && context.control.is_past_onset()
                    && self.pauses.on_child(tid)
                {
                    self.observer.iter_mut().for_each(|observer| observer.on_child_held(tid));
                } else if !self.scheduler.as_mut().is_some_and(|it| it.on_first_stop(tid, context.inspector))
                {
                    self.resume(tid, 0, context);
                }
            }
            Status::Stopped => {
                self.disturbed |= !wakeups::undo(tid, || true);
                if !self.pauses.on_interrupted(tid, context.inspector) {
                    self.resume(tid, 0, context);
                }
            }
            Status::Exec => {
                self.pauses.forget_addresses();
                self.scheduler.iter_mut().for_each(|scheduler| scheduler.on_end_of_process(tid));
                self.resume(tid, 0, context);
            }
            Status::Exiting => {
                // Libraries are read only as a main thread exits. Holding any other thread for that long
                // would change the program's timing.
                if let Some(libraries) = self.libraries.as_mut().filter(|_| ptrace::is_thread_of(tid, tid)) {
                    libraries.extend(Process::open(tid).iter().flat_map(Process::libraries));
                }
                if let Some(status) = ptrace::exits_with_error(tid).then(|| proc::Status::of(tid)).flatten() {
                    self.disturbed |=
                        wakeups::was_missed(Task { process: status.process, tid }, context.inspector);
                }
                ptrace::resume(tid, Resume::Run, 0);
            }
            Status::Syscall => {
                self.opens.as_mut().and_then(|opens| opens.note(tid));
                self.redirects.as_mut().and_then(|redirects| redirects.apply(tid));
                if !self.scheduler.as_mut().is_some_and(|scheduler| scheduler.on_syscall(tid)) {
                    self.resume(tid, 0, context);
                }
            }
        }
    }

    fn on_child_created(&mut self, creator: i32, child: i32, context: &mut StopContext) {
        if self.scouts && proc::threads(creator).len() > 1 {
            self.uses.insert(Facility::ChildrenBesideThreads);
        }
        self.observer
            .iter_mut()
            .for_each(|observer| observer.on_child_created(creator, child, context.inspector));
    }

    fn on_creation(&mut self, tid: i32, context: &mut StopContext) {
        self.concurrent = true;
        self.crowded |= self.threads.len() > 2;
        if context.control.is_past_onset() {
            self.pauses.arm(tid, context.inspector);
            self.survey.iter_mut().for_each(|survey| survey.on_creation(tid));
        }
    }

    fn resume(&mut self, tid: i32, signal: i32, context: &mut StopContext) {
        if signal == 0 && self.survey.as_mut().is_some_and(|survey| survey.holds(tid)) {
            return;
        }
        let scheduled = self.scheduler.as_ref().and_then(|it| it.resumption(tid));
        let how = match (&mut self.survey, scheduled.or_else(|| self.pauses.resumption(tid))) {
            (Some(survey), _) => survey.advance(tid, context.inspector),
            (_, Some(how)) => how,
            _ if self.opens.is_some() || self.redirects.is_some() => Resume::ToSyscall,
            _ => Resume::Run,
        };
        ptrace::resume(tid, how, signal);
    }

    fn on_signal(&mut self, tid: i32, signal: i32, context: &mut StopContext) {
        let Some(info) = ptrace::signal_info(tid) else { return };
        if self.survey.is_some() && matches!(info.trap, Some(Trap::Step | Trap::Hardware)) {
            return self.resume(tid, 0, context);
        }
        match self.pauses.on_signal(tid, &info) {
            Some(true) => return,
            Some(false) => return self.resume(tid, 0, context),
            None => {}
        }
        if signal == libc::SIGTRAP
            && self.observer.as_mut().is_some_and(|it| it.on_trap(tid, &info, context.inspector))
        {
            return self.resume(tid, 0, context);
        }
        let is_ignored = || proc::Status::of(tid).is_some_and(|status| status.ignores(signal));
        if let Some(scheduler) = &mut self.scheduler {
            let log = &context.control.get().log;
            if signal == libc::SIGTRAP && scheduler.on_trap(tid, &info, log, context.inspector) {
                return;
            }
            scheduler.on_signal(tid, signal, &info, is_ignored);
        }
        if self.was_examined && info.trap == Some(Trap::Step) {
            return self.resume(tid, 0, context);
        } else if signal == libc::SIGCHLD {
            self.concurrent = true;
            let crashed =
                matches!(info.code, libc::CLD_KILLED | libc::CLD_DUMPED) && FAULTS.contains(&info.status);
            // If the tracer never attached to the child, its signal is all that can be known of the crash.
            if crashed && self.crashes.is_empty() {
                self.crashes.push((0, Crash { signal: info.status, in_child: true, ..Crash::default() }));
            }
        } else if let Some(status) = proc::Status::of(tid).filter(|status| status.dies_of(signal)) {
            startup::forbid_core(status.process);
            self.scheduler.iter_mut().for_each(|scheduler| scheduler.on_end_of_process(tid));
            let address = (info.code > 0).then_some(info.address);
            let task = Task { process: status.process, tid };
            self.disturbed |= wakeups::was_missed(task, context.inspector);
            self.on_fatal(task, signal, address, context);
        }
        self.disturbed |= !wakeups::undo(tid, is_ignored);
        if (self.scouts || self.observer.is_some()) && has_asynchronous_handler(tid, signal) {
            self.uses.insert(Facility::Signals);
            if self.observer.as_mut().is_some_and(|observer| observer.wants_handler(tid, signal)) {
                return ptrace::resume(tid, Resume::Step, signal);
            }
        }
        self.resume(tid, signal, context);
    }

    fn on_fatal(&mut self, task: Task, signal: i32, address: Option<u64>, context: &mut StopContext) {
        let known = self.crashes.iter().any(|(process, _)| *process == task.process);
        if known || !FAULTS.contains(&signal) || self.survey.is_some() {
            return;
        }
        let began = Instant::now();
        let crash = match &self.guest_faults {
            Some(path) => std::fs::read(path)
                .ok()
                .and_then(|notes| {
                    guest::crash(&String::from_utf8_lossy(&notes), task.process, signal, context.inspector)
                })
                .unwrap_or(Crash { signal, ..Crash::default() }),
            None => Self::capture(task, signal, address, context),
        };
        // The newest crash is always kept, because it is the likeliest to be that of the trial's first
        // process.
        self.crashes.truncate(MAX_CRASHES - 1);
        self.crashes.push((task.process, crash));
        self.inspecting += began.elapsed();
    }

    fn capture(task: Task, signal: i32, address: Option<u64>, context: &mut StopContext) -> Crash {
        let others = proc::threads(task.process).into_iter().filter(|&tid| tid != task.tid);
        let tasks: Vec<_> = [task].into_iter().chain(others.map(|tid| Task { tid, ..task })).collect();
        let mut crash = Crash {
            signal,
            address,
            uncut: address.and_then(|address| capture::uncut_pointer(task.tid, address)),
            threads: capture::threads(&tasks, context.inspector),
            ..Crash::default()
        };
        if crash.threads.first().is_some_and(|first| first.id != task.tid) {
            crash.threads.clear();
        }
        if context.control.get().settings.heap.enabled != 0
            && let Ok(process) = Process::open(task.tid)
        {
            let (mut heap, log) =
                (HeapReader { process, inspector: context.inspector }, &context.control.get().log);
            crash.heap = heap.reported(log, task.process).or_else(|| heap.fault_at(address?));
            crash.last_watched = heap.last_watched(log);
        }
        crash
    }

    pub fn next_due(&self) -> Option<Instant> {
        let survey = self.survey.as_ref().and_then(Survey::next_due);
        [self.pauses.next_due(), survey, self.scheduler.as_ref().and_then(Scheduler::next_due)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn tick(&mut self, now: Instant, context: &mut StopContext) {
        let mut released = self.pauses.tick(now, self.threads.iter().copied());
        released
            .extend(self.survey.iter_mut().flat_map(|survey| survey.tick(now, self.threads.iter().copied())));
        for tid in released {
            self.resume(tid, 0, context);
        }
        if self.scheduler.as_ref().and_then(Scheduler::next_due).is_some_and(|due| due <= now) {
            self.advance_schedule(context);
        }
    }
}

/// Whether the program has its own handler for a signal that can come at any time. Every shell has one for `SIGCHLD`,
/// Go preempts with `SIGURG`, and glibc keeps the first two real-time signals for itself.
fn has_asynchronous_handler(tid: i32, signal: i32) -> bool {
    let is_routine = FAULTS.contains(&signal) || matches!(signal, libc::SIGPIPE | libc::SIGURG | 32 | 33);
    let is_python = || proc::read(tid, "comm").is_some_and(|name| name.starts_with("python"));
    !is_routine
        && (signal != libc::SIGCHLD || is_python())
        && proc::Status::of(tid).is_some_and(|it| it.catches(signal))
}
