//! Gives a supervisor, and so its trials, their own network and their own view of the files.

mod user;
mod view;

pub use view::View;

use crate::exec::channel::JobSetup;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// For the arguments of `mount` that a call does not use.
const NONE: Option<&Path> = None;

/// Leaves the network if asked to, mounts each swap's replacement over its original, and isolates the files.
pub fn enter(setup: &JobSetup) -> io::Result<Option<View>> {
    let Some(need) = setup.need_of_namespaces() else { return Ok(None) };
    let mut wanted = CloneFlags::empty();
    wanted.set(CloneFlags::CLONE_NEWNET, setup.target.rules.no_network);
    wanted.set(CloneFlags::CLONE_NEWNS, !setup.swaps.is_empty() || setup.undo.is_some());
    let entered = if unshare(wanted).is_ok() {
        set_up(wanted, setup, user::is_initial_namespace())
    } else {
        user::enter(wanted, || set_up(wanted, setup, false))
    };
    entered.map_err(|error| io::Error::other(format!("{need}, which this machine refuses: {error}")))
}

fn set_up(wanted: CloneFlags, setup: &JobSetup, is_privileged: bool) -> io::Result<Option<View>> {
    let JobSetup { target, swaps, undo, .. } = setup;
    if wanted.contains(CloneFlags::CLONE_NEWNET) {
        raise_loopback()?;
    }
    if !wanted.contains(CloneFlags::CLONE_NEWNS) {
        return Ok(None);
    }
    // Otherwise new mounts would spread to the namespace that this one was copied from.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    for swap in swaps {
        mount(Some(&swap.stand_in), &swap.original, NONE, MsFlags::MS_BIND, NONE)?;
    }
    undo.as_ref().map(|undo| View::new(&target.folder, undo, is_privileged)).transpose()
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
