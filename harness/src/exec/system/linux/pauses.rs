//! Pauses threads between two instructions, where the shim has no call to wrap.
//!
//! A stall stops whichever thread is running at a given time. A breakpoint stops one at a given
//! address, and is how a stall replays.

use super::inspector::{Inspector, Process};
use super::proc::Status;
use super::ptrace::{self, Resume, SignalInfo};
use super::stopped::{self, Passage};
use crate::arch::Native;
use crate::arch::linux::{Tracing, Trap};
use crate::plan::site::{Point, Role, SeenSite, Site};
use crate::plan::timing::{Delay, MAX_BREAKPOINTS, Stall, Timing};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A breakpoint is removed after this many hits. Each costs two context switches, so one in a hot loop
/// would make the trial look hung.
const MAX_HITS: u32 = 5000;

struct Breakpoint {
    delay: Delay,
    /// The address in the running process, which is known once the site's module is loaded.
    address: Option<u64>,
    hits: u32,
}

impl Breakpoint {
    fn is_live_for(&self, role: Role) -> bool {
        self.delay.site.thread == role && self.hits < self.delay.visit.unwrap_or(MAX_HITS).min(MAX_HITS)
    }
}

pub struct Pauses {
    breakpoints: Vec<Breakpoint>,
    /// The pauses of new processes, and how many of those there have been.
    children: (Vec<Delay>, u32),
    stall: Option<Stall>,
    stall_at: Option<Instant>,
    /// The thread that was interrupted for the stall, and has not stopped yet.
    stalling: Option<i32>,
    /// The paused threads, each with the time at which it is resumed.
    held: Vec<(i32, Instant)>,
    /// The threads that are being taken past a breakpoint, and have none meanwhile.
    passing: HashMap<i32, Passage>,
    /// How much more time the trial may spend in pauses.
    budget_micros: u32,
    /// The pauses that were made, each with the path of its site's module.
    fired: Vec<(Delay, String)>,
}

pub fn role_of(tid: i32) -> Role {
    if ptrace::is_thread_of(tid, tid) { Role::Main } else { Role::Spawned }
}

impl Pauses {
    pub fn new(timing: &Timing) -> Self {
        let delays = timing.delays_at(Point::Instruction).take(MAX_BREAKPOINTS).cloned();
        Self {
            breakpoints: delays.map(|delay| Breakpoint { delay, address: None, hits: 0 }).collect(),
            children: (timing.delays_at(Point::Child).cloned().collect(), 0),
            stall: timing.stall,
            stall_at: None,
            stalling: None,
            held: Vec::new(),
            passing: HashMap::new(),
            budget_micros: timing.budget_micros(),
            fired: Vec::new(),
        }
    }

    /// Sets a thread's breakpoints and starts the stall's timer. It must be called for both the creating
    /// and the new thread, whenever a thread is created. Before the first such call no race is possible.
    pub fn arm(&mut self, tid: i32, inspector: &mut Inspector) {
        if let Some(stall) = self.stall {
            self.stall_at
                .get_or_insert_with(|| Instant::now() + Duration::from_micros(stall.after_micros.into()));
        }
        let mut pending =
            self.breakpoints.iter_mut().filter(|breakpoint| breakpoint.address.is_none()).peekable();
        if pending.peek().is_some()
            && let Ok(process) = Process::open(tid)
        {
            for Breakpoint { delay: Delay { site, .. }, address, .. } in pending {
                let found = inspector.address_of(&process, &site.module, site.offset);
                *address = found.filter(|&address| stopped::may_stop_at(&process, address));
            }
        }
        if !self.breakpoints.is_empty() && !self.passing.contains_key(&tid) {
            self.set_breakpoints(tid, role_of(tid));
        }
    }

    fn set_breakpoints(&self, tid: i32, role: Role) {
        let live = self
            .breakpoints
            .iter()
            .filter(|breakpoint| self.budget_micros > 0 && breakpoint.is_live_for(role));
        Native::set_breakpoints(tid, &live.filter_map(|breakpoint| breakpoint.address).collect::<Vec<_>>());
    }

    /// Must be called at `exec`, after which modules are at other addresses.
    pub fn forget_addresses(&mut self) {
        self.breakpoints.iter_mut().for_each(|breakpoint| breakpoint.address = None);
    }

    /// How a thread is to be resumed, if it has to get past a breakpoint.
    pub fn resumption(&self, tid: i32) -> Option<Resume> {
        self.passing.get(&tid).map(Passage::resumption)
    }

    /// Must be called for each signal. If it is one of its own traps, it returns whether the thread is now paused.
    pub fn on_signal(&mut self, tid: i32, signal: &SignalInfo) -> Option<bool> {
        if let Some(passage) = self.passing.remove(&tid) {
            self.set_breakpoints(tid, role_of(tid));
            return passage.is_ended_by(signal).then_some(false);
        }
        (signal.trap == Some(Trap::Hardware) && !self.breakpoints.is_empty()).then_some(())?;
        let is_paused = self.on_breakpoint(tid, signal.address);
        if !Native::PASSES_BREAKPOINTS {
            let instruction = stopped::instruction_at(&Process::without_code(tid), signal.address);
            self.passing.insert(tid, Passage::through(tid, instruction));
        }
        Some(is_paused)
    }

