//! The scheduler: it lets one thread of a process run at a time, and its [`policy`] says which.
//!
//! The program's own locks and waits do their work in the kernel as ever, and nothing is emulated. All that
//! the scheduler does is to leave a thread in a ptrace stop for a while, so each order that it brings about is
//! one that a busy machine could bring about too.
//!
//! No choice is made while any thread is busy. Which threads are ready then depends only on earlier choices,
//! and that is what makes a schedule replay.

mod calls;
mod lag;
mod pairings;
mod points;
mod policy;
mod record;
mod stops;
mod strategy;

use super::proc;
use super::ptrace::{self, Resume};
use super::stopped::Passage;
use crate::exec::supervisor::control::SharedControl;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::exec::{Act, Event, Trace};
use crate::plan::site::SeenSite;
use crate::plan::site::Site;
use crate::plan::timing::{Course, Moment, Schedule, Switch};
use calls::SystemCall;
use lag::Lag;
use nix::time::ClockId;
use nix::unistd::Pid;
use points::Points;
use policy::Policy;
use record::Recorder;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The time until `/proc` is asked whether a thread in a call that may wait has gone to sleep.
const FIRST_LOOK: Duration = Duration::from_micros(20);
/// The same for any other busy thread, and the most time between two looks.
const LONGEST_GAP: Duration = Duration::from_millis(1);
/// A thread that uses this much processor time without a stop is spinning or computing.
const LONGEST_RUN: Duration = Duration::from_millis(5);
/// One that makes this many system calls in a turn may be polling for another's work, and so counts as napping.
const MAX_POLLS: u32 = 200;
/// After this many yields in a row with no other thread to run, the schedule is taken to be over. That lets the
/// loop be tested for being endless.
const MAX_IDLE_YIELDS: u32 = 500;
/// A thread that the kernel keeps this long, as for a disk or in `vfork`, counts as waiting.
const LONGEST_STAY: Duration = Duration::from_millis(50);
/// Each choice looks at every thread that the process has had.
const MAX_THREADS: usize = 1000;
/// Each point costs a stop, so after this many the threads change only when one waits.
const MAX_POINTS: u32 = 6000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// It has the turn, or it is in the kernel and is about to stop or to sleep.
    #[default]
    Busy,
    /// It can be given the turn. It is stopped, unless it takes a nap.
    Ready,
    Waiting,
    /// It kept the turn for too long, and runs beside the others until its next stop.
    Loose,
    Gone,
}

/// An access that a thread is stopped before, or is stepping through.
struct Step {
    address: u64,
    site: Site,
    /// For an update that is not atomic: where it has read, and what.
    read: Option<(u64, Vec<u8>)>,
    has_undone_write: bool,
    is_call: bool,
}

#[derive(Default)]
struct Thread {
    tid: i32,
    state: State,
    is_stopped: bool,
    call: SystemCall,
    /// When that call began, by the real clock and by the lag.
    since: Option<(Instant, Duration)>,
    /// The lag that has built up while it slept or waited for a timeout.
    overslept: Duration,
    /// The lag when it was last held, and how much more there was by the time that it went on.
    hold: (Duration, Duration),
    step: Option<Step>,
    /// How it gets through that access, or past a watchpoint.
    passage: Option<Passage>,
    /// What it does when it goes on, if a trace is being recorded.
    next: Option<Event>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No process has a second thread yet. The first that does is the one to be scheduled.
    Before,
    Running(i32),
    Over,
}

pub struct Scheduler {
    phase: Phase,
    policy: Policy,
    points: Points,
    points_left: u32,
    lag: Lag,
    recorder: Option<Recorder>,
    threads: Vec<Thread>,
    /// The numbers of the live threads, by their IDs.
    numbers: HashMap<i32, usize>,
    /// The thread that has the turn, or had it last.
    current: usize,
    /// Where that thread gave the turn up, while no other has been chosen.
    left_at: Option<Moment>,
    /// When that thread last stopped, and the process's processor time at the first look since.
    run: (Instant, Option<Duration>),
    /// The system calls in this turn that may have been polls.
    polls: u32,
    idle_yields: u32,
    /// When the busy threads are next looked at, and the gap that led there.
    look: Option<(Instant, Duration)>,
    /// The stopped threads that may go on.
    released: Vec<i32>,
    /// The paths of the modules in which threads have reached points, by their names.
    paths: HashMap<String, String>,
    is_distorted: bool,
    /// Whether a signal has come that only tracing lets wake a thread, and whether a call was cut short.
    wakeups: (bool, bool),
}

/// What the scheduler has to tell of a trial.
pub struct Report {
    /// Nothing if they were too many to list.
    pub switches: Option<Vec<Switch>>,
    pub sites: Vec<(Site, SeenSite)>,
    pub trace: Trace,
}

