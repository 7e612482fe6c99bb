//! Makes a target open one file in place of another where mount namespaces are refused, as in Docker.
//!
//! The tracer changes the path argument as a thread enters `openat`, and puts it back as the thread leaves.
//! The dynamic loader still knows the file by the original path, so `$ORIGIN` works as before.

use super::inspector::Process;
use crate::arch::linux::Tracing;
use crate::arch::{Conventions, Native};
use crate::exec::Swap;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::IoSlice;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Redirects {
    /// The path of each replacement, by the device and inode of the original.
    stand_ins: HashMap<(u64, u64), PathBuf>,
    /// For each thread that is inside a redirected call, the address of the path that it passed.
    under_way: HashMap<i32, u64>,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|about| (about.dev(), about.ino()))
}

impl Redirects {
    /// Returns `None` if there are no swaps.
    pub fn new(swaps: &[Swap]) -> Option<Self> {
        let stand_ins =
            swaps.iter().filter_map(|swap| Some((identity(&swap.original)?, swap.stand_in.clone())));
        (!swaps.is_empty()).then(|| Self { stand_ins: stand_ins.collect(), under_way: HashMap::new() })
    }

    /// Changes or restores the path of a thread that is stopped on entering or leaving a system call.
    pub fn apply(&mut self, tid: i32) -> Option<()> {
        let mut registers = Native::registers(tid).filter(|it| it.entered == Some(libc::SYS_openat))?;
        let call = Native::system_call(tid, &registers)?;
        let [folder, name, ..] = call.arguments;
        registers.general[Native::CALL_ARGUMENTS[1]] = if call.result.is_some() {
            self.under_way.remove(&tid)?
        } else {
            (folder as i32 == libc::AT_FDCWD).then_some(())?;
            let other =
                write_below_stack(tid, registers.general[Native::STACK_POINTER], self.stand_in(tid, name)?)?;
            self.under_way.insert(tid, name);
            other
        };
        Native::set_registers(tid, &registers);
        Some(())
    }

    fn stand_in(&self, tid: i32, name: u64) -> Option<&Path> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        Process::without_code(tid).read(name, &mut bytes);
        let name = OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?);
        Some(self.stand_ins.get(&identity(&Path::new(&format!("/proc/{tid}/cwd")).join(name))?)?)
    }
}

/// Writes a path below the red zone of a thread's stack, and returns its address. The thread keeps nothing
/// there, since a signal handler could overwrite that memory at any time.
fn write_below_stack(tid: i32, stack: u64, path: &Path) -> Option<u64> {
    const RED_ZONE: u64 = 128;
    let text = [path.as_os_str().as_bytes(), b"\0"].concat();
    let address = stack.checked_sub(RED_ZONE + text.len() as u64)?;
    let remote = RemoteIoVec { base: address as usize, len: text.len() };
    (process_vm_writev(Pid::from_raw(tid), &[IoSlice::new(&text)], &[remote]) == Ok(text.len()))
        .then_some(address)
}
