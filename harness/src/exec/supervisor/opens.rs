//! Lists the files that a trial reads, so that a case can keep the local ones.

use super::ptrace;
use crate::exec::inspect::Process;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Default)]
pub struct Opens {
    read: BTreeSet<PathBuf>,
    written: BTreeSet<PathBuf>,
}

impl Opens {
    /// Records the file if a thread, stopped at a system call, has just opened one.
    pub fn note(&mut self, tid: i32) -> Option<()> {
        /// Bounds the supervisor's memory if a target opens ever more files.
        const MOST: usize = 100_000;
        // This skips failed calls, and also the stop on entry, where the kernel has put `-ENOSYS` in the
        // result.
        let registers = ptrace::registers(tid).filter(|registers| registers.rax as i64 >= 0)?;
        let (folder, name, flags) = match registers.orig_rax as i64 {
            libc::SYS_open => (libc::AT_FDCWD, registers.rdi, registers.rsi as i32),
            libc::SYS_openat => (registers.rdi as i32, registers.rsi, registers.rdx as i32),
            _ => return None,
        };
        let mut bytes = [0; libc::PATH_MAX as usize];
        Process::without_code(tid).read(name, &mut bytes);
        let name = OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?);
        let folder = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        // Symbolic links in the name are not resolved, since the script will use the same name again.
        let path = std::fs::read_link(format!("/proc/{tid}/{folder}")).ok()?.join(name);
        let set = if flags & libc::O_ACCMODE == libc::O_RDONLY { &mut self.read } else { &mut self.written };
        (set.len() < MOST && path.to_str().is_some()).then(|| _ = set.insert(path))
    }

    pub fn into_files(self) -> Vec<PathBuf> {
        self.read.into_iter().filter(|path| !self.written.contains(path) && path.is_file()).collect()
    }
}