impl Scheduler {
    pub fn new(schedule: &Schedule, records: bool) -> Self {
        Self {
            phase: Phase::Before,
            policy: Policy::new(schedule),
            points: Points::new(schedule),
            points_left: MAX_POINTS,
            lag: Lag::default(),
            recorder: records.then(Recorder::default),
            threads: Vec::new(),
            numbers: HashMap::new(),
            current: 0,
            left_at: None,
            run: (Instant::now(), None),
            polls: 0,
            idle_yields: 0,
            look: None,
            released: Vec::new(),
            paths: HashMap::new(),
            is_distorted: false,
            wakeups: (false, false),
        }
    }

    /// How a thread is to be resumed, if it is one of the scheduler's.
    pub fn resumption(&self, tid: i32) -> Option<Resume> {
        let thread = &self.threads[*self.numbers.get(&tid)?];
        Some(thread.passage.as_ref().map_or(Resume::ToSyscall, Passage::resumption))
    }

    /// Whether the scheduler did more than a busy machine would, so that a failure proves nothing.
    pub fn is_to_blame(&self) -> bool {
        self.is_distorted || self.wakeups == (true, true)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.look.filter(|_| self.phase != Phase::Over).map(|(at, _)| at)
    }

    /// Must be called after each event and whenever it is due. Returns the stopped threads to resume.
    pub fn advance(&mut self, control: &SharedControl, inspector: &mut Inspector) -> Vec<i32> {
        if let Phase::Running(pid) = self.phase {
            if let Some((_, gap)) = self.look.take_if(|(at, _)| *at <= Instant::now()) {
                self.look_at_busy_threads(pid);
                self.look_in((2 * gap).min(LONGEST_GAP));
            }
            self.choose(inspector);
            self.lag.update(self.threads.iter().any(|it| it.state == State::Ready && it.is_stopped));
            if self.lag.is_too_long() || self.threads.len() > MAX_THREADS {
                self.give_up();
            } else if self.idle_yields > MAX_IDLE_YIELDS {
                self.release_all();
            }
            if self.threads.iter().all(|thread| thread.state != State::Busy) {
                self.look = None;
            } else if self.look.is_none() {
                self.look_in(LONGEST_GAP);
            }
        }
        control.schedule(if let (Phase::Running(pid), 1..) = (self.phase, self.points_left) {
            pid
        } else {
            0
        });
        std::mem::take(&mut self.released)
    }

    fn look_in(&mut self, gap: Duration) {
        self.look = Some((Instant::now() + gap, gap));
    }

