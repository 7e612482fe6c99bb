//! The system calls of tracing, with plain integers for signals: `nix` rejects real-time ones.
//!
//! A tracee can be killed at any moment, so failure is ordinary and is mostly ignored.

use crate::arch::Native;
use crate::arch::linux::{Tracing, Trap};
use libc::c_uint;
use nix::sys::ptrace;
use nix::unistd::Pid;

/// A change of state that `waitpid` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(i32),
    Killed(i32),
    /// A signal is about to be delivered.
    Signal(i32),
    /// The tracee has created a thread or a process.
    Created,
    Exec,
    /// The tracee is about to end, and still has its memory.
    Exiting,
    /// The tracee is new, or was interrupted, or has been continued after a suspension.
    Stopped,
    /// `SIGSTOP` or another job-control signal has suspended the tracee.
    Suspended,
    Syscall,
}

impl Status {
    pub fn decode(status: i32) -> Self {
        if libc::WIFEXITED(status) {
            return Self::Exited(libc::WEXITSTATUS(status));
        } else if libc::WIFSIGNALED(status) {
            return Self::Killed(libc::WTERMSIG(status));
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (libc::PTRACE_EVENT_EXIT, _) => Self::Exiting,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Stopped,
            (libc::PTRACE_EVENT_STOP, _) => Self::Suspended,
            _ => Self::Created,
        }
    }
}

/// The next change of any child or tracee, if one is waiting.
pub fn poll_status() -> Option<(i32, Status)> {
    poll(-1)
}

pub fn poll_status_of(tid: i32) -> Option<Status> {
    poll(tid).map(|(_, status)| status)
}

fn poll(which: i32) -> Option<(i32, Status)> {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    let tid = unsafe { libc::waitpid(which, &mut status, libc::__WALL | libc::WNOHANG) };
    (tid > 0).then(|| (tid, Status::decode(status)))
}

/// Whether [`poll_status`] would return a status. This does not consume it.
pub fn has_status() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag as Flag, WaitStatus, waitid};
    let flags = Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL;
    !matches!(waitid(Id::All, flags), Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD))
}

fn request(request: c_uint, tid: i32, address: usize, data: usize) -> bool {
    // SAFETY: no request made through here takes a pointer into this process.
    unsafe { libc::ptrace(request, tid, address, data) == 0 }
}

const BASE_OPTIONS: i32 = libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD;

pub fn seize(tid: i32, options: i32) -> bool {
    request(libc::PTRACE_SEIZE, tid, 0, (options | BASE_OPTIONS) as usize)
}

/// Replaces the ptrace options of a thread, which must be stopped.
pub fn set_options(tid: i32, options: i32) {
    request(libc::PTRACE_SETOPTIONS, tid, 0, (options | BASE_OPTIONS) as usize);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resume {
    Run,
    Step,
    ToSyscall,
    /// Stay suspended until `SIGCONT`.
    Listen,
    Detach,
}

pub fn resume(tid: i32, how: Resume, signal: i32) {
    let how = match how {
        Resume::Run => libc::PTRACE_CONT,
        Resume::Step => libc::PTRACE_SINGLESTEP,
        Resume::ToSyscall => libc::PTRACE_SYSCALL,
        Resume::Listen => libc::PTRACE_LISTEN,
        Resume::Detach => libc::PTRACE_DETACH,
    };
    request(how, tid, 0, signal as usize);
}

pub fn interrupt(tid: i32) -> bool {
    request(libc::PTRACE_INTERRUPT, tid, 0, 0)
}

/// The ID of the new thread or process, for a thread that is stopped with [`Status::Created`].
pub fn creation(tid: i32) -> Option<i32> {
    ptrace::getevent(Pid::from_raw(tid)).ok().map(|created| created as i32)
}

/// Whether a thread that is stopped with [`Status::Exiting`] has an exit code other than zero.
pub fn exits_with_error(tid: i32) -> bool {
    ptrace::getevent(Pid::from_raw(tid))
        .is_ok_and(|status| matches!(Status::decode(status as i32), Status::Exited(1..)))
}

pub enum SyscallStop {
    Entry(i64, [u64; 6]),
    /// The result, which is negative for an error.
    Exit(i64),
}

/// For a thread that is stopped with [`Status::Syscall`]. Linux tells this since 5.3.
pub fn syscall_stop(tid: i32) -> Option<SyscallStop> {
    // SAFETY: the structure holds only integers, the kernel writes no more than its size, and `op` says which
    // member of the union it has filled.
    unsafe {
        let mut info: libc::ptrace_syscall_info = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, tid, size_of_val(&info), &raw mut info);
        match info.op {
            libc::PTRACE_SYSCALL_INFO_ENTRY => {
                Some(SyscallStop::Entry(info.u.entry.nr as i64, info.u.entry.args))
            }
            libc::PTRACE_SYSCALL_INFO_EXIT => Some(SyscallStop::Exit(info.u.exit.sval)),
            _ => None,
        }
    }
}

pub struct SignalInfo {
    pub code: i32,
    /// The address that faulted, if the signal is a fault.
    pub address: u64,
    /// The child's exit code or fatal signal, if the signal is `SIGCHLD`.
    pub status: i32,
    /// Nothing for any signal but a `SIGTRAP` from the processor.
    pub trap: Option<Trap>,
}

pub fn signal_info(tid: i32) -> Option<SignalInfo> {
    let info = ptrace::getsiginfo(Pid::from_raw(tid)).ok()?;
    // SAFETY: the union holds only integers, and the kernel fills all of it.
    let (address, status, sender) = unsafe { (info.si_addr() as u64, info.si_status(), info.si_pid()) };
    let trap = Native::trap(info.si_code, sender).filter(|_| info.si_signo == libc::SIGTRAP);
    Some(SignalInfo { code: info.si_code, address, status, trap })
}

/// Whether `tid` is a live thread of `process`. One system call is much cheaper than reading `/proc`.
pub fn is_thread_of(process: i32, tid: i32) -> bool {
    // SAFETY: signal zero sends nothing.
    unsafe { libc::syscall(libc::SYS_tgkill, process, tid, 0) == 0 }
}

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: it takes two integers.
    unsafe { libc::kill(pid, signal) };
}
