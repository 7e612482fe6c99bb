//! A tracee wakes for `PTRACE_INTERRUPT`, and for signals that it ignores. On its own it would sleep on.

use super::family::Task;
use super::{procfs, ptrace};
use crate::exec::inspect::{Inspector, Process};

/// Most calls restart by themselves, and this makes those do so that return `EINTR`. Gives false for
/// a transfer that was cut short, which cannot be undone.
pub fn undo(tid: i32, is_our_doing: impl Fn() -> bool) -> bool {
    const ERESTARTNOHAND: i64 = 514;
    let Some(mut registers) = ptrace::registers(tid) else { return true };
    let (call, result) = (registers.orig_rax as i64, registers.rax as i64);
    if call >= 0 && result == -i64::from(libc::EINTR) && is_our_doing() {
        registers.rax = -ERESTARTNOHAND as u64;
        ptrace::set_registers(tid, registers);
    }
    let may_be_short = match call {
        libc::SYS_write | libc::SYS_sendto => (1..registers.rdx as i64).contains(&result),
        libc::SYS_recvfrom => {
            registers.r10 as i32 & libc::MSG_WAITALL != 0 && (1..registers.rdx as i64).contains(&result)
        }
        libc::SYS_writev | libc::SYS_sendmsg | libc::SYS_sendfile => result > 0,
        _ => false,
    };
    !(may_be_short && is_our_doing())
}

/// Whether a stopped thread that is failing bears the marks of a wakeup that was never undone. The
/// `SIGCHLD` that wakes a child's parent can be taken by another thread, and then the parent gets
/// `EINTR` without a stop.
pub fn was_missed(task: Task, inspector: &mut Inspector) -> bool {
    let has_ended = |&child: &i32| procfs::Status::of(child).is_some_and(|status| status.state == b'Z');
    let mut errno = || inspector.errno(&Process::open(task.tid).ok()?, ptrace::registers(task.tid)?.fs_base);
    procfs::children(task.process, task.tid).iter().any(has_ended)
        && procfs::Status::of(task.tid).is_some_and(|status| status.ignores(libc::SIGCHLD))
        && errno() == Some(libc::EINTR)
}