    fn look_at_busy_threads(&mut self, pid: i32) {
        let used =
            ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).and_then(ClockId::now).ok().map(Duration::from);
        self.run.1 = self.run.1.or(used);
        let has_run_long =
            used.zip(self.run.1).is_none_or(|(now, then)| now.saturating_sub(then) > LONGEST_RUN);
        for number in 0..self.threads.len() {
            let Thread { tid, state: State::Busy, call, .. } = self.threads[number] else { continue };
            match proc::Status::of(tid).map(|status| status.state) {
                _ if matches!(call, SystemCall::Nap(_)) => {}
                // The main thread's end is reported only when all others have ended.
                Some(b'Z') | None => self.on_ended(tid),
                Some(b'S') => self.wait(number, State::Waiting, Duration::ZERO),
                Some(b'D') if self.run.0.elapsed() > LONGEST_STAY => {
                    self.wait(number, State::Waiting, Duration::ZERO)
                }
                _ if has_run_long && number == self.current => self.wait(number, State::Loose, LONGEST_RUN),
                _ => {}
            }
        }
    }

    fn has_turn(&self, number: usize) -> bool {
        number == self.current && self.left_at.is_none()
    }

    /// A thread stops being busy other than at a point. It is late by `time` when it is next ready.
    fn wait(&mut self, number: usize, state: State, time: Duration) {
        self.threads[number].state = state;
        if self.has_turn(number) {
            self.left_at = Some(self.policy.wait(number as u32, time));
        }
    }

    /// A stopped thread goes on if it has the turn, and otherwise waits for it.
    fn arrive(&mut self, number: usize) {
        if self.has_turn(number) {
            self.released.push(self.threads[number].tid);
        } else {
            let thread = &mut self.threads[number];
            (thread.state, thread.is_stopped, thread.hold.0) = (State::Ready, true, self.lag.now());
        }
    }

    fn choose(&mut self, inspector: &mut Inspector) {
        let is_settled = self.threads.iter().all(|thread| thread.state != State::Busy);
        let Some(at) = self.left_at.as_ref().filter(|_| is_settled) else { return };
        let ready = (0..).zip(&self.threads).filter(|(_, thread)| thread.state == State::Ready);
        let ready: Vec<_> = ready.map(|(number, _)| number).collect();
        let Some(chosen) = self.policy.choose(self.current as u32, at, &ready) else { return };
        if self.policy.is_preempted(self.current as u32) {
            let event = self.observe(self.current, Act::Preempted, (0, 0), inspector);
            self.record(event);
            let (number, next) = (self.current as u32, self.threads[self.current].next);
            self.recorder.iter_mut().for_each(|recorder| recorder.on_preempted(number, next));
        }
        let is_idle = ready == [self.current as u32] && self.threads[self.current].call == SystemCall::YIELD;
        self.idle_yields = if is_idle { self.idle_yields + 1 } else { 0 };
        self.polls = if chosen as usize == self.current && self.polls < MAX_POLLS { self.polls } else { 0 };
        (self.current, self.left_at, self.run) = (chosen as usize, None, (Instant::now(), None));
        let is_alone = self.threads.iter().all(|thread| thread.state != State::Loose);
        let thread = &mut self.threads[self.current];
        thread.state = State::Busy;
        if thread.is_stopped {
            thread.hold.1 += self.lag.now().saturating_sub(thread.hold.0);
            self.recorder.iter().for_each(|recorder| recorder.arm(thread.tid));
        }
        if let Some(step) = &mut thread.step {
            // An update goes on from the value that it read, as it would on a processor of its own. A thread
            // that is running could see that value come back, which no processor would show it.
            if let Some((address, old)) = step.read.take().filter(|_| is_alone) {
                let (process, mut new) = (Process::without_code(thread.tid), old.clone());
                process.read(address, &mut new);
                step.has_undone_write = new != old && process.write(address, &old);
            }
            self.points.lift(step.address);
        }
        self.released.extend(std::mem::take(&mut thread.is_stopped).then_some(thread.tid));
        let next = thread.next.take();
        self.record(next);
    }

    fn give_up(&mut self) {
        self.is_distorted |= matches!(self.phase, Phase::Running(_));
        self.release_all();
    }

    /// Lets all threads run for the rest of the trial.
    fn release_all(&mut self) {
        self.released.extend(self.threads.iter().filter(|it| it.is_stopped).map(|it| it.tid));
        self.threads.clear();
        self.finish();
    }

    /// The process is about to end, and takes the threads that are held with it.
    fn finish(&mut self) {
        (self.phase, self.look) = (Phase::Over, None);
        self.numbers.clear();
    }

    /// Takes in a thread that has just been created, and begins to schedule if it is the first.
    pub fn adopt(&mut self, tid: i32, inspector: &mut Inspector) {
        if self.numbers.contains_key(&tid) || ptrace::is_thread_of(tid, tid) {
            return;
        }
        if let (Phase::Before, Some(status)) = (self.phase, proc::Status::of(tid)) {
            self.phase = Phase::Running(status.process);
            self.add_thread(status.process);
        }
        if let Phase::Running(pid) = self.phase
            && ptrace::is_thread_of(pid, tid)
        {
            self.add_thread(tid);
            self.points.place(tid, inspector);
        }
    }

    fn add_thread(&mut self, tid: i32) {
        self.numbers.insert(tid, self.threads.len());
        self.threads.push(Thread { tid, ..Thread::default() });
        self.policy.add_thread();
    }

    /// Nothing unless a trace is being recorded.
    fn observe(
        &mut self,
        number: usize,
        act: Act,
        memory: (u64, u64),
        inspector: &mut Inspector,
    ) -> Option<Event> {
        let (began, Thread { tid, .. }) = (Instant::now(), &self.threads[number]);
        let event = self.recorder.as_mut()?.observe((number as u32, *tid), act, memory, inspector);
        self.lag.excuse(began.elapsed());
        event
    }

    fn record(&mut self, event: Option<Event>) {
        self.recorder.iter_mut().zip(event).for_each(|(recorder, event)| recorder.add(event));
    }

    pub fn course(&self) -> Option<Course> {
        self.policy.course()
    }

    pub fn report(self, inspector: &mut Inspector) -> Report {
        let switches = self.policy.switches();
        let sites = switches.iter().flatten().filter_map(|switch| switch.at.site()).filter_map(|site| {
            let path = self.paths.get(&site.module).filter(|path| !path.is_empty())?;
            let place = Some(inspector.own_place(path, site.offset));
            Some((site.clone(), SeenSite { visits: 1, place, ..SeenSite::default() }))
        });
        Report {
            sites: sites.collect(),
            switches,
            trace: self.recorder.map(Recorder::into_trace).unwrap_or_default(),
        }
    }
}
