//! Stops a thread behind the tracer's back, to step it or to have it ask the kernel something.

use super::inspector::Process;
use super::proc;
use super::ptrace::{self, Resume, Status};
use crate::arch::linux::{Tracing, Trap};
use crate::arch::{Conventions, Decode, Instruction, Native, Registers};
use procfs::process::MMapPath;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A thread that takes longer to stop is in the kernel, or the machine is too busy.
const PATIENCE: Duration = Duration::from_millis(50);
/// One whose registers have been borrowed is waited for far longer, since it cannot go on without them.
const PATIENCE_FOR_A_CALL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Examination {
    /// For each thread that has been stopped, the status to hand to the tracer afterwards. A thread that was too
    /// slow to stop reports to the tracer by itself.
    pub statuses: BTreeMap<i32, Status>,
    /// Whether a thread could not be put back as it was.
    pub has_done_harm: bool,
}

impl Examination {
    pub fn stop(&mut self, tid: i32) -> Option<()> {
        let known = self.statuses.get(&tid).copied();
        let status = known.or_else(|| ptrace::interrupt(tid).then(|| self.wait(tid, PATIENCE))?)?;
        (status == Status::Stopped).then_some(())
    }

    fn wait(&mut self, tid: i32, patience: Duration) -> Option<Status> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if let Some(status) = ptrace::poll_status_of(tid) {
                self.statuses.insert(tid, status);
                return Some(status);
            }
            std::thread::yield_now();
        }
        None
    }

    fn go_on(&mut self, tid: i32, how: Resume, patience: Duration) -> Option<Status> {
        self.statuses.remove(&tid);
        ptrace::resume(tid, how, 0);
        self.wait(tid, patience)
    }

    pub fn step(&mut self, tid: i32) -> Option<()> {
        let status = self.go_on(tid, Resume::Step, PATIENCE)?;
        (status == Status::Signal(libc::SIGTRAP) && ptrace::signal_info(tid)?.trap == Some(Trap::Step))
            .then_some(())?;
        self.statuses.insert(tid, Status::Stopped);
        Some(())
    }

    /// The time left on one of the `ITIMER_` timers of a thread's process, which is zero if it is not set. `/proc`
    /// does not show them, so the thread is made to call `getitimer`.
    pub fn time_left(&mut self, tid: i32, timer: i32) -> Option<Duration> {
        /// Below the bytes under the stack pointer that a function may use.
        const ANSWER_DEPTH: u64 = 256;
        self.stop(tid)?;
        let (process, own) = (Process::without_code(tid), Native::registers(tid)?);
        let answer = own.general[Native::STACK_POINTER].checked_sub(ANSWER_DEPTH)?;
        let mut borrowed = Registers { ip: system_call_in(&process, tid)?, entered: None, ..own };
        borrowed.general[Native::CALL_NUMBER] = libc::SYS_getitimer as u64;
        borrowed.general[Native::CALL_ARGUMENTS[0]] = timer as u64;
        borrowed.general[Native::CALL_ARGUMENTS[1]] = answer;
        Native::set_registers(tid, &borrowed);
        let mut reach = |how, wanted| {
            let status = self.go_on(tid, how, PATIENCE_FOR_A_CALL);
            self.has_done_harm |= status.is_none();
            status == Some(wanted)
        };
        // The kernel restarts the thread's own call only from a stop of the kind that it was in.
        let is_made = (0..2).all(|_| reach(Resume::ToSyscall, Status::Syscall))
            && ptrace::interrupt(tid)
            && reach(Resume::Run, Status::Stopped);
        let result = Native::registers(tid)?.general[Native::CALL_RESULT];
        Native::set_registers(tid, &own);
        let is_signalled = || !is_made || proc::Status::of(tid).is_some_and(|status| status.has_signal());
        self.has_done_harm |= !Native::KEEPS_INTERRUPTED_CALL && is_signalled();
        (is_made && result == 0).then_some(())?;
        let [seconds, micros] = [16, 24].map(|offset| process.word(answer + offset));
        Some(Duration::from_secs(seconds?) + Duration::from_micros(micros?))
    }
}

/// The address of an instruction that makes a system call. Every process has one in its vDSO.
fn system_call_in(process: &Process, tid: i32) -> Option<u64> {
    let (start, end) =
        proc::mappings(tid, "maps")?.into_iter().find(|it| it.pathname == MMapPath::Vdso)?.address;
    let mut code = vec![0; (end - start) as usize];
    process.read(start, &mut code);
    let is_placed = |&at: &usize| Instruction::first(&code[at..], start + at as u64).is_some();
    Some(start + memchr::memmem::find_iter(&code, Native::SYSTEM_CALL).find(is_placed)? as u64)
}
