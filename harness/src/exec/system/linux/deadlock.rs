//! Recognizes a deadlock from thread states, without waiting out a timeout.
//!
//! Each thread must sleep with no time limit on something that only another thread of the trial
//! could provide. Threads are read one after another, so one reading proves nothing. Two equal
//! readings, with no context switch between them, prove that all threads slept at the same time.

use super::descendants::Task;
use super::descriptors::Descriptors;
use super::inspector::Process;
use super::proc::{self, Status};
use crate::arch::Native;
use crate::arch::linux::{SystemCall, Tracing};
use crate::target::suite::Suite;
use nix::time::{ClockId, clock_gettime};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Syscall};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::DirEntryExt;

/// The state of every thread if all are stuck or have ended, or `None` if any is awake or could be woken from outside.
/// A pending `alarm` is not seen here.
/// `suspended` holds the traced threads that were stopped by `SIGSTOP`, and not by the tracer.
/// `outputs` are the inodes of the pipes that the supervisor reads.
pub fn look(
    tasks: &[Task],
    suspended: &BTreeSet<i32>,
    snapshots: &[i32],
    outputs: &[u64],
    suite: Option<&Suite>,
) -> Option<Vec<(Task, Status)>> {
    let mut shared = Vec::new();
    let asleep = |&task: &Task| {
        let status = Status::of(task.tid)?;
        let stuck = matches!(status.state, b'Z' | b'T')
            || status.state == b't' && suspended.contains(&task.tid)
            || status.state == b'S'
                && (waits_for_ever(Descriptors { task, tasks, outputs }, &mut shared)?
                    || suite.and_then(|suite| only_watches_tests(task, &status, suite)) == Some(true));
        stuck.then_some((task, status))
    };
    let all: Vec<_> = tasks.iter().map(asleep).collect::<Option<_>>()?;
    // A snapshot shares memory with its fork, but it is paused and wakes nobody.
    let is_inside = |pid| snapshots.contains(&pid) || tasks.iter().any(|task| task.process == pid);
    let has_timer = tasks.iter().any(|task| task.tid == task.process && has_posix_timer(task.process));
    (!has_timer && !is_open_to_others(&shared, is_inside)).then_some(all)
}

/// Whether a sleeping thread's system call has no time limit, and only the trial itself could end it.
///
/// For a futex in shared memory that is slow to decide, so its mapping is added to `shared` instead.
fn waits_for_ever(descriptors: Descriptors, shared: &mut Vec<MemoryMap>) -> Option<bool> {
    let task = descriptors.task;
    let Syscall::Blocked { syscall_number: number, argument_registers, .. } =
        proc::parse(task.tid, "syscall")?
    else {
        return Some(false);
    };
    let call = SystemCall { number, arguments: argument_registers, result: None };
    let SystemCall { number, arguments: [first, second, third, fourth, ..], .. } =
        Native::in_common_form(call);
    Some(match number {
        libc::SYS_futex => {
            let private = second as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
            if fourth == 0 && !private {
                let mut mappings = proc::mappings(task.tid, "maps")?.into_iter();
                let mapping = mappings.find(|it| (it.address.0..it.address.1).contains(&first))?;
                shared.extend(Some(mapping).filter(|it| it.perms.contains(MMPermissions::SHARED)));
            }
            fourth == 0
        }
        libc::SYS_wait4 | libc::SYS_waitid => true,
        // This is `pause`, with which CPython parks a thread at shutdown. A main thread may be waiting for a signal
        // from outside.
        libc::SYS_ppoll if second == 0 && third == 0 => task.tid != task.process,
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_write | libc::SYS_writev => {
            descriptors.is_own(first as i32)
        }
        libc::SYS_ppoll if third == 0 => descriptors.polls_only_own(first, second),
        libc::SYS_epoll_pwait if (fourth as i32) < 0 => descriptors.watches_only_own(first as i32),
        _ => false,
    })
}

/// While its tests run on other threads, Rust's harness waits a minute for them. It then only says that they
/// are slow, and so wakes none of them.
fn only_watches_tests(task: Task, status: &Status, suite: &Suite) -> Option<bool> {
    /// What is left of that minute. A wait that is nearly over may as well be waited out.
    const SECONDS: std::ops::RangeInclusive<i64> = 45..=60;
    let program_of = |pid: i32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let program =
        program_of(task.tid).filter(|_| task.tid == task.process && proc::threads(task.tid).len() > 1)?;
    // A test's own child has the same program, but no harness.
    (program_of(status.parent).as_ref() != Some(&program)).then_some(())?;
    let mut harnesses = suite.units.iter().filter(|unit| unit.runner().overlaps());
    harnesses.find(|unit| unit.invocation.program.file_name() == program.file_name())?;
    let Syscall::Blocked {
        syscall_number: libc::SYS_futex | libc::SYS_restart_syscall,
        argument_registers: [_, operation, _, deadline, ..],
        ..
    } = proc::parse(task.tid, "syscall")?
    else {
        return None;
    };
    let seconds = Process::without_code(task.tid).word(deadline)? as i64;
    let left = seconds.saturating_sub(clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?.tv_sec());
    Some(operation as i32 == libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG && SECONDS.contains(&left))
}

/// Whether a process outside the trial has mapped any of this shared memory, or could still open it.
fn is_open_to_others(shared: &[MemoryMap], is_inside: impl Fn(i32) -> bool) -> bool {
    let mut unlinked = Vec::new();
    for mapping in shared {
        let MMapPath::Path(path) = &mapping.pathname else { continue };
        let name = path.to_string_lossy();
        // This is anonymous memory, which is shared only by forking.
        if name == "/dev/zero (deleted)" {
            continue;
        }
        // `sem_open` maps a new semaphore under a temporary name, links it to the real one, and deletes
        // the first. So a file that shows as deleted may still have a name in the same folder.
        let mut siblings = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        if !name.ends_with(" (deleted)")
            || name.starts_with("//SYSV")
            || siblings.any(|it| it.ino() == mapping.inode)
        {
            return true;
        }
        unlinked.push((mapping.dev, mapping.inode));
    }
    // Another process may have mapped the file before it lost its name, or have been sent a descriptor.
    let maps_one = |pid| {
        proc::mappings(pid, "maps")
            .is_some_and(|all| all.iter().any(|it| unlinked.contains(&(it.dev, it.inode))))
    };
    !unlinked.is_empty() && proc::numbers_in("/proc").into_iter().filter(|&pid| !is_inside(pid)).any(maps_one)
}

/// The `procfs` crate does not read `timers`.
pub fn has_posix_timer(process: i32) -> bool {
    proc::read(process, "timers").is_some_and(|timers| !timers.is_empty())
}

/// Whether the thread is in a write, which stopping it would cut short.
pub fn is_writing(task: Task) -> bool {
    let call = proc::parse(task.tid, "syscall");
    matches!(call, Some(Syscall::Blocked { syscall_number: libc::SYS_write | libc::SYS_writev, .. }))
}

/// The thread that owns the pthread mutex that a call sleeps on.
pub fn mutex_owner(process: &Process, call: &SystemCall) -> Option<i32> {
    /// The first field of a glibc mutex has this value while it is locked and has waiters. The owner's
    /// thread ID lies eight bytes further on.
    const CONTENDED: u32 = 2;
    let [mutex, operation, ..] = call.arguments;
    let waits = call.number == libc::SYS_futex && operation as i32 & 0x7f == libc::FUTEX_WAIT;
    (waits && process.word(mutex)? as u32 == CONTENDED).then_some(())?;
    Some(process.word(mutex + 8)? as i32).filter(|owner| (1..1 << 22).contains(owner))
}
