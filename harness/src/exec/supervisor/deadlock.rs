//! Recognizes a deadlock from thread states, without waiting out a timeout.
//!
//! Each thread must sleep with no time limit on something that only another thread of the trial
//! could provide. Two looks with no context switch between them prove that all slept at once.

use super::descendants::Task;
use super::proc::{self, Status};
use crate::exec::inspect::Process;
use std::collections::BTreeSet;
use std::fs;

/// How all threads sleep. Nothing if any is awake, or could be woken from outside. The `suspended`
/// are the tracees that `SIGSTOP` holds, and not the tracer.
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

/// The number and the arguments of the call that a thread sleeps in.
pub(super) fn system_call(text: &str) -> Option<(i64, [u64; 6])> {
    let mut words = text.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let arguments = words.take(6).map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
    Some((number, arguments.collect::<Option<Vec<_>>>()?.try_into().ok()?))
}

fn waits_for_ever(task: Task) -> Option<bool> {
    let (number, [first, second, third, fourth, ..]) = system_call(&proc::read(task.tid, "syscall")?)?;
    Some(match number {
        libc::SYS_futex => {
            let private = second as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
            fourth == 0 && (private || !is_in_named_memory(&proc::read(task.tid, "maps")?, first)?)
        }
        libc::SYS_wait4 | libc::SYS_waitid => true,
        libc::SYS_read | libc::SYS_readv | libc::SYS_write | libc::SYS_writev => {
            // The supervisor drains the standard streams.
            first > 2 && is_pipe(task, first as i32)
        }
        libc::SYS_poll if (third as i32) < 0 => polls_only_pipes(task, first, second),
        libc::SYS_ppoll if third == 0 => polls_only_pipes(task, first, second),
        _ => false,
    })
}

fn is_pipe(task: Task, fd: i32) -> bool {
    let target = fs::read_link(format!("/proc/{}/fd/{fd}", task.tid));
    target.is_ok_and(|target| target.to_string_lossy().starts_with("pipe:"))
}

fn polls_only_pipes(task: Task, array: u64, count: u64) -> bool {
    let process = Process::without_code(task.tid);
    let is_own = |at| {
        process.word(array + 8 * at).is_some_and(|entry| entry as i32 > 2 && is_pipe(task, entry as i32))
    };
    (1..1024).contains(&count) && (0..count).all(is_own)
}

/// Whether a process outside the trial could map the same memory.
pub(super) fn is_in_named_memory(maps: &str, address: u64) -> Option<bool> {
    let holds = |line: &&str| {
        let bounds = line.split([' ', '-']).take(2).filter_map(|bound| u64::from_str_radix(bound, 16).ok());
        matches!(bounds.collect::<Vec<_>>()[..], [start, end] if (start..end).contains(&address))
    };
    let line = maps.lines().find(holds)?;
    let shared = line.split(' ').nth(1)?.ends_with('s');
    Some(shared && (!line.ends_with("(deleted)") || line.contains("/SYSV")))
}

fn has_timer(task: Task, status: &Status) -> bool {
    let has_posix_timer = || proc::read(task.process, "timers").is_some_and(|timers| !timers.is_empty());
    status.catches(libc::SIGALRM) || task.tid == task.process && has_posix_timer()
}

/// The thread that owns the pthread mutex that `tid` sleeps on.
pub fn mutex_owner(process: &Process, registers: &libc::user_regs_struct) -> Option<i32> {
    /// glibc's mutex is locked with waiters at this value, and keeps its owner two words later.
    const CONTENDED: u32 = 2;
    let waits =
        registers.orig_rax == libc::SYS_futex as u64 && registers.rsi as i32 & 0x7f == libc::FUTEX_WAIT;
    (waits && process.word(registers.rdi)? as u32 == CONTENDED).then_some(())?;
    Some(process.word(registers.rdi + 8)? as i32).filter(|owner| (1..1 << 22).contains(owner))
}
