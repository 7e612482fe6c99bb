//! Sets the supervisor apart from the host, the terminal and the network.

use super::ptrace;
use crate::exec::{Abilities, Swap, host};
use crate::plan::alloc::Allocator;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, unshare};
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult, Pid};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{fs, io};

/// A limit of one byte, unlike zero, also holds where cores are piped to a program.
const NO_CORE: u64 = 1;

/// For a process that is about to crash, and may have raised its limit.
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

/// Returns where to hear of children.
pub fn detach() -> io::Result<SignalFd> {
    super::guardian::fork_supervisor()?;
    // When the machine runs out of memory, the kernel should take a target before anything else.
    _ = fs::write("/proc/self/oom_score_adj", "800");
    nix::sys::prctl::set_child_subreaper(true)?;
    _ = nix::sys::prctl::set_name(c"stressrun-job");
    // The hard limit stays, since a target may count on raising the soft one.
    let (_, hard) = getrlimit(Resource::RLIMIT_CORE)?;
    setrlimit(Resource::RLIMIT_CORE, NO_CORE.min(hard), hard)?;
    close_inherited()?;
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Then every pipe that a target waits on is its own, which deadlock detection relies on.
fn close_inherited() -> io::Result<()> {
    for fd in super::proc::numbers_in("/proc/self/fd").into_iter().filter(|&fd| fd > 2) {
        // SAFETY: this only sets a flag, and fails for the descriptor that listed the folder.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    fs::metadata("/proc/self/fd").map(drop).map_err(|_| io::Error::other("/proc must be mounted"))
}

/// Leaves the network if asked to, and takes a view of the files that has the swaps in it.
pub fn enter_namespaces(no_network: bool, swaps: &[Swap]) -> io::Result<()> {
    let mut wanted = CloneFlags::empty();
    wanted.set(CloneFlags::CLONE_NEWNET, no_network);
    wanted.set(CloneFlags::CLONE_NEWNS, !swaps.is_empty());
    let furnish = || {
        no_network.then(raise_loopback).transpose()?;
        if swaps.is_empty() { Ok(()) } else { mount_swaps(swaps) }
    };
    let entered = match unshare(wanted) {
        _ if wanted.is_empty() => Ok(()),
        Ok(()) => furnish(),
        Err(_) => enter_user_namespace(wanted).and_then(|()| furnish()).and_then(|()| drop_capabilities()),
    };
    let need = match swaps {
        [] => "--no-network needs a network namespace",
        _ => "standing one file in for another needs a mount namespace",
    };
    entered.map_err(|error| io::Error::other(format!("{need}, which this machine refuses: {error}")))
}

fn mount_swaps(swaps: &[Swap]) -> io::Result<()> {
    const NONE: Option<&Path> = None;
    // Or the mounts would spread to the namespace that this one was copied from.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    for swap in swaps {
        mount(Some(&swap.stand_in), &swap.original, NONE, MsFlags::MS_BIND, NONE)?;
    }
    Ok(())
}

/// The user keeps their own IDs there.
fn enter_user_namespace(with: CloneFlags) -> io::Result<()> {
    let (user, group) = (unistd::geteuid(), unistd::getegid());
    unshare(CloneFlags::CLONE_NEWUSER | with)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// A target may not open the descriptors of a process that has more capabilities than itself.
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the arrays have the layout of the header and of two empty sets.
    nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) })?;
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: zeroes are a valid request, and the kernel only reads it.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

pub fn cpu_for(job: usize) -> io::Result<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    Ok(cpus[job % cpus.len()])
}

pub fn abilities() -> Abilities {
    const FOLDERS: [&str; 4] =
        ["/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
    let installed =
        |allocator: &Allocator| FOLDERS.iter().any(|at| Path::new(at).join(allocator.library()).exists());
    Abilities {
        trace: can_trace(),
        fix_layout: personality::get()
            .and_then(|now| personality::set(now | Persona::ADDR_NO_RANDOMIZE))
            .and_then(personality::set)
            .is_ok(),
        allocators: Allocator::ALL.into_iter().filter(installed).collect(),
        glibc: host::glibc_version().split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0),
    }
}

fn can_trace() -> bool {
    // SAFETY: the supervisor has one thread, and the child only waits.
    match unsafe { unistd::fork() } {
        Ok(ForkResult::Child) => loop {
            unistd::pause();
        },
        Ok(ForkResult::Parent { child }) => {
            let traced = ptrace::seize(child.as_raw(), 0);
            _ = kill(child, Signal::SIGKILL);
            _ = nix::sys::wait::waitpid(child, None);
            traced
        }
        Err(_) => false,
    }
}
