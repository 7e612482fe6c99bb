//! What each kind of ptrace stop means to the scheduler.
//!
//! A handler that returns true has taken the thread over, and it is resumed only once it is released.

use super::calls::SystemCall;
use super::pairings::Object;
use super::record::act_of;
use super::{FIRST_LOOK, LONGEST_RUN, MAX_POLLS, Scheduler, State, Step, Thread};
use crate::arch::linux::{Tracing, Trap};
use crate::arch::{Decode, Effect, Flow, Native};
use crate::control::Log;
use crate::exec::supervisor::sites;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::exec::system::linux::ptrace::{self, SignalInfo, SyscallStop};
use crate::exec::system::linux::stopped::{self, Passage, Trapped};
use crate::exec::system::linux::{proc, wakeups};
use crate::exec::{Act, Event};
use crate::plan::site::{Point, Role, Site};
use crate::plan::timing::{MAX_MICROS, Moment};
use itertools::Itertools;
use std::time::{Duration, Instant};

/// A correct program must put up with being this late, as it must with a pause.
const LONGEST_HOLD: Duration = Duration::from_micros(MAX_MICROS as u64);

impl Scheduler {
    pub fn on_first_stop(&mut self, tid: i32, inspector: &mut Inspector) -> bool {
        self.adopt(tid, inspector);
        self.numbers.get(&tid).copied().map(|number| self.arrive(number)).is_some()
    }

    pub fn on_ended(&mut self, tid: i32) {
        let Some(number) = self.numbers.remove(&tid) else { return };
        if self.threads[number].call != SystemCall::EndThread {
            // Only the end of its process takes a thread by surprise.
            return self.finish();
        }
        self.threads[number].state = State::Gone;
        self.rouse(SystemCall::EndThread, usize::MAX);
        if self.has_turn(number) {
            self.left_at = Some(Moment::End);
        }
    }

    /// The process of this thread is about to die of a signal, or has replaced its program.
    pub fn on_end_of_process(&mut self, tid: i32) {
        if self.numbers.contains_key(&tid) {
            self.finish();
        }
    }

    /// The kernel suspends all threads of a process together, so they are no longer the scheduler's to hold.
    pub fn on_suspended(&mut self, tid: i32) {
        if self.numbers.contains_key(&tid) {
            self.give_up();
        }
    }

    /// Any signal but the scheduler's own traps. `is_ignored` says whether it would not even wake a thread that
    /// is not traced.
    pub fn on_signal(&mut self, tid: i32, signal: i32, info: &SignalInfo, is_ignored: impl FnOnce() -> bool) {
        let (code, is_abort) = (info.code, Native::ABORTS_WITH_TRAP && info.trap == Some(Trap::Instruction));
        // A trap in a thread that blocks this signal takes the program's handler for it away.
        self.is_distorted |= signal == libc::SIGTRAP && !self.paths.is_empty() && !is_abort;
        let Some(&number) = self.numbers.get(&tid) else { return };
        let is_ignored = is_ignored();
        self.wakeups.0 |= is_ignored;
        // Linux gives a process's signal to its main thread, unless that is stopped.
        let is_for_process =
            code != libc::SI_TKILL && (code <= 0 || code == libc::SI_KERNEL || signal == libc::SIGCHLD);
        let is_for_main = || {
            proc::Status::of(self.threads[0].tid).is_some_and(|it| it.catches(signal) && !it.blocks(signal))
        };
        let is_diverted = number != 0 && is_for_process && signal != libc::SIGSEGV && is_for_main();
        self.is_distorted |= is_diverted || signal == libc::SIGALRM && self.lag.now() > LONGEST_HOLD;
        // Its handler comes before the access, which traps again afterwards.
        self.close_passage(number);
        if let Some(step) = self.threads[number].step.take() {
            self.points.reset(step.address);
            self.is_distorted |= step.has_undone_write;
        }
    }

    pub fn on_syscall(&mut self, tid: i32) -> bool {
        let Some(&number) = self.numbers.get(&tid) else { return false };
        match ptrace::syscall_stop(tid) {
            Some(SyscallStop::Entry(call, arguments)) => {
                self.enter(number, SystemCall::new(tid, call, arguments))
            }
            Some(SyscallStop::Exit(result)) => self.leave(number, result),
            // Either the kernel is too old to tell, or the thread has just been killed.
            None => {
                self.give_up();
                return false;
            }
        }
        true
    }

