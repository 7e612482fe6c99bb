//! Linux with glibc, and the tracing back end that it makes possible.

mod back_end;
mod capture;
mod cgroup;
mod cleanup;
mod deadlock;
mod descendants;
mod descriptors;
mod examination;
mod guest;
mod host;
mod input;
mod inspector;
mod memory;
mod namespaces;
mod observer;
mod opens;
mod overseer;
mod pauses;
mod proc;
mod ptrace;
mod redirect;
mod schedule;
mod spawn;
mod spin;
mod startup;
mod stopped;
mod survey;
mod tracer;
mod wakeups;

use super::{Machine, System};
use crate::arch::Native;
use crate::arch::linux::Runtime;
use crate::exec::channel::JobSetup;
use crate::exec::portable::{Offer, Portable};
use crate::exec::supervisor::BackEnd;
use std::io;
use std::path::PathBuf;

pub struct Linux;

impl System for Linux {
    type Stream = input::Stream;

    fn own_executable() -> io::Result<PathBuf> {
        let link = PathBuf::from("/proc/self/exe");
        if link.exists() { Ok(link) } else { host::executed_path() }
    }

    fn back_end(setup: JobSetup) -> io::Result<Box<dyn BackEnd>> {
        if host::allows_tracing() {
            return Ok(Box::new(back_end::Traced::new(setup)?));
        } else if setup.undo.is_none() {
            namespaces::enter(&setup)?;
        }
        let own_executable = std::env::current_exe().or_else(|_| host::executed_path())?;
        let offer = Offer {
            libraries: host::LIBRARIES,
            own_executable,
            abilities: host::abilities(),
            overseer: Some(&overseer::Overseer),
        };
        Ok(Box::new(Portable::new(setup, offer)?))
    }

    fn machine() -> Machine {
        let (cpu, emulation) = Native::processor();
        Machine { system: host::distribution(), glibc: host::glibc_version(), cpu, emulation }
    }

    #[cfg(any(fuzzing, test))]
    fn fuzz(data: &[u8]) {
        inspector::fuzz(data);
    }

    #[cfg(any(fuzzing, test))]
    fn fuzz_text(text: &str) {
        proc::Status::parse(text);
        guest::parse(text);
        let process = inspector::Process::emulated(0, text);
        process.libraries();
        process.path_at(0x5555_5555_5000);
    }
}