    fn on_breakpoint(&mut self, tid: i32, address: u64) -> bool {
        let role = role_of(tid);
        let mut due = None;
        for breakpoint in &mut self.breakpoints {
            if breakpoint.address == Some(address) && breakpoint.is_live_for(role) {
                breakpoint.hits += 1;
                if self.budget_micros > 0
                    && breakpoint.delay.visit.is_none_or(|visit| visit == breakpoint.hits)
                {
                    due = Some(breakpoint.delay.clone());
                }
            }
        }
        if let Some(delay) = &due {
            self.budget_micros = self.budget_micros.saturating_sub(delay.micros);
            self.hold(tid, delay.micros);
            if self.fired.iter().all(|(fired, _)| fired != delay) {
                let path = Process::open(tid).ok().and_then(|process| process.path_at(address));
                self.fired.push((delay.clone(), path.unwrap_or_default()));
            }
        }
        let is_spent =
            |breakpoint: &Breakpoint| breakpoint.address == Some(address) && !breakpoint.is_live_for(role);
        if self.budget_micros == 0 || self.breakpoints.iter().any(is_spent) {
            self.set_breakpoints(tid, role);
        }
        due.is_some()
    }

    /// Handles a thread that has stopped for an interrupt. Returns whether it is the one to stall, which is
    /// now paused.
    pub fn on_interrupted(&mut self, tid: i32, inspector: &mut Inspector) -> bool {
        let (Some(_), Some(stall)) = (self.stalling.take_if(|stalling| *stalling == tid), self.stall) else {
            return false;
        };
        self.stall = None;
        self.hold(tid, stall.micros);
        if let (Some(registers), Ok(process)) = (Native::registers(tid), Process::open(tid)) {
            // The race may be in any of these frames, so each is logged as a pause. Shrinking finds the one
            // that matters.
            let frames = inspector.stack(&process, stopped::frame(&registers));
            for frame in
                frames.into_iter().filter(|frame| !frame.inlined && !frame.is_runtime()).take(MAX_BREAKPOINTS)
            {
                let site = Site {
                    module: frame.module,
                    offset: frame.offset,
                    point: Point::Instruction,
                    thread: role_of(tid),
                };
                self.fired.push((Delay { site, visit: None, micros: stall.micros }, frame.path));
            }
        }
        true
    }

    /// Handles the first stop of a new process, and returns whether that is now paused.
    pub fn on_child(&mut self, pid: i32) -> bool {
        let (delays, count) = &mut self.children;
        *count += 1;
        let due = delays.iter().find(|delay| delay.visit.is_none_or(|visit| visit == *count));
        let Some(delay) = due.filter(|_| self.budget_micros > 0).cloned() else { return false };
        self.budget_micros = self.budget_micros.saturating_sub(delay.micros);
        self.hold(pid, delay.micros);
        self.fired.push((delay, String::new()));
        true
    }

    fn hold(&mut self, tid: i32, micros: u32) {
        self.held.push((tid, Instant::now() + Duration::from_micros(micros.into())));
    }

    pub fn next_due(&self) -> Option<Instant> {
        let stall = self.stall_at.filter(|_| self.stall.is_some() && self.stalling.is_none());
        self.held.iter().map(|&(_, until)| until).chain(stall).min()
    }

    /// Begins the stall if it is due, and returns the held threads whose time is up.
    pub fn tick(&mut self, now: Instant, threads: impl Iterator<Item = i32>) -> Vec<i32> {
        if let Some(stall) =
            self.stall.filter(|_| self.stalling.is_none() && self.stall_at.is_some_and(|at| at <= now))
        {
            let is_running = |&tid: &i32| Status::of(tid).is_some_and(|status| status.state == b'R');
            let running: Vec<_> = threads.filter(is_running).collect();
            let chosen = running.get(usize::from(stall.choice) % running.len().max(1));
            self.stalling = chosen.copied().filter(|&tid| ptrace::interrupt(tid));
            self.stall = self.stalling.map(|_| stall);
        }
        self.held.extract_if(.., |&mut (_, until)| until <= now).map(|(tid, _)| tid).collect()
    }

    pub fn fired(&self, inspector: &mut Inspector) -> Vec<(Delay, SeenSite)> {
        let placed = self.fired.iter().map(|(delay, path)| {
            let place = (delay.site.point == Point::Instruction)
                .then(|| inspector.describe_instruction(path, delay.site.offset).place());
            (delay.clone(), SeenSite { visits: 1, shared: true, atomic: false, place })
        });
        placed.collect()
    }
}