    fn enter(&mut self, number: usize, call: SystemCall) {
        let thread = &mut self.threads[number];
        (thread.state, thread.call, thread.since) =
            (State::Busy, call, Some((Instant::now(), self.lag.now())));
        self.released.push(thread.tid);
        match call {
            SystemCall::Nap(time) => self.wait(number, State::Ready, time),
            SystemCall::EndProcess => self.finish(),
            _ if call.may_wait() => self.look_in(FIRST_LOOK),
            _ => {}
        }
    }

    fn leave(&mut self, number: usize, result: i64) {
        let thread = &mut self.threads[number];
        let (call, has_waited) = (std::mem::take(&mut thread.call), thread.state == State::Waiting);
        if let Some((began, lag)) = thread.since.take() {
            let slept = match call {
                SystemCall::Nap(time) => time,
                SystemCall::Wait { .. } if result == -i64::from(libc::ETIMEDOUT) => began.elapsed(),
                SystemCall::Other if has_waited => began.elapsed(),
                _ => Duration::ZERO,
            };
            // It may have worked its deadline out before it was held.
            let held = std::mem::take(&mut thread.hold.1);
            thread.overslept += if result == -i64::from(libc::ETIMEDOUT) { held } else { Duration::ZERO };
            // To this thread, the others now seem that much later than they would be.
            thread.overslept += slept.min(self.lag.now().saturating_sub(lag));
            self.is_distorted |= thread.overslept > LONGEST_HOLD;
        }
        // While this thread is held another may take the signal that woke it, and then nothing undoes the wakeup.
        // A signal also ends a transfer that has not been seen to wait, or that a reader has just woken.
        self.wakeups.1 |= result == -i64::from(libc::EINTR)
            || call == SystemCall::Other && result > 0 && wakeups::may_be_cut_short(thread.tid);
        let most = if let SystemCall::Wake { .. } = call { result.max(0) as usize } else { usize::MAX };
        self.rouse(call, most);
        if self.has_turn(number) {
            // A thread that got the turn during a nap could not be given its watchpoints then.
            self.recorder.iter().for_each(|recorder| recorder.arm(self.threads[number].tid));
            (self.run, self.polls) =
                ((Instant::now(), None), self.polls + u32::from(call != SystemCall::Quick));
            if self.polls >= MAX_POLLS {
                self.wait(number, State::Ready, LONGEST_RUN);
            }
        }
        self.arrive(number);
    }

    /// Finds the threads that a call has woken, of which there are `most`. The kernel wakes them in the order
    /// in which they began to wait.
    fn rouse(&mut self, call: SystemCall, most: usize) {
        let waiting =
            self.threads.iter_mut().filter(|it| it.state == State::Waiting && call.may_end(it.call));
        for thread in waiting.sorted_by_key(|thread| thread.since).take(most) {
            if proc::Status::of(thread.tid).is_some_and(|status| status.state != b'S') {
                thread.state = State::Busy;
            }
        }
    }

    fn close_passage(&mut self, number: usize) {
        let Thread { tid, passage, .. } = &mut self.threads[number];
        let Some(passage) = passage.take() else { return };
        passage.close(*tid);
        self.recorder.iter().filter(|_| !Native::PASSES_BREAKPOINTS).for_each(|recorder| recorder.arm(*tid));
    }

    fn on_watchpoint(&mut self, number: usize, inspector: &mut Inspector) {
        let (began, thread) = (Instant::now(), &mut self.threads[number]);
        if thread.passage.is_some() {
            // The access is at a scheduling point, and so has been recorded.
            return Native::set_watchpoints(thread.tid, &[]);
        }
        thread.passage =
            self.recorder.as_mut().and_then(|it| it.on_watchpoint((number as u32, thread.tid), inspector));
        self.lag.excuse(began.elapsed());
    }

