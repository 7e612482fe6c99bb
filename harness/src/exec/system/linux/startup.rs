//! What a supervisor with the tracing back end sets up for itself, and how targets reach its files.

use super::{cleanup, proc};
use crate::exec::supervisor::SharedFile;
use crate::exec::supervisor::guardian::{self, NO_CORE};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::personality::{self, Persona};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::{fs, io};

/// Turns core dumps off for a process that is about to crash, in case it has raised its limit.
pub fn forbid_core(pid: i32) {
    let (limit, mut old) =
        (libc::rlimit { rlim_cur: NO_CORE, rlim_max: NO_CORE }, libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    // SAFETY: the kernel reads one limit and writes the other.
    unsafe {
        if libc::prlimit(pid, libc::RLIMIT_CORE, std::ptr::null(), &mut old) == 0 && old.rlim_cur > NO_CORE {
            libc::prlimit(pid, libc::RLIMIT_CORE, &limit, std::ptr::null_mut());
        }
    }
}

/// Makes this process a supervisor under a guardian. Returns a descriptor that becomes readable when a
/// child or a tracee changes state.
pub fn detach() -> io::Result<SignalFd> {
    prctl::set_child_subreaper(true)?;
    _ = prctl::set_name(c"stressrun-guard");
    guardian::fork_supervisor(|| cleanup::end_all_but(&[]))?;
    prctl::set_child_subreaper(true)?;
    _ = prctl::set_name(c"stressrun-job");
    // When the machine runs out of memory, the kernel should take a target before anything else.
    _ = fs::write("/proc/self/oom_score_adj", "800");
    close_inherited();
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Keeps the descriptors that came from the host away from targets. Every pipe that a target waits on
/// is then its own, which deadlock detection relies on.
pub fn close_inherited() {
    for fd in proc::numbers_in("/proc/self/fd").into_iter().filter(|&fd| fd > 2) {
        // SAFETY: this only sets a flag, and fails for the descriptor that listed the folder.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// The CPU that a job's pinned trials run on.
pub fn cpu_for(job: usize) -> io::Result<CpuSet> {
    let (allowed, mut one) = (sched_getaffinity(Pid::from_raw(0))?, CpuSet::new());
    let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    one.set(cpus[job % cpus.len()])?;
    Ok(one)
}

pub fn can_fix_layout() -> bool {
    personality::get()
        .and_then(|now| personality::set(now | Persona::ADDR_NO_RANDOMIZE))
        .and_then(personality::set)
        .is_ok()
}

/// The path at which a target can open something of the supervisor's in `/proc`.
///
/// Slashes pad it to a fixed length, because it goes into the target's environment, whose size shifts the
/// addresses on the stack.
fn path_of(entry: &str) -> String {
    let tail = format!("{}/{entry}", std::process::id());
    format!("/proc/{tail:/>16}")
}

pub fn own_executable() -> PathBuf {
    path_of("exe").into()
}

/// It leaves nothing behind, needs no temporary folder that allows execution, and costs the target no descriptor.
pub fn memory_file(name: &str) -> io::Result<SharedFile> {
    let fd = memfd_create(format!("stressrun-{name}").as_str(), MFdFlags::MFD_CLOEXEC)?;
    Ok(SharedFile { path: path_of(&format!("fd/{}", fd.as_raw_fd())), file: fd.into() })
}

/// Its two ends, and a path at which either can be opened.
pub fn pipe() -> io::Result<([OwnedFd; 2], String)> {
    let (reader, writer) = io::pipe()?;
    let path = path_of(&format!("fd/{}", reader.as_raw_fd()));
    Ok(([reader.into(), writer.into()], path))
}
