//! macOS, which has only the portable back end.

use super::{InputStream, Machine, System};
use crate::exec::Abilities;
use crate::exec::channel::JobSetup;
use crate::exec::portable::{Offer, Portable};
use crate::exec::supervisor::{BackEnd, Libraries};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

pub struct Macos;

impl System for Macos {
    type Stream = Stream;

    fn own_executable() -> io::Result<PathBuf> {
        std::env::current_exe()?.canonicalize()
    }

    fn back_end(setup: JobSetup) -> io::Result<Box<dyn BackEnd>> {
        if let Some(need) = setup.need_of_namespaces() {
            return Err(io::Error::other(format!("{need}, which this machine refuses: macOS has none")));
        }
        let (libraries, abilities) = (Libraries::default(), Abilities::default());
        Ok(Box::new(Portable::new(
            setup,
            Offer { libraries, own_executable: Self::own_executable()?, abilities, overseer: None },
        )?))
    }

    fn machine() -> Machine {
        let text = |name| String::from_utf8_lossy(&sysctl(name)).trim_end_matches('\0').to_owned();
        let is_translated = sysctl(c"sysctl.proc_translated").first() == Some(&1);
        Machine {
            system: format!("macOS {}", text(c"kern.osproductversion")),
            cpu: text(c"machdep.cpu.brand_string"),
            emulation: if is_translated { "Rosetta" } else { "none" },
            ..Machine::default()
        }
    }
}

fn sysctl(name: &CStr) -> Vec<u8> {
    let (mut value, mut len) = (vec![0_u8; 256], 256);
    // SAFETY: the kernel writes at most `len` bytes, and then their number.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0)
    };
    value.truncate(if status == 0 { len } else { 0 });
    value
}

/// A pipe cannot be looked into here, so its bytes are used up.
pub struct Stream(File);

impl InputStream for Stream {
    fn new(file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    fn gather(&mut self, bytes: &mut Vec<u8>, patience: Duration) -> io::Result<bool> {
        let patience = PollTimeout::try_from(patience).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], patience)? == 0 {
            return Ok(false);
        }
        let mut buffer = [0; 64 << 10];
        let len = self.0.read(&mut buffer)?;
        bytes.extend(&buffer[..len]);
        Ok(len == 0)
    }

    fn is_in_pipeline(&self) -> bool {
        false
    }
}