    /// Handles a `SIGTRAP`, unless it is the program's own.
    pub fn on_trap(&mut self, tid: i32, signal: &SignalInfo, log: &Log, inspector: &mut Inspector) -> bool {
        let number = self.numbers.get(&tid).copied();
        let has_passed =
            |&it: &usize| self.threads[it].passage.as_ref().is_some_and(|it| it.is_ended_by(signal));
        if let Some(number) = number.filter(has_passed) {
            self.close_passage(number);
            self.after_access(number, inspector);
            return true;
        }
        if matches!(signal.trap, Some(Trap::Step | Trap::Hardware)) && !self.paths.is_empty() {
            match number {
                Some(number) if signal.trap == Some(Trap::Hardware) => self.on_watchpoint(number, inspector),
                Some(_) => {}
                // The scheduler has let go of it since.
                None => {
                    Native::set_breakpoints(tid, &[]);
                    Native::set_watchpoints(tid, &[]);
                }
            }
            self.released.push(tid);
            return true;
        }
        let Some(trapped) = Trapped::read(tid, signal) else { return false };
        if let Some((index, object)) = trapped.take_call() {
            match number.zip(log.sites.get(index).and_then(|record| sites::read(log, record))) {
                Some((number, (site, path))) => self.at_call(number, site, path, object, inspector),
                None => self.released.push(tid),
            }
        } else if self.points.at(trapped.address()).is_none() {
            return false;
        } else if let Some(number) = number.filter(|_| self.points_left > 0) {
            trapped.rewind();
            self.before_access(number, &trapped, inspector);
        } else if self.points.remove(tid, trapped.address()) {
            trapped.rewind();
            self.released.push(tid);
        } else {
            // The trap then kills the thread, through no fault of the program's.
            self.is_distorted = true;
            return false;
        }
        true
    }

    fn at_call(&mut self, number: usize, site: Site, path: String, object: u64, inspector: &mut Inspector) {
        self.paths.entry(site.module.clone()).or_insert(path);
        if let Point::Before(call) = site.point {
            self.threads[number].next = self.observe(number, Act::Call(call), (object, 1), inspector);
        }
        self.reach(
            number,
            site,
            false,
            (object != 0).then_some(Object { address: object, is_written: true }),
        );
    }

    fn before_access(&mut self, number: usize, trapped: &Trapped, inspector: &mut Inspector) {
        let (tid, address) = (self.threads[number].tid, trapped.address());
        let Some(access) = self.points.at(address) else { return };
        let role = if number == 0 { Role::Main } else { Role::Spawned };
        let site = Site {
            module: access.module.clone(),
            offset: access.offset,
            point: Point::Instruction,
            thread: role,
        };
        let (instruction, registers) = (access.instruction, &trapped.registers);
        let is_call = matches!(instruction.flow(), Flow::Call | Flow::IndirectCall);
        let operand = instruction.operands(registers).first().copied();
        let path =
            || Process::open(tid).ok().and_then(|process| process.path_at(address)).unwrap_or_default();
        self.paths.entry(site.module.clone()).or_insert_with(path);
        let mut step = Step { address, site: site.clone(), read: None, has_undone_write: false, is_call };
        if let Some(operand) = operand {
            let memory = (operand.address, operand.size);
            self.threads[number].next = self.observe(number, act_of(operand.effect), memory, inspector);
            if operand.effect == Effect::Update {
                let mut bytes = vec![0; operand.size as usize];
                let is_read = Process::without_code(tid).read(operand.address, &mut bytes) == bytes.len();
                step.read = is_read.then_some((operand.address, bytes));
                let read = self.threads[number].next.map(|write| Event { act: Act::Read, ..write });
                self.record(read);
            }
        }
        let thread = &mut self.threads[number];
        (thread.step, thread.passage) = (Some(step), Some(Passage::through(tid, Some(instruction))));
        let object = match is_call {
            true => Some(Object { address: stopped::argument(registers, 0), is_written: true }),
            false => operand.map(|it| Object { address: it.address, is_written: it.effect != Effect::Read }),
        };
        self.reach(number, site, true, object);
    }

    fn after_access(&mut self, number: usize, inspector: &mut Inspector) {
        let Thread { tid, step, .. } = &mut self.threads[number];
        let Some(step) = step.take() else { return self.released.push(*tid) };
        self.points.reset(step.address);
        if self.points.at(step.address).is_some_and(|access| access.instruction.falls_through()) {
            return self.reach(number, step.site, false, None);
        } else if let Some(recorder) = self.recorder.as_mut().filter(|_| step.is_call) {
            let began = Instant::now();
            recorder.on_call((number as u32, *tid), inspector);
            self.lag.excuse(began.elapsed());
        }
        self.arrive(number);
    }

    fn reach(&mut self, number: usize, site: Site, is_access: bool, object: Option<Object>) {
        let at = self.policy.reach(number as u32, site, is_access, object);
        self.points_left = self.points_left.saturating_sub(1);
        if self.has_turn(number) {
            self.left_at = Some(at);
        }
        self.arrive(number);
    }
}
