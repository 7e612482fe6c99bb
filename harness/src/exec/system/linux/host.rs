//! What this machine's Linux has installed, and what it allows.

use super::ptrace;
use crate::arch::{Conventions, Native};
use crate::exec::Abilities;
use crate::exec::supervisor::Libraries;
use crate::plan::alloc::Allocator;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const LIBRARIES: Libraries = Libraries {
    shim: include_bytes!(concat!(env!("OUT_DIR"), "/shim.so")),
    witness: include_bytes!(concat!(env!("OUT_DIR"), "/witness.so")),
};

pub fn glibc_version() -> String {
    // SAFETY: it returns a constant C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

pub fn glibc_minor() -> u32 {
    glibc_version().split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0)
}

pub fn distribution() -> String {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.unwrap_or_default().trim_matches(['"', '\'']).into()
}

/// The path by which this program was started.
pub fn executed_path() -> io::Result<PathBuf> {
    // SAFETY: every process has this entry, which is a C string.
    let path = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    Path::new(OsStr::from_bytes(path.to_bytes())).canonicalize()
}

/// Those that do not depend on the back end.
pub fn abilities() -> Abilities {
    let is_installed =
        |it: &Allocator| Native::LIBRARY_FOLDERS.iter().any(|at| Path::new(at).join(it.library()).exists());
    let allocators = Allocator::ALL.into_iter().filter(is_installed).collect();
    Abilities { allocators, glibc: glibc_minor(), ..Abilities::default() }
}

/// Whether the tracing back end can work here. The process must have one thread.
pub fn allows_tracing() -> bool {
    // A seccomp filter may kill whoever tries, so a child does.
    Path::new("/proc/self/fd").exists() && succeeds_in_child(can_seize_child)
}

fn succeeds_in_child(attempt: fn() -> bool) -> bool {
    // SAFETY: the process has one thread, and the child ends without running its exit handlers.
    unsafe {
        // Under an inherited `SIG_IGN`, the kernel would discard the child's status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        match unistd::fork() {
            Ok(ForkResult::Child) => libc::_exit((!attempt()).into()),
            Ok(ForkResult::Parent { child }) => waitpid(child, None) == Ok(WaitStatus::Exited(child, 0)),
            Err(_) => false,
        }
    }
}

fn can_seize_child() -> bool {
    // This is the first call that could be fatal, and comes before there is a child to leave behind.
    _ = nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0);
    ptrace::interrupt(0);
    // SAFETY: the child only waits.
    match unsafe { unistd::fork() } {
        Ok(ForkResult::Child) => loop {
            unistd::pause();
        },
        Ok(ForkResult::Parent { child }) => {
            let is_seized = ptrace::seize(child.as_raw(), 0);
            _ = kill(child, Signal::SIGKILL);
            _ = waitpid(child, None);
            is_seized
        }
        Err(_) => false,
    }
}
