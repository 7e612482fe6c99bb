//! Lists the files that a trial reads, so that a case can keep the local ones, and the paths that it names.

use super::inspector::Process;
use super::stopped;
use crate::arch::Native;
use crate::arch::linux::Tracing;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Default)]
pub struct Opens {
    read: BTreeSet<PathBuf>,
    written: BTreeSet<PathBuf>,
    named: BTreeSet<PathBuf>,
}

impl Opens {
    /// Records the path if a thread is stopped at a system call that has one.
    pub fn note(&mut self, tid: i32) -> Option<()> {
        /// Bounds the supervisor's memory if a target opens ever more files.
        const MOST: usize = 100_000;
        let call = Native::in_common_form(stopped::system_call(tid)?);
        let [first, second, third, fourth, ..] = call.arguments;
        let (folder, name, flags) = match call.number {
            libc::SYS_openat => (first as i32, second, Some(third as i32)),
            libc::SYS_faccessat
            | libc::SYS_faccessat2
            | libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_mkdirat => (first as i32, second, None),
            libc::SYS_linkat => (third as i32, fourth, None),
            libc::SYS_symlinkat => (second as i32, third, None),
            _ => return None,
        };
        let mut bytes = [0; libc::PATH_MAX as usize];
        Process::without_code(tid).read(name, &mut bytes);
        let name = OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?);
        let folder = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        // Symbolic links in the name are not resolved, since the script will use the same name again.
        let path = std::fs::read_link(format!("/proc/{tid}/{folder}")).ok()?.join(name);
        (self.named.len() < MOST && path.to_str().is_some()).then(|| self.named.insert(path.clone()))?;
        let flags = flags.filter(|_| call.result.is_some_and(|result| result >= 0))?;
        let set = if flags & libc::O_ACCMODE == libc::O_RDONLY { &mut self.read } else { &mut self.written };
        set.insert(path).then_some(())
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.read.difference(&self.written).filter(|path| path.is_file()).cloned().collect()
    }

    pub fn into_named(self) -> Vec<PathBuf> {
        self.named.into_iter().collect()
    }
}
