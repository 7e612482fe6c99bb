//! Records what each thread does at its scheduling points, for the story of a race.

use crate::arch::linux::Tracing;
use crate::arch::{Decode, Effect, Native};
use crate::exec::inspect::Frame;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::exec::system::linux::stopped::{self, Passage};
use crate::exec::system::linux::survey;
use crate::exec::{Act, Event, Trace};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

/// The frames beyond these are the same for most events of a thread, and say little of any.
const MAX_FRAMES: usize = 24;
/// Memory that is used more often than this is watched no more.
const MAX_HITS: u32 = 200;

pub fn act_of(effect: Effect) -> Act {
    match effect {
        Effect::Read => Act::Read,
        Effect::Swap => Act::Swap,
        Effect::Write | Effect::Update => Act::Write,
    }
}

#[derive(Default)]
pub struct Recorder {
    trace: Trace,
    stacks: HashMap<Vec<Frame>, usize>,
    processes: HashMap<i32, Process>,
    /// The addresses whose names have been looked for, each with the stack from which.
    looked_up: HashSet<(usize, u64)>,
    /// The memory that the thread which was last preempted had just used, or was about to.
    watched: Vec<u64>,
    hits: u32,
}

impl Recorder {
    /// The event of a stopped thread, which has yet to be [added](Self::add).
    pub fn observe(
        &mut self,
        thread: (u32, i32),
        act: Act,
        memory: (u64, u64),
        inspector: &mut Inspector,
    ) -> Option<Event> {
        self.observe_at(0, thread, act, memory, inspector)
    }

    /// Watches the memory on both sides of a preemption, as DataCollider does (Erickson et al., 2010). That shows the
    /// other side of a race even where no survey has found it.
    pub fn on_preempted(&mut self, thread: u32, next: Option<Event>) {
        let is_access =
            |event: &Event| event.thread == thread && (event.act == Act::Read || event.act.may_write());
        let last = self.trace.events.iter().copied().rfind(is_access);
        self.watched = last.into_iter().chain(next.filter(is_access)).map(|event| event.address).collect();
    }

    /// Must be called for each stopped thread that gets the turn.
    pub fn arm(&self, tid: i32) {
        Native::set_watchpoints(tid, if self.hits < MAX_HITS { &self.watched } else { &[] });
    }

    /// If the thread has yet to make the access, it is left without watchpoints, and this returns its way past it.
    pub fn on_watchpoint(
        &mut self,
        thread @ (_, tid): (u32, i32),
        inspector: &mut Inspector,
    ) -> Option<Passage> {
        self.hits += 1;
        if let Some((address, writes)) = Native::passed_watchpoint(tid) {
            let event = self.observe_at(
                1,
                thread,
                if writes { Act::Write } else { Act::Read },
                (address, 1),
                inspector,
            );
            self.trace.events.extend(event);
        }
        if Native::PASSES_BREAKPOINTS {
            self.arm(tid);
            return None;
        }
        let registers = Native::registers(tid)?;
        let instruction = stopped::instruction_at(&Process::without_code(tid), registers.ip);
        for operand in instruction.iter().flat_map(|it| it.operands(&registers)) {
            let address =
                self.watched.iter().find(|it| it.wrapping_sub(operand.address) < operand.size).copied();
            let event =
                address.and_then(|at| self.observe(thread, act_of(operand.effect), (at, 1), inspector));
            self.trace.events.extend(event);
        }
        Native::set_watchpoints(tid, &[]);
        Some(Passage::through(tid, instruction))
    }

    /// `back` is one if the thread is just past the instruction.
    fn observe_at(
        &mut self,
        back: u64,
        (thread, tid): (u32, i32),
        act: Act,
        (address, size): (u64, u64),
        inspector: &mut Inspector,
    ) -> Option<Event> {
        self.process(tid)?;
        let process = &self.processes[&tid];
        let all = Native::registers(tid)?;
        let mut registers = stopped::frame(&all);
        registers.ip -= back;
        let mut frames = inspector.stack(process, registers);
        frames.truncate(MAX_FRAMES);
        let stack = *self.stacks.entry(frames).or_insert_with_key(|frames| {
            self.trace.stacks.push(frames.clone());
            self.trace.stacks.len() - 1
        });
        if (act == Act::Read || act.may_write()) && self.looked_up.insert((stack, address)) {
            let name = inspector.variable_at(process, registers, &all.general, address);
            self.trace.names.entry(address).or_default().extend(name.map(|name| (stack, name)));
        }
        Some(Event { thread, act, address, size, stack, stretch: None })
    }

    /// Records what a thread does that has just entered a function, if that is an atomic operation.
    pub fn on_call(&mut self, thread @ (_, tid): (u32, i32), inspector: &mut Inspector) -> Option<()> {
        let registers = Native::registers(tid)?;
        let function = inspector.own_code_at(self.process(tid)?, registers.ip)?.function?;
        let object = stopped::argument(&registers, survey::atomic_argument(&function)?);
        let act = if function.split("::").any(|part| part == "load" || part == "atomic_load") {
            Act::Read
        } else if function.contains("compare_") || function.contains("_cas") {
            Act::Swap
        } else {
            Act::Write
        };
        self.observe(thread, act, (object, 1), inspector).map(|event| self.add(event))
    }

    fn process(&mut self, tid: i32) -> Option<&Process> {
        match self.processes.entry(tid) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(room) => Some(room.insert(Process::open(tid).ok()?)),
        }
    }

    pub fn add(&mut self, event: Event) {
        self.trace.events.push(event);
    }

    pub fn into_trace(self) -> Trace {
        self.trace
    }
}
