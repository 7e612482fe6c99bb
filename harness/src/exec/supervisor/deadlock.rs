//! Recognizes a deadlock from thread states, without waiting out a timeout.
//!
//! Each thread must sleep with no time limit on something that only another thread of the trial
//! could provide. Threads are read one after another, so one reading proves nothing. Two equal
//! readings, with no context switch between them, prove that all threads slept at the same time.

use super::descendants::Task;
use super::proc::{self, Status};
use crate::exec::inspect::Process;
use procfs::process::{FDTarget, MMPermissions, MMapPath, Syscall};
use std::collections::BTreeSet;
use std::fs;

/// The state of every thread if all are stuck, or `None` if any is awake or could be woken from outside.
/// `suspended` holds the traced threads that were stopped by `SIGSTOP`, and not by the tracer.
pub fn look(tasks: &[Task], suspended: &BTreeSet<i32>) -> Option<Vec<(Task, Status)>> {
    let asleep = |&task: &Task| {
        let status = Status::of(task.tid)?;
        let stuck = matches!(status.state, b'Z' | b'T')
            || status.state == b't' && suspended.contains(&task.tid)
            || status.state == b'S' && waits_for_ever(task)? && !has_timer(task, &status);
        stuck.then_some((task, status))
    };
    let all: Vec<_> = tasks.iter().map(asleep).collect::<Option<_>>()?;
    all.iter().any(|(_, status)| status.state != b'Z').then_some(all)
}

/// Whether a sleeping thread's system call has no time limit, and only the trial itself could end it.
fn waits_for_ever(task: Task) -> Option<bool> {
    let Syscall::Blocked { syscall_number: number, argument_registers, .. } =
        proc::parse(task.tid, "syscall")?
    else {
        return Some(false);
    };
    let [first, second, third, fourth, ..] = argument_registers;
    Some(match number {
        libc::SYS_futex => {
            let private = second as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
            fourth == 0 && (private || !is_in_named_memory(task, first)?)
        }
        libc::SYS_wait4 | libc::SYS_waitid => true,
        libc::SYS_read | libc::SYS_readv | libc::SYS_write | libc::SYS_writev => {
            // A standard stream does not count, since the supervisor is at its other end.
            first > 2 && is_pipe(task, first as i32)
        }
        libc::SYS_poll if (third as i32) < 0 => polls_only_pipes(task, first, second),
        libc::SYS_ppoll if third == 0 => polls_only_pipes(task, first, second),
        _ => false,
    })
}

fn is_pipe(task: Task, fd: i32) -> bool {
    let target = fs::read_link(format!("/proc/{}/fd/{fd}", task.tid));
    target.is_ok_and(|target| matches!(target.to_string_lossy().parse(), Ok(FDTarget::Pipe(_))))
}

fn polls_only_pipes(task: Task, array: u64, count: u64) -> bool {
    let process = Process::without_code(task.tid);
    let is_own = |at| {
        process.word(array + 8 * at).is_some_and(|entry| entry as i32 > 2 && is_pipe(task, entry as i32))
    };
    (1..1024).contains(&count) && (0..count).all(is_own)
}

/// Whether a process outside the trial could map the same memory.
fn is_in_named_memory(task: Task, address: u64) -> Option<bool> {
    let mut mappings = proc::mappings(task.tid, "maps")?.into_iter();
    let mapping = mappings.find(|mapping| (mapping.address.0..mapping.address.1).contains(&address))?;
    let MMapPath::Path(path) = &mapping.pathname else { return Some(false) };
    let (path, shared) = (path.to_string_lossy(), mapping.perms.contains(MMPermissions::SHARED));
    Some(shared && (!path.ends_with("(deleted)") || path.contains("/SYSV")))
}

/// Whether a timer's signal may yet wake the thread. The `procfs` crate does not read `timers`.
fn has_timer(task: Task, status: &Status) -> bool {
    let has_posix_timer = || proc::read(task.process, "timers").is_some_and(|timers| !timers.is_empty());
    status.catches(libc::SIGALRM) || task.tid == task.process && has_posix_timer()
}

/// The thread that owns the pthread mutex that `tid` sleeps on.
pub fn mutex_owner(process: &Process, registers: &libc::user_regs_struct) -> Option<i32> {
    /// The first field of a glibc mutex has this value while it is locked and has waiters. The owner's
    /// thread ID lies eight bytes further on.
    const CONTENDED: u32 = 2;
    let waits =
        registers.orig_rax == libc::SYS_futex as u64 && registers.rsi as i32 & 0x7f == libc::FUTEX_WAIT;
    (waits && process.word(registers.rdi)? as u32 == CONTENDED).then_some(())?;
    Some(process.word(registers.rdi + 8)? as i32).filter(|owner| (1..1 << 22).contains(owner))
}
