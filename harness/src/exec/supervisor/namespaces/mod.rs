//! Gives a supervisor, and so its trials, their own network and their own view of the files.

mod user;

use crate::exec::Swap;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// For the arguments of `mount` that a call does not use.
const NONE: Option<&Path> = None;

/// Leaves the network if asked to, and mounts each swap's replacement over its original.
pub fn enter(no_network: bool, swaps: &[Swap]) -> io::Result<()> {
    let mut wanted = CloneFlags::empty();
    wanted.set(CloneFlags::CLONE_NEWNET, no_network);
    wanted.set(CloneFlags::CLONE_NEWNS, !swaps.is_empty());
    let need = match swaps {
        [] => "--no-network needs a network namespace",
        _ => "standing one file in for another needs a mount namespace",
    };
    let entered = if wanted.is_empty() || unshare(wanted).is_ok() {
        set_up(wanted, swaps)
    } else {
        user::enter(wanted, || set_up(wanted, swaps))
    };
    entered.map_err(|error| io::Error::other(format!("{need}, which this machine refuses: {error}")))
}

fn set_up(wanted: CloneFlags, swaps: &[Swap]) -> io::Result<()> {
    if wanted.contains(CloneFlags::CLONE_NEWNET) {
        raise_loopback()?;
    }
    if wanted.contains(CloneFlags::CLONE_NEWNS) {
        // Otherwise new mounts would spread to the namespace that this one was copied from.
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
        for swap in swaps {
            mount(Some(&swap.stand_in), &swap.original, NONE, MsFlags::MS_BIND, NONE)?;
        }
    }
    Ok(())
}

/// A new network namespace has a loopback interface, but it is down.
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
