//! Hides the wakeups that only tracing causes.
//!
//! A traced thread that sleeps in a system call is woken by `PTRACE_INTERRUPT`, and by signals that it
//! ignores. Without a tracer it would have slept on, so a correct program may not expect the call to
//! return.

use super::descendants::Task;
use super::inspector::{Inspector, Process};
use super::{proc, stopped};
use crate::arch::Native;
use crate::arch::linux::{SystemCall, Tracing};
use std::os::unix::fs::FileTypeExt;

/// Makes the system call of a stopped thread restart if tracing made it fail with `EINTR`. Most calls
/// restart by themselves.
///
/// Returns false if tracing may have cut a transfer short, which cannot be undone.
pub fn undo(tid: i32, is_our_doing: impl Fn() -> bool) -> bool {
    let Some(registers) = Native::registers(tid) else { return true };
    let Some(call) = Native::system_call(tid, &registers) else { return true };
    // If another signal is on its way, its own stop decides.
    let is_last =
        || Native::KEEPS_INTERRUPTED_CALL || proc::Status::of(tid).is_some_and(|it| !it.has_signal());
    if call.result == Some(-i64::from(libc::EINTR)) && is_our_doing() && is_last() {
        Native::restart(tid, &registers, &call);
    }
    !(is_short(tid, &call) && is_our_doing())
}

/// Whether a thread that is returning from a system call has transferred less than it may have asked for.
pub fn may_be_cut_short(tid: i32) -> bool {
    stopped::system_call(tid).is_some_and(|call| is_short(tid, &call))
}

fn is_short(tid: i32, call: &SystemCall) -> bool {
    let ([first, second, third, fourth, ..], result) = (call.arguments, call.result.unwrap_or(0));
    let is_below = |asked: u64| (1..asked as i64).contains(&result);
    match call.number {
        libc::SYS_write | libc::SYS_sendto => is_below(third),
        libc::SYS_recvfrom => fourth as i32 & libc::MSG_WAITALL != 0 && is_below(third),
        libc::SYS_recvmsg => third as i32 & libc::MSG_WAITALL != 0 && result > 0,
        libc::SYS_writev | libc::SYS_sendmsg | libc::SYS_sendfile | libc::SYS_splice => result > 0,
        libc::SYS_getrandom => is_below(second),
        // Such as `/dev/urandom`. From anything else, a short read is nothing unusual or cannot come from a signal.
        libc::SYS_read if is_below(third) => std::fs::metadata(format!("/proc/{tid}/fd/{first}"))
            .is_ok_and(|it| it.file_type().is_char_device()),
        _ => false,
    }
}

/// Whether a stopped thread that is failing seems to have had a wakeup that [`undo`] never saw.
///
/// An ignored `SIGCHLD` wakes the traced thread whose child has ended. If another thread then takes the
/// signal, the first gets `EINTR` without stopping for the tracer. The signs are an unreaped child and
/// `EINTR` in `errno`.
pub fn was_missed(task: Task, inspector: &mut Inspector) -> bool {
    let has_ended = |&child: &i32| proc::Status::of(child).is_some_and(|status| status.state == b'Z');
    let mut errno =
        || inspector.errno(&Process::open(task.tid).ok()?, Native::registers(task.tid)?.thread_pointer);
    proc::children(task.process, task.tid).iter().any(has_ended)
        && proc::Status::of(task.tid).is_some_and(|status| status.ignores(libc::SIGCHLD))
        && errno() == Some(libc::EINTR)
}
