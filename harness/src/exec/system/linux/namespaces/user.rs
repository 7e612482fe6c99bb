//! Enters a user namespace, which lets a process without `CAP_SYS_ADMIN` create the other kinds.
//!
//! A target must have the same rights over files there as it would have outside.

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};
use procfs::process::{Process, Status};
use std::fs;
use std::io::{self, Read, Write};

/// `CAP_CHOWN`, `CAP_DAC_OVERRIDE`, `CAP_DAC_READ_SEARCH` and `CAP_FOWNER`. In a user namespace they
/// apply only to files whose owner and group are mapped into it.
const RIGHTS_OVER_OTHERS_FILES: u64 = 0b1111;

/// Enters a new user namespace, and with it the `others`. Every ID stays the same. Only `set_up`, and a
/// thread that it starts, have the capabilities that the namespace grants.
pub fn enter<T>(others: CloneFlags, set_up: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = Process::myself().and_then(|own| own.status()).map_err(io::Error::other)?;
    let flags = CloneFlags::CLONE_NEWUSER | others;
    if before.capeff & RIGHTS_OVER_OTHERS_FILES == 0 {
        unshare(flags)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", before.euid))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", before.egid))?;
    } else if before.euid != 0 || !unshare_and_map_everyone(flags)? {
        return Err(io::Error::other(
            "in a user namespace the target would lose its rights over other users' files; \
             grant CAP_SYS_ADMIN, or run as root with CAP_SETUID, CAP_SETGID and CAP_SETFCAP",
        ));
    }
    let result = set_up()?;
    restore_capabilities(&before).map(|()| result)
}

/// Whether this process is in the machine's first user namespace, which maps every ID.
pub fn is_initial_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Returns whether all users and groups could be mapped. Only a process that stays outside the
/// namespace may do that, so a child does.
fn unshare_and_map_everyone(flags: CloneFlags) -> io::Result<bool> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the supervisor has only one thread.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
        drop(writer);
        let mapped = reader
            .read_exact(&mut [0])
            .and_then(|()| ["uid_map", "gid_map"].into_iter().try_for_each(map_parent));
        // SAFETY: this ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(mapped.is_err().into()) }
    };
    let entered = unshare(flags).map_err(io::Error::from).and_then(|()| writer.write_all(&[0]));
    drop(writer);
    let status = waitpid(child, None)?;
    entered.map(|()| status == WaitStatus::Exited(child, 0))
}

/// Maps each ID of this process's namespace to itself in its parent's. The `procfs` crate does not read
/// these files.
fn map_parent(file: &str) -> io::Result<()> {
    let identity = |line: &str| {
        let [first, _, count] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some(format!("{first} {first} {count}\n"))
    };
    let ranges: String =
        fs::read_to_string(format!("/proc/self/{file}"))?.lines().filter_map(identity).collect();
    fs::write(format!("/proc/{}/{file}", unistd::getppid()), ranges)
}

/// Gives up what the new namespace granted, which is every capability. A target that runs as root would
/// otherwise get them all, and no target may open the descriptors of a process that has more than itself.
fn restore_capabilities(before: &Status) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    // At `exec`, root gets its whole bounding set, and any other user gets nothing.
    let (kept, bounding) = match before.euid {
        0 => (before.capprm, before.capprm),
        _ => (0, before.capbnd.unwrap_or(u64::MAX)),
    };
    for capability in (0..64_u64).filter(|bit| bounding >> bit & 1 == 0) {
        // SAFETY: the call takes only integers. It fails for a capability that this kernel lacks.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) };
    }
    let (header, sets) = ([VERSION_3, 0], [kept as u32, (kept >> 32) as u32].map(|half| [half, half, 0]));
    // SAFETY: the arrays have the layout of the header, and of the two halves of the effective, permitted
    // and inheritable sets.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) })?;
    Ok(())
}
