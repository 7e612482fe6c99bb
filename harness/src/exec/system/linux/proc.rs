//! Reads a process's files in `/proc`. It can vanish at any moment, so every answer is optional.
//!
//! The `procfs` crate parses them, except for the lists of threads and children and for [`Status`].
//! Those are read in every trial, and the crate opens a folder for each process and thread first.

use procfs::FromRead;
use procfs::process::{MemoryMaps, MountInfo, MountInfos};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// Names of threads and files may hold any bytes, so those that are not UTF-8 are replaced.
pub fn read(tid: i32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/{name}")).ok()?).into_owned())
}

pub fn parse<T: FromRead>(tid: i32, name: &str) -> Option<T> {
    T::from_read(read(tid, name)?.as_bytes()).ok()
}

/// Parses `maps`, `smaps` or `smaps_rollup`.
pub fn mappings(tid: i32, name: &str) -> Option<MemoryMaps> {
    // The crate takes every path that begins with `/SYSV` for a System V segment, and panics on a short
    // one. A second slash keeps it a path, which compares equal to the original.
    MemoryMaps::from_read(read(tid, name)?.replace(" /SYSV", " //SYSV").as_bytes()).ok()
}

/// The mounts that this process sees.
pub fn mounts() -> Vec<MountInfo> {
    let mut mounts =
        parse::<MountInfos>(std::process::id() as i32, "mountinfo").map_or(Vec::new(), |it| it.0);
    // The crate leaves the kernel's escapes in the path.
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    for mount in &mut mounts {
        let path = mount.mount_point.to_string_lossy().into_owned();
        mount.mount_point = escapes.iter().fold(path, |path, (from, to)| path.replace(from, to)).into();
    }
    mounts
}

/// The entries of a folder whose names are numbers.
pub fn numbers_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(pid: i32) -> Vec<i32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// The processes that thread `tid` of `pid` is the parent of.
pub fn children(pid: i32, tid: i32) -> Vec<i32> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *LISTED {
        let listed = read(pid, &format!("task/{tid}/children")).unwrap_or_default();
        listed.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
    } else if pid == tid {
        // This kernel does not list children, so every process is asked for its parent.
        let is_child = |&other: &i32| Status::of(other).is_some_and(|status| status.parent == pid);
        numbers_in("/proc").into_iter().filter(is_child).collect()
    } else {
        Vec::new()
    }
}

/// The few fields of a thread's `status` that are needed at each signal and each poll. The crate's type
/// would allocate two strings for each of the file's sixty lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The letter of its state, such as `R`, `S` or `Z`.
    pub state: u8,
    pub process: i32,
    pub parent: i32,
    caught: u64,
    ignored: u64,
    blocked: u64,
    /// For the thread or for its process.
    pending: u64,
    /// The number of context switches, which grows whenever the thread has run.
    switches: u64,
    /// The bytes of anonymous and shared memory that its process holds, in RAM or in swap.
    pub memory: u64,
}

impl Status {
    pub fn of(tid: i32) -> Option<Self> {
        Self::parse(&read(tid, "status")?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut status = Self::default();
        for (name, value) in text.lines().filter_map(|line| line.split_once(":\t")) {
            match name {
                "State" => status.state = *value.as_bytes().first()?,
                "Tgid" => status.process = value.parse().ok()?,
                "PPid" => status.parent = value.parse().ok()?,
                "SigCgt" => status.caught = u64::from_str_radix(value, 16).ok()?,
                "SigIgn" => status.ignored = u64::from_str_radix(value, 16).ok()?,
                "SigBlk" => status.blocked = u64::from_str_radix(value, 16).ok()?,
                "SigPnd" | "ShdPnd" => status.pending |= u64::from_str_radix(value, 16).ok()?,
                "RssAnon" | "RssShmem" | "VmSwap" => {
                    let kilobytes: u64 = value.trim().trim_end_matches(" kB").parse().ok()?;
                    status.memory = status.memory.saturating_add(kilobytes.saturating_mul(1024));
                }
                _ if name.ends_with("ctxt_switches") => {
                    status.switches = status.switches.wrapping_add(value.parse().ok()?)
                }
                _ => {}
            }
        }
        Some(status)
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.caught >> (signal - 1) & 1 != 0
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.blocked >> (signal - 1) & 1 != 0
    }

    /// Whether the thread will take a signal as soon as it runs.
    pub fn has_signal(&self) -> bool {
        self.pending & !self.blocked != 0
    }

    /// Whether the signal would not even wake the thread, were it not traced.
    pub fn ignores(&self, signal: i32) -> bool {
        const HARMLESS: [i32; 4] = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT];
        self.ignored >> (signal - 1) & 1 != 0 || HARMLESS.contains(&signal) && !self.catches(signal)
    }

    pub fn dies_of(&self, signal: i32) -> bool {
        const SUSPENDING: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
        !self.catches(signal) && !self.ignores(signal) && !SUSPENDING.contains(&signal)
    }
}
